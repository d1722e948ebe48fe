"""For bodies with no known neutral value: one more input, which flags the real elements."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.combiners import FLAGGED
from systile_dialect.lattice_type import logical_type

Values = Sequence[ir.Value]


def _choose(condition: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.create("select", a.type, condition, a, b)


def _logic(name: str, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.create(name, a.type, a, b)


def _write_body(
    op: ir.Operation, types: Sequence[ir.Type], write: Callable[[Values], Values]
) -> None:
    op.attributes[FLAGGED] = ir.UnitAttr.get()
    block = op.regions[0].blocks.append(*types)
    with ir.InsertionPoint(block):
        builder.create_op("return", [], write(list(block.arguments)))


def flag_combiner(op: ir.Operation, original: ir.Block) -> None:
    """Gives `op` a body that combines two real elements as `original` does, and skips any other."""
    count = len(original.arguments) // 2
    types = [*(a.type for a in list(original.arguments)[:count]), logical_type((), np.dtype(bool))]

    def write(arguments: Values) -> Values:
        (*left, left_real), (*right, right_real) = arguments[: count + 1], arguments[count + 1 :]
        combined = builder.copy_block(original, [*left, *right])
        columns = zip(left, right, combined, strict=True)
        kept = [_choose(right_real, _choose(left_real, both, b), a) for a, b, both in columns]
        return [*kept, _logic("or", left_real, right_real)]

    _write_body(op, types * 2, write)


def flag_comparator(
    op: ir.Operation, types: Sequence[ir.Type], before: Callable[[Values], ir.Value]
) -> None:
    """Gives `op` a body that orders real elements by `before`, and puts all others after them."""

    def write(arguments: Values) -> Values:
        *pairs, left_real, right_real = arguments
        return [_choose(_logic("and", left_real, right_real), before(pairs), left_real)]

    _write_body(op, [*types, *[logical_type((), np.dtype(bool))] * 2], write)
