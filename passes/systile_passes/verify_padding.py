"""The static check that no padding reaches a result.

It trusts nothing that placed the masks: it reads the finished IR and the contracts alone.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce

from jaxlib.mlir import ir

from systile_dialect import verifier
from systile_dialect.definitions import PASSIVE
from systile_dialect.definitions.table import contract_of
from systile_dialect.lattice_type import lattice_of, touches_lattice
from systile_dialect.needs import relevant_contracts
from systile_dialect.ops import MaskOp, violation
from systile_dialect.padding import Contract, Facts, Need, common
from systile_dialect.proofs import is_at_most
from systile_dialect.reach import reaches
from systile_dialect.traversal import (
    CONTROL_FLOW,
    arrivals,
    destinations,
    find_all,
    functions,
    producer,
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
        for function in functions(module):
            for op in verifier.verify_function(function):
                _verify_form(op)
            contracts = relevant_contracts(function)
            facts = derive_facts(function, contracts)
            for op, contract in contracts.items():
                for need in contract.needs:
                    self._verify_need(op, need, facts.get(op.operands[need.operand], ()))

    def _verify_need(self, op: ir.Operation, need: Need, known: Facts) -> None:
        if not any(map(need.is_met_by, known)):
            held = ", ".join(map(str, known)) or "unknown"
            raise violation(op, "P1", f"needs {need}; but its padding is {held}")
        if self.explain:
            mask = producer(op.operands[need.operand], MaskOp.NAME)
            verdict, reason = ("no mask", "already gets") if mask is None else ("mask", "needs")
            remark(mask or op, f"{verdict}: '{op.name}' {reason} {need}")


def _verify_form(op: ir.Operation) -> None:
    """Checks what follows from an op's types and attributes alone."""
    if op.name in CONTROL_FLOW or not touches_lattice(op):
        return
    if contract_of(op).needs and op.name in PASSIVE:
        raise violation(op, "contract", "needs a fill, which an op of its kind may not")
    for taken, available in reaches(op):
        if not is_at_most(op, taken, available):
            message = f"takes {taken} elements along an axis that has {available} real ones"
            raise violation(op, "P2", message)


def _joins(op: ir.Operation) -> Iterator[tuple[ir.Value, list[ir.Value]]]:
    """Each value where control flow meets, with the values that may arrive there."""
    arriving = list(zip(*arrivals(op), strict=True))
    for values in destinations(op):
        yield from zip(values, map(list, arriving), strict=True)


def derive_facts(
    function: ir.Operation, contracts: Mapping[ir.Operation, Contract]
) -> dict[ir.Value, Facts]:
    """What these contracts, in order, say of the padding in a function.

    Every join starts from the first value to arrive, and the ops are swept until no join loses a
    fact.
    """
    flows = find_all(function, *CONTROL_FLOW) if contracts else []
    joins = {value: each for op in flows for value, each in _joins(op) if lattice_of(value)}
    facts: dict[ir.Value, Facts] = {}
    assumed: dict[ir.Value, Facts] = {}

    def of(value: ir.Value) -> Facts:
        if not joins or value not in joins:
            return facts.get(value, ())
        if value not in assumed:
            assumed[value] = of(joins[value][0])
        return assumed[value]

    while True:
        for op, contract in contracts.items():
            if contract.leaves:
                facts[op.results[0]] = contract.facts([*map(of, op.operands)])
        met = {value: reduce(common, map(of, each), of(value)) for value, each in joins.items()}
        if all(set(met[value]) == set(assumed[value]) for value in joins):
            return facts | assumed
        assumed = met
