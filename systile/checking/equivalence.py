"""Two programs, both in the interpreter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from systile.checking import stepping
from systile.checking.elements import first_index, unequal_bits
from systile.checking.envelope import Envelope, Outlier
from systile.checking.running import Runner
from systile.checking.stepping import Recording, Stepping
from systile.checking.verdict import Divergence, Finding, counted
from systile.program import Program
from systile.simulator.array import SystolicArray
from systile_dialect import attributes
from systile_dialect.dtypes import Array
from systile_dialect.locations import user_line
from systile_dialect.signature import describe
from systile_dialect.traversal import body, terminator

Names = tuple[str, str]


def compare(
    expected: Program, actual: Program, arguments: Sequence[Any], names: Names = ("before", "after")
) -> Finding:
    """Whether `actual` computes what `expected` does on these arguments, up to rounding.

    Either may be at any stage of the pipeline. Unspecified padding holds NaN.
    """
    arrays = [np.asarray(argument) for argument in arguments]
    target = actual.target or expected.target
    array = SystolicArray.for_target(target) if target else SystolicArray()
    reference, runner = (
        Runner(p.for_arguments(*arrays), arrays, array) for p in (expected, actual)
    )
    with np.errstate(all="ignore"):
        return equivalence(reference, reference.run(), runner, runner.run(), names)


def equivalence(
    reference: Runner,
    expected: Sequence[Array],
    runner: Runner,
    actual: Sequence[Array],
    names: Names,
) -> Finding:
    """Each runner comes with its results."""
    name = "compare"
    if mismatch := _type_mismatch(reference, expected, actual, names):
        return Finding(name, "failed", "the results are not of the same types", mismatch)
    if same_bits(expected, actual):
        return Finding(name, "passed", f"{names[1]} and {names[0]} give the same bits")

    by_origin = runner.program.source is reference.program
    pair = stepping.paired_by_origin if by_origin else stepping.paired_by_location
    trace = Recording(runner, pair(runner, reference))
    runner.run(trace)
    steps = Stepping(reference, trace, names)
    failure = f"{names[1]} and {names[0]} differ by more than rounding explains"
    if by_origin and steps.suspects and steps.suspects[0].certain:
        return Finding(name, "failed", failure, steps.suspects[0].divergence)
    if by_origin and not steps.suspects and same_bits(steps.outputs, actual):
        values = f"{steps.rounded:,} of {counted(steps.compared, 'value')}"
        return Finding(name, "passed", f"op by op, {values} differ, and only by their own rounding")

    envelope = Envelope(reference, expected, None)
    if not (outlier := envelope.first(envelope.outliers(actual))):
        return Finding(name, "passed", within(envelope), notes=unbounded(envelope))
    divergence = steps.culprit or at_output(reference, outlier, expected, actual, names)
    return Finding(name, "failed", failure, replace(divergence, output=outlier.output))


def same_bits(expected: Sequence[Array], actual: Sequence[Array]) -> bool:
    return _types(expected) == _types(actual) and not first_difference(expected, actual)


def first_difference(expected: Sequence[Array], actual: Sequence[Array]) -> Outlier | None:
    for number, pair in enumerate(zip(expected, actual, strict=True)):
        if (differs := unequal_bits(*pair)).any():
            return Outlier(number, first_index(differs), 0.0)
    return None


def at_output(
    runner: Runner,
    outlier: Outlier,
    expected: Sequence[Array],
    actual: Sequence[Array],
    names: Names,
) -> Divergence:
    """Blames the op that yields the result, where no earlier one is known to be wrong."""
    number, index, tolerance = outlier
    values = dict(zip(names, (expected[number][index], actual[number][index]), strict=True))
    return Divergence(*_producer(runner, number), index, values, tolerance, number)


def within(envelope: Envelope) -> str:
    runs = counted(envelope.runs, "disturbed run")
    return f"within the program's own rounding error, by a float64 shadow and {runs}"


def unbounded(envelope: Envelope) -> tuple[str, ...]:
    if not (count := envelope.unbounded()):
        return ()
    return (
        f"the backend may decide whether {counted(count, 'element')} stay finite: not compared",
    )


def _producer(runner: Runner, number: int) -> tuple[str, Any]:
    op = terminator(body(runner.program.main))
    if number < len(op.operands):
        owner = op.operands[number].owner
        op = getattr(owner, "operation", op)  # An argument has a block for its owner.
    return attributes.kind_of(op), user_line(op.location)


def _types(results: Sequence[Array]) -> list[str]:
    return [describe(result.dtype, result.shape) for result in results]


def _type_mismatch(
    reference: Runner, expected: Sequence[Array], actual: Sequence[Array], names: Names
) -> Divergence | None:
    types = _types(expected), _types(actual)
    for number in range(max(map(len, types))):
        pair = [each[number] if number < len(each) else "no such result" for each in types]
        if pair[0] != pair[1]:
            values = dict(zip(names, pair, strict=True))
            return Divergence(*_producer(reference, number), None, values, output=number)
    return None
