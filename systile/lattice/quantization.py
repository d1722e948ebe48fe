"""Affine quantisation: a real value is `scale * (code - zero_point)`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from systile.lattice.tiles import tiles_where_all
from systile_dialect import dtypes
from systile_dialect.dtypes import Array, DType
from systile_dialect.errors import InputError
from systile_dialect.layout import Layout, Shape, element_type

if TYPE_CHECKING:
    from systile.lattice.array import Lattice


@dataclass(frozen=True, eq=False)
class QuantizedLattice:
    """Integer codes in the tiles of the lattice that they came from, and what they stand for."""

    codes: Lattice
    scale: Any
    """A scalar, or a vector along `axis`."""
    zero_point: Any
    axis: int | None

    @property
    def layout(self) -> Layout:
        return self.codes.layout

    @property
    def storage(self) -> Array:
        return self.codes.storage

    @property
    def shape(self) -> Shape:
        return self.codes.shape

    @property
    def dtype(self) -> DType:
        return self.codes.dtype

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        raise InputError("a quantised lattice is two arrays: take its .codes, or .dequantize() it")

    def dequantize(self, dtype: DTypeLike | None = None) -> Lattice:
        """What the codes stand for, in the same tiles. The default type is the scale's."""
        wanted = self.scale.dtype if dtype is None else element_type(dtype)
        if dtypes.kind(wanted) != "float":
            raise InputError(f"dequantize gives floats, but was asked for {wanted}")
        steps = self.codes.to_dense().astype(self.scale.dtype)
        steps -= self._along_axis(self.zero_point)
        # The outermost code can stand up to half a step beyond the largest float.
        largest = min(float(ml_dtypes.finfo(t).max) for t in (wanted, self.scale.dtype))
        with np.errstate(over="ignore"):
            values = np.clip(steps * self._along_axis(self.scale), -largest, largest)
        return self.codes.in_same_tiles(values.astype(wanted))

    def zero_tiles(self) -> Array:
        """For each tile, whether all its codes stand for zero."""
        codes = self.codes.to_dense().astype(np.int32)
        return tiles_where_all(codes == self._along_axis(self.zero_point), self.layout)

    def tile_parameters(self) -> tuple[Array, Array]:
        """Scales and zero points laid out to match: one row for each tile along `axis`.

        Padding has scale 1 and zero point 0. Per tensor, both have the shape (1, 1).
        """
        side = 1 if self.axis is None else self.layout.tile_shape[self.axis]
        scale, zero_point = (
            np.pad(np.ravel(real), (0, -np.size(real) % side), constant_values=fill)
            for real, fill in ((self.scale, 1), (self.zero_point, 0))
        )
        return scale.reshape(-1, side), zero_point.reshape(-1, side)

    def _along_axis(self, parameter: Any) -> Array:
        return np.reshape(parameter, [n if a == self.axis else 1 for a, n in enumerate(self.shape)])


def quantize(lattice: Lattice, dtype: DType, symmetric: bool, axis: int | None) -> QuantizedLattice:
    _check(lattice, dtype, symmetric, axis)
    axis = None if axis is None else axis % lattice.ndim
    real = np.float64 if lattice.dtype == np.float64 else np.float32
    values: Any = lattice.to_dense().astype(real, copy=False)
    if (unusable := ~np.isfinite(values)).any():
        index = tuple(map(int, np.argwhere(unusable)[0]))
        raise InputError(f"only finite values can be quantised, but {index} holds {values[index]}")

    # The range always takes in zero, so that zero has a code of its own.
    others = tuple(a for a in range(values.ndim) if a != axis)
    low = values.min(others, keepdims=True, initial=0).astype(np.float64)
    high = values.max(others, keepdims=True, initial=0).astype(np.float64)
    first, last = map(int, dtypes.limits(dtype))
    if symmetric:
        first, step = -last, np.maximum(high, -low) / last
    else:
        step = high / (last - first) - low / (last - first)
    scale = np.where(high > low, np.maximum(step, np.finfo(real).tiny), 1).astype(real)
    zero_point = np.zeros_like(low) if symmetric else np.rint(first - low / scale)
    codes = np.clip(np.rint(values / scale) + zero_point.astype(real), first, last)
    return QuantizedLattice(
        lattice.in_same_tiles(codes.astype(dtype)),
        scale.squeeze(others)[()],
        zero_point.astype(np.int32).squeeze(others)[()],
        axis,
    )


def _check(lattice: Lattice, dtype: DType, symmetric: bool, axis: int | None) -> None:
    if dtypes.kind(lattice.dtype) == "complex":
        raise InputError(f"only real values can be quantised, but the lattice is {lattice.layout}")
    if not dtypes.is_integer(dtype) or dtypes.bits(dtype) > 16:
        raise InputError(f"codes must be integers of at most 16 bits, but were asked as {dtype}")
    if symmetric and dtypes.kind(dtype) == "unsigned":
        raise InputError(f"symmetric codes need a sign: for {dtype}, pass symmetric=False")
    if axis is not None and axis not in range(-lattice.ndim, lattice.ndim):
        raise InputError(f"axis {axis} is out of bounds for shape {lattice.shape}")
