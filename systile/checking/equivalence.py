"""Compares two programs by running both in the interpreter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import zip_longest
from typing import Any

import numpy as np

from systile.checking.blind_spots import unseen_changes
from systile.checking.changes import first_excess
from systile.checking.elements import first_index, same_bits, unequal_bits
from systile.checking.envelope import Envelope, Outlier
from systile.checking.running import Runner
from systile.checking.stepping import Stepping, paired_by_location, paired_by_origin, trace_of
from systile.checking.verdict import Divergence, Finding, Names
from systile.program import Program
from systile.simulator.array import SystolicArray
from systile.text import plural
from systile_dialect import attributes
from systile_dialect.dtypes import Array
from systile_dialect.locations import SourceLine, user_line
from systile_dialect.signature import describe
from systile_dialect.traversal import body, definition, find_all, terminator
from systile_passes.base import run_passes
from systile_passes.inlining import inline_calls


def compare(expected: Program, actual: Program, arguments: Sequence[Any]) -> Finding:
    """Whether `actual` computes what `expected` does on these arguments, up to rounding.

    Either may be at any stage of the pipeline. Unspecified padding holds NaN.
    """
    arrays = [np.asarray(argument) for argument in arguments]
    target = actual.target or expected.target
    array = SystolicArray.for_target(target) if target else SystolicArray()
    reference, runner = (
        Runner(_inlined(p.for_arguments(*arrays)), arrays, array) for p in (expected, actual)
    )
    with np.errstate(all="ignore"):
        finding = equivalence(reference, runner, ("before", "after"))
        unseen = unseen_changes(reference, runner) if finding else ()
    return replace(finding, notes=(*finding.notes, *unseen))


def _inlined(program: Program) -> Program:
    """The program with its calls inlined.

    With no calls, the ops of two programs pair up whether or not a pass has inlined one.
    """
    if not find_all(program.module.operation, "func.call"):
        return program
    module = program.transformed([])
    with module.context:
        inline_calls(module.operation)
    run_passes(module.operation, ["symbol-dce"])
    return Program(module, target=program.target)


def equivalence(reference: Runner, runner: Runner, names: Names, name: str = "compare") -> Finding:
    """Compares two programs by their results and by the values inside them."""
    expected, actual = reference.results, runner.results
    if mismatch := _type_mismatch(reference, runner, names):
        return Finding(name, "failed", "the results are not of the same types", mismatch)
    failure = f"{names[1]} and {names[0]} differ by more than rounding explains"
    by_origin = runner.program.source is reference.program and runner.program.is_tiled

    @cache
    def stepped() -> Stepping:
        pair = paired_by_origin if by_origin else paired_by_location
        return Stepping(reference, trace_of(runner, pair(runner, reference)), names)

    if by_origin:
        steps = stepped()
        if steps.suspects and steps.suspects[0].certain:
            return Finding(name, "failed", failure, steps.suspects[0].divergence)
        if not steps.suspects and same_bits(steps.outputs, actual):
            return Finding(name, "passed", _op_by_op(steps, names))

    if excess := first_excess(reference, runner, names):
        divergence, suspects = excess
        culprit = stepped().culprit(suspects) or divergence
        return Finding(name, "failed", failure, replace(culprit, output=divergence.output))
    if same_bits(expected, actual):
        return Finding(name, "passed", f"{names[1]} and {names[0]} give the same bits")

    # Float64 cannot show a loss of precision, so the real results are judged too.
    envelope = Envelope.of(reference, expected, None)
    if not (outlier := envelope.first(envelope.outliers(actual))):
        return Finding(name, "passed", envelope.summary(), notes=envelope.notes())
    divergence = blamed(stepped().culprit(), reference, outlier, expected, actual, names)
    return Finding(name, "failed", failure, divergence)


def _op_by_op(steps: Stepping, names: Names) -> str:
    values = plural(steps.compared, "value")
    if not steps.rounded:
        return f"{names[1]} and {names[0]} give the same bits in {values}"
    return f"op by op, {steps.rounded:,} of {values} differ, and only by their own rounding"


def first_difference(expected: Sequence[Array], actual: Sequence[Array]) -> Outlier | None:
    for number, pair in enumerate(zip(expected, actual, strict=True)):
        if (differs := unequal_bits(*pair)).any():
            return Outlier(number, first_index(differs), 0.0)
    return None


def blamed(
    culprit: Divergence | None,
    runner: Runner,
    outlier: Outlier,
    expected: Sequence[Array],
    actual: Sequence[Array],
    names: Names,
) -> Divergence:
    """Blames a wrong result on the `culprit`, or else on the op that yields that result."""
    number, index, tolerance = outlier
    if culprit:
        return replace(culprit, output=number)
    values = dict(zip(names, (expected[number][index], actual[number][index]), strict=True))
    return Divergence(*_producer(runner, number), index, values, tolerance, number)


def _producer(runner: Runner, number: int) -> tuple[str, SourceLine | None]:
    """The name and the line of the op that yields a result, or else those of the `return`."""
    op = terminator(body(runner.program.main))
    if number < len(op.operands):
        op = definition(op.operands[number]) or op
    return attributes.kind_of(op), user_line(op.location)


def _type_mismatch(reference: Runner, runner: Runner, names: Names) -> Divergence | None:
    types = ([describe(x.dtype, x.shape) for x in each.results] for each in (reference, runner))
    for number, pair in enumerate(zip_longest(*types, fillvalue="no such result")):
        if pair[0] != pair[1]:
            values = dict(zip(names, pair, strict=True))
            return Divergence(*_producer(reference, number), None, values, output=number)
    return None
