"""Recognises the regions that are one commutative op, for which NumPy has a quicker way."""

from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir

from systile.interpreter.node import Node
from systile_dialect.dtypes import Array, DType, is_inexact, native
from systile_dialect.traversal import body, operations

_UFUNCS: dict[str, np.ufunc] = {
    "stablehlo.add": np.add,
    "stablehlo.multiply": np.multiply,
    "stablehlo.maximum": np.maximum,
    "stablehlo.minimum": np.minimum,
    "stablehlo.and": np.bitwise_and,
    "stablehlo.or": np.bitwise_or,
    "stablehlo.xor": np.bitwise_xor,
}


class UfuncCombiner(NamedTuple):
    ufunc: np.ufunc
    dtype: DType

    @property
    def is_extremum(self) -> bool:
        return self.ufunc in (np.maximum, np.minimum)

    @property
    def accumulator(self) -> DType:
        """The type to combine in: double precision for sums and products of floats.

        Those are rounded once, so they depend neither on the layout in memory nor on the neutral
        padding after the data.
        """
        if self.is_extremum or not is_inexact(self.dtype):
            return native(self.dtype)
        return np.result_type(native(self.dtype), np.float64)

    def reduce(self, x: Array, init: Array, axes: tuple[int, ...]) -> Any:
        start = init.astype(self.accumulator)[()]
        result = self.ufunc.reduce(x, axes, self.accumulator, initial=start)
        if self.is_extremum and self.accumulator.kind == "f" and (zero := result == 0).any():
            negative = self.ufunc is np.minimum  # The sign of the zero that wins a tie.
            wins = ((x == 0) & (np.signbit(x) == negative)).any(axes)
            wins |= start == 0 and np.signbit(start) == negative
            result = np.where(zero, np.where(wins == negative, -0.0, 0.0), result)
        return result.astype(self.dtype, copy=False)


def simple_combiner(
    node: Node, region: int = 0, *, from_left: bool = False
) -> UfuncCombiner | None:
    """The NumPy ufunc that a region amounts to, or None if there is none.

    With `from_left`, the caller applies it one element at a time, so a subtraction counts too.
    """
    block = body(node.op, region)
    ops, arguments = operations(block), list(block.arguments)
    if len(ops) != 2 or len(arguments) != 2 or set(ops[0].operands) != set(arguments):
        return None
    op, ufunc = ops[0], _UFUNCS.get(ops[0].name)
    if from_left and op.name == "stablehlo.subtract" and op.operands[0] == arguments[0]:
        ufunc = np.subtract
    if not ufunc or set(ops[1].operands) != {op.result}:
        return None
    type_ = node.decoder.type_of(op.result)
    combiner = UfuncCombiner(ufunc, type_.dtype)
    if type_.quantisation or (combiner.is_extremum and type_.dtype.kind == "c"):
        return None
    return combiner


def keeps_update(block: ir.Block) -> bool:
    """Whether a scatter's region just returns the updates."""
    arguments, ops = list(block.arguments), operations(block)
    return len(ops) == 1 and list(ops[0].operands) == arguments[len(arguments) // 2 :]
