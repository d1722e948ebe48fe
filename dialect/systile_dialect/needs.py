"""The part of a function where it matters what the padding holds. In most, that is a small part."""

from jaxlib.mlir import ir

from systile_dialect.definitions import PASSIVE
from systile_dialect.definitions.table import DEFINITIONS, contract_of
from systile_dialect.lattice_type import lattice_of, touches_lattice
from systile_dialect.padding import Contract
from systile_dialect.traversal import CONTROL_FLOW, arrivals, find_all


def relevant_contracts(function: ir.Operation) -> dict[ir.Operation, Contract]:
    """The contracts that have a need, and those whose facts may reach one.

    Each comes after those whose facts it reads. Whatever a loop or a branch passes on is taken to
    reach a need.
    """
    names = (name for name in DEFINITIONS.keys() - PASSIVE if not name.startswith("@"))
    ops = filter(touches_lattice, find_all(function, "stablehlo.custom_call", *names))
    needy = {op: contract for op in ops if (contract := contract_of(op)).needs}
    if not needy:
        return {}
    needed = [op.operands[need.operand] for op, each in needy.items() for need in each.needs]
    flows = find_all(function, *CONTROL_FLOW)
    passed_on = [value for op in flows for values in arrivals(op) for value in values]
    return _contracts_behind(needed + passed_on) | needy


def _contracts_behind(values: list[ir.Value]) -> dict[ir.Operation, Contract]:
    """The contracts that carry facts to these values, each after those of its op's operands."""
    finished: dict[ir.Operation, Contract] = {}
    seen: set[ir.Value] = set()
    # Depth first, and without recursion: chains of ops can be long.
    pending: list[ir.Value | tuple[ir.Operation, Contract]] = list(values)
    while pending:
        top = pending.pop()
        if isinstance(top, tuple):
            finished[top[0]] = top[1]
        elif isinstance(top, ir.OpResult) and top not in seen and lattice_of(top):
            seen.add(top)
            op = top.owner.operation
            if op.name not in CONTROL_FLOW and (contract := contract_of(op)).leaves:
                pending += (op, contract), *op.operands
    return finished
