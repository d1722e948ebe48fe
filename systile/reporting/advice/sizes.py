"""A dimension that could shrink a little and save a tile, or grow into its padding.

Every axis of one size is taken to be the same dimension of the model.
"""

from __future__ import annotations

from collections.abc import Iterator

from systile.reporting import units
from systile.reporting.advice.ties import Ties
from systile.reporting.advice.trial import Advice, Trial, shapes_in
from systile.reporting.costs.cost import Cost, share
from systile.reporting.estimate import NOTABLE, Estimate
from systile_dialect.layout import Shape, round_up
from systile_dialect.products import Factors

_MOST_TO_CUT = 1 / 8
_LEAST_TO_GROW_FOR = 0.1  # The share of the program that a dimension must touch.
_NEGLIGIBLE = 0.002


def on_sizes(estimate: Estimate) -> Iterator[Advice]:
    target = estimate.target
    steps = sorted({*target.tile, target.matrix_unit.rows, target.matrix_unit.cols}, reverse=True)
    works = {launch.work for launch in estimate.launches}
    sizes = {size for work in works for shape in shapes_in(work) for size in shape}
    ties = Ties(estimate.schedule.graph.main)
    for size in sorted(sizes - ties.spatial - {0, 1}):
        if uneven := [step for step in steps if size % step]:
            dimension = _Dimension(estimate, size, ties.multiples[size])
            # More trips of a loop are never free.
            rules = (
                [dimension.shrunk] if size in ties.trips else [dimension.shrunk, dimension.grown]
            )
            for rule in rules:
                if advice := next(filter(None, map(rule, uneven)), None):
                    yield advice


class _Dimension:
    def __init__(self, estimate: Estimate, size: int, multiples: set[int]) -> None:
        self._size, self._whole, self._lanes = size, estimate.cost, estimate.target.tile[1]
        self._scaling = {size, *multiples}
        self._trial = Trial(estimate, lambda shape: not self._scaling.isdisjoint(shape))

    def shrunk(self, step: int) -> Advice | None:
        """Advice to round the size down to a multiple of `step`, if a small cut saves much."""
        size, whole, now = self._size, self._whole, self._trial.cost
        smaller = size - size % step
        if (cut := 1 - smaller / size) > _MOST_TO_CUT:
            return None
        then = self._cost_at(smaller)
        seconds, stored = now.seconds - then.seconds, now.padded_bytes - then.padded_bytes
        # Any smaller model is cheaper, so only the padding saved makes a cut worth advising.
        time = min(now.padding_seconds - then.padding_seconds, seconds)
        room = min(now.padding_bytes - then.padding_bytes, stored)
        if max(share(time, whole.seconds), share(room, whole.padded_bytes)) < NOTABLE:
            return None
        detail = (
            f"{size} spills {size - smaller} past a multiple of {step}, "
            f"so {units.percent(cut)} less saves a whole tile."
        )
        title = f"Shrink {size} to {smaller}"
        return Advice("shrink", title, detail, self._trial.site, max(seconds, 0), max(stored, 0))

    def grown(self, step: int) -> Advice | None:
        """Advice to round the size up to a multiple of `step`, if that costs next to nothing."""
        size, whole, now = self._size, self._whole, self._trial.cost
        larger = round_up(size, step)
        growth = larger / size - 1
        reach = max(share(now.seconds, whole.seconds), share(now.padded_bytes, whole.padded_bytes))
        if reach < _LEAST_TO_GROW_FOR or (growth < NOTABLE and step < self._lanes):
            return None
        then = self._cost_at(larger)
        ratios = share(then.seconds, now.seconds), share(then.padded_bytes, now.padded_bytes)
        dearer = max(*ratios, 1) - 1
        reclaimed = now.padding_bytes - then.padding_bytes
        if reclaimed <= 0 or dearer > max(min(NOTABLE, growth / 4), _NEGLIGIBLE):
            return None
        detail = (
            f"Rounding it up to a multiple of {step} gives {units.percent(growth)} more, "
            f"for {units.percent(dearer)} more time or memory."
        )
        title = f"Grow {size} to {larger} for free"
        return Advice("grow", title, detail, self._trial.site, bytes_reclaimed=reclaimed)

    def _cost_at(self, new: int) -> Cost:
        def resize(shape: Shape) -> Shape:
            return tuple(n // self._size * new if n in self._scaling else n for n in shape)

        return self._trial.cost_with(resize, lambda factors: Factors(*map(resize, factors)))
