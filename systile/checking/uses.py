"""What a program does with each argument, and so which values suit it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from jaxlib.mlir import ir

from systile.checking.rounding import holds_floats, short_name
from systile.loading.inputs import Spread
from systile_dialect import attributes, dtypes
from systile_dialect.attributes import named
from systile_dialect.constants import is_constant, uniform_value
from systile_dialect.definitions import ELEMENTWISE
from systile_dialect.definitions.table import Kind, names_of
from systile_dialect.lattice_type import dtype_of, known_extents
from systile_dialect.ops import BindOp
from systile_dialect.products import PRODUCTS
from systile_dialect.traversal import (
    CONTROL_FLOW,
    TERMINATORS,
    before_any,
    definition,
    destinations,
    producer,
)

_ACTIVATION = Spread(deviation=1.0)
_NEAR_ZERO = Spread(deviation=0.25)
_NEAR_ONE = Spread(mean=1.0, deviation=0.25)
_COUNT = (1, 7)
_PLAIN_INTEGER = 100

SUMS, SCALES = named("add subtract"), named("multiply divide")
_MOVES = names_of(Kind.VIEW, Kind.SLICE, Kind.GATHER) | named("convert")
_MIXES = _MOVES | names_of(Kind.ASSEMBLY) | named("add select maximum minimum clamp")
_LINEAR = _MOVES | names_of(Kind.ASSEMBLY) | named("abs negate")
_NEEDS_POSITIVE = named("sqrt rsqrt log log_plus_one log2 power")

Range = tuple[int, int]
"""The lowest and the highest integer."""


class Use(NamedTuple):
    op: ir.Operation
    operand: int

    @property
    def value(self) -> ir.Value:
        return self.op.operands[self.operand]


def uses_of(argument: ir.Value, passes_on: Callable[[Use], bool]) -> Iterator[Use]:
    """Each use of a value, and of what loops and the uses that pass it on make of it."""
    pending, seen = [argument], {argument}
    for value in pending:
        for each in value.uses:
            use = Use(each.owner.operation, each.operand_number)
            yield use
            is_data = use.operand == 0 or use.op.name not in _MOVES
            onward = [use.op.results[0]] if is_data and passes_on(use) else _carried(use)
            pending += [x for x in onward if x not in seen]
            seen.update(onward)


def _carried(use: Use) -> list[ir.Value]:
    op = use.op.parent.operation if use.op.name == "stablehlo.return" else use.op
    lists = destinations(op) if op.name in CONTROL_FLOW else []
    carried = (values[use.operand] for values in lists if use.operand < len(values))
    return [value for value in carried if value.type == use.value.type]


def meetings(argument: ir.Value) -> list[Use]:
    """Where an argument, perhaps moved or scaled by a constant, is first computed with."""

    def is_linear(use: Use) -> bool:
        is_divisor = use.op.name == "stablehlo.divide" and use.operand == 1
        return use.op.name in _LINEAR or (_is_with_constant(use, SCALES) and not is_divisor)

    ignored = CONTROL_FLOW | TERMINATORS | names_of(Kind.SOURCE)
    uses = uses_of(argument, is_linear)
    return [use for use in uses if not is_linear(use) and use.op.name not in ignored]


def _is_with_constant(use: Use, names: frozenset[str]) -> bool:
    return use.op.name in names and is_constant(unmoved(use.op.operands[1 - use.operand]))


def unmoved(value: ir.Value) -> ir.Value:
    """The value as it was before any view, slice or conversion."""
    return before_any(_MOVES, value)


def is_per_feature(argument: ir.Value) -> bool:
    """Whether it is a vector or a scalar that is repeated over larger values, as a bias is."""

    def long_axes(value: ir.Value) -> int:
        return sum(extent != 1 for extent in known_extents(value.type) or value.type.shape)

    uses = uses_of(argument, lambda use: use.op.name in _MOVES or use.op.name in ELEMENTWISE)
    return long_axes(argument) <= 1 and any(
        "broadcast" in use.op.name and long_axes(use.op.result) > long_axes(use.value)
        for use in uses
    )


def spread_of(argument: ir.Value) -> Spread:
    if not dtypes.is_known(argument.type.element_type):
        return Spread()
    return _float_spread(argument) if holds_floats(argument) else _integer_spread(argument)


def _float_spread(argument: ir.Value) -> Spread:
    # A variance, or an optimiser's second moment, is only scaled and added to before its root.
    before_root = _MIXES | SCALES | named("abs")
    uses = list(uses_of(argument, lambda use: use.op.name in before_root))
    names = {use.op.name for use in uses}
    has_root = any(use.op.name in _NEEDS_POSITIVE and use.operand == 0 for use in uses)
    if has_root and not names & (PRODUCTS | named("reduce")):
        return _NEAR_ONE._replace(sign="either" if "stablehlo.abs" in names else "positive")
    if not is_per_feature(argument):
        return _ACTIVATION
    is_gain = any(use.op.name in SCALES for use in meetings(argument))
    return _NEAR_ONE if is_gain else _NEAR_ZERO


def _integer_spread(argument: ir.Value) -> Spread:
    dtype = dtype_of(argument)
    if dtypes.kind(dtype) == "bool":
        return Spread()
    lowest, highest = map(int, dtypes.limits(dtype))
    uses = list(uses_of(argument, lambda use: use.op.name in _MIXES))
    plain = (lowest, highest) if dtypes.bits(dtype) <= 8 else (-_PLAIN_INTEGER, _PLAIN_INTEGER)
    # What an index may be comes before what makes a comparison go both ways.
    as_integer = [use for use in uses if not holds_floats(use.value)]
    ranges = _ranges(as_integer, _LIMITS) or _ranges(uses, _HINTS) or [plain]
    high = min(highest, *(high for _, high in ranges))
    low = max(lowest, *(low for low, _ in ranges))
    return Spread(integers=(min(low, high), high))


Rule = Callable[[Use], Range | None]


def _ranges(uses: list[Use], rules: dict[str, Rule]) -> list[Range]:
    with_names = ((use, use.op.name.removeprefix("stablehlo.")) for use in uses)
    return [found for use, name in with_names if name in rules and (found := rules[name](use))]


def _extents(value: ir.Value) -> list[int]:
    """An extent that is not a number is at least 1."""
    extents = known_extents(value.type) or value.type.shape
    return [max(extent, 1) if isinstance(extent, int) else 1 for extent in extents]


def _index(use: Use) -> Range | None:
    """The indices of a gather or a scatter, whose windows are to lie within its first operand."""
    extents, sizes = _extents(use.op.operands[0]), attributes.integers(use.op, "slice_sizes")
    axes = attributes.indexing_of(use.op).indexed
    room = (extents[axis] - (sizes[axis] if sizes else 1) for axis in axes)
    # The indices follow the tables, of which there is one for each result.
    return (0, min(room, default=0)) if use.operand == len(use.op.results) else None


def _window_start(use: Use) -> Range | None:
    op = use.op
    whole = _extents(op.operands[0])
    axis = use.operand - (len(op.operands) - len(whole))
    window = _extents(op.operands[1] if "update" in op.name else op.result)
    return (0, max(whole[axis] - window[axis] - _offset(use.value), 0)) if axis >= 0 else None


def _offset(value: ir.Value) -> int:
    """The constant that has been added to an index, apart from the one that wraps a negative."""
    if op := producer(value, "stablehlo.select"):
        return _offset(op.operands[2])
    if op := producer(value, "stablehlo.add"):
        return sum(int(uniform_value(operand) or 0) for operand in op.operands)
    return 0


def _dimension_size(use: Use) -> Range | None:
    size = _extents(use.op.operands[0])[attributes.integer(use.op, "dimension")]
    return (1, size) if use.operand == 1 else None


def _shift(use: Use) -> Range | None:
    return (0, dtypes.bits(dtype_of(use.value)) - 1) if use.operand == 1 else None


def _size(use: Use) -> Range | None:
    return _COUNT if use.operand == len(use.op.operands) - 1 else None


def _loop_bound(use: Use) -> Range | None:
    parent = use.op.parent.operation
    is_test = parent.name == "stablehlo.while" and use.op.block == parent.regions[0].blocks[0]
    return _COUNT if is_test else None


def _compared(use: Use) -> Range | None:
    """Around the constant, or along the iota, on the other side."""
    other = unmoved(use.op.operands[1 - use.operand])
    if holds_floats(other):
        return None
    if (source := definition(other)) and short_name(source) == "iota":
        return 0, _extents(other)[attributes.integer(source, "iota_dimension")] - 1
    if (constant := uniform_value(other)) is None or abs(int(constant)) >= 2**30:
        return None
    if constant == 0 and attributes.keyword(use.op, "comparison_direction") in ("LT", "GE"):
        return -_PLAIN_INTEGER, _PLAIN_INTEGER
    return min(2 * int(constant), 0), max(2 * int(constant), 1)


def _converted(use: Use) -> Range | None:
    """A flag, or a count. A narrow integer is more likely a quantised number."""
    if holds_floats(use.value):
        return None
    if dtypes.kind(dtype_of(use.op.result)) == "bool":
        return 0, 1
    is_wide = dtypes.bits(dtype_of(use.value)) > 8
    return (0, _COUNT[1]) if is_wide and holds_floats(use.op.result) else None


def _complemented(use: Use) -> Range | None:
    """What is taken from 1 is a mask."""
    return (0, 1) if uniform_value(unmoved(use.op.operands[0])) == 1 else None


def _any_bits(use: Use) -> Range:
    return -(2**62), 2**62


_LIMITS: dict[str, Rule] = {
    **dict.fromkeys(("gather", "dynamic_gather", "scatter"), _index),
    **dict.fromkeys(("dynamic_slice", "dynamic_update_slice"), _window_start),
    "set_dimension_size": _dimension_size,
    "case": lambda use: (0, len(use.op.regions) - 1),
    "compare": _loop_bound,
    "power": lambda use: _COUNT if use.operand == 1 else None,
    **dict.fromkeys(("shift_left", "shift_right_logical", "shift_right_arithmetic"), _shift),
    **dict.fromkeys((BindOp.NAME, "dynamic_iota", "dynamic_reshape"), _size),
}
"""What an op allows."""
_HINTS: dict[str, Rule] = {
    "compare": _compared,
    "convert": _converted,
    "subtract": _complemented,
    **dict.fromkeys(("xor", "popcnt", "rng_bit_generator"), _any_bits),
}
"""What makes an op's results vary."""
