"""Ops that combine or compare elements along an axis."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import extent as ex
from systile_dialect.attributes import Window, flag, integer, integers, windows
from systile_dialect.axis_map import AxisMap
from systile_dialect.combiners import FLAGGED, absorbs_sign_of_zero, combiner_of
from systile_dialect.comparators import sentinels
from systile_dialect.constants import uniform_value
from systile_dialect.definitions.indexing import scatter_axes
from systile_dialect.definitions.table import Kind, Rounding, define
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import extents_of, padded_axes
from systile_dialect.padding import NOTHING, Contract, Need, need, require_unpadded
from systile_dialect.ranges import Ranges
from systile_dialect.traversal import body


def overhangs(window: Window, extent: Extent, positions: Extent) -> bool:
    """Whether the last real window may reach past the last real element, into the padding."""
    offset = ex.terms(positions).get((), 0)
    match ex.sole_factor(positions - offset):
        case ex.Call("max", count, int(least)) if least + offset <= 0:
            positions = count + offset  # Wherever there is a window at all.
    end = (positions - 1) * window.stride + window.span - window.low
    return not Ranges().is_non_negative(extent * window.base_dilation - end)


def overhung_axes(each: Sequence[Window], source: ir.Value, result: ir.Value) -> list[int]:
    columns = zip(each, extents_of(source), extents_of(result), strict=True)
    return [axis for axis, column in enumerate(columns) if overhangs(*column)]


def _neutral(op: ir.Operation, operand: int, region: int, axes: Iterable[int]) -> Contract:
    """The contract that needs an operand's padding along `axes` to be neutral for a region's op."""
    source = op.operands[operand]
    if not (axes := padded_axes(source).intersection(axes)):
        return NOTHING
    init = op.operands[operand + 1]
    combiner = combiner_of(body(op, region), source)
    if combiner is None or combiner.neutral is None:
        require_unpadded(op, source, axes, "operand, as its body has no known neutral value")
        return NOTHING
    either = combiner.name == "stablehlo.add" and absorbs_sign_of_zero(init)
    fill = uniform_value(init) if either else combiner.neutral
    why = f"the padding must be neutral for {combiner.name}"
    sums = op.name == "stablehlo.reduce" and combiner.name == "stablehlo.add"
    return Contract(need(op, operand, fill, axes, why, any_zero=either, spreads_nan=sums))


def _flagged(op: ir.Operation, axes: Iterable[int]) -> Contract:
    """The contract of an op that has a flag: the flag must be false in the padding along `axes`."""
    why = "this input tells the body which elements are real"
    return Contract(need(op, len(op.results) - 1, np.False_, axes, why))


def _reduce_axes(op: ir.Operation) -> AxisMap:
    axes, reduced = range(op.operands[0].type.rank), integers(op, "dimensions")
    kept, count = [axis for axis in axes if axis not in reduced], len(op.results)
    return AxisMap([axes] * count, [kept] * count, reduced)


def _reduce(op: ir.Operation) -> Contract:
    axes = integers(op, "dimensions")
    return _flagged(op, axes) if FLAGGED in op.attributes else _neutral(op, 0, 0, axes)


def _sort_axes(op: ir.Operation) -> AxisMap:
    axes = range(op.operands[0].type.rank)
    each = [axes] * len(op.results)
    return AxisMap(each, each, whole=[axes[integer(op, "dimension", -1)]])


def ties_are_alike(sort: ir.Operation) -> bool:
    """Whether the order of the elements that tie with a sentinel cannot show in the results."""
    return len(sort.operands) == 1


def _sort(op: ir.Operation) -> Contract:
    axes = _sort_axes(op).whole
    if FLAGGED in op.attributes:
        return _flagged(op, axes)
    # A real element may tie with the padding, and must then stay before it.
    last = sentinels(body(op)) if flag(op, "is_stable") or ties_are_alike(op) else None
    if last is None:
        require_unpadded(op, op.operands[0], axes, "operands")
        return NOTHING
    why = "the padding must sort last"
    return Contract([each for key in last for each in need(op, key, last[key], axes, why)])


def _reduce_window(op: ir.Operation) -> Contract:
    count = len(op.results)
    each = windows(op, integers(op, "window_dimensions"))
    axes = overhung_axes(each, op.operands[0], op.results[0])
    if FLAGGED in op.attributes:
        return _flagged(op, axes)
    needs: list[Need] = []
    for index in range(count):
        if (init := uniform_value(op.operands[count + index])) is None:
            require_unpadded(op, op.operands[index], axes, "inputs, as an init is not a constant")
        else:
            needs += need(op, index, init, axes, "windows at the edge must see the init value")
    return Contract(needs)


def _select_and_scatter(op: ir.Operation) -> Contract:
    operand, source, _ = op.operands
    each = windows(op, integers(op, "window_dimensions", [1] * operand.type.rank))
    # No fill is sure to lose: a select that compares with a NaN picks the other element.
    require_unpadded(op, operand, overhung_axes(each, operand, source), "operand")
    return _neutral(op, 1, 1, (axis for axis, w in enumerate(each) if w != Window(1)))


_reduction = partial(define, kind=Kind.REDUCTION, rounding=Rounding.BY_BODY)
_reduction("reduce", axes=_reduce_axes, contract=_reduce)
_reduction("reduce_window", contract=_reduce_window)
_reduction("select_and_scatter", axes=scatter_axes, contract=_select_and_scatter)
define("sort", Kind.OTHER, axes=_sort_axes, contract=_sort)
