"""A PROGRAM of the form `model.py:name`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import jax

from systile.cli.array_files import Named, is_untyped
from systile.cli.given_inputs import argument_names, by_name, in_order
from systile.cli.python_files import import_file, user_code
from systile.frontend.capture import as_program
from systile.loading import load
from systile.program import Program
from systile_dialect import dtypes
from systile_dialect.errors import InputError
from systile_dialect.signature import TensorSpec


def from_python(
    path: Path, name: str | None, given: Sequence[Named], to_run: bool
) -> Callable[[str | None], tuple[Program, list[Any]]]:
    """Runs the file. The result gives a platform's program and arguments.

    `name` is a function, a tuple `(function, *args)`, or anything that `load` takes.
    """
    source = _definition(path, name)

    def for_platform(platform: str | None) -> tuple[Program, list[Any]]:
        captured = partial(as_program, platform=platform, to_run=to_run)
        if isinstance(source, tuple) and source and callable(source[0]):
            with user_code(path):
                program, examples = captured(source[0], source[1:])
            return program, in_order(given, argument_names(program)) or examples
        if not callable(source):
            program = load(source, platform=platform)
            return program, in_order(given, argument_names(program))

        with user_code(path):
            function, values = _bound(source, given, f"{path}:{name}")
        scope = jax.export.SymbolicScope()
        wide = any(isinstance(x, TensorSpec) and x.dtype in dtypes.WIDE for x in values)
        with user_code(path), jax.enable_x64(True) if wide else nullcontext():
            return captured(function, [_traceable(x, scope) for x in values])

    return for_platform


def _definition(path: Path, name: str | None) -> Any:
    module = import_file(path)
    try:
        return attrgetter(name or "")(module)
    except AttributeError:
        own = vars(module).items()
        defined = [key for key, f in own if getattr(f, "__module__", None) == module.__name__]
        problem = f"{path} has no {name!r}" if name else f"name a function, as in {path}:function"
        raise InputError(f"{problem}; it defines {', '.join(defined) or 'none'}") from None


def _bound(
    function: Callable[..., Any], given: Sequence[Named], title: str
) -> tuple[Callable[..., Any], list[Any]]:
    """A function of positional arguments, and those. A name can skip parameters with defaults."""
    signature = inspect.signature(function)
    parameters = signature.parameters
    named, values = by_name(given, list(parameters))
    for position, (name, each) in enumerate(parameters.items()):
        if name in named and position <= len(values) and each.kind < each.KEYWORD_ONLY:
            values.insert(position, named.pop(name))
    try:
        signature.bind(*values, **named)
    except TypeError as error:
        raise InputError(
            f"{title} takes ({', '.join(parameters)}), but {len(given)} arguments were given "
            f"({error}): give each as --arg 'f32[100,200]', or in a .npy or .npz file"
        ) from None

    def with_keywords(*arrays: Any) -> Any:
        keywords = dict(zip(named, arrays[len(values) :], strict=True))
        return function(*arrays[: len(values)], **keywords)

    return with_keywords if named else function, [*values, *named.values()]


def _traceable(given: Any, scope: Any) -> Any:
    if isinstance(given, TensorSpec):
        shape = jax.export.symbolic_shape(", ".join(map(str, given.shape)), scope=scope)
        return jax.ShapeDtypeStruct(shape, given.dtype)
    if is_untyped(given) and given.itemsize == 2:  # The only such type of that width.
        return given.view(dtypes.from_xla("bf16"))
    if is_untyped(given):
        raise InputError(
            "a file holds bare bytes, as NumPy saves fp8 and int4, and a function does not say of "
            "which type: save them as uint8, and use jax.lax.bitcast_convert_type in the function"
        )
    return given
