"""`systile.masked`: a function on padded arrays, whose real sizes may be traced."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from systile.frontend.routes import libraries
from systile.frontend.routes.calls import Dynamic, Invocation
from systile.frontend.routes.deriving import Port
from systile.frontend.routes.explaining import located
from systile.frontend.routes.launching import call_module
from systile.frontend.routes.sizes import Specs
from systile.frontend.routes.traces import Sizes
from systile.frontend.traced_sizes import moving
from systile.frontend.traced_sizes.bodies import Bodies, Body, Rejection, plain_avals
from systile.frontend.traced_sizes.callees import BodyCall, by_cases, spoiled
from systile.frontend.traced_sizes.closures import Captured, with_closure
from systile.frontend.traced_sizes.rows_call import RowsCall, levels_up_to, sizes_of, stored_size
from systile.frontend.traced_sizes.shelves import shelf_of
from systile.jax_internals import is_top_level, trace_settings, varying_alike
from systile.loading.stages import from_stored, stored_form
from systile.runtime import Embedded
from systile_dialect import extent as ex
from systile_dialect.errors import InputError, UnsupportedError
from systile_dialect.extent import compute, format_sizes
from systile_dialect.signature import ranges_within, upper_bound
from systile_passes.logical import changed
from systile_passes.pipeline import Options


def masked(f: Callable[..., Any], dynamic: Any) -> Callable[..., Any]:
    """The function for padded arrays. It takes their real sizes too, as in `sizes={"n": n}`.

    It gives what `f` would for the real parts, padded with zeros. The sizes may be traced, so it
    works inside `jit`, `scan`, `vmap`, `grad` and `shard_map`. `dynamic` is as in `systile.jit`.
    """
    specs, shelf = Dynamic(f, dynamic), shelf_of(f)
    closures: dict[Hashable, Captured] = {}

    @functools.wraps(f, updated=())
    def on_padded(*args: Any, sizes: Mapping[str, Any], **kwargs: Any) -> Any:
        call = Invocation.of(args, kwargs)
        avals, each = plain_avals(call.leaves), tuple(call.specs(specs))

        function = call.flat_function(libraries.only_reading(shelf.weakly))
        key = "masked", trace_settings(), call.tree, avals, each
        # As under `jax.jit`, a second call outside any transformation is not traced again.
        closure = (is_top_level() and closures.get(key)) or Captured.of(function, avals)
        if is_top_level():
            closures[key] = closure
        leaves, count = [*call.leaves, *closure.values], len(avals)

        def build() -> _Masked:
            def hoisted(*given: Any) -> Any:
                return with_closure(function, given[count:], given[:count])

            described = Specs(
                [*each, *[None] * len(closure.values)], (), call.without_arrays().name
            )
            with closure.installed():
                return _Masked(hoisted, plain_avals(leaves), described)

        try:
            ready: _Masked = shelf.get((key, closure.fingerprint), build)
        except UnsupportedError as reason:
            raise located(reason, f, "systile.masked cannot serve this function: ") from None
        ready.require_valid(sizes)
        given = {name: jnp.asarray(size, jnp.int32) for name, size in sizes.items()}
        return (ready.jitted if is_top_level() else ready.run)(given, leaves)

    return on_padded


class _Masked:
    """The function for one kind of padded arguments."""

    def __init__(self, function: Callable[..., Any], avals: Sequence[Any], specs: Specs) -> None:
        _, self._tops = specs.solve(avals)
        if not self._tops:
            raise InputError("no argument of this call has a dynamic axis")
        self._bodies = bodies = Bodies(function, avals, specs, self._tops)
        bodies.require_no_python()
        ranges = ranges_within((), self._tops)
        shapes = (tuple(upper_bound(e, ranges) for e in each) for each in bodies.outputs)
        self._avals = [a.update(shape=s) for a, s in zip(bodies.results.types, shapes, strict=True)]
        served = (case for case in bodies.cases if isinstance(case, Body))
        self._callees = {id(body): _PaddedBody(body, self._tops) for body in served}
        self.jitted = jax.jit(self.run)

    def require_valid(self, sizes: Mapping[str, Any]) -> None:
        """Checks all that is known of the sizes before the program runs."""
        if not isinstance(sizes, Mapping) or sizes.keys() != self._tops.keys():
            raise InputError(
                f"sizes must give the size of {' and '.join(self._tops)}, and no other"
            )
        known = {}
        for name, size in sizes.items():
            if np.shape(size) or not jnp.issubdtype(jax.typeof(size).dtype, jnp.integer):
                raise InputError(f"the size of {name} must be one integer, not {jax.typeof(size)}")
            if not isinstance(size, jax.core.Tracer):
                known[name] = int(size)
                if not 0 <= known[name] <= self._tops[name]:
                    raise InputError(f"{name} is {size}, but must be from 0 to {self._tops[name]}")
        if len(known) == len(sizes) and isinstance(case := self._bodies.case_at(known), Rejection):
            raise InputError(f"the function does not take {format_sizes(known)}: {case.error}")

    def run(self, sizes: Mapping[str, Any], leaves: Sequence[Any]) -> Any:
        fits = jnp.stack([(sizes[s] >= 0) & (sizes[s] <= top) for s, top in self._tops.items()])

        def run_body(body: Body, is_taken: Any) -> list[Any]:
            operands = [is_taken, *(sizes[name] for name in sorted(self._tops)), *leaves]
            return self._callees[id(body)](operands, self._avals)

        results, is_served = by_cases(self._bodies.cases, sizes, self._tops, fits.all(), run_body)
        return self._bodies.results.tree.unflatten([spoiled(x, is_served) for x in results])


class _PaddedBody(BodyCall):
    """One body of the function, run on padded arrays.

    Its first operands are whether to run, and each size. If it does not run, its results are zeros.
    """

    def __init__(self, body: Body, tops: Sizes) -> None:
        super().__init__(body, *body.ports)
        self.tops = dict(sorted(tops.items()))
        self.context = 1 + len(tops)

    def with_own_contexts(
        self, operands: Sequence[Any], is_batched: Sequence[bool], avals: Sequence[Any]
    ) -> Sequence[Any]:
        """Runs a batch whose rows have sizes of their own, by packing it as a ragged batch."""
        rows = next(
            x.shape[0] for x, has_rows in zip(operands, is_batched, strict=True) if has_rows
        )

        def for_each(index: int) -> Any:
            x = operands[index]
            return x if is_batched[index] else jax.lax.broadcast(x, [rows])

        is_taken = for_each(0)
        tops = enumerate(self.tops.items(), 1)
        sizes = {name: jnp.clip(for_each(index), 0, top) for index, (name, top) in tops}

        def lengths(port: Port) -> list[Any]:
            return [sizes_of(port.extents[axis], sizes, rows) for axis in port.ragged or ()]

        def stored_sizes(port: Port) -> Any:
            return sizes_of(stored_size(port), sizes, rows)

        inputs, taken = [], []
        for index, port in enumerate(map(_on_rows, self.inputs), self.context):
            if port.ragged or is_batched[index]:
                x = for_each(index)
                own = changed(port.extents, {a: x.shape[a + 1] for a in port.ragged or ()})
                storage = moving.packed(resized(x, [rows, *own]), port.ragged or (), lengths(port))
                taken.append((storage, stored_sizes(port)))
            else:
                port = port._replace(ragged=None)
                taken.append((resized(operands[index], port.extents), None))
            inputs.append(port)
        outputs = list(map(_on_rows, self.outputs))
        if (key := ("rows", *inputs)) not in self._derived:
            on_rows = RowsCall(self.body, inputs, outputs, levels_up_to(self.tops, {}))
            self._derived[key] = on_rows.remade(self.function, inputs, outputs)
        callee = self._derived[key]
        stored = callee.result_avals([x for x, _ in taken], rows, avals)
        given = list(zip(stored, map(stored_sizes, outputs), strict=True))
        found = callee.on_some(is_taken, sizes, taken, given)
        results = []
        for x, port, aval in zip(found, outputs, avals, strict=True):
            axes = port.ragged or ()
            padded = moving.padded(x, axes, lengths(port), [aval.shape[a] for a in axes])
            results.append(resized(padded, (rows, *aval.shape)))
        return results

    def staged(self, operands: Sequence[Any], avals: Sequence[Any], platform: str) -> Sequence[Any]:
        sizes = dict(zip(self.tops, operands[1 : self.context], strict=True))
        program, options = self.program(platform), Options(platforms=(platform,))
        if bucket := {name: self.tops[name] for name in program.prepared.signature.symbols}:
            program = program.tiled_with(options, bucket).lower()
        module = Embedded(program.module)

        def run(*arrays: Any) -> Sequence[Any]:
            pairs = zip(arrays, module.signature.inputs, strict=False)
            given = [resized(x, spec.shape[: x.ndim]) for x, spec in pairs]
            found = program.padded_call.on_padded(partial(call_module, module, avals), given, sizes)
            each = zip(found, avals, self.outputs, strict=True)
            cleared = (_cleared(resized(x, a.shape), port.extents, sizes) for x, a, port in each)
            return varying_alike(operands[0], *cleared)[1:]

        def skip(*arrays: Any) -> Sequence[Any]:
            zeros = (jax.lax.full(aval.shape, 0, aval.dtype) for aval in avals)
            return varying_alike(operands[0], *zeros)[1:]

        found: list[Any] = jax.lax.cond(operands[0], run, skip, *operands[self.context :])
        return found


def _on_rows(port: Port) -> Port:
    return port._replace(ragged=tuple(ex.dynamic_axes(port.extents)))


def resized(array: Any, shape: Sequence[Any]) -> Any:
    """The start of a traced array, followed by zeros."""
    if array.shape == tuple(shape):
        return array
    data = stored_form(array)
    amounts = [(0, new - old, 0) for old, new in zip(array.shape, shape, strict=True)]
    amounts += [(0, 0, 0)] * (data.ndim - array.ndim)
    return from_stored(jax.lax.pad(data, jnp.zeros((), data.dtype), amounts), array.dtype)


def _cleared(array: Any, extents: ex.Extents, sizes: Mapping[str, Any]) -> Any:
    """With zeros in its padding."""
    for axis in ex.dynamic_axes(extents):
        places = jax.lax.broadcasted_iota("int32", array.shape, axis)
        is_real = places < compute(extents[axis], sizes, jnp)
        array = jax.lax.select(is_real, array, jax.lax.full_like(array, 0))
    return array
