"""Which axes of each value lie along the lanes and the sublanes. The report asks this too.

Products come first, and their neighbours follow. Any other value takes the order that pads least.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import chain, permutations

from systile_dialect.attributes import conv_numbers
from systile_dialect.axis_map import Labels
from systile_dialect.definitions.table import Kind
from systile_dialect.extent import Extents
from systile_dialect.orders import MinorAxes
from systile_passes.layouts.groups import Group, Groups, Link, Member
from systile_passes.sparsity.axes import DOT

ROW_MAJOR: MinorAxes = ((1, 0),)
_NARROW = 16
"""TPU logs show temporary matrices of so few columns as they are written, padded to 128."""


def minor_axes(groups: Groups) -> dict[Member, MinorAxes]:
    """The (lane, sublane) pairs of axes left to each value that a product constrains."""
    chosen: dict[Group, MinorAxes] = {}
    products = [link for link in groups.links if link.kind is Kind.PRODUCT]
    for wishes in (_of_result, _of_operands):
        for member, minor in chain.from_iterable(map(wishes, products)):
            if member:
                chosen.setdefault(member.group, minor)
    if not any(chosen.values()):
        return {}
    _spread(chosen, groups.links)
    arguments = set(groups.arguments)  # They lie as the caller stored them.
    members = (each for each in groups.members.values() if each not in arguments)
    return {member: chosen[member.group] for member in members if chosen.get(member.group)}


def _of_result(link: Link) -> Iterator[tuple[Member | None, MinorAxes]]:
    result = link.results[0]
    if link.name != DOT:
        numbers = conv_numbers(link.op)
        yield result, _either_way(numbers.output_batch_dimension, numbers.output_feature_dimension)
    elif result:
        columns = result.extents[-1]
        is_narrow = len(result.extents) == 2 and isinstance(columns, int) and columns <= _NARROW
        yield result, ROW_MAJOR if is_narrow else _whole_registers(result.extents)


def _of_operands(link: Link) -> Iterator[tuple[Member | None, MinorAxes]]:
    if link.name != DOT:
        numbers = conv_numbers(link.op)
        image = link.operands[0]
        yield image, _either_way(numbers.input_batch_dimension, numbers.input_feature_dimension)
    else:
        yield from ((each, _whole_registers(each.extents)) for each in link.operands if each)


def _either_way(batch: int, features: int) -> MinorAxes:
    """Batch and features as the two minor axes, in either order.

    TPU logs keep these minor in a convolution, whichever way round pads less.
    """
    return (features, batch), (batch, features)


def _whole_registers(extents: Extents) -> MinorAxes:
    """The pairs of minor axes that avoid any axis of size 1. Empty if it has no such axis.

    The matrix unit takes whole registers, so it has no use for a tile of one row.
    """
    long = [axis for axis, extent in enumerate(extents) if extent != 1]
    return tuple(permutations(long, 2)) if len(long) < len(extents) else ()


def _spread(chosen: dict[Group, MinorAxes], links: list[Link]) -> None:
    """Passes each choice on, nearest first, through the ops that keep the rank and both axes."""
    neighbours: dict[Group, list[tuple[Labels, Group, Labels]]] = defaultdict(list)
    for link in links:
        if link.kind is not Kind.PRODUCT and link.labelled:
            *others, (last, last_labels) = link.labelled
            for member, labels in others:
                if len(labels) == len(last_labels):
                    neighbours[member.group].append((labels, last.group, last_labels))
                    neighbours[last.group].append((last_labels, member.group, labels))
    pending = deque(group for group, minor in chosen.items() if minor)
    while pending:
        group = pending.popleft()
        for labels, other, other_labels in neighbours[group]:
            if other not in chosen and (moved := _moved(chosen[group], labels, other_labels)):
                chosen[other] = moved
                pending.append(other)


def _moved(minor: MinorAxes, old: Labels, new: Labels) -> MinorAxes:
    places = {axis: new.index(x) for axis, x in enumerate(old) if x is not None and x in new}
    return tuple((places[a], places[b]) for a, b in minor if a in places and b in places)
