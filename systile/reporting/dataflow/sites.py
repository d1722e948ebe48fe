"""Where an op comes from: the user's line, and the modules around it.

JAX names an op `jit(f)/jvp(Block_0)/attention/dot_general`, and puts its Python stack beneath.
"""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from itertools import groupby, takewhile
from pathlib import Path
from typing import NamedTuple

from jaxlib.mlir import ir

from systile_dialect.locations import frames, is_library, is_machinery, package_of
from systile_dialect.products import PRODUCTS
from systile_dialect.traversal import find_all, walk

_NEARLY_ALL = 0.9
_OWN_FOLDER = f"{Path(__file__).parents[2]}{os.sep}"
_TRANSFORM = re.compile(r"\b(?:jvp|transpose|vmap|pmap|remat|linearize)\(([^()]*|jit\([^()]*\))\)")
_PLUMBING = re.compile(
    r"|while|body|cond|body_pred|scan|checkpoint|rematted_computation|closed_call|shard_map"
    r"|branch_\d+_fun|custom_[jv][vj]p_call\w*|p?jit(\(.*\))?|.*->.*"
)


class Site(NamedTuple):
    file: str = ""
    line: int = 0
    scope: tuple[str, ...] = ()


class _Frame(NamedTuple):
    function: str
    file: str
    line: int


def site_of(location: ir.Location, model: str) -> Site:
    """An op's scope, and its innermost line in user code or in the installed package `model`."""
    path, stack = _path_and_stack(location)
    # Frames beyond systile's own are those of the call to `report`, not of the model.
    traced = takewhile(lambda frame: not frame.file.startswith(_OWN_FOLDER), stack)

    def is_shown(frame: _Frame) -> bool:
        return not is_library(frame.file) or bool(model and package_of(frame.file) == model)

    scope = _scopes(path) or _functions(list(filter(is_shown, traced)))
    frame = next(filter(is_shown, stack), stack[0] if stack else _Frame("", "", 0))
    return Site(frame.file, frame.line, tuple(scope))


def installed_model(module: ir.Operation) -> str:
    """The package that holds the model, if nearly all work lies behind one line of the user's.

    Of the packages under that line, it is the one whose ops come from the most distinct lines. That
    tells the model from a library of layers, whose few lines are used again and again.
    """
    ops = find_all(module, *PRODUCTS) or walk(module)
    stacks = [_path_and_stack(op.location)[1] for op in ops]
    callers = Counter(next((f for f in each if not is_library(f.file)), None) for each in stacks)
    if max(callers.values(), default=0) < _NEARLY_ALL * len(ops):
        return ""
    lines: dict[str, set[_Frame]] = defaultdict(set)
    for stack in stacks:
        inside = takewhile(lambda frame: is_library(frame.file), stack)
        innermost = {
            package_of(f.file): f for f in reversed(list(inside)) if not is_machinery(f.file)
        }
        for package, frame in innermost.items():
            lines[package].add(frame)
    package = max(lines, key=lambda name: len(lines[name]), default="")
    return package if len(lines[package]) > 1 else ""


def _path_and_stack(location: ir.Location) -> tuple[str, list[_Frame]]:
    path = ""
    while isinstance(location, ir.FusedLoc) and location.locations:
        location = location.locations[0]
    if isinstance(location, ir.NameLoc) and location.name_str.endswith(":"):
        location = location.child_loc  # The primitive's name stands around the op's.
    if isinstance(location, ir.NameLoc):
        path, location = location.name_str, location.child_loc
    return path, [_Frame(function, at.file, at.line) for at, function in frames(location)]


def _scopes(path: str) -> list[str]:
    """The names that the user or a module library gave, without JAX's own."""
    unwrapped = 1
    while unwrapped:
        path, unwrapped = _TRANSFORM.subn(r"\1", path)
    names = (name for name in path.split("/")[:-1] if not _PLUMBING.fullmatch(name))
    return [name for name, _ in groupby(names)]  # Rematerialisation says a name twice.


def _functions(stack: list[_Frame]) -> list[str]:
    """The user's functions, outermost first: the scopes of a program that names none."""
    names = (frame.function.rpartition("<locals>.")[2] for frame in reversed(stack))
    plain = (name.removesuffix(".__call__") for name in names if name and name[0] != "<")
    return list(dict.fromkeys(plain))
