"""From a call of a dynamic function to its route, and from that to an executable."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax

from systile.dynamic.buckets import MOST_BUCKETS
from systile.dynamic.cache import BuildCache
from systile.dynamic.ladder import Rungs, own_rungs, require_covered
from systile.frontend.routes.calls import Dynamic, Invocation
from systile.frontend.routes.explaining import as_unsupported, located, tell_once
from systile.frontend.routes.launching import Fitted, Launcher, WarmCalls
from systile.frontend.routes.placement import Whereabouts
from systile.frontend.routes.plans import Bucket, Building, Plan
from systile.frontend.routes.routing import Route, Router
from systile.frontend.routes.sizes import Specs, require_constraints
from systile.frontend.routes.traces import Subject
from systile.frontend.settings import Settings
from systile.frontend.static import static_jit
from systile.jax_internals import argument_roles, clear_with_jax, tracing_state
from systile.lowering_scopes import hook_settings
from systile_dialect.errors import InputError, UnsupportedError
from systile_dialect.layout import ceil_div

_MOST_SHAPES = 4096
_PLACING = ("in_shardings", "out_shardings", "device", "backend")


@dataclass(frozen=True)
class Request:
    """The arguments of `systile.jit`."""

    function: Callable[..., Any]
    settings: Settings
    dynamic: Any
    buckets: Rungs | None = None
    constraints: Sequence[str] = ()
    jit_options: Mapping[str, Any] = field(default_factory=dict)


class CallType(NamedTuple):
    """All that decides the route of a call."""

    state: Any
    structure: Invocation
    """The call without its arrays."""
    avals: tuple[Any, ...]
    placement: Whereabouts


def _static(why: str, *, is_fallback: bool = False) -> Route:
    return Route(None, UnsupportedError(why), is_fallback)


_UNTRACEABLE = _static("it is under a transformation or debugged, or an argument is not an array")


class Server:
    """All that a dynamic function keeps between calls."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.dynamic = Dynamic(request.function, request.dynamic)
        try:
            jax.export.SymbolicScope(request.constraints)
        except (ValueError, NotImplementedError) as error:
            message = f"cannot read the constraints {request.constraints}: {error}"
            raise InputError(message) from None
        self.static = static_jit(request.function, request.settings, request.jit_options, own=True)
        """The function at exact shapes."""
        self.roles = {role: argument_roles(self.static, role) for role in ("static", "donate")}
        self.warm = WarmCalls(self.dynamic, self.roles["static"], self.static)
        self.compiles = 0
        """Of buckets."""
        self._warned: set[str] = set()
        self.cache_clear()
        clear_with_jax(self)

    def cache_clear(self) -> None:
        # A trace's MLIR context takes one thread at a time.
        self._lock = threading.RLock()
        self._routes = BuildCache[Route](_MOST_SHAPES, self._lock)
        self.routers = BuildCache[tuple[Invocation, Router]](MOST_BUCKETS, self._lock)
        self.buckets = BuildCache[Bucket | UnsupportedError](MOST_BUCKETS, self._lock)
        self.warm.clear()

    def invocation(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Invocation:
        return Invocation.of(args, kwargs, self.roles["static"])

    def run(self, call: Invocation) -> Any:
        """Serves a call that is not like an earlier one, and readies the way for those like it."""
        kind = self.type_of(call)
        route = self.route(kind)
        if route.is_fallback:
            self.fall_back(route.reason)
        if kind:
            fitted = self._fitted(route.plan, call, kind.placement) if route.plan else None
            self.warm.remember(call, fitted)
            if fitted:
                fitted.tab.charge()
                # JAX compiles a bucket again for arguments that are placed otherwise.
                before = fitted.launch.module.lowerings
                result = fitted.run(call)
                self.compiles += fitted.launch.module.lowerings - before
                return result
        args, kwargs = call.arguments(call.leaves)
        return self.static(*args, **kwargs)

    # From a call to its route

    def type_of(self, call: Invocation) -> CallType | None:
        """All about a call that decides its route.

        None for a call that only the static `jit` can take, or can say what is wrong with.
        """
        if (state := tracing_state()) is None:
            return None
        try:
            avals = tuple(map(jax.typeof, call.leaves))
            hash(call.static)
        except TypeError:
            return None
        placement = Whereabouts.of(call, self.request.jit_options)
        return CallType(state, call.without_arrays(), avals, placement)

    def route(self, kind: CallType | None) -> Route:
        return self._routes.get(kind, lambda: self._new_route(kind)) if kind else _UNTRACEABLE

    def _new_route(self, kind: CallType) -> Route:
        if any(jax.export.is_symbolic_dim(size) for aval in kind.avals for size in aval.shape):
            return _UNTRACEABLE
        extents, sizes = self.specs(kind).solve(kind.avals)
        require_covered(own_rungs(self.request.buckets, sorted(sizes)), sizes)
        require_constraints(self.request.constraints, sizes)
        if not sizes:
            return _static("no argument of this call has a dynamic axis", is_fallback=True)
        if not any(sizes.values()):
            return _static("it has no dynamic axis that is not empty")
        if not all(isinstance(aval, jax.core.ShapedArray) for aval in kind.avals):
            why = "buckets serve arrays, but this call has a mutable reference"
            return _static(why, is_fallback=True)
        if any(sizes[name] % unit for name, unit in kind.placement.units(extents).items()):
            return _static("a sharded axis does not divide among its devices")
        router, sizes = self.router(kind)
        return router.route(sizes)

    def specs(self, kind: CallType) -> Specs:
        call = kind.structure
        return Specs(call.specs(self.dynamic), self.request.constraints, call.name)

    def router(self, kind: CallType) -> tuple[Router, dict[str, int]]:
        """The router of all calls like this one, and the sizes that tell this one apart."""
        call, specs, placement = kind.structure, self.specs(kind), kind.placement
        extents, sizes = specs.solve(kind.avals)
        units = placement.units(extents)
        rungs = {
            name: sorted({ceil_div(rung, units.get(name, 1)) for rung in each})
            for name, each in own_rungs(self.request.buckets, sorted(sizes)).items()
        }
        # JAX's symbols start at 1.
        specs = specs.in_units(units).fixing({name: 0 for name, size in sizes.items() if not size})
        extents, sizes = specs.solve(kind.avals)

        def build() -> tuple[Invocation, Router]:
            is_placed = any(name in self.request.jit_options for name in _PLACING)
            function = call.flat_function(self.request.function)
            jitted = function if is_placed else call.flat_function(self.static)
            subject = Subject(function, jitted, kind.avals, extents, specs, placement.platform)
            settings = self.request.settings.within(hook_settings())
            building = Building(
                settings, placement.platform, rungs, self.buckets, placement.is_partitioned
            )
            return call, Router(subject, building)

        pairs = zip(extents, kind.avals, strict=True)
        types = tuple((each, aval.update(shape=(0,) * aval.ndim)) for each, aval in pairs)
        places = frozenset(filter(None, placement.leaves)), placement.ambient, placement.platform
        return self.routers.get((kind.state, call, types, places), build)[1], sizes

    # From a route to its executable

    def _fitted(self, plan: Plan, call: Invocation, placement: Whereabouts) -> Fitted | None:
        """How the call runs in its bucket, which is tightened and compiled now if need be.

        None if it is to be compiled for its exact shape.
        """
        with self._lock:
            if plan.variant.ledger.review(plan.tab):
                self.warm.clear()
            if plan.tab.bucket is None:
                return None
            launch = self.launch(plan, plan.bucket, placement, call)
            return Fitted(plan, launch, call, placement) if launch else None

    def launch(
        self, plan: Plan, sizes: Mapping[str, int], placement: Whereabouts, call: Invocation
    ) -> Launcher | None:
        """The executable of one bucket. If there can be none, the user is told why."""
        with self._lock:
            try:
                bucket = plan.variant.buckets[sizes]
            except UnsupportedError as reason:
                self.fall_back(reason)
                return None
            if bucket.launch is None:
                plan.show_to_observers(sizes)
                # The oldest bucket may have gone, and must not be kept alive.
                self.warm.clear()
                try:
                    launch = Launcher(bucket, plan, call, self.roles, self.request.jit_options)
                    launch.compile(*Fitted(plan, launch, call, placement).padded(call))
                except Exception as error:
                    bucket.launch = as_unsupported(error)
                else:
                    bucket.launch = launch
                    plan.variant.warmed.append({**plan.sizes, **sizes})
                    self.compiles += 1
            if isinstance(bucket.launch, UnsupportedError):
                self.fall_back(bucket.launch)
                return None
            return bucket.launch

    def fall_back(self, reason: UnsupportedError | None) -> None:
        """Tells the user, once for each place, that calls are compiled for each shape."""
        assert reason
        is_strict = self.request.settings.within(hook_settings()).strict
        tell_once(located(reason, self.request.function), is_strict, self._warned)
