"""How often a loop runs, where the program's integers tell."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping

from jaxlib.mlir import ir

from systile_dialect import extent as ex
from systile_dialect.attributes import integer
from systile_dialect.constants import read_constant
from systile_dialect.lattice_type import extents_of
from systile_dialect.loops import counters
from systile_dialect.ops import ExtentOp
from systile_dialect.traversal import body, terminator

_ARITHMETIC: dict[str, Callable[..., int | None]] = {
    "stablehlo.add": operator.add,
    "stablehlo.subtract": operator.sub,
    "stablehlo.multiply": operator.mul,
    "stablehlo.divide": lambda a, b: int(a / b) if b else None,
    "stablehlo.maximum": max,
    "stablehlo.minimum": min,
    "stablehlo.negate": operator.neg,
    "stablehlo.convert": int,
    "stablehlo.reshape": int,
}
_DEEPEST = 8


class TripEstimator:
    def __init__(self, sizes: Mapping[str, int], scalars: Mapping[ir.Value, int]) -> None:
        self._sizes = sizes
        self._known: dict[ir.Value, int] = dict(scalars)

    def trips(self, loop: ir.Operation) -> int | None:
        """The count of a loop that steps a counter to a limit; None for any other."""
        self._learn_invariants(loop)
        for counter in counters(loop):
            values = loop.operands[counter.place], counter.limit, counter.step
            start, limit, step = map(self._value, values)
            if start is not None and limit is not None and step is not None:
                return counter.trips(start, limit, step)
        return None

    def _learn_invariants(self, loop: ir.Operation) -> None:
        blocks = body(loop, 0), body(loop, 1)
        for index, passed in enumerate(terminator(blocks[1]).operands):
            value = self._value(loop.operands[index])
            if passed == blocks[1].arguments[index] and value is not None:
                self._known.update((block.arguments[index], value) for block in blocks)

    def _value(self, value: ir.Value, depth: int = 0) -> int | None:
        if value in self._known:
            return self._known[value]
        if not isinstance(value, ir.OpResult) or depth > _DEEPEST:
            return None
        if not isinstance(getattr(value.type, "element_type", None), ir.IntegerType):
            return None
        op = value.owner.operation
        if op.name == ExtentOp.NAME:
            return ex.evaluate(ExtentOp(op).values[0], self._sizes)
        if op.name == "stablehlo.get_dimension_size":
            return ex.evaluate(extents_of(op.operands[0])[integer(op, "dimension")], self._sizes)
        if op.name in _ARITHMETIC:
            operands = [self._value(operand, depth + 1) for operand in op.operands]
            return None if None in operands else _ARITHMETIC[op.name](*operands)
        is_scalar_constant = op.name.endswith(".constant") and not value.type.rank
        return int(read_constant(op)) if is_scalar_constant else None
