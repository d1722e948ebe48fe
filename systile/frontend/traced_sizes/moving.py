"""Moves rows about under a trace, where their lengths are values.

Storage holds rows end to end along its first axis, and may have room to spare after them.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import jax
import jax.numpy as jnp

from systile.dynamic.resizing import is_key
from systile.loading.stages import from_stored, stored_form
from systile_dialect.rows import natural_order, stored_order


def starts_of(sizes: Any) -> Any:
    return jnp.cumsum(sizes) - sizes


def _owners(sizes: Any, room: Any) -> tuple[Any, Any, Any]:
    """For each place in storage: its row, its offset in that row, and whether any row has it."""
    ends, places = jnp.cumsum(sizes), jax.lax.iota(jnp.int32, room)
    rows = jnp.cumsum(jnp.zeros(room, jnp.int32).at[ends].add(1, mode="drop"))
    return rows, places - _at(ends - sizes, rows), places < sizes.sum()


def _at(array: Any, *indices: Any) -> Any:
    return array.at[indices].get(mode="clip")


def taken(array: Any, indices: Sequence[Any], is_real: Any) -> Any:
    """`array[indices]` where `is_real`, and zeros elsewhere."""
    if is_key(array.dtype):
        return from_stored(taken(stored_form(array), indices, is_real), array.dtype)
    shape = (*is_real.shape, *array.shape[len(indices) :])
    zeros = jnp.zeros(shape, array.dtype)
    if any(type(size) is int and not size for size in array.shape):
        return zeros
    along = jax.lax.broadcast_in_dim(is_real, shape, range(is_real.ndim))
    return jax.lax.select(along, _at(array, *indices), zeros)


def rearranged(storage: Any, sources: Any, sizes: Any, is_kept: Any, room: Any) -> Any:
    """Storage whose rows have these sizes, and come from these starts; or are zeros if not kept."""
    rows, offsets, is_real = _owners(sizes, room)
    return taken(storage, [_at(sources, rows) + offsets], is_real & _at(is_kept, rows))


def for_each_place(flags: Any, sizes: Any, room: Any) -> Any:
    """A flag for each row, as one for each place in storage. It is true after the last row."""
    rows, _, is_real = _owners(sizes, room)
    return _at(flags, rows) | ~is_real


def packed(padded: Any, ragged: Sequence[int], lengths: Sequence[Any]) -> Any:
    """The storage of a batch whose rows are padded to one shape."""
    moved = padded.transpose(0, *(axis + 1 for axis in stored_order(padded.ndim - 1, ragged)))
    if not ragged:
        return moved
    rows, offsets, is_real = _owners(prod(lengths), prod(moved.shape[: len(ragged) + 1]))
    indices: list[Any] = []
    for each in reversed(lengths):
        offsets, index = jnp.divmod(offsets, jnp.maximum(_at(each, rows), 1))
        indices.insert(0, index)
    return taken(moved, [rows, *indices], is_real)


def padded(storage: Any, ragged: Sequence[int], lengths: Sequence[Any], room: Sequence[int]) -> Any:
    """The rows, each padded with zeros to this room along its ragged axes."""
    if not ragged:
        return storage
    shape = (lengths[0].shape[0], *room)

    def spread(vector: Any) -> Any:
        return jax.lax.broadcast_in_dim(vector, shape, [0])

    offsets, is_real = 0, jnp.ones(shape, bool)
    for axis, each in enumerate(map(spread, lengths), 1):
        index = jax.lax.broadcasted_iota(jnp.int32, shape, axis)
        offsets, is_real = offsets * each + index, is_real & (index < each)
    rows = taken(storage, [spread(starts_of(prod(lengths))) + offsets], is_real)
    return rows.transpose(0, *(axis + 1 for axis in natural_order(rows.ndim - 1, ragged)))
