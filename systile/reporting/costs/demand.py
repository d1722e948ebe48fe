"""What a kernel asks of each part of the chip at its published rates, and what that costs."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from systile.reporting.costs.cost import Cost
from systile.reporting.costs.work import Access, Multiplication, Work
from systile_dialect.orders import chosen_layout
from systile_dialect.target import Target
from systile_dialect.timing import Demand, stream_of, timing_of

_WORD = np.dtype(np.float32)


class Usage(NamedTuple):
    """What one launch asks of the chip, and its cost."""

    demand: Demand
    cost: Cost


@lru_cache(maxsize=1 << 14)
def usage_of(work: Work, target: Target) -> Usage:
    """Times the work twice, with and without its padding."""
    moved = [access for access in (*work.reads, *work.writes) if not access.on_chip]
    timed, product = list(moved), work.multiplication
    vector_ops = work.ops_per_element * prod(work.domain)
    product_ops = 2 * product.factors.product.multiply_adds if product else 0
    all_vector_ops = vector_ops
    demand, useful, padded = Demand(), 0, 0
    if product and product.uses_matrix_unit:
        demand, useful, padded = _matrix_demand(product, target)
        if work.prefetch and (early := _prefetched(work, target)):
            timed.remove(early)
    elif product:
        demand = _vector_demand(work, product, target)
        all_vector_ops += product_ops

    bandwidth, rate = target.figures.hbm_bytes_per_second or np.inf, target.vector_ops_per_second
    unpadded = demand._replace(
        streaming=demand.streaming * useful / max(padded, 1),
        vector=all_vector_ops / rate,
        memory=sum(each.share * each.layout(target).logical_bytes for each in timed) / bandwidth,
    )
    spread = chosen_layout(target, _WORD, work.domain).padded_size / max(prod(work.domain), 1)
    demand = demand._replace(
        vector=unpadded.vector + vector_ops * (spread - 1) / rate,
        memory=_bytes(timed, target) / bandwidth,
    )

    # All the time is booked to the limit that is the largest.
    timing, traffic = timing_of(target), _bytes(moved, target)
    fetching = max(traffic / bandwidth, timing.loading(demand))
    limits = [timing.compute(demand), fetching, timing.fixed(demand)]
    seconds, largest = timing.seconds(demand), limits.index(max(limits))
    compute, memory, launch = (seconds if index == largest else 0.0 for index in range(3))
    cost = Cost(
        seconds,
        seconds - timing.seconds(unpadded),
        compute,
        memory,
        launch,
        launches=1,
        useful_macs=useful,
        padded_macs=padded,
        flops=product_ops or vector_ops,
        traffic_bytes=traffic,
    )
    return Usage(demand, cost)


def _bytes(accesses: Iterable[Access], target: Target) -> float:
    return sum(access.share * access.layout(target).padded_bytes for access in accesses)


def _prefetched(work: Work, target: Target) -> Access | None:
    """The largest argument that fits on the chip, which is taken to arrive before the launch."""
    room = target.figures.cmem_bytes or target.figures.vmem_bytes or 0
    arguments = (access for access in work.reads if access.role == "argument")
    fitting = (access for access in arguments if _bytes([access], target) <= room)
    return max(fitting, key=lambda access: _bytes([access], target), default=None)


def _matrix_demand(product: Multiplication, target: Target) -> tuple[Demand, int, int]:
    """A product's demand on the matrix units, then its useful and its padded multiply-adds."""
    size, elements = product.factors.product, product.elements
    passes, per_cell = elements.passes, elements.per_cell
    stream = stream_of(size, target, per_cell)
    streamed, stationary = product.operands[:: -1 if stream.swapped else 1]
    demand = stream.demand(target, target.peak_ops_per_second("bf16") * per_cell / passes)._replace(
        loads_transposed=stationary.has_k_on_lanes(target) is True,
        streams_transposed=streamed.has_k_on_lanes(target) is False,
    )
    return demand, size.multiply_adds * passes, stream.multiply_adds * passes


def _vector_demand(work: Work, product: Multiplication, target: Target) -> Demand:
    """Which reductions and changes of tiling a product needs when it runs on the vector unit."""
    _, m, n, k = product.factors.product

    def is_long_row(access: Access, role: str) -> bool:
        is_row = len(access.shape) > 1 and prod(access.shape) == max(access.shape)
        return access.role == role and is_row and max(access.shape) > target.tile[1]

    is_scaling = k == 1 and 1 in (m, n)
    return Demand(
        reduces=k > 1,
        reduces_sublanes=k > 1 and product.operands[n > m].has_k_on_lanes(target) is False,
        retiles_input=not is_scaling and any(is_long_row(a, "argument") for a in work.reads),
        retiles_output=not is_scaling and any(is_long_row(a, "result") for a in work.writes),
    )
