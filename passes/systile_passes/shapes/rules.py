"""The extents of the results of those ops whose axis maps do not give them all."""

from collections.abc import Sequence

from jaxlib.mlir import ir

from systile_dialect import extent as ex
from systile_dialect.attributes import (
    Window,
    conv_numbers,
    indexing_of,
    integer,
    integers,
    keyword,
    windows,
)
from systile_dialect.definitions.scans import has_lanewise_body
from systile_dialect.extent import Extent
from systile_dialect.traversal import PASSING_ON, arrivals, body, destinations, producer
from systile_passes.shapes.analysis import Analysis, shape_rule, unknown

Shapes = Sequence[Sequence[Extent]]


@shape_rule("dynamic_update_slice")
def _dynamic_update_slice(a: Analysis, op: ir.Operation) -> Shapes:
    return [a.of(op.operands[0])]


@shape_rule("dynamic_iota", "dynamic_reshape")
def _given_last(a: Analysis, op: ir.Operation) -> Shapes:
    shape = a.sizes(op, len(op.operands) - 1)
    if len(op.operands) > 1:
        a.same(op, [ex.product(shape)], [ex.product(a.of(op.operands[0]))])
    return [shape]


@shape_rule("dynamic_broadcast_in_dim")
def _broadcast(a: Analysis, op: ir.Operation) -> Shapes:
    shape = a.sizes(op, 1)
    for extent, axis in zip(
        a.of(op.operands[0]), integers(op, "broadcast_dimensions"), strict=True
    ):
        if extent != 1:
            a.same(op, [shape[axis]], [extent])
    return [shape]


def with_padding(each: Sequence[Window], flat: Sequence[Extent]) -> list[Window]:
    """The windows, with the (low, high) pairs of a dynamic op's padding operand."""
    return [w._replace(low=flat[2 * i], high=flat[2 * i + 1]) for i, w in enumerate(each)]


def given_windows(
    sizes: Sequence[Extent], steps: Sequence[Sequence[int]], padding: Sequence[Extent]
) -> list[Window]:
    """Those of a dynamic reduce_window. `steps` are its strides and its two dilations."""
    columns = zip(sizes, steps[0], padding[::2], padding[1::2], *steps[1:], strict=True)
    return [Window(*column) for column in columns]


@shape_rule("convolution", "dynamic_conv")
def _convolution(a: Analysis, op: ir.Operation) -> Shapes:
    lhs, rhs, numbers = a.of(op.operands[0]), a.of(op.operands[1]), conv_numbers(op)
    each = windows(op, [rhs[axis] for axis in numbers.kernel_spatial_dimensions])
    if len(op.operands) > 2:
        each = with_padding(each, a.sizes(op, 2))
    depth = rhs[numbers.kernel_input_feature_dimension] * integer(op, "feature_group_count", 1)
    a.same(op, [lhs[numbers.input_feature_dimension]], [depth])
    batch = lhs[numbers.input_batch_dimension] // integer(op, "batch_group_count", 1)
    shape = {
        numbers.output_batch_dimension: batch,
        numbers.output_feature_dimension: rhs[numbers.kernel_output_feature_dimension],
    }
    spatial = numbers.input_spatial_dimensions, numbers.output_spatial_dimensions
    for window, source, target in zip(each, *spatial, strict=True):
        shape[target] = window.positions(lhs[source], a.ranges)
    return [[shape[axis] for axis in sorted(shape)]]


@shape_rule("reduce_window", "@stablehlo.dynamic_reduce_window")
def _reduce_window(a: Analysis, op: ir.Operation) -> Shapes:
    count = len(op.results)
    if op.name == "stablehlo.reduce_window":
        each = windows(op, integers(op, "window_dimensions"))
    else:
        steps = [a.fixed(op, 2 * count + offset) for offset in (1, 2, 3)]
        each = given_windows(a.sizes(op, 2 * count), steps, a.sizes(op, 2 * count + 4))
    shape = a.same(op, *map(a.of, list(op.operands)[:count]))
    return [[w.positions(extent, a.ranges) for w, extent in zip(each, shape, strict=True)]] * count


@shape_rule("concatenate")
def _concatenate(a: Analysis, op: ir.Operation) -> Shapes:
    axis, shapes = integer(op, "dimension"), list(map(a.of, op.operands))
    total = sum(shape[axis] for shape in shapes)
    return [a.same(op, *((*shape[:axis], total, *shape[axis + 1 :]) for shape in shapes))]


@shape_rule("pad", "dynamic_pad")
def _pad(a: Analysis, op: ir.Operation) -> Shapes:
    names = "edge_padding_low", "edge_padding_high", "interior_padding"
    static = len(op.operands) == 2
    amounts = [integers(op, name) if static else a.sizes(op, 2 + i) for i, name in enumerate(names)]
    columns = zip(a.of(op.operands[0]), *amounts, strict=True)
    return [[low + n + gap * a.ranges.maximum(n - 1, 0) + high for n, low, high, gap in columns]]


@shape_rule("real_dynamic_slice")
def _real_dynamic_slice(a: Analysis, op: ir.Operation) -> Shapes:
    strides, starts = a.fixed(op, 3), a.maybe_sizes(op, 1)
    # JAX writes a slice at a run-time index with `limit = start + sizes`.
    limit = producer(op.operands[2], "stablehlo.add")
    if limit is not None and limit.operands[0] == op.operands[1]:
        spans = list(a.arithmetic.contents(limit.operands[1]))
    else:
        spans = [e - s for e, s in zip(a.sizes(op, 2), starts or a.sizes(op, 1), strict=True)]
    if None in spans:
        raise unknown(op, "has a shape that depends on data")
    pairs = zip(spans, strides, strict=True)
    return [[a.ranges.maximum((span + stride - 1) // stride, 0) for span, stride in pairs]]


@shape_rule("gather", "dynamic_gather")
def _gather(a: Analysis, op: ir.Operation) -> Shapes:
    numbers = indexing_of(op)
    sizes = a.sizes(op, 2) if len(op.operands) > 2 else integers(op, "slice_sizes")
    offsets = (sizes[axis] for axis in numbers.windows.values())
    batch = (e for i, e in enumerate(a.of(op.operands[1])) if i != numbers.vector_axis)
    axes = range(op.result.type.rank)
    return [[next(offsets if axis in numbers.window_axes else batch) for axis in axes]]


@shape_rule("chlo.top_k", "@stablehlo.dynamic_top_k")
def _top_k(a: Analysis, op: ir.Operation) -> Shapes:
    k = a.sizes(op, 1)[0] if len(op.operands) > 1 else integer(op, "k")
    return [(*a.of(op.operands[0])[:-1], k)] * 2


@shape_rule("fft")
def _fft(a: Analysis, op: ir.Operation) -> Shapes:
    shape, length = a.of(op.operands[0]), integers(op, "fft_length")[-1]
    last = {"RFFT": length // 2 + 1, "IRFFT": length}.get(keyword(op, "fft_type"), shape[-1])
    return [(*shape[:-1], last)]


@shape_rule("chlo.scan")
def _scan(a: Analysis, op: ir.Operation) -> Shapes:
    shapes = a.shapes_by_axes(op)
    if has_lanewise_body(op):
        a.define(op, body(op).arguments, [shapes[1]] * 2)
        a.visit(body(op))
    return shapes


@shape_rule(*PASSING_ON)
def _passed_on(a: Analysis, op: ir.Operation) -> Shapes:
    first, *_ = arriving = arrivals(op)
    for arguments in destinations(op)[1:]:
        a.define(op, arguments, list(map(a.of, first)))
    for region in op.regions:
        a.visit(region.blocks[0])
    merged = [a.same(op, *map(a.of, values)) for values in zip(*arriving, strict=True)]
    # A loop's results keep the very extents that its arguments were given.
    return list(map(a.of, first)) if op.name == "stablehlo.while" else merged
