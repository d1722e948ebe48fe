"""Buffers whose last axes are too short for a tile."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from systile.reporting.advice.trial import Advice
from systile.reporting.estimate import NOTABLE, Buffer, Estimate
from systile_dialect.collecting import grouped
from systile_dialect.layout import Layout, Shape
from systile_dialect.orders import chosen_layout
from systile_dialect.signature import describe
from systile_dialect.target import Target

_TINY = 1 / 8  # Of a tile's width.
_GOOD_ENOUGH = 1.15
# XLA mostly finds a good order by itself. It takes this blow-up, and this share of all bytes,
# to warn that it may not.
_RISKY_FACTOR, _RISKY_SHARE = 4, 0.25


def on_axes(estimate: Estimate) -> Iterator[Advice]:
    tiled = (buffer for buffer in estimate.buffers if buffer.layout.rank >= 2)
    wasteful = (each for each in tiled if each.row_major_bytes >= 2 * each.layout.logical_bytes > 0)
    alike = grouped(wasteful, lambda b: (b.layout, b.certain or b.tensor.order is not None))
    whole = estimate.cost.padded_bytes
    for (_, is_settled), buffers in alike.items():
        advice = _reshaped(estimate.target, buffers, is_settled)
        if advice.bytes_saved >= NOTABLE * whole or advice.bytes_at_risk >= _RISKY_SHARE * whole:
            yield advice


def _reshaped(target: Target, buffers: list[Buffer], is_settled: bool) -> Advice:
    """Advice to fold or reorder the axes of buffers that share a layout.

    `is_settled` says that their axis order is known, and not a guess at XLA's choice.
    """
    site, tensor, layout, as_written, *_ = buffers[0]
    dtype, shape, logical = layout.dtype, layout.shape, layout.logical_bytes
    name = describe(dtype, shape)
    if shape[-1] <= _TINY * target.tile[1]:
        better = _folded(layout, target)
        kind, title = "minor-dimension", f"Fold the last axis of {name}"
    else:
        better = tuple(shape[axis] for axis in chosen_layout(target, dtype, shape).major_to_minor)
        kind, title = "axis-order", f"Reorder the axes of {name}"
    then = target.layout(dtype, better).padded_bytes
    detail = f"In this order it takes {as_written / logical:.3g}x the size of its data, "
    if layout.padded_bytes < as_written:
        order = "the order that XLA picks" if is_settled else "the best that XLA could pick"
        detail += f"in {order} {layout.padded_bytes / logical:.3g}x, "
    detail += f"and as {describe(dtype, better)} {then / logical:.3g}x."
    is_column = shape[-1] == 1 and tensor.role != "temporary"  # Moving that axis takes no copy.
    is_risky = not (is_settled or is_column) and as_written >= _RISKY_FACTOR * then
    saved = max(layout.padded_bytes - then, 0) * len(buffers)
    at_risk = (as_written - then) * len(buffers) if is_risky else 0
    return Advice(kind, title, detail, site, bytes_saved=saved, bytes_at_risk=at_risk)


def _folded(layout: Layout, target: Target) -> Shape:
    """The last axis merged with as few of its neighbours as it takes."""
    shape, enough = layout.shape, _GOOD_ENOUGH * layout.logical_bytes
    folds = ((*shape[:axis], prod(shape[axis:])) for axis in reversed(range(layout.rank - 1)))
    return min(folds, key=lambda fold: max(target.layout(layout.dtype, fold).padded_bytes, enough))
