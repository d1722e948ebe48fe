"""What repeated ops have in common. Models repeat their layers, so passes decide a form once."""

from collections.abc import Hashable, Iterable
from operator import attrgetter

from jaxlib.mlir import ir

from systile_dialect.combiners import combiner_of
from systile_dialect.constants import uniform_value
from systile_dialect.definitions import ELEMENTWISE
from systile_dialect.definitions.table import DEFINITIONS
from systile_dialect.traversal import TERMINATORS, body

_TYPE = attrgetter("type")


def form_of(op: ir.Operation, operands: Iterable[ir.Value] | None = None) -> Hashable:
    """The name, types and own attributes of a terminator or a defined op with one result, or None.

    Marks, whose names have a dialect, are left out. So are the attributes of an elementwise op,
    which bear on no shape. Of the ops with regions, only a reduce with a known body has a form.
    A caller that has fetched the op's `operands` already can pass them, which saves time.
    """
    name, types = op.name, map(_TYPE, op.operands if operands is None else operands)
    if name in ELEMENTWISE:
        return name, op.result.type, *types
    if name in TERMINATORS:
        return name, *types
    # The bindings cannot fetch the value of a complex constant.
    if name not in DEFINITIONS or name == "stablehlo.constant" or len(op.results) != 1:
        return None
    form = [name, op.result.type, *types]
    if len(op.regions):
        if name != "stablehlo.reduce" or not (combiner := combiner_of(body(op), op.operands[0])):
            return None
        init = uniform_value(op.operands[1])
        form += combiner.name, None if init is None else init.tobytes()
    attributes = op.attributes
    for key in attributes.keys():  # noqa: SIM118  (The bindings iterate over a list much faster.)
        if "." not in key:
            form += key, attributes[key]
    return tuple(form)
