"""Finds the axes that the partitioner may split across devices, which must not be padded."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import sdy

from systile_dialect.attributes import kind_of
from systile_dialect.builder import METADATA, argument_attributes, attribute
from systile_dialect.collecting import reachable
from systile_dialect.meshes import SHARDING, Meshes, Splits, manual_axes
from systile_dialect.traversal import (
    PASSING_ON,
    arrivals,
    body,
    destinations,
    find_all,
    functions,
    terminator,
    walk,
)
from systile_passes.base import Pass
from systile_passes.tiling.tiler import SHARDED

_RULE = "sdy.sharding_rule"


@dataclass(frozen=True)
class FindShardedAxes(Pass):
    """Lists in `systile.sharded` every axis that a sharding can reach, forwards or backwards.

    Padding such an axis would move the borders between shards, and so add collectives. Which axes
    of an op are tied together is taken from Shardy's own rules. The axes of a tensor in host memory
    are listed too, since a device can only copy it.

        %y = stablehlo.transpose %x, dims = [1, 0]    // %x is sharded as [{"data"}, {}]

    becomes

        %y = stablehlo.transpose %x, dims = [1, 0] {systile.sharded = [array<i64: 1>]}
    """

    NAME = "systile-find-sharded-axes"

    def run(self, module: ir.Operation) -> None:
        if not has_placements(module):
            return
        sharded = ShardedAxes(module)
        for function in functions(module):
            sharded.mark_signature(function, function, results=False)
            for op in walk(function):
                if any(axes := [sharded.of(result) for result in op.results]):
                    op.attributes[SHARDED] = ir.ArrayAttr.get(list(map(attribute, axes)))


def has_placements(module: ir.Operation) -> bool:
    """Whether any tensor is split across devices, or is in host memory."""
    arguments = (each for function in functions(module) for each in argument_attributes(function))
    return (
        Meshes(module).devices > 1
        or any(SHARDED in each or _in_host_memory(each) for each in arguments)
        or any(map(_moves_to_host, find_all(module, "stablehlo.custom_call")))
    )


def _in_host_memory(attributes: ir.DictAttr) -> bool:
    names = ("mhlo.memory_kind", "_xla_buffer_placement")
    return any(name in attributes and "host" in attributes[name].value for name in names)


def _moves_to_host(op: ir.Operation) -> bool:
    return _in_host_memory(op.attributes.get(METADATA, ()))


def _shape(value: ir.Value) -> list[int]:
    return value.type.shape if isinstance(value.type, ir.RankedTensorType) else []


def _returned(op: ir.Operation) -> list[ir.Value]:
    return list(terminator(body(op)).operands)


def _signature(function: ir.Operation) -> Iterator[tuple[str, list[ir.Value]]]:
    yield "arg_attrs", list(body(function).arguments)
    yield "res_attrs", _returned(function)


class ShardedAxes:
    """A graph whose nodes are the axes of values, and whose edges let a sharding through."""

    def __init__(self, module: ir.Operation) -> None:
        self.meshes = Meshes(module)
        self.devices = self.meshes.devices
        self.symbols = ir.SymbolTable(module)
        self._edges: dict[Hashable, list[Hashable]] = defaultdict(list)
        self._reached: set[Hashable] = set()

        given = [op for op in walk(module) if _RULE in op.attributes]
        rules = "builtin.module(func.func(sdy-populate-op-sharding-rules))"
        passmanager.PassManager.parse(rules, module.context).run(module)
        for function in functions(module):
            self._read_signature(function)
            for op in walk(function):
                self._read_op(op)
                if _RULE in op.attributes and op not in given:
                    del op.attributes[_RULE]
        self._reached = set(reachable(self._reached, self._edges.__getitem__))

    def of(self, value: ir.Value) -> list[int]:
        return [axis for axis in range(len(_shape(value))) if (value, axis) in self._reached]

    def mark_signature(self, function: ir.Operation, copy: ir.Operation, results: bool) -> None:
        """Writes the sharded axes of a function's arguments and results on it, or on a copy."""
        for name, values in _signature(function):
            if any(axes := [self.of(v) for v in values]) and (results or name == "arg_attrs"):
                old = copy.attributes.get(name, [()] * len(values))
                copy.attributes[name] = ir.ArrayAttr.get(list(map(_with_axes, old, axes)))

    def seed(self, value: ir.Value, axes: Iterable[int]) -> None:
        self._reached.update((value, axis) for axis in axes)

    def seed_splits(self, values: Iterable[ir.Value], each: Iterable[Splits]) -> None:
        """Starts from the axes of these values that more than one device shares."""
        for value, splits in zip(values, each, strict=False):
            self.seed(value, (axis for axis, by in splits.items() if any(a.size > 1 for a in by)))

    def tie(self, one: Hashable, other: Hashable) -> None:
        self._edges[one].append(other)
        self._edges[other].append(one)

    def tie_values(self, *lists: Iterable[ir.Value]) -> None:
        """The n-th values of all the lists are sharded alike."""
        for first, *others in zip(*lists, strict=True):
            for other, axis in product(others, range(len(_shape(first)))):
                self.tie((first, axis), (other, axis))

    def _read_signature(self, function: ir.Operation) -> None:
        for name, values in _signature(function):
            if name in function.attributes:
                for value, attributes in zip(values, function.attributes[name], strict=True):
                    if SHARDING in attributes:
                        self.seed_splits([value], [self.meshes.splits(attributes[SHARDING])])
                    if SHARDED in attributes:
                        self.seed(value, attributes[SHARDED])
                    if _in_host_memory(attributes):
                        self.seed(value, range(len(_shape(value))))

    def _read_op(self, op: ir.Operation) -> None:
        self.seed_splits(op.results, self.meshes.result_splits(op))
        if _moves_to_host(op):
            _split_anyhow(self, op)
        if tie := _TIES.get(kind_of(op)):
            tie(self, op)
        elif _RULE in op.attributes:
            self._tie_factors(op, sdy.OpShardingRuleAttr(op.attributes[_RULE]))
        elif len(op.results):
            _tie_equal_sizes(self, op)

    def _tie_factors(self, op: ir.Operation, rule: sdy.OpShardingRuleAttr) -> None:
        """A rule writes each axis as a product of factors, which the op's tensors share."""
        sizes = rule.factor_sizes
        factors = [object() for _ in sizes]
        mappings = [*rule.operand_mappings, *rule.result_mappings]
        for value, mapping in zip([*op.operands, *op.results], mappings, strict=True):
            for axis, dimension in enumerate(sdy.TensorMappingAttr(mapping).dim_mappings):
                major = 1
                for factor in sdy.DimMappingAttr(dimension).factor_indices:
                    self._edges[factors[factor]].append((value, axis))
                    # Factors that every device can share leave none of the split to later ones.
                    if major % self.devices or self.devices == 1:
                        self._edges[value, axis].append(factors[factor])
                    major *= sizes[factor]


def _with_axes(attributes: Iterable[ir.NamedAttribute], axes: Sequence[int]) -> ir.DictAttr:
    marks = {SHARDED: axes} if axes else {}
    return attribute({each.name: each.attr for each in attributes} | marks)


def _tie_equal_sizes(graph: ShardedAxes, op: ir.Operation) -> None:
    """For an op that Shardy has no rule for yet: axes of one size may be the same axis."""
    sizes: dict[int, object] = defaultdict(object)
    for value in [*op.operands, *op.results]:
        for axis, size in enumerate(_shape(value)):
            graph.tie((value, axis), sizes[size])


def _tie_passed_on(graph: ShardedAxes, op: ir.Operation) -> None:
    graph.tie_values(*destinations(op), *arrivals(op))


def _tie_body(graph: ShardedAxes, op: ir.Operation, holder: ir.Operation) -> None:
    graph.tie_values(op.operands, body(holder).arguments)
    graph.tie_values(op.results, _returned(holder))


def _tie_call(graph: ShardedAxes, op: ir.Operation) -> None:
    callee = graph.symbols[op.attributes["callee"].value]
    if len(callee.regions[0].blocks):
        _tie_body(graph, op, callee)
    else:
        _tie_equal_sizes(graph, op)


def _tie_shards(graph: ShardedAxes, op: ir.Operation) -> None:
    """Seeds a `shard_map`'s operands, and ties them and its results to a body with shardings.

    Inside a `shard_map`, only the mesh axes that it leaves automatic can split anything.
    """
    sides = op.attributes["in_shardings"], op.attributes["out_shardings"]
    graph.seed_splits(op.operands, graph.meshes.splits_of_each(sides[0]))
    shardings = (each for side in sides for each in sdy.TensorShardingPerValueAttr(side).shardings)
    axes = (axis for sharding in shardings for axis in graph.meshes.mesh_of(sharding).items())
    if any(size > 1 and name not in manual_axes(op) for name, size in axes):
        _tie_body(graph, op, op)


def _split_anyhow(graph: ShardedAxes, op: ir.Operation) -> None:
    """Counts every axis of the op's operands and results as sharded.

    For an op that may ask for any sharding, or that must see its tensors as they are.
    """
    for value in [*op.operands, *op.results]:
        graph.seed(value, range(len(_shape(value))))


_TIES: dict[str, Callable[[ShardedAxes, ir.Operation], None]] = {
    **dict.fromkeys(PASSING_ON, _tie_passed_on),
    "func.call": _tie_call,
    "sdy.named_computation": lambda graph, op: _tie_body(graph, op, op),
    "sdy.manual_computation": _tie_shards,
    "sdy.sharding_group": _split_anyhow,
    "@CustomSPMDPartitioning": _split_anyhow,
}
