"""A body on each row of a batch: the primitive that becomes `systile.map_rows`."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from systile.bytecode import as_bytecode
from systile.dynamic.cache import BuildCache
from systile.dynamic.work import Workload
from systile.frontend.routes.deriving import Port
from systile.frontend.routes.launching import call_module
from systile.frontend.routes.traces import Trace
from systile.frontend.traced_sizes import moving
from systile.frontend.traced_sizes.bodies import Body, plain_avals, standing_alone
from systile.frontend.traced_sizes.callees import BodyCall
from systile.frontend.traced_sizes.lengths import Columns
from systile.loading.stages import from_stored, stored_form
from systile.lowering_scopes import is_untouched
from systile.program import Program
from systile.runtime import Embedded
from systile_dialect import extent as ex
from systile_dialect.extent import compute
from systile_dialect.layout import ceil_div
from systile_dialect.rows import MAP_ROWS, Axes, capacity, stored_shape
from systile_passes.pipeline import Options

Levels = Sequence[Mapping[str, int]]

# Of the longest row. Beyond these, each level is a quarter of the one before.
_SHARES = (1, 3 / 4, 1 / 2, 1 / 3, 1 / 5, 1 / 8)
_LEAST_LEVEL, _LEVEL_STEP = 16, 8
# Two traces of one function differ in their locations. They must not differ in the op's bytes.
_bytecodes = BuildCache[bytes](16)


def levels_up_to(tops: Mapping[str, int], own: Mapping[str, Sequence[int]]) -> Levels:
    """The sizes that rows are padded to, the smallest first. `own` has the user's ladders."""
    if own:
        each = {
            name: [r for r in own.get(name, ()) if r < top] + [top] for name, top in tops.items()
        }
        depths = reversed(range(1, max(map(len, each.values())) + 1))
        return [{name: rungs[-min(d, len(rungs))] for name, rungs in each.items()} for d in depths]
    levels, shares = [dict(tops)], [*_SHARES[1:], *(_SHARES[-1] / 4**i for i in range(1, 12))]
    for share in shares:
        steps = {name: ceil_div(int(top * share), _LEVEL_STEP) for name, top in tops.items()}
        level = {name: min(max(steps[name], 1) * _LEVEL_STEP, top) for name, top in tops.items()}
        if max(level.values()) >= _LEAST_LEVEL and level != levels[0]:
            levels.insert(0, level)
    return levels


def stored_size(port: Port) -> ex.Extent:
    """How much of its storage one row takes."""
    size: ex.Extent = stored_shape(port.extents, port.ragged or ())[0]
    return size


class RowsCall(BodyCall):
    """One body of the function, run on each row of a batch.

    Its first operands are the number of rows, and for each symbol its size in every row.
    """

    def __init__(
        self, body: Body, inputs: Sequence[Port], outputs: Sequence[Port], levels: Levels
    ) -> None:
        super().__init__(body, inputs, outputs)
        self.levels, self.symbols = levels, sorted(levels[-1])
        self.context = 1 + len(self.symbols)

    def result_avals(self, operands: Sequence[Any], rows: Any, types: Sequence[Any]) -> list[Any]:
        """The avals of the stored results, with room for any rows that these operands can hold."""
        pairs = zip(self.inputs, operands, strict=True)
        known = {stored_size(port): x.shape[0] for port, x in pairs if port.ragged}
        avals = []
        for port, aval in zip(self.outputs, types, strict=True):
            size, *others = stored_shape(port.extents, port.ragged or ())
            room = capacity(size, known, rows, self.levels[-1])
            avals.append(jax.core.ShapedArray((room, *others), aval.dtype, aval.weak_type))
        return avals

    def on_all(
        self, count: Any, sizes: Columns, operands: Sequence[Any], avals: Sequence[Any]
    ) -> list[Any]:
        return self([count, *(sizes[name] for name in self.symbols), *operands], avals)

    def on_some(
        self,
        is_kept: Any,
        sizes: Columns,
        taken: Sequence[tuple[Any, Any]],
        given: Sequence[tuple[Any, Any]],
    ) -> list[Any]:
        """Runs on the rows that are kept. The others' results are zeros.

        `taken` has each operand, and `given` each result's aval, with the sizes of its stored rows.
        """
        rows, count = is_kept.shape[0], is_kept.sum(dtype=jnp.int32)
        numbers = jax.lax.iota(jnp.int32, rows)
        places = jnp.cumsum(is_kept, dtype=jnp.int32) - 1
        kept = (
            jnp.zeros(rows, jnp.int32)
            .at[jnp.where(is_kept, places, rows)]
            .add(numbers, mode="drop")
        )
        is_real = numbers < count

        def of_kept(vector: Any) -> Any:
            return moving.taken(vector, [kept], is_real)

        def gathered(x: Any, each: Any) -> Any:
            sources = of_kept(moving.starts_of(each))
            return moving.rearranged(x, sources, of_kept(each), is_real, x.shape[0])

        def spread(x: Any, each: Any) -> Any:
            sources = moving.starts_of(jnp.where(is_kept, each, 0))
            return moving.rearranged(x, sources, each, is_kept, x.shape[0])

        operands = [x if each is None else gathered(x, each) for x, each in taken]
        columns = {name: of_kept(each) for name, each in sizes.items()}
        results = self.on_all(count, columns, operands, [aval for aval, _ in given])
        return [spread(x, each) for x, (_, each) in zip(results, given, strict=True)]

    def staged(self, operands: Sequence[Any], avals: Sequence[Any], platform: str) -> Sequence[Any]:
        if not is_untouched():
            return self._packed(operands, avals, platform)
        stored = map(stored_form, operands)
        described = [stored_form(jax.ShapeDtypeStruct(a.shape, a.dtype)) for a in avals]
        given, returned = ([port.ragged for port in each] for each in (self.inputs, self.outputs))
        results = map_rows(self.program(platform), self.levels, given, returned, described)(*stored)
        return list(map(from_stored, results, (aval.dtype for aval in avals)))

    def _packed(self, operands: Sequence[Any], avals: Sequence[Any], platform: str) -> list[Any]:
        """Compiles the op now and calls the result, for an outer program that meets no pipeline."""
        with standing_alone():
            plain = [jax.core.ShapedArray(a.shape, a.dtype) for a in avals]
            trace = Trace(lambda *given: self(given, plain), plain_avals(operands), platform)
        lowered = trace.program.tiled_with(Options(platforms=(platform,))).lower()
        return call_module(Embedded(lowered.module), plain, operands)


def map_rows(
    row: Program,
    levels: Levels,
    inputs: Sequence[Axes],
    outputs: Sequence[Axes],
    results: Sequence[Any],
) -> Callable[..., Sequence[Any]]:
    """The op `systile.map_rows` for this row, as a function that JAX can trace."""
    prepared, symbols, top = row.prepared, sorted(levels[-1]), levels[-1]
    if prepared.unknown_extents:
        raise prepared.unknown_extents
    digest = hashlib.sha256(prepared.as_text().encode()).digest()
    work, ports = Workload(prepared.main), zip(prepared.signature.inputs, inputs, strict=True)
    sizes = {stored_shape(spec.shape, axes)[0] for spec, axes in ports if axes}
    return partial(
        jax.ffi.ffi_call(MAP_ROWS[1:], results),
        row=_bytecodes.get(digest, lambda: as_bytecode(prepared.module.operation)),
        symbols=" ".join(symbols),
        levels=json.dumps([[each[name] for name in symbols] for each in levels]),
        inputs=json.dumps(inputs),
        outputs=json.dumps(outputs),
        work=sum(work.at(top)) // max(sum(ex.evaluate(size, top) for size in sizes), 1),
        ops=work.ops,
    )


def sizes_of(size: ex.Extent, columns: Columns, rows: Any) -> Any:
    """An extent for each row."""
    return jnp.maximum(jnp.broadcast_to(jnp.int32(compute(size, columns, jnp)), (rows,)), 0)
