"""The compact form, for a terminal or a log."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from systile.reporting import units
from systile.reporting.costs.cost import Cost
from systile.reporting.estimate import Estimate
from systile.reporting.views import labels
from systile.text import printable, rendered

if TYPE_CHECKING:
    from systile.reporting.result import Report

WIDTH = 100
ROWS = 8
_FIGURES = ("time", "lost", "bound", "MXU", "logical", "padded")
_LONGEST_NAME = 40


def plain_text(report: Report, rows: int = ROWS) -> str:
    return rendered(summary(report, rows), WIDTH)


def summary(report: Report, rows: int = ROWS) -> RenderableType:
    first, *others = _sections(report, rows)
    return Group(first, *(part for section in others for part in (Text(), section)))


def _sections(report: Report, rows: int) -> Iterator[RenderableType]:
    estimate = report.estimate
    yield Group(_text(f"{report.name} on {estimate.target}", "bold"), _totals(estimate))
    if estimate.lines:
        yield _costs("line", [(units.place(*row.key), row.cost) for row in estimate.lines], rows)
    if len(scopes := labels.folded_scopes(estimate)) > 1:
        yield _costs("scope", [(row.key, row.cost) for row in scopes], rows)
    if len(report.estimates) > 1:
        yield _comparison(report.estimates)
    if report.advice:
        yield _advice(report)
    yield Group(*(_text(note, "dim") for note in report.notes))


def _text(text: str, style: str = "") -> Text:
    """Wraps a string so that it prints as it is: Rich reads no markup in a `Text`."""
    return Text(printable(text), style)


def _totals(estimate: Estimate) -> Table:
    cost, table = estimate.cost, Table.grid(padding=(0, 2))
    bound = f", {cost.bound}-bound" if cost.bound else ""
    table.add_row("time", f"{units.duration(cost.seconds)}{bound} ({labels.calibration(estimate)})")
    alarm = "bold red" if estimate.fits is False else ""
    table.add_row("peak memory", Text(labels.peak(estimate), alarm))
    table.add_row(
        "padding",
        f"{units.percent(cost.waste)} of {labels.padded(cost)} in all buffers; "
        f"{units.duration(cost.padding_seconds)} lost",
    )
    if cost.utilisation is not None:
        table.add_row("matrix unit", f"{units.percent(cost.utilisation)} utilised")
    return table


def _table(first: str, figures: Sequence[str]) -> Table:
    columns = (Column(name, justify="right", no_wrap=True) for name in figures)
    return Table(Column(first, overflow="fold"), *columns, box=None, pad_edge=False)


def _costs(heading: str, costs: Sequence[tuple[str, Cost]], rows: int) -> Table:
    table = _table(heading, _FIGURES)
    for name, cost in costs[:rows]:
        timed, stored = bool(cost.seconds), bool(cost.padded_bytes)
        shown = name if len(name) <= _LONGEST_NAME else f"...{name[3 - _LONGEST_NAME :]}"
        table.add_row(
            _text(shown, "cyan"),
            units.duration(cost.seconds) if timed else "-",
            units.duration(cost.padding_seconds) if cost.padding_seconds >= 1e-9 else "-",
            cost.bound or "-",
            units.percent(cost.utilisation),
            units.size(cost.logical_bytes) if stored else "-",
            Text(labels.padded(cost) if stored else "-", "yellow" if cost.waste >= 0.25 else ""),
        )
    if len(costs) > rows:
        table.add_row(Text(f"and {len(costs) - rows} more", "dim"))
    return table


def _comparison(estimates: Sequence[Estimate]) -> Table:
    table = _table("target", ("time", "bound", "MXU", "padding", "peak memory"))
    for estimate in estimates:
        cost, time = estimate.cost, units.duration(estimate.cost.seconds)
        table.add_row(
            _text(estimate.target.name, "cyan"),
            f"{time} (uncalibrated)" if estimate.mean_error is None else time,
            cost.bound or "-",
            units.percent(cost.utilisation),
            units.percent(cost.waste),
            labels.peak(estimate),
        )
    return table


def _advice(report: Report) -> Table:
    table = Table.grid(padding=(0, 1))
    for advice in report.advice:
        where = _text(f" ({units.place(advice.site.file, advice.site.line)})", "cyan")
        headline = Text.assemble((advice.title, "bold"), ": ", (advice.gain, "green"), where)
        table.add_row("*", Group(headline, _text(advice.detail)))
    return table
