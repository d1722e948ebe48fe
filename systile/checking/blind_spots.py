"""Finds where a run on given arguments could hide a fault, such as in an op that never ran."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from jaxlib.mlir import ir

from systile.checking import rounding
from systile.checking.elements import are_alike, same_bits
from systile.checking.pairing import Pairing, computing_ops
from systile.checking.running import Runner, Visit
from systile.text import plural
from systile_dialect import attributes
from systile_dialect.definitions import ELEMENTWISE
from systile_dialect.dtypes import Array, is_inexact
from systile_dialect.locations import user_line
from systile_dialect.products import PRODUCTS
from systile_dialect.traversal import CONTROL_FLOW, TERMINATORS

_MOST_NAMED = 3
_SAMPLE = 64


def blind_spots(runner: Runner) -> tuple[str, ...]:
    """Notes on the results that are not finite, and on the ops that could not matter."""
    ops = [op for op in computing_ops(runner.program.module.operation) if rounding.method_of(op)]
    influence = _Influence(runner)
    return (*_all_special(influence.results), *_unseen(ops, influence, "op"))


def unseen_changes(before: Runner, after: Runner) -> tuple[str, ...]:
    """Notes on the ops that a rewrite changed, but that could not matter to this run."""
    pairing = Pairing(before, after)
    ops = computing_ops(before.program.module.operation)
    changed = [op for op in ops if op not in pairing.twins or pairing.exits.get(op)]
    if not (changed := [op for op in changed if rounding.method_of(op)]):
        return ()
    return tuple(_unseen(changed, _Influence(before), "changed op"))


def _unseen(ops: Sequence[ir.Operation], influence: _Influence, noun: str) -> Iterator[str]:
    """A note on those of the ops that did not run, and one on those that made no difference."""
    reached = influence.behind_results(only_felt=False)
    idle = reached - influence.ran
    lost = (influence.ran & reached & influence.after_arguments()) - influence.behind_results()
    for unseen, what in ((idle, "did not run"), (lost, "could not matter to the results")):
        if found := [op for op in ops if op in unseen]:
            yield _listed(found, noun, what)


class _Influence:
    """Runs a program, and notes the operands that ever made a difference to their op."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.ran: set[ir.Operation] = set()
        self.felt: set[tuple[ir.Operation, int]] = set()
        self.results = runner.run(self._watch)

    def _watch(self, visit: Visit) -> None:
        op = visit.op
        self.ran.add(op)
        unknown = [i for i in range(len(visit.operands)) if (op, i) not in self.felt]
        if unknown and (op.name in ELEMENTWISE or op.name in PRODUCTS):
            operands = list(map(self.runner.real, op.operands, visit.operands))
            result = self.runner.real(op.results[0], visit.results[0])
            unknown = [i for i in unknown if not _is_lost(i, operands, result)]
        self.felt.update((op, index) for index in unknown)

    def behind_results(self, *, only_felt: bool = True) -> set[ir.Operation]:
        """The ops that the program's results come from. Whatever a body yields counts as used."""
        ends = [op for op in self.runner.ops if op.name in TERMINATORS]
        found, pending = set(ends), ends
        while pending:
            op = pending.pop()
            for index, value in enumerate(op.operands):
                is_cut = only_felt and op in self.ran and (op, index) not in self.felt
                is_new = isinstance(value, ir.OpResult) and value.owner.operation not in found
                if is_new and not is_cut:
                    found.add(value.owner.operation)
                    pending.append(value.owner.operation)
        return found

    def after_arguments(self) -> set[ir.Operation]:
        """The ops whose results are not constants."""
        found: set[ir.Operation] = set()
        for op in self.runner.ops:
            if op.name in CONTROL_FLOW or any(
                not isinstance(x, ir.OpResult) or x.owner.operation in found for x in op.operands
            ):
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
