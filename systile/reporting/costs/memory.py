"""Which buffers a program needs, and when."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from systile.reporting.dataflow.fusion import Kernel
from systile.reporting.dataflow.graph import Block, Tensor
from systile.reporting.dataflow.kinds import IN_PLACE
from systile_dialect.collecting import grouped


class _Step(NamedTuple):
    kernel: Kernel
    reads: list[Tensor]
    writes: list[Tensor]


class MemoryPlan:
    """The buffers of a program, and the steps during which each holds memory.

    Kernels run one after the other, and a buffer is freed after its last reader.
    """

    def __init__(self, main: Block, kernels: list[Kernel]) -> None:
        self._steps = list(_steps(kernels))
        self.whole = range(max(len(self._steps), 1))
        """The steps of the schedule. A program with no kernel has one all the same."""
        self.kernels = list(dict.fromkeys(step.kernel for step in self._steps))
        """Every kernel in the order of its start, those within loops and branches too."""
        self._last_read = {t: i for i, step in enumerate(self._steps) for t in step.reads}
        self._last_read.update(dict.fromkeys(main.results, len(self._steps)))
        self._homes: dict[Tensor, Tensor] = {}
        self.in_place: set[Kernel] = set()
        """The kernels that write their result over their operand."""
        for index, step in enumerate(self._steps):
            if step.writes:
                self._share_storage(step.kernel, index)
        self.lives = self._allocate(main)
        """When each buffer holds memory. A result that lies in a donated argument never does."""

    def home(self, tensor: Tensor) -> Tensor:
        """The tensor whose buffer holds this one."""
        while tensor in self._homes:
            tensor = self._homes[tensor]
        return tensor

    def _share_storage(self, kernel: Kernel, index: int) -> None:
        """Records which tensors of an update, a loop or a conditional lie in another's buffer."""
        node = kernel.main
        if node.kind in IN_PLACE or node.kind == "while":
            taken = set()
            for old, new in zip(node.operands, node.results, strict=False):
                if old not in taken and old.shape == new.shape and self._is_spare(old, index):
                    taken.add(old)
                    self._homes[new] = old
                    self.in_place.add(kernel)
        for block, inner in zip(node.blocks, kernel.bodies, strict=True):
            self._homes.update(zip(block.arguments, node.results, strict=False))
            written = {tensor for each in inner for tensor in each.writes}
            pairs = zip(block.results, node.results, strict=True)
            self._homes.update(pair for pair in pairs if pair[0] in written)

    def _is_spare(self, tensor: Tensor, index: int) -> bool:
        """Whether step `index` may overwrite the tensor: it is ours, and nothing reads it later."""
        is_ours = tensor.donated or tensor.role not in ("argument", "constant")
        return is_ours and self._last_read[tensor] == index

    def _allocate(self, main: Block) -> dict[Tensor, range]:
        starts: dict[Tensor, int] = {}
        ends: dict[Tensor, int] = {}
        for index, step in enumerate(self._steps):
            for tensor in map(self.home, (*step.reads, *step.writes)):
                starts.setdefault(tensor, index)
                ends[tensor] = index + 1
        lives = {tensor: range(start, ends[tensor]) for tensor, start in starts.items()}
        lives |= {tensor: self.whole for tensor in lives if tensor.role == "constant"}
        lives |= dict.fromkeys(main.arguments, self.whole)
        results = dict.fromkeys(map(self.home, main.results))
        spare = (tensor for tensor in main.arguments if tensor.donated and tensor not in results)
        donors = grouped(spare, lambda tensor: (tensor.dtype, tensor.shape))
        for tensor in (each for each in results if each.role != "argument"):
            start, stop = lives[tensor].start, self.whole.stop
            if matching := donors[tensor.dtype, tensor.shape]:
                # It needs room of its own only while the argument is still read.
                last_read = ends.get(matching.pop(0), 0)
                stop = last_read if last_read > start + 1 else 0
            lives[tensor] = range(start, stop)
        return {tensor: steps for tensor, steps in lives.items() if tensor.is_array or tensor.name}


def _steps(kernels: list[Kernel]) -> Iterator[_Step]:
    for kernel in kernels:
        yield _Step(kernel, list(kernel.reads), kernel.writes)
        if kernel.bodies:
            for inner in kernel.bodies:
                yield from _steps(inner)
            # What the blocks read from outside must last until the final trip.
            captured = [tensor for tensor in kernel.main.captures if tensor in kernel.reads]
            yield _Step(kernel, captured + kernel.writes, [])
