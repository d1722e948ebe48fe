"""`systile.jit(f, dynamic=...)`: one executable for each bucket of sizes."""

from __future__ import annotations

import functools
import inspect
import threading
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from systile.dynamic.buckets import MOST_BUCKETS
from systile.dynamic.cache import BuildCache
from systile.dynamic.exact import warn_of_exact_shapes
from systile.dynamic.ladder import Rungs, own_rungs, require_covered
from systile.frontend.routes.calls import Invocation
from systile.frontend.routes.explaining import Explanation, as_unsupported, with_remedy
from systile.frontend.routes.plans import Bucket, Building, Plan
from systile.frontend.routes.routing import Route, Router
from systile.frontend.routes.served import Served
from systile.frontend.routes.sizes import Specs, listed, require_constraints
from systile.frontend.routes.traces import Subject
from systile.frontend.routes.warming import WarmUpSizes
from systile.jax_internals import (
    argument_roles,
    clear_with_jax,
    committed_shardings,
    lowering_platform,
    tracing_state,
)
from systile.program import Program
from systile.runtime import Executable
from systile_dialect.errors import InputError, UnsupportedError
from systile_dialect.extent import Extent, evaluate
from systile_dialect.locations import SourceLine
from systile_dialect.target import Target
from systile_passes.pipeline import Options

_MOST_SHAPES = 4096
_PLACEMENT = ("in_shardings", "out_shardings", "device", "backend")


class _Caches:
    """All that a dynamic function keeps between calls."""

    def __init__(self) -> None:
        self.cache_clear()
        clear_with_jax(self)

    def cache_clear(self) -> None:
        # A trace's MLIR context takes one thread at a time.
        self.lock = threading.RLock()
        self.routes = BuildCache[Route](_MOST_SHAPES, self.lock)
        self.routers = BuildCache[Router](MOST_BUCKETS, self.lock)
        self.buckets = BuildCache[Bucket | UnsupportedError](MOST_BUCKETS, self.lock)


class _Shape(NamedTuple):
    """All that decides the route of a call."""

    state: Any
    tree: Any
    static: Any
    avals: tuple[Any, ...]
    placements: frozenset[Any]
    """The shardings of the committed arguments, or else the default device."""


def _static(why: str, *, is_fallback: bool = False) -> Route:
    return Route(None, UnsupportedError(why), is_fallback)


_TRANSFORMED = _static("it is under a transformation or debugged, or an argument is not an array")
_SYMBOLIC_ROUTE = "It takes the symbolic route: a new shape costs neither a trace nor a compile."
_EXACT_ROUTE = "It takes the exact route: a new shape costs a trace, but no compile."


class DynamicJit:
    """Called like the function. Whatever a bucket cannot serve goes to the static `jit`."""

    def __init__(
        self,
        f: Callable[..., Any],
        *,
        static: Any,
        target: Target | None,
        dynamic: Any,
        buckets: Rungs | None,
        constraints: Sequence[str],
        strict: bool,
        jit_options: Mapping[str, Any],
    ) -> None:
        functools.update_wrapper(self, f, updated=())
        if not isinstance(dynamic, str | tuple | list):
            raise InputError(
                f'dynamic must have a spec for each argument, as in (None, "n, _"), not {dynamic!r}'
            )
        self._constraints = (constraints,) if isinstance(constraints, str) else tuple(constraints)
        try:
            jax.export.SymbolicScope(self._constraints)
        except (ValueError, NotImplementedError) as error:
            raise InputError(f"cannot read the constraints {self._constraints}: {error}") from None
        self._function, self._static, self._dynamic = f, static, dynamic
        self._target, self._buckets, self._strict = target, buckets, strict
        self._jit_options = jit_options
        self._static_roles = argument_roles(static, "static")
        self._warned: set[str] = set()
        self._built = 0
        self._caches = _Caches()

    def clear_cache(self) -> None:
        self._caches.cache_clear()
        self._static.clear_cache()

    @property
    def compiles(self) -> int:
        """How many executables have been built, for buckets and for exact shapes."""
        return self._built + int(self._static.compiles)

    def __getattr__(self, name: str) -> Any:
        """`lower`, `eval_shape` and the rest describe the call with its exact shapes."""
        if not name.startswith("__") and hasattr(vars(self).get("_static"), name):
            return getattr(self._static, name)
        raise AttributeError(f"'{type(self).__name__}' object has no attribute {name!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts with empty caches."""
        names = "static", "target", "dynamic", "buckets", "constraints", "strict", "jit_options"
        options = {name: getattr(self, f"_{name}") for name in names}
        return functools.partial(DynamicJit, **options), (self._function,)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = Invocation.of(args, kwargs, self._static_roles)
        plan, executable = self._prepare(call, self._route_of(call))
        if plan and executable:
            return plan.run(executable, call.leaves)
        return self._static(*args, **kwargs)

    def warm_up(
        self, /, *args: Any, up_to: int | Mapping[str, int] | None = None, **kwargs: Any
    ) -> None:
        """Compiles every bucket ahead of time, for calls like this one.

        Each symbol goes up to `up_to`; or else to the top of its ladder or its constraint; or else
        to its size here.
        """
        call = Invocation.of(args, kwargs, self._static_roles)
        shape, route = self._shape_of(call), self._route_of(call)
        self._prepare(call, route)
        if shape is None or route.is_fallback:
            self._static.lower(*args, **kwargs).compile()
            return
        extents, sizes = self._specs(call).solve(shape.avals)
        survey = WarmUpSizes(
            sizes, own_rungs(self._buckets, sorted(sizes)), self._constraints, up_to
        )
        for each in survey.samples(self._classes):
            shapes = (tuple(evaluate(extent, each) for extent in dims) for dims in extents)
            avals = tuple(a.update(shape=s) for a, s in zip(shape.avals, shapes, strict=True))
            try:
                route = self._route(call, shape._replace(avals=avals))
            except Exception:  # The function does not take these sizes, and no call will give them.
                continue
            if route.plan:
                self._executable(route.plan, call)
            elif not route.is_fallback:
                call.flat_function(self._static.lower)(*call.like(avals)).compile()

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Says how this call is served, and why. It traces the function, but compiles nothing."""
        call = Invocation.of(args, kwargs, self._static_roles)
        plan, reason, _ = self._route_of(call)
        lines = ["This call is compiled for its exact shape."]
        if plan:
            _, sizes = self._specs(call).solve(list(map(_abstract, call.leaves)))
            bucket = listed({name: plan.bucket.get(name, size) for name, size in sizes.items()})
            lines = [f"This call, with {listed(sizes)}, runs in the bucket {bucket}."]
            lines.append(_EXACT_ROUTE if reason else _SYMBOLIC_ROUTE)
        if reason:
            lines.append(f"Why: {self._located(reason)}")
        return Explanation("\n".join(lines))

    def program_for(self, *args: Any) -> Program | None:
        """The `?` module that serves this call, unless it is compiled for its exact shape."""
        call = Invocation.of(args, {}, self._static_roles)
        route, shape = self._route_of(call), self._shape_of(call)
        if route.is_fallback:
            self._fall_back(route.reason)
        if not (route.plan and shape):
            return None
        router, sizes = self._router(call, shape)
        return Served(route.plan, router.subject.trace(sizes).program)

    # From a call to its route

    def _shape_of(self, call: Invocation) -> _Shape | None:
        """None for a call that only the static `jit` can take, or can say what is wrong with."""
        if (state := tracing_state()) is None:
            return None
        try:
            avals = tuple(map(_abstract, call.leaves))
            hash(call.static)
        except TypeError:
            return None
        placements = committed_shardings(call.leaves) or {jax.config.jax_default_device}
        return _Shape(state, call.tree, call.static, avals, frozenset(placements))

    def _route_of(self, call: Invocation) -> Route:
        shape = self._shape_of(call)
        return _TRANSFORMED if shape is None else self._route(call, shape)

    def _route(self, call: Invocation, shape: _Shape) -> Route:
        return self._caches.routes.get(shape, lambda: self._new_route(call, shape))

    def _new_route(self, call: Invocation, shape: _Shape) -> Route:
        if any(jax.export.is_symbolic_dim(size) for aval in shape.avals for size in aval.shape):
            return _TRANSFORMED
        _, sizes = self._specs(call).solve(shape.avals)
        require_covered(own_rungs(self._buckets, sorted(sizes)), sizes)
        require_constraints(self._constraints, sizes)
        if not any(sizes.values()):
            return _static("it has no dynamic axis that is not empty")
        if not all(isinstance(aval, jax.core.ShapedArray) for aval in shape.avals):
            why = "buckets serve arrays, but this call has a mutable reference"
            return _static(why, is_fallback=True)
        is_placed = any(self._jit_options.get(name) is not None for name in _PLACEMENT)
        if is_placed or len(_devices(shape.placements)) > 1:
            why = "buckets serve one device, but this call has a placement or sharding"
            return _static(why, is_fallback=True)
        router, sizes = self._router(call, shape)
        return router.route(sizes)

    def _specs(self, call: Invocation) -> Specs:
        return Specs(call.specs(self._dynamic), self._constraints, call.without_arrays().name)

    def _router(self, call: Invocation, shape: _Shape) -> tuple[Router, dict[str, int]]:
        """The router of all calls like this one, and the sizes that tell this one apart."""
        specs = self._specs(call)
        extents, sizes = specs.solve(shape.avals)
        rungs = own_rungs(self._buckets, sorted(sizes))
        if zeros := {name: 0 for name, size in sizes.items() if not size}:
            specs = specs.fixing(zeros)  # JAX's symbols start at 1.
            extents, sizes = specs.solve(shape.avals)

        def build() -> Router:
            function, jitted = map(call.flat_function, (self._function, self._static))
            platform = _platform(shape.placements)
            subject = Subject(function, jitted, shape.avals, extents, specs, platform)
            options = Options(self._target, self._strict, platforms=(platform,))
            return Router(subject, Building(options, rungs, self._caches.buckets))

        types = tuple((e, a.dtype, a.weak_type) for e, a in zip(extents, shape.avals, strict=True))
        return self._caches.routers.get(shape._replace(avals=types), build), sizes

    def _classes(self) -> set[Extent]:
        return {each for router in self._caches.routers.values() for each in router.classes}

    # From a route to its executable

    def _prepare(self, call: Invocation, route: Route) -> tuple[Plan | None, Executable | None]:
        """The route's plan and executable, or else none, with a warning if one is due."""
        if route.plan:
            built = self._executable(route.plan, call)
            if isinstance(built, Executable):
                return route.plan, built
            self._fall_back(built)
        elif route.is_fallback:
            self._fall_back(route.reason)
        return None, None

    def _executable(self, plan: Plan, call: Invocation) -> Executable | UnsupportedError:
        """That of the plan's bucket, compiled now if need be; or why XLA could not compile it."""
        bucket = plan.variant.buckets[plan.bucket]
        if bucket.executable is None:
            with self._caches.lock:
                bucket.executable = bucket.executable or self._compile(plan, call)
        return bucket.executable

    def _compile(self, plan: Plan, call: Invocation) -> Executable | UnsupportedError:
        donated = call.leaves_of(argument_roles(self._static, "donate"))
        try:
            executable = plan.compile(
                call.leaves, donated, self._jit_options.get("compiler_options")
            )
        except Exception as error:
            return as_unsupported(error)
        self._built += 1
        return executable

    def _located(self, reason: UnsupportedError) -> UnsupportedError:
        """The reason with its remedy, and with the function's own line if it has no other."""
        code = getattr(inspect.unwrap(self._function), "__code__", None)
        where = reason.where or (code and SourceLine(code.co_filename, code.co_firstlineno, 1))
        return UnsupportedError(with_remedy(reason), where)

    def _fall_back(self, reason: UnsupportedError | None) -> None:
        assert reason
        reason = self._located(reason)
        if self._strict:
            raise reason
        if (place := str(reason.where)) not in self._warned:
            self._warned.add(place)
            warn_of_exact_shapes(reason, stacklevel=5)


def _devices(placements: frozenset[Any]) -> set[Any]:
    return {device for each in placements for device in getattr(each, "device_set", ())}


def _platform(placements: frozenset[Any]) -> str:
    """The platform that JAX would lower the call for."""
    place = next(iter(_devices(placements) or placements))
    device = place if isinstance(place, jax.Device) else jax.local_devices(backend=place)[0]
    return lowering_platform(device)


def _abstract(leaf: Any) -> Any:
    return leaf.aval if isinstance(leaf, jax.Array) else jax.typeof(leaf)
