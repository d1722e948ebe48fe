"""Makes sure that tiling never costs a collective, or changes a sharding.

No sharded axis is padded. But where shardings conflict, the partitioner chooses which tensor to
move by their sizes, so padding along other axes can sway it. Shardy's own passes show a conflict.
"""

import warnings

from jaxlib.mlir import ir

from systile.bytecode import as_bytecode
from systile_dialect.context import new_context
from systile_dialect.meshes import PROPAGATION, SHARDING
from systile_dialect.traversal import find_all, main_function
from systile_passes.base import run_passes

_RESOLVE_CONFLICTS = "func.func(sdy-insert-explicit-reshards{enable-full-version=true})"


def unless_partitioned_worse(tiled: ir.Module, original: ir.Module) -> ir.Module:
    """The tiled module; or the original, with a warning, if the two may be partitioned unlike."""
    ours, theirs = map(_propagated, (tiled, original))
    if _shardings(ours) != _shardings(theirs):
        harm = "would change the sharding of an argument or result"
    elif _has_conflicts(theirs) or _has_conflicts(ours):
        harm = "could add a collective where its shardings conflict"
    else:
        return tiled
    name = tiled.operation.attributes["sym_name"].value
    warnings.warn(f"{name} runs untiled, because padding it {harm}", stacklevel=1)
    return original


def _propagated(module: ir.Module) -> ir.Module:
    copy = ir.Module.parse(as_bytecode(module.operation), new_context())
    run_passes(copy.operation, [PROPAGATION])
    return copy


def _shardings(module: ir.Module) -> list[list[str]]:
    """Those of `main`'s arguments and results. One that splits nothing counts as none."""
    attributes = main_function(module.operation).attributes
    found = []
    for side in ("arg_attrs", "res_attrs"):
        each = attributes.get(side, ())
        texts = (str(marks[SHARDING]) if SHARDING in marks else "" for marks in each)
        found.append([f"{place}: {text}" for place, text in enumerate(texts) if '"' in text])
    return found


def _has_conflicts(module: ir.Module) -> bool:
    """Whether some op needs an operand or a result moved, beyond the moves that the user wrote."""
    written = len(find_all(module.operation, "sdy.reshard"))
    run_passes(module.operation, [_RESOLVE_CONFLICTS])
    return len(find_all(module.operation, "sdy.reshard")) > written
