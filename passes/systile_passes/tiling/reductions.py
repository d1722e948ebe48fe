"""Reductions, whole and by windows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.attributes import Window, integers, windows
from systile_dialect.combiners import combiner_of
from systile_dialect.constants import uniform_value
from systile_dialect.definitions.reductions import overhangs, overhung_axes
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import dtype_of, extents_of, is_static
from systile_dialect.traversal import body, called_body
from systile_passes.logical import BOOL, changed
from systile_passes.shapes.rules import given_windows
from systile_passes.tiling.flags import flag_combiner, with_flags
from systile_passes.tiling.inits import require_harmless_inits
from systile_passes.tiling.placing import cut, sizes
from systile_passes.tiling.sliding import positions, room, window_attributes, with_static_edges
from systile_passes.tiling.tiler import Declined, Tiler, by_form, tiling_rule


@tiling_rule("reduce")
@by_form
def _reduce(t: Tiler, op: ir.Operation) -> Sequence[ir.Value]:
    count, axes, operands = len(op.results), integers(op, "dimensions"), list(op.operands)
    shape, extents = t.shape(operands[0]), extents_of(operands[0])
    combiner = combiner_of(body(op), operands[0])
    has_neutral = combiner is not None and combiner.neutral is not None
    if not has_neutral:  # Cutting padding off costs less than flagging it, as in an argmax.
        shape = changed(shape, {axis: t.bound(extents[axis]) for axis in axes})
    kept = [size for axis, size in enumerate(shape) if axis not in axes]
    reads_padding = any(shape[axis] != extents[axis] for axis in axes)
    if reads_padding:
        require_harmless_inits(body(op), operands[0], operands[count:])
    inputs = [t.fit(value, shape) for value in operands[:count]]
    if not reads_padding or has_neutral:
        return t.retype(op, inputs, kept)
    return with_flags(t, op, [*inputs, *operands[count:]], kept, dimensions=axes)


def _over_storage(window: Window, extent: Extent, padded: int) -> Window:
    """A window as long as its axis, grown over elements that can only hold the init.

    A dynamic size has no other static form. And XLA computes a running total in linear time, and
    by pairs, only if the window is as long as the storage.
    """
    if window.size == 1:
        return window
    if window == Window(extent, low=extent - 1):
        return Window(padded, low=padded - 1)
    if window == Window(extent, high=extent - 1):
        return Window(padded, high=padded - 1)
    if isinstance(window.size, int):
        return window
    if window == Window(extent, window.stride):
        return Window(padded)
    raise Declined(f"its window has the dynamic size {window.size}")


@tiling_rule("reduce_window", "@stablehlo.dynamic_reduce_window")
def _reduce_window(t: Tiler, op: ir.Operation) -> Sequence[ir.Value]:
    count, operands = len(op.results), list(op.operands)
    inputs, inits = operands[:count], operands[count : 2 * count]
    if len(op.regions):
        combine, each = body(op), windows(op, integers(op, "window_dimensions"))
    else:
        spans, *steps, padding = map(sizes, operands[2 * count :])
        fixed = [[t.exact(step, "a stride") for step in each] for each in steps]
        combine, each = called_body(op), given_windows(spans, fixed, padding)
    shape, extents, result = t.shape(inputs[0]), extents_of(inputs[0]), extents_of(op.results[0])
    columns = list(zip(each, extents, shape, result, strict=True))
    each = [_over_storage(window, extent, size) for window, extent, size, _ in columns]
    fills: list[Any] = [uniform_value(init) for init in inits]
    reads_padding = any(
        n != size and (old != new or overhangs(new, n, out) or not is_static([new.low]))
        for (old, n, size, out), new in zip(columns, each, strict=True)
    ) or not is_static(window.low for window in each)
    # XLA skips what lies past the edge. With an unknown body, no fill is sure to do the same.
    is_flagged = reads_padding and combiner_of(combine, inputs[0]) is None
    if reads_padding:
        require_harmless_inits(combine, inputs[0], inits)
        if any(fill is None or fill != fill for fill in fills):
            raise Declined("its windows reach the padding, and its init is not a constant")
    held = [dtype_of(value) for value in op.results]
    if is_flagged:
        inputs.append(t.splat(np.True_, t.fit(inputs[0], shape)))
        inits.append(builder.constant(np.True_))
        fills.append(np.False_)
        held.append(BOOL)
    axes = range(len(shape))
    moved = [
        with_static_edges(t, x, fill, each, axes) for x, fill in zip(inputs, fills, strict=True)
    ]
    each = moved[0][1]
    shape = [room(t, *column) for column in zip(each, t.shape(moved[0][0]), result, strict=True)]
    out = [positions(t, window, size) for window, size in zip(each, shape, strict=True)]
    pooled = builder.create_op(
        "reduce_window",
        [t.type(result, dtype, out) for dtype in held],
        [*(t.fit(value, shape) for value, _ in moved), *inits],
        1,
        window_dimensions=[window.size for window in each],
        **window_attributes(each, convolves=False),
    )
    if is_flagged:
        return flag_combiner(pooled, combine)
    types = combine.arguments.types
    builder.write_region(pooled.regions[0], types, lambda *xs: builder.copy_block(combine, xs))
    return list(pooled.results)


@tiling_rule("select_and_scatter")
def _select_and_scatter(t: Tiler, op: ir.Operation) -> Sequence[ir.Value]:
    operand, source, init = op.operands
    extents = extents_of(operand)
    each = windows(op, integers(op, "window_dimensions", [1] * len(extents)))
    # A gradient arrives with its extents in whatever form the ops after the pooling gave them.
    counts = tuple(w.positions(extent, t.ranges) for w, extent in zip(each, extents, strict=True))
    if counts != extents_of(source):
        source = cut(t, source, [0] * len(counts), counts)
    bare = overhung_axes(each, operand, source)
    combiner = combiner_of(body(op, 1), source)
    if not combiner or combiner.neutral is None:
        bare = [axis for axis, window in enumerate(each) if window != Window(1)]
    columns = zip(each, t.shape(operand), extents_of(source), strict=True)
    full = [room(t, *column) for column in columns]
    shape = changed(
        full, {a: t.exact(extents[a], "an axis with windows at its edge") for a in bare}
    )
    out = [positions(t, window, size) for window, size in zip(each, shape, strict=True)]
    return t.retype(op, [t.fit(operand, shape), t.fit(source, out), init], shape)
