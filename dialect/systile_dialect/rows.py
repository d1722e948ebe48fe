"""The custom call `systile.map_rows`: a function of one row, applied to each row of a batch.

    stablehlo.custom_call @systile.map_rows(%count, %lengths..., %operands...) {backend_config = {
        row = @row, symbols = "n", levels = "[[16], [64]]",
        inputs = "[null, [0]]", outputs = "[[]]"}}

`row` is a `?` function, or the bytecode of a module whose `main` is one. `%count` is the number of
rows, and each symbol has a vector of `%lengths`. Each level gives a size for each symbol: a row is
padded to the first that holds it, and the last must hold all. Each row must meet the function's
requirements.

An entry of `inputs` or `outputs` lists the ragged axes of that tensor of the function. The op holds
those of all rows end to end along its first axis, in row-major order, and then the other axes; with
none, that is a stack. What follows the last row is ignored, and is zeros in a result. `null` is an
argument that all rows share, or a result that is summed over the rows.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, TypeAlias

from jaxlib.mlir import ir

from systile_dialect import extent as ex
from systile_dialect.attributes import kind_of
from systile_dialect.custom_calls import CONFIGURATION, own_operands
from systile_dialect.extent import Extent, Factor
from systile_dialect.ops import violation
from systile_dialect.ranges import Ranges
from systile_dialect.traversal import body, enclosing_function, find_all, main_function, terminator

MAP_ROWS = "@systile.map_rows"
Axes: TypeAlias = Sequence[int] | None


def row_maps(op: ir.Operation) -> list[ir.Operation]:
    """The `systile.map_rows` ops nested in `op`."""
    return [each for each in find_all(op, "stablehlo.custom_call") if kind_of(each) == MAP_ROWS]


class RowMap:
    """A typed view of one such op."""

    def __init__(self, op: ir.Operation) -> None:
        self.op = op
        self._given = op.attributes.get(CONFIGURATION) or op.attributes.get("backend_config")
        try:
            self.symbols: list[str] = self._given["symbols"].value.split()
            self.inputs: list[Axes] = self._json("inputs")
            self.outputs: list[Axes] = self._json("outputs")
            levels = self._json("levels")
            self.levels = [dict(zip(self.symbols, each, strict=True)) for each in levels]
            self._row = self._given["row"]
            self.count, *rest = own_operands(op)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise violation(op, "form", f"has a bad backend_config: {error}") from None
        self.lengths = dict(zip(self.symbols, rest, strict=False))
        self.operands = rest[len(self.symbols) :]
        if (len(self.operands), len(op.results)) != (len(self.inputs), len(self.outputs)):
            raise violation(op, "form", "needs an entry for each operand and result of its row")

    def _json(self, name: str) -> Any:
        return json.loads(self._given[name].value)

    def estimate(self, name: str) -> int:
        """A figure that the op carries, or 0 if it has none by this name.

        `ops` is the number of the row's ops, and `work` its cost for each ragged element.
        """
        return int(self._given[name].value) if name in self._given else 0

    @property
    def callee(self) -> str | None:
        """The name of the row's function, if it is in the op's own module."""
        return self._row.value if isinstance(self._row, ir.FlatSymbolRefAttr) else None

    @cached_property
    def function(self) -> ir.Operation:
        """The row's function. One from bytecode is a new copy, which lives as long as this view."""
        if self.callee:
            module = enclosing_function(self.op).parent
            function = ir.SymbolTable(module)[self.callee].operation
        else:
            self.module = ir.Module.parse(self._row.value_bytes, self.op.context)
            function = main_function(self.module.operation)
        counts = len(body(function).arguments), len(terminator(body(function)).operands)
        if counts != (len(self.inputs), len(self.outputs)):
            raise violation(self.op, "form", "does not have the signature of its row")
        return function


def stored_order(rank: int, ragged: Sequence[int]) -> list[int]:
    """The axes of a row in the order in which they are stored."""
    return [*ragged, *(axis for axis in range(rank) if axis not in ragged)]


def natural_order(rank: int, ragged: Sequence[int]) -> list[int]:
    """Where each axis of a row is among the stored ones."""
    return list(map(stored_order(rank, ragged).index, range(rank)))


def stored_shape(shape: Sequence[Any], ragged: Sequence[int]) -> tuple[Any, ...]:
    """What one row takes of its storage."""
    others = (size for axis, size in enumerate(shape) if axis not in ragged)
    return math.prod(shape[axis] for axis in ragged), *others


def capacity(
    extent: Extent, known: Mapping[Extent, Any], rows: Any, longest: Mapping[str, int]
) -> Any:
    """A bound on the sum of an extent over all rows, given bounds on some such sums.

    The bounds and `rows` are integers, or JAX's symbolic sizes.
    """
    if extent in known:
        return known[extent]
    total = 0
    for names, scale in ex.terms(_upper(extent)).items():
        summed, rest = rows, names
        for given, bound in known.items():
            terms = ex.terms(given)
            for monomial in terms if min(terms.values()) > 0 else ():
                left = ex.without(names, monomial)
                if left is not None and len(left) < len(rest):
                    summed, rest = bound, left
        numerator = scale.numerator * math.prod(longest[str(name)] for name in rest)
        total = total + (summed * numerator + scale.denominator - 1) // scale.denominator
    return total


def _upper(extent: Extent) -> Any:
    """A polynomial in the symbols that is never below the extent.

    It is an extent but for its coefficients, which are positive and may be fractions.
    """
    total = 0
    for factors, scale in ex.terms(extent).items():
        if not all(Ranges().is_non_negative(ex.Expr({(f,): 1})) for f in factors):
            total += abs(scale) * math.prod(map(_magnitude, factors))
        elif scale > 0:
            total += scale * math.prod(map(_upper_factor, factors))
    return total


def _upper_factor(factor: Factor) -> Any:
    if isinstance(factor, str):
        return ex.symbol(factor)
    if factor.function == "max":
        return _upper(factor.left) + _upper(factor.right)
    divisor = factor.right if factor.function == "floordiv" and isinstance(factor.right, int) else 1
    return _upper(factor.left) * Fraction(1, divisor)


def _magnitude(factor: Factor) -> Any:
    """A bound on the absolute value of a factor that may be negative."""
    if isinstance(factor, str):
        return ex.symbol(factor)
    return sum(_upper(side) + _upper(-side) for side in (factor.left, factor.right))
