"""Whether a reduction's init is harmless: backends fold it in more often for larger sizes."""

from collections.abc import Sequence

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo

from systile_dialect import builder
from systile_dialect.combiners import combiner_of
from systile_dialect.constants import is_constant, uniform_value
from systile_dialect.definitions import ELEMENTWISE
from systile_dialect.traversal import operations, walk
from systile_passes.base import run_passes
from systile_passes.tiling.tiler import Declined

# StableHLO's own evaluator aborts the process at an op that it does not know.
_UNKNOWN = {f"stablehlo.{name}" for name in ("exp2", "fma", "log2")}
_EVALUABLE = {name for name in ELEMENTWISE - _UNKNOWN if name.startswith(("stablehlo.", "chlo."))}
_EVALUABLE |= {f"stablehlo.{name}" for name in ("constant", "broadcast_in_dim", "bitcast_convert")}


def require_harmless_inits(block: ir.Block, source: ir.Value, inits: Sequence[ir.Value]) -> None:
    """Declines a reduction whose result may depend on how often its inits are folded in."""
    combiner = combiner_of(block, source)
    if not (combiner.ignores_repeats_of(inits[0]) if combiner else _is_idempotent(block, inits)):
        raise Declined("its init may not be neutral, and backends repeat it more for larger sizes")


def _is_idempotent(block: ir.Block, inits: Sequence[ir.Value]) -> bool:
    """Whether `combine(init, init)` is `init`. An associative body then ignores any repeat."""
    values = [uniform_value(init) for init in inits]
    ops = operations(block)
    inside = {*block.arguments, *(result for op in ops for result in op.results)}
    outside = dict.fromkeys(value for op in ops for value in op.operands if value not in inside)
    is_closed = all(map(is_constant, outside)) and all(value is not None for value in values)
    if not is_closed or any(op.name not in _EVALUABLE for op in ops[:-1]):
        return False
    module = ir.Module.create()
    truths = [ir.Type.parse("tensor<i1>")] * len(inits)
    main = func.FuncOp("main", ([], truths), ip=ir.InsertionPoint(module.body))
    with ir.InsertionPoint(main.add_entry_block()):
        starts = [
            builder.create("convert", argument.type, builder.constant(value))
            for argument, value in zip(block.arguments, values, strict=False)
        ]
        copies = {value: value.owner.clone().result for value in outside}
        combined = builder.copy_block(block, starts * 2)
        func.ReturnOp([builder.compare(a, "EQ", b) for a, b in zip(combined, starts, strict=True)])
    for op in walk(main):
        for index, value in enumerate(op.operands):
            op.operands[index] = copies.get(value, value)
    if any(op.name.startswith("chlo.") for op in ops):
        run_passes(module.operation, ["func.func(chlo-legalize-to-stablehlo)"])
    return all("true" in str(truth) for truth in stablehlo.eval_module(module, []))
