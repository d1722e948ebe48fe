"""Applies an op to many operands at once, along a new first axis, as `jax.vmap` does."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from systile_dialect import builder
from systile_dialect.attributes import (
    Indexing,
    Rules,
    conv_numbers,
    dot_axes,
    indexing_of,
    integer,
    integers,
)
from systile_dialect.definitions import ELEMENTWISE
from systile_dialect.extent import Extent, Extents
from systile_dialect.lattice_type import dtype_of, extents_of, logical_type
from systile_passes.logical import reshaped, spread, transposed, with_axis_moved, write_combiner


class NoBatchingRule(Exception):
    """The op cannot be applied to these operands at once."""


class RowOperand(NamedTuple):
    value: ir.Value
    is_batched: bool


class Batched:
    """One op, with the operands that it is now to take."""

    def __init__(
        self, op: ir.Operation, operands: Sequence[RowOperand], size: int, shapes: Sequence[Extents]
    ) -> None:
        """`shapes` are those of the results, without the new axis."""
        self.op, self.operands, self.size = op, operands, size
        self.shapes = [(size, *shape) for shape in shapes]

    def results(self) -> list[ir.Value]:
        """Builds the batched form at the current insertion point."""
        if self.op.name not in _RULES:
            raise NoBatchingRule
        return _RULES[self.op.name](self)

    def each(self, index: int) -> ir.Value:
        """An operand with the new axis."""
        return with_axis(self.operands[index], self.size)

    def every(self) -> list[ir.Value]:
        """All the operands, with the new axis."""
        return [with_axis(operand, self.size) for operand in self.operands]

    def shared(self, index: int) -> ir.Value:
        """An operand that cannot have the new axis."""
        if self.operands[index].is_batched:
            raise NoBatchingRule
        return self.operands[index].value

    def build(
        self, operands: Sequence[ir.Value], shapes: Sequence[Extents] = (), **changes: Any
    ) -> list[ir.Value]:
        """A copy of the op, with its regions, but for these operands, shapes and attributes."""
        pairs = zip(shapes or self.shapes, self.op.results, strict=True)
        types = [logical_type(shape, dtype_of(result)) for shape, result in pairs]
        copy = self.op.clone().operation
        for name, value in changes.items():
            copy.attributes[name] = builder.attribute(value)
        new = builder.rebuild(copy, types, operands)
        copy.erase()
        return list(new.results)


def with_axis(operand: RowOperand, size: int) -> ir.Value:
    if operand.is_batched:
        return operand.value
    extents = extents_of(operand.value)
    return spread(operand.value, (size, *extents), _later(range(len(extents))))


def _later(axes: Iterable[int]) -> list[int]:
    return [axis + 1 for axis in axes]


_RULES = Rules[Callable[[Batched], list[ir.Value]]]()
_rule = _RULES.register
# For each attribute that has an entry for each axis, the entry that does nothing.
_ZEROS = ("start_indices", "edge_padding_low", "edge_padding_high", "interior_padding")
_ONES = ("strides", "window_dimensions", "window_strides", "base_dilations", "window_dilations")
_NEUTRAL_ENTRIES = dict.fromkeys(_ZEROS, 0) | dict.fromkeys(_ONES, 1)


@_rule(*ELEMENTWISE)
def _elementwise(b: Batched) -> list[ir.Value]:
    """A select or a clamp may have scalars beside its tensors."""
    (shape,) = b.shapes
    return b.build([v if v.type.rank == len(shape) else spread(v, shape, [0]) for v in b.every()])


@_rule(
    "bitcast_convert", "optimization_barrier", "chlo.top_k", "cholesky", "triangular_solve", "fft"
)
def _on_last_axes(b: Batched) -> list[ir.Value]:
    return b.build(b.every())


@_rule("broadcast_in_dim", "dynamic_broadcast_in_dim")
def _broadcast(b: Batched) -> list[ir.Value]:
    value, is_batched = b.operands[0]
    targets = [0] * is_batched + _later(integers(b.op, "broadcast_dimensions"))
    return [spread(value, b.shapes[0], targets)]


@_rule("reshape", "dynamic_reshape")
def _reshape(b: Batched) -> list[ir.Value]:
    return [reshaped(b.each(0), b.shapes[0])]


@_rule("transpose")
def _transpose(b: Batched) -> list[ir.Value]:
    return [transposed(b.each(0), [0, *_later(integers(b.op, "permutation"))])]


@_rule("concatenate", "sort")
def _along_one_axis(b: Batched) -> list[ir.Value]:
    axis = integer(b.op, "dimension", -1) % b.op.results[0].type.rank
    return b.build(b.every(), dimension=axis + 1)


@_rule("reverse", "slice", "pad", "reduce", "reduce_window")
def _axis_by_axis(b: Batched) -> list[ir.Value]:
    """Its attributes leave the new axis as it is. It has an input for each result, then scalars."""
    count, given = len(b.shapes), b.op.attributes
    firsts = _NEUTRAL_ENTRIES | {"limit_indices": b.size}
    changes: dict[str, Any] = {
        name: [first, *integers(b.op, name)] for name, first in firsts.items() if name in given
    }
    if "dimensions" in given:
        changes["dimensions"] = _later(integers(b.op, "dimensions"))
    if "padding" in given:
        changes["padding"] = np.pad(np.asarray(given["padding"]), [(1, 0), (0, 0)])
    inputs, scalars = map(b.each, range(count)), map(b.shared, range(count, len(b.operands)))
    return b.build([*inputs, *scalars], **changes)


@_rule("dot_general")
def _dot_general(b: Batched) -> list[ir.Value]:
    """The new axis is a batch axis if both sides have it, and otherwise a free one."""
    (left, right), (lhs, rhs) = dot_axes(b.op), b.operands
    both = [0] * (lhs.is_batched and rhs.is_batched)
    ours, theirs = (_later if side.is_batched else list for side in (lhs, rhs))
    numbers = stablehlo.DotDimensionNumbers.get(
        lhs_batching_dimensions=both + ours(left.batch),
        rhs_batching_dimensions=both + theirs(right.batch),
        lhs_contracting_dimensions=ours(left.contracting),
        rhs_contracting_dimensions=theirs(right.contracting),
    )
    place = 0 if both else len(left.batch) + (0 if lhs.is_batched else len(left.free))
    size, *shape = b.shapes[0]
    shape.insert(place, size)
    (result,) = b.build([lhs.value, rhs.value], [tuple(shape)], dot_dimension_numbers=numbers)
    return [with_axis_moved(result, place, 0)]


@_rule("convolution")
def _convolution(b: Batched) -> list[ir.Value]:
    """The new axis joins the convolution's own batch."""
    numbers, kernel = conv_numbers(b.op), b.shared(1)
    if integer(b.op, "batch_group_count", 1) != 1:
        raise NoBatchingRule
    before, after = numbers.input_batch_dimension, numbers.output_batch_dimension
    moved = with_axis_moved(b.each(0), 0, before)
    size, *shape = b.shapes[0]
    shape.insert(after, size)
    (result,) = b.build(
        [reshaped(moved, _merged(extents_of(moved), before)), kernel], [_merged(shape, after)]
    )
    return [with_axis_moved(reshaped(result, shape), after, 0)]


def _merged(extents: Sequence[Extent], axis: int) -> Extents:
    return *extents[:axis], extents[axis] * extents[axis + 1], *extents[axis + 2 :]


def _indexing(op: ir.Operation, is_paired: bool) -> Indexing:
    """The numbers of a gather or scatter whose indices have the new axis.

    If `is_paired`, its table has that axis too.
    """
    old = indexing_of(op)
    moved, first = (_later, [0]) if is_paired else (list, [])
    return Indexing(
        window_axes=_later(old.window_axes),
        collapsed=moved(old.collapsed),
        table_batch=first + moved(old.table_batch),
        indices_batch=first + _later(old.indices_batch),
        indexed=moved(old.indexed),
        vector_axis=old.vector_axis + 1,
    )


@_rule("gather")
def _gather(b: Batched) -> list[ir.Value]:
    table, is_paired = b.operands[0]
    numbers = stablehlo.GatherDimensionNumbers.get(*_indexing(b.op, is_paired))
    sizes = [1] * is_paired + list(integers(b.op, "slice_sizes"))
    changes = {"dimension_numbers": numbers, "slice_sizes": sizes, "indices_are_sorted": False}
    return b.build([table, b.each(1)], **changes)


@_rule("scatter")
def _scatter(b: Batched) -> list[ir.Value]:
    return b.build(b.every(), **_scatter_changes(b.op, is_paired=True))


def scatter_all(b: Batched) -> list[ir.Value]:
    """Applies the updates of every member of the batch to one input, which they share."""
    operands = [b.shared(0), b.each(1), b.each(2)]
    return b.build(operands, [b.shapes[0][1:]], **_scatter_changes(b.op, is_paired=False))


def _scatter_changes(op: ir.Operation, is_paired: bool) -> dict[str, Any]:
    numbers = stablehlo.ScatterDimensionNumbers.get(*_indexing(op, is_paired))
    promises = {"indices_are_sorted": False, "unique_indices": False}
    return {"scatter_dimension_numbers": numbers, **promises}


def _corners(b: Batched, first: int) -> ir.Value:
    """The start indices from this operand on, as one vector for each member of the batch."""
    starts = [reshaped(b.each(index), (b.size, 1)) for index in range(first, len(b.operands))]
    if not starts:
        raise NoBatchingRule
    corners = logical_type((b.size, len(starts)), dtype_of(starts[0]))
    return builder.create("concatenate", corners, *starts, dimension=1)


@_rule("dynamic_slice")
def _dynamic_slice(b: Batched) -> list[ir.Value]:
    (table, is_paired), sizes = b.operands[0], integers(b.op, "slice_sizes")
    axes, first = list(range(len(sizes))), [0] * is_paired
    indexed = _later(axes) if is_paired else axes
    numbers = stablehlo.GatherDimensionNumbers.get(_later(axes), [], first, first, indexed, 1)
    result = logical_type(b.shapes[0], dtype_of(table))
    window = {"dimension_numbers": numbers, "slice_sizes": [1] * is_paired + list(sizes)}
    return [builder.create("gather", result, table, _corners(b, 1), **window)]


@_rule("dynamic_update_slice")
def _dynamic_update_slice(b: Batched) -> list[ir.Value]:
    """A scatter would drop a window that this op moves back inside."""
    base, update, corners = b.each(0), b.each(1), _corners(b, 2)
    lasts = np.subtract(base.type.shape[1:], update.type.shape[1:]).astype(dtype_of(corners))
    high = spread(builder.constant(lasts), corners.type.shape, [1])
    low = builder.constant(lasts.dtype.type(0), corners.type)
    corners = builder.apply("clamp", low, corners, high)
    axes = _later(range(len(lasts)))
    numbers = stablehlo.ScatterDimensionNumbers.get(axes, [], [0], [0], axes, 1)
    return [overwritten(base, corners, update, numbers)]


def overwritten(base: ir.Value, indices: ir.Value, update: ir.Value, numbers: Any) -> ir.Value:
    """A scatter that sets elements."""
    operands = [base, indices, update]
    op = builder.create_op("scatter", [base.type], operands, 1, scatter_dimension_numbers=numbers)
    write_combiner(op, lambda old, new: new)
    return op.result
