"""Ops that take indices at run time.

An index is data, so no fact about padding can say that it stays within an extent. The tiling
rules clamp it, and the poisoned runs of `check` test that they do.
"""

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import dtypes
from systile_dialect.attributes import gather_numbers, scatter_numbers
from systile_dialect.combiners import GUARDED
from systile_dialect.lattice_type import dtype_of, extents_of, padded_axes
from systile_dialect.padding import (
    NOTHING,
    Contract,
    need,
    padding_rule,
    require_unpadded,
)
from systile_dialect.proofs import are_equal


@padding_rule("stablehlo.dynamic_slice")
def _dynamic_slice(op: ir.Operation) -> Contract:
    return NOTHING


@padding_rule("stablehlo.dynamic_update_slice")
def _dynamic_update_slice(op: ir.Operation) -> Contract:
    old, update, new = map(extents_of, (op.operands[0], op.operands[1], op.result))
    appended = [a for a in range(len(new)) if are_equal(op, [old[a] + update[a]], [new[a]])]
    # The update's padding lands on padding only if the update spans the axis, or is appended.
    inside = [
        axis
        for axis, extent in enumerate(update)
        if axis not in appended and not are_equal(op, [extent], [new[axis]])
    ]
    require_unpadded(op, op.operands[1], inside, "update")
    return NOTHING


@padding_rule("stablehlo.gather")
def _gather(op: ir.Operation) -> Contract:
    require_unpadded(op, op.operands[1], [gather_numbers(op).index_vector_dim], "indices")
    return NOTHING


def scatter_windows(op: ir.Operation) -> dict[int, int]:
    """The axis of the inputs that each window axis of the updates lies along."""
    numbers = scatter_numbers(op)
    single = numbers.inserted_window_dims + numbers.input_batching_dims
    windowed = [axis for axis in range(op.operands[0].type.rank) if axis not in single]
    return dict(zip(numbers.update_window_dims, windowed, strict=True))


@padding_rule("stablehlo.scatter")
def _scatter(op: ir.Operation) -> Contract:
    count, numbers = len(op.results), scatter_numbers(op)
    target, indices, update = op.operands[0], op.operands[count], op.operands[count + 1]
    require_unpadded(op, indices, [numbers.index_vector_dim], "indices")
    if GUARDED in op.attributes:
        why = "padded updates must change nothing"
        return Contract(need(op, 2 * count, np.False_, padded_axes(update), why))
    windows, sizes = scatter_windows(op), extents_of(update)
    partial = [a for a, along in windows.items() if sizes[a] != extents_of(target)[along]]
    require_unpadded(op, update, partial, "updates")
    if not numbers.scattered_dims_to_operand_dims:
        require_unpadded(op, indices, padded_axes(indices), "empty indices")
    nowhere = dtypes.limits(dtype_of(indices))[1]
    why = "padded updates must be sent out of bounds"
    return Contract(need(op, count, nowhere, padded_axes(indices), why))
