"""The float64 shadow of a program, and runs of it in which each op errs as it is allowed to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
from jaxlib.mlir import ir

from systile.checking import rounding
from systile.checking.elements import finite_size, flushed_below, format_of
from systile.checking.pairing import RUNS_OTHER_OPS
from systile.checking.rounding import Evaluation, Method, short_name
from systile.checking.running import Rerun, Visit
from systile.interpreter.casts import make_complex
from systile_dialect.dtypes import Array, DType, is_inexact
from systile_dialect.lattice_type import dtype_of
from systile_dialect.products import PRODUCTS
from systile_dialect.target import Target

_GAIN = 2.0
"""Errors are this much larger than the typical ones, so that a few runs reach a rare case."""
_DECISION_GAIN = 4.0
"""What a float decides is a jump, which no margin on the results covers: so it has its own."""

TO_INTEGER = frozenset({"floor", "ceil", "round_nearest_even", "round_nearest_afz"})
_DECIDING = TO_INTEGER | {
    *("compare", "sort", "top_k", "topk", "select_and_scatter"),
    *("bitcast_convert", "uniform_quantize", "sign", "remainder"),
}
_OPEN_VALUES = np.array([np.nan, np.inf, -np.inf, 0.0])
_NOISE_PERIOD = 65_521
_LARGE = 100_000


class Freedom(NamedTuple):
    """What an implementation may do with one op."""

    method: Method | None = None
    dtypes: Sequence[DType | None] = ()
    operand_unit: float = 0.0
    """The relative error with which it may read its operands."""
    rewritten: Mapping[int, DType] = {}
    """The operands, and their types, that a rewrite may have scaled by a rounded constant."""


def freedom_of(op: ir.Operation, device: Target | None) -> Freedom:
    """How an op may err on the device whose results are judged. None means the interpreter."""
    method, dtypes = rounding.method_of(op), rounding.float_types(op)
    unit = rounding.operand_unit(op, device) if device else 0.0
    if method is rounding.whole_array:  # A solver is exact for slightly different operands.
        unit = max(format_of(dtype).unit for dtype in dtypes if dtype is not None)
    return Freedom(method, dtypes, unit)


def freedom_of_changes(
    changed: Iterable[ir.Operation], readers: Mapping[ir.Operation, Iterable[int]]
) -> dict[ir.Operation, Freedom]:
    """How the ops that a rewrite changed may err, and the changed operands of their `readers`."""

    def floats(op: ir.Operation, indices: Iterable[int]) -> dict[int, DType]:
        operands = {i: op.operands[i] for i in indices if op.name not in RUNS_OTHER_OPS}
        return {i: dtype_of(value) for i, value in operands.items() if rounding.holds_floats(value)}

    freedom = {op: Freedom(rewritten=floats(op, indices)) for op, indices in readers.items()}
    for op in changed:
        own = freedom_of(op, None)
        # One constant for each op that computes. In a sum, it may be either term.
        computed = list(floats(op, range(len(op.operands)))) if own.method or _decides(op) else []
        scaled = computed if short_name(op) in ("add", "subtract") else computed[-1:]
        method = rounding.correctly_rounded if op.name in RUNS_OTHER_OPS else own.method
        freedom[op] = own._replace(
            method=method, rewritten=floats(op, [*scaled, *readers.get(op, ())])
        )
    return freedom


class Shadow:
    """A program in float64. In its disturbed runs, the ops that have a `Freedom` use it."""

    def __init__(
        self, run: Rerun, arguments: Sequence[Array], freedom: Mapping[ir.Operation, Freedom]
    ) -> None:
        self.run, self.arguments, self.freedom = run, arguments, freedom
        self.visits: Counter[ir.Operation] = Counter()
        self.decided_from: dict[tuple[ir.Operation, int], Sequence[Array]] = {}
        self.product_errors: dict[tuple[ir.Operation, int], Array] = {}
        self.elements = 0
        """How many were computed: a measure of what one run costs."""
        self._decides = cache(_decides)
        self.exact = run(self._note, arguments)

    def _note(self, visit: Visit) -> None:
        op = visit.op
        self.visits[op] += 1
        self.elements += 2000 + sum(getattr(x, "size", 0) for x in visit.results)
        if self._decides(op):
            self.decided_from[op, visit.trip] = visit.operands

    def disturbed(self, seed: int) -> list[Array]:
        """The results of one run in which each op errs at random, as far as it may."""
        disturbance = _Disturbance(self, seed)
        with np.errstate(all="ignore"):
            arguments = [disturbance.flushed(x, x.dtype) for x in self.arguments]
        return self.run(disturbance, arguments)


def _decides(op: ir.Operation) -> bool:
    """Whether a small change of a float operand can make a result jump."""
    name = short_name(op)
    # An argmax is a reduction whose last result is an integer.
    to_integer = name in ("convert", "reduce") and not rounding.holds_floats(op.results[-1])
    return (name in _DECIDING or to_integer) and rounding.holds_floats(op.operands[0])


@cache
def _noise_table() -> Array:
    return np.random.default_rng(0).uniform(-1, 1, 2 * _NOISE_PERIOD)


class _Disturbance:
    """Watches one run of the shadow, and adds to each op's results an error that it may make."""

    def __init__(self, shadow: Shadow, seed: int) -> None:
        self.shadow = shadow
        self.random = np.random.default_rng(seed)
        # The first runs are plain noise, which settles most programs. Later ones mix in what is
        # rare: the ties and overflows of real rounding, flushed subnormals, and lost signs.
        self.rounding = (0.0, 0.0, 0.5, 0.9)[seed % 4]
        self.quirks = (0.0, 0.0, 1.0, 0.5, 0.5)[seed % 5]
        self.sharpens = seed % 3 != 2

    def __call__(self, visit: Visit) -> list[Array] | None:
        op, shadow = visit.op, self.shadow
        if visit.trip >= 2 * shadow.visits[op] + 64:
            return None  # Noise must not keep a loop from converging.
        if self.sharpens and (exact := shadow.decided_from.get((op, visit.trip))):
            visit = _repeated(visit, list(map(_sharpened, visit.operands, exact)))
        if op not in shadow.freedom:
            return visit.results
        method, dtypes, unit, rewritten = shadow.freedom[op]
        if rewritten:
            scaled = {i: self._scaled(visit.operands[i], dtype) for i, dtype in rewritten.items()}
            visit = _repeated(visit, [scaled.get(*each) for each in enumerate(visit.operands)])
        if unit:
            blurred = [self._shifted(x, unit * finite_size(x)) for x in visit.operands]
            visit = _repeated(visit, blurred)
        results = list(visit.results)
        divides_integers = op.name == "stablehlo.divide" and not is_inexact(results[0].dtype)
        if divides_integers and self.random.random() < self.quirks:
            # Integer division by zero is left to the backend, and XLA may take x / x for 1.
            undefined = (visit.operands[0] == 0) & (visit.operands[1] == 0)
            return [np.where(undefined, np.ones_like(results[0]), results[0])]
        for number, dtype in enumerate(dtypes):
            if dtype is None or not results[number].size:
                continue
            if method:
                results[number] = self._inexact(method, Evaluation(visit, number, dtype), unit)
            if method or op.name == "stablehlo.constant":
                results[number] = self.flushed(results[number], dtype)
        return results

    def _inexact(self, method: Method, step: Evaluation, operand_unit: float) -> Array:
        result = step.result
        if method is not rounding.correctly_rounded:
            result = self._shifted(result, self._error(method, step))
        if operand_unit:  # Operands that are all alike are all rounded the same way.
            result = self._shifted(result, operand_unit * finite_size(result))
        return self._signs_lost(self._rounded(result, step), step.visit.op)

    def _error(self, method: Method, step: Evaluation) -> Array:
        """The size of an op's error, which is computed only once for a large product.

        That of a large product costs a product itself, and hardly changes from run to run.
        """
        op, known = step.visit.op, self.shadow.product_errors
        if op.name not in PRODUCTS or step.visit.operands[1].size < _LARGE:
            return method(step)
        key = op, step.visit.trip
        if key not in known or known[key].shape != step.result.shape:
            known[key] = method(step)
        return known[key]

    def _noise(self, shape: tuple[int, ...]) -> Array:
        start = self.random.integers(_NOISE_PERIOD)
        return np.resize(_noise_table()[start : start + min(prod(shape), _NOISE_PERIOD)], shape)

    def _scaled(self, x: Array, dtype: DType) -> Array:
        """`x`, as if it had been multiplied by a rounded constant.

        A constant's error is the same in every element, so no sum averages it away.
        """
        error = self.random.choice((-1, 1)) + self._noise(x.shape) / 2
        return np.asarray(x * (1 + format_of(dtype).unit * error))

    def _shifted(self, x: Array, error: Array) -> Array:
        if not is_inexact(x.dtype):
            return x
        noise = self._noise(x.shape)
        if x.dtype.kind == "c":
            noise = noise + 1j * self._noise(x.shape)
        shifted = np.where(error > 0, x + _GAIN * error * noise, x)
        if (is_open := np.isinf(error)).any():
            anything = self.random.choice(_OPEN_VALUES, x.shape)
            shifted = np.where(is_open, anything, shifted)
        return shifted

    def _rounded(self, x: Array, step: Evaluation) -> Array:
        """`x`, rounded to the program's type, or else with noise of that size.

        A compiler may round here, or fuse and keep more bits. An exact result stays exact.
        """
        if x.dtype != step.dtype:
            rounded = x.astype(step.dtype).astype(x.dtype)
            if self.random.random() < self.rounding:
                return rounded
            inexact = rounded != x
        else:
            # No wider type can tell, but arithmetic on numbers of half the width is exact.
            half = np.complex64 if x.dtype.kind == "c" else np.float32
            alike = [y for y in step.visit.operands if y.shape == x.shape and is_inexact(y.dtype)]
            inexact = np.any([y.astype(half) != y for y in (x, *alike)], axis=0)
        limits = format_of(step.dtype)
        size = np.maximum(finite_size(x), limits.tiny)  # Subnormals have a fixed spacing.
        return self._shifted(x, limits.unit * size * inexact)

    def flushed(self, x: Array, dtype: DType) -> Array:
        if not is_inexact(dtype) or self.random.random() >= self.quirks:
            return x
        tiny = flushed_below(dtype)

        def flush(part: Array) -> Array:
            small = abs(part) < np.float64(tiny)
            return np.where(small, part * part.dtype.type(0), part) if small.any() else part

        return _by_parts(x, flush)

    def _signs_lost(self, x: Array, op: ir.Operation) -> Array:
        """`x`, in some runs with the signs of its NaNs and zeros flipped at random.

        No sign is promised for a NaN, nor for a zero that a sum gave.
        """
        if self.random.random() >= self.quirks:
            return x
        keeps_zeros = short_name(op) in ("multiply", "divide", "convert") and x.dtype.kind != "c"

        def flip(part: Array) -> Array:
            unsigned = np.isnan(part) if keeps_zeros else np.isnan(part) | (part == 0)
            return np.where(unsigned & (self._noise(x.shape) > 0), -part, part)

        return _by_parts(x, flip)


def _repeated(visit: Visit, operands: list[Array]) -> Visit:
    return visit._replace(operands=operands, results=visit.evaluate(operands))


def _by_parts(x: Array, change: Callable[[Array], Array]) -> Array:
    return make_complex(change(x.real), change(x.imag)) if x.dtype.kind == "c" else change(x)


def _sharpened(x: Array, exact: Array) -> Array:
    """`x`, further from the shadow's value in the same direction."""
    if x.dtype != np.float64 or x.shape != exact.shape:
        return x
    drift = x - exact
    drifted = np.isfinite(drift) & (drift != np.rint(drift))  # A whole step is an earlier jump.
    return np.where(drifted, exact + _DECISION_GAIN * drift, x)
