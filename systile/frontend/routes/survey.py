"""Sample sizes: one for each bucket, on each side of each question about a size."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from numbers import Integral

import numpy as np

from systile.dynamic.ladder import require_covered
from systile.frontend.routes.sizes import conditions
from systile_dialect import extent as ex
from systile_dialect.dtypes import Array
from systile_dialect.errors import InputError
from systile_dialect.extent import Extent, compute
from systile_dialect.ranges import Ranges

_MOST_POINTS = 1 << 16


def tops_of(
    example: Mapping[str, int],
    own: Mapping[str, Sequence[int]],
    constraints: Sequence[str],
    up_to: int | Mapping[str, int] | None,
) -> dict[str, int]:
    """How far a warm-up goes: to `up_to`, the top of a ladder or constraint, or the example."""
    given = up_to if isinstance(up_to, Mapping) else dict.fromkeys(example, up_to)
    for name, top in given.items():
        if name not in example:
            raise InputError(f"up_to names {name!r}, but the symbols are: {', '.join(example)}")
        if top is not None and not (isinstance(top, Integral) and int(top) > 0):
            raise InputError(f"up_to must be a positive size, not {top!r}")
    ranges, tops = Ranges(), {}
    for condition in conditions(*constraints):
        ranges.assume(condition)
    for name, size in example.items():
        limit = min(own[name][-1] if name in own else math.inf, ranges.of(ex.symbol(name))[1])
        tops[name] = given.get(name) or (size if math.isinf(limit) else int(limit))
    require_covered(own, tops)
    return tops


def samples(
    spans: Mapping[str, range],
    questions: Callable[[], Collection[Extent]],
    rung: Callable[[str, int], object] = lambda name, size: 0,
) -> Iterator[dict[str, int]]:
    """The largest sizes of each class, the largest first.

    Sizes are of one class if they have the same rungs, and give each question the same sign.
    Tracing for a sample can bring more questions, and so more samples.
    """
    asked, given = None, set()
    while asked != (known := {each for each in questions() if ex.symbols(each) <= spans.keys()}):
        asked = known
        for sizes in _one_of_each_class(spans, sorted(known, key=str), rung):
            if sizes not in given:
                given.add(sizes)
                yield dict(zip(spans, sizes, strict=True))


def _one_of_each_class(
    spans: Mapping[str, range], questions: Sequence[Extent], rung: Callable[[str, int], object]
) -> list[tuple[int, ...]]:
    axes = {name: np.array(span[::-1]) for name, span in spans.items()}
    rungs = {name: np.array([rung(name, int(n)) for n in axis]) for name, axis in axes.items()}
    if math.prod(map(len, axes.values())) > _MOST_POINTS:
        # Too many to try all: the ends of each symbol's own classes, and those of the others.
        ends = [_class_ends(name, axes[name], rungs[name], questions) for name in axes]
        kept = {name: np.isin(axis, np.concatenate(ends)) for name, axis in axes.items()}
        axes, rungs = ({n: each[n][kept[n]] for n in each} for each in (axes, rungs))
    grid, steps = (np.meshgrid(*each.values(), indexing="ij") for each in (axes, rungs))
    points = dict(zip(axes, (axis.ravel() for axis in grid), strict=True))
    classes = np.zeros(grid[0].size, np.int64)
    for feature in (*steps, *(compute(each, points, np) >= 0 for each in questions)):
        digits = np.unique(np.ravel(feature), return_inverse=True)[1]
        classes = np.unique(classes * (digits.max() + 1) + digits, return_inverse=True)[1]
    firsts = np.sort(np.unique(classes, return_index=True)[1])
    return [tuple(int(axis[first]) for axis in points.values()) for first in firsts]


def _class_ends(name: str, sizes: Array, rungs: Array, questions: Sequence[Extent]) -> Array:
    own = (compute(q, {name: sizes}, np) >= 0 for q in questions if ex.symbols(q) == {name})
    features = np.stack([rungs, *own], axis=1)
    firsts, lasts = (np.unique(f, axis=0, return_index=True)[1] for f in (features, features[::-1]))
    return np.concatenate([sizes[firsts], sizes[::-1][lasts]])
