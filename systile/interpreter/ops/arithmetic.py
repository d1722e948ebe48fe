"""Elementwise arithmetic, comparison and selection."""

from functools import partial
from typing import Any

import numpy as np

from systile.interpreter.casts import make_complex, to_native, total_order, unsigned
from systile.interpreter.elementwise import elementwise, in_double, same_shapes
from systile.interpreter.node import Kernel, Node, evaluator
from systile_dialect import attributes
from systile_dialect.attributes import COMPARISONS
from systile_dialect.dtypes import Array


def _integer_remainder(a: Array, b: Array) -> Any:
    """As in XLA, `a % 0` is `a`. NumPy gives 0 for the lowest integer and -1, as XLA does."""
    return np.where(b == 0, a, np.fmod(a, b))


def _integer_divide(a: Array, b: Array) -> Any:
    """Rounds towards zero. As in XLA, `a / 0` has all bits set and the lowest by -1 wraps."""
    return np.where(b == 0, ~np.zeros((), a.dtype), (a - np.fmod(a, b)) // b)


def _integer_power(base: Array, exponent: Array) -> Any:
    """A negative power is the truncated fraction: 0, unless the base is 1 or -1."""
    negative = exponent < 0
    power = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (np.abs(base) != 1), 0, power)


def _complex_power(base: Array, exponent: Array) -> Any:
    return np.where(exponent == 0, 1, np.power(base, exponent))


def _is_uniform(x: Array) -> bool:
    return bool(x.size) and not any(x.strides)


def _complex_less(a: Array, b: Array) -> Any:
    return (a.real < b.real) | ((a.real == b.real) & (a.imag < b.imag))


def _extremum(is_maximum: bool, a: Array, b: Array) -> Any:
    """IEEE's maximum or minimum: NaN wins, and -0 is less than 0, which NumPy leaves open."""
    if a.dtype.kind == "c":
        return np.where(_complex_less(a, b) if is_maximum else _complex_less(b, a), b, a)
    result = np.asarray(np.maximum(a, b) if is_maximum else np.minimum(a, b))
    if a.dtype.kind != "f":
        return result
    for bound in filter(_is_uniform, (b, a)):
        if bound.flat[0] != 0:
            return result
        if is_maximum and not np.signbit(bound.flat[0]):
            return np.add(result, 0.0, out=result)  # The rectifier: only -0 changes.
    if (tied := (a == b) & (result == 0)).any():
        merge_signs = np.bitwise_and if is_maximum else np.bitwise_or
        np.copyto(unsigned(result), merge_signs(unsigned(a), unsigned(b)), where=tied)
    return result


_maximum, _minimum = partial(_extremum, True), partial(_extremum, False)


def _round_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _complex_sign(x: Array) -> Any:
    size = np.abs(x)
    return np.where(size == 0, x, make_complex(x.real / size, x.imag / size))


elementwise("add", np.add)
elementwise("subtract", np.subtract)
elementwise("multiply", np.multiply)
elementwise("divide", np.divide, integer=_integer_divide, complex=in_double(np.divide))
elementwise("remainder", integer=_integer_remainder, real=np.fmod)
elementwise("power", in_double(np.power), integer=_integer_power, complex=in_double(_complex_power))
elementwise("negate", np.negative)
elementwise("abs", np.abs)
elementwise(
    "sign",
    np.sign,
    real=lambda x: np.where(x == 0, x, np.sign(x)),
    complex=in_double(_complex_sign),
)
elementwise("maximum", _maximum, integer=np.maximum)
elementwise("minimum", _minimum, integer=np.minimum)
elementwise("clamp", lambda low, x, high: _minimum(_maximum(x, low), high))
elementwise("select", np.where)
elementwise("floor", np.floor)
elementwise("ceil", np.ceil)
elementwise("round_nearest_even", np.rint)
elementwise("round_nearest_afz", _round_away)
elementwise("is_finite", np.isfinite)
elementwise("real", np.real)
elementwise("imag", np.zeros_like, complex=np.imag)
elementwise("complex", make_complex)
elementwise("chlo.conj", np.conj)
elementwise("chlo.square", np.square)
elementwise("chlo.is_inf", np.isinf)
elementwise("chlo.is_pos_inf", np.isposinf)
elementwise("chlo.is_neg_inf", np.isneginf)


@evaluator("compare", lanewise=True)
def _compare(node: Node) -> Kernel:
    relation = COMPARISONS[attributes.keyword(node.op, "comparison_direction")]
    if attributes.keyword(node.op, "compare_type") == "TOTALORDER":
        return same_shapes(node, lambda a, b: relation(total_order(a), total_order(b)))
    if node.operands[0].dtype.isbuiltin == 1:
        return same_shapes(node, relation)
    return same_shapes(node, lambda a, b: relation(to_native(a), to_native(b)))
