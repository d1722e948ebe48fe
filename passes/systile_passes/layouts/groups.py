"""The one walk: it groups the values that must share a layout, and lists the ops between groups."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from jaxlib.mlir import ir

from systile_dialect.attributes import kind_of
from systile_dialect.axis_map import AxisMap, Labels
from systile_dialect.definitions import ELEMENTWISE
from systile_dialect.definitions.table import DEFINITIONS, Kind, axes_of
from systile_dialect.dtypes import DType
from systile_dialect.extent import Extents
from systile_dialect.forms import form_of
from systile_dialect.lattice_type import decode
from systile_dialect.products import PRODUCTS
from systile_dialect.traversal import (
    PASSING_ON,
    TERMINATORS,
    body,
    destinations,
    terminator,
    walk,
)
from systile_passes.layouts.partition import Partition

Group: TypeAlias = int
"""Numbers the values of one shape which elementwise ops and control flow turn into one another."""

_RESIZING = (Kind.SLICE, Kind.ASSEMBLY, Kind.UPDATE, Kind.REDUCTION)


@dataclass(eq=False, slots=True)
class Member:
    """A tensor with at least one axis. Constants are left out: each reader packs its own copy."""

    value: ir.Value
    extents: Extents
    dtype: DType
    group: Group


class Link(NamedTuple):
    """An op between groups."""

    op: ir.Operation
    name: str
    kind: Kind
    axes: AxisMap
    operands: list[Member | None]
    results: list[Member | None]
    form: Hashable
    labelled: list[tuple[Member, Labels]]
    """The operands and then the results, each with the labels of its axes."""


class Groups:
    """The groups of one function's values, and the links between them."""

    def __init__(self, function: ir.Operation) -> None:
        self.members: dict[ir.Value, Member] = {}
        self.links: list[Link] = []
        self.loops: list[ir.Operation] = []
        self.makers: list[tuple[ir.Operation, list[Member | None]]] = []
        """Each op that yields a tensor, with its results."""
        self._axes: dict[Hashable, AxisMap] = {}
        self._tied = Partition[Group]()
        self.arguments = list(map(self._define, body(function).arguments))
        self.ops = walk(function)
        for op in self.ops:
            self._visit(op)
        for member in self.members.values():
            member.group = self._tied.root(member.group)
        self.returned = self._find(terminator(body(function)).operands)

    def _visit(self, op: ir.Operation) -> None:
        name = kind_of(op)
        if name in ELEMENTWISE:
            if result := self._define(op.results[0]):
                self.makers.append((op, [result]))
                self._tie(result, self._find(op.operands))
        elif name in TERMINATORS:
            self._arrive(op)
        elif name != "stablehlo.constant":
            results = list(map(self._define, op.results))
            if any(results):
                self.makers.append((op, results))
            if name in PASSING_ON:
                self._pass_on(op, name, results)
            else:
                self._link(op, name, results)

    def _define(self, value: ir.Value) -> Member | None:
        """Makes the value a member of a group of its own, unless it is no tensor with axes."""
        extents, dtype, _ = decode(value.type)
        if not extents or dtype is None:
            return None
        member = self.members[value] = Member(value, extents, dtype, len(self.members))
        return member

    def _find(self, values: Iterable[ir.Value]) -> list[Member | None]:
        return list(map(self.members.get, values))

    def _tie(self, member: Member | None, others: Iterable[Member | None]) -> None:
        for other in others:
            if member and other and len(member.extents) == len(other.extents):
                self._tied.join(other.group, member.group)

    def _pass_on(self, op: ir.Operation, name: str, results: list[Member | None]) -> None:
        lists = [list(map(self._define, values)) for values in destinations(op)[1:]]
        if name == "stablehlo.while":
            self.loops.append(op)
        if name == "stablehlo.while" or not len(op.regions):
            lists.append(self._find(op.operands))
        for result, *column in zip(results, *lists, strict=True):
            self._tie(result, column)

    def _arrive(self, end: ir.Operation) -> None:
        """Ties what a loop's body or a branch yields to the results."""
        owner = end.parent.operation
        if owner.name not in PASSING_ON:
            return
        if owner.name != "stablehlo.while" or end.block != body(owner, 0):
            for result, value in zip(self._find(owner.results), end.operands, strict=True):
                self._tie(result, [self.members.get(value)])

    def _link(self, op: ir.Operation, name: str, results: list[Member | None]) -> None:
        values = list(op.operands)
        operands = self._find(values)
        if not any(operands) and name not in PRODUCTS:
            return
        kind = DEFINITIONS[name].kind if name in DEFINITIONS else Kind.OTHER
        # A reduction's axes are quicker to read than its form.
        form = None if kind is Kind.REDUCTION else form_of(op, values)
        axes = self._axes.get(form) if form else None
        if axes is None:
            axes = self._axes[form] = _axes_of(op, kind, operands, results)
        pairs = list(zip(operands, axes.operands, strict=False))
        pairs += zip(results, axes.results, strict=False)
        labelled = [
            (member, labels)
            for member, labels in pairs
            if member and len(labels) == len(member.extents)
        ]
        self.links.append(Link(op, name, kind, axes, operands, results, form, labelled))


def _axes_of(
    op: ir.Operation, kind: Kind, operands: list[Member | None], results: list[Member | None]
) -> AxisMap:
    """The op's axis map. Where the table has none, an axis that keeps its extent is paired."""
    axes = axes_of(op)
    if axes.results or kind not in _RESIZING or not (results and results[0]):
        return axes
    new = results[0].extents
    old = [each.extents if each and len(each.extents) == len(new) else () for each in operands]
    labels = [[axis if n == new[axis] else None for axis, n in enumerate(each)] for each in old]
    kept = [axis if axis in labels[0] else None for axis in range(len(new))]
    return AxisMap(labels, [kept] * len(results))
