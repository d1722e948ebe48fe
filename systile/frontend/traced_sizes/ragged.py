"""`systile.Ragged`: a batch whose rows differ in length."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from functools import reduce
from numbers import Number
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from systile.dynamic.resizing import is_key, resizer
from systile.frontend.traced_sizes import moving
from systile.frontend.traced_sizes.lengths import Lengths, NeedsLengths, TracedLengths
from systile.jax_internals import fetch
from systile_dialect.errors import InputError, UnsupportedError
from systile_dialect.locations import calling_line
from systile_dialect.rows import natural_order, stored_order, stored_shape


class Ragged:
    """Rows of one rank and type, held end to end. `systile.vmap` maps a function over them.

    It is a pytree whose one leaf has the elements of all rows, so a gradient is a Ragged too.
    """

    def __init__(self, storage: Any, lengths: Lengths | TracedLengths) -> None:
        """Use `from_rows` or `from_padded`."""
        self._storage, self._lengths = storage, lengths

    @classmethod
    def from_rows(cls, rows: Iterable[Any], axes: int | Sequence[int] | None = None) -> Any:
        """The batch of these arrays. Rows that are pytrees give a pytree of batches.

        The ragged `axes` are by default those along which the rows differ, or else the first.
        """
        rows = list(rows)
        if not rows:
            raise InputError("a Ragged needs at least one row, to know its type")
        trees: list[Any] = [jax.tree.structure(row, _is_list_of_numbers) for row in rows]
        for number, tree in enumerate(trees):
            if tree != trees[0]:
                raise InputError(f"row {number} has the structure {tree}, but row 0 has {trees[0]}")

        def batch(path: Any, *parts: Any) -> Any:
            arrays = _alike(parts, jax.tree_util.keystr(path))
            if arrays[0].ndim:
                return cls._of_arrays(arrays, axes)
            if not path:
                raise InputError("the rows of a Ragged need an axis, but these are scalars")
            return jnp.stack(arrays) if isinstance(arrays[0], jax.Array) else np.stack(arrays)

        return jax.tree.map_with_path(batch, *rows, is_leaf=_is_list_of_numbers)

    @classmethod
    def _of_arrays(cls, rows: Sequence[Any], axes: int | Sequence[int] | None) -> Ragged:
        shapes = np.array([row.shape for row in rows])
        varying = np.flatnonzero((shapes != shapes[0]).any(axis=0)).tolist()
        ragged = (varying or [0]) if axes is None else _as_axes(axes, rows[0].ndim)
        for axis in set(varying).difference(ragged):
            number = int(np.argmax(shapes[:, axis] != shapes[0, axis]))
            raise InputError(
                f"axis {axis} is not ragged, but row {number} has the shape "
                f"{shapes[number].tolist()} and row 0 has {shapes[0].tolist()}"
            )
        xp = jnp if any(map(_is_traced, rows)) or is_key(rows[0].dtype) else np
        order = stored_order(rows[0].ndim, ragged)
        flat = [xp.asarray(x).transpose(order).reshape(stored_shape(x.shape, ragged)) for x in rows]
        return cls(xp.concatenate(flat), Lengths(ragged, shapes[:, ragged]))

    @classmethod
    def from_padded(
        cls, padded: Any, lengths: Any, axes: int | Sequence[int] | None = None
    ) -> Ragged:
        """The batch whose row `i` is the start of `padded[i]`. The lengths may be traced.

        For several ragged axes, `lengths` has a column for each. Those are the first, or `axes`.
        """
        padded, lengths = (x if _is_traced(x) else np.asarray(x) for x in (padded, lengths))
        if lengths.ndim not in (1, 2) or not jnp.issubdtype(lengths.dtype, jnp.integer):
            raise InputError(
                f"lengths must be integers, one for each row, not {jax.typeof(lengths)}"
            )
        table = lengths if lengths.ndim == 2 else lengths[:, None]
        ragged = _as_axes(range(table.shape[1]) if axes is None else axes, padded.ndim - 1)
        if table.shape != (padded.shape[0], len(ragged)):
            raise InputError(
                f"there are {padded.shape[0]} rows with {len(ragged)} ragged axes, but the lengths "
                f"have the shape {list(lengths.shape)}"
            )
        room = [padded.shape[axis + 1] for axis in ragged]
        if _is_traced(lengths):
            if not all(type(size) is int for size in room):
                raise UnsupportedError("from_padded needs a static padded length", calling_line())
            # As in a slice, a length stops at the end of its row.
            columns = [jnp.clip(jnp.int32(table[:, i]), 0, most) for i, most in enumerate(room)]
            storage = moving.packed(jnp.asarray(padded), ragged, columns)
            return cls(storage, TracedLengths.of(ragged, columns, room))
        for number in np.flatnonzero(((table < 0) | (table > room)).any(axis=1)):
            raise InputError(
                f"row {number} has the length {lengths[number].tolist()}, but must have from 0 to "
                f"{room if lengths.ndim == 2 else room[0]}"
            )
        moved = padded.transpose(0, *(axis + 1 for axis in stored_order(padded.ndim - 1, ragged)))
        if _is_traced(padded) and (table == room).all():
            storage = moved.reshape(stored_shape(moved.shape, range(len(room) + 1)))
        else:
            storage = moved[np.nonzero(_is_real(table, room))]
        return cls(storage, Lengths(ragged, table))

    @property
    def axes(self) -> tuple[int, ...]:
        """The axes of a row that are ragged."""
        return self._lengths.axes

    @property
    def dtype(self) -> Any:
        return jax.dtypes.canonicalize_dtype(self._storage.dtype, allow_extended_dtype=True)

    @property
    def lengths(self) -> Any:
        """One for each row; for several ragged axes, a column for each."""
        _, lengths = self.parts()
        table = lengths.table if isinstance(lengths, Lengths) else jnp.stack(lengths.columns, 1)
        return table[:, 0] if len(self.axes) == 1 else table

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        if not hasattr(self._storage, "dtype"):
            return f"Ragged({self._storage!r})"
        shape = ", ".join(map(str, self.row_shape(["?"] * len(self.axes))))
        is_known = isinstance(self.parts()[1], Lengths)
        lengths = np.array2string(self.lengths, threshold=20, separator=", ") if is_known else "?"
        return f"Ragged({self.dtype}[{shape}], lengths={lengths})"

    def row_shape(self, lengths: Sequence[Any]) -> tuple[Any, ...]:
        """The shape of a row that has these lengths."""
        is_dealt = isinstance(self._lengths, TracedLengths) and bool(self._lengths.source.deal)
        stored = (*lengths, *self._storage.shape[1 + is_dealt :])
        return tuple(stored[axis] for axis in natural_order(len(stored), self.axes))

    def settled(self) -> Ragged:
        """The same batch. If the host can have its lengths it does, and no room is left spare."""
        if isinstance(self._lengths, TracedLengths) and (known := self._lengths.on_host()):
            return Ragged(start_of(self._storage, int(known.sizes.sum())), known)
        return self

    def parts(self) -> tuple[Any, Lengths | TracedLengths]:
        """Its storage and its lengths."""
        settled = self.settled()
        if isinstance(known := settled._lengths, Lengths) and hasattr(settled._storage, "shape"):
            _require_fit(settled._storage, known)
        return settled._storage, settled._lengths

    def to_rows(self) -> list[Any]:
        """The rows, as arrays."""
        storage, lengths = self._known_parts("to_rows() needs the length of each row")
        storage = storage if _is_traced(storage) else fetch(storage)
        order = natural_order(storage.ndim - 1 + len(self.axes), self.axes)
        columns = zip(lengths.table, lengths.sizes, lengths.sizes.cumsum(), strict=True)
        rows = [
            storage[end - size : end].reshape(*each, *storage.shape[1:]).transpose(order)
            for each, size, end in columns
        ]
        return rows if _is_traced(storage) else list(jax.device_put(rows))

    def to_padded(self, length: int | Sequence[int] | None = None) -> Any:
        """One array, whose rows are padded with zeros to `length`, or else to the longest."""
        storage, lengths = self.parts()
        room = None if length is None else np.broadcast_to(length, len(self.axes)).tolist()
        if isinstance(lengths, TracedLengths):
            source = lengths.source
            if source.deal:
                self._known_parts("to_padded() needs the rows on one device")
            if source.watch and room is None:
                self._known_parts("to_padded() needs the longest length: give it one")
            if room and source.watch:
                spare = [most - each for each, most in zip(lengths.formulas, room, strict=True)]
                if not source.assume(spare):
                    why = f"the longest row has more than the length {room}"
                    raise InputError(why, calling_line())
            elif room and np.any(np.greater(lengths.longest, room)):
                raise InputError(f"a traced length can reach {lengths.longest}, more than {length}")
            return moving.padded(storage, self.axes, lengths.columns, room or lengths.longest)
        longest = lengths.table.max(axis=0, initial=0).tolist()
        if np.any(np.greater(longest, room := room or longest)):
            raise InputError(f"the longest row has {longest}, more than the length {length}")
        order = [0, *(axis + 1 for axis in natural_order(storage.ndim - 1 + len(room), self.axes))]
        if _is_traced(storage) and (lengths.table == room).all():
            return storage.reshape(len(self), *room, *storage.shape[1:]).transpose(order)
        if _is_traced(storage):
            return moving.padded(storage, self.axes, list(lengths.table.T), room)
        rows = np.zeros((len(lengths.table), *room, *storage.shape[1:]), storage.dtype)
        rows[_is_real(lengths.table, room)] = fetch(storage)
        return jax.device_put(rows.transpose(order))

    def _known_parts(self, why: str) -> tuple[Any, Lengths]:
        storage, lengths = self.parts()
        if not isinstance(lengths, Lengths):
            raise NeedsLengths(why, calling_line())
        return storage, lengths


def _require_fit(storage: Any, lengths: Lengths) -> None:
    if storage.shape[:1] != (total := lengths.sizes.sum(),):
        raise InputError(
            f"a Ragged of {total} elements has a leaf of the shape {list(storage.shape)}: to give "
            "it another axis, as jax.vmap and scan do, call to_padded() on it first"
        )


def start_of(storage: Any, size: int) -> Any:
    """The first `size` places. The host cuts an array, since a device would compile for that."""
    if storage.shape[0] == size:
        return storage
    shape = (size, *storage.shape[1:])
    return storage[:size] if _is_traced(storage) else resizer(storage, shape)(storage)


def _is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def _is_real(table: Any, room: Sequence[int]) -> Any:
    """Which places of a padded batch are in a row."""
    rows, *places = np.indices((len(table), *room), sparse=True)
    return reduce(np.logical_and, (place < table[rows, i] for i, place in enumerate(places)))


def _is_list_of_numbers(value: Any) -> bool:
    """Whether it is a list of numbers, perhaps nested, such as a tokenizer gives."""
    return isinstance(value, list) and all(
        isinstance(each, Number) or _is_list_of_numbers(each) for each in value[:1]
    )


def _alike(parts: Sequence[Any], name: str) -> list[Any]:
    """The same part of each row, as arrays. Raises unless they have one rank and type."""
    arrays = [x if isinstance(x, jax.Array) else np.asarray(x) for x in parts]
    is_blank = [isinstance(x, list) and not x for x in parts]
    first = is_blank.index(False) if False in is_blank else 0
    wanted = jax.typeof(arrays[first])
    for number, array in enumerate(arrays):
        if is_blank[number]:
            arrays[number] = np.zeros((0, *wanted.shape[1:]), arrays[first].dtype)
        elif (array.ndim, jax.typeof(array).dtype) != (wanted.ndim, wanted.dtype):
            raise InputError(
                f"row {number}{name} is {array.dtype}{list(array.shape)}, but row {first}{name} is "
                f"{arrays[first].dtype}{list(wanted.shape)}: rows must have one rank and type"
            )
    return arrays


def _as_axes(axes: int | Iterable[int], rank: int) -> list[int]:
    given = [axes] if isinstance(axes, int) else list(axes)
    if not given or sorted(set(given)) != given or not 0 <= given[0] <= given[-1] < rank:
        raise InputError(f"the ragged axes must be rising, and below a row's rank {rank}: {given}")
    return given


def _flatten(batch: Ragged) -> tuple[tuple[Any, ...], Any]:
    """The leaves and the static part of a Ragged, as a pytree.

    Lengths are static where the host has or watches them, so that `jax.grad` passes them by.
    """
    lengths = batch._lengths
    if isinstance(lengths, Lengths) or lengths.source.watch:
        return (batch._storage,), lengths
    columns = lengths.source.columns
    # What JAX puts in a tree need not be an array, so those that it gave go back as they are.
    is_given = list(map(str, lengths.formulas)) == list(columns)
    given = list(columns.values()) if is_given else lengths.columns
    return (batch._storage, *given), (lengths.axes, lengths.longest)


def _unflatten(static: Any, leaves: Sequence[Any]) -> Ragged:
    storage, *columns = leaves
    if not columns:
        return Ragged(storage, static)
    # JAX's dispatch needs it to flatten to the same leaves again, so it is not settled here.
    return Ragged(storage, TracedLengths.of(static[0], columns, static[1]))


def _serialised(static: Any) -> bytes:
    if isinstance(static, Lengths):
        entries = {"axes": static.axes, "lengths": static.table.tolist()}
    else:
        entries = {"axes": static[0], "longest": static[1]}
    return json.dumps({"version": 1} | entries).encode()


def _deserialised(data: bytes) -> Any:
    entries = json.loads(data)
    if "lengths" in entries:
        return Lengths(entries["axes"], entries["lengths"])
    return tuple(entries["axes"]), tuple(entries["longest"])


jax.tree_util.register_pytree_node(Ragged, _flatten, _unflatten)
jax.export.register_pytree_node_serialization(
    Ragged,
    serialized_name="systile.Ragged",
    serialize_auxdata=_serialised,
    deserialize_auxdata=_deserialised,
)
