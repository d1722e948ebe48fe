"""Finite buffers and bandwidth: the traffic that they cause, and the cycles spent waiting."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from math import ceil, inf, prod
from numbers import Real

from systile.simulator.folds import OPERAND_AXES, Folds
from systile_dialect.errors import InputError
from systile_dialect.hardware import require_positive
from systile_dialect.layout import ceil_div
from systile_dialect.target import Target


@dataclass(frozen=True)
class Memory:
    """Three on-chip buffers and the link that fills them. By default nothing is finite."""

    bytes_per_cycle: float = inf
    lhs_bytes: float = inf
    rhs_bytes: float = inf
    result_bytes: float = inf
    prefetch: int = 1
    """How many blocks ahead of the array the link may run. At 0 they take turns."""
    latency: int = 0
    """Cycles from a request to its first byte."""
    shared_link: bool = True
    """If false, each buffer has a link of `bytes_per_cycle` to itself."""

    def __post_init__(self) -> None:
        require_positive(
            self, "bytes_per_cycle", "lhs_bytes", "rhs_bytes", "result_bytes", kind=Real
        )
        for name in ("prefetch", "latency"):
            if not isinstance(value := getattr(self, name), int) or value < 0:
                raise InputError(f"Memory.{name} must be a whole number from 0, but is {value!r}")

    @classmethod
    def for_target(cls, target: Target) -> Memory:
        """The target's bandwidth, and a third of its on-chip memory for each buffer."""
        figures = target.figures
        third = (figures.vmem_bytes or inf) / 3
        rate = (figures.hbm_bytes_per_second or inf) / target.matrix_unit.clock_hz
        return cls(rate, third, third, third)

    @property
    def capacities(self) -> tuple[float, float, float]:
        return self.lhs_bytes, self.rhs_bytes, self.result_bytes


def traffic(folds: Folds, order: str, axes: str, bits: int, capacity: float) -> tuple[int, int]:
    """The bytes of the operand with these `axes` that cross the link, and those kept for reuse.

    An operand is needed again on each trip of the loop over the axis that it lacks. It crosses the
    link only once if its buffer holds all that one such trip touches, in this loop `order`.
    """
    (lacking,) = set("mnk") - set(axes)
    inner = order[order.index(lacking) :]
    touched = (
        folds.sizes[axis] if axis in inner else min(folds.extents[axis], folds.sizes[axis])
        for axis in axes
    )
    kept = ceil_div(prod(touched) * bits, 8)
    whole = ceil_div(prod(folds.sizes[axis] for axis in axes) * bits, 8)
    trips = folds.trips[lacking]
    if trips == 1 or kept <= capacity:
        return whole, kept if trips > 1 else 0
    # Partial sums that do not fit go out and come back.
    return whole * (2 * trips - 1 if axes == OPERAND_AXES[2] else trips), 0


def stall_cycles(memory: Memory, busy: int, steps: int, moved: list[int], prefetch: int) -> int:
    """The wait when `busy` cycles of work and the `moved` bytes are spread over equal `steps`.

    A step starts when its bytes have arrived and the step before has ended. The link serves one
    step at a time, and is asked for step i once step i - prefetch - 1 has freed its space.
    """
    work, transfer = Fraction(busy, steps), Fraction(0)
    if memory.bytes_per_cycle != inf:
        load = sum(moved) if memory.shared_link else max(moved)
        transfer = Fraction(load, steps) / Fraction(float(memory.bytes_per_cycle))
    fetch, pace = memory.latency + transfer, max(work, transfer)
    # The longest chain of waits either never waits for space, or does so as often as it can.
    waits, rest = divmod(steps - 1, prefetch + 1)
    last_start = fetch + max((steps - 1) * pace, waits * (work + fetch) + rest * pace)
    return ceil(last_start - (steps - 1) * work)
