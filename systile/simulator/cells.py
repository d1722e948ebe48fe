"""The register-level model: values move from cell to cell, one step a cycle.

Nothing here knows a formula for time. A controller starts each fold when the cells allow it, and
the cycles are those that pass until the last sum has left.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from systile.simulator.folds import fold, live_folds, split_into_blocks
from systile_dialect.dtypes import Array, DType
from systile_dialect.products import Product

if TYPE_CHECKING:
    from systile.simulator.array import SystolicArray


class Frame(NamedTuple):
    """The first unit's cells in one cycle."""

    step: Array
    """Which step of the stream each cell works on, or -1 where it is idle."""
    useful: Array
    """Whether that work is on real values, and not on padding."""
    loading: Array
    """Whether a stationary value is passing through on its way down."""


@dataclass
class CellHistory:
    """What the cells computed, and what was seen to happen."""

    result: Array
    cycles: int = 0
    useful_macs: int = 0
    padding_macs: int = 0
    block_loads: int = 0
    lhs_reads: int = 0
    rhs_reads: int = 0
    frames: list[Frame] = field(default_factory=list, repr=False)


class _Fold(NamedTuple):
    west: Array
    """[step, row]: what enters from the left."""
    north: Array
    """[row or step, column]: what enters from the top."""
    sums: Array
    """Where the results go."""


def trace(array: SystolicArray, x: Array, w: Array, summed: DType, skip_zeros: bool) -> CellHistory:
    """Steps [m, k] x [k, n] through the array."""
    (m, k), n = x.shape, w.shape[1]
    seen = CellHistory(np.zeros((m, n), summed))
    if 0 in (m, n, k):
        return seen
    folds = fold(array, Product(1, m, n, k))
    tm, tn, tk = (folds.extents[axis] for axis in "mnk")
    xs, ws = _blocks(x, summed, tm, tk), _blocks(w, summed, tk, tn)
    live = live_folds(folds, x, w) | (not skip_zeros)
    sums = np.zeros((*live.shape, tm, tn), summed)

    def oriented(i: int, j: int, p: int) -> _Fold:
        lhs, rhs, out = xs[i, p], ws[p, j], sums[i, j, p]
        sides = {"ws": (lhs, rhs, out), "os": (lhs.T, rhs, out), "is": (rhs.T, lhs.T, out.T)}
        return _Fold(*sides[array.dataflow])

    jobs = [
        [oriented(i, j, p) for p in np.flatnonzero(live[i, j]).tolist()]
        for i, j in product(*map(range, live.shape[:2]))
    ]
    if array.split_k:
        jobs = [[one] for job in jobs for one in job]
    with np.errstate(all="ignore"):
        for number in range(array.units):
            queue = [one for job in jobs[number :: array.units] for one in job]
            frames = list(_Unit(array, xs.dtype, seen).run(queue))
            seen.cycles = max(seen.cycles, len(frames))
            seen.frames = frames if number == 0 else seen.frames
        # The accumulators under the array add the blocks' sums in order.
        for block in np.moveaxis(sums, 2, 0):
            seen.result += np.block([list(row) for row in block])[:m, :n]
    return seen


def _blocks(matrix: Array, summed: DType, height: int, width: int) -> Array:
    """The matrix as blocks of tokens. A token is a value and the control bits that go with it."""
    token = [("value", summed), ("real", bool), ("valid", bool), ("fold", int), ("index", int)]
    tokens = np.zeros(matrix.shape, token)
    tokens["value"], tokens["real"] = matrix.astype(summed), True
    return split_into_blocks(tokens, height, width)


class _Wire:
    """A register in every cell, passed on along axis 1 each cycle.

    Lane i is fed through i more registers, which skews what enters.
    """

    def __init__(self, lanes: int, length: int, token: DType) -> None:
        self.skew = np.zeros((lanes, lanes), token)
        self.cells = np.zeros((lanes, length), token)
        self.waiting: deque[Array] = deque()

    def feed(self, lines: Array, number: int) -> None:
        lines = lines.copy()
        lines["valid"], lines["fold"], lines["index"] = True, number, np.arange(len(lines))[:, None]
        self.waiting.extend(lines)

    def advance(self) -> int:
        """Moves every token on by one register. Returns how many real values entered."""
        self.skew[:, 1:] = self.skew[:, :-1]
        self.skew[:, 0] = self.waiting.popleft() if self.waiting else 0
        self.cells[:, 1:] = self.cells[:, :-1]
        self.cells[:, 0] = self.skew.diagonal()
        return int(self.skew["real"][:, 0].sum())


class _Unit:
    """One array and its controller."""

    def __init__(self, array: SystolicArray, token: DType, seen: CellHistory) -> None:
        self.array, self.seen = array, seen
        self.holds_sums = array.flow.holds_sums
        shape = array.rows, array.cols
        self.east, self.south = _Wire(*shape, token), _Wire(*shape[::-1], token)
        self.shadow, self.held = np.zeros(shape, token), np.zeros(shape, token)
        self.sums = np.zeros(shape, token["value"])
        self.unfinished = 0

    def run(self, folds: list[_Fold]) -> Iterator[Frame]:
        loaded = started = since_start = 0
        while started < len(folds) or self.unfinished:
            is_free = self.array.double_buffered or not self.unfinished
            if started < len(folds) and is_free and not (self.east.waiting or self.south.waiting):
                # A column's way out must be clear of the last fold's sums before the next come.
                is_clear = not self.unfinished or since_start >= self.array.rows
                if is_clear if self.holds_sums else loaded > started:
                    self.start(folds[started], started)
                    started, since_start = started + 1, 0
            # The shadow registers are free behind the first row of the fold that has started.
            is_free = self.array.double_buffered or not self.unfinished
            if not self.holds_sums and is_free and loaded == started < len(folds):
                self.south.feed(folds[loaded].north, loaded)
                loaded += 1
            since_start += 1
            yield self.tick(folds)

    def start(self, one: _Fold, number: int) -> None:
        self.east.feed(one.west, number)
        if self.holds_sums:
            self.south.feed(one.north, number)
        self.unfinished += one.sums.size
        self.seen.block_loads += 1

    def tick(self, folds: list[_Fold]) -> Frame:
        reads = self.east.advance(), self.south.advance()
        lhs_reads, rhs_reads = reads[::-1] if self.array.dataflow == "is" else reads
        self.seen.lhs_reads += lhs_reads
        self.seen.rhs_reads += rhs_reads

        west, north = self.east.cells, self.south.cells.T
        busy, first = west["valid"], west["valid"] & (west["index"] == 0)
        rows = np.arange(self.array.rows)[:, None]
        if self.holds_sums:
            self.sums[first] = 0
            factor, done = north, busy & (west["index"] == len(folds[0].west) - 1)
        else:
            np.copyto(self.held, self.shadow, where=first)
            np.copyto(self.shadow, north, where=north["valid"] & (north["index"] == rows))
            self.sums[1:], self.sums[0] = self.sums[:-1].copy(), 0
            factor, done = self.held, busy & (rows == self.array.rows - 1)
        self.sums += np.where(busy, west["value"] * factor["value"], 0)

        for row, col in np.argwhere(done):
            token = west[row, col]
            line = row if self.holds_sums else token["index"]
            folds[token["fold"]].sums[line, col] = self.sums[row, col]
            self.unfinished -= 1
        useful = busy & west["real"] & factor["real"]
        self.seen.useful_macs += int(useful.sum())
        self.seen.padding_macs += int((busy & ~useful).sum())
        loading = north["valid"] & (north["index"] >= rows) & (not self.holds_sums)
        return Frame(np.where(busy, west["index"], -1), useful, loading)
