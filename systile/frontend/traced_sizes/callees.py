"""What `systile.masked` and `systile.vmap` share: a body as a primitive, and the choice of one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import reduce
from typing import Any, Self

import jax
import jax.numpy as jnp

from systile.dynamic.resizing import is_key
from systile.frontend.routes.deriving import Derivable, Flat, Port
from systile.frontend.traced_sizes.bodies import Body, Rejection
from systile.program import Program
from systile_dialect.extent import compute


class BodyCall(Derivable):
    """A body, or a function that is derived from it."""

    def __init__(self, body: Body, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        super().__init__(body.function, inputs, outputs)
        self.body = body
        self._programs: dict[str, Program] = {}
        self._jitted: dict[Any, Callable[..., Sequence[Any]]] = {}

    def remade(self, function: Flat, inputs: Sequence[Port], outputs: Sequence[Port]) -> Self:
        other = copy(self)
        BodyCall.__init__(other, self.body, inputs, outputs)
        other.function = function
        return other

    def program(self, platform: str) -> Program:
        if platform not in self._programs:
            self._programs[platform] = self.body.program(self.function, self.inputs, platform)
        return self._programs[platform]

    def eagerly(self, operands: Sequence[Any], avals: Sequence[Any]) -> Sequence[Any]:
        if avals not in self._jitted:
            self._jitted[avals] = jax.jit(lambda *given: self(given, avals))
        return self._jitted[avals](*operands)


def taken_by(
    cases: Sequence[Body | Rejection], sizes: Mapping[str, Any], remaining: Any
) -> Iterator[tuple[Body | Rejection, Any]]:
    """Each case, and where it is the first whose guards hold, among the `remaining` places."""
    for case in cases:
        holds = reduce(
            jnp.logical_and, (compute(g, sizes, jnp) >= 0 for g in case.guards), remaining
        )
        yield case, holds
        remaining = remaining & ~holds


def joined(parts: Sequence[Any]) -> Any:
    """The one array of these that is not zero, at each place."""
    if len(parts) > 1 and is_key(dtype := parts[0].dtype):
        return jax.random.wrap_key_data(joined(list(map(jax.random.key_data, parts))), dtype=dtype)
    return reduce(jnp.add, parts)


def spoiled(result: Any, is_served: Any) -> Any:
    """The result, with NaN where the function itself would have raised, if its type has NaN."""
    if not jnp.issubdtype(result.dtype, jnp.inexact):
        return result
    along = jnp.reshape(is_served, (*jnp.shape(is_served), *[1] * (result.ndim - is_served.ndim)))
    return jnp.where(along, result, jnp.nan)
