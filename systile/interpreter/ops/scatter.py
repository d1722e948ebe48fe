"""Scatter. Updates of one place are applied in the order in which they are given, as in XLA."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from systile.interpreter.casts import cast
from systile.interpreter.combiners import UfuncCombiner, keeps_update, simple_combiner
from systile.interpreter.node import Body, Kernel, Node, evaluator, writable
from systile.interpreter.ops.gather import start_indices
from systile_dialect import attributes
from systile_dialect.dtypes import Array
from systile_dialect.traversal import body

_ROUND_COST = 1000
"""A round takes about as long as `ufunc.at` takes for this many elements."""


def update_rows(
    targets: Sequence[Array],
    where: tuple[Array, ...],
    updates: Sequence[Array],
    combine: Body | None,
    simple: UfuncCombiner | None,
) -> None:
    """`target[where] = combine(target[where], update)`, where places may repeat.

    The first updates of all places go together, then the second, and so on. With no `combine`,
    the last one wins.
    """
    if not (count := len(where[0])):
        return
    places = np.ravel_multi_index(where, targets[0].shape[: len(where)])
    order = np.argsort(places, kind="stable")
    ends = np.append(np.flatnonzero(np.diff(places[order])) + 1, count)
    pending = np.append(0, ends[:-1]) if combine else ends - 1
    is_crowded = ((ends - pending).max() - 1) * _ROUND_COST > updates[0].size
    if simple and is_crowded and not _may_tie_zeros(simple, targets[0], updates[0]):
        simple.ufunc.at(targets[0], where, updates[0])
        return
    while len(pending):
        chosen = order[pending] if len(pending) < count else slice(None)
        at, values = tuple(index[chosen] for index in where), [x[chosen] for x in updates]
        if combine:
            values = combine([x[at] for x in targets] + values)
        for target, value in zip(targets, values, strict=True):
            target[at] = value
        more = pending + 1 < ends
        pending, ends = pending[more] + 1, ends[more]


def _may_tie_zeros(combiner: UfuncCombiner, *arrays: Array) -> bool:
    """NumPy's maximum and minimum do not order -0.0 below 0.0."""
    if not combiner.is_extremum or combiner.accumulator.kind != "f":
        return False
    return any(np.signbit(x[x == 0]).any() for x in arrays)


@evaluator("scatter")
def _scatter(node: Node) -> Kernel:
    numbers, count = attributes.indexing_of(node.op), len(node.results)
    rank, update_rank = len(node.shape), len(node.operands[-1].shape)
    kept = [a for a in range(rank) if a not in numbers.collapsed + numbers.table_batch]
    window_axes = numbers.window_axes
    batch_first = [a for a in range(update_rank) if a not in window_axes] + window_axes
    simple, replaces = simple_combiner(node, from_left=True), keeps_update(body(node.op))

    def run(combine: Body, operands: list[Array]) -> list[Any]:
        results = [cast(writable(operands, i), each.dtype) for i, each in enumerate(node.results)]
        indices, *updates = operands[count:]
        if not updates[0].size or not results[0].size:
            return results
        batch, starts = start_indices(indices, numbers)
        sizes = {a: updates[0].shape[b] for a, b in zip(kept, window_axes, strict=True)}
        window = [sizes.get(axis, 1) for axis in range(rank)]
        indexed, rest = sorted(starts), [axis for axis in range(rank) if axis not in starts]
        fitting, where = _places(results[0].shape, window, prod(batch), starts)
        # Each row is one place along the indexed axes, and the whole window along the others.
        corner = (*[slice(None)] * len(indexed), *(slice(window[axis]) for axis in rest))
        targets = [x.transpose(indexed + rest)[corner or ...] for x in results]
        rows = [
            cast(x.transpose(batch_first).reshape(-1, *window)[fitting], target.dtype)
            .transpose(0, *(axis + 1 for axis in indexed + rest))
            .reshape(-1, *(window[axis] for axis in rest))
            for x, target in zip(updates, targets, strict=True)
        ]
        if not indexed:
            targets, where = [x[None] for x in targets], (np.zeros(len(rows[0]), np.intp),)
        update_rows(targets, where, rows, None if replaces else combine, simple)
        return results

    return run


def _places(
    shape: Sequence[int], window: Sequence[int], count: int, starts: dict[int, Array]
) -> tuple[Any, tuple[Array, ...]]:
    """Which windows fit, and every place that those cover along the indexed axes.

    XLA drops the whole of a window that is partly out of bounds, and JAX counts on that.
    """
    axes, fits = sorted(starts), np.ones(count, bool)
    for axis in axes:
        fits &= ((starts[axis] >= 0) & (starts[axis] <= shape[axis] - window[axis])).reshape(-1)
    fitting = slice(None) if fits.all() else fits
    offsets = np.indices([window[axis] for axis in axes])
    return fitting, tuple(
        (starts[axis].reshape(-1, 1)[fitting] + offset.reshape(-1)).reshape(-1)
        for axis, offset in zip(axes, offsets, strict=True)
    )
