"""Gather and scatter. Bounds are those of the extents, not of the padded storage."""

from collections.abc import Sequence
from math import prod

from jaxlib.mlir import ir

from systile_dialect import builder, dtypes
from systile_dialect.attributes import flag, indexing_of, integers
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import dtype_of, extents_of, is_static, logical_type, padded_axes
from systile_dialect.ops import ExtentOp
from systile_passes.logical import INDEX, changed
from systile_passes.tiling.flags import with_flags
from systile_passes.tiling.placing import like, sizes, spread
from systile_passes.tiling.tiler import Tiler, tiling_rule

_SORTED, _UNIQUE = "indices_are_sorted", "unique_indices"


def _fit_indices(t: Tiler, indices: ir.Value, vector_axis: int, batch: Sequence[int]) -> ir.Value:
    """The indices with this padded batch shape, in a type that holds any padded size."""
    vector = [t.exact(e, "an index vector") for e in extents_of(indices)[vector_axis:][:1]]
    indices = t.fit(indices, [*batch[:vector_axis], *vector, *batch[vector_axis:]])
    if dtypes.bits(dtype_of(indices)) >= 32:
        return indices
    return t.emit("convert", [indices], extents_of(indices), indices.type.shape, INDEX)


def _limits(t: Tiler, indices: ir.Value, vector_axis: int, lasts: Sequence[Extent]) -> ir.Value:
    """For each element of `indices`, the last start that is in bounds along its axis."""
    scalar = len(lasts) == 1
    tensor = logical_type([] if scalar else [len(lasts)], dtype_of(indices))
    return spread(t, ExtentOp.build(tuple(lasts), tensor), indices, [] if scalar else [vector_axis])


def _make_room(t: Tiler, shape: list[int], axis: int, last: Extent, window: int) -> None:
    """Grows `shape` along `axis`, so that a padded window fits wherever the real one does."""
    shape[axis] = max(shape[axis], int(t.ranges.of(last)[1]) + window)


@tiling_rule("gather", "dynamic_gather")
def _gather(t: Tiler, op: ir.Operation) -> Sequence[ir.Value]:
    (source, indices, *given), numbers = op.operands, indexing_of(op)
    extents, shape, out = extents_of(source), t.shape(source), t.shape(op.result)
    real = sizes(given[0]) if given else integers(op, "slice_sizes")
    indexed, vector_axis = numbers.indexed, numbers.vector_axis
    batch_axes = [axis for axis in range(len(out)) if axis not in numbers.window_axes]
    if is_sorted := flag(op, _SORTED):  # That promise would not hold of padding.
        out = changed(out, {axis: t.bound(extents_of(op.result)[axis]) for axis in batch_axes})
    batch = [out[axis] for axis in batch_axes]
    for axis, along in zip(numbers.table_batch, numbers.indices_batch, strict=True):
        shape[axis] = batch[along - (along > vector_axis)]
    window = [min(t.bound(size), 1) for size in real]
    lasts = [extents[axis] - real[axis] for axis in indexed]
    for target, axis in numbers.windows.items():
        out[target] = window[axis] = (
            shape[axis] if real[axis] == extents[axis] else t.bound(real[axis])
        )
        last = extents[axis] - real[axis] if axis in indexed else 0
        _make_room(t, shape, axis, last, window[axis])
    indices = _fit_indices(t, indices, vector_axis, batch)
    if any(shape[axis] - window[axis] != last for axis, last in zip(indexed, lasts, strict=True)):
        indices = like(t, "minimum", indices, _limits(t, indices, vector_axis, lasts))
        is_sorted &= len(indexed) == 1  # Clamped vectors may change their order.
    attributes = {"dimension_numbers": op.attributes["dimension_numbers"], "slice_sizes": window}
    if is_sorted and not padded_axes(indices):
        attributes[_SORTED] = True
    operands = [t.fit(source, shape), indices]
    return [t.emit("gather", operands, extents_of(op.result), out, **attributes)]


def _broken_by_padding(op: ir.Operation, indices: ir.Value, has_flags: bool) -> set[str]:
    """The promises that padding breaks in a scatter. Its mask writes the highest index."""
    if has_flags:
        return {_SORTED, _UNIQUE}
    if not (padded := padded_axes(indices)):
        return set()
    comes_last = prod(indices.type.shape[: max(padded)]) == 1
    is_masked = padded.isdisjoint(indexing_of(op).indices_batch)
    return {_UNIQUE} if comes_last and is_masked else {_SORTED, _UNIQUE}


@tiling_rule("scatter")
def _scatter(t: Tiler, op: ir.Operation) -> Sequence[ir.Value]:
    count, numbers, operands = len(op.results), indexing_of(op), list(op.operands)
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    extents, real = extents_of(inputs[0]), extents_of(updates[0])
    shape, update_shape = t.shape(inputs[0]), t.shape(updates[0])
    indexed, vector_axis = numbers.indexed, numbers.vector_axis
    windows = numbers.windows
    batch_axes = [axis for axis in range(len(real)) if axis not in windows]
    # A padded update would be work for nothing, and break the op's promises.
    update_shape = changed(update_shape, {axis: t.bound(real[axis]) for axis in batch_axes})
    for axis, along in zip(numbers.table_batch, numbers.indices_batch, strict=True):
        update_shape[batch_axes[along - (along > vector_axis)]] = shape[axis]
    lasts: dict[int, Extent] = {axis: extents[axis] - 1 for axis in indexed}
    partial = [axis for axis, along in windows.items() if real[axis] != extents[along]]
    for axis, along in windows.items():
        update_shape[axis] = t.bound(real[axis]) if axis in partial else shape[along]
        lasts[along] = extents[along] - real[axis]
        _make_room(t, shape, along, lasts[along] if along in indexed else 0, update_shape[axis])
    indices = _fit_indices(t, indices, vector_axis, [update_shape[axis] for axis in batch_axes])
    needs_flags = not (indexed and is_static(real[axis] for axis in partial))
    broken = _broken_by_padding(op, indices, needs_flags)
    # One element past the extent lands in the padding, but a wider window would straddle it.
    if any(a in indexed and real[w] != 1 and shape[a] != extents[a] for w, a in windows.items()):
        limits = _limits(t, indices, vector_axis, [lasts[axis] for axis in indexed])
        beyond = like(t, "compare", indices, limits, comparison_direction=builder.direction("GT"))
        nowhere = t.splat(dtypes.limits(dtype_of(indices))[1], indices)
        indices = like(t, "select", beyond, nowhere, indices)
        broken |= {_UNIQUE} if len(indexed) == 1 else {_UNIQUE, _SORTED}
    inputs = [t.fit(value, shape) for value in inputs]
    updates = [t.fit(value, update_shape) for value in updates]
    for promise in broken.intersection(op.attributes):
        del op.attributes[promise]
    if not needs_flags:
        return t.retype(op, [*inputs, indices, *updates], shape)
    return with_flags(t, op, [*inputs, indices, *updates], shape, **builder.attributes_of(op))
