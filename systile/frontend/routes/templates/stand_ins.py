"""Other spellings of what JAX would trace differently at each size. Each gives the same values.

They are used only for a function that has no template as it is written.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from systile.frontend.routes.patching import Patch, Patches
from systile.frontend.routes.templates.scans import long_scan
from systile.jax_internals import associative_scan_homes, reduction_tree_home, separate_caches
from systile_dialect.scopes import setting

_SHORTEST = 128
_CACHES = "systile_stand_ins"
_standing_in = ContextVar("standing_in", default=False)


def common_length(length: int) -> int | None:
    """The power of two that stands in for a length; None in a trace that has no stand-ins."""
    return max(_SHORTEST, 1 << (length - 1).bit_length()) if _standing_in.get() else None


def resized(x: Any, axis: int, length: int, fill: Any) -> Any:
    """Pads or cuts an axis, with the same ops for every length."""
    # JAX would leave out a pad of nothing, so this pads one more and cuts it off again.
    edges = [(0, (length + 1 - n) * (a == axis), 0) for a, n in enumerate(x.shape)]
    return lax.slice_in_dim(lax.pad(x, jnp.asarray(fill, x.dtype), edges), 0, length, axis=axis)


def with_stand_ins(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with the stand-ins in place while it runs."""

    def respelt(*leaves: Any) -> Any:
        with setting(_standing_in, True), _patches().applied(), separate_caches(_CACHES):
            return function(*leaves)

    return respelt


@cache
def _patches() -> Patches:
    scans = (Patch(home, "associative_scan", _scan) for home in associative_scan_homes())
    product = Patch(reduction_tree_home(), "_reduce_jvp", _product_tree)
    return Patches([*scans, product, Patch(lax.scan_p, "bind", _rolled)])


def _rolled(original: Any, *operands: Any, **parameters: Any) -> Any:
    """Binds a scan without unrolling, which gives other ops for each remainder of its length."""
    return original(*operands, **(parameters | {"unroll": 1} if _standing_in.get() else parameters))


def _scan(original: Any, fn: Any, elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(elems)]
    if shapes and -len(shapes[0]) <= axis < len(shapes[0]):
        place, length = axis % len(shapes[0]), shapes[0][axis]
        is_valid = length and all(shape[place : place + 1] == (length,) for shape in shapes)
        if is_valid and (longer := common_length(length)):
            return long_scan(original, fn, elems, reverse, place, longer)
    return original(fn, elems, reverse, axis)  # It says what is wrong, if anything is.


def _product_tree(original: Any, reducer: Any, inits: Any, *rest: Any) -> Any:
    """The derivative of a product, with its factors padded with ones to a power of two.

    JAX differentiates a product by halving it until one factor is left.
    """
    (factors, *_), (tangents, *_), axes = rest
    length = prod(factors.shape[axis] for axis in axes)
    is_product = "reduce_prod" in getattr(reducer, "__qualname__", "")
    if not (is_product and length and (longer := common_length(length))):
        return original(reducer, inits, *rest)

    def lengthened(x: Any, fill: int) -> Any:
        x = jnp.moveaxis(x, axes, range(len(axes)))
        return resized(x.reshape(length, *x.shape[len(axes) :]), 0, longer, fill)

    return original(reducer, inits, [lengthened(factors, 1)], [lengthened(tangents, 0)], (0,))
