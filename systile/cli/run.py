"""`systile run`: tiles a program and runs it through PJRT."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from systile.cli.array_files import loadable
from systile.cli.output import output_file, print_json, progress, require_apart
from systile.cli.program_options import add_program_arguments, input_files, read_program
from systile_dialect import dtypes
from systile_dialect.dtypes import Array
from systile_dialect.errors import InputError
from systile_dialect.signature import describe

_MOST_VALUES_IN_JSON = 4096


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_program_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="save the results: all of them in a .npz file, or the only one in a .npy file",
    )


def run(options: argparse.Namespace) -> int:
    require_apart([options.output], input_files(options))
    with progress("loading") as stage:
        program, arguments = read_program(options)
        if options.output:
            require_room(options.output, len(program.signature.outputs))
        stage("tiling")
        tiled = program.tile(options.target).for_arguments(*arguments)
        stage("compiling and running")
        results = [np.asarray(result) for result in tiled.run(*arguments)]
    if options.output:
        save_results(options.output, results)
    if options.json:
        summaries = [_summary(result) for result in results]
        print_json({"target": options.target, "coverage": tiled.coverage, "outputs": summaries})
        return 0
    for index, result in enumerate(results):
        print(f"result {index}: {describe(result.dtype, result.shape)}")
        print(np.array2string(_plain(result), threshold=64, edgeitems=2, precision=6))
    return 0


def require_room(path: str, count: int) -> None:
    """Checks, before the slow work, that a file of this name can hold the results."""
    if not path.endswith(".npz") and not (path.endswith(".npy") and count == 1):
        raise InputError(
            f"cannot save the results as {path}: a .npz file holds any number, a .npy file one"
        )
    if not Path(path).parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {Path(path).parent}")


def save_results(path: str, results: Sequence[Array]) -> None:
    with output_file(path) as file:
        if path.endswith(".npy"):
            np.save(file, loadable(results[0]))
        else:
            np.savez(file, *map(loadable, results))


def _plain(array: Array) -> Array:
    """The same values, in a type that NumPy itself can print."""
    return array if array.dtype.isbuiltin == 1 else array.astype(dtypes.native(array.dtype))


def _summary(result: Array) -> dict[str, Any]:
    values = _plain(result)
    summary: dict[str, Any] = {"dtype": dtypes.xla_name(result.dtype), "shape": result.shape}
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], axis=-1)
    elif values.size:
        with np.errstate(all="ignore"):
            mean = values.mean(dtype=np.float64)
        summary |= {"min": values.min().item(), "max": values.max().item(), "mean": mean.item()}
    if values.size <= _MOST_VALUES_IN_JSON:
        summary["values"] = values.tolist()
    return summary
