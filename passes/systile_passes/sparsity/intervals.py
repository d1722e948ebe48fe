"""Interval arithmetic for elementwise ops, wide enough for any backend's rounding."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from systile_dialect import dtypes
from systile_dialect.dtypes import DType


class Interval(NamedTuple):
    """Both ends are included, and may be infinite. NaN is in no interval."""

    low: float
    high: float

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.size)

    @property
    def has_zero(self) -> bool:
        return self.low <= 0 <= self.high


Range: TypeAlias = Interval | None
"""None is anything at all, NaN included."""

ZERO, ONE, EITHER = Interval(0.0, 0.0), Interval(1.0, 1.0), Interval(0.0, 1.0)

# Two units in bf16's last place: more than an op's rounding, or its approximation, can add.
_SLACK = 2.0**-6
TINY = 2.0**-126
"""The smallest normal float32."""


@cache
def largest(dtype: DType) -> float:
    """The largest finite float."""
    return float(ml_dtypes.finfo(dtype).max)


def anything(dtype: DType) -> Range:
    if dtypes.kind(dtype) == "float":
        return None
    return Interval(*map(float, dtypes.limits(dtype)))


def spanning(*ends: float) -> Range:
    return None if any(map(math.isnan, ends)) else Interval(min(ends), max(ends))


def hull(*ranges: Range) -> Range:
    return spanning(*(end for each in ranges for end in each or (math.nan,)))


def flushable(a: Interval) -> Interval:
    """A backend may read a subnormal operand as zero."""
    low, high = a
    return Interval(0.0 if 0 < low < TINY else low, 0.0 if -TINY < high < 0 else high)


def rounded(exact: Range, dtype: DType) -> Range:
    """Where results in `exact` may land, with overflow, flushing and excess precision."""
    if whole := anything(dtype):
        inside = exact and whole.low <= exact.low and exact.high <= whole.high
        return exact if exact and inside and exact.size < 2**53 else whole
    if exact is None:
        return None
    top, tiny = largest(dtype), float(ml_dtypes.finfo(dtype).tiny)

    def up(end: float) -> float:
        if end == 0 or math.isinf(end):
            return end
        end += abs(end) * _SLACK
        if abs(end) < tiny:
            return tiny if end > 0 else 0.0
        return math.inf if end > top else max(end, -top)

    return Interval(-up(-exact.low), up(exact.high))


def _add(a: Interval, b: Interval) -> Range:
    return spanning(*(x + y for x in a for y in b))


def _negate(a: Interval) -> Interval:
    return Interval(-a.high, -a.low)


def multiply(a: Interval, b: Interval) -> Range:
    if (a.has_zero and not b.is_finite) or (b.has_zero and not a.is_finite):
        return None
    return spanning(*(x * y for x in a for y in b))


def _divide(a: Interval, b: Interval) -> Range:
    # A backend may multiply by the reciprocal, which overflows for the smallest divisors.
    if b.low <= 2.0**-14 and b.high >= -(2.0**-14):
        return None
    return spanning(*(x / y for x in a for y in b))


def _abs(a: Interval) -> Interval:
    return Interval(0.0 if a.has_zero else min(map(abs, a)), a.size)


def _monotonic(function: Callable[[float], float]) -> Callable[[Interval], Range]:
    return lambda a: spanning(*(float(function(end)) for end in a))


def _truth(possibly_false: bool, possibly_true: bool) -> Interval:
    return Interval(float(not possibly_false), float(possibly_true))


def equal(a: Interval, b: Interval) -> Interval:
    return _truth(not a.low == a.high == b.low == b.high, a.low <= b.high and b.low <= a.high)


def _less(a: Interval, b: Interval) -> Interval:
    return _truth(a.high >= b.low, a.low < b.high)


def negation(a: Interval) -> Interval:
    return Interval(1 - a.high, 1 - a.low)


def _minimum(a: Interval, b: Interval) -> Interval:
    return Interval(*map(min, a, b))


def _maximum(a: Interval, b: Interval) -> Interval:
    return Interval(*map(max, a, b))


Rule = Callable[..., Range]

EXACT: dict[str, Rule] = {
    "maximum": _maximum,
    "minimum": _minimum,
    "clamp": lambda low, a, high: _minimum(_maximum(a, low), high),
    "is_finite": lambda a: ONE if a.is_finite else EITHER,
    "EQ": equal,
    "NE": lambda a, b: negation(equal(a, b)),
    "LT": _less,
    "GT": lambda a, b: _less(b, a),
    "LE": lambda a, b: negation(_less(b, a)),
    "GE": lambda a, b: negation(_less(a, b)),
}
LOGICAL: dict[str, Rule] = {"and": _minimum, "or": _maximum, "not": negation}
ARITHMETIC: dict[str, Rule] = {
    "add": _add,
    "subtract": lambda a, b: _add(a, _negate(b)),
    "multiply": multiply,
    "negate": _negate,
    "abs": _abs,
    "convert": lambda a: a,
}
"""These give one result for one number, whoever computes it, wherever that needs no rounding."""
APPROXIMATE: dict[str, Rule] = {
    "divide": _divide,
    # It is zero only below -745, where even float64 has nothing smaller.
    "exponential": _monotonic(np.exp),
    "square": lambda a: multiply(_abs(a), _abs(a)),
    "tanh": _monotonic(np.tanh),
    "logistic": lambda a: EITHER,
    "log": _monotonic(np.log),
    "sqrt": _monotonic(np.sqrt),
    "rsqrt": lambda a: _monotonic(lambda x: 1 / np.sqrt(x))(a) if a.low > 0 else None,
    "power": lambda a, b: spanning(*np.power.outer(a, b).flat) if a.low > 0 else None,
}


def apply(name: str, operands: list[Range], dtype: DType) -> Range:
    """The range of an elementwise op's result. A comparison is named by its direction."""
    kind = dtypes.kind(dtype)
    if name == "select":
        choice, yes, no = operands
        return yes if choice == ONE else no if choice == ZERO else hull(yes, no)
    if None in operands:
        return anything(dtype)
    operands = [each and flushable(each) for each in operands]
    if kind == "bool" and name == "convert":
        name, operands = "NE", [*operands, ZERO]
    if rule := EXACT.get(name) or (kind == "bool" and LOGICAL.get(name)):
        return rule(*operands)
    with np.errstate(all="ignore"):
        if name in ARITHMETIC and kind != "bool":
            exact = ARITHMETIC[name](*operands)
            if kind != "float" and name == "convert" and exact:
                exact = spanning(*map(float, np.trunc(exact)))
            elif kind == "float" and exact and _needs_no_rounding(exact, dtype):
                return exact
            return rounded(exact, dtype)
        if name in APPROXIMATE and kind == "float":
            return rounded(APPROXIMATE[name](*operands), dtype)
    return anything(dtype)


def _needs_no_rounding(exact: Interval, dtype: DType) -> bool:
    """One number that the type holds, and too large to be flushed."""
    is_normal = exact.size >= float(ml_dtypes.finfo(dtype).tiny)
    return exact.low == exact.high == float(dtype.type(exact.low)) and is_normal
