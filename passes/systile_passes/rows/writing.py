"""Writes the ops that stand for one `systile.map_rows`, as its staging says."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import builder, dtypes
from systile_dialect import extent as ex
from systile_dialect.attributes import text
from systile_dialect.builder import apply
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import dtype_of, extents_of, logical_type
from systile_dialect.nesting import read_by
from systile_dialect.ops import BindOp
from systile_dialect.ranges import Ranges
from systile_dialect.rows import RowMap, capacity, natural_order, stored_order, stored_shape
from systile_dialect.signature import Requirement, ranges_within, requirements_of, upper_bound
from systile_dialect.traversal import body, terminator
from systile_passes.logical import (
    changed,
    converted,
    full,
    index_constant,
    interpose,
    reshaped,
    resized,
    spread,
    transposed,
    while_loop,
)
from systile_passes.rows import packable, storing
from systile_passes.rows.copying import Copier
from systile_passes.rows.index import RowIndex, entry
from systile_passes.rows.lookups import ROW_START
from systile_passes.rows.staging import RowStage, Staging
from systile_passes.rows.storing import Store

ROWS_AT_ONCE = "systile.rows_at_once"
"""On a loop whose trips systile-group-rows is to run this many at a time."""
_ELEMENTS_AT_ONCE = 1024
# A loop whose work grows only in step with a row skips the levels that are nearer than this.
_LINEAR_STEP = 2.5
_PROMISES = ("indices_are_sorted", "unique_indices")


class _Level:
    """One size of row, with symbols of its own."""

    def __init__(self, name: str, sizes: Mapping[str, int], given: Sequence[Requirement]) -> None:
        self.sizes, self.ranges = sizes, ranges_within(given, sizes)
        self.names = {each: f"{name}_{each}" for each in sizes}
        renamed = {old: ex.symbol(new) for old, new in self.names.items()}
        self.copier = Copier(lambda extent: ex.substitute(extent, renamed))
        conditions = [*(each.non_negative for each in given), *map(ex.symbol, sizes)]
        self.assumed = [
            Requirement(self.copier.extent(each), "a row is not served", is_assumed=True)
            for each in conditions
        ]

    @property
    def is_possible(self) -> bool:
        return all(low <= high for low, high in (self.ranges.of(ex.symbol(s)) for s in self.sizes))


class RowWriter:
    """Writes one `systile.map_rows` as ops on the packed rows, and loops over the rows."""

    def __init__(
        self, rows: RowMap, function: ir.Operation, name: str, ranges: Ranges, in_groups: bool
    ) -> None:
        """`function` is a copy of the row's, to use up. Each new symbol starts with `name`."""
        self._rows, self._name, self._outer = rows, name, ranges
        self._in_groups = in_groups
        self.bucket: dict[str, int] = {}
        """The symbols that it binds."""
        self.assumed: list[Requirement] = []
        given = requirements_of(function)
        levels = (_Level(f"{name}_{k}", sizes, given) for k, sizes in enumerate(rows.levels))
        *lower, top = levels
        self._levels = [*(level for level in lower if level.is_possible), top]
        self._block = body(function)
        _flatten_signature(self._block, rows)
        self._staging = Staging(self._block, rows.inputs, rows.outputs)
        self._shared: dict[ir.Value, ir.Value] = {}
        self._stores: dict[ir.Value, Store] = {}
        self._sums: dict[ir.Value, ir.Value] = {}
        self._totals: dict[Extent, Extent] = {}
        self._packing = Copier(self._total)

    def write(self) -> list[ir.Value]:
        """Builds the ops at the current insertion point, and returns the op's results."""
        self._take_operands()
        for op in self._staging.once:
            results = self._packing.copy(op, self._shared.__getitem__)
            self._shared.update(zip(op.results, results, strict=True))
        for _, stage in sorted(self._staging.stages.items()):
            for op in stage.packed:
                for old, new in zip(op.results, self._copy_packed(op), strict=True):
                    self._new_store(old).packed = new
            if stage.stores or stage.sums:
                self._write_loops(stage)
        for op in self._staging.summing:
            (self._sums[op.result],) = self._copy_packed(op, packable.summed_positions(op))
        returned = zip(terminator(self._block).operands, self._rows.outputs, strict=True)
        return [
            self._sum(value)
            if axes is None
            else resized(self._stores[value].as_buffer(), 0, extents_of(result)[0], is_longer=False)
            for (value, axes), result in zip(returned, self._rows.op.results, strict=True)
        ]

    # Room

    def _bound(self, value: ir.Value) -> int:
        return upper_bound(extents_of(value)[0], self._outer)

    def _take_operands(self) -> None:
        rows, top = self._rows, self._levels[-1]
        values = *self._block.arguments, *terminator(self._block).operands
        outers = *rows.operands, *rows.op.results
        ports = zip(values, outers, rows.inputs + rows.outputs, strict=True)
        self._bounds = {v: self._bound(outer) for v, outer, axes in ports if axes is not None}
        """How much storage each mapped argument and result has."""
        loosest_first = sorted(self._bounds.items(), key=lambda pair: -pair[1])
        self._known = {extents_of(value)[0]: bound for value, bound in loosest_first}
        self._room_for_rows = max(self._bound(next(iter(rows.lengths.values()))), 1)
        lengths = {
            name: resized(vector, 0, self._room_for_rows, is_longer=True)
            for name, vector in rows.lengths.items()
        }
        self._index = RowIndex(rows.count, lengths, self._room_for_rows, top.ranges)
        for argument, operand, axes in zip(
            self._block.arguments, rows.operands, rows.inputs, strict=True
        ):
            if axes is None:
                self._shared[argument] = operand
            else:
                store = self._new_store(argument)
                store.buffer = resized(operand, 0, store.room, is_longer=True)

    def _capacity(self, extent: Extent) -> int:
        longest = self._levels[-1].sizes
        return int(capacity(extent, self._known, self._room_for_rows, longest))

    def _total(self, extent: Extent) -> Extent:
        """A symbol for the sum of an extent over the rows."""
        if extent not in self._totals:
            name = f"{self._name}_total{len(self._totals)}"
            self._bind(name, self._index.total(extent), max(self._capacity(extent), 1))
            self._totals[extent] = ex.symbol(name)
        return self._totals[extent]

    def _bind(self, name: str, value: ir.Value, most: int) -> None:
        self.bucket[name] = most
        builder.create(BindOp.NAME, value.type, value, symbol=name)

    def _stored_extents(self, value: ir.Value) -> tuple[Extent, ...]:
        """A value that has no ragged axis gains one of length 1."""
        has_axis = packable.ragged_axes(value) or value in self._bounds
        return extents_of(value) if has_axis else (1, *extents_of(value))

    def _new_store(self, value: ir.Value) -> Store:
        axis = next(iter(packable.ragged_axes(value)), 0)
        extent = self._stored_extents(value)[axis]
        room = max(self._capacity(extent), self._bounds.get(value, 0))
        window = upper_bound(extent, self._levels[-1].ranges)
        self._stores[value] = Store(axis, extent, room + window)
        return self._stores[value]

    # Ops on the packed rows

    def _copy_packed(
        self, op: ir.Operation, positions: Sequence[ir.Value] | None = None
    ) -> list[ir.Value]:
        """Copies an op to run once on the packed rows, and returns its results.

        With `positions`, only those operands are packed. The others are summed over the rows.
        """
        shapes = packable.shape_operands(op)
        instead = dict(zip(op.operands, self._staging.packed_operands(op), strict=False))

        def find(value: ir.Value) -> ir.Value:
            if positions is not None and value not in positions and value in list(op.operands):
                return self._sum(value)
            if value in self._shared:
                return self._shared[value]
            if value in shapes:
                return self._packing.copy(value.owner.operation, find)[0]
            store = self._stores[instead[value]]
            return store.as_packed(self._total(store.extent))

        for value in (*op.results, *packable.data_operands(op)):
            for axis in packable.ragged_axes(value):
                self._total(extents_of(value)[axis])
        results = self._packing.copy(op, find)
        attributes = results[0].owner.attributes
        for promise in (each for each in _PROMISES if each in attributes):
            del attributes[promise]  # They hold of each row alone.
        return results

    def _sum(self, value: ir.Value) -> ir.Value:
        """The sum of a value over the rows."""
        if value in self._sums:
            return self._sums[value]
        same = self._shared[value]
        if packable.is_zero(same):
            return same
        count = converted(self._rows.count, dtype_of(same))
        return apply("multiply", same, spread(count, same.type.shape))

    # Loops over the rows

    @cached_property
    def _sorted(self) -> tuple[ir.Value, list[ir.Value]]:
        return self._index.by_level([level.sizes for level in self._levels])

    def _write_loops(self, stage: RowStage) -> None:
        """One loop for each level, over the rows that it is the first to hold."""
        inside = {result for op in stage.looped for result in op.results}
        for value in (*(v for op in stage.looped for v in read_by(op)), *stage.sums):
            if value not in inside and (store := self._stores.get(value)):
                store.as_buffer()
                self._index.starts(store.extent)
        for op in (each for each in stage.looped if each.name == ROW_START):
            self._index.starts(_extent_of(op))
        carried = []
        for value in stage.stores:
            store = self._new_store(value)
            shape = changed(self._stored_extents(value), {store.axis: store.room})
            carried.append(full(shape, dtype_of(value).type(0)))
            self._index.starts(store.extent)
        carried += (full(value.type.shape, _sum_type(value).type(0)) for value in stage.sums)
        start = index_constant(0)
        for level, end in self._levels_for(stage):
            carried = self._write_loop(stage, level, start, end, carried)
            start = end
        for value, buffer in zip(stage.stores, carried, strict=False):
            self._stores[value].buffer = buffer
        for value, total in zip(stage.sums, carried[len(stage.stores) :], strict=True):
            self._sums[value] = converted(total, dtype_of(value))

    def _levels_for(self, stage: RowStage) -> list[tuple[_Level, ir.Value]]:
        """The levels that get a loop in this stage, each with the place where its rows end.

        Each level costs a compile of the loop, so a light stage has fewer.
        """
        levels = list(zip(self._levels, self._sorted[1], strict=True))
        if stage.is_heavy:
            return levels
        kept = [levels[-1]]
        for level, end in reversed(levels[:-1] if stage.is_ragged else []):
            if sum(level.sizes.values()) * _LINEAR_STEP <= sum(kept[0][0].sizes.values()):
                kept.insert(0, (level, end))
        return kept

    def _write_loop(
        self,
        stage: RowStage,
        level: _Level,
        start: ir.Value,
        end: ir.Value,
        carried: Sequence[ir.Value],
    ) -> list[ir.Value]:
        self.assumed += level.assumed

        def trip(place: ir.Value, *held: ir.Value) -> list[ir.Value]:
            following = apply("add", place, index_constant(1))
            return [following, *self._write_row(stage, level, entry(self._sorted[0], place), held)]

        loop = while_loop([start, *carried], lambda i, *_: builder.compare(i, "LT", end), trip)
        size = (
            _ELEMENTS_AT_ONCE // sum(level.sizes.values()) if stage.is_ragged else _ELEMENTS_AT_ONCE
        )
        if self._in_groups and (size := min(size, self._room_for_rows)) > 1:
            loop.attributes[ROWS_AT_ONCE] = builder.attribute(size)
        return list(loop.results)[1:]

    def _write_row(
        self, stage: RowStage, level: _Level, row: ir.Value, held: Sequence[ir.Value]
    ) -> list[ir.Value]:
        """What a loop carries on, once it has done one row."""
        for name, lengths in self._index.lengths.items():
            self._bind(level.names[name], entry(lengths, row), level.sizes[name])
        values: dict[ir.Value, ir.Value] = {}
        starts: dict[Extent, ir.Value] = {}

        def start_of(extent: Extent) -> ir.Value:
            if extent not in starts:
                starts[extent] = entry(self._index.starts(extent), row)
            return starts[extent]

        def find(value: ir.Value) -> ir.Value:
            if value not in values and value not in self._shared:
                store = self._stores[value]
                extent, start = level.copier.extent(store.extent), start_of(store.extent)
                most = upper_bound(store.extent, level.ranges)
                window = storing.read(store.buffer, store.axis, start, extent, most)
                values[value] = reshaped(window, list(map(level.copier.extent, extents_of(value))))
            return values[value] if value in values else self._shared[value]

        for op in stage.looped:
            if op.name == ROW_START:
                values[op.result] = start_of(_extent_of(op))
            else:
                values.update(zip(op.results, level.copier.copy(op, find), strict=True))
        carried = []
        for value, buffer in zip(stage.stores, held, strict=False):
            store = self._stores[value]
            own = reshaped(find(value), list(map(level.copier.extent, self._stored_extents(value))))
            most = upper_bound(store.extent, level.ranges)
            place = buffer, store.axis, start_of(store.extent)
            carried.append(
                storing.scatter(*place, own)
                if self._in_groups
                else storing.write(*place, own, most)
            )
        for value, total in zip(stage.sums, held[len(stage.stores) :], strict=True):
            carried.append(apply("add", total, converted(find(value), dtype_of(total))))
        return carried


def _extent_of(start: ir.Operation) -> Extent:
    return ex.parse_extents(text(start, "extent"))[0]


def _sum_type(value: ir.Value) -> dtypes.DType:
    """The type in which to sum a value over the rows: f32 for narrower floats.

    A long sum of narrow floats would lose its later terms.
    """
    dtype = dtype_of(value)
    return np.dtype(np.float32) if dtypes.has_nan(dtype) and dtypes.bits(dtype) < 32 else dtype


def _as_row(stored: ir.Value, extents: Sequence[Extent], ragged: Sequence[int]) -> ir.Value:
    """A row as it is stored, given its own shape again."""
    moved = reshaped(stored, [extents[axis] for axis in stored_order(len(extents), ragged)])
    return transposed(moved, natural_order(len(extents), ragged))


def _flatten_signature(block: ir.Block, rows: RowMap) -> None:
    """Has the function take and give each row as it is stored."""
    for argument, axes in zip(block.arguments, rows.inputs, strict=True):
        if axes is not None:
            extents = extents_of(argument)
            argument.set_type(logical_type(stored_shape(extents, axes), dtype_of(argument)))
            interpose(argument, partial(_as_row, extents=extents, ragged=axes))
    end = terminator(block)
    for index, (value, axes) in enumerate(zip(list(end.operands), rows.outputs, strict=True)):
        with ir.InsertionPoint(end):
            if axes is not None:
                moved = transposed(value, stored_order(value.type.rank, axes))
                value = reshaped(moved, stored_shape(extents_of(value), axes))
            end.operands[index] = builder.create("convert", value.type, value)
