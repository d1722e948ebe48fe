"""Closed-form counts: what a product costs, from its shape alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from systile.simulator.folds import OPERAND_AXES, Folds, fold, lone_cycles, real_sizes
from systile.simulator.memory import stall_cycles, traffic
from systile_dialect.dtypes import Array
from systile_dialect.layout import ceil_div
from systile_dialect.products import Product

if TYPE_CHECKING:
    from systile.simulator.array import SystolicArray


class Elements(NamedTuple):
    """What a product's element types mean to the array. The default is a byte everywhere."""

    lhs_bits: int = 8
    rhs_bits: int = 8
    result_bits: int = 8
    passes: int = 1
    """How often the product goes through the array."""
    per_cell: int = 1
    """Multiply-adds that one cell does in a cycle."""


@dataclass(frozen=True)
class Counts:
    """The cycles, work and traffic of some products, over all their passes.

    Adding two gives the counts of one after the other.
    """

    cycles: int = 0
    """Without stalls."""
    stall_cycles: int = 0
    """Spent waiting for memory, on top of `cycles`."""
    useful_macs: int = 0
    padding_macs: int = 0
    """Multiply-adds on the zeros that fill a fold."""
    peak_macs: int = 0
    """What the cells could have done in `cycles`."""
    block_loads: int = 0
    """Folds that ran: each puts one block in place."""
    skipped_tiles: int = 0
    """Folds that did not run."""
    lhs_reads: int = 0
    """Elements from the buffer into the array."""
    rhs_reads: int = 0
    result_writes: int = 0
    bytes_moved: int = 0
    """Between the buffers and off-chip memory."""
    buffer_bytes: int = 0
    """The most that the buffers hold at once."""

    @property
    def utilisation(self) -> float:
        return self.useful_macs / self.peak_macs if self.peak_macs else 0.0

    def to_dict(self) -> dict[str, float]:
        return asdict(self) | {"utilisation": self.utilisation}

    def __add__(self, other: Counts) -> Counts:
        sums = Counts(*(getattr(self, name) + getattr(other, name) for name in _NAMES))
        return replace(sums, buffer_bytes=max(self.buffer_bytes, other.buffer_bytes))

    def __mul__(self, times: int) -> Counts:
        products = Counts(*(getattr(self, name) * times for name in _NAMES))
        return replace(products, buffer_bytes=self.buffer_bytes if times else 0)


_NAMES = [field.name for field in fields(Counts)]


def count(
    array: SystolicArray, product: Product, elements: Elements, live: Array | None = None
) -> Counts:
    """The counts of a batch of products. `live` marks the folds that run, by m, n and k."""
    if not product.multiply_adds:
        return Counts()
    folds = fold(array, product, elements.per_cell)
    rounds = elements.passes * _rounds(array, folds, live)
    period, alone = _pace(array, folds, elements.per_cell)
    busy = (rounds - 1) * period + alone if rounds else 0
    return _timed(_work(folds, elements.passes, live), array, [folds], elements, busy)


def count_strips(
    array: SystolicArray, whole: Product, strips: Sequence[Product], elements: Elements
) -> Counts:
    """The counts of a product of which only some `strips` run. They share one pipeline."""

    def fold_on(units: int, product: Product) -> Folds:
        return fold(replace(array, units=units), product, elements.per_cell)

    passes, loads = elements.passes, [fold_on(1, strip).total for strip in strips]
    # With fewer folds than units, each strip has several units for each of its folds.
    spare = array.units // sum(loads)
    pieces = list(map(fold_on, (spare * own if spare > 1 else 1 for own in loads), strips))
    periods, alone = zip(*(_pace(array, folds, elements.per_cell) for folds in pieces), strict=True)
    cycles = passes * sum(folds.total * each for folds, each in zip(pieces, periods, strict=True))
    busy = (ceil_div(cycles, array.units * max(periods)) - 1) * max(periods) + max(alone)

    # A fold that streams a quarter of the whole's rows does a quarter of one of its folds.
    streamed = array.flow.streamed
    done = passes * sum(own * each.sizes[streamed] for each, own in zip(pieces, loads, strict=True))
    skipped = passes * fold_on(1, whole).total - ceil_div(done, getattr(whole, streamed))
    work = sum((_work(folds, passes) for folds in pieces), Counts(skipped_tiles=max(skipped, 0)))
    return _timed(work, array, pieces, elements, busy)


def _work(folds: Folds, passes: int, live: Array | None = None) -> Counts:
    """The counters that depend on neither time nor memory."""
    loads, macs, lhs_reads, rhs_reads, result_writes = (
        passes * _total(folds, axes, live) for axes in ("", "mnk", *OPERAND_AXES)
    )
    return Counts(
        useful_macs=macs,
        padding_macs=loads * prod(folds.extents.values()) - macs,
        block_loads=loads,
        skipped_tiles=passes * folds.total - loads,
        lhs_reads=lhs_reads,
        rhs_reads=rhs_reads,
        result_writes=result_writes,
    )


def _total(folds: Folds, axes: str, live: Array | None) -> int:
    """The sum, over the folds that run, of the product of their unpadded sizes along `axes`."""
    if live is None:
        return folds.batch * prod((folds.sizes if a in axes else folds.trips)[a] for a in "mnk")
    real = {axis: real_sizes(folds.sizes[axis], folds.extents[axis]) for axis in "mnk"}
    weights = (sizes if axis in axes else np.ones_like(sizes) for axis, sizes in real.items())
    return folds.batch * int(np.einsum("mnk,m,n,k", live, *weights))


def _rounds(array: SystolicArray, folds: Folds, live: Array | None) -> int:
    """The folds of the busiest unit. Folds are dealt in turn, singly or by whole contractions."""
    if array.split_k:
        return ceil_div(_total(folds, "", live), array.units)
    if live is None:
        return ceil_div(folds.total // folds.trips["k"], array.units) * folds.trips["k"]
    jobs = np.tile(live.sum(2).ravel(), folds.batch)
    return max(int(jobs[unit :: array.units].sum()) for unit in range(array.units))


def _pace(array: SystolicArray, folds: Folds, per_cell: int) -> tuple[int, int]:
    """The cycles from one fold to the next on a unit, and those of a fold on its own."""
    stream = folds.extents[array.flow.streamed] // (per_cell if array.flow.holds_sums else 1)
    alone = lone_cycles(array, stream)
    # A column takes in a weight, or gives out a stationary sum, once a cycle.
    return max(stream, array.rows) if array.double_buffered else alone, alone


def _timed(
    work: Counts, array: SystolicArray, products: list[Folds], elements: Elements, busy: int
) -> Counts:
    """`work` with the time and the traffic of these batches, which together take `busy` cycles.

    A step is `rows` cycles of every unit.
    """
    memory = array.memory
    moved, resident, blocks = [0] * 3, [0] * 3, [0] * 3
    for folds in products:
        step = folds.extents | {array.flow.streamed: array.rows}
        for i, axes in enumerate(OPERAND_AXES):
            sent, kept = traffic(folds, array.loop_order, axes, elements[i], memory.capacities[i])
            block = ceil_div(prod(min(step[a], folds.sizes[a]) for a in axes) * elements[i], 8)
            moved[i] += folds.batch * sent
            resident[i] = max(resident[i], kept)
            blocks[i] = max(blocks[i], block * min(array.units, folds.total))
    # The link cannot run further ahead than the operands' buffers have room for.
    room = min(memory.lhs_bytes / blocks[0], memory.rhs_bytes / blocks[1])
    prefetch = int(max(min(memory.prefetch, room - 1), 0))
    held = sum(
        min(max(kept, (prefetch + 1) * block), capacity)
        for kept, block, capacity in zip(resident, blocks, memory.capacities, strict=True)
    )
    steps = max(ceil_div(busy, array.rows), 1)
    return replace(
        work,
        cycles=busy,
        stall_cycles=stall_cycles(memory, busy, steps, moved, prefetch),
        peak_macs=busy * array.units * array.rows * array.cols * elements.per_cell,
        bytes_moved=sum(moved),
        buffer_bytes=int(held),
    )
