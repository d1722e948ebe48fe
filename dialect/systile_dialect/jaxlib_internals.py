"""Every private name of jaxlib's MLIR bindings that systile uses."""

from collections.abc import Callable, Iterable, Sequence

from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _jax_mlir_ext
from jaxlib.mlir._mlir_libs._mlir import rewrite


def register_upstream_dialects(registry: ir.DialectRegistry) -> None:
    """Adds `func`, `arith` and the other dialects of MLIR's own that jaxlib is built with."""
    _jax_mlir_ext.register_dialects(registry)


def inline_body(callee: ir.Operation, operands: Sequence[ir.Value]) -> list[ir.Value]:
    """Copies a function's ops to the insertion point, and gives what it returns."""
    return list(_jax_mlir_ext.inlined_func_call(callee, list(operands)))


def visit_named(op: ir.Operation, names: Iterable[str], visit: Callable[..., None]) -> None:
    """Calls `visit(inner, rewriter)` for each nested op with one of these names, in post-order.

    MLIR's driver of rewrite patterns tests the names natively. A walk would call Python for every
    op, which takes thirty times as long where few match.
    """
    patterns = rewrite.RewritePatternSet(op.context)
    for name in names:
        patterns.add(name, visit)
    rewrite.walk_and_apply_patterns(op, patterns.freeze())
