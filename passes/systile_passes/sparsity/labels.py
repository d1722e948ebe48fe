"""Labels sort the elements of a tensor into a few classes, such as masked and not masked.

They are bytes, with size 1 along each axis where they repeat. Most ops hand their operand's
labels on as they are, so that the work on a large mask is done once, and is cached here.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, TypeVar

import numpy as np

from systile_dialect import dtypes
from systile_dialect.dtypes import Array
from systile_passes.sparsity.intervals import ONE, ZERO, Range, spanning

_T = TypeVar("_T")
_MOST_COMBINATIONS = 64
_MOST_LABELS = 1 << 29
MASKED = -1000.0
"""An addend below this may be meant to vanish in an exponential."""


def uniform(rank: int) -> Array:
    return np.zeros((1,) * rank, np.uint8)


def may_have_dead_tiles(array: Array, tile: int) -> bool:
    """Whether a constant is worth analysing for dead tiles, judged from a sample of it.

    Short integers always are: they may be the indices that a mask is made from.
    """
    if array.dtype not in dtypes.ALL or (kind := dtypes.kind(array.dtype)) == "complex":
        return False
    is_short = array.size <= tile * tile
    if kind == "bool" or (is_short and kind != "float"):
        return True
    # A tile may be cut over several short axes, so only the long ones are sampled.
    steps = (tile if n > tile and not is_short else 1 for n in array.shape)
    sample = array[tuple(slice(None, None, step) for step in steps)].astype(np.float64)
    return bool(((sample == 0) | (sample < MASKED)).any() and (sample.any() or not is_short))


def _identity(array: Array) -> tuple[Any, ...]:
    strides = (s for s, size in zip(array.strides, array.shape, strict=True) if size > 1)
    return array.ctypes.data, array.dtype, array.shape, *strides


def holds(labels: Array, classes: Sequence[int]) -> Array:
    found = np.zeros(labels.shape, bool)
    for label in classes:
        found |= labels == label
    return found


def _classify(array: Array) -> tuple[Array, list[Range]]:
    """Zeros, hugely negative floats and the rest."""
    one_class = uniform(array.ndim)
    if array.dtype == bool:
        if array.all() or not array.any():
            return one_class, [ONE if array.any() else ZERO]
        return array.view(np.uint8), [ZERO, ONE]
    if dtypes.kind(array.dtype) == "float" and array.itemsize < 4:
        array = array.astype(np.float32)
    whole = spanning(float(array.min()), float(array.max()))
    if whole and whole.low == whole.high:
        return one_class, [whole]
    is_zero = array == 0
    if not (whole and whole.low < MASKED and array.dtype.kind == "f"):
        return (is_zero.view(np.uint8), [whole, ZERO]) if is_zero.any() else (one_class, [whole])
    is_masked = array < MASKED
    classes = [each for each in (is_zero, is_masked, ~(is_zero | is_masked)) if each.any()]
    labels = sum(each * np.uint8(label) for label, each in enumerate(classes))
    members = (array[each] for each in classes)
    return np.asarray(labels), [spanning(float(x.min()), float(x.max())) for x in members]


class Labelling:
    def __init__(self) -> None:
        self._cache: dict[tuple[Any, ...], tuple[Sequence[Array], Any]] = {}

    def _once(self, what: object, arrays: Sequence[Array], compute: Callable[[], _T]) -> _T:
        key = what, *map(_identity, arrays)
        if key not in self._cache:
            self._cache[key] = arrays, compute()  # Holding the arrays keeps their addresses unique.
        result: _T = self._cache[key][1]
        return result

    def classify(self, array: Array) -> tuple[Array, list[Range]]:
        """Labels for known numbers, and the range of each class."""
        return self._once("classify", [array], lambda: _classify(array))

    def combine(
        self, labels: Sequence[Array], counts: Sequence[int]
    ) -> tuple[Array, list[tuple[int, ...]]] | None:
        """Labels for the combinations of classes that occur, and what each stands for.

        None if there would be too many.
        """
        distinct = {_identity(x): (x, n) for x, n in zip(labels, counts, strict=True) if n > 1}
        if not distinct:
            return uniform(max(x.ndim for x in labels)), [(0,) * len(labels)]
        arrays, sizes = zip(*distinct.values(), strict=True)
        shape = np.broadcast_shapes(*(x.shape for x in arrays))
        if prod(sizes) > _MOST_COMBINATIONS or prod(shape) > _MOST_LABELS:
            return None
        joined, combinations = self._once("join", arrays, lambda: _join(arrays, sizes))
        places = [
            list(distinct).index(_identity(x)) if n > 1 else None
            for x, n in zip(labels, counts, strict=True)
        ]
        return joined, [tuple(0 if p is None else each[p] for p in places) for each in combinations]

    def mixes(self, labels: Array, count: int, axes: tuple[int, ...]) -> list[list[int]]:
        """Each set of classes that some line along `axes` holds."""

        def compute() -> list[list[int]]:
            lines = sum((labels == n).any(axes) * np.uint64(1 << n) for n in range(count))
            return [[n for n in range(count) if int(bits) >> n & 1] for bits in np.unique(lines)]

        return self._once(("mixes", axes), [labels], compute)

    def tiles(
        self, labels: Array, classes: Sequence[int], axes: tuple[int, int], tile: tuple[int, int]
    ) -> Array:
        """Which tiles over two axes hold any of `classes`, anywhere along the other axes."""

        def compute() -> Array:
            found = np.moveaxis(holds(labels, classes), axes, (0, 1))
            rows = [found[at : at + tile[0]].any(0) for at in range(0, len(found), tile[0])]
            strips = np.stack(rows).any(tuple(range(2, labels.ndim)))
            return np.logical_or.reduceat(strips, np.arange(0, strips.shape[1], tile[1]), 1)

        return self._once(("tiles", tuple(classes), axes, tile), [labels], compute)


def _join(arrays: Sequence[Array], sizes: Sequence[int]) -> tuple[Array, list[tuple[int, ...]]]:
    if len(arrays) == 1:
        return arrays[0], [(label,) for label in range(sizes[0])]
    joined = arrays[0]
    for array, size in zip(arrays[1:], sizes[1:], strict=True):
        joined = joined * np.uint8(size) + array
    present = [label for label in range(prod(sizes)) if (joined == label).any()]
    numbers = np.zeros(prod(sizes), np.uint8)
    numbers[present] = range(len(present))
    return numbers[joined], [tuple(map(int, np.unravel_index(label, sizes))) for label in present]
