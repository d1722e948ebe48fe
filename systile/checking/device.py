"""The last leg of a check: PJRT's results against the interpreter's."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

import numpy as np
from jaxlib.mlir import ir

from systile.checking.elements import distance
from systile.checking.envelope import Envelope
from systile.checking.equivalence import blamed, first_difference
from systile.checking.running import Runner, editable
from systile.checking.stepping import Stepping
from systile.checking.verdict import Divergence, Finding
from systile.program import Program
from systile.text import plural
from systile_dialect import builder, dtypes
from systile_dialect.dtypes import Array
from systile_dialect.errors import SystileError, UnsupportedError
from systile_dialect.lattice_type import known_extents, lattice_of
from systile_dialect.ops import UnpackOp
from systile_dialect.signature import CUTS
from systile_dialect.target import Target
from systile_dialect.targets import target_for_device
from systile_dialect.traversal import body, operations, terminator

_NAMES = "interpreter", "PJRT"


def device_leg(originals: Sequence[Runner], runner: Runner) -> Finding:
    """Runs the tiled program through PJRT, and compares its results with the interpreter's."""
    from systile.jax_internals import default_device

    device, expected = default_device(), runner.results
    on, geometry = f"on {device.platform}", target_for_device(device)
    try:
        actual = _run(runner.program, runner.arguments)
    except UnsupportedError as error:
        is_our_fault = bool(originals) and _untiled_results(originals[0]) is not None
        return Finding("PJRT", "failed" if is_our_fault else "skipped", f"{on}, {error}")
    if not first_difference(expected, actual):
        return Finding("PJRT", "passed", f"{on}, the same bits as the interpreter")

    reference = originals[-1] if originals else runner
    envelope = Envelope.of(reference, expected, geometry)
    outside, notes = envelope.outliers(actual), envelope.notes()
    count = sum(int(each.sum()) for each in outside)
    if count and originals and (plain := _untiled_results(originals[0])):
        # XLA has liberties that are not rounding: it turns log(exp(x)) into x, for one.
        for number, pair in enumerate(zip(actual, plain, strict=True)):
            outside[number] &= distance(*pair) > envelope.tolerance(number)
        notes += (
            f"XLA departs from the interpreter in {plural(count, 'element')}, "
            "but does the same without tiling",
        )
    if not (outlier := envelope.first(outside)):
        return Finding("PJRT", "passed", f"{on}, {envelope.summary()}", notes=notes)
    culprit = _first_wrong_op(runner, geometry)
    divergence = blamed(culprit, reference, outlier, expected, actual, _NAMES)
    summary = f"{on}, PJRT and the interpreter differ by more than rounding explains"
    return Finding("PJRT", "failed", summary, divergence)


def _run(program: Program, arguments: Sequence[Array]) -> list[Array]:
    if CUTS in program.main.attributes:  # The interpreter's results are not cut either.
        program = editable(program)
        del program.main.attributes[CUTS]
    return [np.asarray(result) for result in program.run(*arguments)]


def run_untiled(program: Program, arguments: Sequence[Array]) -> list[Array]:
    """Plain XLA's results. A `?` module is compiled for the very shapes, and not for a bucket."""
    return _run(program.at_shapes_of(arguments) if program.is_dynamic else program, arguments)


def _untiled_results(original: Runner) -> list[Array] | None:
    try:
        return run_untiled(original.program, original.arguments)
    except SystileError:
        return None


def _first_wrong_op(runner: Runner, device: Target) -> Divergence | None:
    """Finds the op at which PJRT departs from the interpreter.

    Runs again with the values of `main` as results. A loop counts as one op.
    """
    exposed = editable(runner.program)
    block = body(exposed.main)
    pairs = zip(operations(body(runner.program.main)), operations(block), strict=True)
    shown = {op: copy for op, copy in pairs if _can_be_returned(op)}
    end = terminator(block)
    with end.context, end.location, ir.InsertionPoint(end):
        values = [value for copy in shown.values() for value in copy.results]
        plain = [UnpackOp.build(value) if lattice_of(value) else value for value in values]
        builder.set_results(exposed.main, plain)
    results = iter(_run(exposed, runner.arguments))
    trace = {op: deque([[next(results) for _ in op.results]]) for op in shown}
    return Stepping(runner, trace, _NAMES, device=device).culprit()


def _can_be_returned(op: ir.Operation) -> bool:
    types = [result.type for result in op.results]
    return not op.name.startswith("systile.") and all(
        isinstance(t, ir.RankedTensorType)
        and dtypes.is_known(t.element_type)
        and known_extents(t) is not None
        for t in types
    )
