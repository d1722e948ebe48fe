"""How the axes of an op's operands relate to those of its result, as in an einsum.

Everything here speaks of logical shapes, so it reads a program the same before and after tiling.
"""

from collections.abc import Mapping
from typing import TypeAlias, TypeVar

from jaxlib.mlir import ir

from systile_dialect import dtypes
from systile_dialect.attributes import kind_of
from systile_dialect.builder import attributes_of
from systile_dialect.combiners import combiner_of
from systile_dialect.constants import uniform_value
from systile_dialect.definitions import ELEMENTWISE
from systile_dialect.definitions.table import axes_of
from systile_dialect.lattice_type import decode, dtype_of, is_static, known_extents
from systile_dialect.layout import Shape
from systile_dialect.ops import REPADDING
from systile_dialect.traversal import body, definition

DOT, REDUCE = "stablehlo.dot_general", "stablehlo.reduce"
SUMS = frozenset({DOT, REDUCE})
"""The ops that combine elements along an axis. A backend fuses the others into these."""
MOVES = frozenset(f"stablehlo.{name}" for name in ("broadcast_in_dim", "transpose", "reshape"))

Links: TypeAlias = list[dict[int, int]]
"""For each operand, its axis for each axis of the result that it follows. Summed axes count as
further axes of the result, numbered -1, -2 and so on."""

_T = TypeVar("_T")
# The ops whose values the analysis of dead tiles can follow.
_CUT = ELEMENTWISE | MOVES | SUMS
# Narrower floats lack infinities, and narrower integers fill only part of NumPy's byte.
_ORDINARY = frozenset(
    dtype for dtype in dtypes.ALL if dtype.isbuiltin == 1 and dtype.kind != "c"
) | {dtypes.from_mlir("bf16")}


def is_ordinary(value: ir.Value) -> bool:
    """Whether `value` is a static tensor of real numbers, with at least one."""
    tensor = decode(value.type)
    extents = tensor.extents
    is_real = tensor.dtype is not None and tensor.dtype in _ORDINARY
    return is_real and extents is not None and is_static(extents) and 0 not in extents


def shape_of(value: ir.Value) -> Shape:
    return known_extents(value.type)  # type: ignore[return-value]


def is_float(value: ir.Value) -> bool:
    return dtypes.kind(dtype_of(value)) == "float"


def logical(value: ir.Value) -> ir.Value:
    """The first value that has the same real elements: before any padding or idle conversion."""
    while (op := definition(value)) is not None and (
        op.name in REPADDING
        or (op.name == "stablehlo.convert" and op.operands[0].type == value.type)
    ):
        value = op.operands[0]
    return value


def operands_of(op: ir.Operation) -> list[ir.Value]:
    return [logical(value) for value in op.operands]


def combiner_name(op: ir.Operation) -> str | None:
    """The one op of a reduce's body, if the reduce starts from that op's neutral value."""
    combiner, init = combiner_of(body(op), op.operands[0]), uniform_value(logical(op.operands[1]))
    return combiner.name if combiner and init is not None and init == combiner.neutral else None


def meaning(op: ir.Operation) -> tuple[object, ...]:
    """Equal for ops that compute the same from the same operands."""
    marks = {k: v for k, v in attributes_of(op).items() if not k.startswith("systile.")}
    return op.name, op.result.type.element_type, marks, op.name == REDUCE and combiner_name(op)


def axis_links(op: ir.Operation) -> Links:
    """The links of the op's axis map."""
    return list(map(axes_of(op).links, range(len(op.operands))))


def links_of(op: ir.Operation) -> Links | None:
    """The op's `axis_links`. None for an op that cannot be computed a part at a time."""
    kind = kind_of(op)
    if kind not in _CUT or len(op.results) != 1 or (kind == REDUCE and not combiner_name(op)):
        return None
    return axis_links(op) if all(map(is_ordinary, (op.result, *op.operands))) else None


def carried_links_of(op: ir.Operation) -> Links | None:
    """As `links_of`, and for a slice or a concatenation the axes that it leaves as they are."""
    is_carried = op.name in ("stablehlo.slice", "stablehlo.concatenate")
    return axis_links(op) if is_carried else links_of(op)


def followed(link: Mapping[int, int], by_axis: Mapping[int, _T]) -> dict[int, _T]:
    """What is said of some axes of a result, said of the operand's."""
    return {link[axis]: item for axis, item in by_axis.items() if axis in link}


def can_cut(op: ir.Operation, links: Links, axes: Mapping[int, object]) -> bool:
    """Whether a part of the result along `axes` needs only such a part of each operand."""
    return op.name != "stablehlo.reshape" or axes.keys() <= links[0].keys()
