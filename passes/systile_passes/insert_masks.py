"""Adds the masks that the padding contracts call for."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce

from jaxlib.mlir import ir

from systile_dialect.definitions import PASSIVE
from systile_dialect.definitions.layout import after_mask
from systile_dialect.definitions.table import contract_of
from systile_dialect.lattice_type import touches_lattice
from systile_dialect.needs import relevant_contracts
from systile_dialect.ops import MaskOp
from systile_dialect.padding import Contract, Facts, Fill, common
from systile_dialect.traversal import (
    CONTROL_FLOW,
    body,
    operations,
    outermost_reader,
    terminator,
    users,
)
from systile_passes.base import Pass


@dataclass(frozen=True)
class InsertMasks(Pass):
    """Carries facts about padding forward, and masks an operand only where a need is unmet.

        %e = stablehlo.exponential %x
        %s = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [1]

    becomes

        %e = stablehlo.exponential %x
        %m = "systile.mask"(%e) {axes = array<i64: 1>, fill = 0.0 : f32}
        %s = stablehlo.reduce(%m init: %zero) applies stablehlo.add across dimensions = [1]

    A mask serves every later op with the same need, and stands outside the loops that it can.
    """

    NAME = "systile-insert-masks"

    def run_on_function(self, function: ir.Operation) -> None:
        planner = _Planner(relevant_contracts(function))
        if planner.contracts:
            planner.visit(body(function), ())
        masks: dict[tuple[ir.Value, Fill, ir.Block], ir.Value] = {}
        for op, (loops, wanted) in planner.plan.items():
            for index, fill in wanted:
                value = op.operands[index]
                anchor = outermost_reader(loops, value) or op
                key = value, fill, anchor.block
                if key not in masks:
                    with ir.InsertionPoint(anchor), op.location:
                        masks[key] = MaskOp.build(value, fill.value, fill.axes)
                op.operands[index] = masks[key]


_Loops = tuple[ir.Operation, ...]


@dataclass
class _Planner:
    """Decides on the masks without adding any, so that it can go round a loop again."""

    contracts: dict[ir.Operation, Contract]
    """Of the ops that it has to look at."""
    facts: dict[ir.Value, Facts] = field(default_factory=dict)
    plan: dict[ir.Operation, tuple[_Loops, list[tuple[int, Fill]]]] = field(default_factory=dict)
    masked: dict[tuple[ir.Value, ir.Block], Fill] = field(default_factory=dict)

    def learn(self, values: Iterable[ir.Value], each: Iterable[Facts]) -> None:
        self.facts.update(zip(values, each, strict=True))

    def known(self, values: list[ir.Value]) -> list[Facts]:
        return [self.facts.get(value, ()) for value in values]

    def visit(self, block: ir.Block, loops: _Loops) -> list[Facts]:
        """Plans a block, and returns the facts of what it returns."""
        for op in operations(block):
            if contract := self.contracts.get(op):
                self._visit_op(op, contract, loops)
            elif op.name in PASSIVE:
                continue
            elif op.name == "stablehlo.while":
                self._visit_loop(op, (*loops, op))
            elif op.name in CONTROL_FLOW:
                returned = [self.visit(region.blocks[0], loops) for region in op.regions]
                self.learn(
                    op.results, (reduce(common, each) for each in zip(*returned, strict=True))
                )
            elif not touches_lattice(op):
                for inner in (inner for region in op.regions for inner in region.blocks):
                    self.visit(inner, loops)
        return self.known(terminator(block).operands)

    def _visit_op(self, op: ir.Operation, contract: Contract, loops: _Loops) -> None:
        values, block = list(op.operands), op.block
        operands = self.known(values)
        wanted = []
        for need in contract.needs:
            if not any(map(need.is_met_by, operands[need.operand])):
                wanted.append((need.operand, need.fill))
                operands[need.operand] = after_mask(operands[need.operand], need.fill)
                if (values[need.operand], block) not in self.masked:
                    self._look_at(users(values[need.operand]))
                self.masked[values[need.operand], block] = need.fill
        # A mask that is there anyway lets this op leave something known, at no cost.
        for index, value in enumerate(values if contract.leaves else ()):
            if not operands[index] and (fill := self.masked.get((value, block))):
                wanted.append((index, fill))
                operands[index] = (fill,)
        if wanted or (loops and op in self.plan):  # A loop's body is planned again.
            self.plan[op] = loops, wanted
        if contract.leaves:
            self.facts[op.results[0]] = contract.facts(operands)

    def _look_at(self, ops: Iterable[ir.Operation]) -> None:
        """Adds the other readers of a masked value, as they may read the mask instead."""
        for op in ops:
            if op.name not in CONTROL_FLOW and op not in self.contracts:
                self.contracts[op] = contract_of(op)

    def _visit_loop(self, loop: ir.Operation, loops: _Loops) -> None:
        carried = self.known(loop.operands)
        outside = self.masked
        while True:
            self.masked = dict(outside)
            self.learn(body(loop, 1).arguments, carried)
            kept = list(map(common, carried, self.visit(body(loop, 1), loops)))
            if list(map(set, kept)) == list(map(set, carried)):
                break
            carried = kept
        for values in (body(loop, 0).arguments, loop.results):
            self.learn(values, carried)
        self.visit(body(loop, 0), loops)
