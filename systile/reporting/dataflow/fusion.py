"""Which ops share a kernel, and so which values are ever stored.

XLA's fusion is not published. This follows its visible habits: elementwise ops and views join the
kernel that reads them, cheap ones are computed again for each reader, and a product takes in the
elementwise ops that follow it.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from dataclasses import dataclass, field
from math import log2, prod

from systile.reporting.dataflow.graph import Block, Tensor, Vertex
from systile.reporting.dataflow.kinds import IN_PLACE, INLINED, PARTIAL_READERS, READERS, VIEWS
from systile_dialect.attributes import integer, integers
from systile_dialect.layout import Shape

# A value is computed again for each reader if that takes this many ops at most,
# and reads at most this multiple of its own bytes.
_RECOMPUTED_OPS, _RECOMPUTED_BYTES = 32, 1.5
_LONGEST_WINDOW = 64  # XLA turns longer windows, such as a cumulative sum's, into trees.


@dataclass(eq=False)
class Kernel:
    """One launch; or a loop or conditional, with the kernels of its blocks."""

    main: Vertex
    """The op that it is reported under: its product, if it has one."""
    start: int
    """The position of `main` in its block."""
    position: int
    """The position of its last op."""
    domain: Shape
    """The shape that it loops over."""
    reads: dict[Tensor, float] = field(default_factory=dict)
    """Stored tensors, and the share of each that it reads."""
    writes: list[Tensor] = field(default_factory=list)
    vector_ops: float = 0
    first_readers: dict[Tensor, Vertex] = field(default_factory=dict)
    bodies: list[list[Kernel]] = field(default_factory=list)
    feeds_softmax: bool = False


def fuse(block: Block, generated: frozenset[Tensor] = frozenset()) -> list[Kernel]:
    """The block's kernels, in the order in which they run.

    `generated` are the values from outside that no buffer holds, such as a broadcast scalar.
    """
    return _Fusion(block, generated).kernels()


class _Fusion:
    """Forms a block's kernels from its last op backwards, so that readers are placed first."""

    def __init__(self, block: Block, generated: frozenset[Tensor]) -> None:
        self._block, self._nodes = block, block.nodes
        self._users: dict[Tensor, list[int]] = defaultdict(list)
        for position, node in enumerate(self._nodes):
            for tensor in dict.fromkeys((*node.operands, *node.captures)):
                self._users[tensor].append(position)
        for tensor in block.results:
            self._users[tensor].append(len(self._nodes))
        self._epilogue_ends: set[Tensor] = set()
        self._find_epilogues()
        self._cheap: set[Tensor] = set()
        self._generated = set(generated)
        self._find_cheap_values()
        self._readers: dict[Tensor, dict[Kernel, float]] = defaultdict(dict)
        self._needed_at = dict.fromkeys(block.results, len(self._nodes))
        """The first position at which a value must lie in a buffer."""

    def kernels(self) -> list[Kernel]:
        kernels = []
        for position in reversed(range(len(self._nodes))):
            node = self._nodes[position]
            live = [t for t in node.results if t in self._needed_at or t in self._readers]
            if node.results and not live and not node.blocks and node.kind != "custom_call":
                continue
            if not self._inline(node) and not self._join(node, position):
                kernels.append(self._launch(node, position, live))
        for kernel in kernels:
            for tensor in self._generated.intersection(kernel.reads).difference(self._needed_at):
                del kernel.reads[tensor]
        return _scheduled(kernels)

    def _inline(self, node: Vertex) -> bool:
        """Computes the value inside each kernel that reads it, if XLA would."""
        if node.kind not in INLINED or (value := node.results[0]) in self._needed_at:
            return False
        readers = self._readers[value]
        if len(readers) > 1 and value not in self._cheap:
            return False
        if value in self._epilogue_ends and any(kernel.main.factors for kernel in readers):
            return False
        for kernel, share in readers.items():
            del kernel.reads[value]
            self._add(node, kernel, share)
        return True

    def _join(self, node: Vertex, position: int) -> bool:
        """Computes the value in its first reader, which also stores it for any others."""
        if node.kind not in INLINED and not node.factors:
            return False
        value = node.results[0]
        readers = self._readers[value]
        host = min(readers, key=lambda kernel: kernel.position, default=None)
        if host is None or host.main.factors or host.main.kind not in (*INLINED, "reduce"):
            return False
        if prod(host.domain) != value.size or readers[host] < 1:
            return False
        if self._needed_at.get(value, host.position + 1) <= host.position:
            return False
        del host.reads[value]
        if len(readers) > 1 or value in self._needed_at:
            host.writes.append(value)
        if node.factors:
            host.main, host.start = node, position
        self._add(node, host, 1)
        return True

    def _launch(self, node: Vertex, position: int, live: list[Tensor]) -> Kernel:
        """Starts a new kernel for a node that no reader could take in."""
        writes = live if node.kind == "reduce" else list(node.results)
        kernel = Kernel(node, position, position, _domain(node), writes=writes)
        if node.blocks:
            generated = frozenset(self._generated.intersection(node.captures))
            kernel.bodies = [fuse(block, generated) for block in node.blocks]
            kernel.reads = {tensor: 1 for tensor in node.captures if tensor not in generated}
            self._needed_at.update(dict.fromkeys(kernel.reads, position))
        self._add(node, kernel, 1)
        return kernel

    def _add(self, node: Vertex, kernel: Kernel, share: float) -> None:
        """Makes the node, or `share` of it, part of the kernel."""
        kernel.vector_ops += share * _vector_ops(node)
        if node.factors:
            kernel.feeds_softmax = self._feeds_softmax(node.results[0])
        takes_inlined = bool(node.factors) or node.kind in INLINED or node.kind in READERS
        for index, operand in enumerate(node.operands):
            read = share
            if index == 0 and node.kind in PARTIAL_READERS:
                read *= node.results[0].size / max(operand.size, 1)
            kernel.reads[operand] = min(kernel.reads.get(operand, 0) + read, 1)
            kernel.first_readers[operand] = node
            self._readers[operand][kernel] = kernel.reads[operand]
            if not takes_inlined or (node.kind in IN_PLACE and index < len(node.results)):
                self._needed_at[operand] = kernel.position

    def _find_epilogues(self) -> None:
        """Marks where each product's epilogue, the elementwise ops fused after it, ends.

        The end is the narrowest value in which all that follows the product comes together.
        """
        claimed: set[int] = set()
        for product in (node for node in reversed(self._nodes) if node.factors):
            end = product.results[0]
            seen, pending = set(self._users[end]), list(self._users[end])
            passed, taken = [], 0
            while pending and (position := heapq.heappop(pending)) not in claimed:
                if not self._maps(position, end.size):
                    break
                node = self._nodes[position]
                value = node.results[0]
                passed.append(position)
                if not pending and node.kind not in VIEWS and value.nbytes <= end.nbytes:
                    end, taken = value, len(passed)
                for user in set(self._users[value]) - seen:
                    seen.add(user)
                    heapq.heappush(pending, user)
            claimed.update(passed[:taken])
            self._epilogue_ends.add(end)

    def _find_cheap_values(self) -> None:
        """Marks the values that each reader computes again, and those that read no buffer."""
        sources: dict[Tensor, frozenset[Tensor]] = dict.fromkeys(self._generated, frozenset())
        depths: dict[Tensor, int] = {}
        for node in self._nodes:
            if node.kind not in INLINED or (value := node.results[0]) in self._epilogue_ends:
                continue
            read = frozenset().union(*(sources.get(t, (t,)) for t in node.operands))
            depth = sum(depths.get(t, 0) for t in set(node.operands)) + (node.kind not in VIEWS)
            is_light = sum(tensor.nbytes for tensor in read) <= _RECOMPUTED_BYTES * value.nbytes
            is_stored_view = node.kind in VIEWS and not depth and len(read) <= len(node.operands)
            if (is_light and depth <= _RECOMPUTED_OPS) or is_stored_view:
                self._cheap.add(value)
                sources[value], depths[value] = read, depth
                if not read:
                    self._generated.add(value)

    def _maps(self, position: int, size: int) -> bool:
        """Whether the op at this position turns `size` elements into as many."""
        node = self._nodes[position] if position < len(self._nodes) else None
        return node is not None and node.kind in INLINED and node.results[0].size == size

    def _feeds_softmax(self, scores: Tensor) -> bool:
        """Whether a short chain of elementwise ops and views leads to an exponential."""
        pending = [scores]
        seen: set[int] = set()
        while pending and len(seen) < _RECOMPUTED_OPS:
            for position in self._users[pending.pop()]:
                if position not in seen and self._maps(position, scores.size):
                    if self._nodes[position].kind == "exponential":
                        return True
                    seen.add(position)
                    pending.append(self._nodes[position].results[0])
        return False


def _domain(node: Vertex) -> Shape:
    if node.kind in IN_PLACE:
        return node.operands[1 if node.kind == "dynamic_update_slice" else -1].shape
    tensors = node.operands if node.kind == "reduce" else node.results
    return tensors[0].shape if tensors else ()


def _vector_ops(node: Vertex) -> float:
    if node.kind in VIEWS or node.factors or node.blocks:
        return 0
    elements = prod(domain := _domain(node))
    if node.kind == "sort":  # A bitonic network.
        stages = log2(domain[integer(node.op, "dimension", -1)] or 1) ** 2 / 2
        return elements * len(node.operands) * stages
    if node.kind == "reduce_window":
        return elements * min(prod(integers(node.op, "window_dimensions")), _LONGEST_WINDOW)
    return elements


def _scheduled(kernels: list[Kernel]) -> list[Kernel]:
    """The kernels in program order, each after the writers of what it reads.

    A kernel takes the place of its main op, not of its last, which frees a product's inputs early.
    """
    writer = {tensor: kernel for kernel in kernels for tensor in kernel.writes}
    ordered: dict[Kernel, None] = {}
    pending = sorted(kernels, key=lambda kernel: -kernel.start)
    while pending:
        needed = (writer.get(tensor) for tensor in pending[-1].reads)
        missing = [kernel for kernel in needed if kernel is not None and kernel not in ordered]
        if missing:
            pending += missing
        else:
            ordered[pending.pop()] = None
    return list(ordered)
