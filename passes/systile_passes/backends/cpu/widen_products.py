"""Gives narrow products the types for which XLA's CPU backend has fast kernels."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
from jaxlib import version
from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.dtypes import DType
from systile_dialect.lattice_type import dtype_of, logical_type
from systile_dialect.products import product_of
from systile_dialect.traversal import find_all, producer
from systile_passes.base import Pass
from systile_passes.find_sharded_axes import has_placements
from systile_passes.logical import converted
from systile_passes.sparsity.axes import DOT, is_ordinary, shape_of

_BF16, _F32, _I8, _I32 = map(np.dtype, (ml_dtypes.bfloat16, np.float32, np.int8, np.int32))
_FEWEST_MULTIPLY_ADDS = 1 << 17
_DEEPEST_EXACT_SUM = (1 << 17) - 1
"""So many products of int8 cannot overflow an int32."""


class Form(NamedTuple):
    """A product of `operands`, converted to `operand_type`, and summed in `sum_type`."""

    operands: list[ir.Value]
    operand_type: DType
    sum_type: DType


@dataclass(frozen=True)
class WidenProducts(Pass):
    """Multiplies int8 and bf16 as they are and sums in 32 bits, however the program spells that.

        %y = stablehlo.dot_general %x, %w : (...xi8>, ...xi8>) -> tensor<8x512xf32>

    becomes

        %wide = stablehlo.dot_general %x, %w : (...xi8>, ...xi8>) -> tensor<8x512xi32>
        %y = stablehlo.convert %wide : (tensor<8x512xi32>) -> tensor<8x512xf32>

    The integer sum is exact, and XLA sums bf16 in f32 in any case. A processor with no
    bf16 instructions gets f32 operands instead, where there are rows enough to pay for the copy.
    """

    NAME = "systile-widen-products"

    def run(self, module: ir.Operation) -> None:
        if not has_placements(module):  # A sum across devices would move wider numbers.
            super().run(module)

    def run_on_function(self, function: ir.Operation) -> None:
        for op in find_all(function, DOT):
            if form := faster_form(op):
                with ir.InsertionPoint(op), op.location:
                    operands = [converted(value, form.operand_type) for value in form.operands]
                    wide = logical_type(shape_of(op.result), form.sum_type)
                    total = builder.rebuild(op, [wide], operands).result
                    builder.replace(op, [converted(total, dtype_of(op.result))])


def faster_form(op: ir.Operation) -> Form | None:
    """The types in which this product would run faster, or None if it is best as written."""
    if "algorithm" in op.attributes or not all(map(is_ordinary, (*op.operands, op.result))):
        return None
    narrow = [_before_widening(value) for value in op.operands]
    (lhs, rhs), result = map(dtype_of, narrow), dtype_of(op.result)
    if lhs != rhs or lhs not in (_I8, _BF16):
        return None
    size = product_of(op, *map(shape_of, (*op.operands, op.result)))
    rows, is_as_written = min(size.m, size.n), narrow == list(op.operands)
    # XLA computes one row as a fused sum, which reads the matrix once and is not to be beaten.
    if rows == 1 or size.multiply_adds < _FEWEST_MULTIPLY_ADDS:
        return None
    if lhs == _I8:
        pays = {_I32: not is_as_written, _F32: size.batch == 1 and size.k <= _DEEPEST_EXACT_SUM}
        return Form(narrow, _I8, _I32) if pays.get(result) else None
    if _multiplies_bf16():
        pays = {_BF16: _widens_bf16_operands(), _F32: not is_as_written}
        return Form(narrow, _BF16, _F32) if pays.get(result) else None
    is_worth_a_copy = _multiplies_bf16() is False and is_as_written and rows >= 256
    return Form(narrow, _F32, _F32) if is_worth_a_copy and result in (_BF16, _F32) else None


def _before_widening(value: ir.Value) -> ir.Value:
    op = producer(value, "stablehlo.convert")
    if op is None or not is_ordinary(source := op.operands[0]):
        return value
    return source if (dtype_of(source), dtype_of(value)) in ((_I8, _I32), (_BF16, _F32)) else value


def _widens_bf16_operands() -> bool:
    """Whether XLA passes over its bf16 kernel for a product whose result is bf16 too."""
    return bool(version.__version_info__ < (0, 11))


@cache
def _multiplies_bf16() -> bool | None:
    """Whether this processor has bf16 products. None unless it is an x86 that Linux describes."""
    description = Path("/proc/cpuinfo")
    flags = description.read_text().partition("\n\n")[0].split() if description.exists() else []
    return "avx512_bf16" in flags if "avx2" in flags else None
