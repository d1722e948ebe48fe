"""Runs a static StableHLO module through PJRT.

The module becomes the body of a `jax.jit` function, so that placement, dispatch, donation and the
persistent compilation cache are JAX's own, on TPU, GPU and CPU alike.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

from systile.bytecode import as_bytecode
from systile.callbacks import Switchboard
from systile.devices import require_one_device
from systile.lowering_scopes import untouched
from systile_dialect import builder, dtypes
from systile_dialect.errors import UnsupportedError
from systile_dialect.signature import Signature
from systile_dialect.traversal import main_function
from systile_passes.pipeline import BACKENDS

_ENTRY_ONLY = ("tf.aliasing_output", "jax.buffer_donor")


class Embedded:
    """A static module as a function that JAX can trace, on arrays whose keys are unwrapped."""

    def __init__(self, module: ir.Module, switchboard: Switchboard | None = None) -> None:
        """The `switchboard` serves its callbacks, if it has any."""
        self.switchboard = switchboard
        self.effects = switchboard.effects if switchboard else frozenset()
        self.signature = Signature.of(main_function(module.operation))
        self.bytecode = as_bytecode(module.operation)
        self.lowerings = 0

    def __call__(self, *arrays: Any, like: Sequence[Any] = ()) -> list[Any]:
        """Calls the module. The first results take the weak types and shardings of `like`."""
        avals = [jax.core.ShapedArray(spec.shape, spec.dtype) for spec in self.signature.outputs]
        for index, aval in enumerate(like):
            if aval.dtype == avals[index].dtype:
                avals[index] = aval.update(shape=avals[index].shape)
        return list(_call.bind(*arrays, module=self, avals=tuple(avals)))


class Executable:
    """A module of one device. It compiles on first use, or on `compile`."""

    def __init__(self, module: ir.Module) -> None:
        require_one_device(module.operation)
        self._embedded = embedded = Embedded(module)
        specs = (*embedded.signature.inputs, *embedded.signature.outputs)
        self.is_wide = any(spec.dtype in dtypes.WIDE for spec in specs)

        def main(*arrays: Any) -> Any:
            return embedded(*arrays)

        self._jitted = jax.jit(main)

    def compile(self, *arguments: Any) -> None:
        with untouched(), self._widths():
            self._jitted.lower(*arguments).compile()

    def __call__(self, *arrays: Any) -> list[Any]:
        try:
            with untouched(), self._widths():
                return list(self._jitted(*arrays))
        except jax.errors.JaxRuntimeError as error:
            reason = str(error).partition("\n")[0]
            raise UnsupportedError(f"XLA cannot run this program: {reason}") from error

    def _widths(self) -> Any:
        return jax.enable_x64(True) if self.is_wide else nullcontext()


def _lower(ctx: Any, *operands: ir.Value, module: Embedded, avals: Sequence[Any]) -> Any:
    module.lowerings += 1
    parsed = ir.Module.parse(module.bytecode)
    for platform in BACKENDS.keys() & ctx.module_context.platforms:
        BACKENDS[platform].before_running(parsed.operation)
    main = main_function(parsed.operation)
    each = builder.argument_attributes(main)
    builder.set_argument_attributes(
        main, [{k: d[k] for k in d if k not in _ENTRY_ONLY} for d in each]
    )
    results = main.attributes["function_type"].value.results
    host = ctx.module_context
    if module.switchboard:
        module.switchboard.connect(parsed.operation, host)
        ctx.set_tokens_out(ctx.tokens_in)  # Tokens order whole runs, and this call is one run.
    name = mlir.merge_mlir_modules(host.module, "program", parsed, dst_symtab=host.symbol_table)
    return func.CallOp(results, ir.FlatSymbolRefAttr.get(name), list(operands)).results


_call = Primitive("systile_program")
_call.multiple_results = True
_call.def_effectful_abstract_eval(lambda *_, module, avals: (avals, module.effects))
mlir.register_lowering(_call, _lower, cacheable=False)


def to_device(array: Any) -> Any:
    """A result as a JAX array. A 64-bit one stays in NumPy if x64 is off: JAX would narrow it."""
    if array.dtype in dtypes.WIDE and not jax.config.jax_enable_x64:
        return np.asarray(array)
    return array if isinstance(array, jax.Array) else jax.device_put(array)
