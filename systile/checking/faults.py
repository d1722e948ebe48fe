"""Programs with one op or one mask made wrong, for measuring how much a check catches."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxlib.mlir import ir

from systile.checking.rounding import holds_floats
from systile.checking.running import editable
from systile.program import Program
from systile_dialect import builder
from systile_dialect.attributes import named
from systile_dialect.constants import scalar_attribute
from systile_dialect.lattice_type import dtype_of
from systile_dialect.locations import SourceLine, user_line
from systile_dialect.ops import MaskOp
from systile_dialect.traversal import find_all, walk
from systile_passes.base import Pass

_SIBLINGS = {
    "stablehlo.add": "subtract",
    "stablehlo.subtract": "add",
    "stablehlo.multiply": "add",
    "stablehlo.divide": "multiply",
    "stablehlo.maximum": "minimum",
    "stablehlo.minimum": "maximum",
    "stablehlo.and": "or",
    "stablehlo.or": "and",
    "stablehlo.xor": "or",
    "stablehlo.tanh": "sine",
    "stablehlo.exponential": "exponential_minus_one",
    "stablehlo.log": "log_plus_one",
    "stablehlo.rsqrt": "sqrt",
    "stablehlo.sqrt": "abs",
    "stablehlo.round_nearest_even": "floor",
    "chlo.square": "abs",
}
_ORDERED = named("subtract divide power compare select concatenate")
_NUDGE = 1 + 1 / 16


def _drop(op: ir.Operation) -> None:
    builder.replace(op, [next(x for x in op.operands if x.type == op.result.type)])


def _swap(op: ir.Operation) -> None:
    count = len(op.operands)
    op.operands[count - 2], op.operands[count - 1] = op.operands[count - 1], op.operands[count - 2]


def _alter(op: ir.Operation) -> None:
    """Another op in its place, or else its result a sixteenth larger."""
    if op.name in _SIBLINGS:
        marks = builder.attributes_of(op)
        builder.replace(
            op, [builder.create(_SIBLINGS[op.name], op.result.type, *op.operands, **marks)]
        )
        return
    result = op.clone().operation.result
    factor = builder.constant(np.array(_NUDGE, dtype_of(result)), result.type)
    builder.replace(op, [builder.create("multiply", result.type, result, factor)])


FAULTS: dict[str, Callable[[ir.Operation], None]] = {"drop": _drop, "swap": _swap, "alter": _alter}


def faults_of(op: ir.Operation) -> list[str]:
    """The names of the faults that can be applied to an op and leave the program valid."""
    if len(op.results) != 1 or not getattr(op.result.type, "has_static_shape", False):
        return []
    types = [value.type for value in op.operands]
    fitting = {
        "drop": op.result.type in types,
        "swap": op.name in _ORDERED and len(types) > 1 and types[-1] == types[-2],
        "alter": op.name in _SIBLINGS or holds_floats(op.result),
    }
    return [fault for fault, fits in fitting.items() if fits]


@dataclass(frozen=True)
class SpoilOp(Pass):
    """Applies a fault to the op of this name that has `number` others before it."""

    op: str = ""
    number: int = 0
    fault: str = "drop"

    def run_on_function(self, function: ir.Operation) -> None:
        self.spoil([op for op in walk(function) if op.name == self.op][self.number])

    def spoil(self, op: ir.Operation) -> None:
        with op.context, op.location, ir.InsertionPoint(op):
            FAULTS[self.fault](op)


class Mutant(NamedTuple):
    fault: str
    where: SourceLine | None
    program: Program


def _spoil_fill(mask: ir.Operation) -> None:
    fill = MaskOp(mask).fill
    mask.attributes["fill"] = scalar_attribute(np.array(fill == 0).astype(fill.dtype)[()])


def mutants(tiled: Program) -> Iterator[Mutant]:
    """The program with each mask in turn removed, and with a wrong fill."""
    for number, mask in enumerate(find_all(tiled.main, MaskOp.NAME)):
        for fault, spoil in {"removed": _drop, "wrong fill": _spoil_fill}.items():
            copy = editable(tiled)
            with mask.context, mask.location:
                spoil(find_all(copy.main, MaskOp.NAME)[number])
            yield Mutant(fault, user_line(mask.location), copy)
