"""Serves a call with no trace of its own, by a symbolic trace that an exact one has confirmed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from systile.frontend.routes.explaining import as_unsupported
from systile.frontend.routes.plans import Building, Plan, Variant
from systile.frontend.routes.symbolic.comparing import compute_the_same
from systile.frontend.routes.symbolic.tracing import Pinned, SymbolicTrace, trace_symbolically
from systile.frontend.routes.traces import Sizes, Subject, Trace
from systile.loading.stages import stored_form
from systile_dialect.errors import UnsupportedError
from systile_dialect.extent import Extent, all_hold, evaluate, symbols
from systile_dialect.ranges import Ranges

_MOST_WAYS = 16


@dataclass(eq=False)
class Way:
    """One symbolic trace: one way through the function's questions."""

    symbolic: SymbolicTrace
    variant: Variant
    confirmed: set[frozenset[Extent]] = field(default_factory=set)
    """Each set of doubts that failed at some size where the exact trace was the same anyway."""

    @cached_property
    def guards(self) -> tuple[Extent, ...]:
        """It is for the sizes at which none of these is negative."""
        required = (each.non_negative for each in self.variant.signature.requirements)
        return tuple(dict.fromkeys((*self.symbolic.premises, *required)))

    @property
    def freedom(self) -> int:
        """How many symbols it leaves free."""
        return len(self.symbolic.recorder.sizes)

    def takes(self, sizes: Sizes) -> bool:
        return all_hold(self.guards, sizes)

    def failing(self, sizes: Sizes) -> frozenset[Extent]:
        """The doubts that fail at these sizes."""
        return frozenset(doubt for doubt in self.symbolic.doubts if evaluate(doubt, sizes) < 0)

    def singled_out(self, sizes: Sizes) -> dict[str, int]:
        """The symbols that are pinned, and those with a doubt that fails at just this size."""
        pinned = {name: n for name, n in sizes.items() if name not in self.symbolic.recorder.sizes}
        for doubt in self.failing(sizes):
            for name in symbols(doubt) if len(symbols(doubt)) == 1 else ():
                if _holds_elsewhere(doubt, name, sizes[name]):
                    pinned[name] = sizes[name]
        return pinned


def _holds_elsewhere(doubt: Extent, name: str, size: int) -> bool:
    """Whether a doubt fails at no other size. One about `n % 2` fails at every second."""
    below, above = Ranges(), Ranges()
    below.narrow(name, 1, size - 1)
    above.narrow(name, size + 1)
    return (size <= 1 or below.is_non_negative(doubt)) and above.is_non_negative(doubt)


class SymbolicRoute:
    """The symbolic traces of one function, for one kind of arguments."""

    def __init__(self, subject: Subject, building: Building) -> None:
        self._subject, self._building = subject, building
        self.ways: list[Way] = []
        """Those with the fewest free symbols come first, as they are exceptions to the others."""
        self.refusal: UnsupportedError | None = None
        """Why no more symbolic traces are tried."""

    @property
    def classes(self) -> set[Extent]:
        """Extents whose sign tells apart the sizes that may need different programs."""
        asked = {each for way in self.ways for each in (*way.guards, *way.symbolic.doubts)}
        return asked | {side - 2 for way in self.ways for side in way.variant.ladder.sides}

    def plan(self, sizes: Sizes, exact: Callable[[], Trace]) -> Plan:
        way = self.way(sizes, exact)
        return Plan(way.variant, way.symbolic.results, sizes, way.variant.ladder.bucket(sizes))

    def way(self, sizes: Sizes, exact: Callable[[], Trace]) -> Way:
        """The symbolic trace that serves these sizes, made and confirmed now if need be.

        Raises UnsupportedError, with the reason, if none can. `exact` gives their exact trace. It
        is asked before the function is run in any other way, so that its side effects are those of
        the first run.
        """
        way = next((each for each in self.ways if each.takes(sizes)), None)
        if way and way.failing(sizes) in way.confirmed:
            return way
        if self.refusal and not way:
            raise self.refusal
        trace = exact()
        way = way or self._new_way(trace, sizes, {name: 0 for name, n in sizes.items() if not n})
        while not (way.takes(sizes) and self._is_same(way.symbolic, trace, sizes)):
            reason = UnsupportedError(
                "its trace with symbolic sizes is not the same as its exact trace"
            )
            if not way.failing(sizes):
                self.ways.remove(way)
                self.refusal = reason
            if len(sizes) - len(pinned := way.singled_out(sizes)) == way.freedom:
                raise reason
            way = self._new_way(trace, sizes, pinned)
        if way.failing(sizes) & way.symbolic.recorder.limits:
            raise UnsupportedError("a value that it computes from a size outgrows its type")
        way.confirmed.add(way.failing(sizes))
        return way

    def _new_way(self, exact: Trace, sizes: Sizes, pinned: Sizes) -> Way:
        try:
            exact.require_self_contained()
            if len(self.ways) == _MOST_WAYS:
                raise UnsupportedError("its questions about sizes have too many answers")
            symbolic = trace_symbolically(self._subject, sizes, pinned)
            way = Way(symbolic, Variant(symbolic.program, self._building))
        except Pinned:
            raise
        except Exception as error:
            self.refusal = as_unsupported(error)
            raise self.refusal from None
        self.ways = sorted([*self.ways, way], key=lambda each: each.freedom)
        return way

    def _is_same(self, symbolic: SymbolicTrace, exact: Trace, sizes: Sizes) -> bool:
        exact.require_self_contained()
        if symbolic.results._replace(mesh=None) != exact.results._replace(mesh=None):
            return False
        arguments = list(map(stored_form, self._subject.at(sizes)))
        ours = symbolic.program.prepared.at_shapes_of(arguments)
        return compute_the_same(ours.prepared, exact.program.prepared)
