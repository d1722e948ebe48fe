"""A StableHLO program at any stage: as written, tiled or lowered."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxlib.mlir import ir

from systile.arguments import as_arrays, cut_to, pad_to, real_shape
from systile_dialect.attributes import text
from systile_dialect.dtypes import Array
from systile_dialect.errors import InputError, UnsupportedError
from systile_dialect.lattice_type import is_dynamic
from systile_dialect.signature import REQUIRES, Signature
from systile_dialect.target import Target
from systile_dialect.targets import get_target, target_names
from systile_dialect.traversal import body, main_function, terminator
from systile_passes import pipeline
from systile_passes.base import Pass, run_passes
from systile_passes.infer_extents import InferExtents
from systile_passes.normalise import Normalise, is_quantised
from systile_passes.tile_tensors import COVERAGE, TARGET, VERSION

if TYPE_CHECKING:
    from systile.dynamic.ladder import Buckets
    from systile.interpreter import Interpreter
    from systile.runtime import Executable


class Program:
    """An immutable module whose entry function is `main`."""

    def __init__(
        self, module: ir.Module, *, target: Target | None = None, source: Program | None = None
    ) -> None:
        self.module = module
        marks = module.operation.attributes
        named = marks[TARGET].value if TARGET in marks else None
        self.target = target or (get_target(named) if named in target_names() else None)
        """What it was tiled for."""
        self.source = source
        """The stage before. Of a tiled program, that is the one that `systile.origin` numbers."""
        self.meaning: Program | None = None
        """Of a call's `?` module, the exact trace, which takes the first of its arguments."""

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(map(str, each)) for each in (self.signature.inputs, self.signature.outputs)
        )
        return f"<Program ({inputs}) -> ({outputs}){f' for {self.target}' if self.target else ''}>"

    @property
    def main(self) -> ir.Operation:
        return main_function(self.module.operation)

    @cached_property
    def signature(self) -> Signature:
        return Signature.of(self.main)

    @property
    def is_tiled(self) -> bool:
        return VERSION in self.module.operation.attributes

    @cached_property
    def is_dynamic(self) -> bool:
        block = body(self.main)
        return any(map(is_dynamic, (*block.arguments, *terminator(block).operands)))

    @property
    def coverage(self) -> float:
        """The share of the original tensor ops that are computed on padded values."""
        if not self.is_tiled:
            return 0.0
        covered, counted = self.module.operation.attributes[COVERAGE]
        return float(covered / counted) if counted else 1.0

    def as_text(self, *, locations: bool = False) -> str:
        return str(self.module.operation.get_asm(enable_debug_info=locations))

    # Stages

    def transformed(self, passes: Iterable[Pass | str]) -> ir.Module:
        """A copy of the module after these passes."""
        original = self.module.operation
        copy = ir.Module.create(original.location)
        for name in original.attributes:
            copy.operation.attributes[name] = original.attributes[name]
        for op in self.module.body.operations:
            op.operation.clone(ip=ir.InsertionPoint(copy.body))
        run_passes(copy.operation, passes)
        return copy

    @cached_property
    def prepared(self) -> Program:
        """The same program, inlined and with its extents inferred: what tiling starts from."""
        if self.is_tiled:
            return self
        prepared = Program(self.transformed([Normalise()]), source=self)
        # If this fails it stays a valid `?` module. Tiling meets the same error, and reports it.
        with suppress(UnsupportedError):
            if self.is_dynamic:
                run_passes(prepared.module.operation, [InferExtents()])
        prepared.prepared = prepared
        return prepared

    def tile(
        self,
        target: str | Target | None = None,
        *,
        strict: bool = False,
        buckets: Buckets | None = None,
    ) -> Program:
        """The program in tile-lattice form. With no target, it is padded only where that pays.

        `strict` makes an error of any op that cannot be computed on padded values. A module with
        `?` dimensions is tiled once for each of its `buckets`, as sizes call for them.
        """
        geometry = None if target is None else get_target(target)
        if self.is_tiled:
            raise InputError(f"the program is already tiled, for {self.target or 'its buckets'}")
        if self.is_dynamic:
            from systile.dynamic.program import Bucketed, Family

            return Bucketed(Family(self, geometry, strict, buckets))
        if buckets is not None:
            raise InputError("buckets need a program with `?` dimensions, but this one is static")
        platform = None if geometry else _default_platform()
        passes = pipeline.tiling_passes(geometry, strict=strict, origins=True, platform=platform)
        return Program(self.prepared.transformed(passes), target=geometry, source=self.prepared)

    def lower(self) -> Program:
        """The program in plain StableHLO: pad, slice, select and layout annotations."""
        return self._lowered if self.is_tiled else self

    @cached_property
    def _lowered(self) -> Program:
        return Lowered(self)

    def for_arguments(self, *arrays: Any) -> Program:
        """The program that serves these arguments: of a tiled `?` module, their bucket's."""
        return self

    # Running

    def run(self, *arrays: Any) -> list[Any]:
        """Runs through PJRT, on JAX's default device."""
        from systile.runtime import to_device

        if self.is_tiled:
            return self._lowered.run(*arrays)
        if self.is_dynamic:
            return self._bucketed.run(*arrays)
        return list(map(to_device, self.call_with(lambda each: self._executable(*each), arrays)))

    def interpret(self, *arrays: Any) -> list[Array]:
        """Runs in the reference interpreter, with every product on the simulator."""
        return self.call_with(self._interpreter.run, arrays)

    def call_with(
        self, run: Callable[[list[Any]], list[Any]], arguments: Sequence[Any]
    ) -> list[Any]:
        """Checks the arguments, and gives them to `run` as the module itself takes them."""
        arrays = as_arrays(self.signature, arguments)
        self._checked_signature.bind(arrays)
        return run(arrays)

    @cached_property
    def _checked_signature(self) -> Signature:
        # Conditions on a bare `?` have a meaning only once its extent is inferred.
        is_bare = not self.signature.symbols and REQUIRES in self.main.attributes
        return (self.prepared if is_bare else self).signature

    @cached_property
    def _bucketed(self) -> Program:
        return self.tile()

    @cached_property
    def _executable(self) -> Executable:
        from systile.runtime import Executable

        # XLA has no quantised types.
        return Executable((self.prepared if is_quantised(self.module.operation) else self).module)

    @cached_property
    def _interpreter(self) -> Interpreter:
        from systile.interpreter import Interpreter
        from systile.simulator.array import SystolicArray

        array = SystolicArray.for_target(self.target) if self.target else None
        return Interpreter(self.module, array=array)


def _default_platform() -> str:
    import jax

    return jax.default_backend()


class Lowered(Program):
    """A tiled program in plain StableHLO. It takes and gives the same arrays as before.

    With symbols, the module itself takes them padded to the bucket, followed by the sizes.
    """

    def __init__(self, tiled: Program, platform: str | None = None) -> None:
        # What was read from a file has not been through the pipeline's own verifier.
        checks = [] if tiled.source else pipeline.verifying_passes()
        is_targeted = text(tiled.module.operation, TARGET) != "none"
        lowering = pipeline.lowering_passes(
            [platform or _default_platform()],
            tuned=not is_targeted,
            dynamic=bool(tiled.signature.symbols),
        )
        module = tiled.transformed([*checks, *lowering])
        super().__init__(module, target=tiled.target, source=tiled.source)
        self.signature = tiled.signature
        self._coverage = tiled.coverage

    @cached_property
    def padded(self) -> Signature:
        return Signature.of(self.main)

    @property
    def coverage(self) -> float:
        return self._coverage

    def call_with(
        self, run: Callable[[list[Any]], list[Any]], arguments: Sequence[Any]
    ) -> list[Any]:
        if not self.signature.symbols:
            return super().call_with(run, arguments)
        arrays = as_arrays(self.signature, arguments)
        sizes = self.signature.bind(arrays)
        pairs = zip(arrays, self.padded.inputs, strict=False)
        padded = [pad_to(array, real_shape(spec, {})) for array, spec in pairs]
        results = run([*padded, *(np.int32(sizes[name]) for name in self.signature.symbols)])
        shapes = (real_shape(spec, sizes) for spec in self.signature.outputs)
        return [
            x if x.shape == shape else cut_to(x, shape)
            for x, shape in zip(results, shapes, strict=True)
        ]
