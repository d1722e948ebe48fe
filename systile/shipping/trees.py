"""Trees of arguments and results, in a form that needs none of their classes."""

from __future__ import annotations

import ast
import re
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

Path = tuple[str | int, ...]


def _step(key: Any) -> str | int:
    """One step of a path: an index, a key or the name of a field."""
    step = next(getattr(key, name) for name in ("key", "idx", "name") if hasattr(key, name))
    return step if type(step) is int else str(step)


def head_of(place: str | int, parameters: Sequence[str]) -> str | int:
    """The name of the argument at this position or keyword; its position if it has no name."""
    return parameters[place] if isinstance(place, int) and place < len(parameters) else place


def numbers_by_path(tree: Any, parameters: Sequence[str]) -> dict[Path, int]:
    """The number of each leaf of `(args, kwargs)`, by a path that starts with its argument."""
    args, kwargs = tree.unflatten(range(tree.num_leaves))
    return {
        (head_of(place, parameters), *map(_step, path)): leaf
        for place, argument in (*enumerate(args), *sorted(kwargs.items()))
        for path, leaf in jax.tree.leaves_with_path(argument)
    }


def described(static: Any) -> dict[str, Any]:
    """A static argument as text, less any address. `is_plain` if it holds no user's class."""
    value = jax.tree.map(lambda x: x.item() if isinstance(x, np.generic) else x, static)
    text = re.sub(r" at 0x[0-9a-f]+", "", repr(value))
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return {"value": text, "is_plain": False}
    return {"value": text, "is_plain": True}


def shown(path: Path) -> str:
    head, *rest = path
    return (head if isinstance(head, str) else f"args[{head}]") + "".join(f"[{s!r}]" for s in rest)


def to_json(tree: Any) -> Any:
    """A tree whose leaves are numbers. A class of the user's becomes a dict of its fields."""
    if tree is None or isinstance(tree, int):
        return tree
    children = jax.tree.leaves_with_path(tree, is_leaf=lambda node: node is not tree)
    items = [[_step(key), to_json(child)] for (key,), child in children]
    if hasattr(tree, "_fields"):
        return {"type": "namedtuple", "name": type(tree).__name__, "items": items}
    return {"type": type(tree).__name__ if type(tree) in (tuple, list) else "dict", "items": items}


def builder_of(node: Any) -> Callable[[Sequence[Any]], Any]:
    """A function from flat results to the tree that `to_json` described."""
    if node is None or isinstance(node, int):
        return lambda leaves: None if node is None else leaves[node]
    keys, parts = [key for key, _ in node["items"]], [builder_of(c) for _, c in node["items"]]
    make: Callable[[list[Any]], Any]
    if node["type"] == "namedtuple":
        make = namedtuple(node["name"], keys)._make  # type: ignore[attr-defined]
    elif node["type"] == "dict":
        return lambda leaves: {key: part(leaves) for key, part in zip(keys, parts, strict=True)}
    else:
        make = {"tuple": tuple, "list": list}[node["type"]]
    return lambda leaves: make([part(leaves) for part in parts])
