"""Keeps padding from leading XLA's CPU backend into three faults of its older releases."""

from dataclasses import dataclass
from math import prod

from jaxlib.mlir import ir
from jaxlib.version import __version_info__

from systile_dialect import builder, dtypes
from systile_dialect.attributes import indexing_of
from systile_dialect.constants import uniform_value
from systile_dialect.lattice_type import dtype_of, lattice_of, padded_axes
from systile_dialect.ops import MaskOp
from systile_dialect.traversal import find_all, producer
from systile_passes.backends.cpu.library import is_in_combiner, large_padded_reductions
from systile_passes.base import Pass
from systile_passes.logical import interpose

HAS_CPU_FAULTS = __version_info__ <= (0, 12, 0)
_EXTREMA = "stablehlo.maximum", "stablehlo.minimum"
_DIVISIONS = "stablehlo.divide", "stablehlo.remainder"


@dataclass(frozen=True)
class AvoidCpuFaults(Pass):
    """Rewrites the padded ops that XLA's CPU backend gets wrong, up to jaxlib 0.12.0.

    It gives a reduction of 4096 elements or more, with the elementwise ops around it, to a library
    whose maximum and minimum drop NaN. Where a padded reduction is that large, each maximum and
    minimum in its body, and each elementwise one in the function, passes NaN on by itself:

        stablehlo.select (%a != %a), %a, (stablehlo.maximum %a, %b)

    It merges a gather of one window into the dynamic slice that feeds it, and then reads padding
    at an index out of bounds. So a barrier goes between them.

    And it may crash the process when it folds a division of integer constants by zero. So the
    padding of a divisor is masked with ones.
    """

    NAME = "systile-avoid-cpu-faults"

    def run_on_function(self, function: ir.Operation) -> None:
        if at_risk := large_padded_reductions(function):
            for op in find_all(function, *_EXTREMA):
                if op.parent.operation in at_risk or not is_in_combiner(op):
                    _pass_nan_on(op)
        if find_all(function, "stablehlo.dynamic_slice"):
            for op in filter(_gathers_one_window, find_all(function, "stablehlo.gather")):
                with ir.InsertionPoint(op), op.location:
                    op.operands[0] = builder.barrier(op.operands[0])
        for op in filter(_may_divide_by_padding, find_all(function, *_DIVISIONS)):
            divisor = op.operands[1]
            with ir.InsertionPoint(op), op.location:
                op.operands[1] = MaskOp.build(
                    divisor, dtype_of(divisor).type(1), padded_axes(divisor)
                )


def _may_divide_by_padding(op: ir.Operation) -> bool:
    divisor = op.operands[1]
    if not padded_axes(divisor) or not dtypes.is_integer(dtype_of(divisor)):
        return False
    spread = producer(divisor, "stablehlo.broadcast_in_dim")
    is_one_number = spread is not None and not spread.operands[0].type.rank
    return not is_one_number and uniform_value(divisor) is None


def _gathers_one_window(op: ir.Operation) -> bool:
    """Whether XLA may turn a gather from a computed lattice into a dynamic slice."""
    source, indices = op.operands
    is_single = prod(indices.type.shape) == len(indexing_of(op).indexed)
    return is_single and isinstance(source, ir.OpResult) and bool(lattice_of(source))


def _pass_nan_on(extremum: ir.Operation) -> None:
    """Makes the readers of a maximum or minimum see any NaN among its operands."""

    def or_nan(result: ir.Value) -> ir.Value:
        for x in extremum.operands:
            result = builder.apply("select", builder.compare(x, "NE", x), x, result)
        return result

    if dtypes.kind(dtype_of(extremum.result)) == "float":
        with extremum.location:
            interpose(extremum.result, or_nan)
