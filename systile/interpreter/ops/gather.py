"""Gather, as one indexing of a view that holds every slice."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from systile.interpreter.casts import to_index
from systile.interpreter.node import Kernel, Node, evaluator
from systile_dialect import attributes
from systile_dialect.attributes import Indexing
from systile_dialect.dtypes import Array


def start_indices(indices: Array, numbers: Indexing) -> tuple[tuple[int, ...], dict[int, Array]]:
    """The shape of the batch of slices, and where they start along each table axis that varies."""
    indices, vector_axis = to_index(indices), numbers.vector_axis
    vectors = indices[None] if vector_axis == indices.ndim else np.moveaxis(indices, vector_axis, 0)
    batch = vectors.shape[1:]
    starts = {axis: vectors[position, ...] for position, axis in enumerate(numbers.indexed)}
    counts = np.indices(batch, sparse=True) if numbers.table_batch else ()
    for axis, paired in zip(numbers.table_batch, numbers.indices_batch, strict=True):
        starts[axis] = np.broadcast_to(counts[paired - (paired > vector_axis)], batch)
    return batch, starts


@evaluator("gather", "dynamic_gather")
def _gather(node: Node) -> Kernel:
    numbers = attributes.indexing_of(node.op)
    stated_sizes = attributes.integers(node.op, "slice_sizes")
    dropped, offset_axes = numbers.collapsed + numbers.table_batch, numbers.window_axes
    rank = len(node.shape)
    order = np.argsort([a for a in range(rank) if a not in offset_axes] + offset_axes).tolist()

    def run(x: Array, indices: Array, given_sizes: Array | None = None) -> Array:
        sizes = stated_sizes if given_sizes is None else given_sizes.tolist()
        batch, starts = start_indices(indices, numbers)
        shape = (*batch, *(size for axis, size in enumerate(sizes) if axis not in dropped))
        node.admit(shape, x.dtype)
        if 0 in shape or not x.size:
            return np.zeros(shape, x.dtype).transpose(order)
        window = [1 if axis in dropped else size for axis, size in enumerate(sizes)]
        slices = windows_of(x, window)
        where = tuple(
            np.clip(starts[axis], 0, slices.shape[axis] - 1) if axis in starts else 0
            for axis in range(x.ndim)
        )
        taken = slices[where] if starts else np.broadcast_to(slices[where], (*batch, *window))
        return np.asarray(taken).reshape(shape).transpose(order)

    return run


def windows_of(x: Array, window: Sequence[int]) -> Array:
    """A view indexed by a window's position along every axis, and then by the offset in it."""
    if x.dtype.isbuiltin == 1:
        return sliding_window_view(x, tuple(window))
    # NumPy rebuilds the view from a description that cannot name the types of ml_dtypes.
    return sliding_window_view(x.view(f"u{x.itemsize}"), tuple(window)).view(x.dtype)


@evaluator("torch_index_select")
def _torch_index_select(node: Node) -> Kernel:
    axis, batch_rank = (attributes.integer(node.op, name) for name in ("dim", "batch_dims"))

    def run(x: Array, indices: Array) -> Array:
        batch, chosen = x.shape[:batch_rank], indices.shape[batch_rank:]
        lined_up = (*batch, *[1] * (axis - batch_rank), -1, *[1] * (x.ndim - axis - 1))
        where = np.clip(to_index(indices), 0, x.shape[axis] - 1).reshape(lined_up)
        taken = np.take_along_axis(x, where, axis)
        return taken.reshape(*x.shape[:axis], *chosen, *x.shape[axis + 1 :])

    return run
