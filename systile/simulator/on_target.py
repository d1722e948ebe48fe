"""What a target's matrix unit does with a dot_general or a convolution."""

from math import ceil

import ml_dtypes
import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from systile.simulator import numerics
from systile.simulator.counts import Elements
from systile.simulator.numerics import BF16, BF16_X3, BF16_X6, EXACT, TF32, Precision
from systile_dialect import dtypes
from systile_dialect.dtypes import DType
from systile_dialect.errors import UnsupportedError
from systile_dialect.lattice_type import dtype_of
from systile_dialect.locations import user_line
from systile_dialect.products import Product
from systile_dialect.target import Target

LEVELS = ("DEFAULT", "HIGH", "HIGHEST")

LADDERS = {
    "tpu": (BF16, BF16_X3, BF16_X6),
    "tf32": (TF32, TF32, EXACT),
    "exact": (EXACT, EXACT, EXACT),
}
"""For each kind of matrix unit, its arithmetic at each of the `LEVELS`."""

_BF16, _F32 = np.dtype(ml_dtypes.bfloat16), np.dtype(np.float32)
_SPLIT_TYPES = {"bf16": BF16, "tf32": TF32}


def precision_of(op: ir.Operation, logical: Product, target: Target) -> Precision:
    """The arithmetic of `op`. It follows from the logical sizes, so padding cannot change it."""
    if "algorithm" in op.attributes:
        return stated_precision(op, flush=target.matrix_unit.numerics == "tpu")
    if op.name == "stablehlo.dot_general" and 1 in (logical.m, logical.n, logical.k):
        return EXACT  # XLA gives matrix-vector and outer products to the vector unit.
    config = str(op.attributes.get("precision_config", ""))
    levels = [index for index, level in enumerate(LEVELS) if f" {level}>" in config]
    return LADDERS[target.matrix_unit.numerics][max(levels, default=0)]


def stated_precision(op: ir.Operation, *, flush: bool = False) -> Precision:
    """The arithmetic that `op` asks of every device, if it names an algorithm."""
    if "algorithm" not in op.attributes:
        return EXACT
    algorithm = stablehlo.DotAlgorithm(op.attributes["algorithm"])
    names = str(algorithm.lhs_precision_type), str(algorithm.rhs_precision_type)
    passes = algorithm.num_primitive_operations
    if names[0] == names[1] and names[0] in _SPLIT_TYPES and passes <= numerics.MOST_PASSES:
        name = f"{names[0]}x{passes}" if passes > 1 else names[0]
        narrowed = (_F32, _F32) if dtype_of(op.operands[0]) == np.float64 else None
        return Precision(name, _SPLIT_TYPES[names[0]].bits, passes, flush, narrowed)
    if passes > 1:
        message = f"no dot algorithm multiplies {names[0]} by {names[1]} in {passes} passes"
        raise UnsupportedError(message, user_line(op.location))
    lhs, rhs = map(dtypes.from_mlir, names)
    return Precision("/".join(dict.fromkeys(names)), operand_types=(lhs, rhs))


def elements_of(op: ir.Operation, precision: Precision, target: Target) -> Elements:
    """The widths of the op's elements, and the passes and the rate that they get."""
    lhs, rhs, result = map(dtype_of, (*op.operands[:2], op.result))
    read = precision.operand_types or (lhs, rhs)
    passes = len(precision.terms(*read)) if precision.rounds(*read) else 1
    passes *= 2 ** sum(dtypes.kind(dtype) == "complex" for dtype in (lhs, rhs))
    speed = min(_speed(dtype, precision, target) for dtype in read)
    bits = dtypes.bits(lhs), dtypes.bits(rhs), dtypes.bits(result)
    return Elements(*bits, passes=passes * ceil(round(1 / speed, 1)), per_cell=max(round(speed), 1))


def _speed(dtype: DType, precision: Precision, target: Target) -> float:
    """The rate of one pass on operands of this type, relative to bf16."""
    dtype = np.finfo(dtype).dtype if dtypes.kind(dtype) == "complex" else dtype
    bf16_rate = target.peak_ops_per_second(_BF16)
    exact_rate = target.figures.exact_f32_ops_per_second
    if precision.rounds(dtype, dtype) and dtypes.bits(dtype) > 16:
        dtype = _BF16 if precision.bits == BF16.bits else _F32
    elif dtype == _F32 and exact_rate:
        return exact_rate / bf16_rate
    if dtype == _BF16 or not (target.matrix_unit.is_native(dtype) or target.is_too_wide(dtype)):
        return 1
    return target.peak_ops_per_second(dtype) / bf16_rate
