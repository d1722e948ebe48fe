"""Slices, pads, concatenation and reversal."""

from collections.abc import Sequence

from jaxlib.mlir import ir

from systile_dialect.attributes import integer, integers
from systile_dialect.constants import uniform_value
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import dtype_of, extents_of, is_static
from systile_passes.logical import changed, reshaped, sliced
from systile_passes.tiling.placing import (
    Start,
    clamped,
    cut,
    frame,
    index_scalar,
    known_sizes,
    overlay,
    sizes,
)
from systile_passes.tiling.tiler import Tiler, tiling_rule


@tiling_rule("slice")
def _slice(t: Tiler, op: ir.Operation) -> Sequence[ir.Value]:
    starts, strides = integers(op, "start_indices"), integers(op, "strides")
    return [cut(t, op.operands[0], starts, extents_of(op.result), strides)]


def _clamped_starts(
    t: Tiler, starts: Sequence[ir.Value], whole: ir.Value, part: ir.Value
) -> list[Start]:
    columns = zip(starts, extents_of(whole), extents_of(part), strict=True)
    return [clamped(t, start, extent - size) for start, extent, size in columns]


@tiling_rule("dynamic_slice")
def _dynamic_slice(t: Tiler, op: ir.Operation) -> Sequence[ir.Value]:
    source, *starts = op.operands
    return [cut(t, source, _clamped_starts(t, starts, source, op.result), extents_of(op.result))]


@tiling_rule("real_dynamic_slice")
def _real_dynamic_slice(t: Tiler, op: ir.Operation) -> Sequence[ir.Value]:
    source, vector, _, steps = op.operands
    strides = [t.exact(stride, "a stride") for stride in sizes(steps)]
    extents = extents_of(op.result)
    starts: Sequence[Start] | None = known_sizes(vector)
    if starts is None:
        vector, starts = t.dense(vector), []
        for axis, (whole, part) in enumerate(zip(extents_of(source), extents, strict=True)):
            scalar = reshaped(sliced(vector, [axis], [1]), ())
            starts.append(clamped(t, scalar, whole - (part - 1) * strides[axis] - 1))
    return [cut(t, source, starts, extents, strides)]


@tiling_rule("dynamic_update_slice")
def _dynamic_update_slice(t: Tiler, op: ir.Operation) -> Sequence[ir.Value]:
    base, update, *indices = op.operands
    starts, shape = _clamped_starts(t, indices, base, update), t.shape(op.result)
    pairs = enumerate(zip(extents_of(update), extents_of(base), strict=True))
    partial = {axis: part for axis, (part, whole) in pairs if part != whole}
    # The update's padding must not land on real elements: it is dropped, or else selected away.
    if not is_static(partial.values()):
        return [overlay(t, t.fit(base, shape), update, starts)]
    operands = [t.fit(base, shape), t.fit(update, changed(shape, partial))]
    return t.retype(op, [*operands, *map(index_scalar, starts)], shape)


@tiling_rule("pad", "dynamic_pad")
def _pad(t: Tiler, op: ir.Operation) -> Sequence[ir.Value]:
    source, value, *amounts = op.operands
    lows = sizes(amounts[0]) if amounts else integers(op, "edge_padding_low")
    interior = sizes(amounts[2]) if amounts else integers(op, "interior_padding")
    gaps, extents = [t.exact(gap, "interior padding") for gap in interior], extents_of(op.result)
    fill = uniform_value(value)
    if fill is not None and fill == fill:  # A mask need not keep the bits of a NaN.
        return [frame(t, source, fill, lows, extents, gaps)]
    base = t.emit("broadcast_in_dim", [value], extents, t.shape(op.result), broadcast_dimensions=())
    return [overlay(t, base, source, lows, gaps)]


@tiling_rule("concatenate")
def _concatenate(t: Tiler, op: ir.Operation) -> Sequence[ir.Value]:
    axis, shape, extents = integer(op, "dimension"), t.shape(op.result), extents_of(op.result)

    def length(value: ir.Value) -> Extent:
        return extents_of(value)[axis]

    def sized(value: ir.Value, size: int) -> ir.Value:
        return t.fit(value, changed(shape, {axis: size}))

    def join(
        name: str, operands: list[ir.Value], total: Extent, size: int, **attributes: int
    ) -> ir.Value:
        shapes = changed(extents, {axis: total}), changed(shape, {axis: size})
        return t.emit(name, operands, *shapes, **attributes)

    # Up to the first dynamic length, the parts are set end to end with no padding between them.
    parts = list(op.operands)
    count = next((i + 1 for i, p in enumerate(parts) if not is_static([length(p)])), len(parts))
    room = [t.bound(length(part)) for part in parts[:count]]
    if count == len(parts):
        room[-1] = max(room[-1], shape[axis] - sum(room[:-1]))
    heads = [sized(part, size) for part, size in zip(parts, room, strict=False)]
    total = sum(map(length, heads))
    joined = join("concatenate", heads, total, sum(room), dimension=axis) if count > 1 else heads[0]
    # Each later part is written over the padding of those before it.
    size = max(shape[axis], sum(t.bound(length(part)) for part in parts))
    for part in parts[count:]:
        starts = map(index_scalar, changed([0] * len(shape), {axis: total}))
        operands = [sized(joined, size), sized(part, t.bound(length(part))), *starts]
        total += length(part)
        joined = join("dynamic_update_slice", operands, total, size)
    # The result may give its length in another form than as the sum of the parts.
    return [joined if total == extents[axis] else cut(t, joined, [0] * len(shape), extents)]


@tiling_rule("reverse")
def _reverse(t: Tiler, op: ir.Operation) -> Sequence[ir.Value]:
    source, axes, extents = op.operands[0], integers(op, "dimensions"), extents_of(op.result)
    shape = changed(t.shape(source), {axis: t.bound(extents[axis]) for axis in axes})
    if is_static(extents[axis] for axis in axes):
        return t.retype(op, [t.fit(source, shape)], shape)
    # Reversing brings the padding to the front, so it is made real first, and then cut off.
    whole = changed(extents, {axis: shape[axis] for axis in axes})
    full = frame(t, source, dtype_of(source).type(1), [0] * len(shape), whole)
    turned = t.emit("reverse", [t.fit(full, shape)], whole, shape, dimensions=axes)
    return [cut(t, turned, [a - b for a, b in zip(whole, extents, strict=True)], extents)]
