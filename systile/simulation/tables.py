"""Simulations as text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from systile.simulator.counts import Counts
from systile.text import printable, rendered
from systile_dialect.signature import describe

if TYPE_CHECKING:
    from systile.simulation.result import ProductRun, Simulation
    from systile.simulator.array import SystolicArray
    from systile.simulator.scalesim import Layer

TOP = 10

_MOST_OUTPUTS = 4
_FIGURES = {"cycles", "stalls", "busy", "calls", "error", "bytes"}

Cells = dict[str, str]
"""One row of a table, by the titles of its columns."""


def describe_simulation(simulation: Simulation, top: int) -> str:
    """The totals, then the `top` products by cycles and by error."""
    outputs = [describe(output.dtype, output.shape) for output in simulation.outputs]
    head = f"{simulation.target}: {simulation.array}\nOutputs: {', '.join(outputs[:_MOST_OUTPUTS])}"
    if len(outputs) > _MOST_OUTPUTS:
        head += f" and {len(outputs) - _MOST_OUTPUTS} more"
    if not simulation.products:
        return f"{head}\nThe program ran no matrix product: 0 cycles."
    slowest = sorted(simulation.products, key=lambda run: -run.cycles)
    by_cycles = [_counters(run.counts) | {"calls": str(run.calls)} | _about(run) for run in slowest]
    parts = [f"{head}\n{_totals(simulation.counts)}", _titled("cycles", by_cycles, top)]
    if by_error := [_error(run, simulation.tolerance) | _about(run) for run in simulation.by_error]:
        parts.append(_titled("the relative error that they add", by_error, top))
    else:
        parts.append("No product adds rounding error.")
    return "\n\n".join(parts)


def describe_layers(array: SystolicArray, counted: Sequence[tuple[Layer, Counts]]) -> str:
    """The totals of a topology, then the counts of each of its layers."""
    rows = [
        _counters(counts)
        | {"bytes": f"{counts.bytes_moved:,}", "product": str(layer.product), "layer": layer.name}
        for layer, counts in counted
    ]
    total = sum((counts for _, counts in counted), Counts())
    return f"{array}\n{_totals(total)}\n\n{_table(rows, len(rows))}"


def _totals(counts: Counts) -> str:
    return (
        f"Cycles: {counts.cycles:,} with the cells {counts.utilisation:.1%} busy, "
        f"and {counts.stall_cycles:,} more waiting for {counts.bytes_moved:,} bytes\n"
        f"Multiply-adds: {counts.useful_macs:,} useful, {counts.padding_macs:,} on padding\n"
        f"Blocks: {counts.block_loads:,} loaded, {counts.skipped_tiles:,} skipped"
    )


def _counters(counts: Counts) -> Cells:
    return {
        "cycles": f"{counts.cycles:,}",
        "stalls": f"{counts.stall_cycles:,}",
        "busy": f"{counts.utilisation:.1%}",
    }


def _error(run: ProductRun, tolerance: float) -> Cells:
    if run.mend:
        advice = f'precision="{run.mend.lower()}"'
    else:
        advice = "no need" if run.error <= tolerance else "no precision helps"
    return {"error": f"{run.error:.1e}", "mend with": advice}


def _about(run: ProductRun) -> Cells:
    where = f"{run.op} at {run.where.file}:{run.where.line}" if run.where else run.op
    return {"product": str(run.product), "precision": run.precision, "where": where}


def _titled(order: str, rows: Sequence[Cells], top: int) -> str:
    shown = f" ({top} of {len(rows)})" if len(rows) > top else ""
    return f"Products by {order}{shown}\n{_table(rows, top)}"


def _table(rows: Sequence[Cells], top: int) -> str:
    """The first `top` of one or more rows, under their titles."""
    from rich.table import Column, Table

    columns = (Column(name, justify="right" if name in _FIGURES else "left") for name in rows[0])
    table = Table(*columns, box=None)
    for row in rows[:top]:
        table.add_row(*map(printable, row.values()))
    return rendered(table, width=1000)
