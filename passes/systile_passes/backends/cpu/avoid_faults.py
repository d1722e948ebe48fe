"""Keeps padding from leading XLA's CPU backend into two faults of its older releases."""

from dataclasses import dataclass
from math import prod

from jaxlib.mlir import ir
from jaxlib.version import __version_info__

from systile_dialect import builder, dtypes
from systile_dialect import extent as ex
from systile_dialect.combiners import combiner_of
from systile_dialect.constants import uniform_value
from systile_dialect.lattice_type import dtype_of, lattice_of, padded_axes
from systile_dialect.ops import MaskOp
from systile_dialect.traversal import body, find_all, producer, terminator
from systile_passes.base import Pass

HAS_CPU_FAULTS = __version_info__ <= (0, 12, 0)
_LIBRARY_SIZE = 4096
_DIVISIONS = "stablehlo.divide", "stablehlo.remainder"


@dataclass(frozen=True)
class AvoidCpuFaults(Pass):
    """Rewrites the padded ops that XLA's CPU backend gets wrong, up to jaxlib 0.12.0.

    It gives a maximum or minimum of 4096 elements or more to a library that drops NaN. Where
    padding makes one that large, its body gets a form that the library does not take:

        stablehlo.return (stablehlo.select (%a != %a), %a, (stablehlo.maximum %a, %b))

    And it may crash the process when it folds a division of integer constants by zero. So the
    padding of a divisor is masked with ones.
    """

    NAME = "systile-avoid-cpu-faults"

    def run_on_function(self, function: ir.Operation) -> None:
        reductions = find_all(function, "stablehlo.reduce", "stablehlo.reduce_window")
        for op in filter(_is_at_risk, reductions):
            end, first = terminator(body(op)), body(op).arguments[0]
            with ir.InsertionPoint(end), op.location:
                is_nan, plain = builder.compare(first, "NE", first), end.operands[0]
                end.operands[0] = builder.create("select", first.type, is_nan, first, plain)
        for op in filter(_may_divide_by_padding, find_all(function, *_DIVISIONS)):
            divisor = op.operands[1]
            with ir.InsertionPoint(op), op.location:
                op.operands[1] = MaskOp.build(
                    divisor, dtype_of(divisor).type(1), padded_axes(divisor)
                )


def _may_divide_by_padding(op: ir.Operation) -> bool:
    divisor = op.operands[1]
    if not padded_axes(divisor) or dtypes.kind(dtype_of(divisor)) not in ("signed", "unsigned"):
        return False
    spread = producer(divisor, "stablehlo.broadcast_in_dim")
    is_one_number = spread is not None and not spread.operands[0].type.rank
    return not is_one_number and uniform_value(divisor) is None


def _is_at_risk(op: ir.Operation) -> bool:
    lattice = lattice_of(op.operands[0])
    if not (lattice and dtypes.has_nan(lattice.dtype)):
        return False
    combiner, real = combiner_of(body(op), op.operands[0]), ex.product(lattice.extents)
    is_extremum = combiner is not None and combiner.idempotent
    may_be_small = not isinstance(real, int) or real < _LIBRARY_SIZE
    return is_extremum and may_be_small and prod(lattice.padded) >= _LIBRARY_SIZE
