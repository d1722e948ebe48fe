"""Keeps arithmetic on 8-bit integers from a library that takes them for quantised numbers."""

from dataclasses import dataclass

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import builder, dtypes
from systile_dialect.attributes import named
from systile_dialect.lattice_type import decode, dtype_of, with_dtype
from systile_dialect.traversal import find_all
from systile_passes.backends.cpu.library import is_in_combiner, large_padded_reductions
from systile_passes.base import Pass

_INEXACT = named("abs add convert divide multiply negate subtract")
_BYTES = {np.dtype(np.int8), np.dtype(np.uint8)}
_WIDE = np.dtype(np.int32)


@dataclass(frozen=True)
class WidenBytes(Pass):
    """Computes int8 and uint8 in 32 bits, in a function that has a large padded reduction.

    XLA's CPU backend gives a reduction of 4096 elements or more, with the elementwise ops around
    it, to a library. On bytes, that saturates where XLA wraps, and rounds where XLA truncates.
    So each such op gets a result that is whole and in range before it is narrowed:

        %y = stablehlo.add %a, %b : ...xi8>

    becomes

        %wide = stablehlo.add (stablehlo.convert %a), (stablehlo.convert %b) : ...xi32>
        %wrapped = stablehlo.shift_right_arithmetic (stablehlo.shift_left %wide, 24), 24
        %y = stablehlo.convert %wrapped : (...xi32>) -> ...xi8>
    """

    NAME = "systile-widen-bytes"

    def run_on_function(self, function: ir.Operation) -> None:
        ops = list(filter(_makes_bytes, find_all(function, *_INEXACT)))
        if ops and large_padded_reductions(function):
            for op in ops:
                with ir.InsertionPoint(op), op.location:
                    builder.replace(op, [builder.create("convert", op.result.type, _widened(op))])


def _makes_bytes(op: ir.Operation) -> bool:
    return decode(op.result.type).dtype in _BYTES and not is_in_combiner(op)


def _widened(op: ir.Operation) -> ir.Value:
    """The op's result, as 32-bit integers."""
    wide, dtype = with_dtype(op.result, _WIDE), dtype_of(op.result)
    operands = [builder.create("convert", wide, value) for value in op.operands]
    is_conversion = op.name == "stablehlo.convert"
    value = operands[0] if is_conversion else builder.create(op.name, wide, *operands)
    if dtypes.is_inexact(dtype_of(op.operands[0])):  # These saturate in XLA too.
        low, high = (builder.constant(_WIDE.type(limit)) for limit in dtypes.limits(dtype))
        return builder.create("clamp", wide, low, value, high)
    spare_bits = builder.constant(_WIDE.type(24), wide)
    shift_back = "shift_right_arithmetic" if dtype == np.int8 else "shift_right_logical"
    raised = builder.create("shift_left", wide, value, spare_bits)
    return builder.create(shift_back, wide, raised, spare_bits)
