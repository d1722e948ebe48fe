"""`systile.jit`: a real `jax.jit` function, whose name asks for the pipeline."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax

from systile.frontend.lowering import Mark, install
from systile.frontend.settings import Settings
from systile.jax_internals import MarkedName, function_name
from systile_dialect.errors import InputError
from systile_dialect.target import Target
from systile_dialect.targets import get_target


def jit(
    f: Callable[..., Any] | None = None,
    target: str | Target | None = None,
    dynamic: Any = None,
    buckets: Any = None,
    strict: bool = False,
    *,
    constraints: Sequence[str] = (),
    **jax_jit_options: Any,
) -> Any:
    """Like `jax.jit`, but the program goes through systile's pipeline before XLA compiles it.

    Args:
        f: The function. Without it, the result is a decorator.
        target: The geometry to pad for. With None, only dynamic axes are padded, and the
            program is tuned for its platform.
        dynamic: Shape specs for the arguments, such as `(None, "n, _")`. One executable then
            serves a whole bucket of sizes.
        buckets: The sizes to compile for: a list, or one for each symbol by name.
        strict: Raise an error for an op that cannot be computed on padded values, instead of
            running it on its exact shape.
        constraints: Conditions on the symbols, such as `"n <= 512"`. They cap the buckets.
        **jax_jit_options: Passed on to `jax.jit`.

    The result's `compiles` counts the executables that have been built for it.
    """
    geometry = None if target is None else get_target(target)
    if (buckets is not None or constraints) and dynamic is None:
        given = "constraints" if constraints else "buckets"
        raise InputError(f'{given} need dynamic axes: name them too, as in dynamic=("n, _",)')
    if f is None:
        options = {"target": target, "dynamic": dynamic, "buckets": buckets, "strict": strict}
        return functools.partial(jit, constraints=constraints, **options, **jax_jit_options)
    if not callable(f):
        raise TypeError(f"Expected a callable value, got {f!r}")

    static = _static_jit(f, Settings(geometry, strict), jax_jit_options)
    if dynamic is None:
        return static
    from systile.frontend.routes.jit import DynamicJit

    return DynamicJit(
        f,
        static=static,
        target=geometry,
        dynamic=dynamic,
        buckets=buckets,
        constraints=constraints,
        strict=strict,
        jit_options=jax_jit_options,
    )


def _static_jit(f: Callable[..., Any], settings: Settings, options: dict[str, Any]) -> Any:
    install()
    # JAX's own inlining would erase the name. XLA inlines the call all the same.
    options = {name: value for name, value in options.items() if name != "inline"}
    stand_in = _stand_in(f, settings)
    jitted: Any = jax.jit(stand_in, **options)
    functools.update_wrapper(jitted, f, updated=())
    # The stand-in holds `f` weakly, and `functools.wraps` on the result would overwrite
    # `__wrapped__`, or any other name that every such function has.
    setattr(jitted, f"_function_{id(f)}", f)
    # Whatever wraps the result copies its name, and must not copy the mark.
    jitted.__name__ = str(jitted.__name__)
    stand_in.__name__.mark.count_for(jitted)
    return jitted


class _StandIn:
    """A function under a marked name. To JAX it is another function, with caches of its own."""

    __slots__ = ("__name__", "__weakref__", "_function")

    def __init__(self, function: Callable[[], Any], settings: Settings) -> None:
        self._function = function
        self.__name__ = MarkedName.of(function_name(function()), Mark(settings))

    @property
    def __wrapped__(self) -> Any:
        return self._function()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function()(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function(), name)

    def __repr__(self) -> str:
        return repr(self._function())

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._function(), self.__name__.mark.settings)


def _restored(f: Callable[..., Any], settings: Settings) -> _StandIn:
    install()
    return _StandIn(lambda: f, settings)


_stand_ins: dict[tuple[int, Settings], _StandIn] = {}


def _stand_in(f: Callable[..., Any], settings: Settings) -> _StandIn:
    """One for as long as `f` lives, so that `jit(f)(x)` in a loop compiles once, as in JAX."""
    key = (id(f), settings)
    if key not in _stand_ins:
        _stand_ins[key] = _StandIn(weakref.ref(f, functools.partial(_stand_ins.pop, key)), settings)
    return _stand_ins[key]
