"""Products and convolutions, on the tiles of the matrix unit."""

from collections.abc import Sequence

from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect import extent as ex
from systile_dialect.attributes import Window, conv_numbers, dot_axes, integer, windows
from systile_dialect.combiners import zero
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import dtype_of, extents_of, is_static
from systile_dialect.layout import round_up
from systile_dialect.target import Role
from systile_passes.logical import changed
from systile_passes.shapes.rules import with_padding
from systile_passes.tiling.placing import cut, sizes
from systile_passes.tiling.sliding import positions, room, window_attributes, with_static_edges
from systile_passes.tiling.tiler import Declined, Tiler, by_form, tiling_rule
from systile_passes.tiling.whole.correlation import correlate

# Up to this many outputs, a convolution with a dynamic kernel becomes a small one for each.
_MOST_OUTPUTS = 1024


def _depth(t: Tiler, op: ir.Operation, axis: int, extents: Sequence[Extent]) -> int:
    """The padded size of the innermost contracted axis, which is `axis` of the left operand."""
    operands = [dtype_of(op.operands[0]), dtype_of(op.operands[1])]
    if any(zero(dtype) is None for dtype in operands):
        raise Declined("its element type has no zero")
    if assigned := t.depth(op.result):
        return assigned[-1]
    target = None if t.is_sharded(op.operands[0], axis) else t.target
    multiple = max(map(target.contraction_multiple, operands)) if target else 1
    return round_up(min(map(t.bound, extents)), multiple)


@tiling_rule("dot_general")
@by_form
def _dot_general(t: Tiler, op: ir.Operation) -> Sequence[ir.Value]:
    (lhs, rhs), (left, right) = op.operands, dot_axes(op)
    out, extents = t.shape(op.result, "acc"), extents_of(op.result)
    batch, rows = len(left.batch), len(left.batch) + len(left.free)
    # A TPU computes a product with one row, column or term off the matrix unit, at full
    # precision. Padding it into a matrix product would change its numbers.
    for first, stop in ((batch, rows), (rows, len(out))):
        if ex.product(map(t.bound, extents[first:stop])) == 1:
            out[first:stop] = [1] * (stop - first)
    pairs = [
        (extents_of(lhs)[a], extents_of(rhs)[b])
        for a, b in zip(left.contracting, right.contracting, strict=True)
    ]
    depth = list(t.depth(op.result)) or [min(map(t.bound, pair)) for pair in pairs]
    if any(min(map(t.bound, pair)) > 1 for pair in pairs):
        depth[-1] = _depth(t, op, left.contracting[-1], pairs[-1])
    operands = []
    sides: list[tuple[Role, int, list[int]]] = [("lhs", 1, out[batch:rows]), ("rhs", 2, out[rows:])]
    for value, axes, (role, place, free) in zip((lhs, rhs), (left, right), sides, strict=True):
        order = axes.batch + axes.free + axes.contracting
        shape = dict(zip(order, out[:batch] + free + depth, strict=True))
        upright = axes.contracting == [len(order) - place]
        operands.append(
            t.fit(value, [shape[a] for a in sorted(shape)], role if upright else "value")
        )
    return t.retype(op, operands, out, "acc")


@tiling_rule("convolution", "dynamic_conv")
def _convolution(t: Tiler, op: ir.Operation) -> Sequence[ir.Value]:
    (lhs, rhs, *padding), numbers = op.operands, conv_numbers(op)
    each = windows(op, [extents_of(rhs)[tap] for tap in numbers.kernel_spatial_dimensions])
    if padding:
        each = with_padding(each, sizes(padding[0]))
    fill, extents = zero(dtype_of(lhs)), extents_of(op.result)
    if fill is None:
        raise Declined("its element type has no zero")
    dynamic = [i for i, window in enumerate(each) if not is_static([window.size])]
    if dynamic and any(op.attributes.get("window_reversal", ())):
        raise Declined("its kernel is dynamic and reversed")
    lhs, each = with_static_edges(t, lhs, fill, each, numbers.input_spatial_dimensions)
    outputs = ex.product(extents[numbers.output_spatial_dimensions[i]] for i in dynamic)
    if not isinstance(outputs, int) or outputs > _MOST_OUTPUTS:
        return [correlate(t, op, lhs, each)]
    return [_by_output(t, op, lhs, each, extents, dynamic)]


def _by_output(
    t: Tiler,
    op: ir.Operation,
    lhs: ir.Value,
    each: list[Window],
    extents: Sequence[Extent],
    dynamic: list[int],
) -> ir.Value:
    """Computes each output of an axis with a dynamic kernel from just the inputs under it.

    This is a gradient with respect to a kernel. Sliding the padded kernel instead would multiply
    its zeros by real inputs, and turn an infinity there into a NaN in the wrong output.
    """
    if not dynamic:
        return _convolve(t, op, lhs, each, extents)
    index, numbers, rank = dynamic[0], conv_numbers(op), len(extents)
    axis, out = numbers.input_spatial_dimensions[index], numbers.output_spatial_dimensions[index]
    window, count = each[index], t.bound(extents[out])
    parts = []
    for position in range(count):
        starts = changed([0] * rank, {axis: position * window.stride})
        steps = changed([1] * rank, {axis: window.dilation})
        under = cut(t, lhs, starts, changed(extents_of(lhs), {axis: window.size}), steps)
        whole = changed(each, {index: Window(window.size)})
        parts.append(_by_output(t, op, under, whole, changed(extents, {out: 1}), dynamic[1:]))
    shape = changed(parts[0].type.shape, {out: count})
    return t.emit("concatenate", parts, extents, shape, dimension=out)


def _convolve(
    t: Tiler, op: ir.Operation, lhs: ir.Value, each: Sequence[Window], extents: Sequence[Extent]
) -> ir.Value:
    rhs, numbers, dtype = op.operands[1], conv_numbers(op), dtype_of(op.result)
    left, right, out = t.shape(lhs), t.shape(rhs), list(t.storage(extents, dtype, "acc"))
    batch = numbers.input_batch_dimension
    inner, kernel_inner = numbers.input_feature_dimension, numbers.kernel_input_feature_dimension
    kernel_outer, outer = numbers.kernel_output_feature_dimension, numbers.output_feature_dimension
    feature_groups = integer(op, "feature_group_count", 1)
    batch_groups = integer(op, "batch_group_count", 1)
    # Groups are equal shares of an axis, so an axis that is split into groups has no padding.
    if feature_groups > 1:
        left[inner] = t.exact(extents_of(lhs)[inner], "a grouped axis")
        right[kernel_inner] = left[inner] // feature_groups
    else:
        depth = _depth(t, op, inner, [extents_of(lhs)[inner], extents_of(rhs)[kernel_inner]])
        left[inner] = right[kernel_inner] = depth
    if batch_groups > 1:
        left[batch] = t.exact(extents_of(lhs)[batch], "a grouped axis")
        out[numbers.output_batch_dimension] = left[batch] // batch_groups
    else:
        left[batch] = out[numbers.output_batch_dimension]
    if feature_groups * batch_groups > 1:
        out[outer] = t.exact(extents[outer], "a grouped axis")
    right[kernel_outer] = out[outer]
    for window, axis, tap, target in zip(
        each,
        numbers.input_spatial_dimensions,
        numbers.kernel_spatial_dimensions,
        numbers.output_spatial_dimensions,
        strict=True,
    ):
        right[tap] = t.bound(window.size)
        is_fixed = is_static([window.size])
        left[axis] = room(t, window, left[axis], extents[target]) if is_fixed else right[tap]
        out[target] = positions(t, window._replace(size=right[tap]), left[axis])
    attributes = builder.attributes_of(op) | window_attributes(each, convolves=True)
    operands = [t.fit(lhs, left), t.fit(rhs, right)]
    return t.emit("convolution", operands, extents, out, dtype, **attributes)
