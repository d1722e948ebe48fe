"""The legs of a check that need no device: the verifier, the poisons and the original."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from jaxlib.mlir import ir

from systile.checking.elements import same_bits
from systile.checking.equivalence import blamed, equivalence, first_difference
from systile.checking.running import Runner, editable
from systile.checking.stepping import Stepping, trace_of
from systile.checking.verdict import Finding, Names
from systile.interpreter import POISONS
from systile.program import Program
from systile_dialect.builder import constant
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
    """Verifies, without a run, that each op finds what it needs in its operands' padding."""
    try:
        tiled.transformed(passes_for(Options(), Stage.TILED, Stage.VERIFIED))
    except VerifyError as error:
        return Finding("verifier", "failed", str(error))
    return Finding("verifier", "passed", "every op finds in its operands' padding what it needs")


def poison_leg(runner: Runner) -> Finding:
    """Checks that the results keep their bits whatever the unspecified padding holds."""
    results = runner.results
    for poison, name in _POISON_NAMES.items():
        others = runner.run(poison=POISONS[poison])
        if outlier := first_difference(others, results):
            names = "padding of NaN or all ones", name
            trace = trace_of(runner, {op: op for op in runner.ops}, POISONS[poison])
            culprit = Stepping(runner, trace, names, exact=True).culprit()
            divergence = blamed(culprit, runner, outlier, results, others, names)
            return Finding("poison", "failed", "padding reaches a result", divergence)
    summary = "the same bits with 0, NaN, infinities and integer extremes in the padding"
    return Finding("poison", "passed", summary)


def original_leg(originals: Sequence[Runner], runner: Runner) -> Finding:
    """Compares each stage of the program with the next, and the last with the tiled program.

    `originals` begin with the user's program, and end with the one that tiling started from.
    """
    if not originals:
        return Finding("original", "skipped", "the program was given already tiled")
    for earlier, later in pairwise(originals):
        has_passes = earlier.program.stage is Stage.PREPARED
        # Inlining rewrites every call, so only its results tell anything.
        if has_passes or not same_bits(earlier.results, later.results):
            finding = equivalence(earlier, later, _names(earlier, later), "original")
            if not finding:
                return finding
    return equivalence(originals[-1], runner, ("original", "tiled"), "original")


def _names(earlier: Runner, later: Runner) -> Names:
    if earlier.program.stage is Stage.PREPARED:
        return "original", "rewritten"
    if later.program.is_dynamic and not earlier.program.is_dynamic:
        return "jax.jit's trace", "the `?` program"
    return "original", "inlined"


def without_shortcuts(tiled: Program) -> Program | None:
    """The program with every guard false, so that no tile is skipped; None if it has no guard."""
    if not any(GUARD in op.attributes for op in walk(tiled.main)):
        return None
    dense = editable(tiled)
    for op in walk(dense.main):
        if GUARD in op.attributes:
            with op.context, op.location, ir.InsertionPoint(op):
                op.operands[0] = constant(np.False_)
    return dense
