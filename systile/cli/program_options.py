"""The options that every command shares: a program, its inputs, a target and `--json`."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from systile.cli.given_inputs import argument_names, fitted, in_order, read_inputs
from systile.cli.output import read_source
from systile.cli.specs import parse_sizes
from systile.loading import inputs
from systile.loading.limits import require_memory
from systile.loading.sources import load_bytes
from systile.loading.survey import largest_tensor
from systile.program import Program
from systile_dialect.errors import InputError
from systile_dialect.locations import user_line
from systile_dialect.signature import TensorSpec
from systile_dialect.targets import DEFAULT_TARGET, get_target, target_names
from systile_dialect.traversal import functions

_PYTHON = re.compile(r"(.+\.py)(?::(.*))?")

ByPlatform = Callable[[str | None], tuple[Program, list[Any]]]
"""Gives the program as a platform has it, and the inputs that were given for it."""


def add_program_arguments(
    parser: argparse.ArgumentParser, *, several_targets: bool = False
) -> None:
    """Adds PROGRAM, its inputs, `--target` and `--json`. `targets(options)` reads the targets."""
    add = parser.add_argument
    add("program", metavar="PROGRAM", help="a StableHLO file, model.py:function, or - for stdin")
    add("files", metavar="INPUT", nargs="*", help=".npy or .npz files (default: random inputs)")
    add(
        "--arg",
        "--input",
        metavar="SPEC",
        action="append",
        default=[],
        help="the next argument: random, as in 'f32[100,200]', or a .npy or .npz file",
    )
    add(
        "--size",
        metavar="NAME=N",
        action="append",
        default=[],
        help="the size of a dynamic dimension in random inputs, as in n=77",
    )
    add("--seed", type=int, default=0, help="of the random inputs (default: 0)")
    names = f"{', '.join(target_names())} (default: {DEFAULT_TARGET})"
    if several_targets:
        add("--target", action="append", help=f"one or more, with commas between, of {names}")
    else:
        add("--target", default=DEFAULT_TARGET, help=f"one of {names}")
    add("--json", action="store_true", help="print the result as JSON")


def positive_count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def targets(options: argparse.Namespace) -> list[str]:
    given = [options.target] if isinstance(options.target, str) else options.target
    return [name.strip() for text in given or [DEFAULT_TARGET] for name in text.split(",")]


def input_files(options: argparse.Namespace) -> list[str]:
    python = _PYTHON.fullmatch(options.program)
    return [python[1] if python else options.program, *options.files, *options.arg]


def open_program(options: argparse.Namespace, *, to_run: bool = True) -> ByPlatform:
    """Reads PROGRAM and the inputs that were given, once, as either may be a pipe."""
    for name in targets(options):
        get_target(name)  # A misspelt target fails before the slow work.
    if options.seed < 0:
        raise InputError(f"--seed is {options.seed}, but cannot be negative")
    parse_sizes(options.size)
    if match := _PYTHON.fullmatch(options.program):
        from systile.cli.python_programs import from_python

        return from_python(Path(match[1]), match[2], read_inputs(options), to_run)
    name, data = read_source(options.program)
    given = read_inputs(options)

    def for_platform(platform: str | None) -> tuple[Program, list[Any]]:
        program = load_bytes(data, name, platform)
        return program, in_order(given, argument_names(program))

    return for_platform


def read_program(
    options: argparse.Namespace,
    *,
    platform: str | None = None,
    fill: inputs.Filler = inputs.fill_plainly,
) -> tuple[Program, list[Any]]:
    """The program and its flat arguments, which are random where no values were given."""
    program, given = open_program(options)(platform)
    sizes = parse_sizes(options.size)
    for size, value in map(largest_tensor, functions(program.module.operation)):
        if value is not None:
            require_memory(size, str(value.type), user_line(value.location))
    if not given:
        return program, inputs.random_arguments(program, sizes=sizes, seed=options.seed, fill=fill)
    arguments = fitted(program, given, sizes)
    return program, inputs.with_values(program, arguments, seed=options.seed, fill=fill)


def with_shapes(
    program: Program, given: list[Any], options: argparse.Namespace
) -> tuple[Program, list[Any]]:
    """The program and the type and shape of each flat argument. Only a size keeps its value."""
    sizes = parse_sizes(options.size)
    arguments = fitted(program, given, sizes) if given else inputs.argument_shapes(program, sizes)
    scalars = inputs.symbolic_signature(program).scalars
    return program, [
        x if i in scalars else TensorSpec(x.dtype, x.shape) for i, x in enumerate(arguments)
    ]
