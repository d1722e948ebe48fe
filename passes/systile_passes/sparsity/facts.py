"""What the elements of a value may be, class by class, given bounds on some inputs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from operator import contains, getitem
from typing import NamedTuple, TypeAlias

from jaxlib.mlir import ir

from systile_dialect import dtypes
from systile_dialect.attributes import dot_axes, integers, keyword, kind_of
from systile_dialect.dtypes import Array
from systile_dialect.lattice_type import dtype_of
from systile_dialect.traversal import definition
from systile_passes.sparsity import intervals
from systile_passes.sparsity.axes import (
    DOT,
    MOVES,
    REDUCE,
    axis_links,
    combiner_name,
    is_float,
    links_of,
    logical,
    meaning,
    operands_of,
    shape_of,
)
from systile_passes.sparsity.intervals import ONE, ZERO, Interval, Range, hull, rounded
from systile_passes.sparsity.known import Known, moved
from systile_passes.sparsity.labels import Labelling, uniform

Bounds: TypeAlias = Mapping[ir.Value, float]
"""The largest size of any element of each value. Infinity says only that all are finite."""

_LOWEST = Interval(-math.inf, -math.inf)


class Peak(NamedTuple):
    """Each line along `axes` has an element, at first its largest, of which more is known."""

    source: ir.Value
    axes: frozenset[int]
    ranges: Mapping[int, Range]
    """For each class that the element may be in."""


@dataclass(frozen=True, eq=False)
class Fact:
    """The class of each element of a value, and the range of the elements in each class."""

    labels: Array
    ranges: list[Range]
    peak: Peak | None = None

    @property
    def whole(self) -> Range:
        return hull(*self.ranges)

    def ranges_at(self, peak: Peak | None) -> Mapping[int, Range]:
        """The range of each class: at the peak's element if it is known there, or else anywhere."""
        if peak and self.peak and (self.peak.source, self.peak.axes) == (peak.source, peak.axes):
            return self.peak.ranges
        return dict(enumerate(self.ranges))


class Live(NamedTuple):
    """The terms of a sum or maximum that matter: those where an operand is in some classes."""

    operand: int
    labels: Array
    classes: list[int]


@dataclass
class Facts:
    """Derives facts for the results of the ops that are `inside`. Any other value is an input."""

    known: Known
    labelling: Labelling
    inside: Callable[[ir.Value], bool]
    bounds: Bounds
    _facts: dict[ir.Value, Fact] = field(default_factory=dict)

    def of(self, value: ir.Value) -> Fact:
        value = logical(value)
        if value not in self._facts:
            self._facts[value] = self._derive(value)
        return self._facts[value]

    def live_terms(self, op: ir.Operation) -> list[Live]:
        """For a product or a reduce: leaving out all that one of these omits changes nothing."""
        if op.name == DOT:
            left, right = map(self.of, op.operands)
            return [
                _all_but(side, fact, lambda each: each == ZERO)
                for side, (fact, other) in enumerate(((left, right), (right, left)))
                if other.whole and other.whole.is_finite
            ]
        fact, least = self.of(op.operands[0]), self.of(op.result).whole
        match combiner_name(op):
            case "stablehlo.add":
                return [_all_but(0, fact, lambda each: each == ZERO)]
            case "stablehlo.maximum":
                floor = least.low if least else -math.inf
                return [_all_but(0, fact, lambda each: each == _LOWEST or each.high < floor)]
        return []

    def _derive(self, value: ir.Value) -> Fact:
        op, dtype = definition(value), dtype_of(value)
        if value in self.bounds:
            most = min(self.bounds[value], intervals.largest(dtype))
            return _plain(value, Interval(-most, most))
        if op is None or not self.inside(value) or links_of(op) is None:
            return self._exact(value) or _plain(value, intervals.anything(dtype))
        # Ranges say enough of floats, and cost less than working out each element of a mask.
        by_ranges = op.name != "stablehlo.reshape" and (is_float(value) or op.name in MOVES)
        if not by_ranges and (exact := self._exact(value)):
            return exact
        rules = {**dict.fromkeys(MOVES, self._move), DOT: self._dot, REDUCE: self._reduce}
        return rules.get(op.name, self._elementwise)(op)

    def _exact(self, value: ir.Value) -> Fact | None:
        array = self.known.of(value)
        return None if array is None else Fact(*self.labelling.classify(array))

    def _move(self, op: ir.Operation) -> Fact:
        fact = self.of(op.operands[0])
        if (labels := moved(op, fact.labels)) is None:
            return _plain(op.result, fact.whole)
        (link,), peak = axis_links(op), fact.peak
        if peak:
            axes = frozenset(axis for axis in link if link[axis] in peak.axes)
            peak = Peak(op.result, axes, peak.ranges) if len(axes) == len(peak.axes) else None
        return Fact(labels, fact.ranges, peak)

    def _dot(self, op: ir.Operation) -> Fact:
        left, right = (self.of(value).whole for value in op.operands)
        term = left and right and intervals.multiply(*map(intervals.flushable, (left, right)))
        depth = math.prod(shape_of(op.operands[0])[a] for a in dot_axes(op)[0].contracting)
        return _plain(op.result, _sum(op, term, depth))

    def _reduce(self, op: ir.Operation) -> Fact:
        fact, axes = self.of(op.operands[0]), integers(op, "dimensions")
        name, whole = combiner_name(op), fact.whole
        if whole and name == "stablehlo.maximum":
            lows = [each.low for each in fact.ranges if each]
            mixes = self.labelling.mixes(fact.labels, len(lows), axes)
            least = min(max(lows[label] for label in mix) for mix in mixes)
            return _plain(op.result, Interval(least, whole.high))
        if not (whole and name == "stablehlo.add"):
            return _plain(op.result, intervals.anything(dtype_of(op.result)))
        total = _sum(op, whole, math.prod(shape_of(op.operands[0])[axis] for axis in axes))
        # Terms that are not negative add up to at least any one of them.
        peak = fact.peak and fact.peak.axes <= set(axes) and hull(*fact.peak.ranges.values())
        if total and whole.low >= 0:
            total = Interval(max(whole.low, peak.low if peak else 0), total.high)
        return _plain(op.result, total)

    def _elementwise(self, op: ir.Operation) -> Fact:
        name, dtype = kind_of(op).rpartition(".")[2], dtype_of(op.result)
        if name == "compare" and keyword(op, "compare_type") != "TOTALORDER":
            name = keyword(op, "comparison_direction")
        facts = [self.of(value) for value in op.operands]
        combined = self.labelling.combine([f.labels for f in facts], [len(f.ranges) for f in facts])
        if combined is None:
            return _plain(op.result, intervals.apply(name, [f.whole for f in facts], dtype))
        labels, classes = combined

        def applied(tables: list[Mapping[int, Range]]) -> dict[int, Range]:
            """The result's range in each class for which all the operands' tables have one."""
            return {
                label: intervals.apply(name, list(map(getitem, tables, each)), dtype)
                for label, each in enumerate(classes)
                if all(map(contains, tables, each))
            }

        fact = Fact(labels, list(applied([f.ranges_at(None) for f in facts]).values()))
        if name == "subtract" and (axes := self._maximum_over(*operands_of(op))):
            fact = _less_its_maximum(fact, op.result, axes, facts[0], facts[1], classes)
        elif first := next((f.peak for f in facts if f.peak), None):
            peaks = applied([f.ranges_at(first) for f in facts])
            fact = replace(fact, peak=first._replace(ranges=peaks) if peaks else None)
        is_plain = len(set(fact.ranges)) == 1 and not fact.peak
        return _plain(op.result, fact.ranges[0]) if is_plain else fact

    def _maximum_over(self, value: ir.Value, other: ir.Value) -> frozenset[int] | None:
        """The axes, if `other` repeats along them the maximum of `value` over them."""
        places = {axis: axis for axis in range(other.type.rank)}
        while self.inside(other) and (links := links_of(op := other.owner.operation)):
            if op.name == REDUCE:
                kept = (a for a, size in enumerate(shape_of(other)) if size > 1)
                is_it = (
                    combiner_name(op) == "stablehlo.maximum"
                    and all(places.get(axis) == links[0][axis] for axis in kept)
                    and self._are_same(value, logical(op.operands[0]))
                )
                return frozenset(integers(op, "dimensions")) if is_it else None
            if (index := self._operand_passed_on(op)) is None:
                return None
            places = {links[index][a]: place for a, place in places.items() if a in links[index]}
            other = logical(op.operands[index])
        return None

    def _operand_passed_on(self, op: ir.Operation) -> int | None:
        if op.name in MOVES:
            return 0
        wholes = [self.of(value).whole for value in op.operands]
        if op.name == "stablehlo.maximum" and _LOWEST in wholes:
            return 1 - wholes.index(_LOWEST)
        return 1 if op.name == "stablehlo.select" and wholes[0] == ONE else None

    def _are_same(self, a: ir.Value, b: ir.Value) -> bool:
        if a == b or not (self.inside(a) and self.inside(b) and shape_of(a) == shape_of(b)):
            return bool(a == b)
        first, second = a.owner.operation, b.owner.operation
        return (
            links_of(first) is not None
            and meaning(first) == meaning(second)
            and all(map(self._are_same, operands_of(first), operands_of(second)))
        )


def _plain(value: ir.Value, whole: Range) -> Fact:
    return Fact(uniform(value.type.rank), [whole])


def _all_but(operand: int, fact: Fact, is_dead: Callable[[Interval], bool]) -> Live:
    live = [label for label, each in enumerate(fact.ranges) if not (each and is_dead(each))]
    return Live(operand, fact.labels, live)


def _sum(op: ir.Operation, term: Range, count: int) -> Range:
    """The range of a sum of `count` such terms, and of every partial sum.

    None if it may overflow each way, as the total could then be NaN.
    """
    dtype = dtype_of(op.result)
    # Adding a term moves a rounded sum by at most twice that term.
    total = rounded(
        term and Interval(2 * count * min(term.low, 0), 2 * count * max(term.high, 0)), dtype
    )
    overflows = total == (-math.inf, math.inf) and dtypes.kind(dtype) == "float"
    return None if overflows else total


def _less_its_maximum(
    difference: Fact,
    result: ir.Value,
    axes: frozenset[int],
    value: Fact,
    maximum: Fact,
    classes: list[tuple[int, ...]],
) -> Fact:
    """Narrows the fact of `x - max(x)`: it is at most zero, and zero somewhere in each line.

    Intervals alone can tell neither.
    """
    top = maximum.whole
    if not (top and top.is_finite and value.whole):
        return difference
    highs = [each.high for each in value.ranges if each]
    peaks = {label: ZERO for label, each in enumerate(classes) if highs[each[0]] >= top.low}
    ranges = [each and Interval(min(each.low, 0), min(each.high, 0)) for each in difference.ranges]
    return Fact(difference.labels, ranges, Peak(result, axes, peaks))
