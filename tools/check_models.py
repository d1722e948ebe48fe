"""Checks each StableHLO model in a folder on each target, and breaks its masks one at a time.

    python tools/check_models.py FOLDER --target tpu-v5e,gpu

Columns: whether the tiled results agree with plain XLA's, within the model's own rounding error;
their largest difference, relative to the largest result; the verdict of `systile.check` and its
seconds; the coverage; the masks kept, and those that masking every padded operand of every op
that observes padding would take; and the mutants that the static verifier rejected.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import systile
from systile.checking.device import run_untiled
from systile.checking.elements import distance, finite_size
from systile.checking.envelope import Envelope
from systile.checking.faults import mutants
from systile.checking.legs import static_leg
from systile.checking.running import Runner
from systile.loading.inputs import random_arguments
from systile.program import Program
from systile.simulator.array import SystolicArray
from systile_dialect.dtypes import Array
from systile_dialect.lattice_type import padded_axes
from systile_dialect.products import PRODUCTS
from systile_dialect.traversal import walk

_COMBINING = "pad", "reduce", "reduce_window", "scatter", "select_and_scatter", "sort"
_OBSERVERS = PRODUCTS | {f"stablehlo.{name}" for name in _COMBINING}
_ROW = "{:32} {:8} {:9} {:>10} {:7} {:>7} {:>8} {:>11} {:>11}"
_HEADER = (
    "model",
    "target",
    "plain XLA",
    "difference",
    "check",
    "seconds",
    "coverage",
    "masks",
    "mutants",
)


def masks_without_analysis(tiled: Program) -> int:
    observers = (op for op in walk(tiled.main) if op.name in _OBSERVERS)
    return sum(bool(padded_axes(operand)) for op in observers for operand in op.operands)


def relative_difference(expected: Sequence[Array], actual: Sequence[Array]) -> float:
    return max(
        float(distance(a, b).max(initial=0) / (finite_size(a).max(initial=0) or 1))
        for a, b in zip(expected, actual, strict=True)
    )


def surviving_mutants(tiled: Program) -> tuple[list[str], int]:
    outcomes = [(f"{m.where}: {m.fault}", static_leg(m.program).ok) for m in mutants(tiled)]
    return [name for name, survived in outcomes if survived], len(outcomes)


def check_model(path: Path, targets: Sequence[str], *, mutate: bool) -> bool:
    program = systile.load(path)
    arguments = random_arguments(program)
    plain = run_untiled(program, arguments)
    envelope = Envelope.of(Runner(program.prepared, arguments, SystolicArray()), plain, None)
    passed = True
    for target in targets:
        tiled = program.tile(target).for_arguments(*arguments)
        actual = [np.asarray(result) for result in tiled.run(*arguments)]
        agrees = not envelope.first(envelope.outliers(actual))
        began = time.perf_counter()
        verdict = systile.check(tiled, *arguments)
        seconds = time.perf_counter() - began
        survivors, count = surviving_mutants(tiled) if mutate else ([], 0)
        row = _ROW.format(
            path.stem,
            target,
            "agrees" if agrees else "DIFFERS",
            f"{relative_difference(plain, actual):.1e}",
            "ok" if verdict.ok else "FAILED",
            f"{seconds:.1f}",
            f"{tiled.coverage:.1%}",
            f"{verdict.masks} of {masks_without_analysis(tiled)}",
            f"{count - len(survivors)} of {count}" if mutate else "-",
        )
        remarkable = not verdict.ok or verdict.notes or verdict.legs[-1].notes
        details = [str(verdict)] * bool(remarkable) + [f"survived: {name}" for name in survivors]
        print(row, *details, sep="\n", flush=True)
        passed &= agrees and verdict.ok and not survivors
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="of .mlir files, or one such file")
    parser.add_argument(
        "--target", default="tpu-v5e,tpu-v6e,gpu,xe,cpu", help="with commas between"
    )
    parser.add_argument("--no-mutants", action="store_true", help="leave out the mutation run")
    options = parser.parse_args()
    paths = [options.folder] if options.folder.is_file() else sorted(options.folder.glob("*.mlir"))
    if not paths:
        parser.error(f"{options.folder} holds no .mlir file")
    print(_ROW.format(*_HEADER))
    targets = options.target.split(",")
    with np.errstate(all="ignore"):
        passed = [check_model(path, targets, mutate=not options.no_mutants) for path in paths]
    return int(not all(passed))


if __name__ == "__main__":
    raise SystemExit(main())
