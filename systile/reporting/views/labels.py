"""Wording that the terminal and the page share."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from systile.reporting import units
from systile.reporting.costs.cost import Cost, share
from systile.reporting.dataflow.sites import Site
from systile.reporting.estimate import Buffer, Estimate, Launch, Row
from systile.text import printable
from systile_dialect.signature import describe

_SOURCE_SUFFIXES = (".py", ".mlir", ".stablehlo")
_NOTABLE_RANGE = 1.1
_LONGEST_LINE = 200


def source_lines(file: str) -> list[str]:
    """The lines of a source file, fit to print; none for any other kind of file.

    A module can name any file, and reports are shared, so only source code is ever read.
    """
    is_source = PurePath(file).suffix in _SOURCE_SUFFIXES or file.startswith("<")
    lines = linecache.getlines(file) if is_source else []
    return [printable(line[:_LONGEST_LINE].rstrip().expandtabs(4)) for line in lines]


def padded(cost: Cost) -> str:
    """The padded size, with a `~` if part of it depends on XLA's choice of layouts."""
    size = units.size(cost.padded_bytes)
    return f"~{size}" if cost.certain_bytes < cost.padded_bytes else size


def peak_range(estimate: Estimate) -> str:
    """The least and most peak memory, or "" if the uncertain layouts make little difference."""
    least, most = estimate.peak_range
    is_open = estimate.capacity_bytes is not None and estimate.fits is None
    is_wide = most > _NOTABLE_RANGE * least
    return f"{units.size(least)} to {units.size(most)}" if is_open or is_wide else ""


def peak(estimate: Estimate) -> str:
    used, capacity, spread = estimate.peak_bytes, estimate.capacity_bytes, peak_range(estimate)
    shown = units.size(used)
    if capacity is not None:
        verdicts = {None: "may not fit", False: "does not fit"}
        verdict = verdicts.get(estimate.fits) or units.percent(share(used, capacity))
        shown += f" of {units.size(capacity)} ({verdict})"
    return shown + (f"; {spread}, by XLA's layouts" if spread else "")


def calibration(estimate: Estimate) -> str:
    error = estimate.mean_error
    return "uncalibrated" if error is None else f"calibrated, mean error {units.percent(error)}"


def culprit(row: Row[Any, Launch | Buffer]) -> str:
    """The row's slowest product; or else its largest buffer."""
    launches = [each for each in row.members if isinstance(each, Launch)]
    for launch in sorted(launches, key=lambda launch: -launch.cost.seconds):
        if product := launch.work.multiplication:
            return str(product.factors.product)
    layouts = (each.layout for each in row.members if isinstance(each, Buffer))
    largest = max(layouts, key=lambda layout: layout.padded_bytes, default=None)
    return describe(largest.dtype, largest.shape) if largest else ""


def folded_scopes(estimate: Estimate) -> list[Row[str, Launch | Buffer]]:
    """The innermost scopes, with numbered layers, such as `Block_0` and `Block_1`, as one."""

    def folded(site: Site) -> Iterable[str]:
        outer = (re.sub(r"(?<![A-Za-z\d])\d+$", "*", name) for name in site.scope[:-1])
        return ["/".join((*outer, site.scope[-1]))] if site.scope else []

    return estimate.rows(folded)
