"""The results that a program may rightly give, measured on the program itself."""

from __future__ import annotations

from collections.abc import Sequence
from math import log10
from typing import NamedTuple

import numpy as np

from systile.checking.elements import distance, first_index, flushed_below, widened
from systile.checking.running import Runner
from systile.checking.shadow import Shadow, freedom_of
from systile.text import plural
from systile_dialect.dtypes import Array, DType, is_inexact
from systile_dialect.errors import SystileError
from systile_dialect.target import Target

_LONG_AXIS = 16
_MOST_BORROWED = 64


class Outlier(NamedTuple):
    output: int
    position: tuple[int, ...]
    tolerance: float


class Effort(NamedTuple):
    """How many disturbed runs to try: as many as compute this many elements, within bounds."""

    fewest_runs: int = 16
    most_runs: int = 256
    elements: float = 2e8


class Envelope:
    """The shadow's results, and how far from them the disturbed runs have been seen to fall.

    It only ever grows, so it is measured just until it holds what is being judged.
    """

    def __init__(self, shadow: Shadow, dtypes: Sequence[DType], effort: Effort) -> None:
        self.shadow, self.dtypes, self.effort = shadow, dtypes, effort
        self.centres = self._saturated(shadow.exact)
        self.spreads = [np.zeros(centre.shape) for centre in self.centres]
        self.runs = 0

    @classmethod
    def of(cls, native: Runner, expected: Sequence[Array], device: Target | None) -> Envelope:
        """The envelope of a whole program, whose own run gave `expected`.

        `device` computed the results that are to be judged. None means the interpreter.
        """
        freedom = {op: freedom_of(op, device) for op in native.ops}
        shadow = Shadow(native.shadow().run, native.arguments, freedom)
        envelope = cls(shadow, [result.dtype for result in expected], Effort())
        envelope.include(expected)
        return envelope

    def outliers(self, actual: Sequence[Array]) -> list[Array]:
        """For each result, the elements that no run explains."""
        fewest, most, elements = self.effort
        budget = min(max(elements // (1 + self.shadow.elements), fewest), most)
        gaps = list(map(_gap, actual, self.centres))
        outside = [gap > 0 for gap in gaps]
        while True:
            for number, gap in enumerate(gaps):
                if outside[number].any():
                    outside[number] = gap > self.tolerance(number)
            if self.runs >= budget or not any(each.any() for each in outside):
                return outside
            self._sample()

    def first(self, outside: Sequence[Array]) -> Outlier | None:
        for number, where in enumerate(outside):
            if where.any():
                position = first_index(where)
                return Outlier(number, position, float(self.tolerance(number)[position]))
        return None

    def tolerance(self, number: int) -> Array:
        """How far each element of result `number` may lie from the shadow's.

        An element also borrows from the spread of its row and column, which saves many runs.
        """
        spread = self.spreads[number]
        if not spread.any():
            return spread
        axes = [axis for axis, size in enumerate(spread.shape) if size >= _LONG_AXIS]
        typical = _MOST_BORROWED * spread if axes else spread
        for axis in axes:
            typical = np.minimum(typical, np.median(spread, axis, keepdims=True))
        # Among more elements, the unluckiest is unluckier.
        return np.asarray(max(1.5, log10(spread.size) / 2) * np.maximum(spread, typical))

    def summary(self) -> str:
        """What a comparison says that passed because the results lie in the envelope."""
        runs = f"a run in float64 and {self.runs} with errors added"
        return f"within the program's own rounding error, by {runs}"

    def notes(self) -> tuple[str, ...]:
        """A note on the elements that may be anything: rounding alone makes them finite or not."""
        if not (count := sum(int(np.isinf(spread).sum()) for spread in self.spreads)):
            return ()
        elements = plural(count, "element")
        return (f"the backend may decide whether {elements} stay finite: not compared",)

    def _sample(self) -> None:
        self.runs += 1
        try:
            self.include(self._saturated(self.shadow.disturbed(self.runs - 1)))
        except (SystileError, np.linalg.LinAlgError):
            return  # Noise can break a program's own assertions. Such a run shows nothing.

    def include(self, results: Sequence[Array]) -> None:
        """Widens the envelope to hold these results."""
        for spread, centre, result in zip(self.spreads, self.centres, results, strict=True):
            if result.shape == centre.shape:
                np.maximum(spread, distance(result, centre), out=spread)

    def _saturated(self, results: Sequence[Array]) -> list[Array]:
        return list(map(_saturated, results, self.dtypes))


def _gap(actual: Array, centre: Array) -> Array:
    """The distance of each element from the centre, or zero where that is subnormal.

    Hardware that flushes subnormals takes each of them for zero, yet may pass them on.
    """
    gap = distance(actual, centre)
    if not is_inexact(actual.dtype):
        return gap
    return np.where(gap < flushed_below(actual.dtype), 0.0, gap)


def _saturated(wide: Array, dtype: DType) -> Array:
    """A number too large for its type becomes what the type makes of it."""
    if not is_inexact(dtype):
        return wide
    narrow = widened(wide.astype(dtype))
    return np.where(np.isfinite(narrow), wide, narrow)
