"""Where each element of an array lies in memory: an axis order and nested tiles.

A tile splits each of the physically last axes in two, a count of tiles and a place in the tile,
and moves the places to the end. The first tile pads those axes; later tiles only reorder:

    bf16[3,5]{1,0:T(8,128)(2,1)}    [3,5] -> [1,1,8,128] -> [1,1,4,128,2,1]

The notation and its meaning are XLA's: https://openxla.org/xla/tiled_layout
"""

from __future__ import annotations

import math
import operator
import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from systile_dialect import dtypes
from systile_dialect.addressing import coordinates_of, unravel, within
from systile_dialect.dtypes import Array, DType
from systile_dialect.errors import InputError
from systile_dialect.layout_notation import COMBINE, NUMBER_FIELDS, parse_fields

Shape: TypeAlias = tuple[int, ...]
Tiles: TypeAlias = tuple[Shape, ...]

_MAX_OFFSET = 2**63 - 1
_MAX_TILES = 16
_KNOWN_TYPES = frozenset(dtypes.ALL)


class Digit(NamedTuple):
    """One axis of the storage. Its position is `coordinate // step % size` along `axis`."""

    axis: int
    step: int
    size: int


def ceil_div(amount: int, unit: int) -> int:
    return -(-amount // unit)


def round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def whole_numbers(values: Iterable[Any], what: str) -> Shape:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise InputError(f"{what} must be whole numbers, but is {reprlib.repr(values)}") from None


def element_type(dtype: DTypeLike) -> DType:
    """The dtype meant by a NumPy or JAX type, or by a name such as `bf16` or `float32`."""
    if isinstance(dtype, np.dtype) and dtype in _KNOWN_TYPES:
        return dtype
    if isinstance(dtype, str) and not any(dtype == known.name for known in dtypes.ALL):
        return dtypes.from_xla(dtype)
    try:
        found = np.dtype(dtype).newbyteorder("=")
    except TypeError:
        raise InputError(f"{dtype!r} is not an element type") from None
    return dtypes.from_xla(dtypes.xla_name(found))


@dataclass(frozen=True, repr=False)
class Layout:
    """An element type, a logical shape, an axis order and nested tiles.

    Offsets count elements, not bytes, from the start of the padded buffer.
    """

    dtype: DType
    shape: Shape
    minor_to_major: Shape
    tiles: Tiles = ()
    element_bits: int = field(default=0, kw_only=True)
    """`E(n)`: the bits stored for each element. 0 means the type's size in whole bytes."""
    memory_space: int = field(default=0, kw_only=True)
    """`S(n)`: which memory holds the buffer. It changes no size."""
    tail_alignment: int = field(default=1, kw_only=True)
    """`L(n)`: the buffer's length is rounded up to a multiple of this many elements."""

    def __post_init__(self) -> None:
        put = object.__setattr__
        put(self, "dtype", element_type(self.dtype))
        put(self, "shape", whole_numbers(self.shape, "the shape"))
        put(self, "minor_to_major", whole_numbers(self.minor_to_major, "the axis order"))
        put(self, "tiles", tuple(whole_numbers(tile, "each tile") for tile in self.tiles))
        for letter, name in NUMBER_FIELDS.items():
            put(self, name, *whole_numbers([getattr(self, name)], f"{letter}(n)"))
        self._verify()

    def _verify(self) -> None:
        if any(size < 0 for size in self.shape):
            raise InputError(f"sizes must not be negative, but the shape is {list(self.shape)}")
        if sorted(self.minor_to_major) != list(range(self.rank)):
            raise InputError(
                f"the axis order must name each of the {self.rank} axes once, "
                f"but is {{{_commas(self.minor_to_major)}}}"
            )
        if len(self.tiles) > _MAX_TILES:
            raise InputError(
                f"at most {_MAX_TILES} tiles can nest, but there are {len(self.tiles)}"
            )
        for level, tile in enumerate(self.tiles):
            merging = tile[:-1] if level == 0 else ()
            if not tile or sum(size < 1 for size in tile) != merging.count(COMBINE):
                raise InputError(
                    f"a tile needs sizes of 1 or more, but one is ({_commas(tile)})"
                    + "; * may stand only in the first tile, and not last" * (COMBINE in tile)
                )
        if self.element_bits and self.element_bits < dtypes.bits(self.dtype):
            raise InputError(
                f"E({self.element_bits}) must hold an element, but {dtypes.xla_name(self.dtype)} "
                f"has {dtypes.bits(self.dtype)} bits"
            )
        if self.tail_alignment < 1 or self.memory_space < 0:
            raise InputError(
                "L(n) must be 1 or more and S(n) 0 or more, "
                f"but they are L({self.tail_alignment}) and S({self.memory_space})"
            )
        # The logical size goes first, so that absurd shapes are never multiplied out.
        if (
            _overflows(self.shape)
            or _overflows(digit.size for digit in self.digits)
            or self.padded_size > _MAX_OFFSET
        ):
            raise InputError(
                f"offsets must fit 64 bits, but {reprlib.repr(list(self.shape))} "
                f"pads to more than {_MAX_OFFSET} elements"
            )

    @classmethod
    def parse(cls, text: str) -> Layout:
        """Reads XLA's notation. Without braces, the layout is row-major."""
        if not isinstance(text, str):
            raise InputError(f"a layout is read from text, but got {type(text).__name__}")
        try:
            return cls(**parse_fields(text))
        except InputError as error:
            shown = text if len(text) <= 100 else f"{text[:100]}..."
            raise InputError(f"bad layout {shown!r}: {error.message}") from None

    @classmethod
    def row_major(
        cls, dtype: DTypeLike, shape: Sequence[int], leading_dimension: int | None = None
    ) -> Layout:
        """The last axis is contiguous, and rows start `leading_dimension` elements apart."""
        return cls._strided(dtype, shape, -1, leading_dimension)

    @classmethod
    def column_major(
        cls, dtype: DTypeLike, shape: Sequence[int], leading_dimension: int | None = None
    ) -> Layout:
        """The first axis is contiguous, and columns start `leading_dimension` elements apart."""
        return cls._strided(dtype, shape, 1, leading_dimension)

    @classmethod
    def _strided(
        cls, dtype: DTypeLike, shape: Sequence[int], step: int, pitch: int | None
    ) -> Layout:
        shape = whole_numbers(shape, "the shape")
        order = tuple(range(len(shape))[::step])
        length = shape[order[0]] if order else 1
        if pitch is not None and whole_numbers([pitch], "the leading dimension")[0] < length:
            raise InputError(
                f"the leading dimension must cover the {length} contiguous elements, but is {pitch}"
            )
        tiles = () if pitch is None else ((pitch,),)
        return cls(element_type(dtype), shape, order, tiles)

    @property
    def braces(self) -> str:
        """The layout without type and shape, as in `{1,0:T(8,128)(2,1)}`."""
        notes = "T" * bool(self.tiles) + "".join(f"({_commas(tile)})" for tile in self.tiles)
        for letter, name in NUMBER_FIELDS.items():
            if (value := getattr(self, name)) != getattr(Layout, name):
                notes += f"{letter}({value})"
        return f"{{{_commas(self.minor_to_major)}{':' * bool(notes)}{notes}}}"

    def __str__(self) -> str:
        braces = self.braces.removesuffix("{}")
        return f"{dtypes.xla_name(self.dtype)}[{_commas(self.shape)}]{braces}"

    def __repr__(self) -> str:
        return f"Layout.parse({str(self)!r})"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def major_to_minor(self) -> Shape:
        return self.minor_to_major[::-1]

    @cached_property
    def tile_shape(self) -> Shape:
        """The first tile's size along each logical axis: 1 where it does not reach."""
        first = self.tiles[0] if self.tiles else ()
        if COMBINE in first:
            raise InputError(f"{self} merges axes with *, so its tiles are not boxes of the array")
        sizes = dict(zip(self.minor_to_major, reversed(first), strict=False))
        return tuple(sizes.get(axis, 1) for axis in range(self.rank))

    @cached_property
    def padded_shape(self) -> Shape:
        """The shape rounded up to whole tiles, in logical axis order.

        A tile with more axes than the array, such as a scalar's, pads more than this shows.
        """
        return tuple(map(round_up, self.shape, self.tile_shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def padded_size(self) -> int:
        """The elements in the buffer, padding included."""
        return round_up(math.prod(digit.size for digit in self.digits), self.tail_alignment)

    @property
    def stored_bits(self) -> int:
        return self.element_bits or 8 * self.dtype.itemsize

    @property
    def padded_bytes(self) -> int:
        return ceil_div(self.padded_size * self.stored_bits, 8)

    @property
    def logical_bytes(self) -> int:
        """The bytes of real data. Widening by `E(n)` counts as padding."""
        return ceil_div(self.size * min(self.stored_bits, 8 * self.dtype.itemsize), 8)

    @cached_property
    def physical_shape(self) -> Shape:
        """The unpadded array that the first tile cuts: axes from major to minor, after `*`.

        Axes of size 1 are put in front of an array that has fewer axes than the tile.
        """
        first = self.tiles[0] if self.tiles else ()
        sizes = [1] * (len(first) - self.rank) + [self.shape[a] for a in self.major_to_minor]
        merged = [1]
        for size, tile_size in zip(sizes, (1,) * (len(sizes) - len(first)) + first, strict=True):
            merged[-1] *= size
            merged += [1] * (tile_size != COMBINE)
        return tuple(merged[:-1])

    @cached_property
    def digits(self) -> tuple[Digit, ...]:
        """The storage as a plain row-major array: its axes, cut from those of `physical_shape`."""
        digits = [Digit(axis, 1, size) for axis, size in enumerate(self.physical_shape)]
        inside = 0  # How many of the last digits are places within a tile.
        for level, written in enumerate(self.tiles):
            tile = [size for size in written if size != COMBINE][-len(digits) :]
            counts, places = [], []
            for back, cut in zip(range(len(tile), 0, -1), tile, strict=True):
                axis, step, size = digits[-back]
                if level and back <= inside and size % cut and cut % size:
                    raise InputError(
                        f"a nested tile must divide the one before it, but {cut} in "
                        f"({_commas(written)}) does not divide {size}"
                    )
                # XLA sizes a buffer by its first tile alone, and prints nested tiles that
                # overhang, as in T(512)(2,1). Those are cut down to what there is.
                cut = math.gcd(cut, size) if level else cut
                counts.append(Digit(axis, step * cut, ceil_div(size, cut)))
                places.append(Digit(axis, step, cut))
            digits[-len(tile) :] = counts + places
            inside += len(tile)
        return tuple(digits)

    def offset(self, index: tuple[ArrayLike, ...] | ArrayLike) -> Any:
        """The offset of a logical index: an int, or an int64 array for many indices.

        Many indices are a tuple with an array for each axis, as `np.nonzero` gives them, or one
        array with an index in each row, as `np.argwhere` does.
        """
        coordinates = coordinates_of(index, self.shape, self)
        flat = np.zeros((), np.int64)
        for axis in self.major_to_minor:
            flat = flat * self.shape[axis] + coordinates[axis]
        physical = unravel(flat, self.physical_shape)
        offset = np.zeros_like(flat)
        for axis, step, size in self.digits:
            offset = offset * size + physical[axis] // step % (size or 1)
        return offset if offset.ndim else int(offset)

    def index(self, offset: ArrayLike) -> Any:
        """The logical index at an offset, or None if padding lies there.

        An array of offsets gives a tuple with an array for each axis, which holds -1 for padding.
        """
        flat, real = self._locate(offset)
        found = unravel(flat, [self.shape[axis] for axis in self.major_to_minor])
        index = [found[self.major_to_minor.index(axis)] for axis in range(self.rank)]
        if real.ndim:
            return tuple(np.where(real, coordinate, -1) for coordinate in index)
        return tuple(map(int, index)) if real else None

    def is_padding(self, offset: ArrayLike) -> Any:
        """Whether padding lies at an offset: a bool, or an array of them."""
        _, real = self._locate(offset)
        return ~real if real.ndim else not real

    def _locate(self, offset: ArrayLike) -> tuple[Array, Array]:
        """Each offset's place in the unpadded physical array, and whether it has one."""
        offsets = within(offset, self.padded_size, "offset", f"the buffer of {self}")
        sizes = [digit.size for digit in self.digits]
        physical = [np.zeros_like(offsets)] * len(self.physical_shape)
        for (axis, step, _), place in zip(self.digits, unravel(offsets, sizes), strict=True):
            physical[axis] = physical[axis] + place * step
        flat, real = np.zeros_like(offsets), offsets < math.prod(sizes)
        for coordinate, size in zip(physical, self.physical_shape, strict=True):
            flat, real = flat * size + coordinate, real & (coordinate < size)
        return flat, real


def _commas(values: Iterable[int]) -> str:
    return ",".join("*" if value == COMBINE else str(value) for value in values)


def _overflows(sizes: Iterable[int]) -> bool:
    products = accumulate((size or 1 for size in sizes), operator.mul)
    return any(product > _MAX_OFFSET for product in products)
