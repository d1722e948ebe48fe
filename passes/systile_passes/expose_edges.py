"""Lets the gradient of a padded pooling, as JAX writes it for a TPU, serve a whole bucket."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import builder, dtypes
from systile_dialect.attributes import keyword, windows
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import dtype_of, extents_of, is_static, logical_type
from systile_dialect.signature import BUCKET, symbols_of
from systile_dialect.traversal import body, find_all, operations
from systile_passes.base import Pass
from systile_passes.logical import full, padded, sliced


@dataclass(frozen=True)
class ExposeEdges(Pass):
    """Writes out the padding of a `select_and_scatter` whose windows hang over a dynamic axis.

    No window may select its own padding, but no number is sure to lose, as a comparison with NaN
    picks the other element. So real zeros lose their sign, which no comparison sees, and -0.0 marks
    the padding:

        %g = stablehlo.select_and_scatter %x, %source {padding = [[1, 1]]} (%a >= %b)

    becomes

        %wide = stablehlo.pad (stablehlo.select %x == 0, 0.0, %x), -0.0, low = [1], high = [1]
        %all = stablehlo.select_and_scatter %wide, %source (%b is -0.0 or %a >= %b and %a is not)
        %g = stablehlo.slice %all [1:n + 1]
    """

    NAME = "systile-expose-edges"

    def run_on_function(self, function: ir.Operation) -> None:
        if not (symbols_of(function) or BUCKET in function.attributes):
            return
        for op in filter(can_expose, find_all(function, "stablehlo.select_and_scatter")):
            extents = extents_of(op.result)
            each = windows(op, extents)
            lows, highs = [window.low for window in each], [window.high for window in each]
            overhung = (extent for extent, high in zip(extents, highs, strict=True) if high)
            if not is_static(overhung) and np.min([lows, highs]) >= 0:
                with ir.InsertionPoint(op), op.location:
                    result = with_exposed_edges(op, lows, highs)
                builder.pass_on_metadata(op, [result])
                builder.replace(op, [result])


def can_expose(op: ir.Operation) -> bool:
    """Whether the elements have a -0.0, and the op selects by a comparison that is blind to it."""
    dtype, (test, *_) = dtype_of(op.operands[0]), operations(body(op))
    is_plain = test.name == "stablehlo.compare" and keyword(test, "compare_type") != "TOTALORDER"
    has_signed_zero = dtypes.kind(dtype) == "float" and bool(np.signbit(dtype.type(-0.0)))
    return has_signed_zero and is_plain and len(body(op).operations) == 2


def with_exposed_edges(
    op: ir.Operation, lows: Sequence[Extent], highs: Sequence[Extent]
) -> ir.Value:
    """What `op` gives with this padding, which must not be negative.

    The scatter region moves to the new op, so the caller must erase `op`.
    """
    operand, source, init = op.operands
    extents, dtype = extents_of(operand), dtype_of(operand)
    widths = [low + n + high for low, n, high in zip(lows, extents, highs, strict=True)]
    zeros = full(extents, dtype.type(0.0))
    unsigned = builder.apply("select", builder.compare(operand, "EQ", zeros), zeros, operand)
    wide = padded(unsigned, -0.0, lows, widths)

    def keeps_first(first: ir.Value, second: ir.Value) -> list[ir.Value]:
        (wins,) = builder.copy_block(body(op), [first, second])
        mark = builder.constant(dtype.type(-0.0))
        wins = builder.apply("and", wins, builder.compare(first, "NE", mark, total=True))
        return [builder.apply("or", wins, builder.compare(second, "EQ", mark, total=True))]

    attributes = builder.attributes_of(op)
    attributes.pop("padding", None)
    types = [logical_type(widths, dtype_of(op.result))]
    new = builder.create_op(op.name, types, [wide, source, init], 2, **attributes)
    builder.write_region(new.regions[0], body(op).arguments.types, keeps_first)
    body(op, 1).append_to(new.regions[1])
    return sliced(new.result, lows, extents_of(op.result))
