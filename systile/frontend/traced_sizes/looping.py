"""The way out for a function that cannot be packed: the loop over the rows that it means."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from systile.frontend.traced_sizes.ragged import Ragged
from systile_dialect.collecting import grouped
from systile_dialect.scopes import setting

_padding: ContextVar[bool] = ContextVar("padding", default=False)


def as_jax_would() -> AbstractContextManager[None]:
    """A scope in which rows of one shape go to `jax.vmap`, for the report to compare with."""
    return setting(_padding, True)


def is_as_jax_would() -> bool:
    return _padding.get()


def vmapped(function: Callable[..., Any], leaves: Sequence[Any], is_mapped: Sequence[bool]) -> Any:
    """`jax.vmap` over the first axis of the mapped leaves."""
    return jax.vmap(function, tuple(0 if maps else None for maps in is_mapped))(*leaves)


def at_once(
    function: Callable[..., Any],
    leaves: Sequence[Any],
    is_mapped: Sequence[bool],
    probe: Callable[[], Any],
) -> Any:
    """The results of rows that all have one shape, by `jax.vmap`."""
    stacks = [x.to_padded() if isinstance(x, Ragged) else x for x in leaves]
    results = vmapped(function, stacks, is_mapped)

    def batch(stack: Any, *probed: Any) -> Any:
        if not (axes := _varying_axes([stack.shape[1:], *(each.shape for each in probed)])):
            return stack
        lengths = np.tile([stack.shape[axis + 1] for axis in axes], (len(stack), 1))
        return Ragged.from_padded(stack, lengths, axes)

    return jax.tree.map(batch, results, *_probed(probe, results))


def first_row(leaves: Sequence[Any], is_mapped: Sequence[bool]) -> list[Any]:
    """The aval of each leaf of the first row."""

    def of(leaf: Any, maps: bool) -> Any:
        if isinstance(leaf, Ragged):
            lengths = np.atleast_1d(leaf.lengths[0]).tolist()
            return jax.core.ShapedArray(leaf.row_shape(lengths), leaf.dtype)
        return jax.core.ShapedArray(jnp.shape(leaf)[maps:], jax.typeof(leaf).dtype)

    return list(map(of, leaves, is_mapped))


def rows_of(leaves: Sequence[Any], is_mapped: Sequence[bool]) -> list[list[Any]]:
    """The leaves of each row."""
    count = next(len(leaf) for leaf in leaves if isinstance(leaf, Ragged))
    columns = [
        leaf.to_rows() if isinstance(leaf, Ragged) else list(leaf) if maps else [leaf] * count
        for leaf, maps in zip(leaves, is_mapped, strict=True)
    ]
    return [list(row) for row in zip(*columns, strict=True)]


def by_shape(
    function: Callable[..., Any], rows: Sequence[Sequence[Any]], is_mapped: Sequence[bool]
) -> list[Any]:
    """The result of each row. Under a trace, the rows of one shape are traced once."""
    groups = grouped(range(len(rows)), lambda number: tuple(map(jnp.shape, rows[number])))
    results: list[Any] = [None] * len(rows)
    for numbers in groups.values():
        columns = zip(
            zip(*(rows[number] for number in numbers), strict=True), is_mapped, strict=True
        )
        stacked = [jnp.stack(each) if maps else each[0] for each, maps in columns]
        leaves, tree = jax.tree.flatten(vmapped(function, stacked, is_mapped))
        for place, number in enumerate(numbers):
            results[number] = jax.tree.unflatten(tree, [leaf[place] for leaf in leaves])
    return results


def gathered(results: Sequence[Any], probe: Callable[[], Any]) -> Any:
    """For each result a stack, or a Ragged if its shape differs between rows or in the probe's."""

    def batch(*parts: Any) -> Any:
        rows = parts[: len(results)]
        axes = _varying_axes([part.shape for part in parts])
        if axes or len({row.ndim for row in rows}) > 1:
            return Ragged.from_rows(rows, axes or None)
        return jnp.stack(rows)

    return jax.tree.map(batch, *results, *_probed(probe, results[0]))


def _probed(probe: Callable[[], Any], like: Any) -> list[Any]:
    """The shapes of the results at other sizes, if the function takes those."""
    with suppress(Exception):
        return [jax.tree.map(lambda probed, _: probed, probe(), like)]
    return []


def _varying_axes(shapes: Sequence[tuple[int, ...]]) -> list[int]:
    alike = np.array([shape for shape in shapes if len(shape) == len(shapes[0])])
    axes: list[int] = np.flatnonzero((alike != alike[0]).any(axis=0)).tolist()
    return axes
