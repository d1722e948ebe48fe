"""Ops that slide a window: each step handles one offset in the window, at every position."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from systile.interpreter.calls import Shapes, called_computation, with_shapes
from systile.interpreter.casts import cast
from systile.interpreter.combiners import simple_combiner
from systile.interpreter.node import Body, Kernel, Node, evaluator
from systile.interpreter.ops.gather import windows_of
from systile.interpreter.ops.reduction import promoted
from systile.interpreter.ops.scatter import update_rows
from systile.interpreter.ops.slicing import pad
from systile_dialect import attributes
from systile_dialect.attributes import Window
from systile_dialect.combiners import combiner_of
from systile_dialect.dtypes import Array
from systile_dialect.extent import evaluate
from systile_dialect.ranges import Ranges
from systile_dialect.traversal import called_body

_FOLDED_IN_ORDER = 128
"""Windows of more elements, such as those of a cumulative sum, are built up by doubling."""


def positions(shape: Sequence[int], windows: Sequence[Window]) -> tuple[int, ...]:
    pairs = zip(windows, shape, strict=True)
    return tuple(evaluate(window.positions(size, Ranges()), {}) for window, size in pairs)


def spread(node: Node, x: Array, fill: Any, windows: Sequence[Any]) -> Array:
    """`x` with the padding and the holes that the windows ask for."""
    return pad(node, x, fill, [(w.low, w.high, w.base_dilation - 1) for w in windows])


def patches(x: Array, windows: Sequence[Any]) -> Array:
    """A view of a spread tensor, by the window's position and then by the offset in it."""
    steps = [w.stride for w in windows] + [w.dilation for w in windows]
    view = windows_of(x, [w.span for w in windows])
    return view[tuple(slice(None, None, step) for step in steps) or ...]


def _by_doubling(combine: Body, xs: list[Array], axis: int, window: Any) -> list[Array]:
    """Reduces the windows along one axis from those of 1, 2, 4... elements, keeping their order."""

    def part(arrays: list[Array], start: int, count: int, step: int = 1) -> list[Array]:
        taken = slice(start, start + count * step, step)
        return [x[(*[slice(None)] * axis, taken)] for x in arrays]

    count = (xs[0].shape[axis] - window.span) // window.stride + 1
    total: list[Array] = []
    covered = 0
    for bit in range(window.size.bit_length()):
        if bit:
            shift = 2 ** (bit - 1) * window.dilation
            length = xs[0].shape[axis] - shift
            xs = combine(part(xs, 0, length) + part(xs, shift, length))
        if window.size >> bit & 1:
            piece = part(xs, covered * window.dilation, count, window.stride)
            total, covered = combine(total + piece) if total else piece, covered + 2**bit
    return total


def _reduce_windows(
    node: Node,
    combine: Body,
    inputs: list[Array],
    inits: list[Array],
    windows: Sequence[Any],
    fills: Sequence[Any] = (),
) -> list[Array]:
    shape, sizes = positions(inputs[0].shape, windows), tuple(w.size for w in windows)
    totals = [np.broadcast_to(init, shape) for init in inits]
    if 0 in shape or 0 in sizes:
        return totals
    inputs = [
        spread(node, x, fill, windows) for x, fill in zip(inputs, fills or inits, strict=True)
    ]
    if prod(sizes) > _FOLDED_IN_ORDER:
        for axis in reversed(range(len(windows))):
            inputs = _by_doubling(combine, inputs, axis, windows[axis])
        return combine(totals + inputs)
    views = [patches(x, windows) for x in inputs]
    for offset in np.ndindex(sizes):
        totals = combine(totals + [view[(..., *offset)] for view in views])
    return totals


def _reduce_real_elements(
    node: Node, combine: Body, operands: Sequence[Array], windows: Sequence[Any], is_simple: bool
) -> list[Array]:
    """Reduces each window, and skips its padding and holes as XLA does.

    For some bodies, that differs from filling them with the init.
    """
    inputs, inits = promoted(node, operands)
    count = len(inputs)
    has_gaps = any(w.low > 0 or w.high > 0 or w.base_dilation > 1 for w in windows)
    is_repeatable = all(a == b for a, b in zip(combine(inits * 2), inits, strict=True))
    if not has_gaps or (is_repeatable and is_simple):
        return _reduce_windows(node, combine, inputs, inits, windows)

    def skipping(values: list[Array]) -> list[Array]:
        (*left, left_is_real), (*right, right_is_real) = values[: count + 1], values[count + 1 :]
        choices = zip(combine(left + right), left, right, strict=True)
        kept = [np.where(right_is_real, np.where(left_is_real, c, b), a) for c, a, b in choices]
        return [*kept, left_is_real | right_is_real]

    real = np.broadcast_to(True, inputs[0].shape)
    return _reduce_windows(
        node, skipping, [*inputs, real], [*inits, np.array(True)], windows, [*inits, False]
    )[:count]


@evaluator("reduce_window")
def _reduce_window(node: Node) -> Kernel:
    windows = attributes.windows(node.op, attributes.integers(node.op, "window_dimensions"))
    is_simple = simple_combiner(node, 0) is not None
    return lambda combine, xs: _reduce_real_elements(node, combine, xs, windows, is_simple)


@evaluator("@stablehlo.dynamic_reduce_window")
def _dynamic_reduce_window(node: Node) -> Kernel:
    combine = called_computation(node)
    is_simple = combiner_of(called_body(node.op), node.op.operands[0]) is not None

    def run(given: Sequence[Array], _: Shapes) -> list[Array]:
        *operands, sizes, strides, base_dilations, dilations, padding = given
        table = np.column_stack([sizes, strides, padding, base_dilations, dilations])
        windows = [Window(*row) for row in table.tolist()]
        return _reduce_real_elements(node, combine, operands, windows, is_simple)

    return with_shapes(node, run)


@evaluator("select_and_scatter")
def _select_and_scatter(node: Node) -> Kernel:
    ones = [1] * len(node.shape)
    sizes = attributes.integers(node.op, "window_dimensions", ones)
    windows, simple = attributes.windows(node.op, sizes), simple_combiner(node, 1)

    def run(select: Body, combine: Body, operands: list[Array]) -> Array:
        x, source, init = operands
        result = np.full(x.size, cast(init, node.dtype))
        if not x.size or not source.size:
            return result.reshape(x.shape)

        def choose(pairs: list[Array]) -> list[Array]:
            """As in XLA, the window's own padding is never selected. Its place is -1."""
            best, chosen, value, place = pairs
            moves = (place >= 0) & ((chosen < 0) | ~select([best, value])[0])
            return [np.where(moves, value, best), np.where(moves, place, chosen)]

        places, nothing = np.arange(x.size).reshape(x.shape), [np.zeros((), x.dtype), np.array(-1)]
        _, chosen = _reduce_windows(node, choose, [x, places], nothing, windows)
        found = chosen >= 0
        update_rows([result], (chosen[found],), [cast(source, node.dtype)[found]], combine, simple)
        return result.reshape(x.shape)

    return run
