"""The padded size of each axis: whole tiles of its layout, wherever that costs nothing.

The axes that ops pair up get one size, so that nothing is copied between them. Only a product,
which reads its operands in any size, stands between two sizes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import lru_cache
from math import prod

from jaxlib.mlir import ir

from systile_dialect.definitions.table import Kind
from systile_dialect.dtypes import DType
from systile_dialect.extent import Extents
from systile_dialect.layout import Shape
from systile_dialect.nesting import captured_by
from systile_dialect.orders import MinorAxes, chosen_layout
from systile_dialect.target import Target
from systile_passes.layouts.ends import unpacks_for_free
from systile_passes.layouts.groups import Group, Groups, Link, Member
from systile_passes.layouts.partition import Partition
from systile_passes.layouts.products import PaddedProduct, pad_product

Axis = tuple[Group, int]

_MINOR_SHARE = 1 / 32
"""A tensor below this share of the largest that has the axis follows, and has no say."""
_MOST_GROWTH = 1.1
_ANY_SIZE = (Kind.SLICE, Kind.GATHER, Kind.UPDATE)
"""An axis that such an op does not pair may still have padding."""
_UNFUSED = (Kind.TRANSFORM, Kind.COLLECTIVE, Kind.OTHER)
"""Such an op reads whole buffers, so a pad or a slice beside it is a copy."""
_EXACT = 0


class AxisSizes:
    """Settles the padded size of every axis in a function. `padded` gives a value's shape.

    Inside, a size of `_EXACT` stands for no padding, whatever the extent.
    """

    def __init__(
        self,
        groups: Groups,
        target: Target,
        bounds: Callable[[Extents], Shape],
        minor: Mapping[Member, MinorAxes],
        packed: Mapping[Member, Shape],
        sharded: Mapping[ir.Value, Shape],
    ) -> None:
        self._groups, self._target, self._bounds = groups, target, bounds
        self._arguments = set(filter(None, groups.arguments))
        self._paired = Partition[Axis]()
        self._classes: dict[Group, list[Axis]] = {}
        unpadded = [axis for link in groups.links for axis in self._pair(link)]
        self._largest: dict[Axis, int] = {}
        """The most elements of any tensor that has the axis."""
        self._sizes = self._votes(minor)
        self._sizes.update(dict.fromkeys(map(self._paired.root, unpadded), _EXACT))
        self._keep_ends_free()
        self._given = self._given_sizes(packed, sharded)
        """The sizes in which data lies already, and that products must take as they are."""
        self._sizes.update(self._given)
        self.depths: dict[Member, Shape] = {}
        self._products: dict[Hashable, PaddedProduct] = {}
        for link in groups.links:
            if link.kind is Kind.PRODUCT:
                self._settle(link)

    def padded(self, member: Member) -> Shape:
        pairs = zip(self._axes(member), self._bounds(member.extents), strict=True)
        return tuple(max(self._sizes.get(axis, _EXACT), bound) for axis, bound in pairs)

    # Which axes are one

    def _axes(self, member: Member) -> list[Axis]:
        """One axis to stand for each of the member's. All pairing must be done."""
        group = member.group
        if group not in self._classes:
            self._classes[group] = [
                self._paired.root((group, a)) for a in range(len(member.extents))
            ]
        return self._classes[group]

    def _pair(self, link: Link) -> list[Axis]:
        """Joins the axes that have one label, and returns those that the op wants unpadded."""
        is_product, unpadded = link.kind is Kind.PRODUCT, []
        if link.kind is Kind.SLICE and link.operands[0] in self._arguments:
            return []  # Only the part that is read is padded.
        if link.kind in _UNFUSED:
            members = filter(None, (*link.operands, *link.results))
            return [(each.group, place) for each in members for place in range(len(each.extents))]
        first: dict[int, Axis] = {}
        whole, takes_any_size = link.axes.whole, link.kind in _ANY_SIZE
        for member, labels in link.labelled:
            for place, label in enumerate(labels):
                if member.extents[place] == 1:  # It is never padded.
                    continue
                axis = member.group, place
                if label in whole or (label is None and not takes_any_size):
                    unpadded.append(axis)
                if label is not None and not is_product and first.setdefault(label, axis) != axis:
                    self._paired.join(first[label], axis)
        return unpadded

    # What each axis wants

    def _votes(self, minor: Mapping[Member, MinorAxes]) -> dict[Axis, int]:
        """For each axis, the most padding that all the large tensors which have it would get."""
        streamed = self._streamed()
        voters = {
            (member.group, member.dtype, minor.get(member, ())): member
            for _, results in self._groups.makers
            for member in results
            if member and member.group not in streamed
        }
        votes: dict[Axis, list[tuple[int, int]]] = defaultdict(list)
        for (_, dtype, choices), member in voters.items():
            shape = self._bounds(member.extents)
            wanted, weight = _free_padding(self._target, dtype, shape, choices), prod(shape)
            for axis, size in zip(self._axes(member), wanted, strict=True):
                votes[axis].append((weight, size))
        self._largest = {axis: max(each)[0] for axis, each in votes.items()}
        return {
            axis: min(size for weight, size in each if weight >= _MINOR_SHARE * self._largest[axis])
            for axis, each in votes.items()
        }

    def _streamed(self) -> set[Group]:
        """What products make of arguments as they read them, such as weights in another type.

        It is never stored, so the product alone pads it.
        """
        links = self._groups.links
        products = [link for link in links if link.kind is Kind.PRODUCT]
        computed = {each.group for link in products for each in link.results if each}
        given = {each.group for each in self._arguments} - computed
        read = {each.group for link in products for each in link.operands if each}
        streamed = given & read
        for link in links:
            if link.name == "stablehlo.transpose" and link.operands[0] and link.results[0]:
                old, new = link.operands[0].group, link.results[0].group
                if old in given and new in read and new not in computed:
                    streamed |= {old, new}
        return streamed

    def _keep_ends_free(self) -> None:
        """Leaves unpadded the results that would need a kernel of their own to be unpacked."""
        for member in filter(None, self._groups.returned):
            is_padded = self.padded(member) != self._bounds(member.extents)
            if is_padded and not unpacks_for_free(member.value):
                self._sizes.update(dict.fromkeys(self._axes(member), _EXACT))

    def _given_sizes(
        self, packed: Mapping[Member, Shape], sharded: Mapping[ir.Value, Shape]
    ) -> dict[Axis, int]:
        """The sizes that a product may not change: of packed storage, loop inputs and shards."""
        given = {axis: _EXACT for each in self._read_by_loops() for axis in self._axes(each)}
        stored: dict[Axis, int] = {}
        for member, shape in packed.items():
            for axis, size in zip(self._axes(member), shape, strict=True):
                if len(shape) > 1 and prod(shape) >= self._largest.get(axis, 0):
                    stored[axis] = min(size, stored.get(axis, size))
                else:  # It is cut to the size of the larger tensors in passing, but never padded.
                    self._sizes[axis] = min(size, self._sizes.get(axis, _EXACT))
        given |= stored
        for value, places in sharded.items():
            if split := self._groups.members.get(value):
                given.update((self._axes(split)[place], _EXACT) for place in places)
        return given

    def _read_by_loops(self) -> Iterable[Member]:
        """What a loop reads from outside, or starts from. To pad it would keep a second copy."""
        members = self._groups.members
        for loop in self._groups.loops:
            starts = map(members.get, loop.operands)
            yield from filter(None, (each for each in starts if each in self._arguments))
            yield from filter(None, map(members.get, captured_by(loop)))

    # Products

    def _settle(self, link: Link) -> None:
        """Takes from a product's result the padding that would slow it, and finds its depth."""
        result = link.results[0]
        if result is None:
            return
        fixed: dict[int, int] = {}
        most: dict[int, int] = {}
        labelled = [(prod(self._bounds(m.extents)), m, labels) for m, labels in link.labelled]
        largest = max(elements for elements, _, _ in labelled)
        for elements, member, labels in labelled:  # The result comes last, and has the last word.
            for axis, label in zip(self._axes(member), labels, strict=True):
                if label is not None and (size := self._given.get(axis)) is not None:
                    most[label] = size if member is result else min(size, most.get(label, size))
                    if member is result or elements == largest or label in fixed:
                        fixed[label] = most[label]
        arguments = tuple(member in self._arguments for member in link.operands[:2])
        wanted = self.padded(result)
        key = link.form or link.op, wanted, arguments, *fixed, *most.items()
        if key not in self._products:
            self._products[key] = pad_product(
                link.op, link.axes, self._target, self._bounds, wanted, fixed, most, arguments
            )
        shape, self.depths[result] = self._products[key]
        for axis, old, new, label in zip(
            self._axes(result), wanted, shape, link.axes.results[0], strict=True
        ):
            if new != old and axis not in self._given:
                self._sizes[axis] = new if label in most else _EXACT


@lru_cache(maxsize=4096)
def _free_padding(target: Target, dtype: DType, shape: Shape, minor: MinorAxes) -> Shape:
    """The padded size of each axis in the chosen layout, or 0 where padding is not sure to be free.

    XLA cannot undo what is written into a shape. So that is only what it would add in any case,
    should it pick the best order of all.
    """
    layout = chosen_layout(target, dtype, shape, None, minor)
    most = _MOST_GROWTH * chosen_layout(target, dtype, shape).padded_bytes
    sizes = list(shape)
    for axis in layout.minor_to_major[:2]:
        trial = (*sizes[:axis], layout.padded_shape[axis], *sizes[axis + 1 :])
        if shape[axis] > 1 and chosen_layout(target, dtype, trial).padded_bytes <= most:
            sizes = list(trial)
    return tuple(_EXACT if new == old else new for old, new in zip(shape, sizes, strict=True))
