"""Evaluates what depends on no argument, such as a mask built from `iota`.

An array here has its value's rank, but size 1 along each axis where the value only repeats. Only
results that every backend must agree on count as known.
"""

from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import dtypes
from systile_dialect.attributes import COMPARISONS, integer, integers, keyword, qualified
from systile_dialect.constants import read_constant
from systile_dialect.definitions import ELEMENTWISE
from systile_dialect.dtypes import Array
from systile_dialect.errors import InputError
from systile_dialect.lattice_type import dtype_of
from systile_dialect.layout import Shape
from systile_dialect.traversal import definition
from systile_passes.sparsity.axes import (
    REDUCE,
    combiner_name,
    is_ordinary,
    links_of,
    logical,
    operands_of,
    shape_of,
)
from systile_passes.sparsity.intervals import TINY

_MOST_BYTES = 1 << 29
_DEEPEST = 100

Rule = Callable[..., Array | None]


def _compact(array: Array) -> Array:
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def _whole(array: Array, value: ir.Value) -> Array:
    return np.broadcast_to(array, shape_of(value))


def _fits(shape: Shape, item_bytes: int) -> bool:
    return prod(shape) * item_bytes <= _MOST_BYTES


def moved(op: ir.Operation, array: Array) -> Array | None:
    """A view of `array` after a broadcast, transpose or reshape; None if that mixes its axes."""
    (link,) = links_of(op) or [{}]
    order = [link[axis] for axis in sorted(link)]
    rest = [axis for axis in range(array.ndim) if axis not in order]
    if any(array.shape[axis] > 1 for axis in rest):
        return None
    shape = [array.shape[link[axis]] if axis in link else 1 for axis in range(op.result.type.rank)]
    return array.transpose(order + rest).reshape(shape)


def _constant(op: ir.Operation) -> Array | None:
    try:
        return read_constant(op)[tuple(map(slice, shape_of(op.result)))]
    except InputError:  # Its value is not in the file, which matters only to a run.
        return None


def _iota(op: ir.Operation) -> Array | None:
    shape, axis = shape_of(op.result), integer(op, "iota_dimension")
    line = np.arange(shape[axis]).reshape([-1 if a == axis else 1 for a in range(len(shape))])
    return _lossless(op, line)


def _reshape(op: ir.Operation, x: Array) -> Array | None:
    if (view := moved(op, x)) is not None or not _fits(shape_of(op.result), x.itemsize):
        return view
    return _whole(x, op.operands[0]).reshape(shape_of(op.result))


def _cut(op: ir.Operation, x: Array, starts: Sequence[int], strides: Sequence[int]) -> Array:
    columns = zip(starts, shape_of(op.result), strides, strict=True)
    return _whole(x, op.operands[0])[tuple(slice(s, s + n * by, by) for s, n, by in columns)]


def _slice(op: ir.Operation, x: Array) -> Array:
    return _cut(op, x, integers(op, "start_indices"), integers(op, "strides"))


def _dynamic_slice(op: ir.Operation, x: Array, *starts: Array) -> Array:
    columns = zip(starts, shape_of(op.operands[0]), shape_of(op.result), strict=True)
    clamped = [min(max(int(start), 0), whole - part) for start, whole, part in columns]
    return _cut(op, x, clamped, [1] * x.ndim)


def _concatenate(op: ir.Operation, *parts: Array) -> Array | None:
    if not _fits(shape_of(op.result), parts[0].itemsize):
        return None
    return np.concatenate(list(map(_whole, parts, op.operands)), integer(op, "dimension"))


def _pad(op: ir.Operation, x: Array, fill: Array) -> Array | None:
    lows, shape = integers(op, "edge_padding_low"), shape_of(op.result)
    place = [slice(low, low + n) for low, n in zip(lows, shape_of(op.operands[0]), strict=True)]
    crops = any(s.start < 0 or s.stop > n for s, n in zip(place, shape, strict=True))
    if crops or any(integers(op, "interior_padding")) or not _fits(shape, x.itemsize):
        return None
    padded = np.full(shape, fill)
    padded[tuple(place)] = x
    return padded


def _is_count(op: ir.Operation) -> bool:
    """Whether a reduce is a sum of integers, which no order changes."""
    is_integer = len(op.results) == 1 and dtype_of(op.result).kind == "i"
    return is_integer and combiner_name(op) == "stablehlo.add"


def _count(op: ir.Operation, x: Array, init: Array) -> Array:
    return np.asarray(_whole(x, op.operands[0]).sum(integers(op, "dimensions"), x.dtype) + init)


def _may_be_flushed(array: Any) -> bool:
    return dtypes.kind(array.dtype) == "float" and bool(array[abs(array) < TINY].any())


def _lossless(op: ir.Operation, exact: Array) -> Array | None:
    """`exact` in the type of the op's result, or None if that would round it.

    Where nothing rounds, neither fusion nor excess precision can change a result.
    """
    result = exact.astype(dtype_of(op.result))
    return result if np.array_equal(result.astype(exact.dtype), exact) else None


def _elementwise(function: Callable[..., Any], *, rounds: bool = False) -> Rule:
    def evaluate(op: ir.Operation, *operands: Array) -> Array | None:
        is_float = dtypes.kind(operands[-1].dtype) == "float"
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        if not _fits(shape, 8 if rounds and is_float else dtype_of(op.result).itemsize):
            return None
        if not (rounds and is_float):
            return np.asarray(function(*operands), dtype_of(op.result))
        if operands[0].itemsize == 8:
            return None
        return _lossless(op, np.asarray(function(*(x.astype(np.float64) for x in operands))))

    return evaluate


def _compare(op: ir.Operation, x: Array, y: Array) -> Array | None:
    if keyword(op, "compare_type") == "TOTALORDER":
        return None
    return _elementwise(COMPARISONS[keyword(op, "comparison_direction")])(op, x, y)


def _convert(op: ir.Operation, x: Array) -> Array | None:
    dtype = dtype_of(op.result)
    if not _fits(x.shape, dtype.itemsize):
        return None
    return x.astype(dtype) if bool in (x.dtype, dtype) else _lossless(op, x)


def _bitcast(op: ir.Operation, x: Array) -> Array | None:
    dtype = dtype_of(op.result)
    return x.view(dtype) if dtypes.bits(dtype) == dtypes.bits(x.dtype) else None


def _dividing(function: Callable[[Array, Array], Any]) -> Rule:
    rule = _elementwise(function, rounds=True)
    return lambda op, x, y: rule(op, x, y) if (y > 0).all() else None


def _quotient(x: Array, y: Array) -> Any:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


MOVING: dict[str, Rule] = {
    "stablehlo.broadcast_in_dim": moved,
    "stablehlo.transpose": moved,
    "stablehlo.reshape": _reshape,
    "stablehlo.slice": _slice,
    "stablehlo.concatenate": _concatenate,
}
"""These read no element, so they also serve arrays of extents."""

_RULES: dict[str, Rule] = {
    "constant": _constant,
    "sdy.constant": _constant,
    "iota": _iota,
    "reverse": lambda op, x: np.flip(x, integers(op, "dimensions")),
    "dynamic_slice": _dynamic_slice,
    "pad": _pad,
    "reduce": _count,
    "convert": _convert,
    "bitcast_convert": _bitcast,
    "shift_left": _elementwise(np.left_shift),
    "compare": _compare,
    "divide": _dividing(_quotient),
    "remainder": _dividing(np.fmod),
    "add": _elementwise(np.add, rounds=True),
    "subtract": _elementwise(np.subtract, rounds=True),
    "multiply": _elementwise(np.multiply, rounds=True),
    "select": _elementwise(np.where),
    "and": _elementwise(np.bitwise_and),
    "or": _elementwise(np.bitwise_or),
    "xor": _elementwise(np.bitwise_xor),
    "not": _elementwise(np.invert),
    **{
        name: _elementwise(getattr(np, name))
        for name in ("abs", "sign", "floor", "ceil", "maximum", "minimum")
    },
    "negate": _elementwise(np.negative),
}
_RULES = MOVING | {qualified(name): rule for name, rule in _RULES.items()}


class Known:
    """Evaluates each value once, and only when asked."""

    def __init__(self) -> None:
        self._is_fixed: dict[ir.Value, bool] = {}
        self._arrays: dict[ir.Value, Array | None] = {}

    def is_fixed(self, value: ir.Value, depth: int = 0) -> bool:
        """Whether `of` may succeed. This evaluates nothing."""
        if value not in self._is_fixed:
            op = definition(value)
            self._is_fixed[value] = (
                op is not None
                and depth < _DEEPEST
                and op.name in _RULES
                and is_ordinary(value)
                and (op.name != REDUCE or _is_count(op))
                and all(self.is_fixed(each, depth + 1) for each in operands_of(op))
            )
        return self._is_fixed[value]

    def of(self, value: ir.Value) -> Array | None:
        value = logical(value)
        if value not in self._arrays:
            self._arrays[value] = self._evaluate(value.owner) if self.is_fixed(value) else None
        return self._arrays[value]

    def assume(self, value: ir.Value, array: Array) -> None:
        """Takes the elements of a value that the caller has worked out."""
        self._is_fixed[value], self._arrays[value] = True, array

    def forget(self, erased: Iterable[ir.Value]) -> None:
        """Drops what is known of erased values, as a new value may take the address of one."""
        for value in erased:
            self._is_fixed.pop(value, None)
            self._arrays.pop(value, None)

    def _evaluate(self, op: ir.Operation) -> Array | None:
        operands = [self.of(value) for value in op.operands]
        if any(operand is None for operand in operands):
            return None
        if op.name in ELEMENTWISE and any(map(_may_be_flushed, operands)):
            return None
        with np.errstate(all="ignore"):
            array = _RULES[op.name](op, *operands)
        return None if array is None else _compact(np.asarray(array))
