"""Derivatives and batches of a function that runs on padded arrays.

The function is transformed first, and padded afterwards: the derivative of padded code would meet
`0 * NaN`. So a call is one primitive, whose rules bind it again with the transformed function.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from systile.jax_internals import varying_alike, varying_like
from systile_dialect.extent import Extent, Extents, compute

Flat = Callable[..., Sequence[Any]]
_ON_SIZES = SimpleNamespace(minimum=jax.core.min_dim, maximum=jax.core.max_dim)


class Port(NamedTuple):
    """An argument or a result, as the function itself sees it."""

    extents: Extents
    dtype: Any
    ragged: tuple[int, ...] | None = None
    """Its ragged axes, if each row of a batch has its own. Any other result is summed over rows."""

    @property
    def is_mapped(self) -> bool:
        return self.ragged is not None


class Derivable(ABC):
    """A function on flat lists of arrays, and a way to run it on padded ones."""

    context = 0
    """How many operands come before the function's own, such as sizes. They have no gradient."""

    def __init__(self, function: Flat, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        self.function, self.inputs, self.outputs = function, tuple(inputs), tuple(outputs)
        self._derived: dict[Hashable, Any] = {}

    @abstractmethod
    def remade(self, function: Flat, inputs: Sequence[Port], outputs: Sequence[Port]) -> Self:
        """Another function, which is run in the same way."""

    @abstractmethod
    def staged(self, operands: Sequence[Any], avals: Sequence[Any], platform: str) -> Sequence[Any]:
        """Runs under `jit`. `avals` are those of the results."""

    @abstractmethod
    def eagerly(self, operands: Sequence[Any], avals: Sequence[Any]) -> Sequence[Any]:
        """Runs on values."""

    def batch_extent(self, size: int) -> Extent:
        """The extent of an axis that `jax.vmap` adds."""
        return size

    def with_own_contexts(
        self, operands: Sequence[Any], is_batched: Sequence[bool], avals: Sequence[Any]
    ) -> Sequence[Any]:
        """Runs a batch, along the first axis of operands and results, whose contexts differ."""

        def one(mapped: list[Any]) -> Sequence[Any]:
            return self(_merged(is_batched, mapped, _others(is_batched, operands)), avals)

        found: Sequence[Any] = jax.lax.map(one, _chosen(is_batched, operands))
        return found

    def __call__(self, operands: Sequence[Any], avals: Sequence[Any]) -> list[Any]:
        """Runs under any transformation."""
        return list(_call.bind(*varying_alike(*operands), callee=self, avals=tuple(avals)))

    def __repr__(self) -> str:
        return type(self).__name__

    def _derive(self, key: Hashable, f: Flat, ins: Sequence[Port], outs: Sequence[Port]) -> Self:
        if key not in self._derived:
            self._derived[key] = self.remade(f, ins, outs)
        derived: Self = self._derived[key]
        return derived

    def tangent(self, moves: tuple[bool, ...]) -> Self:
        """The function that maps the arguments and their tangents to the results' tangents.

        `moves` says which arguments have a tangent. Only inexact results get one.
        """
        function, inexact = self.function, list(map(_is_inexact, self.outputs))

        def tangent(*operands: Any) -> Sequence[Any]:
            primals, tangents = operands[: len(moves)], list(operands[len(moves) :])

            def of_moving(*moving: Any) -> list[Any]:
                return _chosen(inexact, function(*_merged(moves, moving, _others(moves, primals))))

            found: Sequence[Any] = jax.jvp(of_moving, _chosen(moves, primals), tangents)[1]
            return found

        inputs = *self.inputs, *_chosen(moves, self.inputs)
        return self._derive(("tangent", moves), tangent, inputs, _chosen(inexact, self.outputs))

    def transposed(self, linear: tuple[bool, ...], given: tuple[bool, ...]) -> Self:
        """The transpose of the function in its `linear` arguments.

        It takes the other arguments, and then the cotangents of the `given` results.
        """
        function, wanted = self.function, _chosen(linear, self.inputs)
        known = _others(linear, self.inputs)
        inputs = *known, *_chosen(given, self.outputs)

        def transposed(*operands: Any) -> Sequence[Any]:
            def of_linear(*values: Any) -> list[Any]:
                return _chosen(given, function(*_merged(linear, values, operands[: len(known)])))

            described = _described(wanted, inputs, operands)
            return list(jax.linear_transpose(of_linear, *described)(list(operands[len(known) :])))

        return self._derive(("transposed", linear, given), transposed, inputs, wanted)

    def batched(self, is_batched: tuple[bool, ...], size: int) -> Self:
        """With one more axis, at the front of these arguments and of every result."""
        extent = self.batch_extent(size)
        batched = jax.vmap(self.function, in_axes=tuple(0 if b else None for b in is_batched))

        def longer(port: Port, has_axis: bool = True) -> Port:
            ragged = port.ragged and tuple(axis + 1 for axis in port.ragged)
            return Port((extent, *port.extents), port.dtype, ragged) if has_axis else port

        ports = list(map(longer, self.inputs, is_batched)), list(map(longer, self.outputs))
        return self._derive(("batched", is_batched, extent), batched, *ports)


def _is_inexact(port: Port) -> bool:
    return bool(jnp.issubdtype(port.dtype, jnp.inexact))


def _chosen(flags: Sequence[bool], values: Sequence[Any]) -> list[Any]:
    return [value for flag, value in zip(flags, values, strict=True) if flag]


def _others(flags: Sequence[bool], values: Sequence[Any]) -> list[Any]:
    return _chosen([not flag for flag in flags], values)


def _merged(flags: Sequence[bool], chosen: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """Undoes a split by `_chosen` and `_others`."""
    sources = iter(others), iter(chosen)
    return [next(sources[flag]) for flag in flags]


def _described(wanted: Sequence[Port], ports: Sequence[Port], values: Sequence[Any]) -> list[Any]:
    """The shapes of the wanted ports, in a call where the others have these values."""
    pairs = zip(ports, values, strict=True)
    sizes = {e: n for port, x in pairs for e, n in zip(port.extents, jnp.shape(x), strict=True)}
    named = {str(extent): size for extent, size in sizes.items()}

    def size(extent: Extent) -> Any:
        return sizes[extent] if extent in sizes else compute(extent, named, _ON_SIZES)

    return [jax.ShapeDtypeStruct(tuple(map(size, port.extents)), port.dtype) for port in wanted]


def _jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, callee: Derivable, avals: Sequence[Any]
) -> tuple[list[Any], list[Any]]:
    results, own = callee(primals, avals), tangents[callee.context :]
    moves = tuple(type(tangent) is not ad.Zero for tangent in own)
    inexact = [any(moves) and _is_inexact(port) for port in callee.outputs]
    zeros = [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in _others(inexact, results)]
    if not any(inexact):
        return results, zeros
    moved = callee.tangent(moves)([*primals, *_chosen(moves, own)], _chosen(inexact, avals))
    return results, _merged(inexact, moved, zeros)


def _transpose(
    cotangents: Sequence[Any], *operands: Any, callee: Derivable, avals: Sequence[Any]
) -> list[Any]:
    linear = tuple(map(ad.is_undefined_primal, operands))
    given = tuple(type(cotangent) is not ad.Zero for cotangent in cotangents)
    if not any(given):
        return [None] * len(operands)
    transposed = callee.transposed(linear[callee.context :], given)
    known = [*_others(linear, operands), *_chosen(given, cotangents)]
    found = transposed(known, [each.aval for each in _chosen(linear, operands)])
    return _merged(linear, found, [None] * len(operands))


def _batch(
    operands: Sequence[Any], axes: Sequence[int | None], *, callee: Derivable, avals: Sequence[Any]
) -> tuple[Sequence[Any], list[int]]:
    is_batched, count = tuple(axis is not None for axis in axes), callee.context
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)

    def moved(places: Sequence[int]) -> list[Any]:
        each = zip(operands, axes, places, strict=True)
        return [x if axis is None else jnp.moveaxis(x, axis, place) for x, axis, place in each]

    if any(is_batched[:count]):
        return callee.with_own_contexts(moved([0] * len(axes)), is_batched, avals), [0] * len(avals)
    # The first axis of a mapped operand is that of the rows.
    before, after = ([int(p.is_mapped) for p in each] for each in (callee.inputs, callee.outputs))
    longer = [
        jax.core.ShapedArray((*a.shape[:axis], size, *a.shape[axis:]), a.dtype, a.weak_type)
        for a, axis in zip(avals, after, strict=True)
    ]
    return callee.batched(is_batched[count:], size)(moved([0] * count + before), longer), after


def _lower(ctx: Any, *operands: Any, callee: Derivable, avals: Sequence[Any]) -> Any:
    def staged(*given: Any) -> Sequence[Any]:
        each = {
            platform: lambda *xs, platform=platform: list(callee.staged(xs, avals, platform))
            for platform in ctx.platforms or ctx.module_context.platforms
        }
        if len(each) == 1:
            return each.popitem()[1](*given)
        found: Sequence[Any] = jax.lax.platform_dependent(*given, **each)
        return found

    return mlir.lower_fun(staged)(ctx, *operands)


_call = Primitive("systile_call")
_call.multiple_results = True
_call.def_impl(lambda *operands, callee, avals: callee.eagerly(operands, avals))
_call.def_abstract_eval(lambda *given, callee, avals: [varying_like(a, given) for a in avals])
mlir.register_lowering(_call, _lower, cacheable=False)
ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transpose
batching.primitive_batchers[_call] = _batch
