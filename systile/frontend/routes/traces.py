"""The exact trace: what `jax.jit` makes of a function at real sizes. It is what a call means."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax

from systile.frontend.routes.sizes import Specs
from systile.jax_internals import needs_host
from systile.loading import load
from systile.lowering_scopes import untouched
from systile.program import Program
from systile_dialect.attributes import kind_of
from systile_dialect.errors import UnsupportedError, UnsupportedOpError
from systile_dialect.extent import Extents, evaluate
from systile_dialect.locations import user_line
from systile_dialect.traversal import find_all

Sizes = Mapping[str, int]


class Results(NamedTuple):
    """What a function returns, apart from the shapes."""

    tree: Any
    types: tuple[tuple[Any, bool], ...]
    """The dtype of each leaf, and whether it is weak."""


class Trace:
    """One run of a function on abstract arguments, lowered as `jax.jit` lowers it."""

    def __init__(
        self, function: Callable[..., Any], arguments: Sequence[Any], platform: str
    ) -> None:
        # A new function each time, so that no cache of JAX's serves or keeps this lowering.
        jitted = jax.jit(lambda *leaves: function(*leaves), keep_unused=True)
        with untouched():
            self.traced = jitted.trace(*arguments)
            self.lowered = self.traced.lower(lowering_platforms=(platform,))
        leaves, tree = jax.tree.flatten(self.traced.out_info)
        self.results = Results(tree, tuple((leaf.dtype, leaf.weak_type) for leaf in leaves))

    @cached_property
    def program(self) -> Program:
        return load(self.lowered)

    def require_self_contained(self) -> None:
        """Raises unless a `Program` can stand for this trace: one device, no state, no Python."""
        module = self.lowered.compiler_ir("stablehlo").operation
        if needs_host(self.lowered):
            for op in find_all(module, "stablehlo.custom_call"):
                if "callback" in kind_of(op):
                    why = "calls back into Python, which must not see padding"
                    raise UnsupportedOpError(kind_of(op), why, user_line(op.location))
            raise UnsupportedError("the function has side effects, such as writing a jax.Ref")
        if module.attributes["mhlo.num_partitions"].value > 1:
            raise UnsupportedError("buckets serve one device, but the function uses several")
        if any(dtype == jax.dtypes.float0 for dtype, _ in self.results.types):
            raise UnsupportedError("the function returns the gradient of an integer")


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
        return [jax.ShapeDtypeStruct(shape, a.dtype, weak_type=a.weak_type) for a, shape in pairs]

    def resized(self, sizes: Sizes) -> Subject:
        """The same, with `avals` of these sizes."""
        shapes = (tuple(evaluate(extent, sizes) for extent in each) for each in self.extents)
        return replace(
            self, avals=[a.update(shape=s) for a, s in zip(self.avals, shapes, strict=True)]
        )

    def at(self, sizes: Sizes) -> list[jax.ShapeDtypeStruct]:
        """The arguments, at these sizes."""
        return self.described([aval.shape for aval in self.resized(sizes).avals])

    def trace(self, sizes: Sizes) -> Trace:
        """The trace of a call. The function runs once for each shape, as under `jax.jit`."""
        return Trace(self.jitted, self.at(sizes), self.platform)

    def probe(self, sizes: Sizes) -> Trace:
        """A trace that no call has asked for, and that leaves nothing in the static `jit`."""
        return Trace(self.function, self.at(sizes), self.platform)
