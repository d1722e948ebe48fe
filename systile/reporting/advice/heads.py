"""Attention heads that are too narrow for the matrix unit."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from systile.reporting import units
from systile.reporting.advice.trial import Advice, Trial
from systile.reporting.costs.cost import share
from systile.reporting.estimate import NOTABLE, Estimate
from systile.text import plural
from systile_dialect.layout import Shape
from systile_dialect.products import Factors


def on_heads(estimate: Estimate) -> Iterator[Advice]:
    depth = estimate.target.matrix_unit.rows
    products = ((launch.work.multiplication, launch.site) for launch in estimate.launches)
    scoring = {p.factors: at for p, at in products if p and p.feeds_softmax and p.uses_matrix_unit}
    for factors, site in scoring.items():
        width, heads = prod(factors.k), factors.batch[-1] if factors.batch else 1
        # The fewest heads that keep the model's width and are no wider than the unit is deep.
        counts = (n for n in range(1, heads) if heads * width % n == 0)
        fewer = next((n for n in counts if heads * width <= n * depth), None)
        if fewer is None:
            continue
        wider = heads * width // fewer
        seconds, stored = _gain(estimate, factors, fewer, wider)
        if share(seconds, estimate.cost.seconds) >= NOTABLE:
            title = f"Use {plural(fewer, 'head')} of {wider}, not {heads} of {width}"
            detail = (
                f"Heads of {width} fill {units.percent(width / depth)} of the matrix unit's depth "
                f"of {depth}. Wider heads keep the model's width, and make fewer score matrices."
            )
            yield Advice("heads", title, detail, site, seconds, stored)


def _gain(estimate: Estimate, scores: Factors, fewer: int, wider: int) -> tuple[float, int]:
    """The time and bytes saved in attention's products and in the arrays of scores."""
    batch, width = scores.batch, prod(scores.k)
    axes = sorted(size for size in (*batch, *scores.m, *scores.n) if size > 1)
    # Queries as long as they are wide look like scores: then no array is taken to shrink.
    is_distinct = width not in (prod(scores.m), prod(scores.n))

    def reshape(shape: Shape) -> Shape:
        if not is_distinct or sorted(size for size in shape if size > 1) != axes:
            return shape
        at = shape.index(batch[-1])
        return (*shape[:at], fewer, *shape[at + 1 :])

    def refactor(factors: Factors) -> Factors:
        sides = [side for side in ("k", "n", "m") if getattr(factors, side) == scores.k]
        if factors.batch != batch or not sides:
            return factors
        return factors._replace(batch=(*batch[:-1], fewer), **{sides[0]: (wider,)})

    trial = Trial(estimate, lambda shape: shape == batch or reshape(shape) != shape)
    now, then = trial.cost, trial.cost_with(reshape, refactor)
    return now.seconds - then.seconds, max(now.padded_bytes - then.padded_bytes, 0)
