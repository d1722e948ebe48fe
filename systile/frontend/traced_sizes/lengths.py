"""The lengths of a ragged batch's rows: known to the host, or only to the running program."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from systile.jax_internals import fetch
from systile_dialect import extent as ex
from systile_dialect.dtypes import Array
from systile_dialect.errors import UnsupportedError
from systile_dialect.extent import Extent, Extents, compute
from systile_dialect.signature import ranges_within, upper_bound

Columns = Mapping[str, Any]
"""A vector for each symbol, with an entry for each row."""


class NeedsLengths(UnsupportedError):
    """A function cannot go on unless it is traced for the very lengths of its batch."""

    is_told = False
    """Whether the user has heard of it already, or need not."""


class Lengths:
    """Lengths that the host knows: a table of the batch's rows by its ragged axes."""

    def __init__(self, axes: Sequence[int], table: Any) -> None:
        self.axes = tuple(axes)
        self.table: Array = np.array(table, np.int32).reshape(-1, len(self.axes))
        self.table.flags.writeable = False
        self._key = self.axes, self.table.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Lengths) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"Lengths({self.axes}, {self.table.tolist()})"

    @property
    def sizes(self) -> Array:
        """How much of the storage each row takes."""
        sizes: Array = self.table.prod(axis=1)
        return sizes

    def traced(self) -> TracedLengths:
        """As constants of the trace in progress."""
        longest = self.table.max(axis=0, initial=1).tolist()
        return TracedLengths.of(self.axes, list(self.table.T), longest)


@dataclass(eq=False)
class Watch:
    """What a trace has assumed of its batches' lengths, which the host checks at each call."""

    example: Columns
    """Those of the call that it is traced for."""
    checks: dict[Any, Callable[[Columns], bool]] = field(default_factory=dict)

    def allows(self, columns: Columns) -> bool:
        return all(check(columns) for check in list(self.checks.values()))


class Deal(NamedTuple):
    """How the rows are shared out over the devices of a mesh. Storage has an axis for those."""

    mesh: Any
    axes: tuple[str, ...]
    slots: Any
    """For each share, the numbers of its rows."""
    counts: Any


@dataclass(frozen=True, eq=False)
class LengthSource:
    """Vectors of lengths in a trace, from which others follow."""

    columns: Columns
    longest: Mapping[str, int]
    """A bound on each."""
    watch: Watch | None = None
    deal: Deal | None = None

    def joined(self, other: LengthSource) -> LengthSource:
        if self.deal is not other.deal:
            raise NeedsLengths("only some of the Ragged arguments are dealt to the mesh")
        if other is self:
            return self
        columns, longest = {**self.columns, **other.columns}, {**self.longest, **other.longest}
        return LengthSource(columns, longest, self.watch or other.watch, self.deal)

    @property
    def constants(self) -> dict[str, Array]:
        arrays = {n: x for n, x in self.columns.items() if isinstance(x, np.ndarray | jax.Array)}
        return {name: fetch(x) for name, x in arrays.items() if not isinstance(x, jax.core.Tracer)}

    @property
    def example(self) -> dict[str, Array]:
        """The vectors that the host has, for the call that is being traced."""
        return {**(self.watch.example if self.watch else {}), **self.constants}

    @property
    def rows(self) -> Any:
        return next(iter(self.columns.values())).shape[0]

    def require(self, key: Any, check: Callable[[Columns], bool]) -> None:
        """Has the host trace anew for any later batch whose `example` would fail this check."""
        if self.watch:
            constants = self.constants
            self.watch.checks[key] = lambda columns: check({**columns, **constants})

    def assume(self, conditions: Collection[Extent]) -> bool:
        """Whether none of these is negative in any row. Later batches are required to agree."""
        if varying := frozenset(each for each in conditions if not isinstance(each, int)):
            self.require(varying, partial(_all_hold, varying))
        return _all_hold(conditions, self.example)

    def computed(self, formula: Extent) -> Any:
        return jnp.broadcast_to(jnp.int32(compute(formula, self.columns, jnp)), (self.rows,))

    def bound(self, formula: Extent) -> int:
        return upper_bound(formula, ranges_within((), self.longest))


def _all_hold(conditions: Collection[Extent], columns: Columns) -> bool:
    return all(np.min(compute(each, columns, np), initial=0) >= 0 for each in conditions)


_numbers = count()


class TracedLengths(NamedTuple):
    """Lengths as formulas. So they hold no new tracer, and can leave an inner `jit` or `scan`."""

    axes: tuple[int, ...]
    formulas: Extents
    source: LengthSource

    @classmethod
    def of(
        cls, axes: Sequence[int], columns: Sequence[Any], longest: Sequence[int]
    ) -> TracedLengths:
        names = [f"given{next(_numbers)}" for _ in columns]
        source = LengthSource(
            dict(zip(names, columns, strict=True)), dict(zip(names, longest, strict=True))
        )
        return cls(tuple(axes), tuple(map(ex.symbol, names)), source)

    @property
    def columns(self) -> list[Any]:
        return list(map(self.source.computed, self.formulas))

    @property
    def longest(self) -> tuple[int, ...]:
        return tuple(map(self.source.bound, self.formulas))

    def on_host(self) -> Lengths | None:
        """The same lengths, if they are constants."""
        known = self.source.constants
        if self.source.watch or len(known) < len(self.source.columns):
            return None
        each = (np.broadcast_to(compute(f, known, np), self.source.rows) for f in self.formulas)
        return Lengths(self.axes, np.stack(list(each), axis=1))
