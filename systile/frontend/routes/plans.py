"""How one call is served: its bucket, and the way of its arrays into and out of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from systile.dynamic.buckets import Buckets
from systile.dynamic.cache import BuildCache
from systile.dynamic.ladder import Ladder
from systile.frontend.routes.explaining import as_unsupported
from systile.frontend.routes.traces import Results, Sizes, Subject
from systile.jax_internals import put_like
from systile.program import Program
from systile.runtime import Executable
from systile_dialect.dtypes import Array
from systile_dialect.errors import UnsupportedError
from systile_passes.pipeline import Options


class Bucket:
    """One bucket of a function: lowered, and compiled when a call first needs it."""

    def __init__(self, tiled: Program) -> None:
        lowered = tiled.lower()
        self.call, self.module = lowered.padded_call, lowered.module
        self.executable: Executable | UnsupportedError | None = None


class Building(NamedTuple):
    """How the buckets of a function are made, and where they are kept."""

    options: Options
    rungs: Mapping[str, Sequence[int]]
    """The user's ladder, for each symbol that has one."""
    cache: BuildCache[Bucket | UnsupportedError]


class Variant:
    """One `?` program of the function, with its buckets."""

    def __init__(
        self, program: Program, subject: Subject, building: Building, derived: Collection[str] = ()
    ) -> None:
        """The symbols in `derived` have no ladder: their room follows from the others' bucket."""
        self.program, self.options = program, building.options
        if program.prepared.unknown_extents:
            raise program.prepared.unknown_extents
        self.signature = program.prepared.signature
        self.keys_in = [i for i, aval in enumerate(subject.avals) if _is_key(aval.dtype)]
        # A symbol is gone if it has one size, or if a constraint defines it.
        rungs = {s: each for s, each in building.rungs.items() if s in self.signature.symbols}
        self.ladder = Ladder(program.prepared.main, rungs, derived)
        self.buckets = Buckets(self._build, building.cache)

    def _build(self, bucket: Sizes) -> Bucket:
        try:
            return Bucket(self.program.tiled_with(self.options, bucket))
        except Exception as error:
            raise as_unsupported(error) from None


def _is_key(dtype: Any) -> bool:
    return bool(jax.numpy.issubdtype(dtype, jax.dtypes.prng_key))


class Plan:
    """Everything that a call of one shape needs, worked out once."""

    def __init__(
        self,
        variant: Variant,
        results: Results,
        sizes: Sizes,
        bucket: Sizes,
        inputs: Sequence[Array] = (),
    ) -> None:
        """Raises UnsupportedError if the bucket cannot be tiled, which only trying shows."""
        self.variant, self.bucket, self._results = variant, bucket, results
        self.inputs = inputs
        """What the program takes after the call's own arguments."""
        self._call = variant.buckets[bucket].call
        self._fit = self._call.fit(sizes)
        self._keys_out = {i: dtype for i, (dtype, _) in enumerate(results.types) if _is_key(dtype)}

    def _stored(self, leaves: Sequence[Any]) -> list[Any]:
        arrays = [*leaves, *self.inputs]
        for index in self.variant.keys_in:
            arrays[index] = jax.random.key_data(arrays[index])
        return arrays

    def compile(self, leaves: Sequence[Any], donated: Sequence[int], options: Any) -> Executable:
        padded = self._call.shapes
        copied = {*padded, *self.variant.keys_in}
        executable = Executable(
            self.variant.buckets[self.bucket].module,
            weak=[is_weak for _, is_weak in self._results.types],
            donate_argnums=[index for index in donated if index not in copied],
            compiler_options=options,
        )
        arrays = self._stored(leaves)
        # In a warm-up the leaves are an example, which may have other sizes.
        for index, spec in enumerate(self.variant.signature.inputs):
            shape: Any = padded.get(index) or spec.shape
            if index in padded or shape != np.shape(arrays[index]):
                arrays[index] = _placed(np.zeros(shape, spec.dtype), arrays[index])
        executable.compile(*arrays, *self._fit.sizes)
        return executable

    def run(self, executable: Executable, leaves: Sequence[Any]) -> Any:
        arrays = self._stored(leaves)
        results = self._call(lambda each: executable(*each), arrays, self._fit, _placed, put_like)
        for index, dtype in self._keys_out.items():
            results[index] = jax.random.wrap_key_data(results[index], dtype=dtype)
        return self._results.tree.unflatten(results)


def _placed(padded: Any, original: Any) -> Any:
    """The call must run where the caller's array was committed to."""
    return (
        jax.device_put(padded, original.sharding)
        if getattr(original, "committed", False)
        else padded
    )
