"""Decides, for one product, what to assume of the inputs and which strips to compute."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from itertools import groupby, product
from typing import NamedTuple

import numpy as np
from jaxlib.mlir import ir

from systile_dialect.attributes import dot_axes
from systile_dialect.dtypes import Array
from systile_dialect.layout import Shape, ceil_div
from systile_passes.sparsity.axes import axis_links, is_float, logical, shape_of
from systile_passes.sparsity.costs import CostModel, Strip
from systile_passes.sparsity.facts import Bounds, Facts
from systile_passes.sparsity.known import Known
from systile_passes.sparsity.labels import Labelling
from systile_passes.sparsity.regions import Cut, Region, gather_cone
from systile_passes.sparsity.windows import runs_of

# From no assumption to the strongest. The weaker the guard, the more inputs take the shortcut.
_BOUNDS = (None, math.inf, 2.0**40, 2.0**20, 2.0**11, 2.0**9, 2.0**7, 32.0, 16.0, 8.0, 4.0)
_MOST_SHARE = 0.8
# XLA compiles each fused kernel of each strip by itself. A bare product needs next to none.
_MOST_STRIPS, _MOST_BARE_STRIPS = 8, 128
_NEAR = 1.05
"""Fewer strips are preferred while they cost no more than this, against the best."""


class Shortcut(NamedTuple):
    region: Region
    bounds: Bounds
    strips: list[Strip]
    gain: float


@dataclass
class Planner:
    costs: CostModel
    tile: int
    known: Known = field(default_factory=Known)
    labelling: Labelling = field(default_factory=Labelling)

    def plan(self, op: ir.Operation, side: int) -> Shortcut | None:
        """The best way to leave out the zero tiles of one operand of a product, if any pays."""
        cone = gather_cone(op, side, self.known, self.tile)
        if cone is None or self._dense(cone.values()) < self.costs.least_gain:
            return None
        hopeful = self._facts(Region(cone, self.known, 0), [op.result], _BOUNDS[-1])
        live = next((each for each in hopeful.live_terms(op) if each.operand == side), None)
        if live is None or len(live.classes) == len(hopeful.of(op.operands[side]).ranges):
            return None
        axes, shape = dot_axes(op)[side], shape_of(op.operands[side])
        back = {axis: place for place, axis in axis_links(op)[side].items()}
        plans: list[Shortcut] = []
        for row, column in product(axes.free, axes.contracting):
            if live.labels.shape[column] > 1:
                region = Region(dict(cone), self.known, shape[column])
                region.add_output(Cut(op.result, {back[row]: "row", back[column]: "column"}))
                region.adopt_other_readers()
                height = self._step(shape, row, axes.free)
                tile = height, self._step(shape, column, axes.contracting)
                plans += self._plans(region, shape[row], tile) if region.can_be_cut else ()
        return max(plans, key=lambda plan: plan.gain, default=None)

    def _dense(self, ops: Iterable[ir.Operation]) -> float:
        return sum(map(self.costs.of, ops))

    def _step(self, shape: Shape, axis: int, group: list[int]) -> int:
        """Where several axes make the rows or the columns, the inner ones count towards a tile."""
        return max(self.tile // math.prod(shape[a] for a in group if a > axis), 1)

    def _facts(self, region: Region, outputs: list[ir.Value], bound: float | None) -> Facts:
        """The facts of a region, given that the inputs which lead to the zeros keep `bound`.

        An input that only meets the zeros need only be finite.
        """
        inputs = {logical(v): None for v in region.inputs if not self.known.is_fixed(v)}
        readers = [op for value, op in region.cone.items() if value not in outputs]
        leading = {logical(value) for op in readers for value in op.operands}
        bounds = {value: bound if value in leading else math.inf for value in inputs}
        tested = {v: most for v, most in bounds.items() if most is not None and is_float(v)}
        return Facts(self.known, self.labelling, region.cone.__contains__, tested)

    def _plans(self, region: Region, rows: int, tile: tuple[int, int]) -> Iterator[Shortcut]:
        outputs = [output.value for output in region.outputs]
        grid = ceil_div(rows, tile[0]), ceil_div(region.columns, tile[1])

        def live_tiles(facts: Facts) -> Array:
            each = (self._live_tiles(facts, visit, tile) for visit in region.sums.values())
            return reduce(np.logical_or, each, np.zeros(grid, bool))

        fewest = live_tiles(self._facts(region, outputs, _BOUNDS[-1]))
        most = _MOST_BARE_STRIPS if len(region.sums) == 1 else _MOST_STRIPS
        choices = (
            _strips(fewest, height, tile, (rows, region.columns))
            for height in {1, 2, 4, ceil_div(grid[0], most), ceil_div(2 * grid[0], most)}
        )
        kept = self._dense(region.cone[value] for value in region.escaping())
        priced = [(kept + self.costs.sparse(region, s), s) for s in choices if len(s) <= most]
        near_best = (each for each in priced if each[0] <= _NEAR * min(priced)[0])
        cost, strips = min(near_best, key=lambda each: len(each[1]))
        dense = self._dense(region.cone.values())
        if not fewest.all() and cost <= min(_MOST_SHARE * dense, dense - self.costs.least_gain):
            each = (self._facts(region, outputs, bound) for bound in _BOUNDS)
            weakest = next(facts for facts in each if not (live_tiles(facts) & ~fewest).any())
            yield Shortcut(region, weakest.bounds, strips, dense - cost)

    def _live_tiles(self, facts: Facts, visit: Cut, tile: tuple[int, int]) -> Array:
        op = visit.value.owner.operation
        links, row, column = axis_links(op), visit.axis("row"), visit.axis("column")
        for live in facts.live_terms(op):
            if row in (link := links[live.operand]) and row is not None and column is not None:
                axes = link[row], link[column]
                return self.labelling.tiles(live.labels, live.classes, axes, tile)
        return np.ones((1, 1), bool)


def _strips(live: Array, height: int, tile: tuple[int, int], size: tuple[int, int]) -> list[Strip]:
    """Strips of `height` tiles. Neighbours that have the same live tiles become one."""
    bands = np.logical_or.reduceat(live, np.arange(0, len(live), height))
    bands[:, 0] |= ~bands.any(1)  # One tile of zeros stands for them all.
    # A TPU computes a product with one row or column at another precision, so none is left alone.
    if size[1] % tile[1] == 1 and size[1] > 1:
        bands[:, -2] |= ~bands[:, :-1].any(1)
    if size[0] % (height * tile[0]) == 1:
        bands[-2:] = bands[-2:].any(0)
    strips, start = [], 0
    for _, same in groupby(bands, key=np.ndarray.tobytes):
        band, *others = same
        stop = min(start + (1 + len(others)) * height * tile[0], size[0])
        columns = runs_of(np.flatnonzero(band.repeat(tile[1])[: size[1]]))
        strips.append(Strip(((start, stop),), columns))
        start = stop
    return strips
