"""Convolution, as a matrix product: a row for each output position, a batch for each group."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from systile.interpreter.node import Kernel, Node, evaluator
from systile.interpreter.ops.products import multiplier
from systile.interpreter.ops.windows import patches, positions, spread
from systile_dialect import attributes
from systile_dialect.attributes import Window
from systile_dialect.dtypes import Array

_WHOLE = Window(1)
_BAND_BYTES = 1 << 19
"""The rows repeat each input once a tap, so they are built and multiplied a band at a time."""


def _bands(shape: Sequence[int], most: int) -> Iterator[tuple[slice, ...]]:
    """Boxes of at most `most` elements that cover `shape`."""
    axis = next(axis for axis in range(len(shape)) if prod(shape[axis + 1 :]) <= most)
    step = most // prod(shape[axis + 1 :])
    for outer in np.ndindex(*shape[:axis]):
        for start in range(0, shape[axis], step):
            yield *(slice(i, i + 1) for i in outer), slice(start, start + step)


@evaluator("convolution", "dynamic_conv")
def _convolution(node: Node) -> Kernel:
    op, multiply = node.op, multiplier(node)
    n = attributes.conv_numbers(op)
    lhs_order = n.input_batch_dimension, *n.input_spatial_dimensions, n.input_feature_dimension
    features = n.kernel_input_feature_dimension, n.kernel_output_feature_dimension
    rhs_order = *n.kernel_spatial_dimensions, *features
    out = n.output_batch_dimension, *n.output_spatial_dimensions, n.output_feature_dimension
    rank, result_order = len(n.input_spatial_dimensions), np.argsort(out).tolist()
    batch_groups = attributes.integer(op, "batch_group_count", 1)
    feature_groups = attributes.integer(op, "feature_group_count", 1)
    groups = batch_groups * feature_groups
    reversed_axes = tuple(np.flatnonzero(attributes.integers(op, "window_reversal")).tolist())
    stated = attributes.windows(op, [1] * rank)

    @lru_cache(maxsize=1)
    def geometry(image: Any, kernel: Any, edges: Any) -> tuple[list[Window], tuple[int, ...]]:
        edges = edges or [(w.low, w.high) for w in stated]
        windows = [
            window._replace(size=size, low=low, high=high)
            for window, size, (low, high) in zip(stated, kernel, edges, strict=True)
        ]
        return [_WHOLE, *windows, _WHOLE], positions(image, windows)

    def run(lhs: Array, rhs: Array, padding: Array | None = None) -> Array:
        lhs, rhs = lhs.transpose(lhs_order), np.flip(rhs.transpose(rhs_order), reversed_axes)
        edges = None if padding is None else tuple(map(tuple, padding.tolist()))
        windows, places = geometry(lhs.shape[1:-1], rhs.shape[:-2], edges)
        batch, channels, filters = lhs.shape[0] // batch_groups, *rhs.shape[-2:]
        shape, depth = (batch, *places, filters), prod(rhs.shape[:-1])
        node.admit(shape, node.dtype)
        if 0 in shape or not depth:
            return np.zeros(shape, node.dtype).transpose(result_order)
        taps = patches(spread(node, lhs, np.zeros((), lhs.dtype), windows), windows)
        taps = taps.reshape(batch_groups, batch, *places, feature_groups, channels, *rhs.shape[:-2])
        # The sum runs tap by tap, and over the input features within a tap.
        taps = np.moveaxis(taps, (rank + 2, rank + 3), (0, -1))
        weights = rhs.reshape(depth, groups, filters // groups).swapaxes(0, 1)
        rows = max(_BAND_BYTES, 4 * rhs.nbytes) // (groups * depth * lhs.itemsize)
        result = np.empty(shape, node.dtype)
        for band in _bands(shape[:-1], max(rows, 1)):
            product = multiply(taps[:, :, *band].reshape(groups, -1, depth), weights)
            result[band] = product.swapaxes(0, 1).reshape(result[band].shape)
        return result.transpose(result_order)

    return run
