"""Copies the ops of a row's function to another place, where its extents are other ones."""

from collections.abc import Callable
from functools import cache

from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.extent import Extent, format_extents
from systile_dialect.lattice_type import is_static, known_extents, logical_type
from systile_dialect.nesting import read_by, with_nested
from systile_dialect.ops import ExtentOp
from systile_dialect.traversal import defined_by


class Copier:
    def __init__(self, rename: Callable[[Extent], Extent]) -> None:
        """`rename` gives the new form of each extent that is no number."""
        self.extent = cache(lambda extent: extent if isinstance(extent, int) else rename(extent))
        self._type = cache(self._new_type)

    def _new_type(self, old: ir.Type) -> ir.Type:
        extents = known_extents(old) if isinstance(old, ir.RankedTensorType) else None
        if extents is None or is_static(extents):
            return old
        return logical_type(map(self.extent, extents), old.element_type)

    def copy(self, op: ir.Operation, find: Callable[[ir.Value], ir.Value]) -> list[ir.Value]:
        """The results of a copy, which reads `find(value)` for each value from outside `op`."""
        instead = {value: find(value) for value in read_by(op)}
        copy = op.clone().operation
        for each in with_nested(copy):
            for index, value in enumerate(each.operands):
                if value in instead:
                    each.operands[index] = instead[value]
            for value in defined_by(each):
                value.set_type(self._type(value.type))
            if each.name == ExtentOp.NAME:
                extents = format_extents(map(self.extent, ExtentOp(each).values))
                each.attributes["values"] = builder.attribute(extents)
        return list(copy.results)
