"""Extents at run time: a lowered function takes its symbols as scalars, and computes the rest."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import builder, dtypes
from systile_dialect import extent as ex
from systile_dialect.builder import apply
from systile_dialect.errors import UnsupportedError
from systile_dialect.extent import Extent, Factor
from systile_dialect.lattice_type import is_static, logical_type
from systile_dialect.ops import BindOp
from systile_dialect.ranges import Ranges
from systile_dialect.signature import SYMBOL, symbols_of
from systile_dialect.traversal import body, operations
from systile_passes.logical import INDEX, converted, index_constant, reshaped
from systile_passes.shapes.emitting import stacked

SIZE = "systile.size"
"""On an argument that lowering added: the symbol whose value it is."""
_INT32 = 2**31 - 1


def _lasting_point() -> ir.InsertionPoint:
    """The current insertion point, marked by an op that stays when those around it go."""
    return ir.InsertionPoint(index_constant(0).owner)


class Formulas:
    """Builds extents from the values of their symbols: i32 tensors, all of one type."""

    def __init__(self, values: Mapping[str, ir.Value], tensor: ir.Type, ranges: Ranges) -> None:
        self._values: dict[Extent, ir.Value] = {ex.symbol(s): v for s, v in values.items()}
        self._tensor, self.ranges = tensor, ranges

    def of(self, extent: Extent) -> ir.Value:
        """The value of an extent, which is built once."""
        if isinstance(extent, int):
            return builder.constant(np.int32(extent), self._tensor)
        if extent not in self._values:
            with self._place_for(extent):
                terms = [self._term(factors, scale) for factors, scale in extent.terms.items()]
                self._values[extent] = reduce(partial(apply, "add"), terms)
        return self._values[extent]

    def _place_for(self, extent: Extent) -> ir.InsertionPoint:
        return ir.InsertionPoint.current

    def _term(self, factors: Sequence[Factor], scale: int) -> ir.Value:
        values = [self._factor(factor) for factor in factors]
        if scale != 1 or not values:
            values.append(self.of(scale))
        return reduce(partial(apply, "multiply"), values)

    def _factor(self, factor: Factor) -> ir.Value:
        if isinstance(factor, str):
            return self._values[ex.symbol(factor)]
        # Sums and products may wrap and still end right. What is divided or compared may not.
        for side in (factor.left, factor.right):
            if max(map(abs, self.ranges.of(side))) > _INT32:
                raise UnsupportedError(f"the size {factor} cannot be computed in 32 bits")
        a, b = self.of(factor.left), self.of(factor.right)
        if factor.function != "floordiv":
            return apply({"min": "minimum", "max": "maximum"}[factor.function], a, b)
        quotient = apply("divide", a, b)
        if self.ranges.is_non_negative(factor.left) and self.ranges.is_non_negative(
            factor.right - 1
        ):
            return quotient
        # StableHLO rounds towards zero: one too high where the rest and the divisor differ in sign.
        zero = self.of(0)
        signs = apply("multiply", apply("sign", apply("remainder", a, b)), apply("sign", b))
        rounded = apply("add", quotient, apply("minimum", signs, zero))
        return apply("select", builder.compare(b, "EQ", zero), zero, rounded)


class SizeArguments(Formulas):
    """Appends an i32 argument for each symbol, and builds each expression once."""

    def __init__(self, function: ir.Operation, ranges: Ranges) -> None:
        super().__init__({}, logical_type((), INDEX), ranges)
        block = body(function)
        self.symbols = symbols_of(function)
        self._known_from: dict[str, ir.InsertionPoint] = {}
        """The point from which each symbol has its value, the earliest first."""
        if not self.symbols:
            return
        marks = builder.argument_attributes(function)
        for mark in marks:
            mark.pop(SYMBOL, None)
        for name in self.symbols:
            self._values[ex.symbol(name)] = block.add_argument(self._tensor, function.location)
            marks.append({SIZE: ir.StringAttr.get(name)})
        builder.set_argument_attributes(function, marks)
        with ir.InsertionPoint(operations(block)[0]):
            self._known_from = dict.fromkeys(self.symbols, _lasting_point())

    def bind(self, bind: BindOp) -> ir.Value:
        """Gives a symbol the value that this op binds it to, at the current insertion point."""
        size, low, high = bind.op.operands[0], self.of(0), self.of(bind.most)
        value = apply("clamp", low, size, high)
        # What an earlier bind of the symbol gave is out of scope.
        self._values = {e: v for e, v in self._values.items() if bind.symbol not in ex.symbols(e)}
        self._known_from.pop(bind.symbol, None)
        self._values[ex.symbol(bind.symbol)] = value
        self._known_from[bind.symbol] = _lasting_point()
        return value

    def _place_for(self, extent: Extent) -> ir.InsertionPoint:
        names = ex.symbols(extent)
        return [point for name, point in self._known_from.items() if name in names][-1]

    def tensor(self, extents: Sequence[Extent], tensor: ir.Type) -> ir.Value:
        dtype = dtypes.from_mlir(tensor.element_type)
        if is_static(extents):
            return builder.constant(np.array(extents).astype(dtype).reshape(tensor.shape), tensor)
        sizes = list(map(self.of, extents))
        value = stacked(sizes, self._tensor.element_type) if tensor.rank else sizes[0]
        return converted(reshaped(value, tensor.shape), dtype)
