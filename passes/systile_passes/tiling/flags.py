"""For bodies with no known neutral value: one more input, which flags the real elements."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.combiners import FLAGGED
from systile_dialect.lattice_type import dtype_of, extents_of, logical_type
from systile_dialect.traversal import body
from systile_passes.logical import BOOL, Values
from systile_passes.tiling.tiler import Tiler

_choose = partial(builder.apply, "select")


def flag_combiner(op: ir.Operation, original: ir.Block) -> Values:
    """Gives `op` a body that combines two real elements as `original` does, and skips any other.

    Returns the op's results without the flags.
    """
    count = len(original.arguments) // 2
    types = [*original.arguments.types[:count], logical_type((), BOOL)]

    def write(*arguments: ir.Value) -> Values:
        (*left, left_real), (*right, right_real) = arguments[: count + 1], arguments[count + 1 :]
        combined = builder.copy_block(original, [*left, *right])
        columns = zip(left, right, combined, strict=True)
        kept = [_choose(right_real, _choose(left_real, both, b), a) for a, b, both in columns]
        return [*kept, builder.apply("or", left_real, right_real)]

    op.attributes[FLAGGED] = ir.UnitAttr.get()
    builder.write_region(op.regions[0], types * 2, write)
    return list(op.results)[:-1]


def with_flags(
    t: Tiler, op: ir.Operation, operands: Values, padded: Sequence[int], /, **attributes: Any
) -> Values:
    """Emits a reduce or a scatter like `op`. Flags follow its inputs, and its inits or updates."""
    count, extents = len(op.results), extents_of(op.results[0])
    first, last = t.splat(np.True_, operands[0]), t.splat(np.True_, operands[-1])
    operands = [*operands[:count], first, *operands[count:], last]
    types = [t.type(extents, dtype, padded) for dtype in (*map(dtype_of, op.results), BOOL)]
    return flag_combiner(builder.create_op(op.name, types, operands, 1, **attributes), body(op))


def flagged_sort(
    t: Tiler, inputs: Values, before: Callable[[Values], ir.Value], **attributes: Any
) -> Values:
    """Sorts lattices: their real elements by `before`, and all others after those."""

    def write(*arguments: ir.Value) -> Values:
        *pairs, left_real, right_real = arguments
        return [_choose(builder.apply("and", left_real, right_real), before(pairs), left_real)]

    operands = [*inputs, t.splat(np.True_, inputs[0])]
    attributes[FLAGGED] = ir.UnitAttr.get()
    sort = builder.create_op("sort", [value.type for value in operands], operands, 1, **attributes)
    scalars = [logical_type((), dtype_of(value)) for value in operands for _ in range(2)]
    builder.write_region(sort.regions[0], scalars, write)
    return list(sort.results)[:-1]
