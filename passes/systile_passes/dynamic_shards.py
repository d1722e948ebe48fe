"""`shard_map`, collectives and shardings on values of dynamic sizes.

The region of an `sdy.manual_computation` cannot see the function's symbols, and its types cannot
hold extents. So from inlining to lowering it is an op of no registered dialect, `shards.map`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import prod

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy

from systile_dialect import builder
from systile_dialect.attributes import named
from systile_dialect.extent import Extent, Extents
from systile_dialect.lattice_type import dtype_of, extents_of, is_dynamic, is_static, logical_type
from systile_dialect.meshes import Meshes, manual_axes
from systile_dialect.nesting import captured_by
from systile_dialect.traversal import body, enclosing_function, find_all, terminator, walk
from systile_passes.base import Pass
from systile_passes.logical import interpose, reshaped
from systile_passes.shapes.analysis import Analysis, shape_rule, unknown

_MANUAL, _OPEN = "sdy.manual_computation", "shards.map"
_CONSTRAINT = "sdy.sharding_constraint"
_ENDS = {_MANUAL: "sdy.return", _OPEN: "shards.return"}
_SAME_SHAPE = named("all_reduce collective_permute collective_broadcast") | {
    _CONSTRAINT,
    "sdy.reshard",
}
_RESIZING = named("all_gather reduce_scatter all_to_all")
_MOVED_AXES = ("all_gather_dim", "scatter_dimension", "split_dimension", "concat_dimension")
CARRIERS = _SAME_SHAPE | _RESIZING | {_OPEN, _ENDS[_OPEN]}
"""They move no element along a dynamic axis, so they run on padded storage as they are."""


@dataclass(frozen=True)
class OpenShards(Pass):
    """In a function with `?` arguments, turns each `sdy.manual_computation` into `shards.map`."""

    NAME = "systile-open-shards"

    def run(self, module: ir.Operation) -> None:
        if not _has_dynamic_entry(module):
            return
        for op in find_all(module, _MANUAL, _CONSTRAINT):
            if op.name == _MANUAL:
                _renamed(op, _OPEN, list(op.operands))
            elif not op.result.type.rank:  # It splits nothing, and would hide a size.
                builder.replace(op, list(op.operands))


def has_open_shards(function: ir.Operation) -> bool:
    return bool(find_all(function, _OPEN))


def _has_dynamic_entry(module: ir.Operation) -> bool:
    """Whether `main` takes a `?` argument."""
    symbols = ir.SymbolTable(module)
    return "main" in symbols and any(map(is_dynamic, body(symbols["main"].operation).arguments))


def _renamed(op: ir.Operation, name: str, operands: Sequence[ir.Value]) -> ir.Operation:
    """Replaces a `sdy.manual_computation` by a `shards.map` with its body, or the reverse."""
    end = terminator(body(op))
    with ir.InsertionPoint(end), end.location:
        builder.create_op(_ENDS[name], [], list(end.operands))
    end.erase()
    with ir.InsertionPoint(op), op.location:
        types = [result.type for result in op.results]
        # MLIR takes an unknown op with just one region for a symbol table, and would lose meshes.
        regions = 2 if name == _OPEN else 1
        new = builder.create_op(name, types, operands, regions, **builder.attributes_of(op))
    body(op).append_to(new.regions[0])
    builder.replace(op, list(new.results))
    return new


def _counts(op: ir.Operation, side: str) -> list[dict[int, int]]:
    """For each operand or result, into how many shards the region's own mesh axes split an axis."""
    module = enclosing_function(op).parent
    manual = manual_axes(op)
    return [
        {axis: prod(a.size for a in by if a.name in manual) for axis, by in splits.items()}
        for splits in Meshes(module).splits_of_each(op.attributes[side])
    ]


@shape_rule(_OPEN)
def _shard_shapes(a: Analysis, op: ir.Operation) -> list[Extents]:
    block = body(op)
    for value, inside in zip(op.operands, block.arguments, strict=True):
        if value in a.arithmetic.known and value.type == inside.type:
            a.arithmetic.known[inside] = a.arithmetic.known[value]
    local = []
    for value, counts in zip(op.operands, _counts(op, "in_shardings"), strict=True):
        local.append([extent // counts[axis] for axis, extent in enumerate(a.of(value))])
        a.same(op, a.of(value), [n * counts[axis] for axis, n in enumerate(local[-1])])
    a.define(op, list(block.arguments), local)
    a.visit(block)
    pairs = zip(terminator(block).operands, _counts(op, "out_shardings"), strict=True)
    return [tuple(n * counts[axis] for axis, n in enumerate(a.of(v))) for v, counts in pairs]


@shape_rule(*_SAME_SHAPE, _ENDS[_OPEN])
def _same_shapes(a: Analysis, op: ir.Operation) -> list[Extents]:
    return list(map(a.of, op.operands))[: len(op.results)]


@shape_rule(*_RESIZING)
def _resized_shapes(a: Analysis, op: ir.Operation) -> list[Sequence[Extent]]:
    moved = [op.attributes[name].value for name in _MOVED_AXES if name in op.attributes]
    if not is_static(a.of(value)[axis] for value in op.operands for axis in moved):
        raise unknown(op, "exchanges data along a dynamic axis")
    return [
        [new if axis in moved else a.of(value)[axis] for axis, new in enumerate(result.type.shape)]
        for value, result in zip(op.operands, op.results, strict=True)
    ]


@dataclass(frozen=True)
class SplitShards(Pass):
    """Makes each dynamic axis that a `shards.map` splits into two: the shard, and the place in it.

    Real elements are a prefix of an axis, so each shard needs an axis of its own to be a prefix of.

        shards.map(%x: tensor<?x3>) in_shardings = [{"data"}, {}]

    becomes, for four devices,

        shards.map(reshape %x: tensor<4x?x3>) in_shardings = [{"data"}, {}, {}]
    """

    NAME = "systile-split-shards"

    def run_on_function(self, function: ir.Operation) -> None:
        for op in find_all(function, _OPEN):
            block, end = body(op), terminator(body(op))
            with op.location:
                for index, axis, count in _split_axes(op, "in_shardings", op.operands):
                    _split_use(op, index, axis, count)
                    _split_definition(block.arguments[index], axis, 1)
                shardings = sdy.TensorShardingPerValueAttr(op.attributes["out_shardings"]).shardings
                splits = _split_axes(op, "out_shardings", op.results)
                for index in {index for index, _, _ in splits}:
                    interpose(op.results[index], partial(_constrained, sharding=shardings[index]))
                for index, axis, count in splits:
                    _split_use(end, index, axis, 1)
                    _split_definition(op.results[index], axis, count)


def _split_axes(
    op: ir.Operation, side: str, values: Sequence[ir.Value]
) -> list[tuple[int, int, int]]:
    """The operand or result number, axis and shard count of each dynamic axis that is split.

    It also edits the op's shardings on that `side`, which each gain the new axis.
    """
    found = [
        (index, axis, count)
        for index, (value, counts) in enumerate(zip(values, _counts(op, side), strict=True))
        for axis, count in reversed(counts.items())
        if count > 1 and not isinstance(extents_of(value)[axis], int)
    ]
    each = list(sdy.TensorShardingPerValueAttr(op.attributes[side]).shardings)
    for index, axis, _ in found:
        old = sdy.TensorShardingAttr(each[index])
        axes = list(old.dimension_shardings)
        axes.insert(axis + 1, sdy.DimensionShardingAttr.get([], True))
        each[index] = sdy.TensorShardingAttr.get(old.mesh_or_ref, axes, old.replicated_axes)
    op.attributes[side] = sdy.TensorShardingPerValueAttr.get(each)
    return found


def _constrained(value: ir.Value, sharding: ir.Attribute) -> ir.Value:
    return builder.create(_CONSTRAINT, value.type, value, sharding=sharding)


def _split(extents: Extents, axis: int, count: int) -> Extents:
    return *extents[:axis], count, extents[axis] // count, *extents[axis + 1 :]


def _split_use(user: ir.Operation, index: int, axis: int, count: int) -> None:
    value = user.operands[index]
    with ir.InsertionPoint(user):
        user.operands[index] = reshaped(value, _split(extents_of(value), axis, count))


def _split_definition(value: ir.Value, axis: int, count: int) -> None:
    extents = extents_of(value)
    value.set_type(logical_type(_split(extents, axis, count), dtype_of(value)))
    interpose(value, partial(reshaped, extents=extents))


@dataclass(frozen=True)
class CloseShards(Pass):
    """Turns each `shards.map` back, and passes it the sizes that its region reads from outside."""

    NAME = "systile-close-shards"

    def run_on_function(self, function: ir.Operation) -> None:
        for op in find_all(function, _OPEN):
            _renamed(op, _MANUAL, [*op.operands, *_isolate(op)])


def _isolate(op: ir.Operation) -> list[ir.Value]:
    """Gives the region an argument for each outer value that it reads, and returns those values."""
    passed = {value: body(op).add_argument(value.type, op.location) for value in captured_by(op)}
    for user in walk(op):
        for index, value in enumerate(user.operands):
            user.operands[index] = passed.get(value, value)
    sides = (op.attributes[side] for side in ("in_shardings", "out_shardings"))
    given, returned = (list(sdy.TensorShardingPerValueAttr(side).shardings) for side in sides)
    mesh = sdy.TensorShardingAttr([*given, *returned][0]).mesh_or_ref
    whole = sdy.DimensionShardingAttr.get([], True)
    given += [sdy.TensorShardingAttr.get(mesh, [whole] * value.type.rank) for value in passed]
    op.attributes["in_shardings"] = sdy.TensorShardingPerValueAttr.get(given)
    return list(passed)
