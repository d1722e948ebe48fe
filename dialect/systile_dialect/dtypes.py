"""Element types, under their NumPy, MLIR and XLA names."""

from functools import cache
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from systile_dialect.errors import InputError, UnsupportedError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Kind: TypeAlias = Literal["bool", "signed", "unsigned", "float", "complex"]

_SMALL_FLOATS = (
    *("4E2M1FN", "6E2M3FN", "6E3M2FN", "8E3M4", "8E4M3", "8E4M3FN", "8E4M3FNUZ"),
    *("8E4M3B11FNUZ", "8E5M2", "8E5M2FNUZ", "8E8M0FNU"),
)
_INTEGER_BITS = (2, 4, 8, 16, 32, 64)

# NumPy's name, MLIR's, XLA's, the kind and the width.
_ROWS: list[tuple[str, str, str, Kind, int]] = [
    ("bool", "i1", "pred", "bool", 1),
    *((f"int{n}", f"i{n}", f"s{n}", "signed", n) for n in _INTEGER_BITS),
    *((f"uint{n}", f"ui{n}", f"u{n}", "unsigned", n) for n in _INTEGER_BITS),
    *(
        (f"float{s[0]}_{s[1:].lower()}", f"f{s}", f"f{s.lower()}", "float", int(s[0]))
        for s in _SMALL_FLOATS
    ),
    ("bfloat16", "bf16", "bf16", "float", 16),
    *((f"float{n}", f"f{n}", f"f{n}", "float", n) for n in (16, 32, 64)),
    *((f"complex{2 * n}", f"complex<f{n}>", f"c{2 * n}", "complex", 2 * n) for n in (32, 64)),
]
_TABLE = {np.dtype(getattr(ml_dtypes, row[0], row[0])): row for row in _ROWS}
_BY_MLIR = {row[1]: dtype for dtype, row in _TABLE.items()}
_BY_XLA = {row[2]: dtype for dtype, row in _TABLE.items()}

ALL = tuple(_TABLE)
WIDE = frozenset(_BY_XLA[name] for name in ("f64", "s64", "u64", "c128"))
"""The types that JAX narrows to 32 bits unless x64 is on."""


def _row(dtype: DType) -> tuple[str, str, str, Kind, int]:
    if dtype not in _TABLE:
        raise InputError(f"{dtype} is not an element type of StableHLO")
    return _TABLE[dtype]


def mlir_name(dtype: DType) -> str:
    return _row(dtype)[1]


def xla_name(dtype: DType) -> str:
    return _row(dtype)[2]


def kind(dtype: DType) -> Kind:
    """Unlike `dtype.kind`, this knows that bfloat16 is a float and int4 an integer."""
    return _row(dtype)[3]


def bits(dtype: DType) -> int:
    """The width of the value. NumPy stores anything narrower than a byte in a whole one."""
    return _row(dtype)[4]


def is_integer(dtype: DType) -> bool:
    return kind(dtype) in ("signed", "unsigned")


@cache
def is_inexact(dtype: DType) -> bool:
    """Whether it is a float or a complex type. A type that StableHLO lacks is neither."""
    return dtype in _TABLE and kind(dtype) in ("float", "complex")


@cache
def native(dtype: DType) -> DType:
    """The narrowest type that holds every value of `dtype` and that NumPy computes in quickly."""
    if kind(dtype) == "float" and bits(dtype) < 32:
        return np.dtype(np.float32)
    if is_integer(dtype) and bits(dtype) < 8:
        return np.dtype(np.int8 if kind(dtype) == "signed" else np.uint8)
    return dtype


def is_known(element_type: object) -> bool:
    """Whether an MLIR element type has a dtype. Quantised types have none."""
    return str(element_type) in _BY_MLIR


def from_mlir(element_type: object) -> DType:
    """The dtype of an MLIR element type, or of its name."""
    name = str(element_type)
    if name not in _BY_MLIR:
        raise UnsupportedError(f"the element type {name} has no NumPy equivalent")
    return _BY_MLIR[name]


def from_xla(name: str) -> DType:
    if name not in _BY_XLA:
        raise InputError(f"unknown element type {name!r}; known types: {', '.join(_BY_XLA)}")
    return _BY_XLA[name]


@cache
def has_nan(dtype: DType) -> bool:
    return kind(dtype) == "float" and bool(np.isnan(dtype.type(np.nan)))


@cache
def limits(dtype: DType) -> tuple[Any, Any]:
    """The lowest and highest value of an ordered type: the infinities, where it has them."""
    if kind(dtype) == "bool":
        return np.False_, np.True_
    if kind(dtype) != "float":
        whole = ml_dtypes.iinfo(dtype)
        return dtype.type(whole.min), dtype.type(whole.max)
    if float(dtype.type(np.inf)) == np.inf:
        return dtype.type(-np.inf), dtype.type(np.inf)
    real = ml_dtypes.finfo(dtype)
    return dtype.type(real.min), dtype.type(real.max)
