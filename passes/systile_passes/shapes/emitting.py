"""Shape arithmetic in plain StableHLO, for ops that say it in some other way.

A size is a scalar i64 tensor. Ops are created at the current insertion point.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import TypeAlias

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.lattice_type import is_dynamic

STRETCH = "systile.stretch"
"""On a gather that repeats an axis of 1, and leaves any other as it is."""

Size: TypeAlias = ir.Value | int


def tensor(shape: Sequence[int], element: ir.Type | None = None) -> ir.Type:
    """A tensor type. Its elements are i64 by default, and in place of `index`."""
    is_size = element is None or isinstance(element, ir.IndexType)
    return ir.RankedTensorType.get(shape, ir.IntegerType.get_signless(64) if is_size else element)


def as_value(size: Size) -> ir.Value:
    return builder.constant(np.int64(size)) if isinstance(size, int) else converted(size)


def converted(value: ir.Value, element: ir.Type | None = None) -> ir.Value:
    return recast(value, tensor(value.type.shape, element))


def computed(name: str, left: Size, right: Size) -> ir.Value:
    return builder.create(name, tensor([]), as_value(left), as_value(right))


def size_product(sizes: Sequence[Size]) -> ir.Value:
    return reduce(partial(computed, "multiply"), sizes, as_value(1))


def size_of(value: ir.Value, axis: int) -> Size:
    if not value.type.is_dynamic_dim(axis):
        return int(value.type.shape[axis])
    scalar = tensor([], ir.IntegerType.get_signless(32))
    return converted(builder.create("get_dimension_size", scalar, value, dimension=axis))


def sizes_of(value: ir.Value) -> list[Size]:
    return [size_of(value, axis) for axis in range(value.type.rank)]


def stacked(scalars: Sequence[Size], element: ir.Type | None = None) -> ir.Value:
    """A vector of these scalars."""
    if all(isinstance(each, int) for each in scalars):
        return converted(builder.constant(np.array(scalars, np.int64)), element)
    values = (converted(as_value(x) if isinstance(x, int) else x, element) for x in scalars)
    parts = [builder.create("reshape", tensor([1], element), value) for value in values]
    return builder.create("concatenate", tensor([len(parts)], element), *parts, dimension=0)


def element_at(value: ir.Value, index: Sequence[int]) -> ir.Value:
    element, ones = value.type.element_type, [1] * len(index)
    if not index:
        return value
    bounds = {"start_indices": index, "limit_indices": [i + 1 for i in index], "strides": ones}
    one = builder.create("slice", tensor(ones, element), value, **bounds)
    return builder.create("reshape", tensor([], element), one)


def require(holds: ir.Value, message: str, *quoted: Size) -> None:
    """Emits a shape assertion. The message may quote sizes as {0}, {1} and so on."""
    operands = [holds, *map(as_value, quoted)]
    marks = {"call_target_name": "shape_assertion", "has_side_effect": True}
    builder.create_op("custom_call", [], operands, error_message=message, **marks)


def compared(left: Size, direction: str, right: Size) -> ir.Value:
    return builder.compare(as_value(left), direction, as_value(right))


def broadcast_size(left: Size, right: Size) -> Size:
    """The size to which NumPy would broadcast these two."""
    if isinstance(left, int) and left == 1:
        return right
    if isinstance(right, int) and right == 1:
        return left
    if isinstance(left, int) or isinstance(right, int):
        known, other = (left, right) if isinstance(left, int) else (right, left)
        _require_one_of(other, 1, known)
        return known
    larger = computed("maximum", left, right)
    _require_one_of(computed("minimum", left, right), 1, larger)
    return larger


def _require_one_of(size: Size, first: Size, second: Size) -> None:
    either = [compared(size, "EQ", first), compared(size, "EQ", second)]
    holds = builder.apply("or", *either)
    require(holds, "an axis of {0} cannot be broadcast to one of {1}", size, second)


def stretched(value: ir.Value, axis: int, size: Size) -> ir.Value:
    """`value` with this size along a `?` axis that has it already, or else has 1.

    A gather does both, as it clamps its indices.
    """
    length = size if isinstance(size, int) else ir.ShapedType.get_dynamic_size()
    indices = builder.create("dynamic_iota", tensor([length]), stacked([size]), iota_dimension=0)
    window, shape = sizes_of(value), list(value.type.shape)
    window[axis], shape[axis] = 1, length
    others = [each for each in range(len(shape)) if each != axis]
    numbers = ir.Attribute.parse(
        f"#stablehlo.gather<offset_dims = {others}, collapsed_slice_dims = [{axis}], "
        f"start_index_map = [{axis}], index_vector_dim = 1>"
    )
    result = tensor(shape, value.type.element_type)
    marks = {"dimension_numbers": numbers, STRETCH: ir.UnitAttr.get()}
    return builder.create("dynamic_gather", result, value, indices, stacked(window), **marks)


def broadcast(
    value: ir.Value, axes: Sequence[int], sizes: Sequence[Size], shape: Sequence[int]
) -> ir.Value:
    """`value`, spread along the other axes of a result with these sizes and this static shape."""
    result = tensor(shape, value.type.element_type)
    if value.type == result and list(axes) == sorted(axes):
        return value
    if result.has_static_shape and not is_dynamic(value):
        return builder.create("broadcast_in_dim", result, value, broadcast_dimensions=axes)
    return builder.create(
        "dynamic_broadcast_in_dim", result, value, stacked(sizes), broadcast_dimensions=axes
    )


def recast(value: ir.Value, wanted: ir.Type) -> ir.Value:
    """The same value, under a type with other elements, or with more or fewer `?`."""
    return value if value.type == wanted else builder.create("convert", wanted, value)
