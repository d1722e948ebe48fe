"""What is known of the bodies of reduce, reduce_window, scatter and select_and_scatter."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import dtypes
from systile_dialect.constants import uniform_value
from systile_dialect.dtypes import DType
from systile_dialect.lattice_type import decode

FLAGGED = "systile.guarded"
"""On an op with a body: its last input flags the elements that are real, and the body obeys."""


@cache
def zero(dtype: DType) -> Any | None:
    """Zero, in each type that has one: float8_e8m0fnu does not."""
    value = dtype.type(0)
    return value if value == 0 else None


@cache
def _additive(dtype: DType) -> Any | None:
    # x + 0.0 turns -0.0 into 0.0, but x + -0.0 is always x.
    value = zero(dtype)
    return -value if value is not None and dtypes.kind(dtype) in ("float", "complex") else value


def _multiplicative(dtype: DType) -> Any | None:
    # (inf + 0i) * (1 + 0i) has a NaN in it.
    return None if dtypes.kind(dtype) == "complex" else dtype.type(1)


def _limit(end: int) -> Callable[[DType], Any | None]:
    return lambda dtype: None if dtypes.kind(dtype) == "complex" else dtypes.limits(dtype)[end]


# Each op's neutral element, and whether combining a value twice is the same as once.
_ALGEBRA: dict[str, tuple[Callable[[DType], Any | None], bool]] = {
    "stablehlo.add": (_additive, False),
    "stablehlo.multiply": (_multiplicative, False),
    "stablehlo.maximum": (_limit(0), True),
    "stablehlo.minimum": (_limit(1), True),
    "stablehlo.and": (lambda dtype: np.array(-1).astype(dtype)[()], True),
    "stablehlo.or": (zero, True),
    "stablehlo.xor": (zero, False),
}


class Combiner(NamedTuple):
    """A body that is one commutative op."""

    name: str
    neutral: Any | None
    idempotent: bool

    def ignores_repeats_of(self, init: ir.Value) -> bool:
        """Whether the result is the same however many times a backend folds `init` in."""
        value = uniform_value(init)
        neutral = 1 if self.neutral is None else self.neutral  # Only complex products have none.
        return self.idempotent or (value is not None and bool(value == neutral))


def combiner_of(block: ir.Block, operand: ir.Value) -> Combiner | None:
    """The op that `block` applies to two elements of `operand`'s type, if that is all it does."""
    ops = block.operations
    if len(ops) != 2 or (name := (op := ops[0].operation).name) not in _ALGEBRA:
        return None
    result, returned, arguments = op.result, ops[1].operands, block.arguments
    if len(arguments) != 2 or any(value != result for value in returned):
        return None
    given, (left, right) = (arguments[0], arguments[1]), op.operands
    dtype = decode(operand.type).dtype  # None if it is quantised.
    if dtype is None or given not in ((left, right), (right, left)):
        return None
    return _combiner(name, dtype) if decode(result.type).dtype is dtype else None


@cache
def _combiner(name: str, dtype: DType) -> Combiner:
    neutral, idempotent = _ALGEBRA[name]
    return Combiner(name, neutral(dtype), idempotent)


def absorbs_sign_of_zero(init: ir.Value) -> bool:
    """Whether `init` is a constant +0.0, or an integer zero.

    A sum that starts from +0.0 never ends as -0.0, so either zero is neutral in it.
    """
    value = uniform_value(init)
    return value is not None and not any(value.tobytes())
