"""`systile.jit(f, dynamic=...)`: one executable for each bucket of sizes."""

from __future__ import annotations

import functools
import os
import types
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from systile.frontend.routes import libraries
from systile.frontend.routes.explaining import Explanation, located
from systile.frontend.routes.served import Served
from systile.frontend.routes.serving import Request, Server
from systile.frontend.routes.transformed import Transformed
from systile.frontend.routes.warming import warm_up
from systile.jax_internals import NOT_CACHED, is_eagerly_transformed, is_top_level
from systile.packed import unpack, with_packed_lattices
from systile.program import Program
from systile_dialect.errors import UnsupportedError
from systile_dialect.extent import format_sizes
from systile_dialect.target import Target

_SYMBOLIC_ROUTE = "It takes the symbolic route: a new shape costs neither a trace nor a compile."
_EXACT_ROUTE = "It takes the exact route: a new shape costs a trace, but no compile."
_EXACT_SHAPE = "This call is compiled for its exact shape."


class DynamicJit:
    """Called like the function. Whatever a bucket cannot serve goes to the static `jit`."""

    def __init__(self, request: Request) -> None:
        functools.update_wrapper(self, request.function, updated=())
        self.request, self._server = request, Server(request)
        self._warm = self._server.warm
        self._transformed = Transformed(self._server, DynamicJit)
        self._on_arrays: DynamicJit | None = None
        """The function for calls that have models of Equinox or Flax NNX."""
        self._on_batches: Any = None
        """The function for calls that have a `Ragged`."""

    def clear_cache(self) -> None:
        self._server.cache_clear()
        self._server.static.clear_cache()
        self._transformed.cache_clear()
        if self._on_arrays:
            self._on_arrays.clear_cache()
        self._on_batches = None

    @property
    def compiles(self) -> int:
        """How many executables have been built: for buckets, exact shapes and derivatives."""
        server = self._server
        parts = server, server.static, self._transformed, self._on_arrays, self._on_batches
        return sum(part.compiles for part in parts if part)

    @property
    def target(self) -> Target | None:
        return self.request.settings.target

    def __getattr__(self, name: str) -> Any:
        """`lower`, `eval_shape` and the rest describe the call with its exact shapes."""
        static = getattr(vars(self).get("_server"), "static", None)
        if not name.startswith("__") and hasattr(static, name):
            return getattr(static, name)
        raise AttributeError(f"'{type(self).__name__}' object has no attribute {name!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts with empty caches."""
        return DynamicJit, (self.request,)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        warm = self._warm
        if warm.was_exact and (result := warm.exact(*args, **kwargs)) is not NOT_CACHED:
            return result
        if (result := warm(args, kwargs)) is not NOT_CACHED:
            return result
        if packed := with_packed_lattices((args, kwargs)):
            given, named = list(packed[0]), packed[1]
            for place in self._server.dynamic.of_call(args, kwargs):  # A bucket pads these.
                holder: Any = named if isinstance(place, str) else given
                holder[place] = unpack(holder[place])
            return self(*given, **named)
        if is_top_level() or is_eagerly_transformed():
            from systile.frontend.traced_sizes.batches import has_batches, ragged_jit

            if has_batches(args, kwargs):
                self._on_batches = ragged_jit(self.request)
                return self._on_batches(*args, **kwargs)
        if lifted := self._lifted(args, kwargs):
            on_arrays, given, named, objects = lifted
            return libraries.finished(on_arrays(*given, **named), objects)
        call = self._server.invocation(args, kwargs)
        return self._server.run(call) if is_top_level() else self._transformed.run(call)

    def _lifted(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[DynamicJit, list[Any], dict[str, Any], list[Any]] | None:
        """For a call with models: the function on arrays, its arguments, and the NNX objects."""
        if not (plain := libraries.as_arrays(args, kwargs, self._server.roles["static"])):
            return None
        if self._on_arrays is None:
            function = libraries.on_arrays(self.request.function)
            self._on_arrays = DynamicJit(replace(self.request, function=function))
        return self._on_arrays, *plain

    def warm_up(
        self, /, *args: Any, up_to: int | Mapping[str, int] | None = None, **kwargs: Any
    ) -> None:
        """Compiles every bucket ahead of time, for calls like this one, and fixes the ladder.

        Each symbol goes up to `up_to`; or else to the top of its ladder or its constraint; or else
        to its size here.
        """
        if lifted := self._lifted(args, kwargs):
            lifted[0].warm_up(*lifted[1], up_to=up_to, **lifted[2])
        else:
            warm_up(self._server, self._server.invocation(args, kwargs), up_to)

    def save(self, folder: str | os.PathLike[str], platforms: Sequence[str] | None = None) -> None:
        """Writes each bucket that has been compiled to a folder, for `systile.restore`.

        `platforms` are JAX's names, such as "cpu", "cuda" and "tpu". The default is where the
        function has run.
        """
        from systile.frontend.routes.saving import save

        if self._on_arrays:
            raise UnsupportedError(
                "a function that takes a model of Equinox or NNX cannot be restored without the "
                "model's code: close over the model, or take its arrays as arguments"
            )
        save(self._server, folder, platforms)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Says how this call is served, and why. It traces the function, but compiles nothing."""
        if lifted := self._lifted(args, kwargs):
            return lifted[0].explain(*lifted[1], **lifted[2])
        server = self._server
        kind = server.type_of(server.invocation(args, kwargs))
        plan, reason, _ = server.route(kind)
        lines = [_EXACT_SHAPE]
        if plan and plan.tab.bucket is None:
            return Explanation(f"{_EXACT_SHAPE}\nWhy: it has come often enough to pay for that.")
        if plan and kind:
            extents, sizes = server.specs(kind).solve(kind.avals)
            units = kind.placement.units(extents)
            room = {name: most * units.get(name, 1) for name, most in plan.bucket.items()}
            bucket = format_sizes({name: room.get(name, size) for name, size in sizes.items()})
            lines = [f"This call, with {format_sizes(sizes)}, runs in the bucket {bucket}."]
            lines.append(_EXACT_ROUTE if reason else _SYMBOLIC_ROUTE)
        if reason:
            lines.append(f"Why: {located(reason, self.request.function)}")
        return Explanation("\n".join(lines))

    def program_for(self, *args: Any, platform: str | None = None) -> Program | None:
        """The `?` module that serves this call, unless it is compiled for its exact shape."""
        server = self._server
        kind = server.type_of(server.invocation(args, {}))
        kind = kind and kind._replace(placement=kind.placement._replace(lowered_for=platform))
        route = server.route(kind)
        if route.is_fallback:
            server.fall_back(route.reason)
        if not (route.plan and kind):
            return None
        router, sizes = server.router(kind)
        served = Served(route.plan, router.subject.trace(sizes).program)
        return None if served.needs_python else served
