"""Shifting a line by its maximum, and dividing it by its sum: why a softmax needs one mask.

A line is the elements along one axis. If its padding is -inf, then after `x - max(x)` it is still
-inf, unless the maximum is NaN or -inf, and then every real element of the line is NaN as well.
`exp` makes that padding zero, and dividing by the sum, which is at least one, keeps it so. A sum or
a product over the line may rely on such a fact, as a NaN in the line decides its result anyway.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxlib.mlir import ir

from systile_dialect.attributes import integers
from systile_dialect.combiners import combiner_of
from systile_dialect.constants import uniform_value
from systile_dialect.lattice_type import extents_of
from systile_dialect.ops import MaskOp, RelayoutOp
from systile_dialect.padding import Facts, Fill
from systile_dialect.signature import ranges_of
from systile_dialect.traversal import before_any, body, enclosing_function, producer


def _data(value: ir.Value) -> ir.Value:
    """The earliest value that has the same real elements."""
    return before_any((MaskOp.NAME, RelayoutOp.NAME), value)


def _is_minus_infinity(value: ir.Value) -> bool:
    spread = producer(_data(value), "stablehlo.broadcast_in_dim")
    return bool(uniform_value(_data(value) if spread is None else spread.operands[0]) == -np.inf)


def _line_axis(op: ir.Operation, combiner: str, init: float) -> int | None:
    """The axis along which `op`'s second operand repeats this reduction of its first."""
    source, value = op.operands
    if producer(value, "stablehlo.broadcast_in_dim") is None:
        return None
    places = list(range(source.type.rank))  # Where each axis of `value` ends up.
    while (reduce := producer(value := _data(value), "stablehlo.reduce")) is None:
        if (step := producer(value, "stablehlo.broadcast_in_dim")) is not None:
            places = [places[axis] for axis in integers(step, "broadcast_dimensions")]
            value = step.operands[0]
        elif init < 0 and (step := producer(value, "stablehlo.maximum")) is not None:
            others = [each for each in step.operands if not _is_minus_infinity(each)]
            if len(others) != 1:
                return None
            value = others[0]
        else:
            return None
    axes, found = integers(reduce, "dimensions"), combiner_of(body(reduce), reduce.operands[0])
    matches = (
        found is not None
        and found.name == combiner
        and uniform_value(reduce.operands[1]) == init
        and _data(reduce.operands[0]) == _data(source)
        and len(axes) == 1
        and places == [axis for axis in range(source.type.rank) if axis not in axes]
    )
    return axes[0] if matches else None


def shifted(op: ir.Operation, operands: Sequence[Facts]) -> Iterator[Fill]:
    """The facts of `x - max(x)`: padding of -inf stays so, unless its line has a real NaN."""
    for fact in operands[0]:
        if fact.value == -np.inf and not fact.or_nan:
            axis = _line_axis(op, "stablehlo.maximum", -np.inf)
            if axis is None or axis not in fact.axes:
                continue
            # An empty line has no real element to hold the NaN.
            if ranges_of(enclosing_function(op)).is_non_negative(extents_of(op.result)[axis] - 1):
                yield Fill(fact.value, frozenset({axis}), or_nan=True)


def scaled(op: ir.Operation, operands: Sequence[Facts]) -> Iterator[Fill]:
    """The facts of `e / sum(e)`, where `e` is `exp` of a shifted line: its zeros stay zeros."""
    for fact in operands[0]:
        is_weight = fact.or_nan and producer(_data(op.operands[0]), "stablehlo.exponential")
        if is_weight and {_line_axis(op, "stablehlo.add", 0)} == fact.axes:
            yield fact
