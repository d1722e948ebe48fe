"""A convolution whose kernel and result are both dynamic, such as that of two signals.

The kernel slides with zeros in its padding. That is right while the input is finite; otherwise a
zero would make NaN of an infinity that no real tap reaches, so the taps are added up one by one.
"""

from collections.abc import Sequence

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import builder, dtypes
from systile_dialect import extent as ex
from systile_dialect.attributes import Window, conv_numbers, integer
from systile_dialect.dtypes import DType
from systile_dialect.lattice_type import dtype_of, extents_of, is_static, logical_type
from systile_passes.logical import Values, branch, while_loop, window_of
from systile_passes.tiling.sliding import positions, window_attributes
from systile_passes.tiling.tiler import Tiler
from systile_passes.tiling.whole.dense import Dense, size
from systile_passes.tiling.whole.storage import filled, trimmed


def correlate(t: Tiler, op: ir.Operation, lhs: ir.Value, each: Sequence[Window]) -> ir.Value:
    """Tiles such a convolution, with `lhs` as its input and `each` as its windows.

    The windows must have static edge padding, and those of a dynamic size none.
    """
    c = _Correlation(t, op, lhs, each)
    if not dtypes.has_nan(c.input.dtype):
        return trimmed(t, c.sliding(), op.result)
    is_spoilt = (~(c.input - c.input).equals(0)).sum(*range(c.input.rank))
    ways = (lambda: [c.tap_by_tap().value]), (lambda: [c.sliding().value])
    (result,) = branch(is_spoilt.value, [logical_type(c.shape, c.dtype)], *ways)
    return trimmed(t, Dense(result), op.result)


class _Correlation:
    def __init__(self, t: Tiler, op: ir.Operation, lhs: ir.Value, each: Sequence[Window]) -> None:
        self.op, self.windows, self.dtype = op, each, dtype_of(op.result)
        numbers, rhs = conv_numbers(op), op.operands[1]
        left, right, self.shape = ([*map(t.bound, extents_of(v))] for v in (lhs, rhs, op.result))
        batch, features = numbers.input_batch_dimension, numbers.kernel_output_feature_dimension
        depth = numbers.input_feature_dimension
        groups = [integer(op, f"{name}_group_count", 1) for name in ("feature", "batch")]
        for count, axis in zip(groups, (depth, batch), strict=True):
            if count > 1:
                t.exact(extents_of(lhs)[axis] * extents_of(rhs)[features], "a grouped axis")
        left[depth] = right[numbers.kernel_input_feature_dimension] * groups[0]
        self.shape[numbers.output_batch_dimension] = left[batch] // groups[1]
        self.shape[numbers.output_feature_dimension] = right[features]
        self.axes = numbers.input_spatial_dimensions, numbers.kernel_spatial_dimensions
        columns = zip(each, *self.axes, numbers.output_spatial_dimensions, strict=True)
        for real, axis, tap, out in columns:
            window = real._replace(size=right[tap])
            reach = (self.shape[out] - 1) * window.stride + window.span - window.low - window.high
            left[axis] = max(left[axis], t.bound((reach - 2) // window.base_dilation + 2))
            self.shape[out] = positions(t, window, left[axis])
        self.input, self.kernel = filled(t, lhs, left), filled(t, rhs, right)

    def _convolve(self, lhs: Dense, rhs: Dense, dtype: DType) -> Dense:
        sliding = window_attributes(self.windows, convolves=True)
        attributes = builder.attributes_of(self.op) | sliding
        result = logical_type(self.shape, dtype)
        return Dense(builder.create("convolution", result, lhs.value, rhs.value, **attributes))

    def sliding(self) -> Dense:
        return self._convolve(self.input, self.kernel, self.dtype)

    def tap_by_tap(self) -> Dense:
        wide = np.dtype(np.float32) if dtypes.bits(self.dtype) < 32 else self.dtype
        total = logical_type(self.shape, wide)
        count = size(ex.product(w.size for w in self.windows if not is_static([w.size])))
        starts = [size(0).value, builder.constant(wide.type(0), total)]

        def trip(tap: ir.Value, so_far: ir.Value) -> Values:
            return [(Dense(tap) + 1).value, (Dense(so_far) + self._tap(Dense(tap), wide)).value]

        loop = while_loop(starts, lambda tap, _: (Dense(tap) < count).value, trip)
        return Dense(loop.results[1]).astype(self.dtype)

    def _tap(self, number: Dense, dtype: DType) -> Dense:
        """What one position of the kernel, along its dynamic axes, adds to the result."""
        lhs, rhs = self.input, self.kernel
        for window, axis, tap in zip(self.windows, *self.axes, strict=True):
            if not is_static([window.size]):
                place, number = number % size(window.size), number / size(window.size)
                span = lhs.shape[axis] - (rhs.shape[tap] - 1) * window.dilation
                lhs = Dense(window_of(lhs.value, axis, (place * window.dilation).value, span))
                rhs = Dense(window_of(rhs.value, tap, place.value, 1))
        return self._convolve(lhs, rhs, dtype)
