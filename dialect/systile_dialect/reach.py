"""How far the ops that cut windows read into an operand. Past its extents lies padding."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from jaxlib.mlir import ir

from systile_dialect import extent as ex
from systile_dialect.attributes import gather_numbers, integers
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import extents_of, touches_lattice
from systile_dialect.signature import Requirement, ranges_of, requirements_of, set_requirements
from systile_dialect.traversal import find_all


class Reach(NamedTuple):
    """An op takes `taken` elements along an axis where there are `available` real ones."""

    taken: Extent
    available: Extent


def _slice(op: ir.Operation) -> Iterator[Reach]:
    steps = integers(op, "start_indices"), integers(op, "strides")
    columns = zip(extents_of(op.result), extents_of(op.operands[0]), *steps, strict=True)
    for new, old, start, stride in columns:
        available = (old - start + stride - 1) // stride
        yield Reach(new, ex.maximum(available, 0) if start else available)


def _dynamic_slice(op: ir.Operation) -> Iterator[Reach]:
    return map(Reach, extents_of(op.result), extents_of(op.operands[0]))


def _dynamic_update_slice(op: ir.Operation) -> Iterator[Reach]:
    """The update may be appended to the real elements."""
    old, update = extents_of(op.operands[0]), extents_of(op.operands[1])
    for new, kept, added in zip(extents_of(op.result), old, update, strict=True):
        yield Reach(new, new if new == kept + added else kept)


def _gather(op: ir.Operation) -> Iterator[Reach]:
    numbers, source, result = gather_numbers(op), extents_of(op.operands[0]), extents_of(op.result)
    single = numbers.collapsed_slice_dims + numbers.operand_batching_dims
    windowed = (extent for axis, extent in enumerate(source) if axis not in single)
    return map(Reach, (result[axis] for axis in numbers.offset_dims), windowed)


REACHES: dict[str, Callable[[ir.Operation], Iterator[Reach]]] = {
    "stablehlo.slice": _slice,
    "stablehlo.dynamic_slice": _dynamic_slice,
    "stablehlo.dynamic_update_slice": _dynamic_update_slice,
    "stablehlo.gather": _gather,
}


def require_reaches(function: ir.Operation) -> None:
    """Adds a requirement wherever the sizes decide whether an op stays within its operand.

    The host then refuses a call at which a slice of `?` elements would read padding.
    """
    ranges, known = ranges_of(function), requirements_of(function)
    stated = {requirement.non_negative: requirement for requirement in known}
    for op in filter(touches_lattice, find_all(function, *REACHES)):
        for taken, available in REACHES[op.name](op):
            room = available - taken
            if not isinstance(room, int) and not ranges.is_non_negative(room):
                message = f"'{op.name}' takes {{0}} elements along an axis that has {{1}}"
                stated.setdefault(room, Requirement(room, message, (taken, available)))
    if len(stated) > len(known):
        with function.context:
            set_requirements(function, stated.values())
