"""How a function carries its layouts from systile-assign-layouts to the tiler."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from jaxlib.mlir import ir

from systile_dialect.errors import InputError
from systile_dialect.lattice_type import extents_of
from systile_dialect.layout import Shape
from systile_dialect.locations import user_line
from systile_dialect.traversal import body, destinations

LAYOUTS = "systile.layouts"
"""On an op, the placement of each result. On a function, of each argument."""

_NUMBERS = r"(\d{1,18}(?:,\d{1,18})*)"
_TEXT = re.compile(rf"\[{_NUMBERS}\]\{{{_NUMBERS}\}}(?: depth {_NUMBERS})?")


class Placement(NamedTuple):
    """Written as `[104,256]{1,0}`, and for a product as `[104,256]{1,0} depth 128`."""

    padded: Shape
    order: Shape
    """The axes from minor to major."""
    depth: Shape = ()
    """Of a product's result: the padded size of each contracted axis."""

    def __str__(self) -> str:
        padded, order, depth = (",".join(map(str, numbers)) for numbers in self)
        return f"[{padded}]{{{order}}}" + (f" depth {depth}" if depth else "")


def as_mark(*placements: Placement | None) -> ir.Attribute:
    """The value of `LAYOUTS` for values with these placements."""
    return ir.ArrayAttr.get([ir.StringAttr.get(str(each or "")) for each in placements])


def take_marks(
    function: ir.Operation, ops: Iterable[ir.Operation]
) -> dict[ir.Value, Placement] | None:
    """Reads the marks, and takes them off. None if the function was given no layouts."""
    if LAYOUTS not in function.attributes:
        return None
    placed: dict[ir.Value, Placement] = {}
    known: dict[ir.Attribute, list[Placement | None]] = {}
    for op in (function, *ops):
        attributes = op.attributes
        if (mark := attributes.get(LAYOUTS)) is None:
            continue
        del attributes[LAYOUTS]
        values = body(op).arguments if op is function else op.results
        each = known.get(mark)
        if each is None or len(each) != len(values):
            each = known[mark] = _read(op, mark, values)
        for index, placement in enumerate(each):
            if placement:
                placed[values[index]] = placement
        if op.name == "stablehlo.while":
            for carries in destinations(op)[1:]:
                pairs = zip(carries, each, strict=True)
                placed.update((carry, placement) for carry, placement in pairs if placement)
    return placed


def _read(
    op: ir.Operation, mark: ir.Attribute, values: Sequence[ir.Value]
) -> list[Placement | None]:
    texts = (
        [str(getattr(each, "value", each)) for each in mark]
        if isinstance(mark, ir.ArrayAttr)
        else []
    )
    if len(texts) != len(values) or not all(map(_suits, texts, values)):
        message = f'{LAYOUTS} needs an entry such as "[8,128]{{1,0}}" for each value, but is {mark}'
        raise InputError(message, user_line(op.location))
    return list(map(_parse, texts))


def _suits(text: str, value: ir.Value) -> bool:
    """Whether the text is empty, or a placement of the value's rank."""
    if (placement := _parse(text)) is None:
        return not text
    axes = list(range(len(extents_of(value))))
    return sorted(placement.order) == axes and len(placement.padded) == len(axes)


@lru_cache(maxsize=4096)
def _parse(text: str) -> Placement | None:
    match = _TEXT.fullmatch(text)
    if not match:
        return None
    return Placement(*(tuple(map(int, each.split(","))) for each in match.groups() if each))
