"""Callbacks into Python. They take their operands whole, and the host cuts out what is real."""

from jaxlib.mlir import ir

from systile_dialect.custom_calls import own_operands
from systile_dialect.definitions.untiled import CALLBACK
from systile_dialect.lattice_type import dtype_of, extents_of, is_dynamic, logical_type
from systile_passes.logical import Values
from systile_passes.tiling.tiler import Tiler, tiling_rule
from systile_passes.tiling.whole.storage import filled, restated, trimmed


@tiling_rule(CALLBACK)
def _callback(t: Tiler, op: ir.Operation) -> Values:
    operands = [filled(t, value) for value in own_operands(op)]
    if not any(map(is_dynamic, op.results)):
        for index, operand in enumerate(operands):
            op.operands[index] = operand.value
        return list(op.results)

    def static_type(result: ir.Value) -> ir.Type:
        if not is_dynamic(result):
            return result.type
        return logical_type(map(t.bound, extents_of(result)), dtype_of(result))

    types = list(map(static_type, op.results))
    pairs = zip(restated(op, types, operands), op.results, strict=True)
    return [trimmed(t, new, old) if is_dynamic(old) else new.value for new, old in pairs]
