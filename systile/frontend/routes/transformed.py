"""A dynamic function under a transformation of JAX's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from inspect import signature
from typing import Any, Self
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun

from systile.frontend.routes.calls import Invocation
from systile.frontend.routes.deriving import Derivable, Flat, Port
from systile.frontend.routes.plans import Plan, Variant
from systile.frontend.routes.routing import Router
from systile.frontend.routes.serving import Request, Server
from systile.frontend.routes.sizes import as_spec, avals_at
from systile.frontend.static import static_jit
from systile.jax_internals import is_eagerly_transformed, top_level
from systile_dialect import extent as ex
from systile_dialect.errors import UnsupportedError
from systile_dialect.extent import Extent

_STAGED = (
    "it is called inside another jit, scan or the like, whose shapes are fixed: give `dynamic` to "
    "the outer function, or call systile.masked on padded arrays"
)
_CALLS_BACK = "a transformation from outside would repeat its callbacks: transform it inside"
_IRREGULAR = "it is differentiated from outside, and a result's size follows no simple rule"


class Transformed:
    """Keeps the buckets under `grad`, `jvp` and `vmap`. Under `jit` there can be none."""

    def __init__(self, server: Server, new_function: Callable[[Request], Any]) -> None:
        self.server, self._new_function = server, new_function
        self._callees = WeakKeyDictionary[Variant, _Callee]()
        self._derived: list[Any] = []
        """Each jitted function that it has made, static or dynamic."""

    @property
    def compiles(self) -> int:
        return sum(each.compiles for each in self._derived)

    def cache_clear(self) -> None:
        for each in self._derived:
            each.clear_cache()

    @cached_property
    def _staged(self) -> Any:
        """The function at exact shapes. It warns once it is lowered, so `eval_shape` does not."""
        request = self.server.request
        options = request.function, request.settings, request.jit_options
        staged = static_jit(*options, own=True, on_lowering=self.note_staging)
        self._derived.append(staged)
        return staged

    def note_staging(self) -> None:
        self.server.fall_back(UnsupportedError(_STAGED))

    def run(self, call: Invocation) -> Any:
        server, (args, kwargs) = self.server, call.arguments(call.leaves)
        kind = route = None
        if is_eagerly_transformed():
            with top_level():
                kind = server.type_of(call)
                with suppress(Exception):  # It may need the transformation, as for an axis name.
                    route = server.route(kind)
        if route is None:
            return self._staged(*args, **kwargs)
        if route.is_fallback:
            server.fall_back(route.reason)
        if not (kind and (plan := route.plan)):
            return server.static(*args, **kwargs)
        if plan.variant.switchboard:
            server.fall_back(UnsupportedError(_CALLS_BACK))
            return server.static(*args, **kwargs)
        if plan.variant not in self._callees:
            with top_level():
                router, _ = server.router(kind)
            self._callees[plan.variant] = self._callee(kind.structure, router, plan)
        callee = self._callees[plan.variant]
        avals = avals_at(plan.results.types, (port.extents for port in callee.outputs), plan.sizes)
        return plan.results.tree.unflatten(callee(call.leaves, avals))

    def _callee(self, call: Invocation, router: Router, plan: Plan) -> _Callee:
        subject, server = router.subject, self.server
        static = call.flat_function(server.static)
        first = subject.at(plan.sizes)
        with top_level():
            jaxpr = jax.make_jaxpr(static)(*first)

        def function(*leaves: Any) -> Sequence[Any]:
            """Replays the saved jaxpr for the first call's shapes, and traces for any others.

            By the time of the first backward pass, the closure may have moved on.
            """
            shapes = [tuple(n if type(n) is int else None for n in jnp.shape(x)) for x in leaves]
            if shapes == [each.shape for each in first]:
                return list(jaxpr_as_fun(jaxpr)(*leaves))
            return jax.tree.leaves(static(*leaves))

        inputs = list(map(Port, subject.extents, (aval.dtype for aval in subject.avals)))
        outputs = [
            Port(tuple(extent or 0 for extent in spec.shape[: aval.ndim]), aval.dtype)
            for spec, aval in zip(plan.variant.signature.outputs, plan.results.types, strict=True)
        ]
        request = replace(
            server.request,
            buckets=router.building.rungs or None,
            constraints=subject.specs.constraints,
            jit_options={},
        )
        callee = _Callee(function, inputs, outputs, self, request)
        callee.irregular = _symbols(outputs) - _symbols(inputs)
        if not any(server.roles["donate"]):  # A backward pass needs the arguments.
            callee.dynamic = lambda *xs: jax.tree.leaves(server.run(call._replace(leaves=list(xs))))
        return callee

    def derived(self, request: Request) -> Any:
        """A new dynamic function, whose compiles count as those of this one."""
        self._derived.append(self._new_function(request))
        return self._derived[-1]


def _symbols(ports: Sequence[Port]) -> set[str]:
    return ex.symbols(*(extent for port in ports for extent in port.extents))


class _Callee(Derivable):
    """The function, or one derived from it, as a dynamic function with buckets of its own."""

    def __init__(
        self,
        function: Flat,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        owner: Transformed,
        request: Request,
    ) -> None:
        super().__init__(function, inputs, outputs)
        self._owner, self._request = owner, request
        self.irregular: set[str] = set()
        """The symbols of the results that no spec can name."""

    def remade(self, function: Flat, inputs: Sequence[Port], outputs: Sequence[Port]) -> Self:
        other = type(self)(function, inputs, outputs, self._owner, self._request)
        other.irregular = self.irregular
        return other

    def batch_extent(self, size: int) -> Extent:
        return ex.symbol(f"mapped{len(_symbols(self.inputs))}")

    @cached_property
    def dynamic(self) -> Flat:
        if self.irregular & _symbols(self.inputs):
            self._owner.server.fall_back(UnsupportedError(_IRREGULAR))
            return self.function
        specs = tuple(", ".join(map(as_spec, port.extents)) or None for port in self.inputs)
        derived = self.function

        def function(*leaves: Any) -> Sequence[Any]:
            return derived(*leaves)

        # Warnings name the user's function.
        vars(function).update(__signature__=signature(function), __wrapped__=self._request.function)
        request = replace(self._request, function=function, dynamic=specs)
        dynamic: Flat = self._owner.derived(request)
        return dynamic

    def eagerly(self, operands: Sequence[Any], avals: Sequence[Any]) -> Sequence[Any]:
        with top_level():
            return self.dynamic(*operands)

    def staged(self, operands: Sequence[Any], avals: Sequence[Any], platform: str) -> Sequence[Any]:
        self._owner.note_staging()
        return self.function(*operands)
