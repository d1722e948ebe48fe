"""Maps a function over ragged rows, under a trace."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from systile.frontend.routes.deriving import Port
from systile.frontend.traced_sizes import moving
from systile.frontend.traced_sizes.bodies import Bodies, Body, Rejection
from systile.frontend.traced_sizes.callees import by_cases, spoiled
from systile.frontend.traced_sizes.lengths import Columns, Deal, TracedLengths
from systile.frontend.traced_sizes.ragged import Ragged
from systile.frontend.traced_sizes.rows import Rows
from systile.frontend.traced_sizes.rows_call import Levels, RowsCall, sizes_of, stored_size
from systile.loading.stages import from_stored, stored_form
from systile_dialect import extent as ex
from systile_dialect.extent import compute


class RowMapper:
    """One call of a function on each of these rows."""

    def __init__(self, bodies: Bodies, rows: Rows, levels: Levels) -> None:
        self._bodies, self._rows, self._levels = bodies, rows, levels
        self._outputs = [tuple(ex.dynamic_axes(each)) for each in bodies.outputs]
        self._cases = self._needed_cases()

    def _needed_cases(self) -> list[Body | Rejection]:
        """Raises what the function does for a row that the host knows."""
        bodies, rows = self._bodies, self._rows
        cases = bodies.cases
        if not rows.is_known:
            bodies.require_no_python()
            return cases
        guards, sizes_at = [case.guards for case in cases], rows.sizes_at
        places = _first_holding(guards, sizes_at(rows.source.example))
        for row in np.unique(places, return_index=True)[1]:
            case = bodies.case_at(rows.sizes_in(row))
            if isinstance(case, Rejection):
                raise case.error
        needed = set(places.tolist())
        if len(needed) > 1:  # A special size tends to come with the others, and they cost little.
            needed |= {i for i, c in enumerate(cases) if isinstance(c, Body) and not c.recorder}

        def is_served(columns: Columns) -> bool:
            return needed.issuperset(_first_holding(guards, sizes_at(columns)).tolist())

        # Two functions may have the same guards, and yet reject other sizes.
        rows.source.require((*rows.formulas.items(), *guards, frozenset(needed)), is_served)
        return [cases[place] for place in sorted(needed)]

    def results(self) -> Any:
        source, formulas = self._rows.source, self._rows.formulas
        columns = {name: source.computed(formula) for name, formula in formulas.items()}
        if source.deal:
            found = self._on_mesh(source.deal, columns)
        else:
            found = self._on_device(jnp.int32(source.rows), columns, self._rows.storage)
        batches = []
        for x, axes, extents in zip(found, self._outputs, self._bodies.outputs, strict=True):
            lengths = tuple(ex.substitute(extents[axis], formulas) for axis in axes)
            batches.append(Ragged(x, TracedLengths(axes, lengths, source)).settled() if axes else x)
        return self._bodies.results.tree.unflatten(batches)

    def _callee(self, body: Body) -> RowsCall:
        key = *self._rows.ragged, *(tuple(level.items()) for level in self._levels)
        if key not in body.callees:
            given = list(map(_with_axes, body.ports[0], self._rows.ragged))
            returned = list(map(_with_axes, body.ports[1], self._outputs))
            body.callees[key] = RowsCall(body, given, returned, self._levels)
        callee: RowsCall = body.callees[key]
        return callee

    def _on_device(self, count: Any, columns: Columns, operands: Sequence[Any]) -> list[Any]:
        """The stored results of the first `count` of these rows."""
        rows, main = next(iter(columns.values())).shape[0], self._callee(self._bodies.main)
        avals = main.result_avals(operands, rows, self._bodies.results.types)
        if len(self._cases) == 1 and self._rows.is_known and isinstance(self._cases[0], Body):
            return self._callee(self._cases[0]).on_all(count, columns, operands, avals)
        is_real = jax.lax.iota(jnp.int32, rows) < count

        def stored(size: ex.Extent | None) -> Any:
            return None if size is None else jnp.where(is_real, sizes_of(size, columns, rows), 0)

        sizes = [stored(stored_size(port)) for port in main.outputs]
        taken = list(zip(operands, map(stored, self._rows.stored_sizes), strict=True))
        given = list(zip(avals, sizes, strict=True))

        def run(body: Body, is_taken: Any) -> list[Any]:
            return self._callee(body).on_some(is_taken, columns, taken, given)

        results, is_served = by_cases(self._cases, columns, self._bodies.tops, is_real, run)
        if self._rows.is_known:
            return results
        is_served &= self._rows.agree().all()  # One row that misfits shifts all that follow.
        return [
            spoiled(x, moving.for_each_place(is_served, each, x.shape[0]))
            for x, each in zip(results, sizes, strict=True)
        ]

    def _on_mesh(self, deal: Deal, columns: Columns) -> list[Any]:
        """Each device does its share of the rows. Results that are not ragged are on all."""
        shared, whole, rows = PartitionSpec(deal.axes), PartitionSpec(), self._rows.source.rows

        def share(slots: Any, count: Any, columns: Columns, *operands: Any) -> list[Any]:
            slots, count = jnp.squeeze(slots, 0), jnp.squeeze(count, 0)
            is_real = jax.lax.iota(jnp.int32, slots.shape[0]) < count

            def own(x: Any, axes: tuple[int, ...] | None) -> Any:
                if axes is None:
                    return x
                return jnp.squeeze(x, 0) if axes else moving.taken(x, [slots], is_real)

            lengths = {name: own(each, ()) for name, each in columns.items()}
            found = self._on_device(count, lengths, list(map(own, operands, self._rows.ragged)))
            places = jnp.where(is_real, slots, rows)
            return [
                jnp.expand_dims(x, 0) if axes else _collected(x, places, rows, deal.axes)
                for x, axes in zip(found, self._outputs, strict=True)
            ]

        given = [shared if axes else whole for axes in self._rows.ragged]
        mapped = jax.shard_map(
            share,
            mesh=deal.mesh,
            in_specs=(shared, shared, whole, *given),
            out_specs=[shared if axes else whole for axes in self._outputs],
            axis_names=set(deal.axes),
        )
        return list(mapped(deal.slots, deal.counts, columns, *self._rows.storage))


def _with_axes(port: Port, axes: tuple[int, ...] | None) -> Port:
    return port._replace(ragged=axes)


def _first_holding(guards: Sequence[ex.Extents], sizes: Columns) -> Any:
    """For each row, the place of the first guards that hold; past the last, if none do.

    If no guard depends on the row, one entry stands for all.
    """
    places = np.array([len(guards)])
    for place, each in reversed(list(enumerate(guards))):
        holds = reduce(np.logical_and, (compute(guard, sizes, np) >= 0 for guard in each), True)
        places = np.where(holds, place, places)
    return places


def _collected(own: Any, places: Any, rows: Any, axes: tuple[str, ...]) -> Any:
    """Every share's rows, each at its place."""
    data = stored_form(own)
    numbers = data.astype(jnp.int32) if data.dtype == bool else data
    placed = jnp.zeros((rows, *data.shape[1:]), numbers.dtype).at[places].add(numbers, mode="drop")
    return from_stored(jax.lax.psum(placed, axes).astype(data.dtype), own.dtype)
