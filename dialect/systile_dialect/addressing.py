"""Checks and splits the indices and offsets that a `Layout` is asked about, many at once."""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from systile_dialect.dtypes import Array
from systile_dialect.errors import InputError


class BoundsError(InputError, IndexError):
    """An index or an offset lies outside its array."""


def coordinates_of(index: Any, shape: Sequence[int], owner: object) -> list[Array]:
    """An array for each axis of `index`, checked against `shape`. Errors name its `owner`."""
    if not isinstance(index, tuple):
        index = tuple(np.moveaxis(np.atleast_1d(_integers(index, "an index")), -1, 0))
    if len(index) != len(shape):
        raise BoundsError(f"an index of {owner} has {len(shape)} coordinates, not {len(index)}")
    coordinates = [
        within(values, size, "index", f"axis {axis} of {owner}")
        for axis, (values, size) in enumerate(zip(index, shape, strict=True))
    ]
    try:
        np.broadcast_shapes(*(values.shape for values in coordinates))
    except ValueError:
        shapes = [values.shape for values in coordinates]
        raise InputError(f"coordinates must broadcast, but have shapes {shapes}") from None
    return coordinates


def unravel(flat: Array, shape: Sequence[int]) -> list[Array]:
    """`np.unravel_index` without its limits on rank, size and empty shapes."""
    places = []
    for size in reversed(shape):
        flat, place = np.divmod(flat, size or 1)
        places.append(place)
    return places[::-1]


def _integers(values: Any, what: str) -> Array:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{what} must not be ragged, but is {reprlib.repr(values)}") from None
    # Python integers beyond 64 bits arrive as objects, and go on to fail the bounds check.
    huge = array.dtype == object and all(isinstance(value, int) for value in array.flat)
    if array.size and array.dtype.kind not in "iu" and not huge:
        raise InputError(f"{what} must be whole numbers, but is {reprlib.repr(values)}")
    return array


def within(values: Any, size: int, what: str, where: str) -> Array:
    """The values as int64, if all lie in `range(size)`."""
    array = _integers(values, f"an {what}")
    outside = array[(array < 0) | (array >= size)]
    if outside.size:
        raise BoundsError(f"{what} {outside[0]} is out of bounds for {where}, of size {size}")
    return array.astype(np.int64, copy=False)
