"""`systile.vmap`: a function of one example, on a batch whose rows differ in length."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from systile.dynamic.buckets import MOST_BUCKETS
from systile.dynamic.cache import BuildCache, built_or_refused
from systile.dynamic.exact import ExactShapeWarning
from systile.dynamic.ladder import Rungs, own_rungs, require_covered
from systile.frontend.routes import libraries
from systile.frontend.routes.calls import Dynamic, Invocation
from systile.frontend.routes.explaining import located, tell_once
from systile.frontend.routes.jit import DynamicJit
from systile.frontend.routes.serving import Request
from systile.frontend.routes.sizes import avals_at
from systile.frontend.settings import Settings
from systile.frontend.static import static_jit
from systile.frontend.traced_sizes import looping
from systile.frontend.traced_sizes.arguments import CLOSED_OVER, RowArguments
from systile.frontend.traced_sizes.batches import RaggedJit, is_ragged, ragged_jit
from systile.frontend.traced_sizes.bodies import Bodies, standing_alone
from systile.frontend.traced_sizes.closures import Captured, with_closure
from systile.frontend.traced_sizes.lengths import Lengths, NeedsLengths
from systile.frontend.traced_sizes.mapping import RowMapper
from systile.frontend.traced_sizes.ragged import Ragged
from systile.frontend.traced_sizes.rows import ONE_SHAPE, Rows, RowTypes
from systile.frontend.traced_sizes.rows_call import levels_up_to
from systile.frontend.traced_sizes.shelves import Shelf, shelf_of
from systile.jax_internals import is_eagerly_transformed, is_top_level, trace_settings
from systile_dialect.errors import InputError, UnsupportedError
from systile_dialect.rows import stored_shape
from systile_dialect.target import Target
from systile_dialect.targets import get_target

_LEAST_SURVEYED = 512


def vmap(
    f: Callable[..., Any],
    in_axes: Any = 0,
    *,
    dynamic: Any = None,
    target: str | Target | None = None,
    buckets: Rungs | None = None,
    strict: bool = False,
) -> Mapped:
    """Maps a function of one example over the rows of `Ragged` arguments, as a Python loop would.

    Each result is a stack, or a `Ragged` if its size varies. Ops that treat each position alone run
    once, on the real elements of all rows.

    Args:
        f: The function.
        in_axes: As for `jax.vmap`: None for an argument that all rows share.
        dynamic: The shape specs of one row, as for `systile.jit`. By default each `Ragged` has a
            ragged first axis, and they share its length.
        target: The geometry to pad for.
        buckets: The sizes that a row is padded to, for the ops that run row by row.
        strict: Raise an error for a function that cannot be packed, instead of looping.
    """
    if not callable(f):
        raise TypeError(f"Expected a callable value, got {f!r}")
    specs = None if dynamic is None else Dynamic(f, dynamic)
    settings = Settings(None if target is None else get_target(target), strict)
    return Mapped(
        f, RowArguments(in_axes, specs), buckets, settings, repr((in_axes, dynamic, buckets))
    )


def on_batches(function: Any, args: Sequence[Any]) -> tuple[RaggedJit, Invocation]:
    """How `systile.jit` would serve a call that has a `Ragged`, and that call."""
    if isinstance(function, Mapped):
        call = function.arguments.prepared(args, {})
        mapping, closure = function.mapping_for(call)
        if not closure.values:
            return mapping.jitted, call
    request = (
        function.request if isinstance(function, DynamicJit) else Request(function, Settings(), {})
    )
    jitted = ragged_jit(request)
    return jitted, jitted.invocation(args, {})


class Mapped:
    """Called like the function, with batches in place of rows."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: RowArguments,
        buckets: Rungs | None,
        settings: Settings,
        options: str,
    ) -> None:
        """All that wrap one function with the same `options` share their traces and executables."""
        functools.update_wrapper(self, function, updated=())
        self._function, self._shelf, self.arguments = function, shelf_of(function), arguments
        self._new_mapping = functools.partial(_Mapping, self._shelf, arguments, buckets, settings)
        self._key = "vmap", options, settings
        self._known: dict[Hashable, tuple[_Mapping, Captured]] = {}
        self._earlier_compiles: dict[_Mapping, int] = {}

    @property
    def compiles(self) -> int:
        """How many executables have been built for its own calls."""
        return sum(each.compiles - before for each, before in self._earlier_compiles.items())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = self.arguments.prepared(args, kwargs)
        mapping, closure = self.mapping_for(call)
        if closure.values:
            given, named = call.arguments(call.leaves)
            call = Invocation.of(given, named | {CLOSED_OVER: closure.values}, is_leaf=is_ragged)
        with closure.installed():
            return mapping(call)

    def mapping_for(self, call: Invocation) -> tuple[_Mapping, Captured]:
        """As under `jax.jit`, a second call outside any transformation is not traced again."""
        if is_top_level() and call.tree in self._known:
            return self._known[call.tree]
        closure = self._closure(call)
        mapping = self._shelf.get((*self._key, closure.fingerprint), self._new_mapping)
        self._earlier_compiles.setdefault(mapping, mapping.compiles)
        if is_top_level() and isinstance(closure.fingerprint, tuple):
            self._known[call.tree] = mapping, closure
        return mapping, closure

    def _closure(self, call: Invocation) -> Captured:
        """It is always taken for the same row, so that its fingerprints can be compared."""
        if not any(map(is_ragged, call.leaves)):
            return Captured((), ())
        rows = RowTypes(call.leaves, self.arguments.is_mapped(call), call.without_arrays().name)
        if any(type(size) is not int for aval in rows.avals for size in aval.shape):
            return Captured((), object())
        pairs = zip(rows.avals, rows.ragged, strict=True)
        types = tuple((a.dtype, axes, stored_shape(a.shape, axes or ())[1:]) for a, axes in pairs)
        examples = self._shelf.get(("examples", call.tree, types), list)
        function = call.flat_function(_of_row(self._shelf))
        for avals in (*examples, rows.avals):
            with suppress(Exception):  # The call itself will raise, and say it better.
                closure = Captured.of(function, avals)
                examples[:] = [avals]
                return closure
        return Captured((), object())

    def trace(self, /, *args: Any, **kwargs: Any) -> Any:
        """As that of `jax.jit`, for the very lengths of these batches."""
        return jax.jit(self).trace(*args, **kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.trace(*args, **kwargs).lower()


def _of_row(shelf: Shelf) -> Callable[..., Any]:
    function = libraries.only_reading(shelf.weakly)
    return lambda *args, **kwargs: function(*libraries.whole(args), **kwargs)


class _Mapping:
    """All that is kept for one way to map a function in one state. It holds the function weakly."""

    def __init__(
        self, shelf: Shelf, arguments: RowArguments, buckets: Rungs | None, settings: Settings
    ) -> None:
        self._shelf, self._arguments = shelf, arguments
        self._buckets, self._settings = buckets, settings
        self._warned: set[str] = set()
        self._bodies = BuildCache[Bodies | UnsupportedError](MOST_BUCKETS)
        self._one_row: dict[Hashable, DynamicJit] = {}

        def mapped(*args: Any, **kwargs: Any) -> Any:
            return self._traced(Invocation.of(args, kwargs, is_leaf=is_ragged))

        mapped.__name__ = f"vmap_{shelf.name}"
        self.jitted = RaggedJit(Request(mapped, settings, {}), self._arguments.is_mapped)
        self.static = static_jit(mapped, settings, {})

    @property
    def compiles(self) -> int:
        parts = self.jitted, self.static, *self._one_row.values()
        return sum(part.compiles for part in parts)

    def __call__(self, call: Invocation) -> Any:
        if not (is_top_level() or is_eagerly_transformed()):
            return self._traced(call)
        batches = [x.parts() for x in call.leaves if isinstance(x, Ragged)]
        if not (batches and all(isinstance(lengths, Lengths) for _, lengths in batches)):
            args, kwargs = call.arguments(call.leaves)
            return self.static(*args, **kwargs) if batches else self._traced(call)
        try:
            return self.jitted.packed(call)
        except UnsupportedError as reason:
            self._note(reason)
        return self._looped(call, one_by_one=is_top_level())

    def _flat(self, call: Invocation) -> Callable[..., Any]:
        """The function of one row's leaves, among which are those that it closes over."""
        structure, of_row = call.without_arrays(), _of_row(self._shelf)

        def flat(*leaves: Any) -> Any:
            args, kwargs = structure.arguments(leaves)
            closed_over = kwargs.pop(CLOSED_OVER, ())
            own = Invocation.of(args, kwargs)
            return with_closure(own.flat_function(of_row), closed_over, own.leaves)

        return flat

    # Under a trace

    def _traced(self, call: Invocation) -> Any:
        is_mapped, function = self._arguments.is_mapped(call), self._flat(call)
        if not any(map(is_ragged, call.leaves)):
            return looping.vmapped(function, call.leaves, is_mapped)
        is_known = all(isinstance(x.parts()[1], Lengths) for x in filter(is_ragged, call.leaves))
        if is_known and looping.is_as_jax_would():
            return self._looped(call, one_by_one=False)
        try:
            rows = Rows(call.leaves, is_mapped, self._arguments.specs(call))
            return self._mapper(function, call, rows).results()
        except UnsupportedError as reason:
            if not is_known:
                error = NeedsLengths(reason.message, located(reason, self._shelf.function).where)
                error.is_told = True  # The loop will say so, once it is traced for known lengths.
                raise error from None
            self._note(reason)
        return self._looped(call, one_by_one=False)

    def _mapper(self, function: Callable[..., Any], call: Invocation, rows: Rows) -> RowMapper:
        if any(type(size) is not int for aval in rows.avals for size in aval.shape):
            raise UnsupportedError("an argument that is not ragged has a dynamic size")
        tops = {name: rows.source.bound(formula) for name, formula in rows.formulas.items()}
        own = own_rungs(self._buckets, sorted(tops))
        if rows.is_known and own:
            if not rows.source.assume([own[name][-1] - rows.formulas[name] for name in own]):
                sizes = rows.sizes_at(rows.source.example)
                require_covered(own, {name: int(np.max(each)) for name, each in sizes.items()})
            tops |= {name: rungs[-1] for name, rungs in own.items()}
        surveyed = tops
        if rows.is_known:  # A wider survey serves longer rows too.
            surveyed = {s: max(1 << (n - 1).bit_length(), _LEAST_SURVEYED) for s, n in tops.items()}
        types = tuple(
            (e, a.dtype, a.weak_type) for e, a in zip(rows.extents, rows.avals, strict=True)
        )
        key = trace_settings(), call.tree, types, *surveyed.items()

        def build() -> Bodies:
            bodies = Bodies(function, rows.avals, rows.specs, surveyed)
            bodies.require_tileable(tops)
            return bodies

        return RowMapper(built_or_refused(self._bodies, key, build), rows, levels_up_to(tops, own))

    # The way out

    def _note(self, reason: UnsupportedError) -> None:
        if isinstance(reason, NeedsLengths) and reason.message == ONE_SHAPE:
            return
        reason = located(reason, self._shelf.function, "the rows cannot be packed: ")
        tell_once(reason, self._settings.strict, self._warned, way_out="running them one by one")

    def _looped(self, call: Invocation, one_by_one: bool) -> Any:
        is_mapped, function = self._arguments.is_mapped(call), self._flat(call)
        batches = list(filter(is_ragged, call.leaves))
        if not len(batches[0]):
            raise InputError("the batch has no rows")
        specs = self._arguments.specs(call)
        each = tuple(
            s if is_ragged(x) else None for s, x in zip(specs.leaves, call.leaves, strict=True)
        )

        def probe() -> Any:
            avals = looping.first_row(call.leaves, is_mapped)
            extents, sizes = specs._replace(leaves=each).solve(avals)
            larger = {name: 2 * size + 2 for name, size in sizes.items()}
            with standing_alone():
                return jax.eval_shape(function, *avals_at(avals, extents, larger))

        if not (one_by_one or any(np.ptp(x.lengths, axis=0).any() for x in batches)):
            return looping.at_once(function, call.leaves, is_mapped, probe)
        rows = looping.rows_of(call.leaves, is_mapped)
        if not one_by_one:
            return looping.gathered(looping.by_shape(function, rows, is_mapped), probe)
        if (key := (call.tree, each)) not in self._one_row:
            self._one_row[key] = DynamicJit(Request(function, self._settings, each))
        one_row = self._one_row[key]
        with warnings.catch_warnings(action="ignore", category=ExactShapeWarning):
            return looping.gathered([one_row(*row) for row in rows], probe)
