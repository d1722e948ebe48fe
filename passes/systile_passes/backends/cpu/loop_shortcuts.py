"""Runs a large sparse branch a few heads or rows at a time, so that it stays in the cache."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.attributes import dot_axes, integers
from systile_dialect.constants import is_constant
from systile_dialect.lattice_type import dtype_of, logical_type
from systile_dialect.layout import ceil_div
from systile_dialect.traversal import body, operations, producer, terminator
from systile_passes.backends.cpu.squeezing import drop_unit_axes
from systile_passes.base import Pass
from systile_passes.logical import INDEX, changed, index_constant, window_of, with_window
from systile_passes.sparsity.axes import DOT, axis_links, carried_links_of, shape_of
from systile_passes.sparsity.marks import shortcuts

_FEWEST_ROWS = 256


@dataclass(frozen=True)
class LoopShortcuts(Pass):
    """Wraps the branches of each shortcut in loops over the axes that all their ops carry along.

    XLA's CPU backend keeps the temporaries of all strips at once, in memory that is fresh for each
    call. In a loop they take at most about `cache` bytes, and are used again:

        while (%i = 0, %y = zeros) { %q_i = dynamic_slice %q, %i ...; dynamic_update_slice %y, ... }

    A last turn that would overrun is moved back, and repeats some rows.
    """

    NAME = "systile-loop-shortcuts"

    cache: int = 4 << 20

    def run_on_function(self, function: ir.Operation) -> None:
        for branch in shortcuts(function):
            # Both branches draw on one buffer, so a large dense one would slow the sparse one.
            for block in (body(branch, 0), body(branch, 1)):
                ops, end = operations(block)[:-1], terminator(block)
                with branch.location:
                    self._loop(ops, end, list(end.operands))

    def _loop(self, ops: list[ir.Operation], end: ir.Operation, results: list[ir.Value]) -> None:
        """Wraps `ops` in loops until their temporaries fit the cache, or no axis can be cut.

        `ops` compute `results`, which `end` and the ops just before it read.
        """
        made = (op.result for op in ops if op.name in (DOT, "stablehlo.concatenate"))
        made = (value for value in made if value not in results)
        turns = sum(prod(shape_of(v)) * dtype_of(v).itemsize for v in made) // max(self.cache, 1)
        for axis, size in enumerate(shape_of(results[0])) if turns > 1 else ():
            axes = _carried(ops, results, axis)
            if axes and (count := _even_count(size, min([turns, size, *_most_turns(axes)]))) > 1:
                step = ceil_div(size, count)
                self._loop(*_wrap(ops, end, results, axes, step, ceil_div(size, step)), results)
                return
        _keep_products_whole(ops)
        drop_unit_axes(ops)


def _keep_products_whole(ops: list[ir.Operation]) -> None:
    """Puts a barrier between a concatenation and its product with a constant.

    XLA would otherwise split the product into one for each part.
    """
    for op in ops:
        if op.name == DOT and any(map(is_constant, op.operands)):
            for index, value in enumerate(op.operands):
                if producer(value, "stablehlo.concatenate"):
                    with ir.InsertionPoint(op):
                        op.operands[index] = builder.barrier(value)


def _even_count(size: int, wanted: int) -> int:
    """The most turns, up to `wanted`, that repeat at most a sixteenth of the `size` rows.

    It is `wanted` itself if no count above half of that does.
    """
    return min(
        range(wanted, wanted // 2, -1), key=lambda count: -size % count * 16 > size, default=1
    )


def _carried(
    ops: list[ir.Operation], results: list[ir.Value], axis: int
) -> dict[ir.Value, int] | None:
    """The axis of each op's result that becomes `axis` of the results, if they can all be cut."""
    if any(shape_of(v)[axis : axis + 1] != shape_of(results[0])[axis : axis + 1] for v in results):
        return None
    axes: dict[ir.Value, int | None] = dict.fromkeys(results, axis)
    cut = {}
    for op in reversed(ops):
        if not len(op.operands) or op.result not in axes:
            continue  # A constant or an iota is sliced as an input is.
        if (own := axes[op.result]) is None and op.name == DOT:
            return None
        links = [{}] * len(op.operands) if own is None else carried_links_of(op)
        if links is None:
            return None
        if own is not None:
            cut[op.result] = own
            if op.name != "stablehlo.broadcast_in_dim" and not any(own in link for link in links):
                return None
        for operand, link in zip(op.operands, links, strict=True):
            theirs = None if own is None else link.get(own)
            is_computed = isinstance(operand, ir.OpResult) and len(operand.owner.operands)
            if (
                axes.setdefault(operand, theirs) != theirs
                and is_computed
                and operand.owner.operation.block == op.block
            ):
                return None
    return cut if all(value in cut for value in results) else None


def _most_turns(axes: dict[ir.Value, int]) -> Iterator[int]:
    """For each product cut along a free axis, the most turns that leave it `_FEWEST_ROWS`.

    Such a product packs its other operand again in each turn.
    """
    for value, axis in axes.items():
        if (op := value.owner.operation).name == DOT:
            for operand, side, link in zip(op.operands, dot_axes(op), axis_links(op), strict=True):
                if link.get(axis) in side.free:
                    yield prod(shape_of(operand)[a] for a in side.free) // _FEWEST_ROWS


def _wrap(
    ops: list[ir.Operation],
    end: ir.Operation,
    results: list[ir.Value],
    axes: dict[ir.Value, int],
    step: int,
    count: int,
) -> tuple[list[ir.Operation], ir.Operation]:
    """Moves `ops` into a new loop. Returns those that may move on, and the first op after them."""
    scalar, types = logical_type((), INDEX), [value.type for value in results]
    links = {op.result: axis_links(op) for op in ops if op.result in axes}
    with ir.InsertionPoint(end):
        zero, stride, stop = map(index_constant, (0, step, step * count))
        blanks = [builder.constant(dtype_of(value).type(0), value.type) for value in results]
        loop = builder.create_op("while", [scalar, *types], [zero, *blanks], 2)
    for old, new in zip(results, list(loop.results)[1:], strict=True):
        old.replace_all_uses_except(new, ops)
    test, turn = (region.blocks.append(scalar, *types) for region in loop.regions)
    with ir.InsertionPoint(test):
        builder.create_op("return", [], [builder.compare(test.arguments[0], "LT", stop)])
    start, *wholes = turn.arguments
    parts: dict[tuple[ir.Value, int], ir.Value] = {}
    with ir.InsertionPoint(turn):
        for op in ops:
            axis = axes.get(op.result, -1)
            for index, link in enumerate(links.get(op.result, ())):
                if axis in link and (value := op.operands[index]) not in axes:
                    if (key := (value, link[axis])) not in parts:
                        parts[key] = window_of(*key, start, step)
                    op.operands[index] = parts[key]
            turn.append(op)
            if axis >= 0:
                shortened = changed(shape_of(op.result), {axis: step})
                op.result.set_type(logical_type(shortened, dtype_of(op.result)))
                if op.name == "stablehlo.slice":
                    limits = changed(integers(op, "limit_indices"), {axis: step})
                    op.attributes["limit_indices"] = builder.attribute(limits)
        pairs = zip(wholes, results, strict=True)
        updated = [with_window(whole, axes[part], start, part) for whole, part in pairs]
        builder.create_op("return", [], [builder.create("add", scalar, start, stride), *updated])
    sliced = {value for value, _ in parts}
    return [op for op in ops if op.result not in sliced], updated[0].owner.operation
