"""Gives `lax.associative_scan` the same ops for every length up to a power of two.

JAX unrolls it by the bits of the length, so no two lengths share a trace. But the tree of
combinations behind each result depends only on that result's position. Scanning a longer array
and cutting it back therefore gives the very same values.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from systile.frontend.routes.patching import Patch, Patches
from systile.jax_internals import associative_scan_homes, separate_caches

_SHORTEST = 128
_lengthening = ContextVar("lengthening", default=False)


@cache
def _patches() -> Patches:
    return Patches([Patch(home, "associative_scan", _scan) for home in associative_scan_homes()])


def with_long_scans(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, in which each associative scan is lengthened to a power of two."""

    def lengthened(*leaves: Any) -> Any:
        with _lengthening_scans():
            return function(*leaves)

    return lengthened


@contextmanager
def _lengthening_scans() -> Iterator[None]:
    token = _lengthening.set(True)
    try:
        with _patches().applied(), separate_caches("systile_long_scans"):
            yield
    finally:
        _lengthening.reset(token)


def _scan(original: Any, fn: Any, elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(elems)]
    if not _lengthening.get() or not shapes or not -len(shapes[0]) <= axis < len(shapes[0]):
        return original(fn, elems, reverse, axis)
    place, length = axis % len(shapes[0]), shapes[0][axis]
    if not length or any(shape[place : place + 1] != (length,) for shape in shapes):
        return original(fn, elems, reverse, axis)  # It says what is wrong, if anything is.
    axis = place
    places = np.arange(max(_SHORTEST, 1 << (length - 1).bit_length()), dtype=np.int32)
    is_real = jnp.asarray(places < length).reshape((1,) * axis + (-1,))

    def where(real: Any, x: Any, otherwise: Any) -> Any:
        return jnp.where(real.reshape(real.shape + (1,) * (x.ndim - real.ndim)), x, otherwise)

    def held(real: Any, x: Any) -> Any:
        return where(real, x, lax.stop_gradient(x))

    def lengthen(x: Any) -> Any:
        return held(is_real, jnp.take(x, np.minimum(places, length - 1), axis, mode="clip"))

    def combine(left: Any, right: Any) -> Any:
        # The added elements stay copies of the last real one, so they neither overflow nor
        # send a gradient back.
        (_, a), (real, b) = left, right
        both = fn(*jax.tree.map(partial(held, real), (a, b)))
        return real, jax.tree.map(partial(where, real), both, b)

    def turned(tree: Any) -> Any:
        return jax.tree.map(partial(jnp.flip, axis=axis), tree) if reverse else tree

    _, scanned = original(combine, (is_real, jax.tree.map(lengthen, turned(elems))), axis=axis)
    return turned(jax.tree.map(lambda x: lax.slice_in_dim(x, 0, length, axis=axis), scanned))
