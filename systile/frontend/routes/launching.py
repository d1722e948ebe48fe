"""From the arguments of a call to the executable of its bucket, and back, in few microseconds."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.tree_util import default_registry

from systile.dynamic.padded_call import on_host
from systile.dynamic.resizing import Resize, resizer
from systile.dynamic.trips import count_trips
from systile.frontend.routes.calls import Dynamic, Invocation, Place, Roles, places_of
from systile.frontend.routes.placement import Whereabouts, shardings_by_position
from systile.frontend.routes.plans import Bucket, Plan
from systile.frontend.routes.traces import Results
from systile.jax_internals import NOT_CACHED, fetch, if_cached, is_top_level, placed_type
from systile.loading.stages import from_stored, stored_form
from systile.lowering_scopes import already_lowered
from systile.runtime import Embedded
from systile_dialect.traversal import main_function

_MOST_KINDS_OF_CALL = 4
_MOST_SHAPES = 4096
_PASSED_ON = ("compiler_options", "device", "backend")
_flatten = default_registry.flatten


def call_module(module: Embedded, avals: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
    """Calls a module under a trace, with random keys among the arguments and results."""
    found = module(*map(stored_form, arrays), like=avals)
    return [*map(from_stored, found, (aval.dtype for aval in avals)), *found[len(avals) :]]


class Launcher:
    """A bucket as a `jax.jit` function. It takes the sizes, and then the call's own arguments."""

    def __init__(
        self,
        bucket: Bucket,
        plan: Plan,
        call: Invocation,
        roles: Mapping[str, Roles],
        options: Mapping[str, Any],
    ) -> None:
        """`roles` has the "static" and the "donate" arguments; `options` are `jax.jit`'s."""
        self.counts_trips = plan.variant.ledger.counts_trips
        lowered = bucket.program.module
        if self.counts_trips:
            lowered = bucket.program.transformed([])
            count_trips(main_function(lowered.operation))
        self.module = module = Embedded(lowered, plan.variant.switchboard)
        self.shapes, results = bucket.call.shapes, plan.results

        def main(added: Sequence[Any], /, *args: Any, **kwargs: Any) -> Any:
            if jax.config.jax_disable_jit:
                return NOT_CACHED
            leaves = Invocation.of(args, kwargs, roles["static"]).leaves
            return call_module(module, results.types, [*leaves, *added])

        self._jitted = jax.jit(main, **self._options(call, results, roles, options))
        self.if_cached = if_cached(self._jitted)

    def _options(
        self,
        call: Invocation,
        results: Results,
        roles: Mapping[str, Roles],
        given: Mapping[str, Any],
    ) -> dict[str, Any]:
        """The user's options, for a function with one more argument and flat results."""
        options = {name: given[name] for name in _PASSED_ON if name in given}
        for role, (positions, names) in roles.items():
            options[f"{role}_argnums"] = tuple(i if i < 0 else i + 1 for i in positions)
            options[f"{role}_argnames"] = names
        if "in_shardings" in given:
            options["in_shardings"] = (None, *shardings_by_position(call, given).values())
        if "out_shardings" in given:
            returned = Invocation.of([results.tree.unflatten(results.types)], {})
            each = returned.by_leaf({0: given["out_shardings"]}, "out_shardings")
            options["out_shardings"] = each + [None] * self.counts_trips
        return options

    def compile(self, added: Sequence[Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        with already_lowered():
            self._jitted.lower(added, *args, **kwargs).compile()

    def __call__(self, added: Sequence[Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with already_lowered():
            return self._jitted(added, *args, **kwargs)


class Fitted:
    """Runs the calls of one shape and placement in one bucket: pads, launches, and cuts back."""

    def __init__(
        self, plan: Plan, launch: Launcher, call: Invocation, placement: Whereabouts
    ) -> None:
        self.tab, self.launch, self._tree = plan.tab, launch, plan.results.tree
        self._real_shapes = [
            (index, shape[: plan.results.types[index].ndim])
            for index, shape in plan.fit.results.items()
        ]
        self._cuts: dict[Hashable, Resize] = {}
        home, own = placement.home(plan.results.mesh), len(call.leaves)
        self.pads = {
            index: resizer(x, launch.shapes[index][: x.ndim], placement.leaves[index] or home)
            for index, x in enumerate(call.leaves)
            if index in launch.shapes
        }
        given = enumerate(map(np.asarray, (*plan.inputs, *plan.fit.sizes)), own)
        padded = (on_host(x, launch.shapes.get(index, x.shape)) for index, x in given)
        self.added = tuple(resizer(x, x.shape, home)(x) for x in padded)

    def padded(self, call: Invocation) -> tuple[Sequence[Any], list[Any], dict[str, Any]]:
        """What the launch takes for this call."""
        pads = self.pads
        leaves = [pads[i](x) if i in pads else x for i, x in enumerate(call.leaves)]
        return self.added, *call.arguments(leaves)

    def run(self, call: Invocation) -> Any:
        results = self.launch(*self.padded(call))
        if self.launch.counts_trips and self.tab.wants_trips:
            trips = fetch(results[-1].addressable_data(0))
            self.tab.ledger.note_trips(self.tab, float(trips))
        return self.finished(results)

    def finished(self, results: list[Any]) -> Any:
        """Cuts the launch's flat results to their real shapes, and rebuilds their tree."""
        if self.launch.counts_trips:
            results.pop()
        for index, shape in self._real_shapes:
            result = results[index]
            cut = self._cuts.get(key := (index, placed_type(result)))
            if cut is None:
                cut = self._cuts[key] = resizer(result, shape)
            results[index] = cut(result)
        return self._tree.unflatten(results)


class WarmCalls:
    """Serves a call like an earlier one, with a look at its dynamic arguments alone.

    All else about it is checked by JAX's own dispatch, in C++.
    """

    def __init__(self, dynamic: Dynamic, static: Roles, exact: Any) -> None:
        """`exact` is the function under the static `jit`."""
        self._dynamic, self._static = dynamic, static
        self.exact = if_cached(exact)
        self.was_exact = False
        """Whether the latest call ran at its exact shape, as the next then likely will."""
        self._places: dict[Hashable, list[Place]] = {}
        self._known: dict[Hashable, list[tuple[Fitted, list[tuple[int, Resize]]]] | None] = {}

    def clear(self) -> None:
        self._known = {}

    def _dynamic_part(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Place], list[Any], tuple[Any, ...]]:
        """The arguments that have a spec, their leaves, and a key that starts with their tree."""
        form = len(args), *kwargs
        places = self._places.get(form)
        if places is None:
            static = places_of(self._static, args, kwargs)
            places = [p for p in self._dynamic.of_call(args, kwargs) if p not in static]
            self._places[form] = places
        leaves, tree = _flatten([args[p] if isinstance(p, int) else kwargs[p] for p in places])
        return places, leaves, (tree, form, *map(placed_type, leaves))

    def remember(self, call: Invocation, fitted: Fitted | None) -> None:
        """Notes how to serve calls like this one: by `fitted`, or if None at their exact shape."""
        places, leaves, key = self._dynamic_part(*call.arguments(call.leaves))
        if len(self._known) >= _MOST_SHAPES:
            self.clear()
        if fitted is None:
            self._known[key] = None
            return
        own = enumerate(call.leaves_of(places))
        pads = [(place, fitted.pads[leaf]) for place, leaf in own if leaf in fitted.pads]
        if all(placed_type(leaves[place]) for place, _ in pads):
            others = (each for each in self._known.get(key) or () if each[0].tab is not fitted.tab)
            self._known[key] = [(fitted, pads), *others][:_MOST_KINDS_OF_CALL]

    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The result, or NOT_CACHED if the call must take the long way."""
        if not is_top_level():
            return NOT_CACHED
        places, leaves, key = self._dynamic_part(args, kwargs)
        kinds = self._known.get(key, ())
        self.was_exact = kinds is None
        if kinds is None:
            return self.exact(*args, **kwargs)
        for fitted, pads in kinds:
            if not fitted.tab.is_settled():
                break
            padded, positional, named = leaves.copy(), list(args), kwargs.copy()
            for place, pad in pads:
                padded[place] = pad(padded[place])
            for where, value in zip(places, key[0].unflatten(padded), strict=True):
                if isinstance(where, int):
                    positional[where] = value
                else:
                    named[where] = value
            results = fitted.launch.if_cached(fitted.added, *positional, **named)
            if results is not NOT_CACHED:
                fitted.tab.charge()
                return fitted.finished(results)
        return NOT_CACHED
