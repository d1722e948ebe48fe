"""The sizes at which a TPU would compute a product off its matrix unit.

With one row, column or term it does so, in full precision. Padding that side would round the
operands to bf16, so such sizes get a bucket in which the side has no room to grow.
"""

from collections.abc import Iterator

from jaxlib.mlir import ir

from systile_dialect import dtypes
from systile_dialect import extent as ex
from systile_dialect.attributes import dot_axes
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import dtype_of, extents_of
from systile_dialect.orders import is_tpu
from systile_dialect.targets import get_target
from systile_dialect.traversal import find_all
from systile_passes.pipeline import Options


def sides_to_keep(function: ir.Operation, options: Options) -> set[Extent]:
    """The dynamic sides of products whose numbers change where that side is 1."""
    has_tpu_target = options.target and is_tpu(get_target(options.target))
    if not (has_tpu_target or "tpu" in options.platforms):
        return set()
    products = filter(_is_rounded, find_all(function, "stablehlo.dot_general"))
    matrices = (sides for op in products if 1 not in (sides := list(_sides(op))))
    return {side for sides in matrices for side in sides if not isinstance(side, int)}


def _is_rounded(op: ir.Operation) -> bool:
    """Whether the matrix unit would round an operand, with no algorithm that asks for it."""
    types = set(map(dtype_of, op.operands)) - {dtypes.from_mlir("bf16")}
    is_wide = any(dtypes.is_inexact(t) and dtypes.bits(t) >= 16 for t in types)
    is_highest = "HIGHEST" in str(op.attributes.get("precision_config"))
    return is_wide and not is_highest and "algorithm" not in op.attributes


def _sides(op: ir.Operation) -> Iterator[Extent]:
    (lhs, rhs), (left, right) = map(extents_of, op.operands), dot_axes(op)
    for extents, axes in ((lhs, left.free), (rhs, right.free), (lhs, left.contracting)):
        yield ex.product(extents[axis] for axis in axes)
