"""A host array whose storage is in a device's order.

Every operation unpacks the real elements, works on those, and packs its result afresh. None reads
padding, so whatever padding holds cannot reach a result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from systile.lattice import buffers, conversion, quantization
from systile.lattice.geometry import Geometry
from systile.lattice.indexing import sparse_offsets
from systile.lattice.operators import apply_ufunc
from systile.lattice.packing import pack, unpack
from systile.lattice.reductions import reduction
from systile.lattice.tiles import Tile, iterate_tiles, tiles_where_all
from systile_dialect.dtypes import Array, DType
from systile_dialect.errors import InputError
from systile_dialect.layout import Layout, Shape, element_type
from systile_dialect.target import Role, Target
from systile_dialect.targets import DEFAULT_TARGET


class Lattice(NDArrayOperatorsMixin):
    """An array of any rank, padded to whole tiles. Make one with `Lattice.from_dense`."""

    def __init__(self, storage: Array, geometry: Geometry) -> None:
        layout = geometry.layout
        if storage.shape != (layout.padded_size,) or storage.dtype != layout.dtype:
            raise InputError(
                f"{layout} needs {layout.padded_size} elements of {layout.dtype} in one axis, "
                f"but the storage is {storage.dtype} of shape {storage.shape}"
            )
        self._storage = np.ascontiguousarray(storage)
        self.geometry = geometry

    @classmethod
    def from_dense(
        cls,
        array: Any,
        target: str | Target | Layout = DEFAULT_TARGET,
        *,
        role: Role = "value",
        layout: Layout | str | None = None,
        fill: Any = 0,
    ) -> Lattice:
        """Packs a copy of a NumPy, JAX or DLPack array, with `fill` in the padding.

        The tiles are the target's for `role`, unless `layout` gives others, whole or as braces.
        """
        dense = conversion.as_numpy(array)
        return cls._packed(dense, Geometry.choose(dense, target, role, layout), fill)

    @classmethod
    def from_dlpack(
        cls, source: Any, target: str | Target = DEFAULT_TARGET, **options: Any
    ) -> Lattice:
        return cls.from_dense(conversion.from_dlpack(source), target, **options)

    @classmethod
    def from_bytes(
        cls, data: bytes, layout: Layout | str, target: str | Target = DEFAULT_TARGET
    ) -> Lattice:
        """Reads a device's buffer, as `to_bytes` writes it."""
        geometry = Geometry.of(layout, target)
        return cls(buffers.from_bytes(data, geometry.layout), geometry)

    @classmethod
    def _packed(cls, dense: Array, geometry: Geometry, fill: Any = 0) -> Lattice:
        storage = conversion.filled(geometry.layout, fill)
        pack(dense, geometry.layout, storage)
        return cls(storage, geometry)

    def _result(self, dense: Array) -> Lattice:
        return self._packed(dense, self.geometry.for_result(dense))

    def wrap(self, result: Any) -> Any:
        """Packs an array derived from this lattice, in the tiles that its own results get.

        Anything but a NumPy array, such as a scalar, is returned as it is.
        """
        if not isinstance(result, np.ndarray):
            return result
        return self._result(conversion.as_numpy(result))

    def in_same_tiles(self, array: Any) -> Lattice:
        """Packs another array of this shape, of any type, with its elements at the same offsets."""
        dense = self._same_shape(conversion.as_numpy(array), "the array")
        return self._packed(dense, self.geometry.with_same_tiles(dense))

    @property
    def storage(self) -> Array:
        """The flat, writable buffer: `storage[layout.offset(index)]` is the element at `index`."""
        return self._storage

    @property
    def mask(self) -> Array:
        """True where `storage` holds a real element, and False for padding."""
        mask = np.zeros(self.layout.padded_size, bool)
        pack(np.ones(self.shape, bool), self.layout, mask)
        return mask

    @property
    def layout(self) -> Layout:
        return self.geometry.layout

    @property
    def target(self) -> Target:
        return self.geometry.target

    @property
    def dtype(self) -> DType:
        return self.layout.dtype

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def padded_shape(self) -> Shape:
        return self.layout.padded_shape

    @property
    def ndim(self) -> int:
        return self.layout.rank

    @property
    def size(self) -> int:
        return self.layout.size

    def __repr__(self) -> str:
        return f"<Lattice {self.layout} on {self.target}>"

    def to_dense(self) -> Array:
        """A row-major NumPy copy of the real elements."""
        return unpack(self.storage, self.layout)

    def to_jax(self) -> Any:
        return conversion.to_jax(self.to_dense())

    def to_bytes(self) -> bytes:
        """The `layout.padded_bytes` that a device holds. Unlike `storage`, these pack int4."""
        return buffers.to_bytes(self.storage, self.layout)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InputError("a lattice is stored in tiles, so a dense array of it is a copy")
        return np.asarray(self.to_dense(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return conversion.to_dlpack(self.to_dense(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __len__(self) -> int:
        return len(np.broadcast_to(False, self.shape))

    def __bool__(self) -> bool:
        return bool(self.to_dense())

    def __float__(self) -> float:
        return float(self.to_dense())

    def __int__(self) -> int:
        return int(self.to_dense())

    def __iter__(self) -> Iterator[Any]:
        return map(self.wrap, self.to_dense())

    def __contains__(self, value: Any) -> bool:
        return value in self.to_dense()

    def __getitem__(self, key: Any) -> Any:
        """Indexes as NumPy does. One element is a scalar; anything more is a new lattice."""
        offsets = sparse_offsets(self.layout, key)
        return self.wrap(self.to_dense()[key] if offsets is None else self.storage[offsets])

    def __setitem__(self, key: Any, value: Any) -> None:
        offsets = sparse_offsets(self.layout, key)
        try:
            if offsets is None:
                dense = self.to_dense()
                dense[key] = value
                pack(dense, self.layout, self.storage)
            else:
                self.storage[offsets] = value
        except (ValueError, OverflowError) as error:
            raise InputError(f"cannot assign to {self.layout}: {error}") from None

    def tiles(self) -> Iterator[Tile]:
        """Each tile, in the order of the layout's axes."""
        return iterate_tiles(self.storage, self.layout)

    def zero_tiles(self) -> Array:
        """A boolean for each tile of the grid: whether all its real elements equal zero."""
        return tiles_where_all(~self.to_dense().astype(bool, copy=False), self.layout)

    def map(self, function: Callable[[Array], Any]) -> Lattice:
        """Applies an elementwise function, which gets all real elements as one NumPy array."""
        return self._elementwise(function(self.to_dense()))

    def map_in_place(self, function: Callable[[Array], Any]) -> None:
        result = self._same_shape(conversion.as_numpy(function(self.to_dense())), "the result")
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise InputError(f"a lattice of {self.dtype} cannot hold a result of {result.dtype}")
        self[...] = result

    def zip_with(self, other: Lattice, function: Callable[[Array, Array], Any]) -> Lattice:
        """Like `map`, for two lattices of one shape and one geometry."""
        if not isinstance(other, Lattice):
            raise InputError(f"zip_with takes a Lattice first, but got {type(other).__name__}")
        if self.shape != other.shape:
            raise InputError(f"the shapes differ: {self.shape} and {other.shape}")
        self.geometry.require_same(other.geometry)
        return self._elementwise(function(self.to_dense(), other.to_dense()))

    def astype(self, dtype: DTypeLike) -> Lattice:
        return self._elementwise(self.to_dense().astype(element_type(dtype)))

    def copy(self) -> Lattice:
        return Lattice(self.storage.copy(), self.geometry)

    __copy__ = copy

    def _elementwise(self, result: Any) -> Lattice:
        dense = self._same_shape(conversion.as_numpy(result), "an elementwise result")
        return self._result(dense)

    def _same_shape(self, dense: Array, what: str) -> Array:
        if dense.shape != self.shape:
            raise InputError(f"{what} must have the shape {self.shape}, but has {dense.shape}")
        return dense

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return apply_ufunc(self, ufunc, method, inputs, options)

    sum = reduction(np.sum, sums=True)
    prod = reduction(np.prod, sums=True)
    mean = reduction(np.mean, sums=True)
    var = reduction(np.var, sums=True)
    std = reduction(np.std, sums=True)
    min = reduction(np.min, picks=True)
    max = reduction(np.max, picks=True)
    argmin = reduction(np.argmin)
    argmax = reduction(np.argmax)
    any = reduction(np.any)
    all = reduction(np.all)

    def transpose(self, *axes: Any) -> Lattice:
        """Permutes the axes as NumPy does, and tiles the result afresh."""
        try:
            dense = self.to_dense().transpose(*axes)
        except ValueError as error:
            raise InputError(f"cannot transpose {self.shape} by {axes}: {error}") from None
        return self._result(dense)

    @property
    def T(self) -> Lattice:
        return self.transpose()

    def reshape(self, *shape: Any, order: Literal["C", "F"] = "C") -> Lattice:
        try:
            dense = self.to_dense().reshape(*shape, order=order)
        except ValueError as error:
            raise InputError(str(error)) from None
        return self._result(dense)

    def relayout(
        self,
        target: str | Target | Layout | None = None,
        *,
        role: Role = "value",
        layout: Layout | str | None = None,
    ) -> Lattice:
        """The same elements in the tiles of another target, role or layout."""
        dense = self.to_dense()
        return self._packed(
            dense, Geometry.choose(dense, target or self.target, role, layout, self.target)
        )

    def quantize(
        self, dtype: DTypeLike = "int8", *, symmetric: bool = True, axis: int | None = None
    ) -> quantization.QuantizedLattice:
        """Integer codes in the same tiles, with one scale, or one for each index along `axis`."""
        return quantization.quantize(self, element_type(dtype), symmetric, axis)
