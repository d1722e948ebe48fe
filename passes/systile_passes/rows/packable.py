"""Which ops of a row's function can run once, on all rows set end to end."""

from collections.abc import Callable, Sequence

from jaxlib.mlir import ir

from systile_dialect.attributes import indexing_of, integer, integers, named
from systile_dialect.combiners import combiner_of
from systile_dialect.constants import uniform_value
from systile_dialect.custom_calls import own_operands
from systile_dialect.definitions.table import axes_of
from systile_dialect.dtypes import has_nan
from systile_dialect.extent import Extent, dynamic_axes
from systile_dialect.lattice_type import dtype_of, extents_of, is_static
from systile_dialect.traversal import body
from systile_passes.tiling.placing import known_sizes

# How many operands of these ops are data. The rest say what shape the result has.
_DATA_OPERANDS = {
    "stablehlo.dynamic_iota": 0,
    "stablehlo.dynamic_broadcast_in_dim": 1,
    "stablehlo.dynamic_reshape": 1,
    "stablehlo.real_dynamic_slice": 1,
    "stablehlo.dynamic_pad": 2,
}
_LINEAR = named("add subtract negate transpose reshape broadcast_in_dim slice concatenate reverse")


def data_operands(op: ir.Operation) -> list[ir.Value]:
    return own_operands(op)[: _DATA_OPERANDS.get(op.name)]


def shape_operands(op: ir.Operation) -> list[ir.Value]:
    return list(op.operands)[len(data_operands(op)) :]


def ragged_axes(value: ir.Value) -> list[int]:
    return dynamic_axes(extents_of(value))


def ragged_extent(values: Sequence[ir.Value]) -> Extent | None:
    """The extent of the one ragged axis of each of these, if they have such, and all the same."""
    each = {tuple(extents_of(value)[axis] for axis in ragged_axes(value)) for value in values}
    return next(iter(each))[0] if len(each) == 1 and len(next(iter(each))) == 1 else None


def treats_positions_alone(op: ir.Operation, varying: Sequence[ir.Value]) -> bool:
    """Whether each position of the results reads only that position of the `varying` values."""
    extent = ragged_extent([*varying, *op.results])
    shapes = list(map(known_sizes, shape_operands(op)))
    if extent is None or None in shapes or any(value not in list(op.operands) for value in varying):
        return False
    if any(not isinstance(e, int) and e != extent for shape in shapes for e in shape or ()):
        return False
    if rule := _RULES.get(op.name):
        return rule(op, ragged_axes(op.result)[0], bool(varying))
    axes, labels = axes_of(op), _ragged_labels(op)
    return len(labels) == 1 and axes.is_parallel(labels.pop())


def _ragged_labels(op: ir.Operation) -> set[int | None]:
    axes, found = axes_of(op), set[int | None]()
    for values, each in ((data_operands(op), axes.operands), (op.results, axes.results)):
        for index, value in enumerate(values):
            for axis in ragged_axes(value):
                found.add(each[index][axis] if index < len(each) else None)
    return found


def _broadcast(op: ir.Operation, axis: int, is_varying: bool) -> bool:
    source, targets = op.operands[0], integers(op, "broadcast_dimensions")
    return not is_varying or targets[ragged_axes(source)[0]] == axis


def _slice(op: ir.Operation, axis: int, is_varying: bool) -> bool:
    starts, _, strides = (known_sizes(value) or () for value in shape_operands(op))
    is_whole = (starts[axis], strides[axis]) == (0, 1) and is_static(starts)
    return is_varying and ragged_axes(op.operands[0]) == [axis] and is_whole


def _pad(op: ir.Operation, axis: int, is_varying: bool) -> bool:
    amounts = [known_sizes(value) or () for value in shape_operands(op)]
    is_whole = all(is_static(each) and each[axis] == 0 for each in amounts)
    return is_varying and ragged_axes(op.operands[0]) == [axis] and is_whole


_RULES: dict[str, Callable[[ir.Operation, int, bool], bool]] = {
    "stablehlo.dynamic_iota": lambda op, axis, _: integer(op, "iota_dimension") != axis,
    "stablehlo.dynamic_broadcast_in_dim": _broadcast,
    "stablehlo.real_dynamic_slice": _slice,
    "stablehlo.dynamic_pad": _pad,
}


def is_zero(value: ir.Value) -> bool:
    return bool(uniform_value(value) == 0)


def _adds(op: ir.Operation) -> bool:
    """Whether the op combines one operand with a body that is a sum."""
    combiner = combiner_of(body(op), op.operands[0])
    return combiner is not None and combiner.name == "stablehlo.add"


def is_linear(op: ir.Operation) -> bool:
    """Whether the sum of its result over the rows is the op itself on the sums of its operands."""
    if not all(is_static(extents_of(value)) for value in op.operands):
        return False
    if op.name == "stablehlo.convert":
        old, new = dtype_of(op.operands[0]), dtype_of(op.result)
        return old == new or (has_nan(old) and has_nan(new))
    if op.name in ("stablehlo.pad", "stablehlo.reduce"):
        return is_zero(op.operands[1]) and (op.name == "stablehlo.pad" or _adds(op))
    return op.name in _LINEAR


def summed_positions(op: ir.Operation) -> list[ir.Value]:
    """Of an op that adds up terms for the positions of one ragged axis, the operands with it."""
    operands = list(op.operands)
    if op.name == "stablehlo.scatter" and _adds(op):
        numbers, (_, indices, updates) = indexing_of(op), operands
        is_ragged = ragged_extent([indices, updates]) is not None and not ragged_axes(op.result)
        if is_ragged and ragged_axes(updates)[0] not in numbers.window_axes:
            return [indices, updates]
    if op.name == "stablehlo.reduce" and _adds(op) and is_zero(operands[1]):
        operands = operands[:1]
    elif op.name != "stablehlo.dot_general":
        return []
    labels = _ragged_labels(op)
    is_summed = len(labels) == 1 and labels.pop() in axes_of(op).reduced
    return operands if is_summed and ragged_extent(operands) is not None else []
