"""Has each loop over the rows of a ragged batch do several at once, as an accelerator wants."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.builder import apply
from systile_dialect.lattice_type import dtype_of, extents_of
from systile_dialect.nesting import captured_by, read_by
from systile_dialect.traversal import body, find_all, operations, terminator
from systile_passes.base import Pass
from systile_passes.batching import Batched, NoBatchingRule, RowOperand, scatter_all, with_axis
from systile_passes.logical import full, index_constant, iota, spread, summed, while_loop
from systile_passes.rows.copying import Copier
from systile_passes.rows.writing import ROWS_AT_ONCE


@dataclass(frozen=True)
class GroupRows(Pass):
    """Gives each op in a lowered loop of systile-pack-rows an axis for a group of rows.

        while (%i < %end) { %s = stablehlo.reduce ... : tensor<64x32xf32> ...; %i + 1 }
            {systile.rows_at_once = 16}

    becomes

        while (%i < %end) { %s = stablehlo.reduce ... : tensor<16x64x32xf32> ...; %i + 16 }

    The last group repeats the last row. A loop with an op that has no such form stays as it is.
    """

    NAME = "systile-group-rows"

    def run_on_function(self, function: ir.Operation) -> None:
        for loop in find_all(function, "stablehlo.while"):
            if ROWS_AT_ONCE in loop.attributes:
                size = loop.attributes[ROWS_AT_ONCE].value
                del loop.attributes[ROWS_AT_ONCE]
                _group(loop, size)


def _group(loop: ir.Operation, size: int) -> None:
    """The loop counts its first carry up, and scatters into or adds to each of the others."""
    end, step = terminator(body(loop, 0)).operands[0].owner.operands[1], body(loop, 1)
    types = [value.type for value in loop.results]

    def trip(first: ir.Value, *held: ir.Value) -> list[ir.Value]:
        places = apply("add", spread(first, [size]), iota([size]))
        last = spread(apply("subtract", end, index_constant(1)), [size])
        group = _Group(size, builder.compare(places, "LE", last))
        rows = RowOperand(apply("minimum", places, last), True)
        given = [rows, *(RowOperand(x, False) for x in held)]
        _, *carried = group.run(step, given, carried=held)
        if any(each.is_batched for each in carried):
            raise NoBatchingRule
        return [apply("add", first, index_constant(size)), *(x for x, _ in carried)]

    with ir.InsertionPoint(loop), loop.location:
        grouped = builder.create_op("while", types, list(loop.operands), 2)
        try:
            builder.write_region(grouped.regions[1], types, trip)
        except NoBatchingRule:
            grouped.erase()
            return
    body(loop, 0).append_to(grouped.regions[0])
    builder.replace(loop, list(grouped.results))


class _Group:
    """Copies blocks, for a group of rows."""

    def __init__(self, size: int, is_real: ir.Value) -> None:
        self._size, self._is_real = size, is_real
        self._values: dict[ir.Value, RowOperand] = {}
        self._copier = Copier(lambda extent: extent)

    def _of(self, value: ir.Value) -> RowOperand:
        return self._values.get(value) or RowOperand(value, False)

    def run(
        self, block: ir.Block, given: Sequence[RowOperand], carried: Sequence[ir.Value] = ()
    ) -> list[RowOperand]:
        """What the block returns. The rows of the group all write to the `carried` values."""
        self._values.update(zip(block.arguments, given, strict=True))
        *ops, end = operations(block)
        written = set(carried)
        for op in ops:
            with op.location:
                results = self._copy(op, written)
            self._values.update(zip(op.results, results, strict=True))
        return list(map(self._of, end.operands))

    def _copy(self, op: ir.Operation, written: set[ir.Value]) -> list[RowOperand]:
        operands = list(map(self._of, op.operands))
        batched = Batched(op, operands, self._size, list(map(extents_of, op.results)))
        is_written = bool(operands) and operands[0].value in written
        if is_written and op.name == "stablehlo.scatter":
            return [RowOperand(scatter_all(batched)[0], False)]
        if is_written and op.name == "stablehlo.add":
            terms = batched.each(1)
            is_real = spread(self._is_real, terms.type.shape, [0])
            none = full(terms.type.shape, dtype_of(terms).type(0))
            total = summed(apply("select", is_real, terms, none))
            return [RowOperand(apply("add", operands[0].value, total), False)]
        if not any(self._of(value).is_batched for value in read_by(op)):
            copies = self._copier.copy(op, lambda value: self._of(value).value)
            written.update(copies if is_written else ())  # A tile's padding may come first.
            return [RowOperand(copy, False) for copy in copies]
        if op.name == "stablehlo.while":
            results = self._loop(op, operands)
        elif any(value in self._values for value in captured_by(op)):
            raise NoBatchingRule
        else:
            results = batched.results()
        return [RowOperand(result, True) for result in results]

    def _loop(self, loop: ir.Operation, operands: Sequence[RowOperand]) -> list[ir.Value]:
        """It goes on while any row does. A row that has finished keeps its values."""

        def each(region: int, carries: Sequence[ir.Value]) -> list[ir.Value]:
            found = self.run(body(loop, region), [RowOperand(carry, True) for carry in carries])
            return [with_axis(one, self._size) for one in found]

        def trip(*carries: ir.Value) -> list[ir.Value]:
            (goes_on,), pairs = each(0, carries), zip(each(1, carries), carries, strict=True)
            return [
                apply("select", spread(goes_on, old.type.shape, [0]), new, old)
                for new, old in pairs
            ]

        starts = [with_axis(operand, self._size) for operand in operands]
        new = while_loop(starts, lambda *xs: summed(each(0, xs)[0], combiner="or"), trip)
        return list(new.results)
