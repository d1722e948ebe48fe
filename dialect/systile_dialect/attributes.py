"""Readers for the attributes of StableHLO ops, with the defaults of the specification."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from systile_dialect.extent import Extent
from systile_dialect.ranges import Ranges

_Rule = TypeVar("_Rule")

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}
"""What each `comparison_direction` computes."""


def integer(op: ir.Operation, name: str, default: int = 0) -> int:
    found = op.attributes.get(name)
    return default if found is None else int(found.value)


def integers(op: ir.Operation, name: str, default: Sequence[int] = ()) -> tuple[int, ...]:
    return tuple(op.attributes.get(name, default))


def flag(op: ir.Operation, name: str) -> bool:
    return bool(integer(op, name))


def text(op: ir.Operation, name: str, default: str = "") -> str:
    found = op.attributes.get(name)
    return default if found is None else str(found.value)


def keyword(op: ir.Operation, name: str, default: str = "") -> str:
    """The case of an enum, such as the `LT` of `#stablehlo<comparison_direction LT>`."""
    return str(op.attributes.get(name, default)).rpartition(" ")[2].rstrip(">")


def kind_of(op: ir.Operation) -> str:
    """The key of an op in tables of rules: its name, or `@target` for a custom call."""
    name: str = op.name
    return "@" + text(op, "call_target_name") if name == "stablehlo.custom_call" else name


def qualified(kind: str) -> str:
    """The full name of an op. One with no dialect is StableHLO's; `@x` is a custom call."""
    return kind if "." in kind or kind.startswith("@") else f"stablehlo.{kind}"


def named(kinds: str) -> frozenset[str]:
    """The full names of the ops in a list with spaces between."""
    return frozenset(map(qualified, kinds.split()))


class Rules(dict[str, _Rule]):
    """A table of functions, by the kind of op that each is for."""

    def register(self, *kinds: str) -> Callable[[_Rule], _Rule]:
        """A decorator that enters a function for these kinds."""

        def enter(rule: _Rule) -> _Rule:
            self.update(dict.fromkeys(map(qualified, kinds), rule))
            return rule

        return enter


class DotAxes(NamedTuple):
    """The axes of one operand of a dot_general. The result is batch, lhs free, rhs free."""

    batch: list[int]
    free: list[int]
    contracting: list[int]


def dot_axes(op: ir.Operation) -> tuple[DotAxes, DotAxes]:
    numbers = stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])

    def side(operand: int, batch: list[int], contracting: list[int]) -> DotAxes:
        axes = range(op.operands[operand].type.rank)
        return DotAxes(batch, [a for a in axes if a not in batch + contracting], contracting)

    return (
        side(0, numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions),
        side(1, numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions),
    )


def conv_numbers(op: ir.Operation) -> stablehlo.ConvDimensionNumbers:
    return stablehlo.ConvDimensionNumbers(op.attributes["dimension_numbers"])


class Indexing(NamedTuple):
    """The dimension numbers of a gather or a scatter, in the order in which StableHLO takes them.

    The *table* is the first operand. The *windows* are a gather's result, or a scatter's updates.
    """

    window_axes: list[int]
    """The axes of the windows that lie along the table."""
    collapsed: list[int]
    """The axes of the table along which a window is one element, and has no axis."""
    table_batch: list[int]
    indices_batch: list[int]
    indexed: list[int]
    """The axis of the table that each entry of an index vector counts along."""
    vector_axis: int

    @property
    def windows(self) -> dict[int, int]:
        """The axis of the table that each window axis lies along."""
        single = self.collapsed + self.table_batch
        along = (axis for axis in count() if axis not in single)
        return dict(zip(self.window_axes, along, strict=False))


def indexing_of(op: ir.Operation) -> Indexing:
    """The dimension numbers of a gather or a scatter."""
    if op.name == "stablehlo.scatter":
        scatter = stablehlo.ScatterDimensionNumbers(op.attributes["scatter_dimension_numbers"])
        windows = scatter.update_window_dims, scatter.inserted_window_dims
        batch = scatter.input_batching_dims, scatter.scatter_indices_batching_dims
        indexed = scatter.scattered_dims_to_operand_dims
        return Indexing(*windows, *batch, indexed, scatter.index_vector_dim)
    gather = stablehlo.GatherDimensionNumbers(op.attributes["dimension_numbers"])
    windows = gather.offset_dims, gather.collapsed_slice_dims
    batch = gather.operand_batching_dims, gather.start_indices_batching_dims
    return Indexing(*windows, *batch, gather.start_index_map, gather.index_vector_dim)


class Window(NamedTuple):
    """How a convolution or a pooling op slides along one axis."""

    size: Extent
    stride: int = 1
    low: Extent = 0
    high: Extent = 0
    base_dilation: int = 1
    dilation: int = 1

    @property
    def span(self) -> Extent:
        return (self.size - 1) * self.dilation + 1

    def positions(self, extent: Extent, ranges: Ranges) -> Extent:
        """How many windows fit on an axis of this extent."""
        dilated = ranges.maximum((extent - 1) * self.base_dilation + 1, 0)
        padded = self.low + dilated + self.high
        fitting = (padded - ranges.maximum(self.span, 0)) // self.stride + 1
        return 0 if padded == 0 else ranges.maximum(fitting, 0)


def windows(op: ir.Operation, sizes: Sequence[Extent]) -> list[Window]:
    """The windows of a convolution, reduce_window or select_and_scatter, given their sizes."""
    ones = [1] * len(sizes)
    convolves = "dimension_numbers" in op.attributes
    padded = "padding" in op.attributes and sizes
    padding = np.asarray(op.attributes["padding"]).tolist() if padded else [(0, 0)] * len(sizes)
    columns = zip(
        sizes,
        integers(op, "window_strides", ones),
        padding,
        integers(op, "lhs_dilation" if convolves else "base_dilations", ones),
        integers(op, "rhs_dilation" if convolves else "window_dilations", ones),
        strict=False,  # Old exporters gave dynamic_conv too many strides, and XLA ignores them.
    )
    return [Window(n, s, low, high, base, own) for n, s, (low, high), base, own in columns]
