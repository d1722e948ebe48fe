"""Op by op: each op of a reference is run on the operands that the other program had.

No error is then carried from one op to the next, so each is held to its own rounding alone, and
an argmax that flips has no consequences.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np
from jaxlib.mlir import ir

from systile.checking import rounding
from systile.checking.elements import (
    are_alike,
    distance,
    finite_size,
    first_index,
    format_of,
    unequal_bits,
)
from systile.checking.running import Runner, Visit
from systile.checking.verdict import Divergence, Names
from systile.interpreter import POISONS, Poison
from systile_dialect import attributes
from systile_dialect.dtypes import Array, is_inexact, native
from systile_dialect.lattice_type import known_extents
from systile_dialect.locations import user_line
from systile_dialect.ops import ORIGIN
from systile_dialect.target import Target
from systile_dialect.traversal import TERMINATORS, body, function_name, functions, walk

Pairs = Mapping[ir.Operation, ir.Operation]
"""For ops of a program, the op of the reference that computes the same."""
Trace = Mapping[ir.Operation, deque[list[Array]]]
"""For ops of the reference, the real elements that another program computed on each trip."""

_MARGIN = 16.0
"""The factor from a typical error to one that no order of summation reaches."""
_FUSED_UNITS = 4.0
_MOST_TRACED_BYTES = 3 << 30


def paired_by_origin(runner: Runner, reference: Runner) -> Pairs:
    """Pairs each op of a tiled program with the op that its origin attribute names.

    Each function numbers its own ops. Of nested ops with one origin, the outermost counts.
    """
    sources = {function_name(each): each for each in functions(reference.program.module.operation)}
    pairs: dict[ir.Operation, ir.Operation] = {}
    for function in functions(runner.program.module.operation):
        source = sources.get(function_name(function))
        ops = [] if source is None else walk(source)
        claims = [op for op in reversed(walk(function)) if ORIGIN in op.attributes]
        by_origin = {attributes.integer(op, ORIGIN): op for op in claims}
        pairs |= {op: ops[origin] for origin, op in by_origin.items() if 0 <= origin < len(ops)}
    return pairs


def paired_by_location(runner: Runner, reference: Runner) -> Pairs:
    """Pairs the ops of two programs by their source lines and the extents of their results.

    A guess, for programs that any pass has rewritten: rewrites keep locations and types.
    """

    def described(ops: list[ir.Operation]) -> list[tuple[object, ...]]:
        return [
            (user_line(op.location), *(known_extents(x.type) for x in op.results)) for op in ops
        ]

    ours, theirs = ([op for op in each.ops if _is_comparable(op)] for each in (runner, reference))
    matcher = SequenceMatcher(None, described(ours), described(theirs), autojunk=False)
    blocks = matcher.get_matching_blocks()
    return {ours[a + step]: theirs[b + step] for a, b, size in blocks for step in range(size)}


def _is_comparable(op: ir.Operation) -> bool:
    return op.name not in TERMINATORS and not op.name.startswith("systile.")


def trace_of(runner: Runner, pairs: Pairs, poison: Poison = POISONS["nan"]) -> Trace:
    """Runs a program, and keeps the results of its paired ops, as far as there is room."""
    trace: Trace = defaultdict(deque)
    held = 0

    def record(visit: Visit) -> None:
        nonlocal held
        if visit.op in pairs and held < _MOST_TRACED_BYTES:
            results = list(map(runner.real, visit.op.results, visit.results))
            trace[pairs[visit.op]].append(results)
            held += sum(map(_held_bytes, results))

    runner.run(record, poison=poison)
    return trace


def _held_bytes(result: Array) -> int:
    """With the array's own overhead. A broadcast holds next to nothing."""
    return 256 + (result.nbytes if isinstance(result, np.ndarray) and all(result.strides) else 0)


class Suspect(NamedTuple):
    op: ir.Operation
    divergence: Divergence
    certain: bool
    """Its operands were those of the other program, so nothing else explains it."""
    gross: bool
    """Not even operands with more bits, as a fused op gets them, explain it."""


class Stepping:
    """Runs the reference, which takes over each value of the trace once it has judged it."""

    def __init__(
        self,
        reference: Runner,
        trace: Trace,
        names: Names,
        *,
        exact: bool = False,
        device: Target | None = None,
    ) -> None:
        self.reference, self.trace, self.names = reference, trace, names
        self.exact, self.device = exact, device
        self.suspects: list[Suspect] = []
        self.compared = self.rounded = 0
        """How many values were compared, and how many of those differed in some bit."""
        self._in_step = True
        self.outputs = reference.run(self._judge)

    def culprit(self, among: Collection[ir.Operation] | None = None) -> Divergence | None:
        """The first certain or gross divergence, or else the first of any kind."""
        suspects = (each for each in self.suspects if among is None or each.op in among)
        ranked = sorted(suspects, key=lambda each: not (each.gross or each.certain))
        return ranked[0].divergence if ranked else None

    def _judge(self, visit: Visit) -> Sequence[Array] | None:
        op, waiting = visit.op, self.trace.get(visit.op)
        theirs = waiting.popleft() if waiting else []
        ours = list(map(self.reference.real, op.results, visit.results))
        if len(theirs) < len(ours) or not all(map(are_alike, ours, theirs)):
            self._in_step &= rounding.method_of(op) is None
            return None
        self.compared += len(ours)
        results = list(visit.results)
        for number, (expected, actual) in enumerate(zip(ours, theirs, strict=False)):
            if (differs := unequal_bits(expected, actual)).any():
                self.rounded += 1
                self._examine(visit, number, actual, differs)
            # Equal values are taken over too: a NaN's sign may differ, and a sort can read it.
            results[number] = self.reference.with_real(op.results[number], results[number], actual)
        return results

    def _examine(self, visit: Visit, number: int, actual: Array, differs: Array) -> None:
        value = visit.op.results[number]
        expected = self.reference.real(value, visit.results[number])
        tolerance, gap = np.zeros(actual.shape), distance(expected, actual)
        if not self.exact and (allowed := self._tolerance(visit, number)) is not None:
            tolerance = self.reference.real(value, allowed)
            differs = gap > tolerance
        if not differs.any():
            return
        index = first_index(differs)
        values = dict(zip(self.names, (expected[index], actual[index]), strict=True))
        op, where = attributes.kind_of(visit.op), user_line(visit.op.location)
        divergence = Divergence(op, where, index, values, float(tolerance[index]))
        gross = bool(gap[differs].max() > _fused_error(visit))
        self.suspects.append(
            Suspect(visit.op, divergence, self._in_step and not self.device, gross)
        )

    def _tolerance(self, visit: Visit, number: int) -> Array | None:
        """How far each element of a result may differ. None if the bits must be the same."""
        result, method = visit.results[number], rounding.method_of(visit.op)
        if method is None or method is rounding.correctly_rounded or not is_inexact(result.dtype):
            return None
        step, limits = rounding.Evaluation(visit, number, result.dtype), format_of(result.dtype)
        if not self.device and visit.op.name == "stablehlo.reduce" and _is_one_op(visit.op):
            # The interpreter takes such sums and products in a wide type, and rounds once.
            step = step._replace(dtype=np.result_type(native(result.dtype), np.float32))
        error = method(step)
        if self.device and (unit := rounding.operand_unit(visit.op, self.device)):
            error = error + unit * step.on(abs)
        last_place = 2 * limits.unit * np.maximum(finite_size(result), limits.tiny)
        return np.asarray(_MARGIN * error + last_place)


def _is_one_op(reduction: ir.Operation) -> bool:
    return len(body(reduction).operations) == 2


def _fused_error(visit: Visit) -> float:
    floats = [x for x in (*visit.operands, *visit.results) if is_inexact(getattr(x, "dtype", None))]
    errors = (format_of(x.dtype).unit * finite_size(x).max(initial=0) for x in floats)
    return float(_FUSED_UNITS * max(errors, default=0))
