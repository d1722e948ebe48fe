"""Which bucket serves which sizes."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import count
from numbers import Integral
from typing import Any, TypeAlias

from jaxlib.mlir import ir

from systile.dynamic.work import Workload
from systile_dialect import extent as ex
from systile_dialect.errors import InputError
from systile_dialect.layout import round_up
from systile_dialect.signature import ranges_of, symbols_of

Rungs: TypeAlias = Sequence[int] | Mapping[str, Sequence[int]]
Widening: TypeAlias = Callable[[Mapping[str, int]], Mapping[str, int]]

_LANES = 128
# XLA takes as long to compile one op as to do some twenty times this many multiply-adds. Padding
# whose whole call costs less than that share of a compile is not worth a bucket of its own.
_CHEAP_WORK_PER_OP = 2_000_000


def default_rungs() -> Iterator[int]:
    """Powers of two up to a row of lanes, then whole rows, at most half as large again each."""
    yield from (2**power for power in range(8))
    for power in count(1):
        yield from (_LANES * 2**power, _LANES * 3 * 2 ** (power - 1))


def fine_rung(size: int, steps: int = 4) -> int:
    """The next size on a ladder with this many steps to each doubling, and none below 2.

    By default that is 1, 2, 4, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40 and so on.
    """
    step = max((1 << (size - 1).bit_length()) // (2 * steps), min(size, 2), 1)
    return max(round_up(size, step), 1)


def _rungs(name: str, sizes: Any) -> list[int]:
    listed = (
        [] if isinstance(sizes, str | Mapping) or not hasattr(sizes, "__iter__") else list(sizes)
    )
    if not listed or not all(isinstance(size, Integral) and int(size) > 0 for size in listed):
        raise InputError(f"{name} must be a list of positive sizes, not {sizes!r}")
    return sorted(set(map(int, listed)))


def own_rungs(buckets: Rungs | None, symbols: Sequence[str]) -> dict[str, list[int]]:
    """The user's ladder for each symbol that has one."""
    if buckets is None:
        return {}
    if not isinstance(buckets, Mapping):
        return dict.fromkeys(symbols, _rungs("buckets", buckets))
    if unknown := sorted(set(buckets) - set(symbols)):
        known = ", ".join(symbols) or "none"
        raise InputError(f"buckets names {unknown[0]!r}, but the symbols are: {known}")
    return {name: _rungs(f"buckets[{name!r}]", sizes) for name, sizes in buckets.items()}


def rung_for(own: Mapping[str, Sequence[int]], name: str, size: int) -> int:
    return next(rung for rung in own.get(name) or default_rungs() if rung >= size)


def require_covered(own: Mapping[str, Sequence[int]], sizes: Mapping[str, int]) -> None:
    for name, rungs in own.items():
        if sizes.get(name, 0) > rungs[-1]:
            raise InputError(
                f"{name} is {sizes[name]}, above the top bucket, {rungs[-1]}: add a larger one"
            )


class Ladder:
    """The buckets that the calls of one prepared function start in."""

    def __init__(
        self,
        function: ir.Operation,
        buckets: Rungs | None,
        derived: Collection[str] = (),
        sides: Collection[ex.Extent] = (),
    ) -> None:
        """The symbols in `derived` get no rungs. None of the `sides` is padded where it is 1."""
        self.sides = sides
        self.symbols = [name for name in symbols_of(function) if name not in derived]
        self._own = own_rungs(buckets, self.symbols)
        ranges = ranges_of(function)
        self.limits = {name: ranges.of(ex.symbol(name)) for name in self.symbols}
        self.has_own_rungs = bool(self._own)
        self.is_all_own = self._own.keys() == set(self.symbols)
        self.work = Workload(function)
        self._cheap = _CHEAP_WORK_PER_OP * self.work.ops

    def _rung(self, name: str, size: int) -> int:
        return int(min(rung_for(self._own, name, size), max(self.limits[name][1], 1)))

    def bucket(self, sizes: Mapping[str, int], widened: Widening = dict) -> dict[str, int]:
        """The bucket that a call with these sizes starts in.

        `widened` adds the room of the derived symbols to a bucket.
        """
        return self._on_rungs(sizes, widened) | self.pinned(sizes)

    def pinned(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """Those of the sizes that their bucket must not exceed, as they make a side 1."""
        names = ex.symbols(*(side for side in self.sides if ex.substitute(side, sizes) == 1))
        names = names if names.issubset(self.symbols) else set(self.symbols)
        return {name: max(sizes[name], 1) for name in names}

    def _on_rungs(self, sizes: Mapping[str, int], widened: Widening = dict) -> dict[str, int]:
        require_covered(self._own, sizes)
        bucket = {name: self._rung(name, sizes[name]) for name in self.symbols}
        # Small buckets merge for as long as a call stays cheap. Each further axis would multiply
        # the waste of the longest, so it gets a smaller allowance.
        for place, name in enumerate(sorted(bucket, key=lambda n: (-bucket[n], n))):
            allowed = self._cheap // 16 if place else self._cheap
            while name not in self._own and bucket[name] < min(_LANES, self.limits[name][1]):
                larger = bucket | {name: self._rung(name, bucket[name] + 1)}
                if ex.evaluate(self.work.arithmetic, widened(larger)) > allowed:
                    break
                bucket = larger
        return bucket

    def fine_bucket(
        self, sizes: Mapping[str, int], within: Mapping[str, int], steps: int = 4
    ) -> dict[str, int]:
        """The tightest bucket for these sizes, inside one that holds them. Own rungs stay."""
        return {
            name: most if name in self._own else min(fine_rung(sizes[name], steps), most)
            for name, most in within.items()
        }

    def within_limits(self, bucket: Mapping[str, int]) -> dict[str, int]:
        """The part of a bucket that the function's own symbols can reach."""
        return {name: int(min(bucket[name], max(self.limits[name][1], 1))) for name in self.symbols}

    def smallest(self) -> dict[str, int]:
        return self._on_rungs({name: max(int(low), 1) for name, (low, _) in self.limits.items()})
