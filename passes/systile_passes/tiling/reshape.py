"""Reshapes. Real elements stay a prefix of each axis, so merging two padded axes compacts them."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from operator import mul

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from systile_dialect import extent as ex
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import extents_of, is_static, lattice_of
from systile_dialect.layout import round_up
from systile_passes.logical import INDEX, changed
from systile_passes.tiling.placing import current_shape, index_scalar, like, spread
from systile_passes.tiling.tiler import Tiler, by_form, tiling_rule

Group = tuple[list[int], list[int]]


def reshape_groups(
    old: Sequence[Extent], new: Sequence[Extent], are_equal: Callable[[Extent, Extent], bool]
) -> list[Group]:
    """The shortest runs of axes that hold the same elements on both sides, less axes of size 1."""
    left, right = ([axis for axis, e in enumerate(shape) if e != 1] for shape in (old, new))
    if not left or not right:  # One element, though a symbol may stand for its size.
        return []
    cuts = [(0, 0)]
    for i in range(1, len(left)):
        left_start, right_start = cuts[-1]
        size = ex.product(old[axis] for axis in left[left_start:i])
        runs = enumerate(accumulate((new[a] for a in right[right_start:-1]), mul), right_start + 1)
        j, other = next((run for run in runs if are_equal(size, run[1])), (0, None))
        # Runs may be equal only because both are empty whenever the axes after them differ.
        rests = ex.product(old[a] for a in left[i:]), ex.product(new[a] for a in right[j:])
        if j and (size == other or are_equal(*rests)):
            cuts.append((i, j))
    cuts.append((len(left), len(right)))
    return [(left[i:k], right[j:m]) for (i, j), (k, m) in pairwise(cuts)]


def _regroup(t: Tiler, value: ir.Value, first: int, stop: int, new: Sequence[Extent]) -> ir.Value:
    """Reshapes the axes from `first` to `stop` into `new`, by looking up each element."""
    old, shape = extents_of(value), current_shape(t, value)
    room = [t.bound(extent) for extent in new]

    def axis_index(axis: int) -> ir.Value:
        return t.emit("iota", [], [*new, 1], [*room, 1], INDEX, iota_dimension=axis)

    def by(name: str, index: ir.Value, extent: Extent) -> ir.Value:
        return like(t, name, index, spread(t, index_scalar(extent), index))

    flat = axis_index(0)
    for axis in range(1, len(new)):
        flat = like(t, "add", by("multiply", flat, new[axis]), axis_index(axis))
    digits = []
    for extent in reversed(old[first + 1 : stop]):
        digits.append(by("remainder", flat, extent))
        flat = by("divide", flat, extent)
    count, rank = stop - first, len(old) - (stop - first) + len(new)
    parts = [flat, *reversed(digits)]
    indices = t.emit("concatenate", parts, [*new, count], [*room, count], dimension=len(new))
    numbers = stablehlo.GatherDimensionNumbers.get(
        offset_dims=[*range(first), *range(first + len(new), rank)],
        collapsed_slice_dims=list(range(first, stop)),
        operand_batching_dims=[],
        start_indices_batching_dims=[],
        start_index_map=list(range(first, stop)),
        index_vector_dim=len(new),
    )
    return t.emit(
        "gather",
        [t.fit(value, shape), indices],
        [*old[:first], *new, *old[stop:]],
        [*shape[:first], *room, *shape[stop:]],
        dimension_numbers=numbers,
        slice_sizes=changed(shape, dict.fromkeys(range(first, stop), 1)),
    )


@tiling_rule("reshape", "dynamic_reshape")
@by_form
def _reshape(t: Tiler, op: ir.Operation) -> Sequence[ir.Value]:
    value, new = op.operands[0], extents_of(op.result)
    old = extents_of(value)
    # Within a group, storage can be reshaped only if no axis but the first has padding.
    for left, right in reversed(reshape_groups(old, new, t.ranges.proves_equal)):
        if not is_static([*(old[a] for a in left[1:]), *(new[a] for a in right[1:])]):
            value = _regroup(t, value, left[0], left[-1] + 1, [new[axis] for axis in right])
    old, have = extents_of(value), current_shape(t, value)
    before, after = [1] * len(old), [1] * len(new)
    for left, right in reshape_groups(old, new, t.ranges.proves_equal):
        inner = []
        for shape, extents, axes in ((before, old, left), (after, new, right)):
            for axis in axes[1:]:
                shape[axis] = t.exact(extents[axis], "an inner axis")
            inner.append(math.prod(shape[axis] for axis in axes[1:]))
        if not lattice_of(value) and len(left) == len(right) == 1:
            have[left[0]] = t.shape(op.result)[right[0]]  # It is packed as the result wants it.
        least = max(have[left[0]] * inner[0], t.bound(new[right[0]]) * inner[1])
        total = round_up(least, math.lcm(*inner))
        before[left[0]], after[right[0]] = total // inner[0], total // inner[1]
    if ex.product(old) == 1 or ex.product(new) == 1:
        for extent in (*old, *new):
            t.exact(extent, "an axis of a single element")
    if list(op.operands) == [value]:
        return t.retype(op, [t.fit(value, before)], after)
    return [t.emit("reshape", [t.fit(value, before)], new, after)]
