"""XLA's CPU backend gives a large reduction, with the elementwise ops around it, to a library."""

from math import prod

from jaxlib.mlir import ir

from systile_dialect.lattice_type import padded_axes
from systile_dialect.traversal import CONTROL_FLOW, find_all

_LIBRARY_SIZE = 4096


def large_padded_reductions(function: ir.Operation) -> list[ir.Operation]:
    """The reductions that have padding, and with it elements enough for the library."""
    return [
        op
        for op in find_all(function, "stablehlo.reduce", "stablehlo.reduce_window")
        if padded_axes(op.operands[0]) and prod(op.operands[0].type.shape) >= _LIBRARY_SIZE
    ]


def is_in_combiner(op: ir.Operation) -> bool:
    """Whether an op is in the scalar body of a reduction, a sort or the like."""
    owner = op.parent.operation.name
    return owner != "func.func" and owner not in CONTROL_FLOW
