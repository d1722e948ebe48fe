"""The legs of a check that need no device: the verifier, the poisons and the original."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxlib.mlir import ir

from systile.checking.equivalence import at_output, equivalence, first_difference, same_bits
from systile.checking.running import Runner
from systile.checking.stepping import Recording, Stepping
from systile.checking.verdict import Finding
from systile.interpreter import POISONS
from systile.program import Program
from systile_dialect.builder import constant
from systile_dialect.dtypes import Array
from systile_dialect.errors import VerifyError
from systile_dialect.traversal import walk
from systile_passes.pipeline import Options, Stage, passes_for
from systile_passes.sparsity.marks import GUARD

_POISON_NAMES = {
    "zero": "padding of 0",
    "highest": "padding of +inf or the highest integer",
    "lowest": "padding of -inf or the lowest integer",
}


def static_leg(tiled: Program) -> Finding:
    try:
        tiled.transformed(passes_for(Options(), Stage.TILED, Stage.VERIFIED))
    except VerifyError as error:
        return Finding("verifier", "failed", str(error))
    return Finding("verifier", "passed", "every op finds in its operands' padding what it needs")


def poison_leg(runner: Runner, results: Sequence[Array]) -> Finding:
    """`results` are those with NaN in the padding."""
    for poison, name in _POISON_NAMES.items():
        others = runner.run(poison=POISONS[poison])
        if outlier := first_difference(others, results):
            names = "padding of NaN or all ones", name
            trace = Recording(runner, {op: op for op in runner.ops})
            runner.run(trace, poison=POISONS[poison])
            culprit = Stepping(runner, trace, names, exact=True).culprit
            divergence = culprit or at_output(runner, outlier, results, others, names)
            divergence = replace(divergence, output=outlier.output)
            return Finding("poison", "failed", "padding reaches a result", divergence)
    summary = "the same bits with 0, NaN, infinities and integer extremes in the padding"
    return Finding("poison", "passed", summary)


def original_leg(originals: Sequence[Runner], runner: Runner, results: Sequence[Array]) -> Finding:
    """`originals` end with the program that tiling started from, and begin with the user's."""
    if not originals:
        return Finding("original", "skipped", "the program was given already tiled")
    written, prepared = originals[0], originals[-1]
    expected = written.run()
    if written is not prepared and not same_bits(expected, results):
        as_written, expected = expected, prepared.run()
        is_general = prepared.program.is_dynamic and not written.program.is_dynamic
        names = ("jax.jit's trace", "the `?` program") if is_general else ("original", "inlined")
        normalised = equivalence(written, as_written, prepared, expected, names)
        if not normalised:
            return replace(normalised, name="original")
    finding = equivalence(prepared, expected, runner, results, ("original", "tiled"))
    return replace(finding, name="original")


def without_shortcuts(tiled: Program) -> Program | None:
    """The program with every guard false, so that no tile is skipped; None if it has no guard."""
    if not any(GUARD in op.attributes for op in walk(tiled.main)):
        return None
    dense = Program(tiled.transformed([]), target=tiled.target, source=tiled.source)
    for op in walk(dense.main):
        if GUARD in op.attributes:
            with op.context, op.location, ir.InsertionPoint(op):
                op.operands[0] = constant(np.False_)
    return dense
