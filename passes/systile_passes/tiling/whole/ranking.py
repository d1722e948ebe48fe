"""Approximate top-k. Along a dynamic axis it is exact, as it is on every device but a TPU."""

from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.custom_calls import configuration
from systile_dialect.lattice_type import extents_of
from systile_dialect.traversal import called_body
from systile_passes.logical import Values
from systile_passes.tiling.tiler import Declined, Tiler, tiling_rule
from systile_passes.tiling.whole.dense import Dense, size, where
from systile_passes.tiling.whole.storage import filled, has_static_shapes, trimmed


@tiling_rule("@ApproxTopK", "@stablehlo.dynamic_approx_top_k")
def _approx_top_k(t: Tiler, op: ir.Operation) -> Values:
    """The op's inits beat nothing, so a stable sort leaves them last."""
    if has_static_shapes(op):
        raise Declined("its result would depend on the padded size")
    count, axis = len(op.results), int(configuration(op)["reduction_dim"])
    sources, inits = op.operands[:count], op.operands[count : 2 * count]
    length = size(extents_of(sources[0])[axis])
    rows = [filled(t, source) for source in sources]
    is_real = rows[0].places(axis) < length
    operands = [where(is_real, x, Dense(init)).value for x, init in zip(rows, inits, strict=True)]
    types = [value.type for value in operands]
    sort = builder.create_op("sort", types, operands, 1, dimension=axis, is_stable=True)
    before = called_body(op)
    scalars = before.arguments.types
    builder.write_region(sort.regions[0], scalars, lambda *xs: builder.copy_block(before, xs))
    return [trimmed(t, Dense(x), like) for x, like in zip(sort.results, op.results, strict=True)]
