"""Holds the report of each tiled and lowered model against the report of its original.

    python tools/tiling_costs.py FOLDER --target tpu-v5e,tpu-v6e

Columns: the original's time; the lowered program's time and peak memory, as multiples of the
original's; the coverage; and the share of tiled values that have padding, and that are whole tiles
of their layout. A `?` module is taken at the top of a bucket. The exit status is 1 if a target's
time is above 1.03 in the geometric mean or 1.10 at worst, its peak above 1.15, or a coverage
below 95%.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import NamedTuple

import jax

import systile
from systile.loading.inputs import argument_shapes
from systile.program import Program
from systile_dialect.lattice_type import lattice_of
from systile_dialect.signature import bucket_of
from systile_dialect.traversal import walk
from systile_passes.lower_lattice import LowerLattice

_MOST_MEAN_TIME, _MOST_TIME, _MOST_PEAK, _LEAST_COVERAGE = 1.03, 1.10, 1.15, 0.95
_ROW = "{:34} {:8} {:>10} {:>6} {:>6} {:>8} {:>6} {:>6}"
_HEADER = "model", "target", "time, us", "time", "peak", "coverage", "padded", "whole"


class Comparison(NamedTuple):
    seconds: float
    time: float
    peak: float
    coverage: float
    padded: float
    whole: float


def compare(program: Program, target: str) -> Comparison:
    tiled, arguments = program.tile(target), []
    if program.is_dynamic:
        tiled = tiled.for_arguments(*argument_shapes(program))
        shapes = argument_shapes(program, bucket_of(tiled.main))
        arguments = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in shapes]
    original = systile.report(program, *arguments, target=target)
    # `tiled.lower()` would add what this machine's back end needs, which a TPU does not get.
    lowered = systile.report(Program(tiled.transformed([LowerLattice()])), target=target)
    values = (result for op in walk(tiled.main) for result in op.results)
    lattices = list(filter(None, map(lattice_of, values)))
    return Comparison(
        original.seconds,
        lowered.seconds / original.seconds,
        lowered.peak_bytes / original.peak_bytes,
        tiled.coverage,
        fmean([bool(lattice.padded_axes) for lattice in lattices] or [0]),
        fmean([bool(lattice.layout) for lattice in lattices] or [0]),
    )


def holds_on(target: str, paths: Sequence[Path]) -> bool:
    rows = []
    for path in paths:
        rows.append(row := compare(systile.load(path), target))
        ratios = f"{row.seconds * 1e6:.1f}", f"{row.time:.3f}", f"{row.peak:.3f}"
        shares = f"{row.coverage:.1%}", f"{row.padded:.0%}", f"{row.whole:.0%}"
        print(_ROW.format(path.stem, target, *ratios, *shares), flush=True)
    mean, worst = geometric_mean(row.time for row in rows), max(row.time for row in rows)
    peak, coverage = max(row.peak for row in rows), min(row.coverage for row in rows)
    print(f"{target}: time {mean:.3f} in the mean and {worst:.3f} at worst, peak {peak:.3f}\n")
    is_fast = mean <= _MOST_MEAN_TIME and worst <= _MOST_TIME
    return is_fast and peak <= _MOST_PEAK and coverage >= _LEAST_COVERAGE


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="of .mlir files, or one such file")
    parser.add_argument("--target", default="tpu-v5e,tpu-v6e", help="with commas between")
    options = parser.parse_args()
    paths = [options.folder] if options.folder.is_file() else sorted(options.folder.rglob("*.mlir"))
    if not paths:
        parser.error(f"{options.folder} holds no .mlir file")
    print(_ROW.format(*_HEADER))
    held = [holds_on(target, paths) for target in options.target.split(",")]
    return int(not all(held))


if __name__ == "__main__":
    raise SystemExit(main())
