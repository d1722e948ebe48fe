"""The exact trace: what `jax.jit` makes of a function at real sizes. It is what a call means."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax

from systile.frontend.jaxprs import mesh_in
from systile.frontend.routes.sizes import Specs, avals_at
from systile.frontend.routes.symbolic.fourier import LOWERING_RULES
from systile.jax_internals import (
    device_count,
    host_callbacks,
    lower_with_rules,
    needs_host,
    release_with,
)
from systile.loading import load
from systile.loading.effects import is_callback
from systile.lowering_scopes import untouched
from systile.program import Program
from systile_dialect.attributes import kind_of
from systile_dialect.custom_calls import configuration
from systile_dialect.errors import UnsupportedError, UnsupportedOpError
from systile_dialect.extent import Extents, shape_at
from systile_dialect.locations import user_line
from systile_dialect.traversal import find_all

Sizes = Mapping[str, int]


class Results(NamedTuple):
    """What a function returns, apart from the shapes."""

    tree: Any
    types: tuple[Any, ...]
    """The aval of each leaf, with 0 for every dimension."""
    mesh: Any = None
    """The mesh that the function itself names, if it does."""


class Trace:
    """One run of a function on abstract arguments, lowered as `jax.jit` lowers it."""

    def __init__(
        self, function: Callable[..., Any], arguments: Sequence[Any], platform: str
    ) -> None:
        # A new function each time, so that no cache of JAX's serves or keeps this lowering.
        jitted = jax.jit(lambda *leaves: function(*leaves), keep_unused=True)
        is_symbolic = any(jax.export.is_symbolic_dim(n) for each in arguments for n in each.shape)
        with untouched():
            self.traced = jitted.trace(*arguments)
            self.lowered = lower_with_rules(self.traced, platform, LOWERING_RULES * is_symbolic)
        jaxpr = self.traced.jaxpr
        release_with(self.traced)
        types = tuple(aval.update(shape=(0,) * aval.ndim) for aval in jaxpr.out_avals)
        is_shared = device_count(self.lowered.compiler_ir("stablehlo")) > 1
        mesh = mesh_in(jaxpr.jaxpr) if is_shared else None
        self.results = Results(jax.tree.structure(self.traced.out_info), types, mesh)

    @cached_property
    def program(self) -> Program:
        return load(self.lowered)

    def require_self_contained(self, but_for_callbacks: bool = False) -> None:
        """Raises unless a `Program` can stand for this trace: no state, and no Python."""
        if needs_host(self.lowered) and not (but_for_callbacks and self._only_calls_back()):
            module = self.lowered.compiler_ir("stablehlo").operation
            for op in find_all(module, "stablehlo.custom_call", "stablehlo.send"):
                if "callback" in kind_of(op) or "is_host_transfer" in op.attributes:
                    why = "calls back into Python, which JAX prepares for one shape"
                    raise UnsupportedOpError(kind_of(op), why, user_line(op.location))
            raise UnsupportedError("the function has side effects, such as writing a jax.Ref")
        if any(aval.dtype == jax.dtypes.float0 for aval in self.results.types):
            raise UnsupportedError("the function returns the gradient of an integer")

    def _only_calls_back(self) -> bool:
        """Whether all that it needs of the host is callbacks of the plain kind, on one device."""
        module, count = self.lowered.compiler_ir("stablehlo"), len(host_callbacks(self.lowered))
        ops = filter(is_callback, find_all(module.operation, "stablehlo.custom_call"))
        indices = {configuration(op)["index"] for op in ops}
        return bool(count) and indices == set(range(count)) and device_count(module) == 1


def _typed_sharding(aval: Any) -> Any:
    """Only over explicit mesh axes can a function see how its arguments are sharded."""
    return aval.sharding if aval.sharding.mesh.explicit_axes else None


@dataclass(frozen=True)
class Subject:
    """A function, and all about its arguments but their sizes. Both callables take flat leaves."""

    function: Callable[..., Any]
    jitted: Callable[..., Any]
    """The same under the static `jit`, which keeps its trace for a compile of the exact shape."""
    avals: Sequence[Any]
    extents: Sequence[Extents]
    specs: Specs
    platform: str

    def described(self, shapes: Sequence[tuple[Any, ...]]) -> list[jax.ShapeDtypeStruct]:
        """The arguments, with these shapes."""
        pairs = zip(self.avals, shapes, strict=True)
        return [
            jax.ShapeDtypeStruct(shape, a.dtype, weak_type=a.weak_type, sharding=_typed_sharding(a))
            for a, shape in pairs
        ]

    def resized(self, sizes: Sizes) -> Subject:
        """The same, with `avals` of these sizes."""
        return replace(self, avals=avals_at(self.avals, self.extents, sizes))

    def at(self, sizes: Sizes) -> list[jax.ShapeDtypeStruct]:
        """The arguments, at these sizes."""
        return self.described([shape_at(each, sizes) for each in self.extents])

    def trace(self, sizes: Sizes) -> Trace:
        """The trace of a call. The function runs once for each shape, as under `jax.jit`."""
        return Trace(self.jitted, self.at(sizes), self.platform)

    def probe(self, sizes: Sizes) -> Trace:
        """A trace that no call has asked for, and that leaves nothing in the static `jit`."""
        return Trace(self.function, self.at(sizes), self.platform)
