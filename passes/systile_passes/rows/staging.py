"""Decides where each op of a row's function runs: once for all, on the packed rows, or row by row.

The function is cut into stages. Each has ops on the packed rows, and then one loop over the rows. A
value goes from one to the next through storage, unless it has several ragged axes: that would take
more room than the rows themselves, so it is computed again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from jaxlib.mlir import ir

from systile_dialect import extent as ex
from systile_dialect.attributes import flag, kind_of
from systile_dialect.definitions.table import Kind, names_of
from systile_dialect.errors import UnsupportedOpError
from systile_dialect.lattice_type import extents_of, is_static
from systile_dialect.locations import user_line
from systile_dialect.nesting import captured_by, read_by, with_nested
from systile_dialect.ops import ExtentOp
from systile_dialect.products import PRODUCTS
from systile_dialect.rows import Axes
from systile_dialect.traversal import operations
from systile_passes.rows import packable
from systile_passes.rows.lookups import INDICES, ROW_START, add_batch_indices

_CHEAP = names_of(Kind.SOURCE, Kind.VIEW, Kind.SLICE, Kind.GATHER, Kind.ELEMENTWISE)
_COSTLY = PRODUCTS | {"stablehlo.while"}
# A product with smaller weights gains less from packing than another stage costs.
_LEAST_WEIGHTS = 512


class _Need(Enum):
    """How a value is wanted, if not inside the loop of some stage."""

    STORED = auto()
    SUMMED = auto()


@dataclass
class RowStage:
    packed: list[ir.Operation] = field(default_factory=list)
    looped: list[ir.Operation] = field(default_factory=list)
    stores: list[ir.Value] = field(default_factory=list)
    """What the loop keeps for each row."""
    sums: list[ir.Value] = field(default_factory=list)
    """What the loop adds up."""

    @property
    def is_ragged(self) -> bool:
        """Whether the loop's work depends on the size of a row at all."""
        values = (*self.stores, *(v for op in self.looped for v in (*op.operands, *op.results)))
        return any(map(packable.ragged_axes, values))

    @property
    def is_heavy(self) -> bool:
        """Whether the loop's work grows faster than a row, or has a product or a loop in it."""
        values = (value for op in self.looped for value in op.results)
        is_costly = any(op.name in _COSTLY for op in self.looped) and self.is_ragged
        return is_costly or any(len(packable.ragged_axes(value)) > 1 for value in values)


class Staging:
    """The plan for one function. Its results must each come from an op of their own."""

    def __init__(self, block: ir.Block, inputs: Sequence[Axes], outputs: Sequence[Axes]) -> None:
        self._lookups = add_batch_indices(block)
        *ops, end = operations(block)
        self.once: list[ir.Operation] = []
        """The ops that are the same for every row."""
        self.stages: dict[int, RowStage] = defaultdict(RowStage)
        self.summing: list[ir.Operation] = []
        """The ops that run last, and give the sum of their result over the rows."""
        self._stage = {
            a: 0 for a, axes in zip(block.arguments, inputs, strict=True) if axes is not None
        }
        """Of each value that varies from row to row."""
        self._looped: set[ir.Value] = set()
        self._made_up: set[ir.Value] = set()
        """Values that follow cheaply from the sizes, such as positions and causal masks."""
        self._rebuilt: set[ir.Value] = set()
        """Values that cost less to compute again than to read."""
        self._needs: dict[ir.Value, set[_Need | int]] = defaultdict(set)
        self._results = set(end.operands)
        varying = [op for op in ops if self._classify(op)]
        for value, axes in zip(end.operands, outputs, strict=True):
            self._needs[value].add(_Need.SUMMED if axes is None else _Need.STORED)
        for op in reversed(varying):
            self._place(op)
        self.stages[0].sums += (a for a in block.arguments if self._is_summed(a))
        self.summing.reverse()
        for stage in self.stages.values():
            stage.packed.reverse()
            stage.looped.reverse()

    def varies(self, value: ir.Value) -> bool:
        return value in self._stage

    def _is_summed(self, value: ir.Value) -> bool:
        return self.varies(value) and _Need.SUMMED in self._needs[value]

    def _classify(self, op: ir.Operation) -> bool:
        """Gives an op the earliest stage that it can have. False if it is the same for all rows."""
        ops = with_nested(op)
        for each in ops:
            if flag(each, "has_side_effect"):
                why = "has an effect, which packing the rows would reorder"
                raise UnsupportedOpError(kind_of(each), why, user_line(each.location))
        read = list(filter(self.varies, (*packable.data_operands(op), *captured_by(op))))
        has_size = any(map(_has_size, ops)) or any(map(self.varies, op.operands))
        if not (read or has_size or self._results.intersection(op.results)):
            self.once.append(op)
            return False
        stage = max(map(self._stage.__getitem__, read), default=0)
        would_wait = any(v in self._looped and self._stage[v] == stage for v in read)
        is_packed = packable.treats_positions_alone(op, read)
        if self._is_lookup(op):
            waits = (self._stage[v] + (v in self._looped) for v in self.packed_operands(op))
            stage, is_packed = max(waits), True
        elif is_packed and would_wait:
            is_packed = self._has_weights(op)
            stage += is_packed
        self._stage.update(dict.fromkeys(op.results, stage))
        self._looped.update(() if is_packed else op.results)
        if op.name in (*_CHEAP, ROW_START) and self._made_up.issuperset(read):
            self._made_up.update(op.results)
        if self._made_up.issuperset(op.results) or op.name.endswith("broadcast_in_dim"):
            self._rebuilt.update(op.results)
        return True

    def _is_lookup(self, op: ir.Operation) -> bool:
        """Whether a gather or scatter can run on the packed rows. If not, drops its new indices.

        Indices that are not data, such as those of a slice, are no reason for another stage.
        """
        if len(op.results) != 1 or op.result not in self._lookups:
            return False
        if op.operands[INDICES] in self._made_up or any(map(self.varies, captured_by(op))):
            del self._lookups[op.result]
        return op.result in self._lookups

    def packed_operands(self, op: ir.Operation) -> list[ir.Value]:
        """The data that an op reads where it runs on the packed rows."""
        operands = packable.data_operands(op)
        if len(op.results) == 1 and op.result in self._lookups:
            operands[INDICES] = self._lookups[op.result]
        return operands

    def _has_weights(self, op: ir.Operation) -> bool:
        shared = [value for value in op.operands if not self.varies(value)]
        sizes = (ex.product(extents_of(value)) for value in shared)
        return op.name in PRODUCTS and any(ex.evaluate(n, {}) >= _LEAST_WEIGHTS for n in sizes)

    def _place(self, op: ir.Operation) -> None:
        """Runs an op wherever its results are needed, and passes the need on to its operands."""
        loops: set[int] = set()
        is_packed = False
        for result in op.results:
            stage, needs = self._stage[result], self._needs[result]
            if _Need.SUMMED in needs and not self._sums_itself(op):
                self.stages[stage].sums.append(result)
                needs.add(stage)
            readers = {need for need in needs if isinstance(need, int)}
            if result in self._rebuilt or len(packable.ragged_axes(result)) > 1:
                loops |= readers
                readers = set()
            if result not in self._looped:
                is_packed |= bool(readers) or _Need.STORED in needs
            elif _Need.STORED in needs or readers - {stage}:
                self.stages[stage].stores.append(result)
                loops.add(stage)
            else:
                loops |= readers
        if is_packed:
            self.stages[self._stage[op.results[0]]].packed.append(op)
            self._need(self.packed_operands(op), _Need.STORED)
        for stage in loops:
            self.stages[stage].looped.append(op)
            self._need(read_by(op), stage)

    def _sums_itself(self, op: ir.Operation) -> bool:
        """Plans the sum of an op's result over the rows as one run of the op, if that can be."""
        positions = packable.summed_positions(op)
        if not (positions or packable.is_linear(op)):
            return False
        self.summing.append(op)
        self._need(positions, _Need.STORED)
        self._need([value for value in op.operands if value not in positions], _Need.SUMMED)
        return True

    def _need(self, values: Sequence[ir.Value], need: _Need | int) -> None:
        for value in values:
            self._needs[value].add(need)


def _has_size(op: ir.Operation) -> bool:
    is_extent = op.name == ExtentOp.NAME and not is_static(ExtentOp(op).values)
    return is_extent or op.name == ROW_START
