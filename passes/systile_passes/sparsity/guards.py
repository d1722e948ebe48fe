"""The run-time test that inputs keep their bounds: how to write it, and how to read it back."""

import math
from functools import partial, reduce

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.attributes import keyword
from systile_dialect.lattice_type import dtype_of, logical_type
from systile_dialect.traversal import definition, producer
from systile_passes.logical import BOOL, converted
from systile_passes.sparsity.axes import (
    REDUCE,
    combiner_name,
    is_float,
    is_ordinary,
    links_of,
    logical,
    operands_of,
)
from systile_passes.sparsity.facts import Bounds
from systile_passes.sparsity.intervals import largest
from systile_passes.sparsity.known import Known

_ROOM_FOR_A_SUM = 2.0**40


def _tests(value: ir.Value, bound: float) -> list[ir.Value]:
    """Emits scalar tests that all hold only if `value` is finite and within `bound`.

    They use sums and maxima, the cheapest passes over a tensor that a backend has.
    """
    is_bounded = bound < largest(dtype_of(value))
    if dtype_of(value).itemsize < 4:
        value = converted(value, np.dtype(np.float32))

    def is_within(name: str, neutral: float) -> ir.Value:
        size = builder.fold(name, builder.apply("abs", value), neutral)
        return builder.compare(size, "LE", builder.constant(dtype_of(value).type(bound)))

    if is_bounded and bound >= _ROOM_FOR_A_SUM:
        return [is_within("add", 0)]
    # A sum is finite only if each term is. Not every backend's maximum keeps a NaN.
    is_finite = builder.create("is_finite", logical_type((), BOOL), builder.fold("add", value, 0))
    return [is_finite, is_within("maximum", -math.inf)] if is_bounded else [is_finite]


def write_guard(bounds: Bounds) -> ir.Value:
    tests = [test for value, bound in bounds.items() for test in _tests(value, bound)]
    if not tests:
        return builder.constant(np.True_)
    return reduce(partial(builder.apply, "and"), tests)


def read_guard(condition: ir.Value, known: Known) -> Bounds:
    """The bounds that hold wherever `condition` is true. A test of any other form gives none."""
    finite: list[ir.Value] = []
    limits: dict[ir.Value, float] = {}
    holding = [logical(condition)]
    for truth in holding:
        if (op := definition(truth)) is None or not all(map(is_ordinary, op.operands)):
            continue
        operands = operands_of(op)
        if op.name == "stablehlo.and":
            holding += operands
        elif op.name == "stablehlo.is_finite":
            finite += _widened_from(_folded(operands[0], "add"))
        elif op.name == "stablehlo.compare" and keyword(op, "comparison_direction") == "LE":
            limit = known.of(operands[1])
            if limit is None or not 0 <= (most := float(limit.max())) < math.inf:
                continue
            for name in ("add", "maximum"):
                sizes = _folded(operands[0], name)
                size = None if sizes is None else producer(sizes, "stablehlo.abs")
                tested = _widened_from(size and logical(size.operands[0]))
                limits.update(dict.fromkeys(tested, most))
                finite += tested if name == "add" else []
    return {value: limits.get(value, math.inf) for value in finite}


def _folded(total: ir.Value, name: str) -> ir.Value | None:
    op = producer(total, REDUCE)
    is_fold = op and links_of(op) and combiner_name(op) == f"stablehlo.{name}"
    return logical(op.operands[0]) if op and is_fold else None


def _widened_from(value: ir.Value | None) -> list[ir.Value]:
    """A float, and the narrower one that it is a copy of."""
    if value is None or not (is_ordinary(value) and is_float(value)):
        return []
    op = producer(value, "stablehlo.convert")
    if op and links_of(op) and dtype_of(op.operands[0]).itemsize < dtype_of(value).itemsize:
        return [value, *_widened_from(logical(op.operands[0]))]
    return [value]
