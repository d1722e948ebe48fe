"""Tiled programs with one mask broken, for showing that the checks can fail."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxlib.mlir import ir

from systile.checking.running import editable
from systile.program import Program
from systile_dialect import builder
from systile_dialect.constants import scalar_attribute
from systile_dialect.locations import SourceLine, user_line
from systile_dialect.ops import MaskOp
from systile_dialect.traversal import find_all


class Mutant(NamedTuple):
    fault: str
    where: SourceLine | None
    program: Program


def masks_of(program: Program) -> list[ir.Operation]:
    return find_all(program.main, MaskOp.NAME)


def _remove(mask: ir.Operation) -> None:
    builder.replace(mask, list(mask.operands))


def _spoil_fill(mask: ir.Operation) -> None:
    fill = MaskOp(mask).fill
    mask.attributes["fill"] = scalar_attribute(np.array(fill == 0).astype(fill.dtype)[()])


FAULTS: dict[str, Callable[[ir.Operation], None]] = {"removed": _remove, "wrong fill": _spoil_fill}


def mutants(tiled: Program) -> Iterator[Mutant]:
    """Each fault in each mask, one at a time."""
    for number, mask in enumerate(masks_of(tiled)):
        for fault, spoil in FAULTS.items():
            copy = editable(tiled)
            with mask.context, mask.location:
                spoil(masks_of(copy)[number])
            yield Mutant(fault, user_line(mask.location), copy)
