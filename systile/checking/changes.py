"""Judges each region that a rewrite changed by itself, so that depth cannot dilute an error.

Both programs are computed in float64, and only the changed ops are allowed to round:

1. An op that was left alone and gives the same bits in both programs settles the region before it.
2. So does one whose results are within the error of that region alone, on the same operands.
3. What is left may be made up for further on, as when a factor moves past a product. So it is
   followed to the program's results, together with the error of just those regions.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxlib.mlir import ir

from systile.checking.elements import are_alike, finite_size, same_bits, unequal_bits
from systile.checking.envelope import Effort, Envelope, Outlier
from systile.checking.pairing import RUNS_OTHER_OPS, Pairing
from systile.checking.rounding import holds_floats, short_name
from systile.checking.running import Rerun, Runner, Visit, Watcher
from systile.checking.shadow import TO_INTEGER, Shadow, freedom_of_changes
from systile.checking.stepping import trace_of
from systile.checking.verdict import Divergence, Names
from systile_dialect.attributes import kind_of
from systile_dialect.dtypes import Array, is_inexact
from systile_dialect.errors import SystileError
from systile_dialect.locations import user_line
from systile_dialect.traversal import TERMINATORS, body, definition, operations, terminator

_FLOOR = 2.0**-32
"""Times `1 + |x|`: a difference that float64's own rounding may cause."""
_LARGEST_REGION = 64
_FOR_A_REGION = Effort(fewest_runs=4, most_runs=8)
_FOR_THE_PROGRAM = Effort(fewest_runs=4, most_runs=64, elements=5e7)

Execution: TypeAlias = tuple[ir.Operation, int]
"""An op, and how many times it has run before."""
Drift: TypeAlias = list[tuple[Array, Array]]
"""Each result of an op as it was before the rewrite, and as it is after it."""
Excess: TypeAlias = tuple[Divergence, Collection[ir.Operation]]
"""An element that differs by more than rounding explains, and the ops that it may come from."""


class _Shown(NamedTuple):
    value: ir.Value
    twin: ir.Value
    output: int | None


def first_excess(before: Runner, after: Runner, names: Names) -> Excess | None:
    """The first element in which two programs differ by more than rounding explains, if any."""
    pairing = Pairing(before, after)
    differing: set[ir.Operation] = set()
    results = _in_step(before, after, pairing, lambda visit, _: differing.add(visit.op))
    if not differing and same_bits(results, after.results):
        return None

    wide, other = before.shadow(), after.shadow()
    settling = _Settling(wide, pairing, differing)
    _in_step(wide, other, pairing, settling.judge, settling.note)

    return _followed(wide, other, settling, names)


def _followed(wide: Runner, other: Runner, settling: _Settling, names: Names) -> Excess | None:
    """Runs both programs to their ends, with no error but that of the regions left unsettled."""
    pairing = settling.pairing
    exits = {op: pairing.exits[op] for op in settling.unsettled}
    # What a region passes to a loop or returns is judged nowhere else.
    ends = [op for op in wide.ops if op.name in TERMINATORS and not _is_in_combiner(op)]
    callers = [op for op in wide.ops if op.name in RUNS_OTHER_OPS]
    free = {op for reader in (*ends, *callers, *exits) for op in pairing.region(reader)}

    shown = _shown_values(wide, pairing, exits)
    theirs = _showing(other, [each.twin for each in shown], {})(lambda _: None, other.arguments)
    ours = _showing(wide, [each.value for each in shown], settling.drifts)
    shadow = Shadow(ours, wide.arguments, freedom_of_changes(free, exits))
    if not all(map(are_alike, shadow.exact, theirs)):
        return None  # A size depends on how some float is rounded.
    if not (outlier := _first_outlier(shadow, theirs, _FOR_THE_PROGRAM)):
        return None
    number, index, tolerance = outlier
    returned = terminator(body(wide.program.main)).operands
    value, _, output = [*(_Shown(x, x, i) for i, x in enumerate(returned)), *shown][number]
    name = kind_of(op) if (op := definition(value)) else "func.return"
    values = dict(zip(names, (shadow.exact[number][index], theirs[number][index]), strict=True))
    divergence = Divergence(name, user_line(value.location), index, values, tolerance, output)
    return divergence, {*free, *exits}


def _is_in_combiner(op: ir.Operation) -> bool:
    return op.parent.operation.name not in RUNS_OTHER_OPS | {"func.func"}


def _first_outlier(shadow: Shadow, actual: Sequence[Array], effort: Effort) -> Outlier | None:
    envelope = Envelope(shadow, [x.dtype for x in shadow.exact], effort)
    envelope.include(
        [x + _FLOOR * (1 + finite_size(x)) if is_inexact(x.dtype) else x for x in shadow.exact]
    )
    return envelope.first(envelope.outliers(actual))


def _in_step(
    before: Runner,
    after: Runner,
    pairing: Pairing,
    on_difference: Callable[[Visit, Drift], object],
    on_visit: Callable[[Visit], object] = lambda visit: None,
) -> list[Array]:
    """Runs `before`, which at the end of each changed region goes on with the other's values."""
    trace = trace_of(after, {pairing.twins[op]: pairing.twins[op] for op in pairing.exits})

    def take_over(visit: Visit) -> list[Array] | None:
        on_visit(visit)
        op = visit.op
        recorded = trace.get(pairing.twins[op], ()) if op in pairing.exits else ()
        if visit.trip >= len(recorded):
            return None
        ours, theirs = list(map(before.real, op.results, visit.results)), recorded[visit.trip]
        if not all(map(are_alike, ours, theirs)) or same_bits(ours, theirs):
            return None
        on_difference(visit, list(zip(ours, theirs, strict=True)))
        return list(map(before.with_real, op.results, visit.results, theirs))

    try:
        return before.run(take_over)
    except SystileError:
        return []  # The other's values can break a program's own assertions.


class _Settling:
    """Sorts the regions that give other bits into those that only round otherwise, and the rest."""

    def __init__(self, wide: Runner, pairing: Pairing, differing: Collection[ir.Operation]) -> None:
        self.unsettled: set[ir.Operation] = set()
        self.drifts: dict[Execution, Drift] = {}
        self._wide, self.pairing, self._differing = wide, pairing, differing
        regions = {op: pairing.region(op) for op in differing}
        self._regions = {op: ops for op, ops in regions.items() if len(ops) <= _LARGEST_REGION}
        self._latest: dict[ir.Operation, Visit] = {}
        self._wanted = {op for ops in self._regions.values() for op in ops}

    def note(self, visit: Visit) -> None:
        if visit.op in self._wanted:
            self._latest[visit.op] = visit

    def judge(self, visit: Visit, drift: Drift) -> None:
        op = visit.op
        if op not in self._differing:
            self.drifts[op, visit.trip] = drift
        elif op not in self.unsettled and (rounding := self._as_rounding(visit, drift)):
            self.drifts[op, visit.trip] = rounding
        else:
            self.unsettled.add(op)

    def _as_rounding(self, visit: Visit, drift: Drift) -> Drift | None:
        """The drift that the op's own region causes, if its rounding explains that."""
        op, theirs = visit.op, [after for _, after in drift]
        region = self._regions.get(op)
        if region is None or any(each.name in RUNS_OTHER_OPS for each in (*region, op)):
            return None
        earlier = [self._latest[each] for each in region if each != op]
        freedom = freedom_of_changes(region, {op: self.pairing.exits[op]})
        shadow = Shadow(_replay(self._wide, [*earlier, visit]), (), freedom)
        if _first_outlier(shadow, theirs, _FOR_A_REGION):
            return None
        return list(zip(shadow.exact, theirs, strict=True))


def _replay(runner: Runner, visits: Sequence[Visit]) -> Rerun:
    """A few ops of a run, to run again. Its results are those of the last."""

    def run(watcher: Watcher, arguments: Sequence[Array]) -> list[Array]:
        values: dict[ir.Value, Array] = {}
        for op, first_operands, _, evaluate, _ in visits:
            operands = list(map(values.get, op.operands, first_operands))
            visit = Visit(op, operands, evaluate(operands), evaluate)
            values.update(zip(op.results, watcher(visit) or visit.results, strict=True))
        return [runner.real(value, values[value]) for value in op.results]

    return run


def _showing(runner: Runner, shown: Sequence[ir.Value], drifts: Mapping[Execution, Drift]) -> Rerun:
    """A program with more values among its results, and with the drift of its settled regions."""
    wanted = set(shown)

    def run(watcher: Watcher, arguments: Sequence[Array]) -> list[Array]:
        seen: dict[ir.Value, Array] = {}

        def watch(visit: Visit) -> Sequence[Array]:
            op, results = visit.op, watcher(visit) or visit.results
            if drift := drifts.get((op, visit.trip)):
                moved = map(_drifted, map(runner.real, op.results, results), drift)
                results = list(map(runner.with_real, op.results, results, moved))
            seen.update(each for each in zip(op.results, results, strict=True) if each[0] in wanted)
            return results

        results = runner.run(watch, arguments)
        return [*results, *(runner.real(value, seen[value]) for value in shown)]

    return run


def _drifted(now: Array, drift: tuple[Array, Array]) -> Array:
    then, theirs = drift
    if now.shape != then.shape:
        return now
    step = theirs - then if is_inexact(now.dtype) else None
    moved = now if step is None else np.where(np.isfinite(step), now + step, now)
    return np.where(unequal_bits(now, then), moved, theirs)


def _shown_values(
    before: Runner, pairing: Pairing, unsettled: Collection[ir.Operation]
) -> list[_Shown]:
    """The floats that must agree because an integer is made of them, which would hide an error.

    They are the last floats before each result that is no float, such as the scores of an argmax,
    and whatever is rounded to an integer.
    """
    block = body(before.program.main)
    returned = enumerate(terminator(block).operands)
    pending: list[tuple[ir.Value, int | None]] = [
        (x, i) for i, x in returned if not holds_floats(x)
    ]
    pending += [(op.result, None) for op in operations(block) if short_name(op) in TO_INTEGER]
    shown, seen = [], set()
    while pending:
        value, output = pending.pop()
        op = definition(value)
        if op is None or op in seen or op not in pairing.twins:
            continue
        seen.add(op)
        # What reaches an argmax may rightly change, as when the softmax before it is dropped.
        if pairing.exits.get(op) and not (op in unsettled and short_name(op) in TO_INTEGER):
            continue
        for operand, twin in zip(op.operands, pairing.twins[op].operands, strict=True):
            if not holds_floats(operand):
                pending.append((operand, output))
            elif definition(operand) and definition(twin):
                shown.append(_Shown(operand, twin, output))
    return shown
