"""MLIR contexts that accept the systile dialect."""

import sys
from functools import cache
from types import ModuleType

from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import chlo, mhlo, sdy, stablehlo

from systile_dialect.jaxlib_internals import register_upstream_dialects


@cache
def _registry() -> ir.DialectRegistry:
    stablehlo.register_stablehlo_passes()
    # Until an import of this name succeeds, the bindings try it again at each systile op they meet.
    bindings = "jaxlib.mlir.dialects.systile"
    sys.modules.setdefault(bindings, ModuleType(bindings))
    registry = ir.DialectRegistry()
    register_upstream_dialects(registry)
    return registry


def new_context() -> ir.Context:
    """A fresh context. Constants live as long as their context, so programs do not share one."""
    context = ir.Context(load_on_create_dialects=[])
    context.append_dialect_registry(_registry())
    for register in (
        stablehlo.register_dialect,
        chlo.register_dialect,
        mhlo.register_mhlo_dialect,
        sdy.register_dialect,
    ):
        register(context)
    context.get_dialect_descriptor("func")
    # jaxlib has no IRDL, so the systile ops are unregistered and verified from Python.
    context.allow_unregistered_dialects = True
    # Python passes hold the GIL; worker threads would only wait for it.
    context.enable_multithreading(False)
    # The bindings cannot load the quant dialect, but a pass that needs it does.
    empty = ir.Module.create(ir.Location.unknown(context))
    loader = "builtin.module(vhlo-legalize-to-stablehlo)"
    passmanager.PassManager.parse(loader, context).run(empty.operation)
    return context
