"""Matrix products. They leave nothing known: a zero row times a real infinity is NaN."""

from collections.abc import Iterable

from jaxlib.mlir import ir

from systile_dialect import dtypes
from systile_dialect.attributes import Window, conv_numbers, dot_axes, integer, windows
from systile_dialect.combiners import zero
from systile_dialect.lattice_type import dtype_of, extents_of
from systile_dialect.padding import Contract, Need, need, padding_rule, require_unpadded
from systile_dialect.proofs import are_equal


def _zeros(op: ir.Operation, *contracted: Iterable[int]) -> Contract:
    needs: list[Need] = []
    for index, axes in enumerate(contracted):
        if (fill := zero(dtype_of(op.operands[index]))) is None:
            require_unpadded(op, op.operands[index], axes, "operand, whose type has no zero")
        else:
            why = "a contraction needs zeros on both sides, as 0 * NaN is NaN"
            is_float = dtypes.has_nan(dtype_of(op.result))
            whole_lines = is_float and op.name == "stablehlo.dot_general"
            needs += need(op, index, fill, axes, why, any_zero=True, spreads_nan=whole_lines)
    return Contract(needs)


@padding_rule("stablehlo.dot_general")
def _dot_general(op: ir.Operation) -> Contract:
    return _zeros(op, *(side.contracting for side in dot_axes(op)))


@padding_rule("stablehlo.convolution")
def _convolution(op: ir.Operation) -> Contract:
    (lhs, rhs), numbers = op.operands, conv_numbers(op)
    left, right = [numbers.input_feature_dimension], [numbers.kernel_input_feature_dimension]
    # Groups are equal shares of the storage, so padding would move their borders.
    for name, axes in (("feature", left), ("batch", [numbers.input_batch_dimension])):
        if integer(op, f"{name}_group_count", 1) > 1:
            require_unpadded(op, lhs, axes, "grouped input")
            require_unpadded(op, rhs, [numbers.kernel_output_feature_dimension], "grouped kernel")
    taps = numbers.kernel_spatial_dimensions
    spatial, each = numbers.input_spatial_dimensions, windows(op, [rhs.type.shape[t] for t in taps])
    for window, axis, tap in zip(each, spatial, taps, strict=True):
        # A padded tap may only ever meet padding, so the kernel must lie on the axis exactly.
        spans_axis = window == Window(lhs.type.shape[axis])
        if spans_axis and are_equal(op, [extents_of(lhs)[axis]], [extents_of(rhs)[tap]]):
            right.append(tap)
        else:
            require_unpadded(op, rhs, [tap], "kernel")
    # Even where no real window reaches it: Winograd and FFT engines mix neighbouring positions.
    return _zeros(op, [*left, *spatial], right)
