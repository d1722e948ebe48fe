"""Gives every value of a function its extents, from those of the arguments. It edits nothing."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from jaxlib.mlir import ir

from systile_dialect.attributes import Rules, integer, keyword, kind_of, text
from systile_dialect.axis_map import by_label
from systile_dialect.custom_calls import SHAPE_OPERANDS
from systile_dialect.definitions.table import axes_of
from systile_dialect.errors import UnsupportedOpError
from systile_dialect.extent import Extent, Extents, format_extents, symbol
from systile_dialect.lattice_type import is_dynamic
from systile_dialect.locations import user_line
from systile_dialect.ops import BindOp
from systile_dialect.ranges import Ranges
from systile_dialect.signature import Requirement
from systile_dialect.traversal import operations, producer
from systile_passes.shapes.arithmetic import Arithmetic

ShapeRule = Callable[["Analysis", ir.Operation], Sequence[Sequence[Extent]]]
SHAPE_RULES = Rules[ShapeRule]()
shape_rule = SHAPE_RULES.register
"""Registers how an op's results get their extents, in place of its axis map."""


class Analysis:
    """The extents of one function's values, and the requirements that its ops put on them."""

    def __init__(
        self,
        extents: Mapping[ir.Value, Extents],
        scalars: Mapping[ir.Value, Extent],
        given: Sequence[Requirement],
    ) -> None:
        self.ranges = Ranges()
        self.arithmetic = Arithmetic(self.ranges)
        self.arithmetic.known.update((v, np.array(e, object)) for v, e in scalars.items())
        self.extents: dict[ir.Value, Extents] = dict(extents)
        """Of the values that have a `?`."""
        self.equalities: dict[tuple[Extent, Extent], None] = {}
        self.requirements: dict[Extent, Requirement] = {}
        self.shape_operands: dict[tuple[ir.Operation, int], Extents] = {}
        self.assertions: list[ir.Operation] = []
        """Those that the requirements now stand for."""
        for requirement in given:
            self._require(requirement)

    def of(self, value: ir.Value) -> Extents:
        if value in self.extents:
            return self.extents[value]
        return tuple(getattr(value.type, "shape", ()))

    def maybe_sizes(self, op: ir.Operation, index: int) -> Extents | None:
        """The contents of an operand, flattened, if they follow from the sizes alone."""
        values = tuple(self.arithmetic.contents(op.operands[index]).flat)
        if None in values:
            return None
        self.shape_operands[op, index] = values
        return values

    def sizes(self, op: ir.Operation, index: int) -> Extents:
        values = self.maybe_sizes(op, index)
        if values is None:
            raise unknown(op, "has a shape that depends on data")
        return values

    def fixed(self, op: ir.Operation, index: int) -> list[int]:
        values = [value for value in self.sizes(op, index) if isinstance(value, int)]
        if len(values) != len(self.sizes(op, index)):
            raise unknown(op, "has a stride or dilation that depends on a size")
        return values

    def same(self, op: ir.Operation, *shapes: Sequence[Extent]) -> Extents:
        """The one shape that `op` needs all of these to be."""
        merged = tuple(map(_simplest, zip(*shapes, strict=True)))
        for shape in shapes:
            for a, b in zip(merged, shape, strict=True):
                if a != b:
                    both = f"{format_extents(merged)} and {format_extents(shape)}"
                    message = f"'{op.name}' needs {both} to match, but {{0}} is not {{1}}"
                    self._equate(a, b, message, (a, b))
        return merged

    def _equate(self, a: Extent, b: Extent, message: str, values: Extents) -> None:
        self.equalities[a, b] = None
        self._require(Requirement(a - b, message, values))
        self._require(Requirement(b - a, message, values))

    def _require(self, requirement: Requirement) -> None:
        if requirement.is_assumed or not self.ranges.is_non_negative(requirement.non_negative):
            self.requirements.setdefault(requirement.non_negative, requirement)
            self.ranges.assume(requirement.non_negative)

    def define(
        self, op: ir.Operation, values: Sequence[ir.Value], shapes: Sequence[Sequence[Extent]]
    ) -> None:
        for value, shape in zip(values, shapes, strict=True):
            sizes = zip(getattr(value.type, "shape", ()), shape, strict=True)
            merged = self.same(op, shape, [size if size >= 0 else e for size, e in sizes])
            if is_dynamic(value):
                self.extents[value] = merged

    def visit(self, block: ir.Block) -> None:
        for op in operations(block):
            kind = kind_of(op)
            if kind == "stablehlo.get_dimension_size":
                size = self.of(op.operands[0])[integer(op, "dimension")]
                self.arithmetic.known[op.result] = np.array(size, object)
            elif kind == BindOp.NAME:
                bind = BindOp(op)
                self.ranges.narrow(bind.symbol, high=bind.most)
                self.arithmetic.known[op.result] = np.array(symbol(bind.symbol), object)
            elif kind == "@shape_assertion":
                self._assert(op)
            elif any(map(is_dynamic, (*op.results, *op.operands))):
                rule = SHAPE_RULES.get(kind, Analysis.shapes_by_axes)
                self.define(op, op.results, rule(self, op))
            elif kind in SHAPE_RULES and (len(op.regions) or "dynamic" in kind):
                self.define(op, op.results, SHAPE_RULES[kind](self, op))
            else:
                self.arithmetic.evaluate(op)

    def shapes_by_axes(self, op: ir.Operation) -> Sequence[Sequence[Extent]]:
        """Each result axis has the extent of the operands' axes with its label, or else its own."""
        axes = axes_of(op)
        pairs = zip(axes.operands, op.operands, strict=False)
        operands = [by_label(labels, self.of(value)) for labels, value in pairs]
        known: dict[int | None, Extent] = {}
        for label in set().union(*operands):
            known[label] = _simplest([each[label] for each in operands if label in each])
        for each in operands:
            self.same(op, [known[label] for label in each], list(each.values()))
        shapes = [self.of(result) for result in op.results]
        for index, labels in enumerate(axes.results):
            shapes[index] = tuple(map(known.get, labels, shapes[index]))
        is_open = any(ir.ShapedType.get_dynamic_size() in shape for shape in shapes)
        return self._declared_shapes(op) if is_open else shapes

    def _declared_shapes(self, op: ir.Operation) -> list[Extents]:
        if SHAPE_OPERANDS not in op.attributes:
            raise unknown(op, "has no rule for its dynamic shape")
        return [self.sizes(op, int(i)) for i in np.asarray(op.attributes[SHAPE_OPERANDS])]

    def _assert(self, op: ir.Operation) -> None:
        holds, *values = (self.arithmetic.contents(value).item() for value in op.operands)
        if None in (holds, *values):
            raise unknown(op, "asserts something that depends on data")
        message, quoted = text(op, "error_message"), tuple(values)
        self.assertions.append(op)
        test = producer(op.operands[0], "stablehlo.compare")
        direction = "" if test is None else keyword(test, "comparison_direction")
        if test is None or direction not in ("GE", "EQ"):
            self._require(Requirement(holds - 1, message, quoted))
            return
        a, b = (self.arithmetic.contents(value).item() for value in test.operands)
        if direction == "GE":
            self._require(Requirement(a - b, message, quoted))
        elif a != b:
            self._equate(a, b, message, quoted)


def _simplest(equals: Sequence[Extent]) -> Extent:
    return min(equals, key=lambda extent: (not isinstance(extent, int), len(str(extent))))


def unknown(op: ir.Operation, why: str) -> UnsupportedOpError:
    return UnsupportedOpError(kind_of(op), why, user_line(op.location))
