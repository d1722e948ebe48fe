"""A Python pass's options, which are its fields, to and from the text `a=1 b=2,3`."""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from systile.opt.pipeline_text import Element, split
from systile_dialect.errors import InputError
from systile_passes.base import Pass

_Built = TypeVar("_Built")

BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def boolean(text: str) -> bool:
    if text.lower() not in BOOLEANS:
        raise ValueError
    return BOOLEANS[text.lower()]


_SCALARS: dict[object, Callable[[str], Any]] = {str: str, int: int, float: float, bool: boolean}


def options_of(kind: type) -> dict[str, dataclasses.Field[Any]]:
    """The fields, by their names on the command line."""
    return {field.name.replace("_", "-"): field for field in dataclasses.fields(kind) if field.init}


def build_pass(kind: type[_Built], element: Element) -> _Built:
    """A pass or a pipeline, with the element's options."""
    options, values = options_of(kind), {}
    for item in split(element.options, " \t\n"):
        name, has_value, value = item.partition("=")
        if not (field := options.get(name.replace("_", "-"))):
            known = ", ".join(options) or "none"
            raise InputError(f"{element.name} has no such option {name}; its options: {known}")
        type_ = _declared_type(kind, field)
        try:
            if not has_value and type_ is not bool:
                raise ValueError
            values[field.name] = _read(value if has_value else "true", type_)
        except (ValueError, KeyError):
            message = f"the option {name} of {element.name} takes {type_name(kind, field)}"
            raise InputError(f"{message}, not {value!r}") from None
    for name, field in options.items():
        if field.name not in values and is_required(field):
            raise InputError(f"{element.name} needs the option {name}")
    return kind(**values)


def is_required(field: dataclasses.Field[Any]) -> bool:
    return field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING


def _declared_type(kind: type, field: dataclasses.Field[Any]) -> Any:
    """Of a union, such as `str | Target | None`, the member that text can give."""
    type_: Any = field.type
    if isinstance(type_, str):
        owner = next(c for c in kind.__mro__ if field.name in inspect.get_annotations(c))
        type_ = inspect.get_annotations(owner, eval_str=True)[field.name]
    if get_origin(type_) in (UnionType, Union):
        members = [member for member in get_args(type_) if member is not NoneType]
        return next((member for member in members if member in _SCALARS), members[0])
    return type_


def type_name(kind: type, field: dataclasses.Field[Any]) -> str:
    type_ = _declared_type(kind, field)
    if get_origin(type_) is Literal:
        return "one of " + ", ".join(map(str, get_args(type_)))
    if get_origin(type_) is tuple:
        return f"list of {get_args(type_)[0].__name__}"
    return str(type_.__name__)


def _read(text: str, type_: Any) -> Any:
    if get_origin(type_) is tuple:
        inside = text[1:-1] if text[:1] + text[-1:] == "{}" else text
        return tuple(_read(item, get_args(type_)[0]) for item in split(inside, ","))
    if len(text) > 1 and text[0] + text[-1] in ('""', "''", "{}"):
        text = text[1:-1]
    if get_origin(type_) is Literal:
        return {str(choice): choice for choice in get_args(type_)}[text]
    return _SCALARS[type_](text)


def format_value(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(format_value, value))
    if isinstance(value, bool):
        return str(value).lower()
    text = str(getattr(value, "name", value))  # A target goes by its name.
    return f"{{{text}}}" if re.search(r"[\s,]", text) else text


def format_options(step: Pass) -> str:
    """The options that differ from their defaults."""
    values = ((name, f, getattr(step, f.name)) for name, f in options_of(type(step)).items())
    return " ".join(f"{name}={format_value(v)}" for name, f, v in values if v != f.default)
