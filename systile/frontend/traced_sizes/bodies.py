"""A function as jaxprs that between them serve all sizes. They are taken when it is called.

Derivatives come from those jaxprs and not from the Python, whose closure may have moved on by then.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from systile.frontend.routes.cover import Cover, Piece
from systile.frontend.routes.deriving import Flat, Port
from systile.frontend.routes.plans import Building
from systile.frontend.routes.routing import Router
from systile.frontend.routes.sizes import Specs, as_extent
from systile.frontend.routes.symbolic.observers import recording
from systile.frontend.routes.symbolic.recorder import Recorder
from systile.frontend.routes.symbolic.route import Way
from systile.frontend.routes.symbolic.tracing import requiring
from systile.frontend.routes.traces import Results, Sizes, Subject, Trace
from systile.frontend.settings import Settings
from systile.jax_internals import (
    default_device,
    is_inferring_shardings,
    lowering_platform,
    top_level,
)
from systile.program import Program
from systile_dialect import extent as ex
from systile_dialect.errors import UnsupportedError
from systile_dialect.extent import Extent, Extents, compute, format_sizes
from systile_passes.pipeline import Options

_LARGE_SIZES = np.arange(100_003, 100_067)


@contextmanager
def standing_alone() -> Iterator[None]:
    """A scope for tracing a function as if nothing were around it: no trace, and no mesh."""
    with top_level(), jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        yield


class _DerivativeRecorder(Recorder):
    """Records the trace of a derivative.

    No exact trace can confirm that one, as what the function closes over may have changed.
    """

    def is_zero_in_general(self, extent: Extent) -> bool:
        return False if is_inferring_shardings() else super().is_zero_in_general(extent)

    def open_questions(self, known: Recorder) -> list[Extent]:
        """What it took for granted, beyond what holds for the function's own trace.

        JAX's tests for a coincidence of sizes only pick between two ways to one result. A test that
        keeps failing as the sizes grow, such as for an even length, is no such thing.
        """
        large = {name: _LARGE_SIZES + 1000 * place for place, name in enumerate(known.sizes)}
        doubts = (each for each in self.doubts if each not in known.doubts)
        recurring = (each for each in doubts if len(np.unique(compute(each, large, np) >= 0)) > 1)
        return [q for q in (*self.premises, *recurring) if not known.ranges.proves_non_negative(q)]


@dataclass
class Body:
    """One jaxpr of the function, and the sizes that it is for."""

    guards: tuple[Extent, ...]
    pinned: Sizes
    """The symbols that it has numbers for."""
    sample: Sizes
    jaxpr: Any
    recorder: Recorder | None
    """That of its trace, if any symbol is free."""
    programs: dict[str, Program] = field(default_factory=dict)
    """The jaxpr itself for each platform, as far as that is known."""
    refusal: UnsupportedError | None = None
    """Why it has no derivative. It is kept, as JAX's caches would hide that from a second try."""
    callees: dict[Any, Any] = field(default_factory=dict)
    """The primitives that run it on rows, with all that has been derived from them."""

    @cached_property
    def function(self) -> Flat:
        function: Flat = jaxpr_as_fun(self.jaxpr)
        return function

    @cached_property
    def ports(self) -> tuple[list[Port], list[Port]]:
        """Those of its arguments, and those of its results."""
        given, returned = (
            [Port(tuple(map(as_extent, aval.shape)), aval.dtype) for aval in avals]
            for avals in (self.jaxpr.in_avals, self.jaxpr.out_avals)
        )
        return given, returned

    @cached_property
    def _dimensions(self) -> dict[Extent, Any]:
        avals = *self.jaxpr.in_avals, *self.jaxpr.out_avals
        return {as_extent(size): size for aval in avals for size in aval.shape}

    def program(self, function: Flat, inputs: Sequence[Port], platform: str) -> Program:
        """The `?` module of the jaxpr, or of a function that is derived from it."""
        if function is self.function and platform in self.programs:
            return self.programs[platform]
        shapes = (tuple(self._dimensions.get(e, e) for e in port.extents) for port in inputs)
        described = list(map(jax.ShapeDtypeStruct, shapes, (port.dtype for port in inputs)))
        with standing_alone():
            if not (known := self.recorder):
                return Trace(function, described, platform).program
            with recording(asked := _DerivativeRecorder(known.sizes, known.scope, known.help)):
                trace = Trace(function, described, platform)
        if open_ := asked.open_questions(known):
            self.refusal = UnsupportedError(f"its derivative asks whether {open_[0]} >= 0")
        self.refusal = self.refusal or asked.refusal or asked.error
        if self.refusal:
            raise self.refusal
        guards = (ex.substitute(guard, self.pinned) for guard in self.guards)
        return requiring(trace.program, (guard for guard in guards if ex.symbols(guard)))


class Rejection(NamedTuple):
    """Sizes at which the function raises, or needs its Python."""

    guards: tuple[Extent, ...]
    error: Exception


class Bodies:
    """All the bodies of a function that closes over no tracer."""

    def __init__(
        self,
        function: Callable[..., Any],
        avals: Sequence[Any],
        specs: Specs,
        tops: Mapping[str, int],
    ) -> None:
        """`avals` are of sizes that the function takes. It is surveyed from 0 to `tops`."""
        extents, sizes = specs.solve(avals)
        with standing_alone():
            self._platform = lowering_platform(default_device())
            subject = Subject(function, jax.jit(function), avals, extents, specs, self._platform)
            cover = Cover(Router(subject, Building(Settings(), self._platform)))
            main = cover.piece_for(sizes)
            if isinstance(main.served_by, Exception):
                raise main.served_by
            cover.complete({name: range(top + 1) for name, top in tops.items()})
        widest = max(cover.pieces, key=lambda piece: piece.freedom)
        main = widest if widest.freedom > main.freedom else main
        self.results, self.tops = main.results, tops
        self.main = self._body(main)
        self.cases = [self.main if each is main else self._case(each) for each in cover.pieces]
        """In the order in which their guards are to be tried."""

    @property
    def outputs(self) -> list[Extents]:
        return [port.extents for port in self.main.ports[1]]

    def require_no_python(self) -> None:
        """Raises UnsupportedError if the function needs its Python at some sizes."""
        for case in self.cases:
            if isinstance(case, Rejection) and isinstance(case.error, UnsupportedError):
                raise case.error

    def require_tileable(self, bucket: Sizes) -> None:
        """Raises UnsupportedError, with the line, if the main body cannot run on padded values."""
        program = self.main.program(self.main.function, self.main.ports[0], self._platform)
        sizes = {name: max(bucket[name], n) for name, n in self.main.sample.items()}
        program.tiled_with(Options(platforms=(self._platform,)), sizes)

    def _body(self, piece: Piece) -> Body:
        if isinstance(trace := piece.served_by, Trace):
            return Body(piece.guards, piece.sample, piece.sample, trace.traced.jaxpr, None)
        way = piece.served_by
        assert isinstance(way, Way)
        symbolic, programs = way.symbolic, {self._platform: way.variant.program}
        pinned = {s: n for s, n in piece.sample.items() if s not in symbolic.recorder.sizes}
        return Body(piece.guards, pinned, piece.sample, symbolic.jaxpr, symbolic.recorder, programs)

    def _case(self, piece: Piece) -> Body | Rejection:
        if isinstance(piece.served_by, Exception):
            return Rejection(piece.guards, piece.served_by.with_traceback(None))
        body = self._body(piece)
        wanted = [tuple(ex.substitute(e, body.pinned) for e in each) for each in self.outputs]
        found = [port.extents for port in body.ports[1]]
        if _kinds(piece.results) == _kinds(self.results) and _are_equal(body, wanted, found):
            return body
        why = f"its results have other shapes or types for {format_sizes(piece.sample)}"
        return Rejection(piece.guards, UnsupportedError(why))

    def case_at(self, sizes: Sizes) -> Body | Rejection:
        for case in self.cases:
            if ex.all_hold(case.guards, sizes):
                return case
        return Rejection((), UnsupportedError(f"the function does not take {format_sizes(sizes)}"))


def _kinds(results: Results) -> tuple[Any, ...]:
    return results.tree, *((aval.dtype, aval.ndim) for aval in results.types)


def _are_equal(body: Body, wanted: Sequence[Extents], found: Sequence[Extents]) -> bool:
    pairs = (pair for a, b in zip(wanted, found, strict=True) for pair in zip(a, b, strict=True))
    ranges = body.recorder and body.recorder.ranges
    return all(a == b or (ranges and ranges.proves_equal(a, b)) for a, b in pairs)


def plain_avals(leaves: Sequence[Any]) -> tuple[Any, ...]:
    """The types of some arrays, without where they are."""
    avals = map(jax.typeof, leaves)
    return tuple(jax.core.ShapedArray(a.shape, a.dtype, weak_type=a.weak_type) for a in avals)
