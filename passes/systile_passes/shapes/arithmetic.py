"""Evaluates the small integer tensors that a `?` module computes its shapes with.

Each element becomes an extent, or None if it depends on data. A boolean is 0 or 1, so comparisons
and selections are min, max and products, and the ranges of the symbols fold most of them away.
"""

import operator
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import extent as ex
from systile_dialect.attributes import keyword
from systile_dialect.constants import read_constant
from systile_dialect.dtypes import Array
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import dtype_of
from systile_dialect.ops import ExtentOp
from systile_dialect.ranges import Ranges
from systile_dialect.traversal import producer
from systile_passes.sparsity.known import MOVING

_MOST_ELEMENTS = 64
_SHAPE_TYPES = frozenset({"i1", "i32", "i64", "ui32", "ui64"})


def holds_shapes(value: ir.Value) -> bool:
    tensor = value.type
    return (
        isinstance(tensor, ir.RankedTensorType)
        and str(tensor.element_type) in _SHAPE_TYPES
        and tensor.has_static_shape
        and prod(tensor.shape) <= _MOST_ELEMENTS
    )


class Arithmetic:
    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges
        self.known: dict[ir.Value, Array] = {}

    def contents(self, value: ir.Value) -> Array:
        known = self.known.get(value)
        return np.full(value.type.shape, None, object) if known is None else known

    def evaluate(self, op: ir.Operation) -> None:
        name = op.name
        if name not in _MOVES and name not in _SCALARS:
            return
        if not all(map(holds_shapes, (op.result, *op.operands))) or 0 in op.result.type.shape:
            return
        operands = [self.contents(value) for value in op.operands]
        if name in _MOVES:
            moved = np.asarray(_MOVES[name](op, *operands), object)
            self.known[op.result] = np.broadcast_to(moved, op.result.type.shape)
            return
        unsigned = any(dtype_of(value).kind == "u" for value in (op.result, *op.operands))

        def one(*values: Any) -> Extent | None:
            if any(value is None for value in values):
                return None
            result = _SCALARS[name](self, op, *values)
            # Unsigned arithmetic wraps where an extent would go below zero.
            wraps = result is not None and unsigned and not self.ranges.is_non_negative(result)
            return None if wraps else result

        with np.errstate(all="ignore"):  # Bounds are infinite floats, whose flags NumPy would see.
            each = np.frompyfunc(one, len(operands), 1)(*operands)
        self.known[op.result] = np.asarray(each, object)

    def at_least(self, a: Extent, b: Extent) -> Extent:
        low, high = self.ranges.of(a - b)
        return 1 if low >= 0 else 0 if high < 0 else self.clamp(0, a - b + 1, 1)

    def differs(self, a: Extent, b: Extent) -> Extent:
        return 2 - self.at_least(a, b) - self.at_least(b, a)

    def clamp(self, low: Extent, value: Extent, high: Extent) -> Extent:
        return self.ranges.minimum(self.ranges.maximum(value, low), high)

    def divide(self, a: Extent, b: Extent) -> Extent | None:
        """StableHLO's division, which rounds towards zero."""
        if not self.ranges.is_non_negative(b):
            return self.divide(-a, -b) if self.ranges.is_non_negative(-b) else None
        above, below = self.ranges.maximum(a, 0), self.ranges.maximum(-a, 0)
        return ex.floordiv(above, b) - ex.floordiv(below, b)

    def remainder(self, a: Extent, b: Extent) -> Extent | None:
        quotient = self.divide(a, b)
        return None if quotient is None else a - quotient * b

    def select(self, op: ir.Operation, condition: Extent, a: Extent, b: Extent) -> Extent:
        return self._rounded_down(op, condition, a, b) or b + condition * (a - b)

    def _rounded_down(
        self, op: ir.Operation, condition: Extent, a: Extent, b: Extent
    ) -> Extent | None:
        """Recognises JAX's // and %: a division towards zero, corrected where the signs differ."""
        division = producer(op.operands[2], "stablehlo.divide")
        source = division or producer(op.operands[2], "stablehlo.remainder")
        if source is None or source.result.type.rank:
            return None
        x, y = (self.contents(value).item() for value in source.operands)
        rest = self.remainder(x, y)
        if rest is None:
            return None
        if division is not None:
            opposed, corrected = self.differs(self.clamp(-1, x, 1), self.clamp(-1, y, 1)), b - 1
        else:
            opposed, corrected = self.differs(self.at_least(-1, rest), self.at_least(-1, y)), b + y
        if (condition, a) != (opposed * self.differs(rest, 0), corrected):
            return None
        return ex.floordiv(x, y) if division is not None else x - y * ex.floordiv(x, y)


_COMPARISONS: dict[str, Callable[[Arithmetic, Extent, Extent], Extent]] = {
    "GE": Arithmetic.at_least,
    "GT": lambda s, a, b: s.at_least(a, b + 1),
    "LE": lambda s, a, b: s.at_least(b, a),
    "LT": lambda s, a, b: s.at_least(b, a + 1),
    "NE": Arithmetic.differs,
    "EQ": lambda s, a, b: 1 - s.differs(a, b),
}


def _is_boolean(op: ir.Operation) -> bool:
    return str(op.result.type.element_type) == "i1"


def _numeric(function: Callable[..., Extent]) -> Callable[..., Extent | None]:
    return lambda s, op, *values: None if _is_boolean(op) else function(*values)


def _logical(function: Callable[..., Extent]) -> Callable[..., Extent | None]:
    return lambda s, op, *values: function(*values) if _is_boolean(op) else None


_SCALARS: dict[str, Callable[..., Extent | None]] = {
    "stablehlo.add": _numeric(operator.add),
    "stablehlo.subtract": _numeric(operator.sub),
    "stablehlo.multiply": _numeric(operator.mul),
    "stablehlo.negate": _numeric(operator.neg),
    "stablehlo.and": _logical(operator.mul),
    "stablehlo.or": _logical(lambda a, b: a + b - a * b),
    "stablehlo.not": _logical(lambda a: 1 - a),
    "stablehlo.divide": lambda s, op, a, b: s.divide(a, b),
    "stablehlo.remainder": lambda s, op, a, b: s.remainder(a, b),
    "stablehlo.maximum": lambda s, op, a, b: s.ranges.maximum(a, b),
    "stablehlo.minimum": lambda s, op, a, b: s.ranges.minimum(a, b),
    "stablehlo.abs": lambda s, op, a: s.ranges.maximum(a, -a),
    "stablehlo.sign": lambda s, op, a: s.clamp(-1, a, 1),
    "stablehlo.clamp": lambda s, op, low, a, high: s.clamp(low, a, high),
    "stablehlo.convert": lambda s, op, a: s.differs(a, 0) if _is_boolean(op) else a,
    "stablehlo.compare": lambda s, op, a, b: _COMPARISONS[keyword(op, "comparison_direction")](
        s, a, b
    ),
    "stablehlo.select": Arithmetic.select,
}


_MOVES: dict[str, Callable[..., Array | None]] = {
    **MOVING,
    "stablehlo.constant": lambda op: read_constant(op).astype(object) + 0,
    ExtentOp.NAME: lambda op: np.array(ExtentOp(op).values, object).reshape(op.result.type.shape),
}
