"""Chooses the axis order and the padded shape of every value, before anything is padded."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache

from jaxlib.mlir import ir

from systile_dialect.definitions.table import Kind
from systile_dialect.dtypes import DType
from systile_dialect.extent import Extents
from systile_dialect.layout import Layout, Shape
from systile_dialect.orders import MinorAxes, chosen_layout, is_tpu
from systile_dialect.signature import upper_bound
from systile_dialect.target import Target
from systile_dialect.targets import get_target
from systile_dialect.traversal import functions
from systile_passes.base import Pass
from systile_passes.layouts.axis_sizes import AxisSizes
from systile_passes.layouts.ends import packed_values
from systile_passes.layouts.groups import Groups, Member
from systile_passes.layouts.minor_axes import minor_axes
from systile_passes.sparsity.axes import DOT
from systile_passes.tile_tensors import VERSION, enter_bucket
from systile_passes.tiling.placements import LAYOUTS, Placement, as_mark
from systile_passes.tiling.tiler import sharded_axes

_BLOCK_ELEMENTS = 128 * 128
_LAUNCH_BYTES = 1 << 20
"""A TPU moves about this much in the time of one launch."""


@dataclass(frozen=True)
class AssignLayouts(Pass):
    """Marks each value with the order of its axes on a TPU, and the shape that it is padded to.

        %y = stablehlo.tanh %x : tensor<1000000x3xf32>

    becomes, as the long axis goes along the lanes and the short one takes a tile of four rows,

        %y = stablehlo.tanh %x {systile.layouts = ["[1000064,4]{0,1}"]} : tensor<1000000x3xf32>

    An axis stays unpadded where padding would slow a product, or need a copy. `bucket` is as for
    systile-tile-tensors, which reads the marks. Other targets keep row-major order, and get none.
    """

    NAME = "systile-assign-layouts"

    target: Target | str = "tpu-v5e"
    bucket: tuple[str, ...] = ()

    def run(self, module: ir.Operation) -> None:
        target = None if self.target == "none" else get_target(self.target)
        if target and is_tpu(target) and VERSION not in module.attributes:
            for function in functions(module):
                _assign(function, target, self.bucket)


def _assign(function: ir.Operation, target: Target, bucket: tuple[str, ...]) -> None:
    ranges = enter_bucket(function, bucket)

    @cache
    def bounds(extents: Extents) -> Shape:
        return tuple(upper_bound(extent, ranges) for extent in extents)

    groups = Groups(function)
    minor, packed = minor_axes(groups), packed_values(groups, target)

    @cache
    def layout_of(extents: Extents, dtype: DType, choices: MinorAxes) -> Layout:
        return chosen_layout(target, dtype, bounds(extents), None, choices)

    def layout(member: Member) -> Layout:
        return layout_of(member.extents, member.dtype, minor.get(member, ()))

    sizes = None
    if packed or not _is_an_example(groups, layout):
        sharded = sharded_axes(function, groups.ops)
        sizes = AxisSizes(groups, target, bounds, minor, packed, sharded)
    placed: dict[Hashable, Placement] = {}

    def place(member: Member | None) -> Placement | None:
        if member is None:
            return None
        depth = sizes.depths.get(member, ()) if sizes else ()
        key = member.group, member.extents, member.dtype, member in minor, depth
        if key not in placed:
            own = layout(member)
            padded = sizes.padded(member) if sizes else own.padded_shape
            placed[key] = Placement(padded, own.minor_to_major, depth)
        return placed[key]

    mark = cache(as_mark)
    for op, results in ((function, groups.arguments), *groups.makers):
        op.attributes[LAYOUTS] = mark(*map(place, results))


def _is_an_example(groups: Groups, layout: Callable[[Member], Layout]) -> bool:
    """Whether a function is too small to be worth tuning, and so may show whole tiles throughout.

    Either no tensor is larger than one block of the matrix unit, or it is one short product.
    """
    products = [link.name for link in groups.links if link.kind is Kind.PRODUCT]
    if not {DOT}.issuperset(products):
        return False
    most = _BLOCK_ELEMENTS if len(products) > 1 or groups.loops else math.inf
    layouts = map(layout, groups.members.values())
    return all(each.size <= most and each.padded_bytes <= _LAUNCH_BYTES for each in layouts)
