"""Bounds of extents, and proofs about them, from what is assumed of the symbols."""

import math
from fractions import Fraction
from functools import reduce
from typing import TypeAlias

import numpy as np

from systile_dialect import extent as ex
from systile_dialect.extent import Call, Expr, Extent, Factor, Monomial

Bound: TypeAlias = int | float  # A float only for the infinities.
Interval: TypeAlias = tuple[Bound, Bound]
_Real: TypeAlias = Fraction | int | float


_MOST_TRIALS = 2**22


def _times(a: tuple[_Real, _Real], b: tuple[_Real, _Real]) -> tuple[_Real, _Real]:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


class Ranges:
    """What each symbol may be: any size from zero up, until it is narrowed."""

    def __init__(self) -> None:
        self._symbols: dict[str, Interval] = {}
        self._known: dict[Extent, Interval] = {}
        self._conditions: dict[Expr, set[str]] = {}
        """What is assumed not to be negative and is no mere bound, with its symbols."""
        self._zeros: list[Expr] = []
        """The conditions that were assumed with both signs, each rewritten by those before it."""

    def narrow(self, name: str, low: Bound = 0, high: Bound = math.inf) -> None:
        old_low, old_high = self._factor(name)
        self._symbols[name] = max(low, old_low), min(high, old_high)
        self._known.clear()

    def assume(self, non_negative: Extent) -> None:
        """Learns that `non_negative >= 0`."""
        match ex.as_line(non_negative):
            case name, scale, offset if scale > 0:
                self.narrow(name, low=-(offset // scale))
            case name, scale, offset:
                self.narrow(name, high=offset // -scale)
            case _ if isinstance(non_negative, Expr):
                self._conditions[non_negative] = ex.symbols(non_negative)
                self._known.clear()
                is_zero = -non_negative in self._conditions
                if is_zero and isinstance(zero := self._rewritten(non_negative), Expr):
                    self._zeros.append(zero)

    def proves_equal(self, a: Extent, b: Extent) -> bool:
        """Whether the two are equal at all the sizes that meet the assumptions."""
        if a == b or self._rewritten(a - b) == 0:
            return True
        return self.proves_non_negative(a - b) and self.proves_non_negative(b - a)

    def proves_non_negative(self, extent: Extent) -> bool:
        """Like `is_non_negative`, but it also tries the slower arguments."""
        if extent in self._conditions or self.is_non_negative(extent):
            return True
        if isinstance(extent, int):
            return False
        for monomial, scale in extent.terms.items():
            match monomial:
                case (Call("min" | "max" as function, left, right),):
                    rest = extent - Expr({monomial: scale})
                    cases = (self.proves_non_negative(rest + scale * e) for e in (left, right))
                    takes_larger = (function == "max") == (scale > 0)
                    if any(cases) if takes_larger else all(cases):
                        return True
                    break
        if self.is_non_negative(self._rewritten(extent)):
            return True
        names = ex.symbols(extent)
        related = [condition for condition, own in self._conditions.items() if own & names]
        if any(self.is_non_negative(extent - condition) for condition in related):
            return True
        tried = self._by_trial(extent, names.union(*(self._conditions[c] for c in related)))
        return tried is not None and tried[0] >= 0

    def _rewritten(self, extent: Extent) -> Extent:
        """A positive multiple of `extent`, with the assumed equalities applied."""
        for zero in self._zeros:
            extent = ex.eliminate(extent, zero)
        return extent

    def of(self, extent: Extent) -> Interval:
        """Bounds that always hold. They are exact wherever the sizes are few enough to try."""
        if isinstance(extent, int):
            return extent, extent
        if extent not in self._known:
            has_calls = any(isinstance(f, Call) for term in extent.terms for f in term)
            tried = self._by_trial(extent, ex.symbols(extent)) if has_calls else None
            self._known[extent] = tried or self._by_intervals(extent)
        return self._known[extent]

    def _by_trial(self, extent: Extent, names: set[str]) -> Interval | None:
        """The bounds over every size of these symbols that the conditions on them allow."""
        spans = {name: self._factor(name) for name in names}
        if not 0 < math.prod(high - low + 1 for low, high in spans.values()) <= _MOST_TRIALS:
            return None
        axes = np.ix_(*(np.arange(low, high + 1) for low, high in spans.values()))
        grid = dict(zip(spans, axes, strict=True))
        conditions = (condition for condition, own in self._conditions.items() if own <= names)
        met = reduce(np.logical_and, (ex.compute(c, grid, np) >= 0 for c in conditions), np.True_)
        values, allowed = np.broadcast_arrays(ex.compute(extent, grid, np), met)
        values = values[allowed]
        return (int(values.min()), int(values.max())) if values.size else None

    def _by_intervals(self, extent: Extent) -> Interval:
        """Bounds by interval arithmetic, which are quick to find but may be loose."""
        # Relaxing x // c to x / c lets terms cancel, as in n - n // 2, but loses the rounding.
        lows, highs = zip(self._total(extent, False), self._total(extent, True), strict=True)
        low, high = max(lows), min(highs)
        return (
            math.ceil(low) if math.isfinite(low) else -math.inf,
            math.floor(high) if math.isfinite(high) else math.inf,
        )

    def is_non_negative(self, extent: Extent) -> bool:
        """Whether the bounds show that `extent >= 0`. False means only that they do not."""
        return self.of(extent)[0] >= 0

    def minimum(self, a: Extent, b: Extent) -> Extent:
        low, high = self.of(a - b)
        return b if low >= 0 else a if high <= 0 else ex.minimum(a, b)

    def maximum(self, a: Extent, b: Extent) -> Extent:
        low, high = self.of(a - b)
        return a if low >= 0 else b if high <= 0 else ex.maximum(a, b)

    def _total(self, extent: Extent, relax: bool) -> tuple[_Real, _Real]:
        """The sum of the bounds of each term. `relax` reads `x // c` as `x / c` less a fraction."""
        linear: dict[Monomial, Fraction] = {}
        parts: list[tuple[_Real, _Real]] = []
        pending = [(m, Fraction(c)) for m, c in ex.terms(extent).items()]
        while pending:
            monomial, scale = pending.pop()
            match monomial:
                case (Call("floordiv", dividend, int(step)),) if relax:
                    pending += [(m, scale * c / step) for m, c in ex.terms(dividend).items()]
                    parts.append(_times((scale, scale), (Fraction(1 - step, step), 0)))
                case _:
                    linear[monomial] = linear.get(monomial, Fraction()) + scale
        for monomial, scale in linear.items():
            factors: list[tuple[_Real, _Real]] = [(scale, scale), *map(self._factor, monomial)]
            parts.append(reduce(_times, factors))
        return sum(low for low, _ in parts), sum(high for _, high in parts)

    def _factor(self, factor: Factor) -> Interval:
        if isinstance(factor, str):
            return self._symbols.get(factor, (0, math.inf))
        (a, b), (c, d) = self.of(factor.left), self.of(factor.right)
        if factor.function != "floordiv":
            pick = min if factor.function == "min" else max
            return pick(a, c), pick(b, d)
        if c < 1:
            size = max(-a, b)
            return (0 if min(a, c) >= 0 else -size), size
        ends = [x if math.isinf(x) else x // y for x in (a, b) for y in (c, d)]
        return min(ends), max(ends)
