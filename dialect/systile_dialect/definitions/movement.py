"""Ops that move elements. Each must keep the real ones a prefix of every axis."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import mul

from jaxlib.mlir import ir

from systile_dialect import extent as ex
from systile_dialect.attributes import integer, integers
from systile_dialect.axis_map import AxisMap, resizing
from systile_dialect.constants import uniform_value
from systile_dialect.definitions.table import (
    Kind,
    Pairs,
    Reach,
    define,
    moved_facts,
    moves_facts,
    pads_parallel_axes,
)
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import extents_of, known_extents, padded_axes
from systile_dialect.ops import violation
from systile_dialect.padding import NOTHING, Contract, Facts, Fill, need, require_unpadded
from systile_dialect.proofs import are_equal
from systile_dialect.ranges import Ranges


def _transpose_axes(op: ir.Operation) -> AxisMap:
    order = integers(op, "permutation")
    return AxisMap(operands=[range(len(order))], results=[order])


def _reverse_axes(op: ir.Operation) -> AxisMap:
    axes = range(op.result.type.rank)
    return AxisMap([axes], [axes], whole=integers(op, "dimensions"))


def _bitcast_axes(op: ir.Operation) -> AxisMap:
    """Between types of unequal width, the narrower has one more axis: the parts of an element."""
    ranks = op.operands[0].type.rank, op.result.type.rank
    old, new = ([a if a < min(ranks) else None for a in range(rank)] for rank in ranks)
    return AxisMap([old], [new])


def _broadcast_axes(op: ir.Operation) -> AxisMap:
    """An axis of one element that is repeated is paired with none. A bare `?` may be such."""
    targets, result = integers(op, "broadcast_dimensions"), op.result.type
    old, new = known_extents(op.operands[0].type), known_extents(result)
    labels: list[int | None] = [None] * len(targets)
    if old and new:
        labels = [None if n == 1 and new[a] != 1 else a for n, a in zip(old, targets, strict=True)]
    return AxisMap([labels], [range(result.rank)])


def _broadcast_pairs(op: ir.Operation) -> Pairs:
    """Only storage of one element is repeated, so an axis with padding keeps its extent."""
    source, targets = op.operands[0], integers(op, "broadcast_dimensions")
    old, new = extents_of(source), extents_of(op.result)
    return (([old[axis]], [new[targets[axis]]]) for axis in padded_axes(source))


def _broadcast(op: ir.Operation) -> Contract:
    def leaves(facts: Sequence[Facts]) -> Iterator[Fill]:
        if (value := uniform_value(op.operands[0])) is not None:
            yield Fill(value, padded_axes(op.result))
        yield from moved_facts(op, facts)

    return Contract(leaves=leaves)


def _reshape_axes(op: ir.Operation) -> AxisMap:
    """An axis survives if it keeps its extent, and has as many elements before it."""

    def places(value: ir.Value) -> list[tuple[Extent, Extent] | None]:
        extents = known_extents(value.type) or [1] * value.type.rank
        pairs = zip(accumulate(extents, mul), extents, strict=True)
        return [(through, n) if n != 1 and through != 0 else None for through, n in pairs]

    old, new = places(op.operands[0]), places(op.result)
    before = [new.index(place) if place and place in new else None for place in old]
    return AxisMap([before], [[axis if axis in before else None for axis in range(len(new))]])


def _runs(op: ir.Operation, value: ir.Value) -> list[tuple[int, Extent]]:
    """The storage as nested runs with a real prefix: an unpadded axis joins the one before it."""
    runs: list[tuple[int, Extent]] = [(1, 1)]
    for size, extent in zip(value.type.shape, extents_of(value), strict=True):
        if size == extent or (not isinstance(extent, int) and are_equal(op, [size], [extent])):
            runs[-1] = (runs[-1][0] * size, runs[-1][1] * size)
        else:
            runs.append((size, extent))
    return runs


def _reshape(op: ir.Operation) -> Contract:
    source, result = op.operands[0], op.result
    (old_sizes, old), (new_sizes, new) = (zip(*_runs(op, v), strict=True) for v in (source, result))
    if old_sizes != new_sizes or not are_equal(op, old, new):
        raise violation(op, "contract", f"mixes padding into data: {source.type} to {result.type}")
    return NOTHING


def _slice_axes(op: ir.Operation) -> AxisMap:
    old, new = known_extents(op.operands[0].type), known_extents(op.result.type)
    steps = list(zip(integers(op, "start_indices"), integers(op, "strides"), strict=True))
    axes = range(len(steps))
    kept = [a for a in axes if old and new and steps[a] == (0, 1) and old[a] == new[a]]
    return resizing(len(axes), set(axes).difference(kept))


def _slice_reach(op: ir.Operation) -> Iterator[Reach]:
    steps = integers(op, "start_indices"), integers(op, "strides")
    columns = zip(extents_of(op.result), extents_of(op.operands[0]), *steps, strict=True)
    for new, old, start, stride in columns:
        available = (old - start + stride - 1) // stride
        yield Reach(new, ex.maximum(available, 0) if start else available)


def _pad(op: ir.Operation) -> Contract:
    source, value = op.operands
    low, gaps = integers(op, "edge_padding_low"), integers(op, "interior_padding")
    old, new = extents_of(source), extents_of(op.result)
    exposed = [
        axis
        for axis in padded_axes(source)
        if not Ranges().is_non_negative(low[axis] + old[axis] * (gaps[axis] + 1) - new[axis])
    ]
    if (fill := uniform_value(value)) is None:
        require_unpadded(op, source, exposed, "operand, as the padding value is not a constant")
        return NOTHING
    return Contract(need(op, 0, fill, exposed, "the padding becomes part of the result"))


def _concatenate_axes(op: ir.Operation) -> AxisMap:
    return resizing(op.result.type.rank, [integer(op, "dimension")], len(op.operands))


def _concatenate_pairs(op: ir.Operation) -> Pairs:
    axis = integer(op, "dimension")
    yield [sum(extents_of(value)[axis] for value in op.operands)], [extents_of(op.result)[axis]]


def _concatenate(op: ir.Operation) -> Contract:
    for value in list(op.operands)[:-1]:
        require_unpadded(op, value, [integer(op, "dimension")], "operands but the last")
    return NOTHING


define("transpose", Kind.VIEW, axes=_transpose_axes)
define("reverse", Kind.VIEW, axes=_reverse_axes, contract=pads_parallel_axes)
define("bitcast_convert", Kind.VIEW, axes=_bitcast_axes, contract=pads_parallel_axes)
define(
    "broadcast_in_dim", Kind.VIEW, axes=_broadcast_axes, contract=_broadcast, pairs=_broadcast_pairs
)
define("dynamic_broadcast_in_dim", Kind.VIEW, contract=None)
define("reshape", Kind.VIEW, axes=_reshape_axes, contract=_reshape)
define("dynamic_reshape", Kind.VIEW, axes=_reshape_axes, contract=None)
define("slice", Kind.SLICE, axes=_slice_axes, contract=moves_facts, reach=_slice_reach)
define("pad", Kind.ASSEMBLY, contract=_pad)
define("dynamic_pad", Kind.ASSEMBLY, contract=None)
define(
    "concatenate",
    Kind.ASSEMBLY,
    axes=_concatenate_axes,
    contract=_concatenate,
    pairs=_concatenate_pairs,
)
