"""Time and memory as figures that add up, over a line, a scope or a program."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

Bound = Literal["compute", "memory", "launch"]


class Cost(NamedTuple):
    """The time, work and bytes of some kernels and buffers. Every field can be summed."""

    seconds: float = 0
    padding_seconds: float = 0
    """The part of `seconds` that would go if nothing were padded."""
    compute_bound_seconds: float = 0
    memory_bound_seconds: float = 0
    launch_bound_seconds: float = 0
    launches: int = 0
    useful_macs: int = 0
    """Multiply-adds of the matrix units on real data, counting every pass."""
    padded_macs: int = 0
    flops: float = 0
    traffic_bytes: float = 0
    """To and from HBM, a prefetched operand included."""
    logical_bytes: int = 0
    padded_bytes: int = 0
    certain_bytes: int = 0
    """The part of `padded_bytes` that does not depend on XLA's choices."""

    @property
    def padding_bytes(self) -> int:
        return self.padded_bytes - self.logical_bytes

    @property
    def waste(self) -> float:
        """The share of the stored bytes that is padding."""
        return share(self.padding_bytes, self.padded_bytes)

    @property
    def utilisation(self) -> float | None:
        """The share of the matrix units' multiply-adds that is on real data, if they do any."""
        return self.useful_macs / self.padded_macs if self.padded_macs else None

    @property
    def seconds_by_bound(self) -> dict[Bound, float]:
        return {
            "compute": self.compute_bound_seconds,
            "memory": self.memory_bound_seconds,
            "launch": self.launch_bound_seconds,
        }

    @property
    def bound(self) -> Bound | None:
        """What limits the kernels that take most of the time."""
        times = self.seconds_by_bound
        return max(times, key=times.__getitem__) if self.seconds else None

    def times(self, count: int) -> Cost:
        return Cost._make(figure * count for figure in self)


def total(costs: Iterable[Cost]) -> Cost:
    return Cost._make(map(sum, zip(Cost(), *costs, strict=True)))


def share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
