"""The inputs that a command line gives, and which of the program's arguments each one is."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxlib.mlir import ir

from systile.cli.array_files import Named, is_untyped, read_arrays
from systile.cli.specs import parse_spec
from systile.loading import inputs
from systile.program import Program
from systile_dialect import extent as ex
from systile_dialect.errors import InputError
from systile_dialect.signature import TensorSpec
from systile_dialect.traversal import body


def read_inputs(options: argparse.Namespace) -> list[Named]:
    """Arrays from files and `TensorSpec`s, in the order given."""
    if options.files and options.arg:
        raise InputError(
            "to mix files and shapes, give each with --arg, so that they have an order"
        )
    given: list[Named] = []
    for text in options.files or options.arg:
        if Path(text).is_file() or ("." in text and not text.endswith("]")):
            given += read_arrays(Path(text))
        else:
            given.append(Named(None, parse_spec(text)))
    return given


def by_name(
    given: Sequence[Named], names: Sequence[str | None]
) -> tuple[dict[str, Any], list[Any]]:
    """The inputs that have one of these names, and the others in order."""
    named: dict[str, Any] = {}
    others = []
    for name, value in given:
        if name and name in names and name not in named:
            named[name] = value
        else:
            others.append(value)
    return named, others


def in_order(given: Sequence[Named], names: Sequence[str | None]) -> list[Any]:
    """Each input where its name stands. The others fill the places that are left."""
    named, values = by_name(given, names)
    for position, name in enumerate(names):
        if name in named:
            values.insert(position, named.pop(name))
    return values


def argument_names(program: Program) -> list[str | None]:
    """The name of each argument, if it has one. JAX writes it into the argument's location."""
    places = (argument.location for argument in body(program.main).arguments)
    return [place.name_str if isinstance(place, ir.NameLoc) else None for place in places]


def fitted(program: Program, given: Sequence[Any], sizes: Mapping[str, int]) -> list[Any]:
    """The inputs with concrete shapes and the program's narrow types, checked against it."""
    signature = inputs.symbolic_signature(program)
    arguments = list(given)
    symbolic = [i for i, x in enumerate(given) if not all(isinstance(n, int) for n in x.shape)]
    # An argument whose value is a size cannot be random.
    shapes = {i: TensorSpec(given[i].dtype, given[i].shape) for i in inputs.mere_shapes(given)}
    unset = [i for i in signature.scalars if shapes.get(i) == signature.inputs[i]]
    if sizes and not (symbolic or unset):
        raise InputError("--size has nothing to set: the inputs that were given fix every size")
    for index in unset:
        arguments[index] = inputs.argument_shapes(program, sizes)[index]
    chosen = inputs.choose_sizes(program, sizes) if symbolic else {}
    for index in symbolic:
        shape = ex.parse_extents(f"[{', '.join(map(str, given[index].shape))}]")
        arguments[index] = TensorSpec(given[index].dtype, ex.shape_at(shape, chosen))
    for index, (array, spec) in enumerate(zip(arguments, signature.inputs, strict=False)):
        is_saved_untyped = spec.dtype.isbuiltin != 1
        if is_saved_untyped and is_untyped(array) and array.itemsize == spec.dtype.itemsize:
            arguments[index] = array.view(spec.dtype)
    signature.bind(arguments)
    return arguments
