"""A window picks some runs of indices along some axes of a tensor, and sets them end to end."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np

from systile_dialect.dtypes import Array
from systile_dialect.layout import Shape

Runs: TypeAlias = tuple[tuple[int, int], ...]
"""The start and stop of each, in order."""
Window: TypeAlias = Mapping[int, Runs]


def length(runs: Runs) -> int:
    return sum(stop - start for start, stop in runs)


def runs_of(indices: Iterable[int]) -> Runs:
    """The runs that rising `indices` make."""
    each = np.asarray(indices)
    parts = np.split(each, np.flatnonzero(np.diff(each) != 1) + 1) if each.size else []
    return tuple((int(part[0]), int(part[-1]) + 1) for part in parts)


def indices_of(runs: Runs) -> Array:
    return np.concatenate([np.arange(*run) for run in runs])


def proper(window: Window, shape: Shape) -> Window:
    """Without the axes that it keeps whole."""
    return {axis: runs for axis, runs in sorted(window.items()) if runs != ((0, shape[axis]),)}


def seen_through(window: Window, shape: Shape) -> Shape:
    return tuple(length(window[a]) if a in window else size for a, size in enumerate(shape))


def take(array: Array, window: Window) -> Array:
    """That part of an array which has size 1 along the axes where it repeats."""
    for axis, runs in sorted(window.items(), key=lambda item: len(item[1])):
        if array.shape[axis] > 1:
            parts = [array[(*[slice(None)] * axis, slice(*run))] for run in runs]
            array = np.concatenate(parts, axis) if len(parts) > 1 else parts[0]
    return array
