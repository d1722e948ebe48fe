"""`systile.jit` for calls with `Ragged` arguments: one executable for many batches.

The storage and the lengths of each become arguments of dynamic sizes. Only a bound on the longest
row is static, and whatever else the trace has assumed of the lengths, which the host checks.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from systile.dynamic.ladder import fine_rung
from systile.frontend.routes import libraries
from systile.frontend.routes.calls import Dynamic, Invocation, Place
from systile.frontend.routes.explaining import located, tell_once
from systile.frontend.routes.jit import DynamicJit
from systile.frontend.routes.libraries import is_model
from systile.frontend.routes.serving import Request
from systile.frontend.static import static_jit
from systile.frontend.traced_sizes.dealing import Dealer, data_axes
from systile.frontend.traced_sizes.lengths import (
    Deal,
    Lengths,
    LengthSource,
    NeedsLengths,
    TracedLengths,
    Watch,
)
from systile.frontend.traced_sizes.ragged import Ragged, start_of
from systile.frontend.traced_sizes.rows import ONE_SHAPE
from systile.frontend.traced_sizes.shelves import shelf_of
from systile.jax_internals import argument_roles, fetch, function_name, top_level
from systile_dialect import extent as ex
from systile_dialect.errors import InputError
from systile_dialect.extent import Extents, compute

# Loops go by the real number of rows, so room for more costs next to nothing.
_ROW_COUNTS = [64 * 4**power for power in range(12)]
_MOST_WATCHES = 8


def is_ragged(value: Any) -> bool:
    return isinstance(value, Ragged)


def is_whole(value: Any) -> bool:
    """Whether it is a Ragged or a library's model, which must not be taken apart and rebuilt."""
    return is_ragged(value) or is_model(value)


def has_batches(*trees: Any) -> bool:
    return any(map(is_ragged, jax.tree.leaves(trees, is_ragged)))


def ragged_jit(request: Request) -> RaggedJit:
    """The one for this function and these options, which lives as long as the function."""
    shelf = shelf_of(request.function)
    options = request.dynamic, request.buckets, request.constraints, request.jit_options
    key = "jit", request.settings, repr(options)
    jitted: RaggedJit = shelf.get(key, lambda: RaggedJit(replace(request, function=shelf.stand_in)))
    return jitted


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Slot:
    """Stands in a call for one of the arrays of dynamic size, or for the Ragged that it stores."""

    array: int
    lengths: int | None = None


@jax.tree_util.register_dataclass
@dataclass
class _Varying:
    """The first argument of the dynamic function."""

    arrays: list[Any]
    tables: list[Any]
    """Of each distinct `Lengths`."""
    deal: list[Any]
    layout: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...] = field(metadata={"static": True})
    """For each table, the ragged axes and a bound on the lengths along each."""
    mesh: Any = field(metadata={"static": True})
    watch: Watch | None = field(metadata={"static": True})

    @property
    def columns(self) -> dict[str, Any]:
        each = enumerate(self.tables)
        return {_column_name(n, axis): x for n, table in each for axis, x in enumerate(table.T)}


@jax.tree_util.register_dataclass
@dataclass
class _Returned:
    """A Ragged on its way out of the dynamic function."""

    storage: Any
    table: Any
    formulas: Extents = field(metadata={"static": True})
    """Its lengths, if they follow from those of the arguments. It has no table then."""
    axes: tuple[int, ...] = field(metadata={"static": True})
    is_dealt: bool = field(metadata={"static": True})


def _column_name(table: int, axis: int) -> str:
    return f"lengths{table}_{axis}"


class RaggedJit:
    """A function for calls that have `Ragged` arguments."""

    def __init__(
        self, request: Request, is_mapped: Callable[[Invocation], Sequence[bool]] | None = None
    ) -> None:
        """`is_mapped` says which leaves have an entry for each row. By default that is guessed."""
        self._request, self._is_mapped = request, is_mapped
        self._own = Dynamic(request.function, request.dynamic)
        self._dynamic: dict[Hashable, DynamicJit] = {}
        self._longest: dict[Hashable, int] = {}
        self._watches: dict[Hashable, list[Watch]] = {}
        self._warned: set[str] = set()

    @cached_property
    def static(self) -> Any:
        """The function for the very lengths of a call."""
        request = self._request
        return static_jit(request.function, request.settings, request.jit_options, own=True)

    @cached_property
    def _static_on_arrays(self) -> Any:
        request, function = self._request, libraries.on_arrays(self._request.function)
        return static_jit(function, request.settings, request.jit_options, own=True)

    @property
    def compiles(self) -> int:
        return sum(each.compiles for each in (self.static, *self._dynamic.values()))

    def invocation(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Invocation:
        is_leaf = is_ragged if self._is_mapped else is_whole
        return Invocation.of(args, kwargs, argument_roles(self.static, "static"), is_leaf)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.packed(self.invocation(args, kwargs))
        except NeedsLengths as error:
            function, is_strict = self._request.function, self._request.settings.strict
            if is_strict or not error.is_told:
                tell_once(located(error, function), is_strict, self._warned)
        if plain := libraries.as_arrays(args, kwargs, argument_roles(self.static, "static")):
            given, named, objects = plain
            return libraries.finished(self._static_on_arrays(*given, **named), objects)
        return self.static(*args, **kwargs)

    def packed(self, call: Invocation) -> Any:
        """Raises NeedsLengths if the function must be traced for the very lengths of the call."""

        def run(function: DynamicJit, varying: _Varying, /, *args: Any, **kwargs: Any) -> Any:
            return function(varying, *args, **kwargs), varying.columns

        (found, columns), dealer = self.with_plain_call(call, run)

        def batch(part: Any) -> Any:
            if not isinstance(part, _Returned):
                return part
            if part.formulas:
                each = (compute(formula, columns, np) for formula in part.formulas)
                lengths = Lengths(part.axes, np.stack(np.broadcast_arrays(*each), axis=1))
            else:
                lengths = Lengths(part.axes, fetch(part.table))
            if part.is_dealt and dealer:
                return Ragged(dealer.collected(part.storage, lengths), lengths)
            return Ragged(start_of(part.storage, int(lengths.sizes.sum())), lengths)

        return jax.tree.map(batch, found, is_leaf=lambda x: isinstance(x, _Returned) or is_model(x))

    def with_plain_call(
        self, call: Invocation, use: Callable[..., Any]
    ) -> tuple[Any, Dealer | None]:
        """What `use` gives for the dynamic function that serves a call, and its plain arguments."""
        given = self._own.of_call(*call.arguments(call.leaves))
        varying, specs, slots, dealer = self._split(call, given)
        columns = varying.columns
        args, kwargs = call.arguments(slots)
        kind = jax.tree.structure((varying, call.tree.unflatten(slots))), call.static, repr(specs)
        watches = self._watches.setdefault(kind, [])
        for watch in chain((each for each in watches if each.allows(columns)), [Watch(columns)]):
            function = self._function_for(replace(specs, watch=watch), given)
            count = len(watch.checks)
            result = use(function, replace(varying, watch=watch), *args, **kwargs)
            # Arguments of other types may have brought a new trace, which assumed more.
            if len(watch.checks) == count or watch.allows(columns):
                break
        if watch not in watches:
            watches[:] = [*watches, watch][-_MOST_WATCHES:]
        return result, dealer

    def _split(
        self, call: Invocation, given: Mapping[Place, Any]
    ) -> tuple[_Varying, _Varying, list[Any], Dealer | None]:
        """The arrays of dynamic size, their specs, and the call's leaves with slots for them."""
        parts = {i: x.parts() for i, x in enumerate(call.leaves) if isinstance(x, Ragged)}
        known = {i: lengths for i, (_, lengths) in parts.items() if isinstance(lengths, Lengths)}
        if len(known) < len(parts) or not all(each.sizes.any() for each in known.values()):
            error = NeedsLengths(ONE_SHAPE)
            error.is_told = True
            raise error
        distinct = list(dict.fromkeys(known.values()))
        counts = list(dict.fromkeys(len(each.table) for each in distinct))
        stacked = self._stacked(call, counts, given)
        others = [x for i, x in enumerate(call.leaves) if i not in (*parts, *stacked)]
        mapped = [x for x, _ in parts.values()] + [call.leaves[i] for i in stacked]
        with top_level():
            mesh = data_axes(jax.tree.leaves(others), mapped)
        mesh = mesh if len(counts) == 1 else None
        dealer = mesh and Dealer(*mesh, distinct)

        arrays: list[Any] = []
        specs, slots = [], list(call.leaves)
        for index, (storage, _) in parts.items():
            number = distinct.index(known[index])
            slots[index] = _Slot(len(arrays), number)
            arrays.append(dealer.dealt(storage, known[index]) if dealer else storage)
            specs.append(f"{'_, ' if dealer else ''}total{number}, ...")
        for index in stacked:
            slots[index] = _Slot(len(arrays))
            arrays.append(call.leaves[index])
            specs.append(f"rows{counts.index(arrays[-1].shape[0])}, ...")
        layout = tuple((each.axes, self._bounds(n, each)) for n, each in enumerate(distinct))
        tables = [each.table for each in distinct]
        table_specs = [f"rows{counts.index(len(table))}, _" for table in tables]
        deal = [dealer.slots, dealer.counts] if dealer else []
        deal_specs = ["_, slots", None] if dealer else []
        varying = _Varying(arrays, tables, deal, layout, mesh, None)
        described = _Varying(specs, table_specs, deal_specs, layout, mesh, None)
        return varying, described, slots, dealer

    def _stacked(
        self, call: Invocation, counts: Sequence[int], given: Mapping[Place, Any]
    ) -> list[int]:
        """The arrays that have an entry for each row.

        The guess takes those of that length which are an argument, or in one with a Ragged. A wrong
        guess costs only compiles, as the function still means its exact trace.
        """
        args, kwargs = call.arguments(call.leaves)
        if self._is_mapped:
            likely = [index for index, maps in enumerate(self._is_mapped(call)) if maps]
        else:
            places: list[Place] = [*range(len(args)), *kwargs]
            each = (call.leaves_of([place]) for place in places if place not in given)
            likely = [
                index
                for own in each
                if len(own) == 1 or any(is_ragged(call.leaves[i]) for i in own)
                for index in own
            ]
        return [
            i for i in likely if getattr(call.leaves[i], "shape", ())[:1] in [(n,) for n in counts]
        ]

    def _bounds(self, number: int, lengths: Lengths) -> tuple[int, ...]:
        """A close bound on the longest row of the first batch. One that is outgrown leaves room."""
        bounds = []
        for axis, longest in zip(lengths.axes, lengths.table.max(axis=0).tolist(), strict=True):
            bound = self._longest.setdefault(key := (number, axis), fine_rung(longest, 16))
            if longest > bound:
                bound = self._longest[key] = 1 << (3 * longest // 2).bit_length()
            bounds.append(bound)
        return tuple(bounds)

    def _function_for(self, specs: _Varying, given: Mapping[Place, Any]) -> DynamicJit:
        """The dynamic function for calls with these specs. Its first argument is a `_Varying`."""
        key = repr((specs.arrays, specs.tables, given)), specs.layout, specs.mesh, specs.watch
        if key not in self._dynamic:
            request = self._request
            own = {p + 1 if isinstance(p, int) else p: spec for p, spec in given.items()}
            counted = re.findall(r"rows\d+|slots", repr((specs.tables, specs.deal)))
            buckets = dict.fromkeys(counted, _ROW_COUNTS) | _by_symbol(request.buckets, own)
            self._dynamic[key] = DynamicJit(
                replace(
                    request,
                    function=_with_batches(request.function),
                    dynamic={0: specs, **own},
                    buckets=buckets,
                    jit_options=self._shifted_options(),
                )
            )
        return self._dynamic[key]

    def _shifted_options(self) -> dict[str, Any]:
        options = dict(self._request.jit_options)
        if "in_shardings" in options:
            raise InputError(
                "a Ragged takes no in_shardings: its rows are dealt to the mesh that is set"
            )
        for role in ("static", "donate"):
            positions, options[f"{role}_argnames"] = argument_roles(self.static, role)
            options[f"{role}_argnums"] = tuple(i if i < 0 else i + 1 for i in positions)
        return options


def _by_symbol(buckets: Any, specs: Mapping[Place, Any]) -> dict[str, Any]:
    """The user's ladders, which are for the user's own symbols."""
    if buckets is None or isinstance(buckets, Mapping):
        return dict(buckets or {})
    text = " ".join(jax.tree.leaves(list(specs.values())))
    return dict.fromkeys(re.findall(r"\b[A-Za-z]\w*\b(?!\()", text), buckets)


def _with_batches(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function for a `_Varying`, and arguments with slots."""

    def on_arrays(varying: _Varying, /, *args: Any, **kwargs: Any) -> Any:
        lengths = _traced_lengths(varying)

        def filled(part: Any) -> Any:
            if not isinstance(part, _Slot):
                return part
            array = varying.arrays[part.array]
            return array if part.lengths is None else Ragged(array, lengths[part.lengths])

        args, kwargs = jax.tree.map(
            filled, (args, kwargs), is_leaf=lambda x: isinstance(x, _Slot) or is_model(x)
        )
        return jax.tree.map(_returned, function(*args, **kwargs), is_leaf=is_whole)

    on_arrays.__name__ = function_name(function)
    return on_arrays


def _traced_lengths(varying: _Varying) -> list[TracedLengths]:
    deal = Deal(*varying.mesh, *varying.deal) if varying.mesh else None
    found = []
    for number, (table, (axes, bounds)) in enumerate(
        zip(varying.tables, varying.layout, strict=True)
    ):
        names = [_column_name(number, axis) for axis in range(len(axes))]
        columns = dict(zip(names, jnp.unstack(table, axis=1), strict=True))
        source = LengthSource(columns, dict(zip(names, bounds, strict=True)), varying.watch, deal)
        found.append(TracedLengths(axes, tuple(map(ex.symbol, names)), source))
    return found


def _returned(result: Any) -> Any:
    if not isinstance(result, Ragged):
        return result
    storage, lengths = result.parts()
    if not isinstance(lengths, TracedLengths):
        return _Returned(storage, lengths.table, (), result.axes, False)
    is_dealt, watch = bool(lengths.source.deal), lengths.source.watch
    used = ex.symbols(*lengths.formulas)  # With none, only a table tells how many rows there are.
    if watch and used and used <= watch.example.keys():
        return _Returned(storage, None, lengths.formulas, result.axes, is_dealt)
    return _Returned(storage, result.lengths, (), result.axes, is_dealt)
