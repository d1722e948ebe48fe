"""The cycles that SCALE-Sim 3.0.0 spends waiting for memory, found by following it cycle by cycle.

Its model is not that of `Memory`. Each operand is fetched in one fixed order, round and round, and
the array reads only from the half of its buffer that is not being filled. Every partial sum goes
off chip. Each wait for a read is counted twice, which is kept here so that the figures agree.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import numpy as np

from systile.simulator.array import SystolicArray
from systile.simulator.folds import load_cycles, lone_cycles, real_sizes, split_into_blocks
from systile.simulator.kernel.compiling import compiled
from systile.simulator.scalesim.topology import Layer
from systile_dialect.dtypes import Array
from systile_dialect.layout import ceil_div

_MOST_ACCESSES = 200_000_000
"""The limit for one product. Following a larger one would take many gigabytes."""
_NOTHING = -1


class Links(NamedTuple):
    """The elements a cycle that each buffer can exchange with off-chip memory."""

    lhs: int
    rhs: int
    result: int


class _Operand(NamedTuple):
    """The addresses of an operand's elements, in the two orders in which they are met."""

    fetched: Array
    wanted: Array
    """By the fold across the array, the fold down it, the cycle within the fold and the lane."""


def _trips(array: SystolicArray, layer: Layer) -> tuple[int, int, int]:
    """The folds across the array, those down it, and the cycles of one."""
    sizes, (_, down, across, streamed) = layer.product._asdict(), array.flow
    period = lone_cycles(array, sizes[streamed])
    return ceil_div(sizes[across], array.cols), ceil_div(sizes[down], array.rows), period


def can_follow(array: SystolicArray, layer: Layer) -> bool:
    """Whether the layer is small enough to follow cycle by cycle."""
    trips, (_, m, n, k) = _trips(array, layer), layer.product
    # An image can be far larger than the part of it that a strided filter reads.
    stored = prod(sweep.stride for sweep in layer.sweeps or ()) * m * k + k * n
    return max(prod(trips) * max(array.rows, array.cols), stored) <= _MOST_ACCESSES


def waits(array: SystolicArray, links: Links, layer: Layer) -> tuple[int, int]:
    """The stall cycles and the elements moved, for one product of a layer."""
    sizes, (_, down, across, streamed) = layer.product._asdict(), array.flow
    trips, load = _trips(array, layer), load_cycles(array)
    period = trips[2]

    def arranged(addresses: Array, axes: str, wanted: str) -> Array:
        return (addresses if axes == wanted else addresses.T).astype(np.int32)

    fetches, durations, moved = [], [], 0
    _, _, n, k = layer.product
    matrices = (layer.input_addresses(), "mk"), (np.arange(k * n).reshape(k, n), "kn")
    for (addresses, axes), capacity, rate in zip(
        matrices, array.memory.capacities, links, strict=False
    ):
        if streamed not in axes:
            operand = _stationary(arranged(addresses, axes, down + across), array, period)
        elif down in axes:
            operand = _streamed(
                arranged(addresses, axes, streamed + down), array.rows, load, period
            )
        else:
            operand = _streamed(arranged(addresses, axes, streamed + across), array.cols, 0, period)
            operand = operand._replace(wanted=operand.wanted.swapaxes(0, 1))
        counts = np.zeros(trips, np.int32)
        half = int(capacity) // 2
        wanted = np.broadcast_to(operand.wanted, (*trips, operand.wanted.shape[-1]))
        _count_fetches(operand.fetched, wanted, int(capacity), counts)
        fetches.append(counts.ravel())
        durations.append(ceil_div(half, rate) + 1)
        moved += min(operand.fetched.size, half) + half * int(counts.sum())

    written = _written(array, sizes, trips).ravel()
    stalls = np.zeros(1, np.int64)
    capacity = int(array.memory.result_bytes)
    _add_up_waits(np.stack(fetches), np.array(durations), written, capacity, links.result, stalls)
    return int(stalls[0]), moved + int(written.sum())


def _skewed(rows: Array, delay: int, length: int) -> Array:
    """Each lane one cycle behind the lane before it, over `length` cycles."""
    *others, count, lanes = rows.shape
    skewed = np.full((*others, length, lanes), _NOTHING, np.int32)
    for lane in range(lanes):
        skewed[..., delay + lane : delay + lane + count, lane] = rows[..., lane]
    return skewed


def _streamed(matrix: Array, lanes: int, delay: int, period: int) -> _Operand:
    """An operand whose rows enter the array one after another. Its strips are folds down it."""
    (strips,) = split_into_blocks(matrix, len(matrix), lanes, _NOTHING)
    stacked = strips.reshape(-1, lanes)
    fetched = _skewed(stacked, 0, len(stacked) + lanes - 1)
    return _Operand(fetched[fetched != _NOTHING], _skewed(strips, delay, period)[None])


def _stationary(matrix: Array, array: SystolicArray, period: int) -> _Operand:
    """An operand of which a block is loaded at the start of each fold, its last row first."""
    blocks = split_into_blocks(matrix, array.rows, array.cols, _NOTHING)
    strips = blocks.swapaxes(0, 1)
    idle = [(0, 0), (0, 0), (0, period - array.rows), (0, 0)]
    wanted = np.pad(strips[:, :, ::-1], idle, constant_values=_NOTHING)
    return _Operand(strips[strips != _NOTHING], wanted)


def _written(array: SystolicArray, sizes: dict[str, int], trips: tuple[int, int, int]) -> Array:
    """How many sums leave the array in each cycle of each fold."""
    _, down, across, streamed = array.flow
    widths = real_sizes(sizes[across], array.cols)[:, None, None]
    if array.flow.holds_sums:
        heights = real_sizes(sizes[down], array.rows)[None, :, None]
        first = sizes["k"] - 1 + array.rows - heights
    else:
        heights, first = np.array(sizes[streamed]), np.array(2 * array.rows - 1)
    # The cells on one diagonal of a block of this height and width.
    diagonal = np.arange(trips[2]) - first
    count = np.minimum(diagonal, widths - 1) - np.maximum(diagonal - heights + 1, 0) + 1
    return np.broadcast_to(np.maximum(count, 0).astype(np.int32), trips)


@compiled
def _count_fetches(fetched: Array, wanted: Array, capacity: int, counts: Array) -> None:
    """Counts, for each cycle, how often the readable half of a buffer must move on."""
    line = -(-capacity // 100)
    lines = len(fetched) // line + 1
    readable = min(lines, -(-(capacity - capacity // 2) // line))
    step = min(lines - readable, -(-(capacity // 2) // line))
    # An address is readable if it is marked with the number of moves so far.
    marks, moves, start = np.full(fetched.max() + 1, -1, np.int64), -1, -step
    for cycle in np.ndindex(counts.shape):
        for address in wanted[cycle]:
            while address != _NOTHING and (moves < 0 or marks[address] != moves):
                moves, start = moves + 1, (start + step) % lines
                counts[cycle] += moves > 0
                for number in range(start, start + readable):
                    first = number % lines * line
                    marks[fetched[first : first + line]] = moves


@compiled
def _add_up_waits(
    fetches: Array, durations: Array, written: Array, capacity: int, rate: int, stalls: Array
) -> None:
    """Each cycle is held up by the slowest of the two reads and the write."""
    arrival = np.full(2, -1, np.int64)
    free, drained_at, half = capacity, 0, capacity // 2
    # Sums leave in lines of `rate`. A line that is cut short holds the rest as gaps.
    filled, gaps, oldest = 0, [0], 1
    for cycle in range(len(written)):
        start = cycle + stalls[0]
        longest = 0
        for side in range(2):
            wait = 0
            for _ in range(fetches[side, cycle]):
                arrival[side] += durations[side]
                late = arrival[side] - (start + 1 + wait)
                wait += 2 * late if late > 0 else late
            longest = max(longest, wait)
        now = start
        for _ in range(written[cycle]):
            free, filled = free - 1, (filled + 1) % rate
            if not filled:
                gaps.append(0)
            if now < drained_at:
                now = now if free > 0 else drained_at
            elif free < capacity - half:
                if filled:
                    gaps.append(rate - filled)
                count = min(-(-half // rate), len(gaps) - oldest)
                filled, oldest, drained_at = 0, oldest + count, now + count - 1
                free += count * rate - gaps[oldest - 1]
        stalls[0] += max(longest, now - start)
