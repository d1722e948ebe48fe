"""Elementwise ops on the bits of integers and booleans."""

from functools import partial
from typing import Any

import numpy as np

from systile.interpreter.casts import to_native, unsigned
from systile.interpreter.elementwise import elementwise, same_shapes
from systile.interpreter.node import Kernel, Node, evaluator
from systile_dialect import dtypes
from systile_dialect.dtypes import Array

elementwise("and", np.bitwise_and)
elementwise("or", np.bitwise_or)
elementwise("xor", np.bitwise_xor)
elementwise("not", np.invert)


def _shift_right_arithmetic(width: int, x: Array, count: Array) -> Any:
    sign = np.multiply(x >> (width - 1), x.dtype.type(2**width - 1))
    return ((x ^ sign) >> count) ^ sign


def _count_leading_zeros(width: int, x: Array) -> Any:
    for step in range(width.bit_length() - 1):
        x = x | (x >> 2**step)
    return (width - np.bitwise_count(x)).astype(x.dtype)


# Functions of the element's width and of the operands as unsigned integers. NumPy, like XLA, shifts
# everything out when the count is the width or more.
_ON_BITS: dict[str, Kernel] = {
    "shift_left": lambda width, x, count: x << count,
    "shift_right_logical": lambda width, x, count: x >> count,
    "shift_right_arithmetic": _shift_right_arithmetic,
    "popcnt": lambda width, x: np.bitwise_count(x).astype(x.dtype),
    "count_leading_zeros": _count_leading_zeros,
}


def _on_bits(function: Kernel, node: Node) -> Kernel:
    dtype, width = node.dtype, dtypes.bits(node.dtype)

    def run(*xs: Array) -> Any:
        bits = np.asarray(function(width, *map(unsigned, xs)))
        return (bits & (2**width - 1) if width < 8 else bits).view(dtype)

    return same_shapes(node, run)


for _name, _function in _ON_BITS.items():
    evaluator(_name, lanewise=True)(partial(_on_bits, _function))


def high_product(a: Array, b: Array) -> Any:
    """The upper half of the full product of two integers."""
    width = dtypes.bits(a.dtype)
    if width < 64:
        wide = f"{to_native(a).dtype.kind}8"
        return ((a.astype(wide) * b.astype(wide)) >> width).astype(a.dtype)
    low = 2**32 - 1
    carried = (a >> 32) * (b & low) + ((unsigned(a & low) * unsigned(b & low)) >> 32).view(a.dtype)
    middle = (a & low) * (b >> 32) + (carried & low)
    return (a >> 32) * (b >> 32) + (carried >> 32) + (middle >> 32)


@evaluator("chlo.mulhi", lanewise=True)
def _mulhi(node: Node) -> Kernel:
    return same_shapes(node, high_product)
