"""Cancels and merges conversions between forms of one value."""

from dataclasses import dataclass

from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.lattice_type import lattice_of
from systile_dialect.ops import ORIGIN, ExtentOp, PackOp, RelayoutOp, UnpackOp
from systile_dialect.traversal import find_all, is_used
from systile_passes.base import Pass

_CONVERSIONS = frozenset({PackOp.NAME, UnpackOp.NAME, RelayoutOp.NAME})
_FREE_TO_DROP = _CONVERSIONS | {ExtentOp.NAME, "stablehlo.constant"}

# By whether the source and the result are lattices.
_CONVERSION = {(False, True): PackOp, (True, False): UnpackOp, (True, True): RelayoutOp}


@dataclass(frozen=True)
class FoldRelayouts(Pass):
    """Turns each chain of pack, unpack and relayout into one op or none, and drops unused ones.

        %u = "systile.unpack"(%x)
        %p = "systile.pack"(%u)
        %y = stablehlo.negate %p

    becomes

        %y = stablehlo.negate %x
    """

    NAME = "systile-fold-relayouts"

    def run_on_function(self, function: ir.Operation) -> None:
        made: dict[tuple[ir.Value, ir.Type, ir.Block], ir.Value] = {}
        for op in find_all(function, *_CONVERSIONS):
            source = op.operands[0]
            if isinstance(source, ir.OpResult) and source.owner.name in _CONVERSIONS:
                source = source.owner.operands[0]
            key = source, op.result.type, op.block
            if source.type == op.result.type:
                builder.replace(op, [source])
            elif key in made:
                builder.replace(op, [made[key]])
            elif source == op.operands[0]:
                made[key] = op.result
            else:
                kind = _CONVERSION[bool(lattice_of(source)), bool(lattice_of(op.result))]
                with ir.InsertionPoint(op), op.location:
                    made[key] = builder.create(kind.NAME, op.result.type, source)
                if ORIGIN in op.attributes:
                    made[key].owner.attributes[ORIGIN] = op.attributes[ORIGIN]
                builder.replace(op, [made[key]])
        for op in reversed(find_all(function, *_FREE_TO_DROP)):
            if not is_used(op.result):
                op.erase()
