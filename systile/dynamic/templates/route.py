"""Serves a call from its exact trace: by a template that gives it, made now if need be."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from systile.dynamic.explaining import OpsVary
from systile.dynamic.ladder import rung_for
from systile.dynamic.plans import Options, Plan, Variant
from systile.dynamic.templates.bounds import room_for
from systile.dynamic.templates.probing import Prober
from systile.dynamic.templates.scans import with_long_scans
from systile.dynamic.templates.template import Match, Sample, Samples, Template, same_traces
from systile.dynamic.traces import Sizes, Subject, Trace
from systile_dialect.errors import UnsupportedError
from systile_dialect.extent import Extent, symbol

_MOST_TEMPLATES = 32
_LEAST_SPAN = 128
"""Probes spread at least this far, as the default ladder may merge the buckets below it."""


class Alone(Exception):
    """The call's trace is a special case, such as a length of 1, which no other size shares."""


class _Form:
    """The traces that have one list of ops, and the template that was last made of them."""

    def __init__(self, subject: Subject, options: Options, sample: Sample) -> None:
        self._subject, self._options = subject, options
        self.samples = Samples(sample)
        self.prober = Prober(lambda sizes: Sample(subject.probe(sizes), sizes), self.samples)
        self.prober.explore(self._span(sample.sizes))
        self._template: Template | None = None

    def _span(self, sizes: Sizes) -> Sizes:
        own = self._options.rungs
        return {
            s: rung_for(own, s, n if s in own else max(n, _LEAST_SPAN)) for s, n in sizes.items()
        }

    def match(self, sample: Sample) -> Match | None:
        return self._template and self._template.match(sample)

    def generalise(self, sample: Sample) -> Match:
        """Makes a template that gives this trace too."""
        if sample is not self.samples.first:
            self.samples.add(sample)
            self.prober.reach(self._span(sample.sizes))
        if len(self.samples.sizes) == 1:
            raise self.prober.why_alone() or Alone
        template = Template(self.samples, self._subject.extents)
        self._variant = Variant(template.program, self._subject, self._options, template.symbols)
        self._template, self._rooms = template, dict[Hashable, dict[str, int]]()
        match = template.match(sample)
        assert match, "a template gives each trace that it was made from"
        return match

    def plan(self, sample: Sample, match: Match) -> Plan:
        bucket = self._variant.ladder.bucket(sample.sizes, self._widened)
        key = tuple(bucket.items())
        if key not in self._rooms:
            self._look_at_top(bucket)
        room = self._rooms.get(key)
        if room is None or any(match.sizes[name] > most for name, most in room.items()):
            room = self._rooms[key] = self._widened(bucket)
        return self._variant.plan(sample.trace.results, match.sizes, room, match.inputs)

    def _widened(self, bucket: Sizes) -> dict[str, int]:
        """A bucket of the user's symbols, with room for the template's own."""
        assert self._template
        seen = self._template.seen
        return {**bucket, **{s: max(room_for(s, bucket, seen), 1) for s in self._template.symbols}}

    def _look_at_top(self, bucket: Sizes) -> None:
        """One more trace tells how large the template's own symbols get in a new bucket."""
        assert self._template
        if self._template.symbols:
            self.prober.reach({**self.samples.first.sizes, **bucket})
            self._template.note(self.samples)


class ExactRoute:
    """The templates of one function, for one kind of arguments."""

    def __init__(self, subject: Subject, options: Options) -> None:
        self._subject, self._options = subject, options
        self._has_long_scans = False
        self._forms: dict[Hashable, _Form] = {}
        self._templates = 0

    def trace(self, sizes: Sizes) -> Trace:
        """The one run of the function that a new shape gets."""
        return self._subject.probe(sizes) if self._has_long_scans else self._subject.trace(sizes)

    @property
    def classes(self) -> set[Extent]:
        """Extents whose sign tells apart the sizes that may need different templates."""
        found: set[Extent] = set()
        for form in self._forms.values():
            for name, size in form.samples.first.sizes.items():
                step = form.prober.steps.get(name, 1)
                found |= {symbol(name) - 2, -((symbol(name) - size) % step)}
        return found

    def plan(self, trace: Trace, sizes: Sizes) -> Plan:
        """Raises Alone or UnsupportedError if the call must be compiled for its exact shape."""
        sample = Sample(trace, sizes)
        try:
            return self._plan(sample)
        except OpsVary:
            if not self._lengthen_scans(sample):
                raise
        return self._plan(Sample(self.trace(sizes), sizes))

    def _plan(self, sample: Sample) -> Plan:
        form = self._forms.get(sample.form)
        if not (form and (match := form.match(sample))):
            if self._templates == _MOST_TEMPLATES:
                raise UnsupportedError("the function takes another path for too many sizes")
            self._templates += 1
            form = self._forms[sample.form] = form or _Form(self._subject, self._options, sample)
            match = form.generalise(sample)
        return form.plan(sample, match)

    def _lengthen_scans(self, sample: Sample) -> bool:
        """Traces with long scans from now on, if the function has any, and may be run again."""
        subject, sizes = self._subject, sample.sizes
        if self._has_long_scans:
            return False
        lengthened = replace(subject, function=with_long_scans(subject.function))
        if Sample(lengthened.probe(sizes), sizes).form == sample.form:
            return False
        if not same_traces(sample, Sample(subject.probe(sizes), sizes)):
            return False
        self._subject, self._has_long_scans = lengthened, True
        return True
