"""Maps a function over ragged rows, under a trace."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from systile.dynamic.resizing import is_key
from systile.frontend.routes.deriving import Port
from systile.frontend.traced_sizes import moving
from systile.frontend.traced_sizes.bodies import Bodies, Body, Rejection
from systile.frontend.traced_sizes.callees import joined, spoiled, taken_by
from systile.frontend.traced_sizes.lengths import Columns, Deal, TracedLengths
from systile.frontend.traced_sizes.ragged import Ragged
from systile.frontend.traced_sizes.rows import Rows
from systile.frontend.traced_sizes.rows_call import Levels, RowsCall, sizes_of
from systile_dialect import extent as ex
from systile_dialect.extent import compute
from systile_dialect.rows import stored_shape


class RowMapper:
    """One call of a function on each of these rows."""

    def __init__(self, bodies: Bodies, rows: Rows, levels: Levels) -> None:
        self._bodies, self._rows, self._levels = bodies, rows, levels
        self._operands, self._inputs, self._sizes = rows.storage, rows.ragged, rows.stored_sizes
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
        sizes = sizes_at(rows.source.example)
        places = _first_holding(guards, sizes)
        for row in np.unique(places, return_index=True)[1]:
            case = bodies.case_at({name: int(each[row]) for name, each in sizes.items()})
            if isinstance(case, Rejection):
                raise case.error
        needed = set(places.tolist())
        if len(needed) > 1:  # A special size tends to come with the others, and they cost little.
            needed |= {i for i, c in enumerate(cases) if isinstance(c, Body) and not c.recorder}

        def is_served(columns: Columns) -> bool:
            return needed.issuperset(_first_holding(guards, sizes_at(columns)).tolist())

        rows.source.require(("cases", rows.key, *guards), is_served)
        return [cases[place] for place in sorted(needed)]

    def results(self) -> Any:
        source, formulas = self._rows.source, self._rows.formulas
        columns = {name: source.computed(formula) for name, formula in formulas.items()}
        if source.deal:
            found = self._on_mesh(source.deal, columns)
        else:
            found = self._on_device(jnp.int32(source.rows), columns, self._operands)
        batches = []
        for x, axes, extents in zip(found, self._outputs, self._bodies.outputs, strict=True):
            lengths = tuple(ex.substitute(extents[axis], formulas) for axis in axes)
            batches.append(Ragged(x, TracedLengths(axes, lengths, source)).settled() if axes else x)
        return self._bodies.results.tree.unflatten(batches)

    def _callee(self, body: Body) -> RowsCall:
        key = *self._inputs, *(tuple(level.items()) for level in self._levels)
        if key not in body.callees:
            given = list(map(_with_axes, body.ports[0], self._inputs))
            returned = list(map(_with_axes, body.ports[1], self._outputs))
            body.callees[key] = RowsCall(body, given, returned, self._levels)
        callee: RowsCall = body.callees[key]
        return callee

    def _on_device(self, count: Any, columns: Columns, operands: Sequence[Any]) -> list[Any]:
        """The stored results of the first `count` of these rows."""
        bodies, rows = self._bodies, next(iter(columns.values())).shape[0]
        avals = self._callee(bodies.main).result_avals(operands, rows, bodies.results.types)
        if len(self._cases) == 1 and self._rows.is_known and isinstance(self._cases[0], Body):
            return self._callee(self._cases[0]).on_all(count, columns, operands, avals)
        is_real = jax.lax.iota(jnp.int32, rows) < count

        def stored(size: ex.Extent | None) -> Any:
            return None if size is None else jnp.where(is_real, sizes_of(size, columns, rows), 0)

        pairs = zip(bodies.outputs, self._outputs, strict=True)
        sizes = [stored(stored_shape(extents, axes)[0]) for extents, axes in pairs]
        taken = list(zip(operands, map(stored, self._sizes), strict=True))
        given = list(zip(avals, sizes, strict=True))
        parts, is_served = [], jnp.zeros(rows, bool)
        for case, is_taken in taken_by(self._cases, columns, is_real):
            if isinstance(case, Body):
                parts.append(self._callee(case).on_some(is_taken, columns, taken, given))
                is_served |= is_taken
        results = list(map(joined, zip(*parts, strict=True)))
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
            found = self._on_device(count, lengths, list(map(own, operands, self._inputs)))
            places = jnp.where(is_real, slots, rows)
            return [
                jnp.expand_dims(x, 0) if axes else _collected(x, places, rows, deal.axes)
                for x, axes in zip(found, self._outputs, strict=True)
            ]

        given, returned = (
            [shared if a else whole for a in e] for e in (self._inputs, self._outputs)
        )
        mapped = jax.shard_map(
            share,
            mesh=deal.mesh,
            in_specs=(shared, shared, whole, *given),
            out_specs=returned,
            axis_names=set(deal.axes),
        )
        return list(mapped(deal.slots, deal.counts, columns, *self._operands))


def _with_axes(port: Port, axes: tuple[int, ...] | None) -> Port:
    return port._replace(ragged=axes)


def _first_holding(guards: Sequence[ex.Extents], sizes: Columns) -> Any:
    """For each row, the place of the first guards that hold; past the last, if none do."""
    places = np.full(len(next(iter(sizes.values()))), len(guards))
    for place, each in reversed(list(enumerate(guards))):
        holds = reduce(np.logical_and, (compute(guard, sizes, np) >= 0 for guard in each), True)
        places = np.where(holds, place, places)
    return places


def _collected(own: Any, places: Any, rows: Any, axes: tuple[str, ...]) -> Any:
    """Every share's rows, each at its place."""
    if is_key(own.dtype):
        data = _collected(jax.random.key_data(own), places, rows, axes)
        return jax.random.wrap_key_data(data, dtype=own.dtype)
    numbers = own.astype(jnp.int32) if own.dtype == bool else own
    placed = jnp.zeros((rows, *own.shape[1:]), numbers.dtype).at[places].add(numbers, mode="drop")
    return jax.lax.psum(placed, axes).astype(own.dtype)
