"""Leaves out the tiles that are known to add nothing, and all that only feeds them."""

from collections.abc import Iterator
from dataclasses import dataclass

from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.attributes import named
from systile_dialect.collecting import reachable
from systile_dialect.constants import uniform_value
from systile_dialect.errors import InputError
from systile_dialect.ops import ORIGIN
from systile_dialect.products import product_of
from systile_dialect.target import Target
from systile_dialect.targets import get_target
from systile_dialect.traversal import find_all, is_used, users, walk
from systile_passes.base import Pass, remark
from systile_passes.sparsity.axes import DOT, is_ordinary, links_of, shape_of
from systile_passes.sparsity.costs import COSTS, CostModel
from systile_passes.sparsity.guards import write_guard
from systile_passes.sparsity.known import Known
from systile_passes.sparsity.labels import may_have_dead_tiles
from systile_passes.sparsity.marks import GUARD, shortcuts
from systile_passes.sparsity.planning import Planner, Shortcut
from systile_passes.sparsity.strips import StripWriter, copy_of
from systile_passes.sparsity.timed import TimedCosts
from systile_passes.sparsity.windows import length
from systile_passes.tiling.tiler import sharded_axes

TILE = 128
_SOURCES = named("iota constant pad concatenate")


@dataclass(frozen=True)
class SkipDeadTiles(Pass):
    """Computes a product strip by strip, without the tiles where one operand is zero.

    The zeros may be those of a constant, or follow from a mask through other ops, as in a softmax.
    They vanish only against finite numbers, so a guard chooses between the two forms:

        %y = stablehlo.dot_general %x, %w    // the constant %w is zero below its first 128 rows

    becomes

        %y = "stablehlo.if"(%x_is_finite) ({
          %left = stablehlo.slice %x [0:8, 0:128]
          stablehlo.dot_general %left, %top_of_w {systile.kept = array<i64: 0, 0, 128>}
        }, {
          stablehlo.dot_general %x, %w
        }) {systile.guard}

    With a `target`, the report's time model decides whether that pays. Otherwise `costs` names the
    model: `cpu`, or `matrix-unit` for the multiply-adds alone. `origins` numbers each op as it was,
    for `check`.
    """

    NAME = "systile-skip-dead-tiles"

    costs: str = "matrix-unit"
    tile: int = TILE
    origins: bool = False
    target: Target | str = "none"

    def run(self, module: ir.Operation) -> None:
        if self.costs not in COSTS:
            raise InputError(f"costs must be one of {', '.join(COSTS)}, but is {self.costs!r}")
        if self.tile < 1:
            raise InputError(f"the tile must be at least 1, but is {self.tile}")
        super().run(module)

    def run_on_function(self, function: ir.Operation) -> None:
        sources = pattern_sources(function, self.tile)
        if not sources or shortcuts(function):
            return
        is_timed = self.target != "none"
        costs = TimedCosts(get_target(self.target)) if is_timed else COSTS[self.costs]
        planner = Planner(costs, self.tile)
        patterned = _patterned(sources, planner)
        products = [op.result for op in find_all(function, DOT)]
        # A product is taken before those that feed it.
        candidates = [
            (result, sides)
            for result in reversed(products)
            if (sides := [i for i, value in enumerate(result.owner.operands) if value in patterned])
            and is_large(result.owner.operation, planner.costs, self.tile)
        ]
        marked = sharded_axes(function, walk(function)) if candidates else {}
        sharded, gone = {value for value, axes in marked.items() if axes}, set[ir.Value]()
        for result, sides in candidates:
            if result in gone:
                continue
            plans = (planner.plan(result.owner.operation, side) for side in sides)
            plan = max(filter(None, plans), key=lambda each: each.gain, default=None)
            # A guard on a sharded value would add a collective.
            if plan and sharded.isdisjoint((*plan.region.cone, *plan.region.inputs)):
                if self.origins and not gone:
                    _number(function)
                gone |= _rewrite(plan)
                planner.known.forget(gone)


def is_large(op: ir.Operation, costs: CostModel, tile: int) -> bool:
    """Whether a product could have a tile to spare, and enough to gain by it."""
    if not all(map(is_ordinary, (*op.operands, op.result))):
        return False
    return product_of(op).k > tile and 2 * costs.of(op) >= costs.least_gain


def pattern_sources(parent: ir.Operation, tile: int) -> list[ir.Value]:
    """What a mask, or a constant with tiles of zeros, may start from."""
    known, sources = Known(), []
    for op in find_all(parent, *_SOURCES):
        value = op.result
        if op.name != "stablehlo.constant":
            if known.is_fixed(value):
                sources.append(value)
        elif value.type.rank and is_ordinary(value) and uniform_value(value) is None:
            array = known.of(value)
            if array is not None and may_have_dead_tiles(array, tile):
                sources.append(value)
    return sources


def _patterned(sources: list[ir.Value], planner: Planner) -> set[ir.Value]:
    """All that the sources may give a dead tile. Nothing else needs a closer look."""

    def readers(value: ir.Value) -> Iterator[ir.Value]:
        is_long = max(shape_of(value), default=0) > planner.tile
        for op in users(value):
            may_pass_on = len(op.results) == 1 and op.name != DOT
            if may_pass_on and (planner.known.is_fixed(op.result) or (is_long and links_of(op))):
                yield op.result

    return set(reachable(sources, readers))


def _number(function: ir.Operation) -> None:
    for number, op in enumerate(walk(function)):
        op.attributes[ORIGIN] = builder.attribute(number)


def _rewrite(plan: Shortcut) -> set[ir.Value]:
    """Replaces the plan's region by a shortcut. Returns the values that it erased."""
    region, ops = plan.region, plan.region.in_order()
    outputs = [output.value for output in region.outputs]
    product = outputs[0].owner.operation
    live = sum(length(strip.columns) for strip in plan.strips)
    share = live / (region.columns * len(plan.strips))
    remark(product, f"skips dead tiles: {len(plan.strips)} strips, {share:.0%} live on average")
    with ir.InsertionPoint(region.first_output), product.location:
        guard = write_guard(plan.bounds)
        types = [value.type for value in outputs]
        branch = builder.create_op("if", types, [guard], 2, **{GUARD: ir.UnitAttr.get()})
        with ir.InsertionPoint(branch.regions[0].blocks.append()):
            writer = StripWriter(region)
            builder.create_op("return", [], [writer.whole(o, plan.strips) for o in region.outputs])
        with ir.InsertionPoint(branch.regions[1].blocks.append()):
            copies: dict[ir.Value, ir.Value] = {}
            for op in ops:
                copies[op.result] = copy_of(op, [copies.get(v, v) for v in op.operands]).result
            builder.create_op("return", [], [copies[value] for value in outputs])
    if ORIGIN in product.attributes:
        branch.attributes[ORIGIN] = product.attributes[ORIGIN]
    for old, new in zip(outputs, branch.results, strict=True):
        old.replace_all_uses_with(new)
    gone = set()
    for op in reversed(ops):
        if not is_used(op.result):
            gone.add(op.result)
            op.erase()
    return gone
