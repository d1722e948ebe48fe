"""Sort and top-k. No fill is sure to sort last, NaN being about, so real elements are flagged."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import builder, dtypes
from systile_dialect.attributes import integer
from systile_dialect.lattice_type import dtype_of, extents_of, logical_type
from systile_dialect.traversal import body
from systile_passes.tiling.flags import Values, flag_comparator
from systile_passes.tiling.placing import INDEX, cut
from systile_passes.tiling.tiler import Tiler, tiling_rule


def _flagged_sort(
    t: Tiler, inputs: Values, before: Callable[[Values], ir.Value], **attributes: Any
) -> Values:
    operands = [*inputs, t.splat(np.True_, inputs[0])]
    sort = builder.create_op("sort", [value.type for value in operands], operands, 1, **attributes)
    scalars = [logical_type((), dtype_of(value)) for value in inputs for _ in range(2)]
    flag_comparator(sort, scalars, before)
    return list(sort.results)[:-1]


@tiling_rule("sort")
def _sort(t: Tiler, op: ir.Operation) -> Sequence[ir.Value]:
    axis, shape = integer(op, "dimension", -1), t.shape(op.results[0])
    inputs = [t.fit(value, shape) for value in op.operands]
    if shape[axis] == extents_of(inputs[0])[axis]:
        return t.retype(op, inputs, shape)

    def before(pairs: Values) -> ir.Value:
        return builder.copy_block(body(op), pairs)[0]

    return _flagged_sort(t, inputs, before, **builder.attributes_of(op))


@tiling_rule("chlo.top_k", "@stablehlo.dynamic_top_k")
def _top_k(t: Tiler, op: ir.Operation) -> Sequence[ir.Value]:
    source, wanted = t.fit(op.operands[0]), extents_of(op.results[0])
    extents, shape = extents_of(source), source.type.shape
    axis = len(shape) - 1
    if shape[axis] == extents[axis]:
        k = min(t.bound(wanted[axis]), shape[axis])
        types = [t.type(wanted, dtype_of(result), [*shape[:axis], k]) for result in op.results]
        return list(builder.create_op("chlo.top_k", types, [source], k=k).results)

    def greater(pairs: Values) -> ir.Value:
        result = builder.compare(pairs[0], "GT", pairs[1])
        if dtypes.kind(dtype_of(source)) == "float":
            order = ir.Attribute.parse("#stablehlo<comparison_type TOTALORDER>")
            result.owner.attributes["compare_type"] = order
        return result

    places = t.emit("iota", [], extents, shape, INDEX, iota_dimension=axis)
    ranked = _flagged_sort(t, [source, places], greater, dimension=axis, is_stable=True)
    return [cut(t, value, [0] * len(shape), wanted) for value in ranked]
