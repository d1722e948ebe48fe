"""Gathers and scatters along a ragged axis, as between a graph's nodes and edges.

An index counts from the start of its own row. With that start added, one op serves all the rows.
"""

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.attributes import indexing_of
from systile_dialect.builder import apply, compare
from systile_dialect.extent import Extent, format_extents
from systile_dialect.lattice_type import dtype_of, extents_of, logical_type
from systile_dialect.ops import ExtentOp
from systile_dialect.traversal import operations
from systile_passes.logical import INDEX, index_constant, spread
from systile_passes.rows.packable import ragged_axes, ragged_extent

ROW_START = "rows.start"
"""Stands for where this row starts, along the packed axis whose `extent` it names."""
INDICES = 1
"""Their place among the operands, of a gather and of a scatter with one result."""


def add_batch_indices(block: ir.Block) -> dict[ir.Value, ir.Value]:
    """For the result of each such op, new indices that count from the start of the batch."""
    found: dict[ir.Value, ir.Value] = {}
    built: dict[tuple[object, ...], ir.Value] = {}
    for op in operations(block):
        if (extent := _indexed_extent(op)) is not None:
            key = op.name, op.operands[INDICES], extent
            if key not in built:
                with ir.InsertionPoint(op), op.location:
                    built[key] = _from_batch_start(op, extent)
            found[op.result] = built[key]
    return found


def _indexed_extent(op: ir.Operation) -> Extent | None:
    """The ragged extent of the op's table, if ragged indices pick single places along it."""
    if op.name not in ("stablehlo.gather", "stablehlo.scatter") or len(op.results) != 1:
        return None
    numbers, table, indices = indexing_of(op), op.operands[0], op.operands[INDICES]
    picked = op.result if op.name == "stablehlo.gather" else op.operands[2]
    if numbers.table_batch or dtype_of(indices) != INDEX or not ragged_extent([indices, picked]):
        return None
    if ragged_axes(table) != numbers.indexed or ragged_axes(picked)[0] in numbers.window_axes:
        return None
    return ragged_extent([table]) if set(numbers.indexed) <= set(numbers.collapsed) else None


def _from_batch_start(op: ir.Operation, extent: Extent) -> ir.Value:
    """The op's indices, counted from the start of the batch rather than of the row.

    As in the op itself, a gather clamps an index that is outside, and a scatter drops it.
    """
    indices, scalar = op.operands[INDICES], logical_type((), INDEX)

    def everywhere(value: ir.Value) -> ir.Value:
        return spread(value, extents_of(indices))

    first = everywhere(index_constant(0))
    last = everywhere(ExtentOp.build((extent - 1,), scalar))
    start = everywhere(builder.create(ROW_START, scalar, extent=format_extents([extent])))
    inside = apply("minimum", apply("maximum", indices, first), last)
    moved = apply("add", inside, start)
    if op.name == "stablehlo.gather":
        return moved
    is_inside = apply("and", compare(indices, "GE", first), compare(indices, "LE", last))
    nowhere = everywhere(index_constant(np.iinfo(INDEX).max))
    return apply("select", is_inside, moved, nowhere)
