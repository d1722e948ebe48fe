"""The part of a function where it matters what the padding holds. In most, that is a small part."""

from jaxlib.mlir import ir

from systile_dialect.definitions import PASSIVE
from systile_dialect.definitions.table import DEFINITIONS, contract_of
from systile_dialect.lattice_type import lattice_of, touches_lattice
from systile_dialect.padding import Contract
from systile_dialect.traversal import CONTROL_FLOW, arrivals, definition, find_all


def relevant_contracts(function: ir.Operation) -> dict[ir.Operation, Contract]:
    """The contracts that have a need, and those whose facts may reach one, in the program's order.

    Whatever a loop or a branch passes on is taken to reach a need.
    """
    names = (name for name in DEFINITIONS.keys() - PASSIVE if not name.startswith("@"))
    ops = filter(touches_lattice, find_all(function, "stablehlo.custom_call", *names))
    found = {op: contract for op in ops if (contract := contract_of(op)).needs}
    if not found:
        return {}

    needed = [op.operands[need.operand] for op, each in found.items() for need in each.needs]
    flows = find_all(function, *CONTROL_FLOW)
    passed_on = [value for op in flows for values in arrivals(op) for value in values]
    pending, seen = needed + passed_on, set()
    for value in pending:
        if value in seen or not lattice_of(value):
            continue
        seen.add(value)
        op = definition(value)
        if op and op.name not in CONTROL_FLOW and (contract := contract_of(op)).leaves:
            found[op] = contract
            pending += op.operands
    in_order = find_all(function, *{op.name for op in found})
    return {op: found[op] for op in in_order if op in found}
