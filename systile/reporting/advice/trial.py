"""A piece of advice, and the means to compute its gain."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from systile.reporting import units
from systile.reporting.costs.cost import Cost, total
from systile.reporting.costs.demand import usage_of
from systile.reporting.costs.work import Access, Multiplication, Operand, Work
from systile.reporting.dataflow.sites import Site
from systile.reporting.estimate import Buffer, Estimate, Launch
from systile_dialect.layout import Shape
from systile_dialect.products import Factors

Reshape = Callable[[Shape], Shape]


class Advice(NamedTuple):
    kind: str
    title: str
    detail: str
    site: Site
    seconds_saved: float = 0
    bytes_saved: int = 0
    bytes_reclaimed: int = 0
    """Padding that would hold real data."""
    bytes_at_risk: int = 0
    """Saved only if XLA keeps the axes as they are written."""

    @property
    def gain(self) -> str:
        saved = [units.duration(self.seconds_saved)] if self.seconds_saved >= 1e-9 else []
        if self.bytes_saved > 0:
            saved.append(units.size(self.bytes_saved))
        gains = [" and ".join(saved)] if saved else []
        if self.bytes_at_risk:
            gains.append(f"{units.size(self.bytes_at_risk)} if XLA keeps this order")
        if gains:
            return f"saves {', or '.join(gains)}"
        return f"puts {units.size(self.bytes_reclaimed)} of padding to use"


class Trial:
    """The kernels and buffers that a change touches, to be costed again in other shapes."""

    def __init__(self, estimate: Estimate, touches: Callable[[Shape], bool]) -> None:
        self._target = estimate.target
        launches = [each for each in estimate.launches if any(map(touches, shapes_in(each.work)))]
        buffers = [buffer for buffer in estimate.buffers if touches(buffer.layout.shape)]
        self._works: Counter[Work] = Counter()
        for launch in launches:
            self._works[launch.work] += launch.trips
        self._arrays = Counter(Access.to(buffer.tensor) for buffer in buffers)
        items: list[Launch | Buffer] = [*launches, *buffers]
        self.cost = total(item.cost for item in items)
        self.site = max(items, key=lambda item: estimate.waste_share(item.cost)).site

    def cost_with(self, reshape: Reshape, refactor: Callable[[Factors], Factors]) -> Cost:
        """Their cost once `reshape` has changed each shape, and `refactor` each product."""

        def reshaped(access: Access) -> Access:
            return access._replace(shape=reshape(access.shape))

        def changed(product: Multiplication) -> Multiplication:
            operands = (Operand(stored and reshaped(stored), k) for stored, k in product.operands)
            return product._replace(factors=refactor(product.factors), operands=tuple(operands))

        costs = []
        for work, trips in self._works.items():
            trial = work._replace(
                reads=tuple(map(reshaped, work.reads)),
                writes=tuple(map(reshaped, work.writes)),
                domain=reshape(work.domain),
                multiplication=work.multiplication and changed(work.multiplication),
            )
            costs.append(usage_of(trial, self._target).cost.times(trips))
        for array, count in self._arrays.items():
            layout = reshaped(array).layout(self._target)
            sizes = Cost(logical_bytes=layout.logical_bytes, padded_bytes=layout.padded_bytes)
            costs.append(sizes.times(count))
        return total(costs)


def shapes_in(work: Work) -> Iterable[Shape]:
    factors = work.multiplication.factors if work.multiplication else ()
    return (*(access.shape for access in (*work.reads, *work.writes)), work.domain, *factors)
