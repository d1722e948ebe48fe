"""The models of Equinox and Flax NNX as arguments, as their own forms of `jit` take them.

What is no array stays static, and what the function changes in an NNX object is kept.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import jax
import numpy as np

from systile.frontend.routes.calls import Invocation, Roles
from systile_dialect.errors import InputError


@jax.tree_util.register_dataclass
@dataclass
class _Filtered:
    """A tree whose leaves are static unless they are arrays."""

    arrays: list[Any]
    rest: Any = field(metadata={"static": True})

    @classmethod
    def of(cls, tree: Any) -> _Filtered:
        leaves, structure = jax.tree.flatten(tree)
        # The type keeps 1, 1.0 and True apart.
        static = tuple(None if _is_array(x) else (type(x), x) for x in leaves)
        return cls(list(filter(_is_array, leaves)), (structure, static))

    def whole(self) -> Any:
        (structure, static), arrays = self.rest, iter(self.arrays)
        return structure.unflatten([each[1] if each else next(arrays) for each in static])


@jax.tree_util.register_dataclass
@dataclass
class _Object:
    """Stands for one of a call's NNX objects. The first holds all, as they may share parts."""

    state: Any
    graph: Any = field(metadata={"static": True})
    number: int = field(metadata={"static": True})


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic)


def _is_from(module: str, name: str, value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_object(value: Any) -> bool:
    return _is_from("flax.nnx", "Pytree", value) or _is_from("flax.nnx", "Variable", value)


def is_model(value: Any) -> bool:
    """Whether it is a module of Equinox or an object of NNX."""
    return _is_from("equinox", "Module", value) or _is_object(value)


def _is_ours(value: Any) -> bool:
    return isinstance(value, _Filtered | _Object)


def _needs_filter(value: Any) -> bool:
    if is_model(value):
        return not (_is_object(value) or all(map(_is_array, jax.tree.leaves(value))))
    return not (isinstance(value, Number) or _is_ours(value) or hasattr(value, "shape"))


def as_arrays(
    args: Sequence[Any], kwargs: Mapping[str, Any], static: Roles
) -> tuple[list[Any], dict[str, Any], list[Any]] | None:
    """The arguments with arrays for their models, and the NNX objects. None if there is no need."""
    if not ("equinox" in sys.modules or "flax.nnx" in sys.modules):
        return None
    call = Invocation.of(args, kwargs, static, is_leaf=lambda x: is_model(x) or _is_ours(x))
    parts = call.leaves
    if not any(_is_object(x) or (is_model(x) and _needs_filter(x)) for x in parts):
        return None
    objects = list(filter(_is_object, parts))
    graph, state = sys.modules["flax.nnx"].split(tuple(objects)) if objects else (None, None)
    stand_ins = (_Object(None if i else state, None if i else graph, i) for i in range(len(parts)))
    plain = [
        next(stand_ins) if _is_object(x) else _Filtered.of(x) if _needs_filter(x) else x
        for x in parts
    ]
    return *call.arguments(plain), objects


def with_static_parts(model: Any) -> Any:
    """A model that is only read, as a tree whose leaves are all arrays. `whole` undoes this."""
    return _Filtered.of(model) if is_model(model) and _needs_filter(model) else model


def as_static(leaf: Any) -> Any:
    """Any value as a tree with no leaves. `whole` undoes this."""
    return _Filtered.of(leaf)


def only_reading(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, for where a change to an NNX object could not be kept, and so is an error."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        objects = tuple(filter(_is_object, jax.tree.leaves((args, kwargs), is_model)))
        before = _variables(objects)
        result = function(*args, **kwargs)
        for path, _ in _changed(objects, before):
            raise InputError(
                f"the function changes {'.'.join(map(str, path[1:]))} of an NNX object, which "
                "cannot be kept here: call eval() on it, or give the function a key of its own"
            )
        return result

    return checked


def _changed(objects: Sequence[Any], before: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    """The path and variable of each that is new, or holds other arrays than it did."""
    return [
        (path, variable)
        for path, (variable, values) in _variables(objects).items()
        if path not in before or list(map(id, values)) != list(map(id, before[path][1]))
    ]


def whole(tree: Any, objects: Sequence[Any] = ()) -> Any:
    """Undoes `with_static_parts` and `as_static` throughout a tree, and puts these objects back."""

    def model(x: Any) -> Any:
        if isinstance(x, _Object):
            return objects[x.number]
        return x.whole() if isinstance(x, _Filtered) else x

    return jax.tree.map(model, tree, is_leaf=_is_ours)


def on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function for calls from `as_arrays`. It also returns what it changed in NNX objects."""

    @functools.wraps(function, updated=())
    def lifted(*args: Any, **kwargs: Any) -> tuple[_Filtered, Any]:
        first = next(filter(_is_first, jax.tree.leaves((args, kwargs), _is_ours)), None)
        objects = sys.modules["flax.nnx"].merge(first.graph, first.state) if first else ()
        before = _variables(objects)
        given, named = whole((args, kwargs), objects)
        result = function(*given, **named)
        changed = _changed(objects, before)
        numbers = {id(each): number for number, each in enumerate(objects)}

        def by_number(x: Any) -> Any:
            return _Object(None, None, numbers[id(x)]) if id(x) in numbers else x

        result = jax.tree.map(by_number, result, is_leaf=lambda x: id(x) in numbers)
        updates = sys.modules["flax.nnx"].from_flat_state(changed) if changed else None
        return _Filtered.of(result), updates

    return lifted


def finished(returned: tuple[_Filtered, Any], objects: Sequence[Any]) -> Any:
    """The function's own result. The caller's objects take their updates."""
    result, updates = returned
    if updates is not None:
        sys.modules["flax.nnx"].update(tuple(objects), updates)
    return whole(result.whole(), objects) if objects else result.whole()


def _is_first(value: Any) -> bool:
    return isinstance(value, _Object) and not value.number


def _variables(objects: Sequence[Any]) -> dict[Any, tuple[Any, list[Any]]]:
    """Each variable of these objects by its path, with the arrays that it holds now."""
    nnx = sys.modules.get("flax.nnx")
    flat = nnx.to_flat_state(nnx.state(objects)) if nnx and objects else ()
    return {path: (variable, jax.tree.leaves(variable)) for path, variable in flat}
