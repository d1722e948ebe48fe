"""Ops that take indices at run time.

An index is data, so no fact about padding can say that it stays within an extent. The tiling
rules clamp it, and the poisoned runs of `check` test that they do.
"""

from collections.abc import Iterator

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import dtypes
from systile_dialect.attributes import indexing_of
from systile_dialect.axis_map import AxisMap
from systile_dialect.combiners import FLAGGED
from systile_dialect.definitions.table import Kind, Reach, Rounding, define, needs_nothing
from systile_dialect.lattice_type import dtype_of, extents_of, padded_axes
from systile_dialect.padding import NOTHING, Contract, need, require_unpadded
from systile_dialect.proofs import are_equal


def _dynamic_slice_reach(op: ir.Operation) -> Iterator[Reach]:
    return map(Reach, extents_of(op.result), extents_of(op.operands[0]))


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


def _update_reach(op: ir.Operation) -> Iterator[Reach]:
    """The result takes the operand's real elements, and the update's too if it is appended."""
    old, update = extents_of(op.operands[0]), extents_of(op.operands[1])
    for new, kept, added in zip(extents_of(op.result), old, update, strict=True):
        yield Reach(new, new if new == kept + added else kept)


def _gather_axes(op: ir.Operation) -> AxisMap:
    """Each axis of the indices but the index vector is an axis of the result."""
    numbers, source, indices = indexing_of(op), op.operands[0], op.operands[1]
    result = [None if axis in numbers.window_axes else axis for axis in range(op.result.type.rank)]
    given: list[int | None] = [label for label in result if label is not None]
    if numbers.vector_axis < indices.type.rank:
        given.insert(numbers.vector_axis, None)
    return AxisMap([[None] * source.type.rank, given], [result])


def _gather_reach(op: ir.Operation) -> Iterator[Reach]:
    source, result = extents_of(op.operands[0]), extents_of(op.result)
    return (Reach(result[axis], source[along]) for axis, along in indexing_of(op).windows.items())


def _gather(op: ir.Operation) -> Contract:
    require_unpadded(op, op.operands[1], [indexing_of(op).vector_axis], "indices")
    return NOTHING


def scatter_axes(op: ir.Operation) -> AxisMap:
    """Each result has the shape of its input, and an update may land anywhere in it."""
    axes = range(op.operands[0].type.rank)
    each = [axes] * len(op.results)
    return AxisMap(each, each, whole=axes)


def _scatter(op: ir.Operation) -> Contract:
    count, numbers = len(op.results), indexing_of(op)
    target, indices, update = op.operands[0], op.operands[count], op.operands[count + 1]
    require_unpadded(op, indices, [numbers.vector_axis], "indices")
    if FLAGGED in op.attributes:
        why = "padded updates must change nothing"
        return Contract(need(op, 2 * count, np.False_, padded_axes(update), why))
    windows, sizes = numbers.windows, extents_of(update)
    partial = [a for a, along in windows.items() if sizes[a] != extents_of(target)[along]]
    require_unpadded(op, update, partial, "updates")
    if not numbers.indexed:
        require_unpadded(op, indices, padded_axes(indices), "empty indices")
    nowhere = dtypes.limits(dtype_of(indices))[1]
    why = "padded updates must be sent out of bounds"
    # Those of a padded batch land in the same batch of the results, which is padding too.
    axes = padded_axes(indices).difference(numbers.indices_batch)
    return Contract(need(op, count, nowhere, axes, why))


define("dynamic_slice", Kind.SLICE, contract=needs_nothing, reach=_dynamic_slice_reach)
define("real_dynamic_slice", Kind.SLICE, contract=None)
define("dynamic_update_slice", Kind.UPDATE, contract=_dynamic_update_slice, reach=_update_reach)
define("gather", Kind.GATHER, axes=_gather_axes, contract=_gather, reach=_gather_reach)
define("dynamic_gather", Kind.GATHER, contract=None)
define("scatter", Kind.UPDATE, axes=scatter_axes, contract=_scatter, rounding=Rounding.BY_BODY)
