"""Turns a function of NumPy's own types into the evaluator of an elementwise op."""

from collections.abc import Callable
from typing import Any

import numpy as np

from systile.interpreter.casts import cast_once
from systile.interpreter.node import Consuming, Kernel, Node, evaluator, owns
from systile_dialect import dtypes
from systile_dialect.attributes import qualified
from systile_dialect.dtypes import Array, native

_REUSED_FROM = 1 << 14
"""Below this many elements, a new array costs less than looking for one to overwrite."""


def elementwise(
    name: str,
    function: Kernel | None = None,
    *,
    integer: Kernel | None = None,
    real: Kernel | None = None,
    complex: Kernel | None = None,
) -> None:
    """Registers an op, with a function for each kind of element where they differ.

    Narrow types are computed in float32 or in bytes, and rounded or wrapped afterwards.
    """
    by_kind = {"float": real, "complex": complex}

    def evaluate(node: Node) -> Kernel:
        operand = node.operands[0].dtype
        chosen = by_kind.get(dtypes.kind(operand), integer) or function
        if chosen is None:
            raise node.error(f"is not defined on {dtypes.mlir_name(operand)}")
        return same_shapes(node, on_native_types(node, chosen))

    evaluator(qualified(name), lanewise=True)(evaluate)


def on_native_types(node: Node, function: Kernel) -> Kernel:
    """The kernel that applies `function` in a type of NumPy's own, and in place where that pays."""
    operand, result = node.operands[0].dtype, node.dtype
    if (wide := native(operand)) != operand:
        return lambda *xs: function(*(cast_once(x, wide) for x in xs)).astype(result, copy=False)
    large = np.prod(node.shape) >= _REUSED_FROM or not node.results[0].static
    if isinstance(function, np.ufunc) and operand == result and large:
        return Consuming(lambda operands: _in_place(function, operands))
    return function


def _in_place(function: np.ufunc, operands: list[Array]) -> Any:
    for index in range(len(operands)):
        if owns(operands, index):
            return function(*operands, out=operands[index])
    return function(*operands)


def same_shapes(node: Node, kernel: Kernel) -> Kernel:
    """Makes `kernel` refuse operands whose shapes differ at run time.

    NumPy would stretch a `?` that turns out to be 1; StableHLO does not.
    """
    if all(each.static for each in node.operands):
        return kernel
    function: Kernel = kernel.function if isinstance(kernel, Consuming) else lambda xs: kernel(*xs)

    def run(operands: list[Array]) -> Any:
        if len({x.shape for x in operands if x.ndim}) > 1:
            raise ValueError("the shapes differ")
        return function(operands)

    return Consuming(run)


def in_double(function: Kernel) -> Callable[..., Array]:
    """Makes `function` compute in double precision, and round to its first operand's type.

    For functions whose single-precision form is missing, or off by several ulps.
    """

    def run(*xs: Array) -> Array:
        dtype = xs[0].dtype
        wide = np.result_type(dtype, np.float64)
        return np.asarray(function(*(x.astype(wide, copy=False) for x in xs))).astype(dtype)

    return run
