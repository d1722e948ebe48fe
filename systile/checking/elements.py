"""Comparing arrays element by element, whatever their type."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

from systile_dialect.dtypes import Array, DType, is_inexact


class Format(NamedTuple):
    """What matters of a float type, or of the parts of a complex one."""

    unit: float
    """The largest relative error of one rounding."""
    tiny: float
    """Numbers below this are subnormal."""
    huge: float


@cache
def format_of(dtype: DType) -> Format:
    info = ml_dtypes.finfo(dtype)
    return Format(2.0 ** -(int(info.nmant) + 1), float(info.smallest_normal), float(info.max))


def flushed_below(dtype: DType) -> float:
    """The size below which hardware may take a number of this type for zero.

    Hardware flushes in f32 and f64, so the subnormals of f16 and fp8 survive.
    """
    return min(format_of(dtype).tiny, format_of(np.dtype(np.float32)).tiny)


def widened(array: Array) -> Array:
    return np.asarray(array, np.complex128 if array.dtype.kind == "c" else np.float64)


def finite_size(array: Array) -> Array:
    """`|array|` in float64, with zero for NaN and the infinities."""
    size = np.asarray(abs(widened(array)))
    finite = np.isfinite(size)
    return size if finite.all() else np.where(finite, size, 0.0)


def unequal_bits(a: Array, b: Array) -> Array:
    """Where two arrays of one type differ. -0.0 is not 0.0, but all NaNs are one."""
    if a.dtype.kind == "c":
        return np.asarray(unequal_bits(a.real, b.real) | unequal_bits(a.imag, b.imag))
    if not is_inexact(a.dtype):
        return np.asarray(a != b)
    bits = f"u{a.itemsize}"
    differs = np.asarray(a.view(bits) != b.view(bits))
    return np.asarray(differs & ((a == a) | (b == b))) if differs.any() else differs


def are_alike(a: object, b: object) -> bool:
    """Whether both are arrays, of one shape and type."""
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return False
    return (a.shape, a.dtype) == (b.shape, b.dtype)


def same_bits(expected: Sequence[Array], actual: Sequence[Array]) -> bool:
    """Whether two lists hold arrays of the same types, shapes and elements."""
    return len(expected) == len(actual) and all(
        are_alike(a, b) and not unequal_bits(a, b).any()
        for a, b in zip(expected, actual, strict=True)
    )


def distance(a: Array, b: Array) -> Array:
    """`|a - b|` in float64: zero between NaNs, and infinite between a NaN and anything else."""
    if a.dtype.kind == "c":
        return np.asarray(np.hypot(distance(a.real, b.real), distance(a.imag, b.imag)))
    x, y = widened(a), widened(b)
    gap = np.asarray(abs(x - y))
    if not is_inexact(a.dtype):
        return np.asarray(np.maximum(gap, a != b))  # Large integers share a float64.
    if np.isfinite(gap).all():
        return gap
    agree = (x == y) | (np.isnan(x) & np.isnan(y))
    return np.where(agree, 0.0, np.where(np.isnan(gap), np.inf, gap))


def first_index(where: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(where), where.shape)))
