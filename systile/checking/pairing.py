"""Which ops a rewrite left alone, and where the regions that it changed end.

Locations and order play no part. A wrong guess here only makes a region larger than it need be.
"""

from __future__ import annotations

import zlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from jaxlib.mlir import ir

from systile.checking.running import Runner
from systile_dialect.constants import read_constant
from systile_dialect.lattice_type import known_extents
from systile_dialect.ops import REPADDING
from systile_dialect.traversal import (
    CONTROL_FLOW,
    TERMINATORS,
    before_any,
    body,
    defined_by,
    definition,
    function_name,
    functions,
    operations,
    terminator,
)

_CALLS = frozenset({"func.call", "stablehlo.composite"})
RUNS_OTHER_OPS = CONTROL_FLOW | _CALLS


class Pairing:
    """For the ops of `before`, the same op in `after`. An op with no twin is one that changed."""

    def __init__(self, before: Runner, after: Runner) -> None:
        self.twins: dict[ir.Operation, ir.Operation] = {}
        self._position = {op: position for position, op in enumerate(before.ops)}
        ops, others = computing_ops(before), computing_ops(after)
        self._forms = _forms(ops) | _forms(others)
        self._numbers: dict[ir.Value, Hashable] = {}
        """Values with one number are computed in the same way, in either program."""
        self._constants: set[Hashable] = set()
        """The numbers of the values that depend on no argument."""
        self._pair_forwards(ops, others)
        end, other_end = (terminator(body(each.program.main)) for each in (before, after))
        self.twins[end] = other_end
        self._pair_backwards()
        self.exits = {op: changed for op in self.twins if (changed := self._reads(op)) is not None}
        """The ops left alone that a change may reach first, with the operands that changed."""

    def region(self, reader: ir.Operation) -> list[ir.Operation]:
        """The ops whose rounding a rewrite of this op's operands may alter, in order.

        Those are the changed ops before it, and the op behind each changed operand, which what was
        put in may be fused with. If a constant changed, that is the reader itself.
        """
        changed = [reader.operands[index] for index in self.exits.get(reader, ())]
        found = {reader} if self._constants.intersection(map(self._number, changed)) else set()
        pending = [(value, value in changed) for value in reader.operands]
        while pending:
            value, has_changed = pending.pop()
            source = _producer(value)
            if source is None or (source in self.twins and not has_changed):
                continue
            if (op := value.owner.operation) not in found:
                found.add(op)
                if op not in self.twins and op.name not in RUNS_OTHER_OPS:
                    pending += [(operand, False) for operand in op.operands]
        return sorted(found, key=self._position.__getitem__)

    def _pair_forwards(self, ops: Sequence[ir.Operation], others: Sequence[ir.Operation]) -> None:
        """Pairs ops with the same operands, or failing that, with one operand in common."""
        alike: dict[Hashable, list[ir.Operation]] = defaultdict(list)
        sharing: dict[Hashable, list[ir.Operation]] = defaultdict(list)
        constants = self._constants
        numbers: dict[Hashable, int] = {}

        def key_of(op: ir.Operation) -> tuple[Hashable, ...]:
            return self._forms[op], *map(self._number, op.operands)

        for op in ops:
            form, *operands = key = key_of(op)
            number = numbers.setdefault(key, len(numbers))
            self._number_values(op, number)
            alike[number].append(op)
            if constants.issuperset(operands):
                constants.update(map(self._number, op.results))
            for index, operand in enumerate(operands):
                if operand not in constants:  # Every layer of a model shares those.
                    sharing[form, index, operand].append(op)
        for other in others:
            form, *operands = key = key_of(other)
            if key not in numbers:
                near = (op for each in enumerate(operands) for op in sharing[form, *each])
                votes = Counter(op for op in near if op not in self.twins)
                key = key_of(votes.most_common(1)[0][0]) if votes else key
            number = numbers.setdefault(key, len(numbers))
            self._number_values(other, number)
            for op in alike[number]:
                self.twins.setdefault(op, other)

    def _pair_backwards(self) -> None:
        """Pairs like ops that feed twins, which finds what directly follows a change."""
        pending: list[tuple[ir.Value, ir.Value]] = []
        for op, twin in self.twins.items():
            pending += zip(op.operands, twin.operands, strict=True)
        taken = set(self.twins.values())
        while pending:
            op, other = map(_producer, pending.pop())
            if op is None or other is None or op in self.twins or other in taken:
                continue
            if self._forms[op] == self._forms[other]:
                self.twins[op] = other
                taken.add(other)
                self._numbers.update(zip(other.results, map(self._number, op.results), strict=True))
                pending += zip(op.operands, other.operands, strict=True)

    def _number(self, value: ir.Value) -> Hashable:
        """A key that two values share if they are computed in the same way."""
        value = before_any(REPADDING, value)
        if value not in self._numbers:
            self._numbers[value] = function_name(value.owner.owner), value.arg_number
        return self._numbers[value]

    def _number_values(self, op: ir.Operation, number: int) -> None:
        for index, value in enumerate(defined_by(op)):
            self._numbers[value] = number, index

    def _reads(self, op: ir.Operation) -> tuple[int, ...] | None:
        """The operands that differ from its twin's. None if the two must give the same."""
        pairs = enumerate(zip(op.operands, self.twins[op].operands, strict=True))
        changed = tuple(i for i, (a, b) in pairs if self._number(a) != self._number(b))
        return changed if changed or len(op.regions) or op.name in _CALLS else None


def _producer(value: ir.Value) -> ir.Operation | None:
    """The op that computes the real elements of a value."""
    return definition(before_any(REPADDING, value))


def computing_ops(runner: Runner) -> list[ir.Operation]:
    """The ops that a watcher sees, in order, but for those that change only padding."""

    def within(parent: ir.Operation) -> Iterable[ir.Operation]:
        for region in parent.regions:
            for op in operations(region.blocks[0]):
                if op.name not in TERMINATORS | REPADDING:
                    yield op
                if op.name in CONTROL_FLOW:
                    yield from within(op)

    return [op for each in functions(runner.program.module.operation) for op in within(each)]


def _forms(ops: Sequence[ir.Operation]) -> dict[ir.Operation, Hashable]:
    """All that tells ops apart but their operands and bodies. Padding and marks do not count."""
    forms: dict[ir.Operation, Hashable] = {}
    seen: Counter[str] = Counter()
    for op in ops:
        types = [_logical(value.type) for value in (*op.operands, *op.results)]
        details: list[Hashable]
        if op.name == "stablehlo.constant":
            details = [_digest(op)]
        else:
            details = [(key, str(op.attributes[key])) for key in op.attributes if "." not in key]
        if op.name in CONTROL_FLOW:  # Two loops may well start from the same values.
            seen[op.name] += 1
            details.append(seen[op.name])
        forms[op] = op.name, *types, *details
    return forms


def _logical(type_: ir.Type) -> Hashable:
    if not isinstance(type_, ir.RankedTensorType):
        return str(type_)
    return known_extents(type_), str(type_.element_type)


def _digest(constant: ir.Operation) -> int:
    """A checksum of a constant's value. Of a splat, it reads only one element."""
    value = read_constant(constant)
    stored = value if any(value.strides) else value.squeeze().flat[:1]
    return zlib.crc32(np.ascontiguousarray(stored).view(np.uint8))
