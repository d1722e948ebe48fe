"""Conversions between element types, with XLA's answers where the specification gives none."""

import numpy as np

from systile_dialect import dtypes
from systile_dialect.dtypes import Array, DType, native


def to_native(x: Array) -> Array:
    return x.astype(native(x.dtype), copy=False)


def unsigned(x: Array) -> Array:
    """The bits of each element."""
    bits, whole = dtypes.bits(x.dtype), x.view(f"u{x.itemsize}")
    return whole & np.uint8(2**bits - 1) if bits < 8 else whole


def cast(x: Array, dtype: DType) -> Array:
    """StableHLO's `convert`. Integers wrap; floats saturate at an integer type's ends."""
    if x.dtype == dtype:
        return x
    source, target = dtypes.kind(x.dtype), dtypes.kind(dtype)
    if source == "complex" and target != "complex":
        return cast(x.real, dtype)
    if source == "float" and dtypes.is_integer(dtype):
        return _saturate(to_native(x), dtype)
    return to_native(x).astype(dtype, copy=False)


def cast_once(x: Array, dtype: DType) -> Array:
    """Like `cast`, but a broadcast stays a view, so its repeats take no memory."""
    if 0 not in x.strides or not x.size:
        return cast(x, dtype)
    distinct = x[tuple(slice(None) if stride else slice(1) for stride in x.strides)]
    return np.broadcast_to(cast(distinct, dtype), x.shape)


def _saturate(x: Array, dtype: DType) -> Array:
    low, high = map(int, dtypes.limits(dtype))
    # `high` itself may not be a float, but `low` and `high + 1` always are.
    inside = (x >= low) & (x < high + 1)
    whole = native(dtype)
    if inside.all():
        return x.astype(whole).astype(dtype, copy=False)
    ends = np.where(x > 0, whole.type(high), np.where(x < 0, whole.type(low), whole.type(0)))
    return np.where(inside, x.astype(whole), ends).astype(dtype, copy=False)


def make_complex(real: Array, imag: Array) -> Array:
    """Unlike `real + 1j * imag`, this keeps infinities and signed zeros."""
    result = np.empty(np.broadcast(real, imag).shape, np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result


def to_index(x: Array) -> Array:
    """Indices as int64, brought so near zero that adding a size cannot overflow."""
    if x.itemsize == 8:
        x = np.clip(x, -(2**62) if x.dtype.kind == "i" else 0, 2**62)
    return x.astype(np.int64, copy=False)


def total_order(x: Array) -> Array:
    """Integers that sort as the floats do in IEEE's total order: -NaN, -inf, -0, 0, inf, NaN."""
    if dtypes.kind(x.dtype) != "float":
        return to_native(x)
    x = to_native(x)
    bits = x.view(f"i{x.itemsize}")
    return np.asarray(bits ^ ((bits >> (8 * x.itemsize - 1)) & np.iinfo(bits.dtype).max))
