"""Reads Shardy's meshes, and the shardings that refer to them."""

from collections.abc import Collection, Mapping
from math import prod
from typing import NamedTuple, TypeAlias

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy

from systile_dialect.attributes import text
from systile_dialect.traversal import body, operations

SHARDING = "sdy.sharding"
"""The attribute that shards an argument, a result, or the results of an op."""
PROPAGATION = "sdy-propagation-pipeline"
"""Shardy's passes that give a sharding to every op that one can reach."""


class MeshAxis(NamedTuple):
    name: str
    size: int


Splits: TypeAlias = Mapping[int, tuple[MeshAxis, ...]]
"""The mesh axes that split each sharded axis of a tensor."""


def _sizes(mesh: ir.Attribute) -> dict[str, int]:
    return {axis.name: axis.size for axis in map(sdy.MeshAxisAttr, sdy.MeshAttr(mesh).axes)}


class Meshes:
    """The meshes of one module, each as the sizes of its axes."""

    def __init__(self, module: ir.Operation) -> None:
        ops = (op for op in operations(body(module)) if op.name == "sdy.mesh")
        self.named = {text(op, "sym_name"): _sizes(op.attributes["mesh"]) for op in ops}

    @property
    def devices(self) -> int:
        """How many devices the largest mesh has."""
        return max((prod(sizes.values()) for sizes in self.named.values()), default=1)

    def mesh_of(self, sharding: ir.Attribute) -> dict[str, int]:
        mesh = sdy.TensorShardingAttr(sharding).mesh_or_ref
        return self.named[mesh.value] if isinstance(mesh, ir.FlatSymbolRefAttr) else _sizes(mesh)

    def splits(self, sharding: ir.Attribute | None, without: Collection[str] = ()) -> Splits:
        """How a sharding splits a tensor, leaving out the mesh axes named in `without`."""
        if sharding is None:
            return {}
        sizes, splits = self.mesh_of(sharding), {}
        for index, dimension in enumerate(sdy.TensorShardingAttr(sharding).dimension_shardings):
            axes = map(sdy.AxisRefAttr, sdy.DimensionShardingAttr(dimension).axes)
            splits[index] = tuple(_axis(a, sizes) for a in axes if a.name not in without)
        return splits

    def splits_of_each(self, each: ir.Attribute, without: Collection[str] = ()) -> list[Splits]:
        return [self.splits(one, without) for one in sdy.TensorShardingPerValueAttr(each).shardings]

    def result_splits(self, op: ir.Operation) -> list[Splits]:
        """How each result of an op is split, as far as the op's own attributes say."""
        attributes = op.attributes
        for name in (SHARDING, "out_shardings"):
            if name in attributes:
                return self.splits_of_each(attributes[name])
        if op.name.startswith("sdy.") and "sharding" in attributes:
            return [self.splits(attributes["sharding"])]
        return [{}] * len(op.results)


def manual_axes(op: ir.Operation) -> set[str]:
    """The names of the mesh axes that a `shard_map` splits by itself."""
    return set(sdy.ManualAxesAttr(op.attributes["manual_axes"]))


def _axis(reference: sdy.AxisRefAttr, sizes: Mapping[str, int]) -> MeshAxis:
    part = reference.sub_axis_info
    size = sizes[reference.name] if part is None else sdy.SubAxisInfoAttr(part).size
    return MeshAxis(reference.name, size)
