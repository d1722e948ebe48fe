"""Has a lowered module count the trips of its loops, which only the running program knows."""

import numpy as np
from jaxlib.mlir import ir

from systile.dynamic.work import cost_of
from systile_dialect import builder
from systile_dialect.traversal import CONTROL_FLOW, body, find_all, operations, terminator, walk

_LOOP = "stablehlo.while"


def count_trips(function: ir.Operation) -> None:
    """Adds a last result: the trips of the function's loops, averaged by what a trip costs."""
    with function.context, function.location:
        loops = find_all(function, _LOOP)
        whole = sum(_own_cost(body(loop, 1)) for loop in loops)
        with ir.InsertionPoint.at_block_begin(body(function)):
            none = builder.constant(np.float32(0))
        trips = _count(body(function), none, max(whole, 1))
        results = [*terminator(body(function)).operands, trips]
        builder.set_results(function, results, function.attributes.get("res_attrs", ()))


def _own_cost(block: ir.Block) -> int:
    """That of one run of a block, without the loops in it."""
    total = 0
    for op in operations(block):
        if op.name in CONTROL_FLOW and op.name != _LOOP:
            total += sum(_own_cost(region.blocks[0]) for region in op.regions)
        elif isinstance(cost := cost_of(op), int):
            total += cost
    return total


def _count(block: ir.Block, trips: ir.Value, whole: int) -> ir.Value:
    """Threads the count through each loop of a block, and returns it as it is at the end."""
    for op in operations(block):
        is_loop = op.name == _LOOP
        if not (is_loop or (op.name in CONTROL_FLOW and any(o.name == _LOOP for o in walk(op)))):
            continue
        if is_loop:
            _, inner = (body(op, i).add_argument(trips.type, op.location) for i in (0, 1))
            share = np.float32(_own_cost(body(op, 1)) / whole)
            with ir.InsertionPoint.at_block_begin(body(op, 1)):
                inner = builder.create("add", trips.type, inner, builder.constant(share))
            _hand_on(body(op, 1), _count(body(op, 1), inner, whole))
        else:
            for region in op.regions:
                _hand_on(region.blocks[0], _count(region.blocks[0], trips, whole))
        types = [value.type for value in (*op.results, trips)]
        with ir.InsertionPoint(op), op.location:
            counting = builder.rebuild(op, types, [*op.operands, trips] if is_loop else op.operands)
        *results, trips = counting.results
        builder.replace(op, results)
    return trips


def _hand_on(block: ir.Block, value: ir.Value) -> None:
    """Makes `value` the last that a block returns."""
    builder.set_returned(block, [*terminator(block).operands, value])
