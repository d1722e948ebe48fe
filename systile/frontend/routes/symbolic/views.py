"""Strided views: which elements of a flat tensor a value holds, however it was cut out."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from systile_dialect.dtypes import Array


class View(NamedTuple):
    """The element at `index` is element `offset + index . strides` of the tensor `base`."""

    base: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    base_size: int

    @classmethod
    def whole(cls, base: int, shape: Sequence[int]) -> View:
        strides = tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(base, tuple(shape), strides, 0, prod(shape))

    def runs(self) -> tuple[tuple[int, int], ...]:
        """The size and stride of each axis, less those of size 1, with contiguous ones merged."""
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if runs and runs[-1][1] == size * stride:
                runs[-1] = runs[-1][0] * size, stride
            elif size != 1:
                runs.append((size, stride))
        return tuple(runs)

    def overlaps(self) -> bool:
        """Whether it may hold an element twice. Its strides must fall, and not be negative."""
        reach = 0
        for size, stride in reversed(self.runs()):
            if stride <= reach:
                return True
            reach += (size - 1) * stride
        return False

    def places(self) -> Array:
        """Where in the base each of its elements is."""
        grid: Sequence[Array] = np.indices(self.shape, sparse=True)
        moves = (stride * index for stride, index in zip(self.strides, grid, strict=True))
        return np.asarray(sum(moves, self.offset))

    def permuted(self, order: Sequence[int]) -> View:
        shape, strides = (tuple(each[axis] for axis in order) for each in self[1:3])
        return self._replace(shape=shape, strides=strides)

    def cut(self, starts: Sequence[int], shape: Sequence[int], steps: Sequence[int] = ()) -> View:
        pairs = zip(self.strides, steps or [1] * len(shape), strict=True)
        offset = self.offset + sum(a * b for a, b in zip(starts, self.strides, strict=True))
        strides = tuple(a * b for a, b in pairs)
        return self._replace(shape=tuple(shape), strides=strides, offset=offset)

    def flipped(self, axes: Sequence[int]) -> View:
        starts = [size - 1 if axis in axes else 0 for axis, size in enumerate(self.shape)]
        return self.cut(starts, self.shape, [-1 if a in axes else 1 for a in range(len(starts))])

    def spread(self, shape: Sequence[int], targets: Sequence[int]) -> View:
        """Broadcast to `shape`, where its own axes become `targets`."""
        own = {t: s for t, s, n in zip(targets, self.strides, self.shape, strict=True) if n != 1}
        strides = tuple(own.get(axis, 0) for axis in range(len(shape)))
        return self._replace(shape=tuple(shape), strides=strides)

    def reshaped(self, shape: Sequence[int]) -> View | None:
        """With other axes of size 1. None for any other change of shape."""
        old, new = ([a for a, n in enumerate(each) if n != 1] for each in (self.shape, shape))
        kept = self.permuted(old)
        return kept.spread(shape, new) if kept.shape == tuple(shape[a] for a in new) else None


def as_progression(offsets: Array) -> tuple[int, list[int]] | None:
    """The first element and the step along each axis, if those give every element."""
    first = int(offsets.flat[0])
    lines = (
        np.moveaxis(offsets, axis, -1)[(0,) * (offsets.ndim - 1)] for axis in range(offsets.ndim)
    )
    steps = [int(line[1]) - first if len(line) > 1 else 0 for line in lines]
    expected = View(0, offsets.shape, tuple(steps), first, 0).places()
    return (first, steps) if np.array_equal(offsets, expected) else None
