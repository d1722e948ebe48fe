"""Ops that move elements. Each must keep the real ones a prefix of every axis."""

from collections.abc import Iterator, Sequence

from jaxlib.mlir import ir

from systile_dialect.attributes import integer, integers
from systile_dialect.constants import uniform_value
from systile_dialect.extent import Extent
from systile_dialect.families import BATCHED
from systile_dialect.lattice_type import extents_of, padded_axes
from systile_dialect.ops import violation
from systile_dialect.padding import (
    NOTHING,
    Contract,
    Facts,
    Fill,
    need,
    padding_rule,
    require_unpadded,
)
from systile_dialect.proofs import are_equal
from systile_dialect.ranges import Ranges


@padding_rule("stablehlo.broadcast_in_dim")
def _broadcast(op: ir.Operation) -> Contract:
    source = op.operands[0]

    def leaves(facts: Sequence[Facts]) -> Iterator[Fill]:
        if (axes := padded_axes(op.result)) and (value := uniform_value(source)) is not None:
            yield Fill(value, axes)
        for fact in facts[0]:
            targets = integers(op, "broadcast_dimensions")
            yield fact.along(targets[axis] for axis in fact.axes)

    return Contract(leaves=leaves)


@padding_rule("stablehlo.transpose")
def _transpose(op: ir.Operation) -> Contract:
    order = integers(op, "permutation")
    return Contract(leaves=lambda facts: (f.along(map(order.index, f.axes)) for f in facts[0]))


def _runs(op: ir.Operation, value: ir.Value) -> list[tuple[int, Extent]]:
    """The storage as nested runs with a real prefix: an unpadded axis joins the one before it."""
    runs: list[tuple[int, Extent]] = [(1, 1)]
    for size, extent in zip(value.type.shape, extents_of(value), strict=True):
        if are_equal(op, [size], [extent]):
            runs[-1] = (runs[-1][0] * size, runs[-1][1] * size)
        else:
            runs.append((size, extent))
    return runs


@padding_rule("stablehlo.reshape")
def _reshape(op: ir.Operation) -> Contract:
    source, result = op.operands[0], op.result
    (old_sizes, old), (new_sizes, new) = (zip(*_runs(op, v), strict=True) for v in (source, result))
    if old_sizes != new_sizes or not are_equal(op, old, new):
        raise violation(op, "contract", f"mixes padding into data: {source.type} to {result.type}")
    return NOTHING


@padding_rule("stablehlo.slice")
def _slice(op: ir.Operation) -> Contract:
    old, new = extents_of(op.operands[0]), extents_of(op.result)
    starts, strides = integers(op, "start_indices"), integers(op, "strides")
    whole = {a for a in range(len(old)) if (starts[a], strides[a], new[a]) == (0, 1, old[a])}
    kept = whole & padded_axes(op.result)
    return Contract(leaves=lambda facts: (fact.along(fact.axes & kept) for fact in facts[0]))


@padding_rule("stablehlo.pad")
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


@padding_rule("stablehlo.concatenate")
def _concatenate(op: ir.Operation) -> Contract:
    for value in list(op.operands)[:-1]:
        require_unpadded(op, value, [integer(op, "dimension")], "operands but the last")
    return NOTHING


@padding_rule("stablehlo.reverse")
def _reverse(op: ir.Operation) -> Contract:
    require_unpadded(op, op.operands[0], integers(op, "dimensions"), "operand")
    return NOTHING


def core_axes(op: ir.Operation) -> range:
    """The axes that an FFT or a matrix factorisation works on as a whole."""
    rank = op.operands[0].type.rank
    return range(rank - (len(integers(op, "fft_length")) or 2), rank)


@padding_rule(*BATCHED)
def _batched(op: ir.Operation) -> Contract:
    for value in op.operands:
        require_unpadded(op, value, core_axes(op), "operands")
    return NOTHING
