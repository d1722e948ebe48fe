"""Arrays that stay padded on the device from one call to the next.

To JAX a packed array is a tree with one leaf, its storage. A tiled function slices the real corner
out of that, and pads what it returns. The passes know both patterns, and move no data for them.
Nothing is assumed of the padding, so no edit of it can reach a result.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from systile.jax_internals import answered, on_cache_miss
from systile.lattice import Lattice
from systile_dialect import dtypes
from systile_dialect.dtypes import Array
from systile_dialect.errors import InputError
from systile_dialect.layout import Shape
from systile_dialect.orders import packed_shape
from systile_dialect.signature import describe
from systile_dialect.target import Target
from systile_dialect.targets import DEFAULT_TARGET, get_target


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Packed:
    """An array of this `shape`, in the first corner of a padded `storage`."""

    storage: Any
    shape: Shape = field(metadata={"static": True})

    @property
    def dtype(self) -> Any:
        return self.storage.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        if not _is_array(self.storage):
            return f"Packed({self.storage!r}, {self.shape})"
        return f"<Packed {describe(self.dtype, self.shape)} in {list(self.storage.shape)}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(_corner(self), dtype, copy=copy)

    def __jax_array__(self) -> Any:
        return _corner(self)


def pack(tree: Any, target: str | Target = DEFAULT_TARGET) -> Any:
    """Pads each array of a tree to the target's tiles, once and on the device.

    A `systile.jit` function takes the result in place of the tree, and returns packed whatever has
    that tree's structure and shapes, such as new weights or gradients. Sharded axes are not
    padded. Scalars, random keys and leaves that are not arrays stay as they are.
    """
    geometry = get_target(target)

    def packed(leaf: Any) -> Any:
        leaf = _dense(leaf)
        if not (_is_array(leaf) and leaf.shape):
            return leaf
        whole = packed_shape(geometry, jax.dtypes.canonicalize_dtype(leaf.dtype), leaf.shape)
        columns = zip(leaf.shape, _shard_shape(leaf), whole, strict=True)
        return _padded(leaf, tuple(new if own == old else old for old, own, new in columns))

    return jax.tree.map(packed, tree, is_leaf=_is_packed)


def unpack(tree: Any) -> Any:
    """The tree with an ordinary array in place of each packed one, as for a checkpoint."""
    return jax.tree.map(_dense, tree, is_leaf=_is_packed)


def call_unpacked(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Calls a function under trace with its arguments unpacked, and packs its results to match."""
    given = (*args, *kwargs.values())
    are_packed = [any(map(_is_packed, _leaves(each))) for each in given]
    if not any(are_packed):
        return function(*args, **kwargs)
    # Bare packed arrays go last, so a result that could follow one of those or a plain array, as in
    # `x @ w`, stays plain.
    unmatched = [(_outline(each), _leaves(each)) for each in sorted(given, key=_is_packed)]
    plain = [unpack(each) if flag else each for each, flag in zip(given, are_packed, strict=True)]
    result = function(*plain[: len(args)], **dict(zip(kwargs, plain[len(args) :], strict=True)))
    return _like_arguments(result, unmatched)


def taking_lattices(jitted: Any) -> Any:
    """A twin of a `jax.jit` function that also takes `Lattice` arguments, as packed arrays.

    A lattice always misses JAX's cache, so only the calls that miss are searched for one.
    """

    def call(dispatch: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        packed = with_packed_lattices((args, kwargs))
        return answered(jitted(*packed[0], **packed[1])) if packed else dispatch(*args, **kwargs)

    return on_cache_miss(jitted, call)


def with_packed_lattices(tree: Any) -> Any:
    """The tree with each `Lattice` as a packed array on the host, or None if it has none."""
    if not any(isinstance(leaf, Lattice) for leaf in jax.tree.leaves(tree)):
        return None

    def packed(leaf: Any) -> Any:
        if not isinstance(leaf, Lattice):
            return leaf
        dtype = jax.dtypes.canonicalize_dtype(leaf.dtype)
        storage = np.zeros(packed_shape(leaf.target, dtype, leaf.shape), dtype)
        storage[tuple(map(slice, leaf.shape))] = leaf.to_dense()
        return Packed(storage, leaf.shape) if leaf.shape else storage

    return jax.tree.map(packed, tree)


def _like_arguments(result: Any, unmatched: list[tuple[Hashable, list[Any]]]) -> Any:
    """Packs each part of a result as the first argument with its structure and shapes is."""
    outline = _outline(result)
    for index, (other, models) in enumerate(unmatched):
        if other == outline:
            if sum(each == outline for each, _ in unmatched) > 1:
                del unmatched[index]  # The next such result follows the next such argument.
            leaves, structure = jax.tree.flatten(result, _is_packed)
            return jax.tree.unflatten(structure, map(_like, leaves, models))
    parts, structure = jax.tree.flatten(result, lambda node: node is not result or _is_packed(node))
    if any(part is result for part in parts):
        return result
    return jax.tree.unflatten(structure, [_like_arguments(part, unmatched) for part in parts])


def _like(leaf: Any, model: Any) -> Any:
    needs_packing = _is_packed(model) and not _is_packed(leaf)
    return _padded(leaf, model.storage.shape) if needs_packing else leaf


def _outline(tree: Any) -> Hashable:
    """The structure, shapes and types of a tree, packed or not."""
    leaves, structure = jax.tree.flatten(tree, _is_packed)
    arrays = (leaf if getattr(leaf, "shape", ()) else None for leaf in leaves)
    return structure, tuple(None if x is None else (x.shape, x.dtype) for x in arrays)


def _leaves(tree: Any) -> list[Any]:
    return jax.tree.leaves(tree, _is_packed)


def _is_packed(node: Any) -> bool:
    return isinstance(node, Packed)


def _is_array(leaf: Any) -> bool:
    is_array = isinstance(leaf, jax.Array | np.ndarray | jax.ShapeDtypeStruct)
    return is_array and isinstance(leaf.dtype, np.dtype) and leaf.dtype in dtypes.ALL


def _shard_shape(array: Any) -> Shape:
    """What one device holds, as far as that is known."""
    placed = jax.typeof(array) if isinstance(array, jax.core.Tracer) else array
    sharding = getattr(placed, "sharding", None)
    return tuple(array.shape if sharding is None else sharding.shard_shape(array.shape))


def _padded(array: Any, shape: Shape) -> Packed:
    if isinstance(array, jax.ShapeDtypeStruct):
        return Packed(array.update(shape=shape), array.shape)
    array = jnp.asarray(array)
    edges = [(0, new - old, 0) for old, new in zip(array.shape, shape, strict=True)]
    return Packed(lax.pad(array, np.zeros((), array.dtype), edges), array.shape)


def _dense(leaf: Any) -> Any:
    if isinstance(leaf, Lattice):
        return leaf.to_dense()
    return _corner(leaf) if _is_packed(leaf) else leaf


def _corner(packed: Packed) -> Any:
    """The real elements, sliced out of the storage."""
    storage, shape = packed.storage, packed.shape
    stored = np.shape(storage)
    if len(stored) != len(shape) or any(a < b for a, b in zip(stored, shape, strict=True)):
        raise InputError(
            f"a packed array of shape {list(shape)} now has storage of shape {list(stored)}: "
            "call systile.unpack before you map over its axes, or change its shape"
        )
    if isinstance(storage, jax.ShapeDtypeStruct):
        return storage.update(shape=shape)
    if isinstance(storage, np.ndarray):
        return storage[tuple(map(slice, shape))]
    return lax.slice(storage, [0] * len(shape), shape)
