"""How far the ops that cut windows read into an operand. Past its extents lies padding."""

from jaxlib.mlir import ir

from systile_dialect.definitions.table import DEFINITIONS
from systile_dialect.lattice_type import touches_lattice
from systile_dialect.signature import Requirement, ranges_of, requirements_of, set_requirements
from systile_dialect.traversal import find_all

REACHES = {name: each.reach for name, each in DEFINITIONS.items() if each.reach}


def require_reaches(function: ir.Operation) -> None:
    """Adds a requirement wherever the sizes decide whether an op stays within its operand.

    The host then refuses a call at which a slice of `?` elements would read padding.
    """
    ranges, known = ranges_of(function), requirements_of(function)
    stated = {requirement.non_negative: requirement for requirement in known}
    for op in filter(touches_lattice, find_all(function, *REACHES)):
        for taken, available in REACHES[op.name](op):
            room = available - taken
            if not isinstance(room, int) and not ranges.is_non_negative(room):
                message = f"'{op.name}' takes {{0}} elements along an axis that has {{1}}"
                stated.setdefault(room, Requirement(room, message, (taken, available)))
    if len(stated) > len(known):
        with function.context:
            set_requirements(function, stated.values())
