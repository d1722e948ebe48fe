"""Every private name of jaxlib's MLIR bindings that systile uses."""

from collections.abc import Sequence

from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _jax_mlir_ext


def register_upstream_dialects(registry: ir.DialectRegistry) -> None:
    """Adds `func`, `arith` and the other dialects of MLIR's own that jaxlib is built with."""
    _jax_mlir_ext.register_dialects(registry)


def inline_body(callee: ir.Operation, operands: Sequence[ir.Value]) -> list[ir.Value]:
    """Copies a function's ops to the insertion point, and gives what it returns."""
    return list(_jax_mlir_ext.inlined_func_call(callee, list(operands)))
