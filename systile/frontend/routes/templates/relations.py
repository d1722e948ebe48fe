"""Guesses how the numbers of a trace follow from the sizes, given a few traces.

A *column* is the values that one number has in those traces. Each guess is confirmed for every new
shape, so a wrong one costs a compile, and never an answer. What follows from nothing becomes a
symbol of its own, whose value is read off each trace.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations_with_replacement, count
from typing import NamedTuple

from systile_dialect import extent as ex
from systile_dialect.extent import Extent, Extents

Column = tuple[int, ...]

# Any two points lie on a line, and small offsets such as 0 and 1 agree by chance.
_TELLING_VALUES = 3


class Reading(NamedTuple):
    """Where a symbol is read: it is `numbers[place] + shift`, and so never negative."""

    place: int
    shift: int


class Relations:
    """An extent for each number of a listing."""

    def __init__(
        self,
        samples: Sequence[Sequence[int]],
        offsets: Collection[int],
        sizes: Sequence[Mapping[str, int]],
        arguments: Sequence[Extents],
    ) -> None:
        """Each sample has its `sizes`, and the `arguments` have extents over those."""
        self.readings: dict[str, Reading] = {}
        self._names = (name for i in count() if (name := f"k{i}") not in sizes[0])
        self._known: dict[Column, Extent] = {}
        self._atoms: dict[Column, Extent] = {}
        """The columns that others may be made of."""
        columns: list[Column] = list(zip(*samples, strict=True))
        for extent in (*map(ex.symbol, sizes[0]), *(e for shape in arguments for e in shape)):
            column = tuple(ex.evaluate(extent, each) for each in sizes)
            if len(set(column)) > 1 and column not in self._known:
                self._known[column] = self._atoms[column] = extent
        # Small dimensions come first, as the large ones are their multiples and products.
        dimensions = (place for place in range(len(columns)) if place not in offsets)
        for place in sorted(dimensions, key=lambda place: sum(columns[place])):
            if (column := columns[place]) not in self._known:
                self._known[column] = self._explain(column, place, is_dimension=True)
        self.extents = [
            self._offset(column, place) if place in offsets else self._known[column]
            for place, column in enumerate(columns)
        ]
        distinct = {extent: index for index, extent in enumerate(dict.fromkeys(self.extents))}
        self._distinct, self._indices = list(distinct), [distinct[e] for e in self.extents]

    def read(self, numbers: Sequence[int], sizes: Mapping[str, int]) -> dict[str, int] | None:
        """The value of every symbol, if the extents then give exactly these numbers."""
        own = {name: numbers[place] + shift for name, (place, shift) in self.readings.items()}
        values = {**sizes, **own}
        each = [ex.evaluate(extent, values) for extent in self._distinct]
        is_match = [each[index] for index in self._indices] == list(numbers)
        return values if is_match and min(own.values(), default=0) >= 0 else None

    def _offset(self, column: Column, place: int) -> Extent:
        if column in self._known and (max(column) > 2 or len(set(column)) != 2):
            return self._known[column]
        return self._explain(column, place, is_dimension=False)

    def _explain(self, column: Column, place: int, is_dimension: bool) -> Extent:
        if len(set(column)) == 1:
            return column[0]
        guesses = self._guesses(column) if len(set(column)) >= _TELLING_VALUES else iter(())
        if (extent := next(guesses, None)) is None:
            name, shift = next(self._names), 2 * max(-min(column), 0)
            self.readings[name] = Reading(place, shift)
            extent = ex.symbol(name) - shift
            if not is_dimension:
                return extent
        elif not is_dimension or _is_line(extent):
            return extent
        self._atoms[column] = extent
        return extent

    def _guesses(self, column: Column) -> Iterator[Extent]:
        """`a * x + b`, `a * x * y`, and `x + y` or `x - y`, for columns `x` and `y`."""
        for atom, extent in self._atoms.items():
            if line := _line_through(atom, column):
                yield line[0] * extent + line[1]
        if len(set(column)) == _TELLING_VALUES:
            return
        pairs = list(combinations_with_replacement(self._atoms.items(), 2))
        for (x, a), (y, b) in pairs:
            line = _line_through([i * j for i, j in zip(x, y, strict=True)], column)
            if line and not line[1]:
                yield line[0] * a * b
        for (x, a), (y, b) in pairs:
            for sign in (1, -1):
                if line := _line_through([i + sign * j for i, j in zip(x, y, strict=True)], column):
                    yield line[0] * (a + sign * b) + line[1]


def _is_line(extent: Extent) -> bool:
    """Whether it is `a * x + b` for one symbol, which then explains all that it would."""
    return [len(monomial) for monomial in ex.terms(extent) if monomial] == [1]


def _line_through(xs: Sequence[int], ys: Sequence[int]) -> tuple[int, int] | None:
    """The whole numbers `a` and `b` with `y = a * x + b` at every point, if there are any."""
    other = next((index for index, x in enumerate(xs) if x != xs[0]), None)
    if other is None:
        return None
    slope = (ys[other] - ys[0]) // (xs[other] - xs[0])
    start = ys[0] - slope * xs[0]
    return (
        (slope, start) if all(y == slope * x + start for x, y in zip(xs, ys, strict=True)) else None
    )
