"""Serves a call from its exact trace: by a template that gives it, made now if need be."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace

from systile.dynamic.ladder import rung_for
from systile.frontend.routes.plans import Building, Plan, Variant
from systile.frontend.routes.templates.probing import Prober
from systile.frontend.routes.templates.stand_ins import with_stand_ins
from systile.frontend.routes.templates.template import Sample, Template, same_traces
from systile.frontend.routes.traces import Sizes, Subject, Trace
from systile_dialect.errors import UnsupportedError
from systile_dialect.extent import Extent, symbol

_MOST_TEMPLATES = 32
_OFTEN_SPECIAL = (1, 2, 3)
_LEAST_SPAN = 128
"""Probes spread at least this far, as the default ladder may merge the buckets below it."""


class Alone(Exception):
    """The call's trace is a special case, such as a length of 1, which no other size shares."""


class _Bucketed:
    """A template, with the room that its own symbols have in each bucket."""

    def __init__(self, prober: Prober, building: Building) -> None:
        self.prober = prober
        self.template = template = Template(prober.samples, prober.subject.extents)
        self._variant = Variant(template.program, building, template.symbols, template.switchboard)
        self._rooms: dict[Hashable, dict[str, int]] = {}

    def plan(self, sample: Sample) -> Plan | None:
        """The plan for this trace, or None unless the template gives it."""
        if not (match := self.template.match(sample)):
            return None
        bucket = self._variant.ladder.bucket(match.sizes, self._widened)
        room = self._rooms.get(key := tuple(bucket.items()))
        if room is None and self.template.symbols:
            # One more trace tells how large the template's own symbols get in a new bucket.
            self.prober.reach({**sample.sizes, **bucket})
            self.template.note_samples()
        if room is None or any(match.sizes[name] > most for name, most in room.items()):
            room = self._rooms[key] = self._widened(bucket)
        return Plan(self._variant, sample.trace.results, match.sizes, room, match.inputs)

    def _widened(self, bucket: Sizes) -> dict[str, int]:
        """A bucket of the user's symbols, with room for the template's own."""
        return {**bucket, **{s: max(self._room(s, bucket), 1) for s in self.template.symbols}}

    def _room(self, name: str, bucket: Sizes) -> int:
        """An estimate of the most that `name` can be in `bucket`, from the traces that were seen.

        One of those must lie within the bucket. A trace that exceeds the estimate gets a new one.
        """

        def fullness(sizes: Sizes) -> float:
            return math.prod(sizes[s] / top for s, top in bucket.items())

        seen = self.template.seen
        inside = [sizes for sizes in seen if all(sizes[s] <= top for s, top in bucket.items())]
        largest, most = max(inside, key=fullness), max(sizes[name] for sizes in inside)
        if largest[name] < most:  # It does not grow with the sizes: a remainder, perhaps.
            return 2 * most + 1
        return most if fullness(largest) == 1 else math.ceil((most + 1) / fullness(largest))


class ExactRoute:
    """The templates of one function, for one kind of arguments."""

    def __init__(self, subject: Subject, building: Building) -> None:
        self._subject, self._building = subject, building
        self._has_stand_ins = False
        self._probers: dict[Hashable, Prober] = {}
        """One for each form: for all the traces that have one list of ops."""
        self._templates: list[_Bucketed] = []
        """The oldest comes first, as its buckets may be compiled already."""
        self._attempts = 0

    def trace(self, sizes: Sizes) -> Trace:
        """The one run of the function that a new shape gets."""
        return self._subject.probe(sizes) if self._has_stand_ins else self._subject.trace(sizes)

    @property
    def classes(self) -> set[Extent]:
        """Extents whose sign tells apart the sizes that may need different templates."""
        found: set[Extent] = set()
        for prober in self._probers.values():
            for name, size in prober.samples.first.sizes.items():
                step = prober.steps.get(name, 1)
                found.add(-((symbol(name) - size) % step))
                found.update(symbol(name) - small - 1 for small in _OFTEN_SPECIAL)
        return found

    def plan(self, trace: Trace, sizes: Sizes) -> Plan:
        """The plan for this trace, by a template that is made now if need be.

        Raises Alone or UnsupportedError if the call must be compiled for its exact shape.
        """
        sample = Sample(trace, sizes)
        try:
            return self._plan(sample)
        except UnsupportedError:
            if not self._take_stand_ins(sample):
                raise
        return self._plan(Sample(self.trace(sizes), sizes))

    def _plan(self, sample: Sample) -> Plan:
        prober = self._probers.get(sample.form)
        for template in self._templates:
            if template.prober is prober and (plan := template.plan(sample)):
                return plan
        if self._attempts == _MOST_TEMPLATES:
            raise UnsupportedError("the function takes another path for too many sizes")
        self._attempts += 1
        if prober is None:
            prober = Prober(self._subject, sample)
            prober.explore(self._span(sample.sizes))
            self._probers[sample.form] = prober
        if max(prober.steps.values(), default=1) > 1 and self._take_stand_ins(sample):
            return self._plan(Sample(self.trace(sample.sizes), sample.sizes))
        return self._generalise(prober, sample)

    def _span(self, sizes: Sizes) -> Sizes:
        """The bucket over which the probes for these sizes spread."""
        own = self._building.rungs
        least = {name: n if name in own else max(n, _LEAST_SPAN) for name, n in sizes.items()}
        return {name: rung_for(own, name, size) for name, size in least.items()}

    def _generalise(self, prober: Prober, sample: Sample) -> Plan:
        """Makes a template that gives this trace, and the others of its form."""
        if sample is not prober.samples.first:
            prober.samples.add(sample)
            prober.reach(self._span(sample.sizes))
        if len(prober.samples.sizes) == 1:
            raise prober.why_alone() or Alone
        self._templates.append(_Bucketed(prober, self._building))
        plan = self._templates[-1].plan(sample)
        assert plan, "a template gives each trace that it was made from"
        return plan

    def _take_stand_ins(self, sample: Sample) -> bool:
        """Traces with stand-ins from now on, if the function has any, and may be run again."""
        subject, sizes = self._subject, sample.sizes
        if self._has_stand_ins:
            return False
        respelt = replace(subject, function=with_stand_ins(subject.function))
        if Sample(respelt.probe(sizes), sizes).form == sample.form:
            return False
        if not same_traces(sample, Sample(subject.probe(sizes), sizes)):
            return False
        self._subject, self._has_stand_ins = respelt, True
        return True
