"""The two moves that rules build on: cutting a window out of a lattice, and framing one."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import builder, dtypes
from systile_dialect.constants import uniform_value
from systile_dialect.extent import Extent, Extents
from systile_dialect.lattice_type import dtype_of, extents_of, lattice_of, logical_type
from systile_dialect.ops import ExtentOp
from systile_dialect.traversal import producer
from systile_passes.logical import BOOL, INDEX, converted, index_constant
from systile_passes.tiling.tiler import Declined, Tiler


class Runtime(NamedTuple):
    """A start that is data: an i32 scalar from 0 to `most`."""

    value: ir.Value
    most: int


Start = Extent | Runtime


def known_sizes(value: ir.Value) -> Extents | None:
    """The contents of a shape operand, if systile-infer-extents found them."""
    op = producer(value, ExtentOp.NAME)
    return None if op is None else ExtentOp(op).values


def sizes(value: ir.Value) -> Extents:
    if (values := known_sizes(value)) is None:
        raise Declined("its sizes depend on data")
    return values


def index_scalar(start: Start) -> ir.Value:
    if isinstance(start, Runtime):
        return start.value
    if isinstance(start, int):
        return index_constant(start)
    return ExtentOp.build((start,), logical_type((), INDEX))


def like(t: Tiler, name: str, *operands: ir.Value, **attributes: Any) -> ir.Value:
    """An elementwise op on lattices of one shape. The last operand gives the result's type."""
    last = operands[-1]
    dtype = BOOL if name == "compare" else dtype_of(last)
    return t.emit(name, operands, extents_of(last), last.type.shape, dtype, **attributes)


def spread(t: Tiler, small: ir.Value, over: ir.Value, axes: Iterable[int] = ()) -> ir.Value:
    """Broadcasts to the shape of `over`."""
    shape = extents_of(over), over.type.shape
    return t.emit("broadcast_in_dim", [small], *shape, broadcast_dimensions=tuple(axes))


def clamped(t: Tiler, start: ir.Value, last: Extent) -> Start:
    """A start index limited as StableHLO limits it on the logical shape: from 0 to `last`."""
    if last == 0:
        return 0
    if (known := uniform_value(start)) is not None:
        return t.ranges.minimum(max(int(known), 0), last)
    wide = start if dtypes.bits(dtype_of(start)) >= 32 else converted(start, INDEX)
    low, high = (converted(index_scalar(end), dtype_of(wide)) for end in (0, last))
    return Runtime(converted(builder.apply("clamp", low, wide, high), INDEX), t.bound(last))


def current_shape(t: Tiler, value: ir.Value) -> list[int]:
    """The padded shape that `value` has now if it is a lattice, or else the one it would get."""
    return list(value.type.shape) if lattice_of(value) else t.shape(value)


def cut(
    t: Tiler,
    value: ir.Value,
    starts: Sequence[Start],
    extents: Sequence[Extent],
    strides: Sequence[int] | None = None,
) -> ir.Value:
    """`result[i] = value[start + i * stride]`. That must be real wherever `i` is."""
    strides = strides or [1] * len(starts)
    shape, wanted = current_shape(t, value), t.storage(extents, dtype_of(value))
    is_dense = all(stride == 1 for stride in strides)
    if is_dense and extents_of(value) == tuple(extents) and all(start == 0 for start in starts):
        return t.fit(value, shape)
    counts, spans = [], []
    for axis, (start, stride) in enumerate(zip(starts, strides, strict=True)):
        most = start.most if isinstance(start, Runtime) else max(int(t.ranges.of(start)[1]), 0)
        # StableHLO would move a window that ran off the storage, so there must be room for it.
        needed = t.bound(extents[axis])
        shape[axis] = max(shape[axis], most + (needed - 1) * stride + 1)
        counts.append(min(wanted[axis], (shape[axis] - most + stride - 1) // stride))
        spans.append(max((counts[axis] - 1) * stride + 1, 0))
    value = t.fit(value, shape)
    fixed = [start for start in starts if isinstance(start, int)]
    if len(fixed) < len(starts):
        pairs = zip(extents, strides, strict=True)
        reach = [t.ranges.maximum((extent - 1) * stride + 1, 0) for extent, stride in pairs]
        operands = [value, *map(index_scalar, starts)]
        value = t.emit("dynamic_slice", operands, reach, spans, slice_sizes=spans)
        if is_dense:
            return value
        fixed = [0] * len(starts)
    limits = [start + span for start, span in zip(fixed, spans, strict=True)]
    bounds = {"start_indices": fixed, "limit_indices": limits, "strides": strides}
    return t.emit("slice", [value], extents, counts, **bounds)


def frame(
    t: Tiler,
    value: ir.Value,
    fill: Any,
    lows: Sequence[Start],
    extents: Sequence[Extent],
    gaps: Sequence[int] | None = None,
) -> ir.Value:
    """`value` set at `lows`, with `gaps` between its elements, amid the scalar `fill`."""
    gaps = gaps or [0] * len(lows)
    # An offset that is not static is made by padding the most that it can be, and cutting back.
    most = [low.most if isinstance(low, Runtime) else int(t.ranges.of(low)[1]) for low in lows]
    backs: list[Start] = []
    reach: list[Extent] = []
    for low, high, extent in zip(lows, most, extents, strict=True):
        if isinstance(low, Runtime):
            backs.append(Runtime(builder.apply("subtract", index_scalar(high), low.value), high))
            reach.append(high + extent)
        else:
            backs.append(high - low)
            reach.append(high - low + extent)
    value = t.fit(value, current_shape(t, value))
    shape = t.storage(reach, dtype_of(value))
    columns = zip(shape, most, value.type.shape, gaps, strict=True)
    highs = [size - low - n - gap * max(n - 1, 0) for size, low, n, gap in columns]
    edges = {"edge_padding_low": most, "edge_padding_high": highs, "interior_padding": gaps}
    framed = t.emit("pad", [value, builder.constant(fill)], reach, shape, **edges)
    return cut(t, framed, backs, extents)


def overlay(
    t: Tiler,
    base: ir.Value,
    value: ir.Value,
    lows: Sequence[Start],
    gaps: Sequence[int] | None = None,
) -> ir.Value:
    """The lattice `base` with the real elements of `value` set at `lows`."""
    extents, shape = extents_of(base), base.type.shape
    value = t.fit(value, current_shape(t, value))
    inside = frame(t, t.splat(np.True_, value), np.False_, lows, extents, gaps)
    moved = frame(t, value, dtype_of(value).type(1), lows, extents, gaps)
    return like(t, "select", t.fit(inside, shape), t.fit(moved, shape), base)
