"""Moves elements between a dense array and storage in a layout's order.

The real elements fall into a few boxes, such as the whole tiles, the last row of tiles and the
last column. A box is a strided view of both arrays, so it takes one copy, and padding is never
read.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from systile_dialect.dtypes import Array
from systile_dialect.layout import Layout

# Below this many bytes, NumPy has finished before Numba has loaded.
KERNEL_BYTES = 1 << 22


class _Span(NamedTuple):
    """A stretch of one axis: for each of its storage axes, where it starts and how far it runs."""

    origin: int
    places: dict[int, slice]


def pack(dense: Array, layout: Layout, storage: Array) -> None:
    """Writes `dense` into `storage`, and leaves the padding as it is."""
    physical = dense.transpose(layout.major_to_minor).reshape(layout.physical_shape)
    _copy(physical, layout, storage, packing=True)


def unpack(storage: Array, layout: Layout) -> Array:
    dense = np.empty(layout.shape, storage.dtype)
    ordered = dense.transpose(layout.major_to_minor)
    physical = ordered.reshape(layout.physical_shape)
    _copy(physical, layout, storage, packing=False)
    if not np.may_share_memory(physical, dense):  # Merging axes with `*` made a copy.
        ordered[...] = physical.reshape(ordered.shape)
    return dense


def sliced(array: Array, parts: Iterable[slice]) -> Array:
    """A view, even at rank 0, where plain indexing gives a scalar."""
    key: Any = (*parts, ...)
    view: Array = array[key]
    return view


def _copy(physical: Array, layout: Layout, storage: Array, *, packing: bool) -> None:
    for plain, tiled in _boxes(physical, layout, storage):
        if plain.size > 1 and plain.nbytes >= KERNEL_BYTES:
            from systile.lattice.copy_kernel import copy_box

            copy_box(plain, tiled, packing=packing)
        else:
            np.copyto(*((tiled, plain) if packing else (plain, tiled)))


def _boxes(physical: Array, layout: Layout, storage: Array) -> Iterator[tuple[Array, Array]]:
    """Pairs of equally shaped views, with their axes in the storage's order."""
    if not physical.size:
        return
    digits = [digit for digit in layout.digits if digit.size > 1]
    sizes = tuple(digit.size for digit in digits)
    tiled = storage[: np.prod(sizes, dtype=int)].reshape(sizes)
    strides = [physical.strides[digit.axis] * digit.step for digit in digits]
    spans = [
        _spans(size, {at: digit.step for at, digit in enumerate(digits) if digit.axis == axis})
        for axis, size in enumerate(physical.shape)
    ]
    for box in product(*spans):
        places = {at: place for span in box for at, place in span.places.items()}
        stored = sliced(tiled, (places.get(at, slice(None)) for at in range(len(digits))))
        corner = sliced(physical, (slice(span.origin, None) for span in box))
        # as_strided cannot carry the types of ml_dtypes, so it gets their raw bytes.
        raw = f"u{stored.itemsize}" if stored.itemsize <= 8 else stored.dtype
        yield as_strided(corner.view(raw), stored.shape, strides), stored.view(raw)


def _spans(size: int, steps: dict[int, int]) -> list[_Span]:
    """Cuts `range(size)` as a number is cut into hundreds, tens and ones."""
    spans = []
    origin, fixed = 0, dict[int, slice]()
    for at in sorted(steps, key=steps.__getitem__, reverse=True):
        count = (size - origin) // steps[at]
        if count:
            spans.append(_Span(origin, {**fixed, at: slice(count)}))
        origin += count * steps[at]
        fixed[at] = slice(count, count + 1)
    return spans or [_Span(0, {})]
