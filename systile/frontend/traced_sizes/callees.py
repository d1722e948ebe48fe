"""What `systile.masked` and `systile.vmap` share: a body as a primitive, and the choice of one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import reduce
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from systile.frontend.routes.deriving import Derivable, Flat, Port
from systile.frontend.traced_sizes.bodies import Body, Rejection
from systile.loading.stages import from_stored, stored_form
from systile.program import Program
from systile_dialect.errors import UnsupportedError
from systile_dialect.extent import Extent, compute, evaluate, format_sizes, magnitude, symbols
from systile_dialect.locations import calling_line
from systile_dialect.signature import ranges_within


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


def by_cases(
    cases: Sequence[Body | Rejection],
    sizes: Mapping[str, Any],
    tops: Mapping[str, int],
    remaining: Any,
    run: Callable[[Body, Any], Sequence[Any]],
) -> tuple[list[Any], Any]:
    """Gives each of the `remaining` places to the first case whose guards hold there.

    `run` takes a body and its places, and gives zeros at the others. Returns the joined results,
    and the places that have been served.
    """
    parts, is_served = [], jnp.zeros_like(remaining)
    for case in cases:
        holds = (_holds(guard, sizes, tops) for guard in case.guards)
        is_taken = reduce(jnp.logical_and, holds, remaining)
        if isinstance(case, Body):
            parts.append(run(case, is_taken))
            is_served |= is_taken
        remaining = remaining & ~is_taken
    return list(map(_joined, zip(*parts, strict=True))), is_served


def _holds(guard: Extent, sizes: Mapping[str, Any], tops: Mapping[str, int]) -> Any:
    """Whether a guard holds at traced sizes, which have 32 bits and are at most their `tops`."""
    if magnitude(guard, tops) < 2**31:
        return compute(guard, sizes, jnp) >= 0
    if ranges_within((), tops).is_non_negative(guard):
        return True
    name, *others = symbols(guard)
    if others:
        why = f"it asks whether {guard} >= 0, which overflows 32 bits by {format_sizes(tops)}"
        raise UnsupportedError(why, calling_line())
    answers = [evaluate(guard, {name: size}) >= 0 for size in range(tops[name] + 1)]
    return jnp.take(np.array(answers), sizes[name], mode="clip")


def _joined(parts: Sequence[Any]) -> Any:
    """The one array of these that is not zero, at each place."""
    return from_stored(reduce(jnp.add, map(stored_form, parts)), parts[0].dtype)


def spoiled(result: Any, is_served: Any) -> Any:
    """The result, with NaN where the function itself would have raised, if its type has NaN."""
    if not jnp.issubdtype(result.dtype, jnp.inexact):
        return result
    along = jnp.reshape(is_served, (*jnp.shape(is_served), *[1] * (result.ndim - is_served.ndim)))
    return jnp.where(along, result, jnp.nan)
