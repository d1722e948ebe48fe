"""What repeated ops have in common. Models repeat their layers, so passes decide a form once."""

from collections.abc import Hashable

from jaxlib.mlir import ir

from systile_dialect.definitions import ELEMENTWISE
from systile_dialect.definitions.table import DEFINITIONS


def form_of(op: ir.Operation) -> Hashable:
    """The name, types and own attributes of a defined op with one result and no regions.

    Marks, whose names have a dialect, are left out. So are the attributes of an elementwise op,
    which bear on no shape.
    """
    name = op.name
    # The bindings cannot fetch the value of a complex constant.
    if name not in DEFINITIONS or name == "stablehlo.constant":
        return None
    if len(op.results) != 1 or len(op.regions):
        return None
    form = [name, op.result.type, *[value.type for value in op.operands]]
    if name not in ELEMENTWISE:
        attributes = op.attributes
        form += [(key, attributes[key]) for key in attributes if "." not in key]
    return tuple(form)
