"""Writes StableHLO on static tensors with no padding, in the notation of NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from systile_dialect import builder
from systile_dialect.dtypes import DType
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import dtype_of, logical_type
from systile_passes import logical
from systile_passes.logical import BOOL, changed
from systile_passes.tiling.placing import index_scalar


def _operator(name: str) -> Callable[[Dense, Any], Dense]:
    return lambda a, b: elementwise(name, a, b)


def _comparison(name: str) -> Callable[[Dense, Any], Dense]:
    return lambda a, b: elementwise(
        "compare", a, b, dtype=BOOL, comparison_direction=builder.direction(name)
    )


@dataclass(frozen=True)
class Dense:
    """A tensor with no padding. Its operators emit ops, broadcast, and take Python numbers."""

    value: ir.Value

    __add__, __sub__, __mul__ = _operator("add"), _operator("subtract"), _operator("multiply")
    __truediv__, __mod__ = _operator("divide"), _operator("remainder")
    __and__, __or__ = _operator("and"), _operator("or")
    __lt__, __gt__, __ge__ = _comparison("LT"), _comparison("GT"), _comparison("GE")
    equals = _comparison("EQ")

    def __invert__(self) -> Dense:
        return elementwise("not", self)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.type.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return dtype_of(self.value)

    @property
    def real_dtype(self) -> DType:
        return np.empty(0, self.dtype).real.dtype

    def astype(self, dtype: DType) -> Dense:
        return Dense(logical.converted(self.value, dtype))

    def conj(self) -> Dense:
        if self.dtype.kind != "c":
            return self
        return as_complex(self.part("real"), elementwise("negate", self.part("imag")))

    def part(self, name: str) -> Dense:
        """The `real` or `imag` part, or the `abs`."""
        return elementwise(name, self, dtype=self.real_dtype)

    def spread(self, shape: Sequence[int]) -> Dense:
        """Broadcasts, with the last axes aligned."""
        if self.shape == tuple(shape):
            return self
        return Dense(logical.spread(self.value, shape, range(len(shape) - self.rank, len(shape))))

    def with_axis(self, axis: int) -> Dense:
        """With a new axis of size 1, at this negative position."""
        place = self.rank + 1 + axis
        return Dense(logical.reshaped(self.value, [*self.shape[:place], 1, *self.shape[place:]]))

    def swapped(self, a: int = -2, b: int = -1) -> Dense:
        a, b = a % self.rank, b % self.rank
        return Dense(logical.transposed(self.value, changed(range(self.rank), {a: b, b: a})))

    def fitted(self, shape: Sequence[int], fill: Any = 0) -> Dense:
        """Cut or padded, at the end of each axis, to this shape."""
        if self.shape == tuple(shape):
            return self
        return Dense(logical.padded(self.value, fill, [0] * self.rank, shape))

    def resized(self, size: int, fill: Any = 0) -> Dense:
        """With the last axis cut or padded to this size."""
        return self.fitted([*self.shape[:-1], size], fill)

    def places(self, axis: int) -> Dense:
        """The indices along one axis, shaped to broadcast against this tensor."""
        axis %= self.rank
        return Dense(logical.iota([self.shape[axis], *[1] * (self.rank - 1 - axis)]))

    def sum(self, *axes: int) -> Dense:
        """The sum along these axes. Of booleans, whether any is true."""
        summed = sorted(axis % self.rank for axis in axes)
        return Dense(logical.summed(self.value, summed, "or" if self.dtype == BOOL else "add"))

    def argsort(self) -> Dense:
        """The stable ascending order along the last axis."""
        return Dense(logical.sorted_by(self.value, self.places(-1).spread(self.shape).value))

    def taken(self, order: Dense) -> Dense:
        """Indexes the last axis. The other axes of `order` are the first axes of this tensor."""
        batch, last = list(range(order.rank - 1)), self.rank - 1
        within = list(range(len(batch), last))
        numbers = stablehlo.GatherDimensionNumbers.get(
            offset_dims=within,
            collapsed_slice_dims=[last],
            operand_batching_dims=batch,
            start_indices_batching_dims=batch,
            start_index_map=[last],
            index_vector_dim=order.rank,
        )
        sizes = [size if axis in within else 1 for axis, size in enumerate(self.shape)]
        result = logical_type([*self.shape[:-1], order.shape[-1]], self.dtype)
        how = {"dimension_numbers": numbers, "slice_sizes": sizes}
        return Dense(builder.create("gather", result, self.value, order.value, **how))


def size(extent: Extent) -> Dense:
    """The run-time value of an extent."""
    return Dense(index_scalar(extent))


def _aligned(operands: Sequence[Any], shape: Sequence[int] = ()) -> list[Dense]:
    """Tensors of one shape. A Python number takes the type of the tensors."""
    tensors = [each for each in operands if isinstance(each, Dense)]
    shape = np.broadcast_shapes(tuple(shape), *(each.shape for each in tensors))
    dtype = tensors[0].dtype
    return [
        each.spread(shape)
        if isinstance(each, Dense)
        else Dense(builder.constant(dtype.type(each), logical_type(shape, dtype)))
        for each in operands
    ]


def elementwise(name: str, *operands: Any, dtype: DType | None = None, **attributes: Any) -> Dense:
    tensors = _aligned(operands)
    result = logical_type(tensors[0].shape, tensors[0].dtype if dtype is None else dtype)
    return Dense(builder.create(name, result, *(each.value for each in tensors), **attributes))


def where(condition: Dense, chosen: Any, otherwise: Any) -> Dense:
    a, b = _aligned([chosen, otherwise], condition.shape)
    flags = condition.spread(a.shape)
    return Dense(builder.create("select", a.value.type, flags.value, a.value, b.value))


def as_complex(real: Dense, imaginary: Any) -> Dense:
    return elementwise("complex", real, imaginary, dtype=np.result_type(real.dtype, np.complex64))
