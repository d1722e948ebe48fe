"""How far a correct implementation of one op may stray from the exact result.

An op is exact (it moves or selects), correctly rounded, or has a method with an error of its own:
an order of summation, a polynomial, a factorisation. The figures here are typical magnitudes of
that error, before the result is rounded. Their users add a margin.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod, sqrt
from typing import NamedTuple

import numpy as np
from jaxlib.mlir import ir

from systile.checking.elements import finite_size, flushed_below, format_of, widened
from systile.checking.running import Visit
from systile.simulator.on_target import precision_of
from systile_dialect import attributes
from systile_dialect.definitions.table import DEFINITIONS, Definition, Kind, Rounding
from systile_dialect.dtypes import Array, DType, is_inexact
from systile_dialect.lattice_type import dtype_of
from systile_dialect.products import PRODUCTS, Product, product_of
from systile_dialect.target import Target
from systile_dialect.traversal import called_body, walk

_F32 = np.dtype(np.float32)
_SAMPLE = 256


class Evaluation(NamedTuple):
    """One result of one execution of an op."""

    visit: Visit
    number: int
    dtype: DType
    """The type that the program gives the result. The arrays may be wider."""

    @property
    def result(self) -> Array:
        return self.visit.results[self.number]

    @property
    def working_unit(self) -> float:
        """Functions and products of narrow types are computed in f32."""
        return min(format_of(self.dtype).unit, format_of(_F32).unit)

    def on(self, change: Callable[[Array], Array]) -> Array:
        """The result's size, had each float operand been changed."""
        # The first operand of select_and_scatter only selects.
        kept = 1 if short_name(self.visit.op) == "select_and_scatter" else 0
        operands = [
            np.asarray(change(x), x.dtype) if index >= kept and is_inexact(x.dtype) else x
            for index, x in enumerate(self.visit.operands)
        ]
        return np.asarray(abs(widened(self.visit.evaluate(operands)[self.number])))


Method = Callable[[Evaluation], Array]
"""The error of each element. Infinity means that the specification leaves the value open."""


def short_name(op: ir.Operation) -> str:
    """One name for an op in any dialect, as a custom call, and with dynamic attributes."""
    return _shortened(attributes.kind_of(op))


def _shortened(name: str) -> str:
    return name.lstrip("@").rpartition(".")[2].removeprefix("dynamic_")


def correctly_rounded(step: Evaluation) -> Array:
    return np.zeros(())


def _function(units: float, near_zero: float = 0.0) -> Method:
    """An approximation. One that subtracts large terms also has an absolute error."""

    def error(step: Evaluation) -> Array:
        size = abs(widened(step.result))
        finite = np.isfinite(size)
        # The parts of a complex function cancel, and its infinities vary between libraries.
        is_complex = step.dtype.kind == "c"
        scale = units * step.working_unit
        floor = max(near_zero, 1.0 if is_complex and units > 4 else 0.0)
        return np.where(finite, scale * (size + floor), np.inf if is_complex else 0.0)

    return error


def _terms(step: Evaluation) -> int:
    """How many terms, at most, go into one element."""
    op, operands = step.visit.op, step.visit.operands
    name, first = short_name(op), operands[0]
    if op.name in PRODUCTS:
        return product_of(op, first.shape, operands[1].shape, step.result.shape).k
    if name == "reduce":
        return first.size // max(step.result.size, 1)
    if name == "scatter":
        return operands[len(operands) // 2].size
    return prod(attributes.integers(op, "window_dimensions", [max(first.shape, default=1)]))


def _sample(x: Array) -> Array:
    return widened(x.squeeze().flat[:: max(x.size // _SAMPLE, 1) | 1])


def _are_whole(x: Array) -> bool:
    return bool((x == np.rint(x)).all())


def _sum(step: Evaluation, unit: float | None = None) -> Array:
    """Terms added in any order. Their errors cancel in part, unless the terms repeat.

    A partial sum can be half the sum of the terms' sizes, even where the whole is nearly zero.
    """
    limits, count = format_of(step.dtype), _terms(step)
    unit = unit or limits.unit
    total = step.on(abs)
    if not np.isfinite(total).all():
        total = step.on(finite_size)
    floats = [x for x in step.visit.operands if is_inexact(x.dtype)]
    samples = [sample[sample != 0] for sample in map(_sample, floats)]
    repeat = all(len(np.unique(sample)) <= 1 + sample.size // 8 for sample in samples)
    growth, bias = sqrt(count) / 4, count / 12 if repeat else 0.0
    error = unit * ((0.5 + growth) * total + (growth + bias) * finite_size(step.result))
    error += (total > 0) * count * flushed_below(step.dtype)  # Flushed terms.
    if all(map(_are_whole, samples)) and all(_are_whole(widened(x)) for x in floats):
        error = np.where(total * unit <= 1, 0.0, error)
    return np.where(total > limits.huge, np.inf, error)  # One order overflows, another does not.


def _product_sum(step: Evaluation) -> Array:
    return _sum(step, step.working_unit)


def _convolution(step: Evaluation) -> Array:
    """The error of a convolution, which is unbounded where a zero may meet an infinity.

    Backends may multiply the zeros of padding, dilation and groups, or skip them: 0 * inf.
    """
    op, (image, kernel, *_) = step.visit.op, step.visit.operands
    error = _product_sum(step)
    spreads = (*attributes.integers(op, "rhs_dilation"), *attributes.integers(op, "lhs_dilation"))
    groups = (attributes.integer(op, f"{name}_group_count", 1) for name in ("feature", "batch"))
    if max(*spreads, *groups) > 1 and not (np.isfinite(image).all() and np.isfinite(kernel).all()):
        return np.full(error.shape, np.inf)
    return error if np.isfinite(kernel).all() else np.where(np.isnan(step.result), np.inf, error)


def _product(step: Evaluation) -> Array:
    """Factors multiplied in any order, in which a part may overflow or underflow."""
    limits = format_of(step.dtype)
    large = step.on(lambda x: np.maximum(finite_size(x), 1))
    small = step.on(lambda x: np.where(x == 0, 1, np.fmin(abs(widened(x)), 1)))
    size = abs(widened(step.result))
    error = limits.unit * sqrt(_terms(step)) * finite_size(size)
    lost = np.where(np.isfinite(size), limits.tiny * large, np.inf)
    return np.where(large > limits.huge, np.inf, error + np.where(small < limits.tiny, lost, 0))


def whole_array(step: Evaluation) -> Array:
    """A transform or a solver, whose error is relative to its largest element."""
    size = abs(widened(step.result))
    steps = sqrt(max(size.shape, default=1))
    error = 2 * step.working_unit * steps * finite_size(size).max(initial=0)
    spoilt = not all(
        np.isfinite(x).all() for x in (size, *step.visit.operands) if x.dtype.kind in "fc"
    )
    return np.full(size.shape, np.inf if spoilt else error)


def _unspecified(step: Evaluation) -> Array:
    return np.full(step.result.shape, np.inf)


_METHODS: dict[Rounding, Method] = {
    Rounding.CORRECT: correctly_rounded,
    Rounding.ALGEBRAIC: _function(2),
    Rounding.EXPONENTIAL: _function(5),
    Rounding.TRIGONOMETRIC: _function(8),
    Rounding.SPECIAL: _function(32),
    Rounding.CANCELLING: _function(32, near_zero=1),
    Rounding.PRODUCT: _product_sum,
    Rounding.CONVOLUTION: _convolution,
    Rounding.WHOLE_ARRAY: whole_array,
    Rounding.UNSPECIFIED: _unspecified,
}
_BY_SHORT_NAME = {_shortened(name): definition for name, definition in DEFINITIONS.items()}
_EXACT_CALLS = frozenset({"Sharding", "topk", "top_k", "TopK", "ApproxTopK", "approx_top_k"})


def method_of(op: ir.Operation) -> Method | None:
    """The function that gives the size of an op's error.

    None for an op whose results are exact, or that only runs other ops.
    """
    if not any(map(holds_floats, op.results)):
        return None
    name = short_name(op)
    definition = _BY_SHORT_NAME.get(name, Definition(Kind.OTHER))
    if definition.rounding is Rounding.BY_BODY:
        # The combiner of a custom call is a function of the module.
        holder = called_body(op).owner if "called_computations" in op.attributes else op
        inexact = {short_name(inner) for inner in walk(holder) if method_of(inner)}
        return (_product if inexact == {"multiply"} else _sum) if inexact else None
    if definition.complex_rounding and "complex<" in str(op.operands[0].type):
        return _METHODS[definition.complex_rounding]
    is_foreign = op.name == "stablehlo.custom_call" and name not in _EXACT_CALLS
    return _METHODS.get(definition.rounding, whole_array if is_foreign else None)


def float_types(op: ir.Operation) -> list[DType | None]:
    """The type that the program gives each result, if that is a float."""
    return [dtype_of(result) if holds_floats(result) else None for result in op.results]


def operand_unit(op: ir.Operation, device: Target) -> float:
    """The relative error with which a device's matrix unit may read a product's operands."""
    if op.name not in PRODUCTS or not all(map(holds_floats, (op.operands[0], op.operands[1]))):
        return 0.0
    # Padding can turn a vector into a matrix, so no product is spared for being thin.
    precision = precision_of(op, Product(1, 2, 2, 2), device)
    types = precision.operand_types or [dtype_of(op.operands[side]) for side in (0, 1)]
    units = [format_of(dtype).unit for dtype in precision.operand_types or ()]
    if precision.rounds(*types):
        parts = 1 + precision.passes // 3
        units.append(2.0 ** (parts - 1 - precision.bits * parts))
    return max(units, default=0.0)


def holds_floats(value: ir.Value) -> bool:
    element = getattr(value.type, "element_type", None)
    return isinstance(element, ir.FloatType | ir.ComplexType)
