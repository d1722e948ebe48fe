"""Builders of ops on values that have their extents, but no padding.

Each works out its result's type, and picks the static or the dynamic form of its op.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.dtypes import DType
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import dtype_of, extents_of, is_static, logical_type, with_dtype
from systile_dialect.ops import ExtentOp

INDEX, BOOL = np.dtype(np.int32), np.dtype(bool)
Values = Sequence[ir.Value]


def changed(shape: Iterable[Any], changes: Mapping[int, Any]) -> list[Any]:
    """`shape`, with other entries for some axes."""
    return [changes.get(axis, size) for axis, size in enumerate(shape)]


def index_constant(number: int) -> ir.Value:
    return builder.constant(INDEX.type(number))


def shape_operand(extents: Sequence[Extent]) -> ir.Value:
    return ExtentOp.build(tuple(extents), logical_type([len(extents)], INDEX))


def iota(extents: Sequence[Extent]) -> ir.Value:
    """Counts along the first axis."""
    result = logical_type(extents, INDEX)
    if is_static(extents):
        return builder.create("iota", result, iota_dimension=0)
    return builder.create("dynamic_iota", result, shape_operand(extents), iota_dimension=0)


def converted(value: ir.Value, dtype: DType) -> ir.Value:
    if dtype_of(value) == dtype:
        return value
    return builder.create("convert", with_dtype(value, dtype), value)


def reshaped(value: ir.Value, extents: Sequence[Extent]) -> ir.Value:
    if extents_of(value) == tuple(extents):
        return value
    result = logical_type(extents, dtype_of(value))
    if is_static((*extents, *extents_of(value))):
        return builder.create("reshape", result, value)
    return builder.create("dynamic_reshape", result, value, shape_operand(extents))


def spread(value: ir.Value, extents: Sequence[Extent], axes: Sequence[int] = ()) -> ir.Value:
    """A broadcast, in which the axes of `value` become `axes`."""
    result, targets = logical_type(extents, dtype_of(value)), {"broadcast_dimensions": tuple(axes)}
    if is_static(extents):
        return builder.create("broadcast_in_dim", result, value, **targets)
    shape = shape_operand(extents)
    return builder.create("dynamic_broadcast_in_dim", result, value, shape, **targets)


def full(extents: Sequence[Extent], scalar: Any) -> ir.Value:
    """A NumPy scalar, broadcast."""
    return spread(builder.constant(scalar), extents)


def transposed(value: ir.Value, order: Sequence[int]) -> ir.Value:
    if list(order) == sorted(order):
        return value
    result = logical_type([extents_of(value)[axis] for axis in order], dtype_of(value))
    return builder.create("transpose", result, value, permutation=order)


def with_axis_moved(value: ir.Value, old: int, new: int) -> ir.Value:
    order = [axis for axis in range(value.type.rank) if axis != old]
    order.insert(new, old)
    return transposed(value, order)


def sliced(value: ir.Value, starts: Sequence[Extent], extents: Sequence[Extent]) -> ir.Value:
    """The part of `value` that has these extents, from `starts` on."""
    result, strides = logical_type(extents, dtype_of(value)), [1] * len(extents)
    limits = [start + extent for start, extent in zip(starts, extents, strict=True)]
    if is_static((*extents_of(value), *starts, *extents)):
        bounds = {"start_indices": starts, "limit_indices": limits, "strides": strides}
        return builder.create("slice", result, value, **bounds)
    operands = map(shape_operand, (starts, limits, strides))
    return builder.create("real_dynamic_slice", result, value, *operands)


def padded(
    value: ir.Value, fill: Any, lows: Sequence[Extent], extents: Sequence[Extent]
) -> ir.Value:
    """`value` set at `lows`, in a tensor of these extents that holds `fill` elsewhere."""
    old, dtype, gaps = extents_of(value), dtype_of(value), [0] * len(extents)
    result, scalar = logical_type(extents, dtype), builder.constant(dtype.type(fill))
    highs = [new - low - n for new, low, n in zip(extents, lows, old, strict=True)]
    if is_static((*old, *lows, *extents)):
        edges = {"edge_padding_low": lows, "edge_padding_high": highs, "interior_padding": gaps}
        return builder.create("pad", result, value, scalar, **edges)
    amounts = map(shape_operand, (lows, highs, gaps))
    return builder.create("dynamic_pad", result, value, scalar, *amounts)


def resized(value: ir.Value, axis: int, extent: Extent, *, is_longer: bool) -> ir.Value:
    """The start of `value` along an axis, or all of it followed by zeros."""
    old = extents_of(value)
    if old[axis] == extent:
        return value
    new, origin = changed(old, {axis: extent}), [0] * len(old)
    return padded(value, 0, origin, new) if is_longer else sliced(value, origin, new)


def _corner(rank: int, axis: int, start: ir.Value) -> list[ir.Value]:
    return changed([index_constant(0)] * rank, {axis: start})


def window_of(value: ir.Value, axis: int, start: ir.Value, size: int) -> ir.Value:
    """`size` elements along one axis of a static tensor, from a start that is data."""
    shape = changed(value.type.shape, {axis: size})
    corner, result = _corner(len(shape), axis, start), logical_type(shape, dtype_of(value))
    return builder.create("dynamic_slice", result, value, *corner, slice_sizes=shape)


def with_window(value: ir.Value, axis: int, start: ir.Value, window: ir.Value) -> ir.Value:
    """`value`, with `window` written over it from `start` on along one axis."""
    corner = _corner(value.type.rank, axis, start)
    return builder.create("dynamic_update_slice", value.type, value, window, *corner)


def write_combiner(op: ir.Operation, combine: Callable[[ir.Value, ir.Value], ir.Value]) -> None:
    """Gives an op with one result the body that combines two of its elements."""
    scalar = logical_type((), dtype_of(op.result))
    builder.write_region(op.regions[0], [scalar] * 2, lambda a, b: [combine(a, b)])


def summed(value: ir.Value, axes: Sequence[int] = (0,), combiner: str = "add") -> ir.Value:
    """The sum, or the `or`, along these axes."""
    dtype = dtype_of(value)
    kept = [extent for axis, extent in enumerate(extents_of(value)) if axis not in axes]
    operands = [value, builder.constant(dtype.type(0))]
    op = builder.create_op("reduce", [logical_type(kept, dtype)], operands, 1, dimensions=axes)
    write_combiner(op, partial(builder.apply, combiner))
    return op.result


def sorted_by(keys: ir.Value, values: ir.Value) -> ir.Value:
    """`values`, in the stable ascending order of `keys` along the last axis."""
    operands, how = [keys, values], {"dimension": keys.type.rank - 1, "is_stable": True}
    op = builder.create_op("sort", [keys.type, values.type], operands, 1, **how)
    scalars = [logical_type((), dtype_of(each)) for each in (keys, keys, values, values)]
    builder.write_region(op.regions[0], scalars, lambda a, b, *_: [builder.compare(a, "LT", b)])
    return op.results[1]


def branch(selector: ir.Value, types: Sequence[ir.Type], *ways: Callable[[], Values]) -> Values:
    """The results of an `if` on a truth, or a `case` on an index, between what `ways` build."""
    name = "if" if dtype_of(selector) == BOOL else "case"
    op = builder.create_op(name, types, [selector], len(ways))
    for region, way in zip(op.regions, ways, strict=True):
        builder.write_region(region, [], way)
    return list(op.results)


def while_loop(
    starts: Values, goes_on: Callable[..., ir.Value], trip: Callable[..., Values]
) -> ir.Operation:
    """A loop whose test and body are what these two functions build from its carries."""
    types = [value.type for value in starts]
    loop = builder.create_op("while", types, starts, 2)
    builder.write_region(loop.regions[0], types, lambda *carries: [goes_on(*carries)])
    builder.write_region(loop.regions[1], types, trip)
    return loop


def interpose(value: ir.Value, build: Callable[[ir.Value], ir.Value]) -> None:
    """Has each op that reads `value` read what `build` makes of it, just after its definition."""
    uses = [(use.owner, use.operand_number) for use in value.uses]
    with builder.after(value):
        new = build(value)
    for reader, index in uses:
        reader.operands[index] = new
