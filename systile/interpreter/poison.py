"""What fills the padding that `pack` and `relayout` leave unspecified."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from systile_dialect import dtypes
from systile_dialect.dtypes import DType

Poison: TypeAlias = Callable[[DType], Any]
"""Gives the scalar that fills padding of an element type."""


def zero(dtype: DType) -> Any:
    return np.zeros((), dtype)[()]


def lowest(dtype: DType) -> Any:
    return complex(-np.inf, -np.inf) if dtype.kind == "c" else dtypes.limits(dtype)[0]


def highest(dtype: DType) -> Any:
    return complex(np.inf, np.inf) if dtype.kind == "c" else dtypes.limits(dtype)[1]


def nan(dtype: DType) -> Any:
    """NaN; in a type that has none, the element whose bits are all set."""
    if dtype.kind == "c":
        return complex(np.nan, np.nan)
    if dtypes.has_nan(dtype):
        return dtype.type(np.nan)
    return np.array(2 ** dtypes.bits(dtype) - 1, f"u{dtype.itemsize}").view(dtype)[()]


POISONS: dict[str, Poison] = {"zero": zero, "nan": nan, "highest": highest, "lowest": lowest}
