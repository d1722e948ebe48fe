"""Sort and top-k, in the forms for which XLA has fast kernels.

A static axis is ranked with no padding. The padding of a dynamic one gets a value that ranks last.
Only where no such value is known are the real elements flagged, by one more operand.
"""

from collections.abc import Sequence

from jaxlib.mlir import ir

from systile_dialect import builder, dtypes
from systile_dialect.attributes import integer
from systile_dialect.comparators import sentinels
from systile_dialect.definitions.reductions import ties_are_alike
from systile_dialect.extent import Extents
from systile_dialect.lattice_type import dtype_of, extents_of, lattice_of
from systile_dialect.traversal import body
from systile_passes.logical import INDEX, Values, branch, changed
from systile_passes.tiling.flags import flagged_sort
from systile_passes.tiling.placing import cut, frame, index_scalar, like, spread
from systile_passes.tiling.tiler import Tiler, tiling_rule


def _tight_shape(t: Tiler, value: ir.Value, axis: int) -> list[int]:
    """A padded shape that adds no row to rank, and has no more room along `axis` than it needs."""
    bounds = list(map(t.bound, extents_of(value)))
    return changed(value.type.shape, {axis: bounds[axis]}) if lattice_of(value) else bounds


@tiling_rule("sort")
def _sort(t: Tiler, op: ir.Operation) -> Sequence[ir.Value]:
    extents = extents_of(op.results[0])
    axis = integer(op, "dimension", -1) % len(extents)
    shape = _tight_shape(t, op.operands[0], axis)
    inputs = [t.fit(value, shape) for value in op.operands]
    if shape[axis] == extents[axis]:
        return t.retype(op, inputs, shape)
    if sentinels(body(op)) is not None:
        if not ties_are_alike(op):
            op.attributes["is_stable"] = builder.attribute(True)
        return t.retype(op, inputs, shape)

    def before(pairs: Values) -> ir.Value:
        return builder.copy_block(body(op), pairs)[0]

    return flagged_sort(t, inputs, before, **builder.attributes_of(op))


@tiling_rule("chlo.top_k", "@stablehlo.dynamic_top_k")
def _top_k(t: Tiler, op: ir.Operation) -> Sequence[ir.Value]:
    extents, wanted = extents_of(op.operands[0]), extents_of(op.results[0])
    axis, dtype = len(extents) - 1, dtype_of(op.operands[0])
    shape = _tight_shape(t, op.operands[0], axis)
    source, k = t.fit(op.operands[0], shape), min(t.bound(wanted[axis]), shape[axis])
    types = [t.type(wanted, dtype_of(result), changed(shape, {axis: k})) for result in op.results]
    if shape[axis] == extents[axis]:
        own = builder.attributes_of(op) if op.name == "chlo.top_k" else {}
        return list(builder.create_op("chlo.top_k", types, [source], **own | {"k": k}).results)
    # Of equal elements the first ranks highest, so the lowest value is safe in the padding.
    whole = changed(extents, {axis: shape[axis]})
    rows = t.fit(frame(t, source, dtypes.limits(dtype)[0], [0] * len(shape), whole), shape)
    best = list(builder.create_op("chlo.top_k", types, [rows], k=k).results)
    if not dtypes.has_nan(dtype):
        return best
    # But a NaN with a sign ranks lower still. Where one was due, padding has taken its place.
    ends = spread(t, index_scalar(extents[axis]), best[1])
    strays = like(t, "compare", best[1], ends, comparison_direction=builder.direction("GE"))
    any_stray, padded = builder.fold("or", strays, False), types[0].shape
    return branch(any_stray, types, lambda: _by_sorting(t, source, wanted, padded), lambda: best)


def _by_sorting(t: Tiler, source: ir.Value, wanted: Extents, padded: Sequence[int]) -> Values:
    """The top k of floats, as the first k of a sort."""
    extents, shape, axis = extents_of(source), source.type.shape, len(wanted) - 1

    def greater(pairs: Values) -> ir.Value:
        return builder.compare(pairs[0], "GT", pairs[1], total=True)

    places = t.emit("iota", [], extents, shape, INDEX, iota_dimension=axis)
    ranked = flagged_sort(t, [source, places], greater, dimension=axis, is_stable=True)
    return [t.fit(cut(t, value, [0] * len(shape), wanted), padded) for value in ranked]
