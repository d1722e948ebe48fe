"""Writes the sparse form of a region: each op once a strip, on the live columns alone."""

from collections.abc import Sequence
from itertools import chain

from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.lattice_type import dtype_of, logical_type
from systile_dialect.ops import ORIGIN
from systile_passes.logical import sliced, spread
from systile_passes.sparsity.axes import DOT, axis_links, can_cut, followed, links_of, shape_of
from systile_passes.sparsity.costs import Strip
from systile_passes.sparsity.marks import KEPT
from systile_passes.sparsity.regions import Cut, Region
from systile_passes.sparsity.windows import Window, proper, seen_through, take


def copy_of(op: ir.Operation, operands: Sequence[ir.Value]) -> ir.Operation:
    copy = op.clone().operation
    for index, value in enumerate(operands):
        copy.operands[index] = value
    return copy


def _joined(parts: Sequence[ir.Value], axis: int) -> ir.Value:
    if len(parts) == 1:
        return parts[0]
    shape = list(shape_of(parts[0]))
    shape[axis] = sum(shape_of(part)[axis] for part in parts)
    joined = logical_type(shape, dtype_of(parts[0]))
    return builder.create("concatenate", joined, *parts, dimension=axis)


def _sliced(value: ir.Value, window: Window) -> ir.Value:
    for axis, runs in window.items():
        if len(runs) > 1:
            return _joined([_sliced(value, {**window, axis: (run,)}) for run in runs], axis)
    shape = shape_of(value)
    starts = [window[axis][0][0] if axis in window else 0 for axis in range(len(shape))]
    return sliced(value, starts, seen_through(window, shape))


class StripWriter:
    """Builds parts of values on demand, each once, at the current insertion point."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self._parts: dict[tuple[object, ...], ir.Value] = {}

    def whole(self, output: Cut, strips: Sequence[Strip]) -> ir.Value:
        axis = output.axis("row") or 0
        return _joined([self._part(output.value, {axis: s.rows}, s) for s in strips], axis)

    def _part(self, value: ir.Value, window: Window, strip: Strip, fold: bool = False) -> ir.Value:
        key = value, *proper(window, shape_of(value)).items()
        if key not in self._parts:
            self._parts[key] = self._build(value, window, strip, fold)
        return self._parts[key]

    def _build(self, value: ir.Value, window: Window, strip: Strip, fold: bool) -> ir.Value:
        op, cuts = self.region.cone.get(value), proper(window, shape_of(value))
        if op is None and not cuts:
            return value
        if op and op.name == "stablehlo.iota":  # Made here, it is fused into whatever reads it.
            return _sliced(self._part(value, {}, strip), cuts) if cuts else self._copy(op, [], {})
        links = op and links_of(op)
        by_parts = links and can_cut(op, links, window)
        if (fold or not by_parts) and (array := self.region.known.of(value)) is not None:
            few = builder.constant(take(array, cuts))
            part = logical_type(seen_through(cuts, shape_of(value)), array.dtype)
            return few if few.type == part else spread(few, part.shape, range(array.ndim))
        if not (op and links):
            return _sliced(value, cuts)
        return self._compute(op, window, strip)

    def _compute(self, op: ir.Operation, window: Window, strip: Strip) -> ir.Value:
        """Copies an op for one window of its result. A sum that is cut takes the live columns."""
        visit = self.region.sums.get(op.result)
        is_strip = visit and window == {visit.axis("row"): strip.rows}
        column = visit.axis("column") if visit and is_strip else None
        reach = window if column is None else {**window, column: strip.columns}
        operands = [
            self._part(operand, followed(link, reach), strip, fold=op.name == DOT)
            for operand, link in zip(op.operands, axis_links(op), strict=True)
        ]
        result = self._copy(op, operands, window)
        if column is not None:
            result.owner.attributes[KEPT] = builder.attribute([~column, *chain(*strip.columns)])
        return result

    def _copy(self, op: ir.Operation, operands: Sequence[ir.Value], window: Window) -> ir.Value:
        copy = copy_of(op, operands)
        if ORIGIN in copy.attributes:
            del copy.attributes[ORIGIN]
        shape = seen_through(window, shape_of(op.result))
        copy.result.set_type(logical_type(shape, dtype_of(op.result)))
        return copy.result
