"""A call's arguments as `jax.jit` sees them: static values, and a flat list of arrays."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import Parameter, signature
from typing import Any, NamedTuple

import jax
import numpy as np

from systile.dynamic.resizing import resizer
from systile.packed import call_unpacked
from systile_dialect.errors import InputError

Roles = tuple[tuple[int, ...], tuple[str, ...]]
Place = int | str
"""Of an argument in a call: its position, or its keyword."""


class Dynamic:
    """The option `dynamic`: one string for all arguments, a spec for each, or specs by name."""

    def __init__(self, function: Callable[..., Any], given: Any) -> None:
        if not isinstance(given, str | tuple | list | Mapping):
            raise InputError(
                f'dynamic must have a spec for each argument, as in (None, "n, _") or '
                f'{{"x": "n, _"}}, not {given!r}'
            )
        self.given = given
        self._parameters = _parameters(function)
        kinds = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
        self.positional = [name for name, kind in self._parameters.items() if kind in kinds]
        if isinstance(given, Mapping) and Parameter.VAR_KEYWORD not in self._parameters.values():
            for name in given.keys() - self._parameters.keys():
                known = ", ".join(self._parameters) or "none"
                raise InputError(f"dynamic names {name!r}, but the parameters are: {known}")

    def of_call(self, args: Sequence[Any], kwargs: Collection[str]) -> dict[Place, Any]:
        """The spec of each argument that has one, however the call passes it."""
        if isinstance(self.given, str):
            return dict.fromkeys(range(len(args)), self.given)
        if isinstance(self.given, Mapping):
            pairs = (
                (place, spec)
                for name, spec in self.given.items()
                for place in self._places(name, len(args), kwargs)
            )
        else:
            given = ((index, spec) for index, spec in enumerate(self.given) if spec is not None)
            pairs = ((self._place(index, len(args), kwargs), spec) for index, spec in given)
        return {place: spec for place, spec in pairs if spec is not None}

    def _places(self, name: Place, count: int, kwargs: Collection[str]) -> Sequence[Place]:
        if isinstance(name, int):
            return [name] if name < count else []
        kind = self._parameters.get(name)
        if kind is Parameter.VAR_POSITIONAL:
            return range(len(self.positional), count)
        if kind is Parameter.VAR_KEYWORD:
            return [each for each in kwargs if each not in self._parameters]
        if name in self.positional[:count]:
            return [self.positional.index(name)]
        return [name] if name in kwargs else []

    def _place(self, index: int, count: int, kwargs: Collection[str]) -> Place:
        if index < count:
            return index
        if index < len(self.positional) and self.positional[index] in kwargs:
            return self.positional[index]
        raise InputError(f"dynamic has a spec for argument {index}, but the call gives {count}")


def _parameters(function: Callable[..., Any]) -> dict[str, Any]:
    """The kind of each parameter. Of a function with no signature, any argument may be one."""
    try:
        return {name: each.kind for name, each in signature(function).parameters.items()}
    except ValueError:
        return {"args": Parameter.VAR_POSITIONAL, "kwargs": Parameter.VAR_KEYWORD}


def places_of(roles: Roles, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Place]:
    """Where a call has the arguments that `jax.jit` was told of by number or by name."""
    positions, names = roles
    present = (index % len(args) for index in positions if -len(args) <= index < len(args))
    return [*present, *(name for name in names if name in kwargs)]


class Invocation(NamedTuple):
    """The arguments of one call, flattened, with the static ones set aside."""

    leaves: Sequence[Any]
    tree: Any
    static: tuple[tuple[int | str, type, Any], ...]
    """The type keeps 1, 1.0 and True apart."""

    @classmethod
    def of(
        cls,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        static: Roles = ((), ()),
        is_leaf: Callable[[Any], bool] | None = None,
    ) -> Invocation:
        positional, named, fixed = list(args), dict(kwargs), []
        for place in places_of(static, args, kwargs):
            holder: Any = named if isinstance(place, str) else positional
            fixed.append((place, type(holder[place]), holder[place]))
            holder[place] = None
        return cls(*jax.tree.flatten((positional, named), is_leaf), tuple(fixed))

    def flat_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function` as a function of the leaves of a call like this one."""
        structure = self.without_arrays()

        def flat(*leaves: Any) -> Any:
            args, kwargs = structure.arguments(leaves)
            return call_unpacked(function, args, kwargs)

        return flat

    def arguments(self, leaves: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments of a call like this one, with these leaves."""
        args, kwargs = self.tree.unflatten(leaves)
        for place, _, value in self.static:
            (kwargs if isinstance(place, str) else args)[place] = value
        return args, kwargs

    def without_arrays(self) -> Invocation:
        """The same structure, which keeps no argument alive."""
        return self._replace(leaves=(None,) * len(self.leaves))

    def like(self, avals: Sequence[Any]) -> Invocation:
        """The call with each leaf padded or cut to the shape of its aval."""
        pairs = zip(self.leaves, avals, strict=True)
        leaves = [x if np.shape(x) == a.shape else resizer(x, a.shape)(x) for x, a in pairs]
        return self._replace(leaves=leaves)

    def _numbered(self) -> Any:
        """The positional and the keyword arguments, with its number in place of each leaf."""
        return self.tree.unflatten(range(len(self.leaves)))

    def leaves_of(self, places: Sequence[Place]) -> list[int]:
        """Which leaves belong to these arguments."""
        args, kwargs = self._numbered()
        return jax.tree.leaves([kwargs[p] if isinstance(p, str) else args[p] for p in places])

    def specs(self, dynamic: Dynamic) -> list[str | None]:
        """The shape spec of each leaf."""
        return self.by_leaf(dynamic.of_call(*self._numbered()), "dynamic")

    def by_leaf(self, prefixes: Mapping[Place, Any], option: str) -> list[Any]:
        """For each leaf, what stands above it in its argument's prefix tree; or else None."""
        found: list[Any] = [None] * len(self.leaves)

        def assign(value: Any, subtree: Any) -> None:
            for index in jax.tree.leaves(subtree):
                found[index] = value

        args, kwargs = self._numbered()
        for place, prefix in prefixes.items():
            argument = kwargs[place] if isinstance(place, str) else args[place]
            try:
                jax.tree.map(assign, prefix, argument, is_leaf=lambda x: x is None)
            except ValueError as error:
                message = f"{option}[{place!r}] is not a prefix of argument {place!r}'s tree"
                raise InputError(f"{message}: {error}") from None
        return found

    def name(self, leaf: int) -> str:
        """What to call a leaf in a message, such as `args[0]['x']`."""
        paths = jax.tree.leaves_with_path(self._numbered())
        head, *rest = paths[leaf][0]
        return ("kwargs" if head.idx else "args") + jax.tree_util.keystr(tuple(rest))
