"""Finds the ops that only feed a product, and how a strip of its result runs back through them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from jaxlib.mlir import ir

from systile_dialect.collecting import reachable
from systile_dialect.constants import is_constant
from systile_dialect.traversal import definition, operations, users
from systile_passes.sparsity.axes import (
    DOT,
    REDUCE,
    SUMS,
    axis_links,
    can_cut,
    followed,
    links_of,
    shape_of,
)
from systile_passes.sparsity.known import Known

Role: TypeAlias = Literal["row", "column"]
"""A strip is some rows. In it, only the live columns are computed, and then summed over."""
Roles: TypeAlias = dict[int, Role]

_MOST_OPS = 200


class Cut(NamedTuple):
    """A value that each strip needs. For a sum that is cut, `roles` has the summed axis too."""

    value: ir.Value
    roles: Roles

    def axis(self, role: Role) -> int | None:
        return next((axis for axis, each in self.roles.items() if each == role), None)


def gather_cone(
    product: ir.Operation, side: int, known: Known, tile: int
) -> dict[ir.Value, ir.Operation] | None:
    """The ops that lead to one operand, back to and including other products, by their results."""
    cone = {product.result: product}
    pending = [(value, index == side) for index, value in enumerate(product.operands)]
    while pending:
        value, is_wanted = pending.pop()
        op = definition(value)
        if op is None or value in cone or is_constant(value):
            continue
        if known.is_fixed(value) or (is_wanted and _joins_cone(op, product, tile)):
            cone[value] = op
            pending += ((operand, op.name != DOT) for operand in op.operands)
            if len(cone) > _MOST_OPS:
                return None
    return cone


def _joins_cone(op: ir.Operation, product: ir.Operation, tile: int) -> bool:
    if (links := links_of(op)) is None:
        return False
    shape = shape_of(op.result)
    long_axes = {axis: size for axis, size in enumerate(shape) if size > tile}
    # What stands outside a loop stays there.
    return can_cut(op, links, long_axes) and (op.block == product.block or not shape)


@dataclass
class Region:
    """Ops that can be computed strip by strip. Of what they yield, only `outputs` are kept."""

    cone: dict[ir.Value, ir.Operation]
    known: Known
    columns: int
    outputs: list[Cut] = field(default_factory=list)
    visits: list[Cut] = field(default_factory=list)
    sums: dict[ir.Value, Cut] = field(default_factory=dict)
    can_be_cut: bool = True

    @property
    def inputs(self) -> list[ir.Value]:
        operands = (value for op in self.cone.values() for value in op.operands)
        return list(dict.fromkeys(value for value in operands if value not in self.cone))

    @property
    def first_output(self) -> ir.Operation:
        ops = [output.value.owner.operation for output in self.outputs]
        return next(op for op in ops if not any(other.is_before_in_block(op) for other in ops))

    def add_output(self, output: Cut) -> None:
        self.cone[output.value] = output.value.owner.operation
        self.outputs.append(output)
        self.sums[output.value] = output
        self._visit(output)

    def adopt_other_readers(self) -> None:
        """Makes outputs of other sums over the same columns, lest they keep dense values alive."""
        for visit in [each for each in self.visits if self._is_sheet(each)]:
            for reader, index, between in self._readers(visit.value):
                link = axis_links(reader)[index]
                roles = {a: visit.roles[b] for a, b in link.items() if b in visit.roles}
                output = Cut(reader.result, roles)
                row, column = output.axis("row"), output.axis("column")
                if row is not None and column is not None and column < 0 <= row:
                    self._adopt(output, between)

    def escaping(self) -> set[ir.Value]:
        """The values of the cone that other ops still need in their dense form."""
        inner = self.cone.keys() - {output.value for output in self.outputs}
        read_outside = (value for value in inner if not all(map(self._holds, users(value))))
        return set(reachable(read_outside, lambda value: inner & set(self.cone[value].operands)))

    def in_order(self) -> list[ir.Operation]:
        """Each op after those that it reads."""
        ordered: dict[ir.Value, ir.Operation] = {}

        def place(value: ir.Value) -> None:
            if value in self.cone and value not in ordered:
                for operand in self.cone[value].operands:
                    place(operand)
                ordered[value] = self.cone[value]

        for output in self.outputs:
            place(output.value)
        return list(ordered.values())

    def _holds(self, op: ir.Operation) -> bool:
        return len(op.results) == 1 and op.result in self.cone

    def _is_sheet(self, visit: Cut) -> bool:
        both = sum(axis >= 0 for axis in visit.roles) == 2
        return both and visit.value in self.cone and not self.known.is_fixed(visit.value)

    def _readers(self, value: ir.Value) -> Iterator[tuple[ir.Operation, int, list[ir.Operation]]]:
        for use in value.uses:
            reader = use.owner.operation
            if self._holds(reader) or reader.block != self.first_output.block:
                continue
            if reader.name in SUMS and links_of(reader):
                yield reader, use.operand_number, []
            elif reader.name == "stablehlo.convert" and links_of(reader):
                for beyond, index, between in self._readers(reader.result):
                    yield beyond, index, [reader, *between]

    def _adopt(self, output: Cut, between: list[ir.Operation]) -> None:
        """Adds an output, if one place follows every input and precedes every output's readers."""
        reader, first = output.value.owner.operation, self.first_output
        first = reader if reader.is_before_in_block(first) else first
        onwards = (op for op in operations(first.block) if not op.is_before_in_block(first))
        later = {v for op in onwards for v in op.results} - {op.result for op in between}
        inputs = {*self.inputs, *(v for v in reader.operands if v not in self.cone)}
        if not inputs & later:
            self.cone.update((op.result, op) for op in between)
            self.add_output(output)

    def _visit(self, visit: Cut) -> None:
        value, op = visit.value, self.cone.get(visit.value)
        links = op and links_of(op)
        if op and links and op.name == REDUCE and list(visit.roles.values()) == ["row"]:
            shape = shape_of(op.operands[0])
            summed = [a for a, b in links[0].items() if a < 0 and shape[b] == self.columns]
            if summed:
                visit = Cut(value, {**visit.roles, summed[-1]: "column"})
                self.can_be_cut &= self.sums.setdefault(value, visit) == visit
        if visit in self.visits:
            return
        self.visits.append(visit)
        if op and links and can_cut(op, links, visit.roles):
            for operand, link in zip(op.operands, links, strict=True):
                self._visit(Cut(operand, followed(link, visit.roles)))
        elif op and self.known.of(value) is None:
            self.can_be_cut = False
