"""Keeps a static axis, which may be sharded, apart from a dynamic one that it is joined to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from jaxlib.mlir import ir

from systile_dialect.attributes import indexing_of, named
from systile_dialect.definitions import ELEMENTWISE
from systile_dialect.extent import Extent, Extents
from systile_dialect.lattice_type import extents_of
from systile_dialect.ops import ExtentOp
from systile_dialect.traversal import body, is_used, operations
from systile_passes.base import Pass
from systile_passes.batching import Batched, RowOperand
from systile_passes.logical import reshaped, summed, with_axis_moved
from systile_passes.rows import packable

_RESHAPE = "stablehlo.dynamic_reshape"
_CONSTRAINT = "sdy.sharding_constraint"
_PARALLEL = ELEMENTWISE | named(
    "dynamic_reshape dynamic_broadcast_in_dim transpose reduce dot_general gather"
)


@dataclass(frozen=True)
class KeepAxesApart(Pass):
    """Computes on `[8, n, d]` what a program computes on its reshape to `[8 * n, d]`.

    The real elements of the joined axis would be a prefix of it, and so move between devices.

        %flat = reshape %x : tensor<8x?x6xf32> -> tensor<?x6xf32>
        %sum = stablehlo.reduce(stablehlo.tanh %flat) across dimensions = [0]

    becomes

        %each = stablehlo.reduce(stablehlo.tanh %x) across dimensions = [1]
        %sum = stablehlo.reduce(%each) across dimensions = [0]
    """

    NAME = "systile-keep-axes-apart"

    def run_on_function(self, function: ir.Operation) -> None:
        block = body(function)
        for size, joined in dict.fromkeys(filter(None, map(_joins, operations(block)))):
            _Splitter(size, joined).rewrite(block)
            _erase_unused(block)


def _joins(op: ir.Operation) -> tuple[int, Extent] | None:
    """Of a reshape that joins its first axis to a dynamic one: that axis's size, and the extent."""
    if op.name != _RESHAPE or not (extents_of(op.operands[0]) and extents_of(op.result)):
        return None
    size, joined = extents_of(op.operands[0])[0], extents_of(op.result)[0]
    if not isinstance(size, int) or size < 2 or isinstance(joined, int):
        return None
    return (size, joined) if joined // size * size == joined else None


class _Splitter:
    """Gives each value that has the joined axis a twin, whose first axis is the static one."""

    def __init__(self, size: int, joined: Extent) -> None:
        self._size, self._joined = size, joined
        self._twins: dict[ir.Value, ir.Value] = {}

    def rewrite(self, block: ir.Block) -> None:
        """A twin that nothing uses in the end is erased."""
        for op in operations(block):
            if any(map(self._has_axis, (*op.operands, *op.results))):
                with ir.InsertionPoint(op), op.location:
                    self._visit(op)

    def _has_axis(self, value: ir.Value) -> bool:
        return self._joined in extents_of(value)

    def _part(self, value: ir.Value) -> Extents:
        """The shape of the part of a value that one entry of the static axis has."""
        return tuple(e // self._size if e == self._joined else e for e in extents_of(value))

    def _twin(self, value: ir.Value) -> ir.Value:
        if value not in self._twins:
            axis, part = extents_of(value).index(self._joined), self._part(value)
            split = reshaped(value, (*part[:axis], self._size, *part[axis:]))
            self._twins[value] = with_axis_moved(split, axis, 0)
        return self._twins[value]

    def _visit(self, op: ir.Operation) -> None:
        data = packable.data_operands(op)
        varying = list(filter(self._has_axis, data))
        if any(extents_of(value).count(self._joined) > 1 for value in (*data, *op.results)):
            return
        if op.name == _CONSTRAINT:
            self._twins[op.result] = self._twin(data[0])
        elif op.name == _RESHAPE and (self._joined, self._size) == _firsts(op.result, data[0]):
            self._twins[op.result] = reshaped(data[0], (self._size, *self._part(op.result)))
        elif op.name == _RESHAPE and (self._joined, self._size) == _firsts(data[0], op.result):
            op.result.replace_all_uses_with(reshaped(self._twin(data[0]), extents_of(op.result)))
        elif self._is_parallel(op, varying):
            self._twins.update(zip(op.results, self._batched(op, data), strict=True))
        elif op.name != "stablehlo.scatter" and varying == packable.summed_positions(op) != []:
            op.result.replace_all_uses_with(summed(self._batched(op, data)[0]))

    def _is_parallel(self, op: ir.Operation, varying: Sequence[ir.Value]) -> bool:
        if packable.ragged_extent([*varying, *op.results]) != self._joined:
            return False
        if op.name in named("gather scatter") and len(varying) == len(op.operands):
            return _pairs_its_axes(op)
        return op.name in _PARALLEL and packable.treats_positions_alone(op, varying)

    def _batched(self, op: ir.Operation, data: Sequence[ir.Value]) -> list[ir.Value]:
        operands = [
            RowOperand(self._twin(value), True)
            if self._has_axis(value)
            else RowOperand(value, False)
            for value in data
        ]
        return Batched(op, operands, self._size, list(map(self._part, op.results))).results()


def _firsts(*values: ir.Value) -> tuple[Extent, ...]:
    return tuple(extent for value in values for extent in extents_of(value)[:1])


def _pairs_its_axes(op: ir.Operation) -> bool:
    """Whether the dynamic axes of a gather or scatter are batching axes, as in take_along_axis."""
    numbers = indexing_of(op)
    pairs = zip(numbers.table_batch, numbers.indices_batch, strict=True)
    (ours,), (theirs,) = map(packable.ragged_axes, op.operands[:2])
    return len(op.results) == 1 and (ours, theirs) in pairs


def _erase_unused(block: ir.Block) -> None:
    for op in reversed(operations(block)):
        is_pure = op.name in (*_PARALLEL, _CONSTRAINT, "stablehlo.scatter", ExtentOp.NAME)
        if is_pure and not any(map(is_used, op.results)):
            op.erase()
