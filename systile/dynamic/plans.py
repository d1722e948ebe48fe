"""How one call is served: its bucket, and the way of its arrays into and out of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from systile.arguments import cut_to, pad_to, real_shape
from systile.dynamic.explaining import as_unsupported
from systile.dynamic.ladder import Ladder
from systile.dynamic.program import require_extents, tile_for
from systile.dynamic.traces import Results, Sizes, Subject
from systile.jax_internals import put_like
from systile.program import Lowered, Program
from systile.runtime import Executable
from systile_dialect.dtypes import Array
from systile_dialect.errors import UnsupportedError
from systile_dialect.lattice_type import is_static
from systile_dialect.signature import Signature, bucket_shapes
from systile_dialect.target import Target


class Options(NamedTuple):
    """What the user asked of each bucket."""

    target: Target | None
    strict: bool
    rungs: Mapping[str, Sequence[int]]
    """The user's ladder, for each symbol that has one."""


class Variant:
    """One `?` program of the function, with its buckets."""

    def __init__(
        self, program: Program, subject: Subject, options: Options, derived: Collection[str] = ()
    ) -> None:
        """The symbols in `derived` have no ladder: their room follows from the others' bucket."""
        self.program, self.options, self._platform = program, options, subject.platform
        self.prepared = program.prepared
        require_extents(self.prepared)
        self.signature = self.prepared.signature
        self.keys_in = [i for i, aval in enumerate(subject.avals) if _is_key(aval.dtype)]
        # A symbol is gone if it has one size, or if a constraint defines it.
        rungs = {s: each for s, each in options.rungs.items() if s in self.signature.symbols}
        self.ladder = Ladder(self.prepared.main, rungs, derived)
        self._signatures: dict[Any, Signature | UnsupportedError] = {}
        """For each bucket that was tried: that of its tiled program, or why it has none."""
        self._awaiting_compile: dict[Any, Program] = {}

    def plan(
        self, results: Results, sizes: Sizes, bucket: Sizes, inputs: Sequence[Array] = ()
    ) -> Plan:
        """Raises UnsupportedError if the bucket cannot be tiled, which only trying shows."""
        if (key := tuple(bucket.items())) not in self._signatures:
            try:
                lowered = self._awaiting_compile[key] = self.lowered(bucket)
                self._signatures[key] = lowered.signature
            except Exception as error:
                self._signatures[key] = as_unsupported(error)
        if isinstance(signature := self._signatures[key], UnsupportedError):
            raise signature
        signature.require(sizes)
        return Plan(self, signature, results, sizes, bucket, inputs)

    def lowered(self, bucket: Sizes) -> Program:
        if ready := self._awaiting_compile.pop(tuple(bucket.items()), None):
            return ready
        tiled = tile_for(self.prepared, self.options.target, self.options.strict, bucket)
        return Lowered(tiled, self._platform)


def _is_key(dtype: Any) -> bool:
    return bool(jax.numpy.issubdtype(dtype, jax.dtypes.prng_key))


class Plan:
    """Everything that a call of one shape needs, worked out once."""

    def __init__(
        self,
        variant: Variant,
        signature: Signature,
        results: Results,
        sizes: Sizes,
        bucket: Sizes,
        inputs: Sequence[Array],
    ) -> None:
        self.variant, self.sizes, self.bucket, self._results = variant, sizes, bucket, results
        self.inputs = inputs
        """What the program takes after the call's own arguments."""
        self.key = variant, *bucket.items()
        self._padded = bucket_shapes(signature, bucket)
        self._added: list[Any] = [*inputs, *(np.int32(sizes[name]) for name in signature.symbols)]
        outputs = enumerate(signature.outputs)
        self._cut = {i: real_shape(spec, sizes) for i, spec in outputs if not is_static(spec.shape)}
        self._keys_out = {i: dtype for i, (dtype, _) in enumerate(results.types) if _is_key(dtype)}

    def _stored(self, leaves: Sequence[Any]) -> list[Any]:
        arrays = [*leaves, *self._added]
        for index in self.variant.keys_in:
            arrays[index] = jax.random.key_data(arrays[index])
        return arrays

    def compile(self, leaves: Sequence[Any], donated: Sequence[int], options: Any) -> Executable:
        copied = {*self._padded, *self.variant.keys_in}
        executable = Executable(
            self.variant.lowered(self.bucket).module,
            weak=[is_weak for _, is_weak in self._results.types],
            donate_argnums=[index for index in donated if index not in copied],
            compiler_options=options,
        )
        arrays = self._stored(leaves)
        # In a warm-up the leaves are an example, which may have other sizes.
        for index, spec in enumerate(self.variant.signature.inputs):
            shape = self._padded.get(index) or real_shape(spec, {})
            if index in self._padded or shape != np.shape(arrays[index]):
                arrays[index] = _placed(np.zeros(shape, spec.dtype), arrays[index])
        executable.compile(*arrays)
        return executable

    def run(self, executable: Executable, leaves: Sequence[Any]) -> Any:
        arrays = self._stored(leaves)
        for index, shape in self._padded.items():
            arrays[index] = _placed(np.asarray(pad_to(arrays[index], shape)), arrays[index])
        results = executable(*arrays)
        for index, shape in self._cut.items():
            if results[index].shape != shape:
                results[index] = put_like(cut_to(results[index], shape), results[index])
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
