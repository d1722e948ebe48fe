"""For bodies with no known neutral value: one more input, which flags the real elements."""

from collections.abc import Callable, Sequence
from functools import partial

from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.combiners import FLAGGED
from systile_dialect.lattice_type import logical_type
from systile_passes.logical import BOOL, Values

_choose = partial(builder.apply, "select")


def flag_combiner(op: ir.Operation, original: ir.Block) -> Values:
    """Gives `op` a body that combines two real elements as `original` does, and skips any other.

    Returns the op's results without the flags.
    """
    count = len(original.arguments) // 2
    types = [*(a.type for a in list(original.arguments)[:count]), logical_type((), BOOL)]

    def write(*arguments: ir.Value) -> Values:
        (*left, left_real), (*right, right_real) = arguments[: count + 1], arguments[count + 1 :]
        combined = builder.copy_block(original, [*left, *right])
        columns = zip(left, right, combined, strict=True)
        kept = [_choose(right_real, _choose(left_real, both, b), a) for a, b, both in columns]
        return [*kept, builder.apply("or", left_real, right_real)]

    op.attributes[FLAGGED] = ir.UnitAttr.get()
    builder.write_region(op.regions[0], types * 2, write)
    return list(op.results)[:-1]


def flag_comparator(
    op: ir.Operation, types: Sequence[ir.Type], before: Callable[[Values], ir.Value]
) -> None:
    """Gives `op` a body that orders real elements by `before`, and puts all others after them."""

    def write(*arguments: ir.Value) -> Values:
        *pairs, left_real, right_real = arguments
        return [_choose(builder.apply("and", left_real, right_real), before(pairs), left_real)]

    op.attributes[FLAGGED] = ir.UnitAttr.get()
    builder.write_region(op.regions[0], [*types, *[logical_type((), BOOL)] * 2], write)
