"""The static check that no padding reaches a result.

It trusts nothing that placed the masks: it reads the finished IR and the contracts alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from jaxlib.mlir import ir

from systile_dialect import verifier
from systile_dialect.definitions.table import contract_of
from systile_dialect.lattice_type import lattice_of, touches_lattice
from systile_dialect.ops import MaskOp, violation
from systile_dialect.padding import Contract, Facts, Need, common
from systile_dialect.proofs import is_at_most
from systile_dialect.reach import REACHES
from systile_dialect.traversal import (
    CONTROL_FLOW,
    arrivals,
    destinations,
    find_all,
    functions,
    producer,
    walk,
)
from systile_passes.base import Pass, remark


@dataclass(frozen=True)
class VerifyPadding(Pass):
    """Verifies the dialect, derives what each value's padding holds, and rejects any unmet need.

    (P1) Each need of an op's contract is met by what is known of its operand.
    (P2) A slice or a gather takes no more elements along an axis than are real.

    With `explain`, a remark says why each mask is there, and why each other need has none.
    """

    NAME = "systile-verify-padding"

    explain: bool = False

    def run(self, module: ir.Operation) -> None:
        verifier.verify(module)
        for function in functions(module):
            _verify_reaches(function)
            for op, need, known in needs_with_facts(function):
                wanted = f"operand {need.operand} to be padded with {need.fill}: {need.why}"
                if not any(map(need.is_met_by, known)):
                    held = ", ".join(map(str, known)) or "unknown"
                    raise violation(op, "P1", f"needs {wanted}; but its padding is {held}")
                if self.explain:
                    mask = producer(op.operands[need.operand], MaskOp.NAME)
                    verdict = "no mask" if mask is None else "mask"
                    reason = "already gets" if mask is None else "needs"
                    remark(mask or op, f"{verdict}: '{op.name}' {reason} {wanted}")


def _verify_reaches(function: ir.Operation) -> None:
    for op in filter(touches_lattice, find_all(function, *REACHES)):
        for taken, available in REACHES[op.name](op):
            if not is_at_most(op, taken, available):
                message = f"takes {taken} elements along an axis that has {available} real ones"
                raise violation(op, "P2", message)


def _joins(op: ir.Operation) -> Iterator[tuple[ir.Value, list[ir.Value]]]:
    """Each value where control flow meets, with the values that may arrive there."""
    arriving = list(zip(*arrivals(op), strict=True))
    for values in destinations(op):
        yield from zip(values, map(list, arriving), strict=True)


def derive_facts(
    function: ir.Operation,
) -> tuple[dict[ir.Value, Facts], dict[ir.Operation, Contract]]:
    """What the padding of each value holds, and the contract of each op on lattices.

    Every join starts from the first value to arrive, and the function is swept until no join
    loses a fact.
    """
    contracts: dict[ir.Operation, Contract] = {}
    joins: dict[ir.Value, list[ir.Value]] = {}
    for op in walk(function):
        if op.name in CONTROL_FLOW:
            joins.update((value, each) for value, each in _joins(op) if lattice_of(value))
        elif touches_lattice(op):
            contracts[op] = contract_of(op)
    sources = [(op.results[0], list(op.operands), c) for op, c in contracts.items() if c.leaves]
    facts: dict[ir.Value, Facts] = {}
    assumed: dict[ir.Value, Facts] = {}

    def of(value: ir.Value) -> Facts:
        if not joins or value not in joins:
            return facts.get(value, ())
        if value not in assumed:
            assumed[value] = of(joins[value][0])
        return assumed[value]

    while True:
        for result, operands, contract in sources:
            facts[result] = contract.facts([*map(of, operands)])
        met = {value: reduce(common, map(of, each), of(value)) for value, each in joins.items()}
        if all(set(met[value]) == set(assumed[value]) for value in joins):
            return facts | assumed, contracts
        assumed = met


def needs_with_facts(function: ir.Operation) -> Iterator[tuple[ir.Operation, Need, Facts]]:
    facts, contracts = derive_facts(function)
    for op, contract in contracts.items():
        for need in contract.needs:
            yield op, need, facts.get(op.operands[need.operand], ())
