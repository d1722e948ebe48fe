"""Traces a function at sizes that nobody has asked for yet, to see what varies with them."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Hashable
from random import Random

from systile.frontend.routes.explaining import OpsVary
from systile.frontend.routes.templates.listing import Listing
from systile.frontend.routes.templates.template import Sample, Samples
from systile.frontend.routes.traces import Sizes, Subject
from systile_dialect.attributes import kind_of
from systile_dialect.errors import UnsupportedError, UnsupportedOpError
from systile_dialect.locations import user_line

# Near sizes first: far ones may be slow to trace, and a function may take only multiples.
_MOVES = (1, -1, 2, 4, 8, 16, 32)
_RANDOM_PROBES = 2
_TRIES = 3


class Prober:
    """Looks for traces of the same form as one sample, and adds them to `samples`."""

    def __init__(self, subject: Subject, sample: Sample) -> None:
        self.subject, self.samples, self._start = subject, Samples(sample), sample.sizes
        self.steps: dict[str, int] = {}
        """For each symbol that can change, by how much at a time."""
        self._tried: dict[tuple[int, ...], bool] = {tuple(self._start.values()): True}
        self._other_forms: Counter[Hashable] = Counter()
        self._nearest_other: Sample | None = None

    def explore(self, bucket: Sizes) -> None:
        """Finds which symbols can change, and then spreads some probes over the bucket."""
        for name, size in self._start.items():
            moves = (m for m in (*_MOVES, size) if self._try({**self._start, name: size + m}))
            if step := next(moves, None):
                self.steps[name] = abs(step)
        if not self.steps:  # The function may tie its sizes together.
            for scale in (2, 3, 5):
                if not self._try({name: scale * size for name, size in self._start.items()}):
                    break
            return
        self.reach(bucket)
        # Past half of a power of two, a length stays odd through every halving.
        self.reach({name: top // 2 + 1 for name, top in bucket.items()})
        random = Random(0)
        for _ in range(_RANDOM_PROBES):
            self.reach({name: random.randint(top // 4 + 1, top) for name, top in bucket.items()})

    def why_alone(self) -> UnsupportedError | None:
        """Why no probe had the sample's ops: the first place where the traces differ.

        None if no probe could be traced, or if some were like each other: the sample is then only a
        special case.
        """
        if self._nearest_other is None or max(self._other_forms.values()) > 1:
            return None
        return _first_difference(self.samples.first.listing, self._nearest_other.listing)

    def reach(self, wanted: Sizes) -> None:
        """Probes at the nearest sizes below `wanted` that the function allows, by whole steps."""
        for back in range(_TRIES):
            sizes = dict(self._start)
            for name, step in self.steps.items():
                count = (wanted[name] - sizes[name]) // step - back
                sizes[name] = max(sizes[name] + count * step, (sizes[name] - 1) % step + 1)
            if self._try(sizes):
                return

    def _try(self, sizes: Sizes) -> bool:
        key = tuple(sizes[name] for name in self._start)
        if key not in self._tried:
            self._tried[key] = min(key) > 0 and self._is_alike(sizes)
        return self._tried[key]

    def _is_alike(self, sizes: Sizes) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):  # No call has these sizes.
                sample = Sample(self.subject.probe(sizes), sizes)
        except (Exception, SystemExit):  # The function does not take these sizes.
            return False
        if sample.form == self.samples.first.form:
            self.samples.add(sample)
            return True
        self._other_forms[hash(sample.form)] += 1
        self._nearest_other = self._nearest_other or sample
        return False


def _first_difference(ours: Listing, theirs: Listing) -> UnsupportedError:
    """Blames the first op that two traces do not share."""
    ops, other_ops = ours.ops, theirs.ops
    columns = zip(ops, ours.steps[1:], other_ops, theirs.steps[1:], strict=False)
    for op, step, other_op, other in columns:
        if step == other:
            continue
        if len(ops) == len(other_ops) and step[:3] == other[:3]:
            why = "computes something else for each size, so padding would change its result"
            return UnsupportedOpError(kind_of(op), why, user_line(op.location))
        longer = op if len(ops) >= len(other_ops) else other_op
        return OpsVary("the function runs other ops for each size", user_line(longer.location))
    return OpsVary("the function returns other types for each size")
