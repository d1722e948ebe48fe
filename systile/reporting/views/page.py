"""The HTML form. Jinja escapes every value, so names and source text stay text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from math import sqrt
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
from rich.console import Console
from rich.syntax import Syntax

from systile.reporting import units
from systile.reporting.costs.cost import Cost, share
from systile.reporting.estimate import Buffer, Estimate, Launch, Row, rows_by
from systile.reporting.views import labels, pictures
from systile.reporting.views.pictures import Box, LogScale
from systile.text import plural, printable
from systile_dialect.collecting import grouped
from systile_dialect.layout import Layout
from systile_dialect.signature import describe

if TYPE_CHECKING:
    from systile.reporting.result import Report

_MOST_LINES, _CONTEXT_LINES = 60, 2
_MOST_CELLS, _MOST_POINTS = 80, 200
_TREEMAP = Box(0, 0, 560, 330)
_CONSOLE = Console(force_jupyter=False)


class Line(NamedTuple):
    number: int
    spans: list[tuple[str, str]]
    """Pieces of text and their colours."""
    row: Row[Any, Any] | None


class Point(NamedTuple):
    launch: Launch
    cost: Cost
    intensity: float
    rate: float
    radius: float


class Roofline(NamedTuple):
    peak: float
    bandwidth: float
    x: LogScale
    y: LogScale
    points: list[Point]


def page(report: Report) -> str:
    estimate = report.estimate
    return _template().render(
        report=report,
        estimate=estimate,
        cost=estimate.cost,
        files=list(_annotated_files(estimate)),
        unlisted=max(len(estimate.lines) - _MOST_LINES, 0),
        scopes=grouped(estimate.scopes, lambda row: row.key[:-1]),
        cells=list(_treemap(estimate)),
        tensors=sorted(_alike(estimate.buffers), key=lambda each: -each.cost.padding_bytes),
        roofline=_roofline(estimate),
        live=pictures.envelope(estimate.live_bytes, 120),
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: round(value, 2) if isinstance(value, float) else value,
    )
    shown = units.size, units.duration, units.percent, units.short, plural, printable
    environment.filters |= {function.__name__: function for function in shown}
    environment.globals |= {
        "labels": labels,
        "describe": describe,
        "place": units.place,
        "share": share,
        "tiled_axes": pictures.tiled_axes,
    }
    return environment.get_template("page.html.jinja")


def _annotated_files(estimate: Estimate) -> Iterator[tuple[str, list[Line]]]:
    """Each file's name, and its costliest lines with a few of their neighbours."""
    for file, listed in grouped(estimate.lines[:_MOST_LINES], lambda row: row.key[0]).items():
        rows = {row.key[1]: row for row in listed}
        source = dict(enumerate(labels.source_lines(file), 1))
        near = {line + offset for line in rows for offset in range(-_CONTEXT_LINES, 2)}
        numbers = sorted(rows.keys() | (near & source.keys()))
        lines = [Line(n, _coloured(source.get(n, "")), rows.get(n)) for n in numbers]
        yield PurePath(file).name, [line for line in lines if line.row or line.spans]


def _coloured(code: str) -> list[tuple[str, str]]:
    """A line of Python as pieces of text, each with its colour."""
    highlighted = Syntax("", "python", theme="github-dark").highlight(code)
    spans = []
    for text, style, _ in highlighted.render(_CONSOLE):
        if text := text.rstrip("\n"):
            colour = style.color.get_truecolor().hex if style and style.color else "inherit"
            spans.append((text, colour))
    return spans


def _alike(buffers: Iterable[Buffer]) -> list[Row[Layout, Buffer]]:
    """The buffers that hold anything, grouped by layout, the group with the most bytes first."""
    rows = rows_by(buffers, lambda buffer: [buffer.layout] if buffer.layout.size else [])
    return sorted(rows, key=lambda row: -row.cost.padded_bytes)


def _treemap(estimate: Estimate) -> Iterator[tuple[Box, str, Row[Layout, Buffer]]]:
    """Buffers by role, and within a role by layout."""
    by_role = rows_by(estimate.buffers, lambda buffer: [buffer.tensor.role])
    stored = (row for row in by_role if row.cost.padded_bytes)
    roles = sorted(stored, key=lambda row: -row.cost.padded_bytes)
    areas = pictures.treemap([role.cost.padded_bytes for role in roles], _TREEMAP)
    for role, area in zip(roles, areas, strict=True):
        alike = _alike(role.members)
        boxes = pictures.treemap([each.cost.padded_bytes for each in alike], area)
        for box, each in zip(boxes, alike[:_MOST_CELLS], strict=False):
            yield box, role.key, each


def _roofline(estimate: Estimate) -> Roofline | None:
    target = estimate.target
    peak, bandwidth = target.peak_ops_per_second("bf16"), target.figures.hbm_bytes_per_second
    timed = (launch for launch in estimate.launches if launch.cost.seconds)
    drawn = (launch for launch in timed if launch.cost.flops and launch.cost.traffic_bytes)
    by_work = rows_by(drawn, lambda launch: [launch.work])
    if bandwidth is None or not by_work:
        return None
    points = []
    for _, launches, cost in by_work:
        radius = 3 + 18 * sqrt(cost.seconds / estimate.cost.seconds)
        intensity, rate = cost.flops / cost.traffic_bytes, cost.flops / cost.seconds
        points.append(Point(launches[0], cost, intensity, rate, radius))
    points = sorted(points, key=lambda point: -point.radius)[:_MOST_POINTS]
    ridge = peak / bandwidth
    x = LogScale.around([ridge / 10, ridge * 2, *(p.intensity for p in points)], 52, 545)
    y = LogScale.around([peak / 10, peak * 1.2, *(p.rate for p in points)], 292, 12)
    return Roofline(peak, bandwidth, x, y, points)
