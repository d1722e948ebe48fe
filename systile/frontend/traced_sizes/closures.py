"""What a function closes over now. The same function object may compute something else later."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from systile.frontend.jaxprs import equations
from systile.frontend.traced_sizes.bodies import standing_alone
from systile.loading.stages import stored_form
from systile_dialect.scopes import setting

_installed: ContextVar[Sequence[Any]] = ContextVar("installed", default=())


class Captured(NamedTuple):
    """What a function closed over when it was traced: its arrays, and a digest of the rest."""

    values: Sequence[Any]
    """The tracers and JAX's arrays. They are passed as arguments, so they may change freely."""
    fingerprint: Hashable
    """Of all else. While it is the same, so is every trace of the function."""

    @classmethod
    def of(cls, function: Callable[..., Any], avals: Sequence[Any]) -> Captured:
        """Traces the function anew, which raises what it raises."""
        with standing_alone():
            jaxpr, shapes = _traced(function, avals)
            fixed = [_digest(x) for x in jaxpr.consts if not _is_passed(x)]
            fixed += map(_digest, _inner_constants(jaxpr))
        values = list(filter(_is_passed, jaxpr.consts))
        text = hashlib.sha256(str(jaxpr).encode()).digest()
        return cls(values, (text, jax.tree.structure(shapes), *fixed))

    def installed(self) -> AbstractContextManager[None]:
        """The scope in which `with_closure` puts arguments in the place of these values."""
        return setting(_installed, self.values)


def with_closure(function: Callable[..., Any], given: Sequence[Any], leaves: Sequence[Any]) -> Any:
    """`function(*leaves)` under a trace, with `given` for the values of the installed closure."""
    if not given:
        return function(*leaves)
    instead = dict(zip(map(id, _installed.get()), given, strict=True))
    jaxpr, shapes = _traced(function, leaves)
    constants = [instead.get(id(x), x) for x in jaxpr.consts]
    results = jax.core.eval_jaxpr(jaxpr.jaxpr, constants, *leaves)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _is_passed(constant: Any) -> bool:
    return isinstance(constant, jax.core.Tracer | jax.Array)


def _traced(function: Callable[..., Any], leaves: Sequence[Any]) -> tuple[Any, Any]:
    # A new function each time, which no cache of JAX's knows.
    return jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*leaves)


def _inner_constants(jaxpr: Any) -> Iterator[Any]:
    """The arrays that its text leaves out: those of the jaxprs that it holds, and long literals."""
    for step in equations(jaxpr.jaxpr):
        yield from (x.val for x in step.invars if jnp.ndim(getattr(x, "val", 0)))
        for value in step.params.values():
            for inner in value if isinstance(value, tuple) else (value,):
                yield from getattr(inner, "consts", ())


def _digest(array: Any) -> bytes:
    return hashlib.sha256(np.asarray(stored_form(array)).tobytes()).digest()
