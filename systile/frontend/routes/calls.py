"""A call's arguments as `jax.jit` sees them: static values, and a flat list of arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from systile_dialect.errors import InputError

Roles = tuple[tuple[int, ...], tuple[str, ...]]


def _chosen(roles: Roles, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[int | str]:
    positions, names = roles
    present = (index % len(args) for index in positions if -len(args) <= index < len(args))
    return [*present, *(name for name in names if name in kwargs)]


class Invocation(NamedTuple):
    leaves: list[Any]
    tree: Any
    static: tuple[tuple[int | str, type, Any], ...]
    """The type keeps 1, 1.0 and True apart."""

    @classmethod
    def of(cls, args: Sequence[Any], kwargs: Mapping[str, Any], static: Roles) -> Invocation:
        positional, named, fixed = list(args), dict(kwargs), []
        for place in _chosen(static, args, kwargs):
            holder: Any = named if isinstance(place, str) else positional
            fixed.append((place, type(holder[place]), holder[place]))
            holder[place] = None
        return cls(*jax.tree.flatten((positional, named)), tuple(fixed))

    def flat_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        tree, static = self.tree, self.static

        def flat(*leaves: Any) -> Any:
            args, kwargs = tree.unflatten(leaves)
            for place, _, value in static:
                (kwargs if isinstance(place, str) else args)[place] = value
            return function(*args, **kwargs)

        return flat

    def without_arrays(self) -> Invocation:
        """The same structure, which keeps no argument alive."""
        return self._replace(leaves=[None] * len(self.leaves))

    def like(self, avals: Sequence[Any]) -> list[Any]:
        """The leaves, with a description in place of each whose shape is not that of its aval."""
        pairs = zip(self.leaves, avals, strict=True)
        return [
            x if np.shape(x) == a.shape else jax.ShapeDtypeStruct(a.shape, a.dtype)
            for x, a in pairs
        ]

    def _numbered(self) -> tuple[list[Any], dict[str, Any]]:
        args, kwargs = self.tree.unflatten(range(len(self.leaves)))
        return args, kwargs

    def leaves_of(self, roles: Roles) -> list[int]:
        """Which leaves belong to these arguments."""
        args, kwargs = self._numbered()
        places = _chosen(roles, args, kwargs)
        return jax.tree.leaves([kwargs[p] if isinstance(p, str) else args[p] for p in places])

    def specs(self, dynamic: Any) -> list[str | None]:
        """The shape spec of each leaf. Keywords, and arguments beyond the specs, have none."""
        args, _ = self._numbered()
        each = [dynamic] * max(len(args), 1) if isinstance(dynamic, str) else list(dynamic)
        if any(spec is not None for spec in each[len(args) :]):
            raise InputError(
                f"dynamic has a spec for argument {len(each) - 1}, but the call gives {len(args)} "
                "by position: a keyword argument cannot be dynamic"
            )
        specs: list[str | None] = [None] * len(self.leaves)

        def assign(spec: Any, subtree: Any) -> None:
            for index in jax.tree.leaves(subtree):
                specs[index] = spec

        for position, (spec, argument) in enumerate(zip(each, args, strict=False)):
            try:
                jax.tree.map(assign, spec, argument, is_leaf=lambda x: x is None)
            except ValueError as error:
                message = f"dynamic[{position}] is not a prefix of argument {position}'s tree"
                raise InputError(f"{message}: {error}") from None
        return specs

    def name(self, leaf: int) -> str:
        paths = jax.tree.leaves_with_path(self._numbered())
        head, *rest = paths[leaf][0]
        return ("kwargs" if head.idx else "args") + jax.tree_util.keystr(tuple(rest))
