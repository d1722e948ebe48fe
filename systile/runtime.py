"""Runs a static StableHLO module through PJRT.

The module becomes the body of a `jax.jit` function, so that placement, dispatch, donation and the
persistent compilation cache are JAX's own, on TPU, GPU and CPU alike.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import chain, repeat
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

from systile.bytecode import as_bytecode
from systile.devices import require_one_device
from systile.lowering_scopes import untouched
from systile_dialect import builder
from systile_dialect.errors import UnsupportedError
from systile_dialect.signature import Signature
from systile_dialect.traversal import main_function

_WIDE = frozenset(map(np.dtype, ("float64", "int64", "uint64", "complex128")))
_ENTRY_ONLY = ("tf.aliasing_output", "jax.buffer_donor")


class Executable:
    """Compiles on first use, or on `compile`."""

    def __init__(self, module: ir.Module, *, weak: Sequence[bool] = (), **jit_options: Any) -> None:
        require_one_device(module.operation)
        signature = Signature.of(main_function(module.operation))
        self.compiles = 0
        self.bytecode = as_bytecode(module.operation)
        self.results = [
            jax.core.ShapedArray(spec.shape, spec.dtype, weak_type=is_weak)
            for spec, is_weak in zip(signature.outputs, chain(weak, repeat(False)), strict=False)
        ]
        specs = (*signature.inputs, *signature.outputs)
        self.is_wide = any(spec.dtype in _WIDE for spec in specs)

        def main(*arrays: Any) -> Any:
            return _call.bind(*arrays, executable=self)

        self._jitted = jax.jit(main, **jit_options)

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


def _lower(ctx: Any, *operands: ir.Value, executable: Executable) -> Any:
    executable.compiles += 1
    module = ir.Module.parse(executable.bytecode)
    main = main_function(module.operation)
    each = builder.argument_attributes(main)
    builder.set_argument_attributes(
        main, [{k: d[k] for k in d if k not in _ENTRY_ONLY} for d in each]
    )
    results = main.attributes["function_type"].value.results
    host = ctx.module_context
    name = mlir.merge_mlir_modules(host.module, "program", module, dst_symtab=host.symbol_table)
    return func.CallOp(results, ir.FlatSymbolRefAttr.get(name), list(operands)).results


_call = Primitive("systile_program")
_call.multiple_results = True
_call.def_abstract_eval(lambda *_, executable: executable.results)
mlir.register_lowering(_call, _lower, cacheable=False)


def to_device(array: Any) -> Any:
    """A result as users get it. JAX would narrow a 64-bit array, unless x64 is on."""
    if array.dtype in _WIDE and not jax.config.jax_enable_x64:
        return np.asarray(array)
    return array if isinstance(array, jax.Array) else jax.device_put(array)
