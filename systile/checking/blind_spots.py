"""Finds where a run on given arguments could hide a fault, such as in an op that never ran."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from jaxlib.mlir import ir

from systile.checking import rounding
from systile.checking.elements import are_alike, same_bits
from systile.checking.pairing import Pairing, computing_ops
from systile.checking.running import Runner, Visit
from systile.text import plural
from systile_dialect import attributes
from systile_dialect.collecting import reachable
from systile_dialect.definitions import ELEMENTWISE
from systile_dialect.dtypes import Array, is_inexact
from systile_dialect.locations import user_line
from systile_dialect.products import PRODUCTS
from systile_dialect.traversal import CONTROL_FLOW, TERMINATORS, definition

_MOST_NAMED = 3
_SAMPLE = 64


def blind_spots(runner: Runner) -> tuple[str, ...]:
    """Notes on the results that are not finite, and on the ops that could not matter."""
    return (*_all_special(runner.results), *_unseen(runner, computing_ops(runner), "op"))


def unseen_changes(before: Runner, after: Runner) -> tuple[str, ...]:
    """Notes on the ops that a rewrite changed, but that could not matter to this run."""
    pairing, ops = Pairing(before, after), computing_ops(before)
    changed = [op for op in ops if op not in pairing.twins or pairing.exits.get(op)]
    return tuple(_unseen(before, changed, "changed op"))


def _unseen(runner: Runner, ops: Sequence[ir.Operation], noun: str) -> Iterator[str]:
    """Notes on the ops that round: one on those that did not run, and one on those of no effect."""
    if not (ops := [op for op in ops if rounding.method_of(op)]):
        return
    felt, reached = _felt_operands(runner), _behind_results(runner, {})
    idle = reached - felt.keys()
    lost = (felt.keys() & reached & _after_arguments(runner)) - _behind_results(runner, felt)
    for unseen, what in ((idle, "did not run"), (lost, "could not matter to the results")):
        if found := [op for op in ops if op in unseen]:
            yield _listed(found, noun, what)


def _felt_operands(runner: Runner) -> dict[ir.Operation, set[int]]:
    """Runs a program, and gives for each op that ran the operands that ever made a difference."""
    felt: dict[ir.Operation, set[int]] = {}

    def watch(visit: Visit) -> None:
        op, known = visit.op, felt.setdefault(visit.op, set())
        unknown = [i for i in range(len(visit.operands)) if i not in known]
        if unknown and (op.name in ELEMENTWISE or op.name in PRODUCTS):
            operands = list(map(runner.real, op.operands, visit.operands))
            result = runner.real(op.results[0], visit.results[0])
            unknown = [i for i in unknown if not _is_lost(i, operands, result)]
        known.update(unknown)

    runner.run(watch)
    return felt


def _behind_results(runner: Runner, felt: Mapping[ir.Operation, set[int]]) -> set[ir.Operation]:
    """The ops that the program's results come from. Whatever a body yields counts as used.

    An op in `felt` reads only those operands.
    """

    def sources(op: ir.Operation) -> Iterator[ir.Operation]:
        read = felt.get(op, range(len(op.operands)))
        return filter(None, (definition(op.operands[index]) for index in read))

    return set(reachable((op for op in runner.ops if op.name in TERMINATORS), sources))


def _after_arguments(runner: Runner) -> set[ir.Operation]:
    """The ops whose results are not constants."""
    found: set[ir.Operation] = set()
    for op in runner.ops:
        sources = map(definition, op.operands)
        if op.name in CONTROL_FLOW or any(each is None or each in found for each in sources):
            found.add(op)
    return found


def _is_lost(index: int, operands: Sequence[Array], result: Array) -> bool:
    """Whether the result is just another operand, or is uniform although this one is not."""
    own = operands[index]
    others = [x for x in operands if x is not own and are_alike(x, result)]
    if any(_are_same(x, result) and not _are_same(own, result) for x in others):
        return True
    return _is_uniform(result) and not _is_uniform(own)


def _are_same(a: Array, b: Array) -> bool:
    """Whether two arrays have the same bits. It tries a few elements first, which is quicker."""
    samples = ([x.squeeze().flat[:_SAMPLE]] for x in (a, b))
    return same_bits(*samples) and same_bits([a], [b])


def _is_uniform(x: Array) -> bool:
    """Whether all elements are equal. Zeros of both signs count as one value, and so do NaNs."""
    if not x.size:
        return True
    first = x.squeeze().flat[0]
    parts = x.squeeze().flat[:_SAMPLE], x
    return all(((part == first) if first == first else (part != part)).all() for part in parts)


def _listed(ops: Sequence[ir.Operation], noun: str, what: str) -> str:
    places = [(attributes.kind_of(op), user_line(op.location)) for op in ops]
    named = [f"'{name}' at {where}" if where else f"'{name}'" for name, where in places]
    named = list(dict.fromkeys(named))
    more = ", ..." if len(named) > _MOST_NAMED else ""
    claim = f"{plural(len(ops), noun)} {what} on these arguments"
    return f"{claim}, so a fault there may not show: {', '.join(named[:_MOST_NAMED])}{more}"


def _all_special(results: Sequence[Array]) -> tuple[str, ...]:
    blind = [
        str(number)
        for number, x in enumerate(results)
        if x.size and is_inexact(x.dtype) and not np.isfinite(x).any()
    ]
    if not blind:
        return ()
    which = f"result{'s' * (len(blind) > 1)} {', '.join(blind[:8])}{', ...' * (len(blind) > 8)}"
    return (f"these arguments make all of {which} NaN or infinite, which can hide a fault",)
