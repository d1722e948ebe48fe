"""Changes of shape that would pay. Each gain comes from costing the changed kernels again."""

from __future__ import annotations

from systile.reporting.advice.axes import on_axes
from systile.reporting.advice.heads import on_heads
from systile.reporting.advice.sizes import on_sizes
from systile.reporting.advice.trial import Advice
from systile.reporting.costs.cost import share
from systile.reporting.estimate import Estimate
from systile_dialect.collecting import grouped

__all__ = ["Advice", "advise"]

_RULES = (on_sizes, on_heads, on_axes)
_MOST_OF_A_KIND = 3


def advise(estimate: Estimate) -> list[Advice]:
    """The best few pieces of advice of each kind, the surest and largest gains first."""

    def worth(advice: Advice) -> tuple[float, float]:
        time = share(advice.seconds_saved, estimate.cost.seconds)
        room = share(advice.bytes_saved, estimate.cost.padded_bytes)
        return time + room, advice.bytes_at_risk + advice.bytes_reclaimed

    ranked = sorted((a for rule in _RULES for a in rule(estimate)), key=worth, reverse=True)
    by_kind = grouped(ranked, lambda advice: advice.kind)
    best = (advice for each in by_kind.values() for advice in each[:_MOST_OF_A_KIND])
    return sorted(best, key=worth, reverse=True)
