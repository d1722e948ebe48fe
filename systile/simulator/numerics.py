"""The arithmetic of a matrix unit: how operands are rounded, and how many passes that takes."""

from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np

from systile_dialect import dtypes
from systile_dialect.dtypes import Array, DType
from systile_dialect.errors import InputError

_F32 = np.dtype(np.float32)
_F32_BITS = 24

# Pairs of parts, largest product first, where part 0 is the high one. P passes take the first P.
_TERMS = ((0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (1, 2), (2, 1), (2, 2))
MOST_PASSES = len(_TERMS)


@dataclass(frozen=True)
class Precision:
    """Float operands are split into parts of `bits` significant bits, and multiplied in passes."""

    name: str
    bits: int = _F32_BITS
    passes: int = 1
    flush_subnormals: bool = False
    operand_types: tuple[DType, DType] | None = None
    """What the operands are converted to first, if anything."""

    def terms(self, lhs: DType, rhs: DType) -> list[tuple[int, int]]:
        """The passes that can matter: a bf16 operand, for one, has only a high part."""
        bits = [_significant_bits(dtype) for dtype in (lhs, rhs)]
        return [
            (i, j)
            for i, j in _TERMS[: self.passes]
            if i * self.bits < bits[0] and j * self.bits < bits[1]
        ]

    def rounds(self, lhs: DType, rhs: DType) -> bool:
        """Whether it splits operands of these types into parts."""
        return self.bits < _F32_BITS and accumulator(lhs, rhs) in (_F32, np.complex64)

    def changes(self, lhs: DType, rhs: DType) -> bool:
        """Whether it converts or splits operands of these types."""
        return bool(self.operand_types) or self.rounds(lhs, rhs)


EXACT = Precision("exact")
BF16 = Precision("bf16", 8, 1, flush_subnormals=True)
BF16_X3 = Precision("bf16x3", 8, 3, flush_subnormals=True)
BF16_X6 = Precision("bf16x6", 8, 6, flush_subnormals=True)
TF32 = Precision("tf32", 11)
_NAMED = {precision.name: precision for precision in (EXACT, BF16, BF16_X3, BF16_X6, TF32)}


def get_precision(name: Precision | str) -> Precision:
    found = _NAMED.get(name) if isinstance(name, str) else name
    if not isinstance(found, Precision):
        raise InputError(f"precision must be one of {', '.join(_NAMED)}, but is {name!r}")
    return found


@cache
def accumulator(lhs: DType, rhs: DType) -> DType:
    """The type in which products of `lhs` and `rhs` are summed."""
    types = [dtype.newbyteorder("=") if not dtype.isnative else dtype for dtype in (lhs, rhs)]
    kinds = {dtypes.kind(dtype) for dtype in types}
    if kinds & {"float", "complex"}:
        return np.result_type(_F32, *(t for t in types if t.kind in "fc" and t.itemsize >= 4))
    bits = max(map(dtypes.bits, types))
    is_unsigned = bits >= 32 and kinds == {"unsigned"}
    return np.dtype(f"{'u' * is_unsigned}int{max(bits, 32)}")


def multiply(x: Array, w: Array, depth: int, precision: Precision) -> Array:
    """[..., m, k] x [..., k, n] at this precision, summed `depth` steps at a time.

    Each pass is a whole product, and the smallest is added first.
    """
    from systile.simulator.kernel.product import ordered_product
    from systile.simulator.kernel.reading import Matrix, Narrowing

    if precision.operand_types:
        x, w = map(_converted, (x, w), precision.operand_types)
    summed = accumulator(x.dtype, w.dtype)
    if not precision.rounds(x.dtype, w.dtype):
        return ordered_product(Matrix(x), Matrix(w), depth, summed)

    def part(values: Array, index: int) -> Matrix:
        dropped = _F32_BITS - precision.bits
        return Matrix(values, Narrowing(dropped, precision.flush_subnormals, index))

    terms = precision.terms(x.dtype, w.dtype)
    passes = (ordered_product(part(x, i), part(w, j), depth, summed) for i, j in terms[::-1])
    total = next(passes)
    with np.errstate(all="ignore"):
        for larger in passes:
            total += larger
    if len(terms) > 1 and not (finite := np.isfinite(total)).all():
        # Splitting an infinity gives a NaN low part, so such results come from the exact product.
        return np.where(finite, total, multiply(x, w, depth, EXACT))
    return total


def _converted(values: Array, dtype: DType) -> Array:
    if dtypes.kind(values.dtype) != "float":
        return values
    with np.errstate(all="ignore"):
        return values.astype(dtype, copy=False)


@cache
def _significant_bits(dtype: DType) -> int:
    return int(ml_dtypes.finfo(dtype).nmant) + 1 if dtypes.is_inexact(dtype) else dtypes.bits(dtype)
