"""Keeps NaN in a padded maximum or minimum, on XLA's CPU backend."""

from dataclasses import dataclass
from math import prod

from jaxlib.mlir import ir
from jaxlib.version import __version_info__

from systile_dialect import builder, dtypes
from systile_dialect import extent as ex
from systile_dialect.combiners import combiner_of
from systile_dialect.lattice_type import lattice_of
from systile_dialect.traversal import body, find_all, terminator
from systile_passes.base import Pass

CPU_DROPS_NAN = __version_info__ <= (0, 12, 0)
_LIBRARY_SIZE = 4096


@dataclass(frozen=True)
class KeepNanInExtrema(Pass):
    """Rewrites each maximum or minimum that padding makes large, in a form that keeps NaN.

    Up to jaxlib 0.12.0, XLA's CPU backend gives one of 4096 elements or more to a library that
    drops NaN. Padding must not bring that fault to a program whose real sizes are below it.

        stablehlo.return (stablehlo.maximum %a, %b)

    becomes, in the body of the reduction,

        stablehlo.return (stablehlo.select (%a != %a), %a, (stablehlo.maximum %a, %b))
    """

    NAME = "systile-keep-nan-in-extrema"

    def run_on_function(self, function: ir.Operation) -> None:
        reductions = find_all(function, "stablehlo.reduce", "stablehlo.reduce_window")
        for op in filter(_is_at_risk, reductions):
            end, first = terminator(body(op)), body(op).arguments[0]
            with ir.InsertionPoint(end), op.location:
                is_nan, plain = builder.compare(first, "NE", first), end.operands[0]
                end.operands[0] = builder.create("select", first.type, is_nan, first, plain)


def _is_at_risk(op: ir.Operation) -> bool:
    lattice = lattice_of(op.operands[0])
    if not (lattice and dtypes.has_nan(lattice.dtype)):
        return False
    combiner, real = combiner_of(body(op), op.operands[0]), ex.product(lattice.extents)
    is_extremum = combiner is not None and combiner.idempotent
    may_be_small = not isinstance(real, int) or real < _LIBRARY_SIZE
    return is_extremum and may_be_small and prod(lattice.padded) >= _LIBRARY_SIZE
