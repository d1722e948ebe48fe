"""A picture of the register-level model at work: one panel a cycle."""

from pathlib import Path

import numpy as np

from systile.simulator.array import SystolicArray
from systile.simulator.cells import Frame
from systile_dialect.errors import InputError
from systile_dialect.layout import ceil_div

_CELL, _GAP, _TOP, _WIDTH = 22, 20, 76, 780
_MOST_CELLS = 100_000


def wavefront_svg(array: SystolicArray, m: int, n: int, k: int) -> str:
    """[m, k] x [k, n] crossing the array's first unit."""
    import jinja2

    drawn = array.cycles(m, n, k) * array.units * array.rows * array.cols
    if drawn > _MOST_CELLS:
        raise InputError(
            f"a picture of this product on a {array} has {drawn:,} cells, "
            f"and the limit is {_MOST_CELLS:,}: draw a smaller array and product"
        )
    frames = array.trace(np.ones((m, k)), np.ones((k, n))).frames
    across, down = (size * _CELL + _GAP for size in (array.cols, array.rows))
    per_line = max((_WIDTH - _GAP) // across, 1)
    legend = {
        "useful": f"multiply-add, by {array.flow.streamed}",
        "padding": "multiply-add on padding",
        "idle": "idle",
    }
    if not array.flow.holds_sums:
        legend = {"loading": f"{array.flow.stationary}s on their way in"} | legend
    source = Path(__file__).with_suffix(".svg.jinja").read_text("utf-8")
    return (
        jinja2.Environment(autoescape=True, trim_blocks=True)
        .from_string(source)
        .render(
            title=f"[{m}, {k}] x [{k}, {n}] on a {array}: {len(frames)} cycles",
            legend=legend,
            panels=[
                (_GAP + cycle % per_line * across, _TOP + cycle // per_line * down, _cells(frame))
                for cycle, frame in enumerate(frames)
            ],
            width=max(_WIDTH, _GAP + across),
            height=_TOP + ceil_div(len(frames), per_line) * down,
            margin=_GAP,
            cell=_CELL,
        )
    )


def _cells(frame: Frame) -> list[tuple[int, int, str, int]]:
    states = [frame.useful, frame.step >= 0, frame.loading]
    kinds = np.select(states, ["useful", "padding", "loading"], "idle")
    return [
        (row, col, str(kind), int(frame.step[row, col]))
        for (row, col), kind in np.ndenumerate(kinds)
    ]
