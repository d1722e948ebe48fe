"""What convolution and pooling share: windows that slide over padded storage."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from systile_dialect.attributes import Window
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import extents_of, is_static
from systile_passes.logical import changed
from systile_passes.tiling.placing import frame
from systile_passes.tiling.tiler import Tiler


def positions(t: Tiler, window: Window, size: int) -> int:
    return t.exact(window.positions(size, t.ranges), "a window")


def room(t: Tiler, window: Window, size: int, outputs: Extent) -> int:
    """At least `size`, and enough for a window at each position that may be real."""
    if isinstance(outputs, int):
        return size
    reach = (t.bound(outputs) - 1) * window.stride + window.span - window.low - window.high
    return max(size, t.exact((reach - 2) // window.base_dilation + 2, "a window"))


def window_attributes(each: Sequence[Window], *, convolves: bool) -> dict[str, Any]:
    """How a convolution, or else a reduce_window, says all but the sizes of these windows."""
    return {
        "window_strides": [window.stride for window in each],
        "lhs_dilation" if convolves else "base_dilations": [w.base_dilation for w in each],
        "rhs_dilation" if convolves else "window_dilations": [w.dilation for w in each],
        "padding": np.array([(w.low, w.high) for w in each], np.int64).reshape(-1, 2),
    }


def _with_edges(t: Tiler, value: ir.Value, fill: Any, along: dict[int, Window]) -> ir.Value:
    """`value` with the padding and base dilation of some axes' windows made real."""
    old, none = extents_of(value), [0] * value.type.rank
    new = {
        axis: w.low + t.ranges.maximum((old[axis] - 1) * w.base_dilation + 1, 0) + w.high
        for axis, w in along.items()
    }
    lows = changed(none, {axis: w.low for axis, w in along.items()})
    gaps = changed(none, {axis: w.base_dilation - 1 for axis, w in along.items()})
    extents = changed(old, {axis: t.ranges.maximum(extent, 0) for axis, extent in new.items()})
    return frame(t, value, fill, lows, extents, gaps)


def with_static_edges(
    t: Tiler, value: ir.Value, fill: Any, each: Sequence[Window], axes: Iterable[int]
) -> tuple[ir.Value, list[Window]]:
    """The same windows with constant padding, as StableHLO's static ops need.

    More padding after the end only adds windows that are not real. Padding before the start moves
    every window, so a dynamic amount goes into the value itself. So does all the padding of a
    window whose size is dynamic.
    """
    along = dict(zip(axes, each, strict=True))
    moved = {axis: w for axis, w in along.items() if not is_static([w.low, w.size])}
    static = [
        window._replace(low=0, high=0, base_dilation=1)
        if axis in moved
        else window._replace(high=int(t.ranges.of(window.high)[1]))
        for axis, window in along.items()
    ]
    return (_with_edges(t, value, fill, moved) if moved else value), static
