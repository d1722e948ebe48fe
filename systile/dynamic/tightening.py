"""Tighter buckets, each compiled once the padding that it would have saved has paid for it.

Only counts go into a decision, so a run repeats bit for bit, and all hosts decide alike.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import inf, prod

import numpy as np

from systile.dynamic.ladder import Ladder
from systile_dialect.extent import evaluate

Sizes = Mapping[str, int]

# A process that has run for a while tends to go on, so half of a compile's cost is enough.
_SHARE_TO_PAY = 0.5
# What a bucket costs even where it fits: a fixed part for the padded call, and the masks.
_PADDED_CALL, _MASKS = 6_000_000, 0.03
_MOST_TIGHTENINGS = 64
_MOST_ADVANCES, _STEPS_OF_AN_ADVANCE = 3, 16
_MOST_CANDIDATES = 1024
_MOST_TABS = 4096
# A warm-up adds a bucket where that makes a call this much cheaper. It asks for a larger share if
# there would be too many.
_WORTH_A_SHARE, _WORTH_AT_LEAST = (0.1, 0.25, 0.5, 1, 2), 20_000_000
_MOST_FINE_BUCKETS = 32
_LIKELY_TRIPS = 16


@dataclass(eq=False)
class Tab:
    """The ledger's account of the calls of one shape: where they run, and what each wastes."""

    ledger: Ledger
    sizes: Sizes
    bucket: Sizes | None
    """Where they run now. None once the shape is to be compiled exactly."""
    pinned: Sizes
    """What any bucket of theirs must have."""
    calls: int = 0
    waste: float = 0
    """What padding adds to the cost of each call, in multiply-adds."""
    trips: float = 1
    samples: int = 0

    @property
    def wants_trips(self) -> bool:
        """Whether to read how often the loops ran in the latest call, which waits for it."""
        return self.ledger.counts_trips and self.calls >> self.samples > 0

    def is_settled(self) -> bool:
        """Whether the next call needs nothing of the ledger but to be charged."""
        ledger = self.ledger
        if ledger.advances and self.calls == 1:
            return False
        return ledger.credit >= 0 and not (ledger.counts_trips and (self.calls + 1) >> self.samples)

    def charge(self) -> None:
        """Counts a call."""
        self.calls += 1
        self.ledger.credit -= self.waste


def _holding(buckets: Sequence[Sizes], tab: Tab) -> list[Sizes]:
    roomy = (each for each in buckets if all(n <= each[name] for name, n in tab.sizes.items()))
    return [each for each in roomy if tab.pinned.items() <= each.items()]


class Ledger:
    """Keeps the waste of one `?` program, and the buckets that it has paid for."""

    def __init__(self, ladder: Ladder) -> None:
        self._ladder = ladder
        self._tabs: dict[tuple[int, ...], Tab] = {}
        self._tight: list[Sizes] = []
        self._tightenings = 0
        self.advances = _MOST_ADVANCES if ladder.work.maps_rows else 0
        self._price = _SHARE_TO_PAY * ladder.work.compile
        self.credit = self._price
        """How much more can be wasted before some tighter bucket may have paid for itself."""
        self.counts_trips = ladder.work.has_loops
        self._costs = cache(lambda sizes: ladder.work.at(dict(sizes)))
        if ladder.is_all_own:
            self.fix()

    def fix(self) -> None:
        """Closes the ledger: from now on, nothing is compiled only for the sake of speed."""
        self.credit, self.counts_trips = inf, False

    def tab(self, sizes: Sizes, bucket: Sizes) -> Tab:
        """The tab for these sizes, opened if it is new. `bucket` is their bucket on the ladder."""
        sizes = {name: sizes[name] for name in bucket}
        if tab := self._tabs.get(key := tuple(sizes.values())):
            return tab
        tab = Tab(self, sizes, bucket, self._ladder.pinned(sizes))
        self._settle(tab)
        if len(self._tabs) < _MOST_TABS:
            self._tabs[key] = tab
            if len(self._tabs) == 1:
                self._advance(tab)
        return tab

    def _advance(self, tab: Tab) -> bool:
        """Gives a ragged batch a close fit before it has paid, as saving padding is its point.

        That is for the first batch, and for a few that come twice.
        """
        if not self.advances or self.credit == inf or tab.bucket is None:
            return False
        close = self._ladder.fine_bucket(tab.sizes, tab.bucket, _STEPS_OF_AN_ADVANCE)
        saved = self._cost(tab.bucket, tab) - self._cost(close, tab)
        if is_worth_it := saved > max(_WORTH_A_SHARE[0] * self._cost(close, tab), _WORTH_AT_LEAST):
            self.advances -= 1
            self._add(close)
        return is_worth_it

    def note_trips(self, tab: Tab, trips: float) -> None:
        """Takes in how often the loops ran in one call."""
        before = tab.waste
        tab.samples += 1
        tab.trips += (trips - tab.trips) / tab.samples
        self._settle(tab)
        self.credit -= (tab.waste - before) * tab.calls

    def is_worth_fine_buckets(self, tab: Tab) -> bool:
        """Whether calls up to this size cost enough for a warm-up to look at the fine ladder."""
        is_open = self.credit < inf
        return is_open and tab.bucket is not None and self._cost(tab.bucket) > _WORTH_AT_LEAST

    def add_fine_buckets(self, tabs: Sequence[Tab]) -> None:
        """For a warm-up: keeps each of these shapes, the largest first, near its own cost."""
        for share in _WORTH_A_SHARE:
            added: list[Sizes] = []
            for tab in tabs:
                if tab.bucket is not None:
                    fine = self._ladder.fine_bucket(tab.sizes, tab.bucket)
                    now = min(map(self._cost, (tab.bucket, *_holding(added, tab))))
                    if now - self._cost(fine) > max(share * self._cost(fine), _WORTH_AT_LEAST):
                        added.append(fine)
            if len(added) <= _MOST_FINE_BUCKETS:
                break
        for bucket in added[:_MOST_FINE_BUCKETS]:
            self._add(bucket)

    def _cost(self, sizes: Sizes, tab: Tab | None = None) -> float:
        """The cost of a call. With no tab to show how often the loops run, that is guessed."""
        once, each_trip = self._costs(tuple(sizes.items()))
        return once + (tab.trips if tab else _LIKELY_TRIPS) * each_trip

    def _settle(self, tab: Tab) -> None:
        """Moves a tab to the cheapest bucket that holds it, and works out its waste there."""
        tab.waste = 0
        if tab.bucket is not None:
            holding = _holding(self._tight, tab)
            tab.bucket = min((tab.bucket, *holding), key=lambda bucket: self._cost(bucket, tab))
            padded = (1 + _MASKS) * self._cost(tab.bucket, tab) + _PADDED_CALL
            padded += evaluate(self._ladder.work.detours, tab.bucket)
            tab.waste = max(padded - self._cost(tab.sizes, tab), 0)

    def _add(self, bucket: Sizes) -> None:
        self._tight.append(bucket)
        for tab in self._tabs.values():
            self._settle(tab)

    def review(self, calling: Tab) -> bool:
        """Adds the bucket, or the exact shape, that would have saved most, if it has paid."""
        if calling.calls == 1 and self._advance(calling):
            return True
        if self.credit >= 0:
            return False
        tabs = [tab for tab in self._tabs.values() if tab.bucket is not None]
        if not tabs or self._tightenings == _MOST_TIGHTENINGS:
            self.fix()
            return False
        bucket, saved = self._best_bucket(tabs)
        hottest = max(tabs, key=lambda tab: tab.calls * tab.waste)
        saved_exactly = 0 if self._ladder.has_own_rungs else hottest.calls * hottest.waste
        if max(saved, saved_exactly) < self._price:
            # No saving grows faster than all the waste does.
            self.credit = max(self._price - max(saved, saved_exactly), self._price / 16)
            return False
        if saved_exactly >= saved:
            hottest.bucket, hottest.waste = None, 0
        else:
            self._add(bucket)
        self._tightenings += 1
        self.credit = self._price / 16
        return True

    def _best_bucket(self, tabs: list[Tab]) -> tuple[Sizes, float]:
        """The bucket on the fine ladder that would have saved these calls most, and how much."""
        names = list(tabs[0].sizes)
        buckets = [tab.bucket or {} for tab in tabs]
        fine = map(self._ladder.fine_bucket, (tab.sizes for tab in tabs), buckets)
        needed = [tuple(bucket[name] for name in names) for bucket in fine]
        rungs = [sorted(set(column)) for column in zip(*needed, strict=True)]
        is_few = prod(map(len, rungs)) <= _MOST_CANDIDATES
        candidates = list(product(*rungs)) if is_few else sorted(set(needed))[:_MOST_CANDIDATES]
        costs = np.array([self._costs(tuple(zip(names, c, strict=True))) for c in candidates], "d")
        calls, trips = np.array([(tab.calls, tab.trips) for tab in tabs]).T
        now = np.array(list(map(self._cost, buckets, tabs)))
        holds = (np.array(needed) <= np.array(candidates)[:, None]).all(axis=-1)
        gains = np.maximum(now - costs[:, :1] - costs[:, 1:] * trips, 0)
        savings = (holds * gains * calls).sum(axis=1)
        best = int(savings.argmax())
        return dict(zip(names, candidates[best], strict=True)), float(savings[best])
