"""Keeps padding from leading XLA's CPU backend into two faults of its older releases."""

from dataclasses import dataclass
from math import prod

import numpy as np
from jaxlib.mlir import ir
from jaxlib.version import __version_info__

from systile_dialect import builder, dtypes
from systile_dialect.constants import uniform_value
from systile_dialect.lattice_type import (
    LatticeType,
    dtype_of,
    lattice_of,
    logical_type,
    padded_axes,
)
from systile_dialect.ops import MaskOp
from systile_dialect.traversal import CONTROL_FLOW, find_all, producer
from systile_passes.base import Pass

HAS_CPU_FAULTS = __version_info__ <= (0, 12, 0)
_LIBRARY_SIZE = 4096
_EXTREMA = "stablehlo.maximum", "stablehlo.minimum"
_DIVISIONS = "stablehlo.divide", "stablehlo.remainder"


@dataclass(frozen=True)
class AvoidCpuFaults(Pass):
    """Rewrites the padded ops that XLA's CPU backend gets wrong, up to jaxlib 0.12.0.

    It gives a reduction of 4096 elements or more, with the elementwise ops around it, to a library
    whose maximum and minimum drop NaN. Where a padded reduction is that large, each maximum and
    minimum in its body, and each elementwise one in the function, passes NaN on by itself:

        stablehlo.select (%a != %a), %a, (stablehlo.maximum %a, %b)

    And it may crash the process when it folds a division of integer constants by zero. So the
    padding of a divisor is masked with ones.
    """

    NAME = "systile-avoid-cpu-faults"

    def run_on_function(self, function: ir.Operation) -> None:
        reductions = find_all(function, "stablehlo.reduce", "stablehlo.reduce_window")
        if at_risk := list(filter(_is_padded_and_large, reductions)):
            for op in find_all(function, *_EXTREMA):
                owner = op.parent.operation
                if owner in at_risk or owner == function or owner.name in CONTROL_FLOW:
                    _pass_nan_on(op)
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


def _is_padded_and_large(reduction: ir.Operation) -> bool:
    source = reduction.operands[0]
    return bool(padded_axes(source)) and prod(source.type.shape) >= _LIBRARY_SIZE


def _pass_nan_on(extremum: ir.Operation) -> None:
    """Makes the readers of a maximum or minimum see any NaN among its operands."""
    result = plain = extremum.result
    if dtypes.kind(dtype_of(plain)) != "float":
        return
    lattice, boolean = lattice_of(plain), np.dtype(bool)
    slots = [(use.owner, use.operand_number) for use in plain.uses]
    flags = logical_type(plain.type.shape, boolean)
    if lattice:
        flags = LatticeType(boolean, lattice.extents, lattice.padded).to_ir()
    with builder.after(plain), extremum.location:
        differs = builder.direction("NE")
        for x in extremum.operands:
            is_nan = builder.create("compare", flags, x, x, comparison_direction=differs)
            result = builder.create("select", plain.type, is_nan, x, result)
    for reader, index in slots:
        reader.operands[index] = result
