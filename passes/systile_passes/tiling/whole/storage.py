"""From lattices to static tensors of the bucket's size, and back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.custom_calls import (
    LAYOUTS,
    SHAPE_OPERANDS,
    SHARDING_RULE,
    CoreAxes,
    own_operands,
)
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import dtype_of, extents_of, is_static, logical_type
from systile_dialect.traversal import is_used
from systile_passes.logical import Values, branch
from systile_passes.tiling.placing import cut, frame
from systile_passes.tiling.tiler import Declined, Tiler
from systile_passes.tiling.whole.dense import Dense, size, where

Case = tuple[Dense, Mapping[str, int]]
"""A condition, and the sizes to enlarge to where it holds."""


def filled(t: Tiler, value: ir.Value, shape: Sequence[int] | None = None, fill: Any = 0) -> Dense:
    """`value` in the corner of a tensor of `fill`, by default of the size of its bucket."""
    extents = extents_of(value)
    shape = tuple(map(t.bound, extents) if shape is None else shape)
    if extents != shape:
        value = frame(t, value, dtype_of(value).type(fill), [0] * len(shape), shape)
    return Dense(t.dense(value))


def trimmed(t: Tiler, tensor: Dense, like: ir.Value) -> ir.Value:
    """The corner of `tensor` that has the extents of `like`."""
    extents, dtype = extents_of(like), dtype_of(like)
    if not is_used(like):  # A call may have results that it never writes, of any shape.
        return builder.constant(dtype.type(0), t.type(extents, dtype, t.shape(like)))
    return cut(t, tensor.value, [0] * len(extents), extents) if extents else tensor.value


def has_static_shapes(op: ir.Operation) -> bool:
    return all(is_static(extents_of(value)) for value in (*op.operands, *op.results))


def without_padding(t: Tiler, op: ir.Operation) -> Values:
    """Puts a static op on lattices whose storage is just their extents."""
    for index, value in enumerate(op.operands):
        op.operands[index] = t.fit(value, map(t.bound, extents_of(value)))
    for result in op.results:
        extents = extents_of(result)
        result.set_type(t.type(extents, dtype_of(result), map(t.bound, extents)))
    return list(op.results)


def restated(
    op: ir.Operation, types: Sequence[ir.Type], operands: Sequence[Dense], **changes: Any
) -> list[Dense]:
    """An op like `op` on static tensors, without what `op` said of its own shapes."""
    attributes = builder.attributes_of(op) | changes
    attributes.pop(SHARDING_RULE, None)
    if attributes.pop(SHAPE_OPERANDS, None) is not None and LAYOUTS in attributes:
        attributes[LAYOUTS] = ir.ArrayAttr.get(list(attributes[LAYOUTS])[: len(operands)])
    new = builder.create_op(op.name, types, [each.value for each in operands], **attributes)
    return list(map(Dense, new.results))


class Enlarged:
    """An op with core axes, at the sizes of its bucket."""

    def __init__(self, t: Tiler, op: ir.Operation, signature: str) -> None:
        self.t, self.op, self.axes = t, op, CoreAxes.parse(signature)
        self._operands = own_operands(op)
        self.extents: dict[str, Extent] = {}
        """By the name of the axis."""
        self.sizes: dict[str, int] = {}
        """The enlarged sizes. A rule may change them before it asks for operands."""
        ranks = ([value.type.rank for value in each] for each in (self._operands, op.results))
        if fault := self.axes.mismatch(*ranks):
            raise Declined(fault)
        for values, each in ((self._operands, self.axes.operands), (op.results, self.axes.results)):
            for value, core in zip(values, each, strict=True):
                for name, extent in zip(self._names(value, core), extents_of(value), strict=True):
                    if name:
                        self.extents.setdefault(name, extent)
                        self.sizes[name] = max(self.sizes.get(name, 0), t.bound(extent))

    @staticmethod
    def _names(value: ir.Value, core: Sequence[str]) -> list[str]:
        """Batch axes are named -1, -2 and so on from the core. One that broadcasts has no name."""
        batch = extents_of(value)[: value.type.rank - len(core)]
        return [*("" if e == 1 else str(a - len(batch)) for a, e in enumerate(batch)), *core]

    def _shape(self, value: ir.Value, core: Sequence[str]) -> list[int]:
        return [self.sizes.get(name, 1) for name in self._names(value, core)]

    def is_padded(self, *names: str) -> bool:
        return any(self.extents[name] != self.sizes[name] for name in names)

    def operand(self, index: int, fill: Any = 0) -> Dense:
        value = self._operands[index]
        return filled(self.t, value, self._shape(value, self.axes.operands[index]), fill)

    def operands(self) -> list[Dense]:
        """With zeros in the padding."""
        return [self.operand(index) for index in range(len(self._operands))]

    def _result_types(self) -> list[ir.Type]:
        shapes = map(self._shape, self.op.results, self.axes.results)
        return list(map(logical_type, shapes, map(dtype_of, self.op.results)))

    def by_cases(
        self, cases: Sequence[Case], method: Callable[[Dense], Sequence[Dense]]
    ) -> list[Dense]:
        """Applies `method` to the one operand, at the sizes of the case that holds at run time."""
        operand, types, index = self.operand(0), self._result_types(), size(0)

        def at(sizes: Mapping[str, int]) -> Values:
            self.sizes.update(sizes)
            results = method(operand.fitted(self._shape(self._operands[0], self.axes.operands[0])))
            return [x.fitted(type_.shape).value for x, type_ in zip(results, types, strict=True)]

        for number, (holds, _) in enumerate(cases):
            index = where(holds, number, index)
        ways = (partial(at, sizes) for _, sizes in cases)
        return list(map(Dense, branch(index.value, types, *ways)))

    def __call__(self, *operands: Dense, **changes: Any) -> list[Dense]:
        """Emits the op itself, with these attributes changed."""
        return restated(self.op, self._result_types(), operands, **changes)


Method = Callable[[Enlarged], Sequence[Dense]]
"""Gives the enlarged results, with the real ones in their corners."""


def by_enlarging(t: Tiler, op: ir.Operation, signature: str, method: Method) -> Values:
    """Tiles an op by running `method` at its bucket's sizes, and trimming the results."""
    if has_static_shapes(op):
        return without_padding(t, op)
    results = method(Enlarged(t, op, signature))
    return [trimmed(t, *pair) for pair in zip(results, op.results, strict=True)]
