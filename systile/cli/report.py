"""`systile report`: estimates memory, utilisation and time, and holds them to thresholds."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from rich.console import Console

from systile.cli.output import print_json, progress, require_apart, write_file
from systile.cli.program_options import (
    add_program_arguments,
    input_files,
    open_program,
    positive_count,
    targets,
    with_shapes,
)
from systile.reporting import units
from systile.reporting.estimate import Estimate
from systile.reporting.result import report_on
from systile.reporting.views import terminal
from systile_dialect.errors import InputError
from systile_dialect.targets import get_target

_AMOUNT = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(%|[a-z]*)\s*")
# As in XLA's messages, a bare G is a GiB.
_BYTES = {"": 1, "b": 1} | {
    letter + suffix: base ** (power + 1)
    for power, letter in enumerate("kmgt")
    for suffix, base in {"": 1024, "i": 1024, "ib": 1024, "b": 1000}.items()
}


class _MemoryLimit(NamedTuple):
    amount: float
    of_capacity: bool


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_program_arguments(parser, several_targets=True)
    add = parser.add_argument
    add("-o", "--html", metavar="FILE", help="also write the report as one HTML page")
    add("--top", type=positive_count, default=terminal.ROWS, metavar="N", help="rows in each table")
    add = parser.add_argument_group(
        "thresholds (exit status 1 if any target fails one)"
    ).add_argument
    add("--max-waste", type=_share, metavar="SHARE", help="of stored bytes that are padding: 20%%")
    add(
        "--max-memory", type=_memory, metavar="SIZE", help="at the peak: 12GiB, or 90%% of the chip"
    )
    add("--min-utilisation", type=_share, metavar="SHARE", help="of the matrix unit: 75%%")


def run(options: argparse.Namespace) -> int:
    chosen = [get_target(name) for name in targets(options)]
    require_apart([options.html, "-" * options.json], input_files(options))
    with progress("loading") as stage:
        opened = open_program(options, to_run=False)
        stage("estimating")
        result = report_on(lambda platform: with_shapes(*opened(platform), options), chosen)
    failures = [text for estimate in result.estimates for text in _failures(estimate, options)]
    if options.html:
        write_file(options.html, result.to_html().encode())
    if options.json:
        print_json(result.to_dict() | {"failures": failures})
    elif options.html != "-" and sys.stdout.isatty():
        Console().print(terminal.summary(result, options.top))
    elif options.html != "-":
        print(terminal.plain_text(result, options.top))
    for failure in failures:
        print(f"systile report: {failure}", file=sys.stderr)
    return int(bool(failures))


def _failures(estimate: Estimate, options: argparse.Namespace) -> Iterator[str]:
    cost, where = estimate.cost, f"on {estimate.target}"
    if (most := options.max_waste) is not None and cost.waste > most:
        yield f"{where}, {cost.waste:.1%} of the bytes are padding, above --max-waste {most:.1%}"
    used = cost.utilisation
    if (least := options.min_utilisation) is not None and used is not None and used < least:
        yield f"{where}, utilisation is {used:.1%}, below --min-utilisation {least:.1%}"
    if (limit := options.max_memory) is not None:
        scale = estimate.capacity_bytes if limit.of_capacity else 1
        if scale is None:
            raise InputError(
                f"the capacity of {estimate.target} is unknown: give a size, as in 8GiB"
            )
        if (most_bytes := estimate.peak_range[1]) > limit.amount * scale:
            is_likely = estimate.peak_bytes > limit.amount * scale
            verb, peak = ("is", estimate.peak_bytes) if is_likely else ("may reach", most_bytes)
            sizes = units.size(peak), units.size(limit.amount * scale)
            yield f"{where}, the peak memory {verb} {sizes[0]}, above --max-memory {sizes[1]}"


def _share(text: str) -> float:
    match = _AMOUNT.fullmatch(text)
    if not match or match[2] not in ("", "%") or float(match[1]) > (100 if match[2] else 1):
        raise argparse.ArgumentTypeError(f"{text!r} is not a share, such as 20% or 0.2")
    return float(match[1]) / (100 if match[2] else 1)


def _memory(text: str) -> _MemoryLimit:
    match = _AMOUNT.fullmatch(text.lower())
    if match and match[2] == "%":
        return _MemoryLimit(float(match[1]) / 100, of_capacity=True)
    if not match or match[2] not in _BYTES or (not match[2] and "." in match[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, such as 12GiB, 500MB or 90%")
    return _MemoryLimit(float(match[1]) * _BYTES[match[2]], of_capacity=False)
