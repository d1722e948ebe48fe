"""From an MLIR location to the line that the user wrote."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from inspect import currentframe
from pathlib import Path
from traceback import walk_stack
from typing import NamedTuple

from jaxlib.mlir import ir

from systile_dialect.scopes import setting

_LIBRARY = re.compile(r"[/\\](site|dist)-packages[/\\]|[/\\]lib[/\\]python3\.\d+[/\\]|^<frozen ")
_SYSTILE = f"{Path(__file__).parents[2] / 'systile'}{os.sep}"
_PACKAGE = re.compile(r".*[/\\](?:site|dist)-packages[/\\](\w+)")
_OWN = _SYSTILE, f"{Path(__file__).parent}{os.sep}"
_MACHINERY = {"jax", "jaxlib", "numpy", "opt_einsum", "systile", "systile_dialect"}
_STANDARD = os.path.dirname(os.__file__) + os.sep
_blaming_libraries = ContextVar("blaming_libraries", default=False)


class SourceLine(NamedTuple):
    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


def frames(location: ir.Location) -> Iterator[tuple[SourceLine, str]]:
    """Every place that a location names, innermost first, each with its function if it has one."""
    pending = [(location, "")]
    while pending:
        location, function = pending.pop()
        if isinstance(location, ir.FileLineColLoc):
            yield SourceLine(location.filename, location.start_line, location.start_col), function
        elif isinstance(location, ir.NameLoc):
            pending.append((location.child_loc, location.name_str))
        elif isinstance(location, ir.CallSiteLoc):
            pending += [(location.caller, ""), (location.callee, "")]
        elif isinstance(location, ir.FusedLoc):
            pending += [(each, "") for each in reversed(location.locations)]


def is_library(file: str) -> bool:
    """Whether a file is installed code. systile's own is, even when it runs from a checkout."""
    return bool(_LIBRARY.search(file)) or file.startswith(_SYSTILE)


def package_of(file: str) -> str:
    """The installed package that a file belongs to; empty if there is none."""
    return installed[1] if (installed := _PACKAGE.match(file)) else ""


@cache
def is_jax(file: str) -> bool:
    spec = find_spec("jax")
    return bool(spec and spec.origin and file.startswith(os.path.dirname(spec.origin) + os.sep))


@cache
def is_machinery(file: str) -> bool:
    """Whether a file is part of Python, NumPy, JAX or systile: what any model runs on."""
    if package := package_of(file):
        return package in _MACHINERY
    return is_jax(file) or file.startswith((*_OWN, _STANDARD, "<frozen "))


def blaming_libraries() -> AbstractContextManager[None]:
    """In this scope `user_line` also names a line of a library, such as a layer of a model."""
    return setting(_blaming_libraries, True)


def user_line(location: ir.Location) -> SourceLine | None:
    """The innermost frame outside installed libraries, or else the innermost of all."""
    stack = [place for place, _ in frames(location)]
    is_passed_over = is_machinery if _blaming_libraries.get() else is_library
    own = (frame for frame in stack if not is_passed_over(frame.file))
    return next(own, stack[0] if stack else None)


def calling_line() -> SourceLine | None:
    """The innermost line now running that is not part of Python, NumPy, JAX or systile."""
    lines = ((frame.f_code.co_filename, line) for frame, line in walk_stack(currentframe()))
    return next((SourceLine(file, line, 1) for file, line in lines if not is_machinery(file)), None)
