"""What a reader must know before trusting a report's figures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from systile.reporting import units
from systile.reporting.costs.cost import share
from systile.reporting.dataflow.kinds import COLLECTIVES, OPAQUE
from systile.reporting.estimate import Estimate
from systile.text import plural
from systile_dialect import dtypes
from systile_dialect.orders import is_tpu
from systile_dialect.timing import fit_of, lender


def notes_on(estimate: Estimate) -> list[str]:
    return [_on_time(estimate), _on_memory(estimate), *_on_program(estimate)]


def _on_time(estimate: Estimate) -> str:
    target = estimate.target
    if estimate.mean_error is not None:
        return (
            f"Time is calibrated: on measured {target} products the model is off by "
            f"{units.percent(estimate.mean_error)} on average. It is the kernel's own time, which "
            "leaves out XLA's prefetch of the larger operand."
        )
    if fit_of(target):
        return f"Time is uncalibrated: on {target}, only single bf16 products were measured."
    source = f"takes its overheads from {lender(target)}" if lender(target) else "runs at its peak"
    traffic = "" if target.figures.hbm_bytes_per_second else ", with no time for memory traffic"
    return f"Time is uncalibrated: {target} was not measured, and {source}{traffic}."


def _on_memory(estimate: Estimate) -> str:
    if not is_tpu(estimate.target):
        return f"Padded sizes are those of row-major buffers in the tiles of {estimate.target}."
    cost = estimate.cost
    if cost.certain_bytes == cost.padded_bytes:
        return "Every padded size is certain: each buffer is an argument or a result."
    certain = units.percent(share(cost.certain_bytes, cost.padded_bytes))
    return (
        f"Logical sizes are exact, and {certain} of the padded bytes are certain. Sizes marked ~ "
        "depend on XLA's choices of fusion and axis order, and assume the likeliest."
    )


def _on_program(estimate: Estimate) -> Iterator[str]:
    schedule = estimate.schedule
    graph = schedule.graph
    if graph.sizes:
        yield f"Dynamic sizes: {', '.join(f'{k} = {n}' for k, n in sorted(graph.sizes.items()))}."
    nodes = [kernel.main for kernel in schedule.memory.kernels]
    kinds = Counter(node.kind for node in nodes)
    if graph.devices > 1 or kinds.keys() & COLLECTIVES:
        yield f"Figures are for one of {graph.devices} devices, and leave out communication."
    open_loops = [schedule.site(node) for node in nodes if node.trips is None]
    if places := dict.fromkeys(units.place(site.file, site.line) for site in open_loops):
        yield f"Loops whose trips depend on the data are counted once: {', '.join(places)}."
    shortcuts = sum(node.is_shortcut for node in nodes)
    if shortcuts:
        yield "Each shortcut counts its guard and its sparse branch."
    if kinds["case"] + kinds["if"] > shortcuts:
        yield "Each conditional counts the time of its slowest branch."
    opaque = [plural(n, kind.replace("_", " ")) for kind, n in kinds.items() if kind in OPAQUE]
    if opaque:
        yield f"Only the memory traffic is counted of {', '.join(opaque)}."
    target, rated = estimate.target, dict(estimate.target.figures.ops_per_second)
    multiplied = {tensor.dtype for node in nodes if node.factors for tensor in node.operands[:2]}
    wide = {dtypes.xla_name(dtype) for dtype in multiplied if target.is_too_wide(dtype)}
    if unrated := sorted(wide.difference(rated)):
        yield (
            f"{target} has no published rate for products of {', '.join(unrated)}: they are "
            "costed on its vector unit."
        )
    if kinds["ragged_dot"]:
        yield "The groups of a ragged dot are taken to be of equal size."
