"""XLA's bounded dynamism, as plain `?` dimensions.

An argument's bound becomes an assertion. `set_dimension_size` becomes a slice, whose length is a
symbol of its own if only the running program knows it.
"""

from __future__ import annotations

import re
from itertools import count, product
from math import prod

from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.attributes import integer, integers
from systile_dialect.definitions import ELEMENTWISE
from systile_dialect.lattice_type import is_dynamic
from systile_dialect.ops import BindOp
from systile_dialect.signature import BUCKET, CUTS, bucket_of
from systile_dialect.traversal import body, function_name, terminator, values_of, walk
from systile_passes.shapes import emitting as emit

_BOUNDS = re.compile(r"#(?:stablehlo\.bounds<|\w+\.type_extensions<bounds = \[)([\d?, ]*)")


def bounds_of(type_: ir.Type) -> dict[int, int]:
    """The most that each axis can hold, for those of which that is known."""
    match = _BOUNDS.search(str(type_))
    stated = [each.strip() for each in match[1].split(",")] if match else []
    bounds = {axis: int(each) for axis, each in enumerate(stated) if each.isdigit()}
    return bounds | {axis: size for axis, size in enumerate(type_.shape) if size >= 0}


def has_bounds(function: ir.Operation) -> bool:
    return any(
        _BOUNDS.search(str(value.type)) for value in values_of(function) if is_dynamic(value)
    )


def remove_bounds(function: ir.Operation) -> None:
    stated = {value: bounds_of(value.type) for value in values_of(function) if is_dynamic(value)}
    for value in stated:
        if _BOUNDS.search(str(value.type)):
            value.set_type(ir.RankedTensorType.get(value.type.shape, value.type.element_type))
    builder.update_function_type(function)
    ops, sizes = walk(function), _Sizes(function)
    with ir.InsertionPoint.at_block_begin(body(function)), function.location:
        for number, argument in enumerate(body(function).arguments):
            for axis, bound in stated.get(argument, {}).items():
                if argument.type.is_dynamic_dim(axis):
                    what = f"axis {axis} of argument {number}"
                    _require_at_most(emit.size_of(argument, axis), bound, what)
    for op in ops:
        with ir.InsertionPoint(op), op.location:
            if op.name == "stablehlo.set_dimension_size":
                operand, axis = op.operands[0], integer(op, "dimension")
                known = stated.get(op.result, {}) | stated.get(operand, bounds_of(operand.type))
                new = _resized(op, known.get(axis), sizes)
            elif op.name in _DYNAMIC_FORMS and is_dynamic(op.result):
                new = _DYNAMIC_FORMS[op.name](op)
            else:
                if op.name in ELEMENTWISE and is_dynamic(op.results[0]):
                    _cut_static_operands(op)
                continue
        stated[new] = stated.pop(op.result, {})
        builder.replace(op, [new])
    if bucket_of(function) and function_name(function) == "main":
        _return_sizes(function, stated)


def _require_at_most(size: emit.Size, bound: int, what: str) -> None:
    emit.require(
        emit.compared(bound, "GE", size), f"{what} is {{0}}, above its bound, {bound}", size
    )


class _Sizes:
    """Gives the sizes that `set_dimension_size` is handed in a form that shape inference reads."""

    def __init__(self, function: ir.Operation) -> None:
        self._function = function
        self._bound: dict[tuple[ir.Value, int], ir.Value] = {}
        # The host must know the shapes of the results, so their sizes are best read from arguments.
        gives_dynamic = any(map(is_dynamic, terminator(body(function)).operands))
        arguments = body(function).arguments
        self._on_host = {x for x in arguments if gives_dynamic and not getattr(x.type, "rank", 1)}

    def known(self, size: ir.Value, bound: int | None) -> ir.Value:
        if bound is None:
            return size
        if not self._depends_on_data(size):
            _require_at_most(size, bound, "a size that is set")
            return size
        if (size, bound) not in self._bound:
            bucket = bucket_of(self._function)
            symbol = next(name for i in count() if (name := f"m{i}") not in bucket)
            self._function.attributes[BUCKET] = builder.attribute(bucket | {symbol: bound})
            with builder.after(size):
                bind = builder.create(BindOp.NAME, size.type, size, symbol=symbol)
            self._bound[size, bound] = bind
        return self._bound[size, bound]

    def _depends_on_data(self, size: ir.Value) -> bool:
        pending, seen = [size], {size}
        for value in pending:
            if not isinstance(value, ir.OpResult):
                if value not in self._on_host:
                    return True
            elif len(value.owner.regions):
                return True
            elif value.owner.name != "stablehlo.get_dimension_size":
                pending += [x for x in value.owner.operands if x not in seen]
                seen.update(value.owner.operands)
        return False


def _resized(op: ir.Operation, bound: int | None, sizes: _Sizes) -> ir.Value:
    """A `set_dimension_size` as a slice.

    Elements beyond the operand's own size are unspecified, and get zeros.
    """
    value, axis = op.operands[0], integer(op, "dimension")
    if value.type.is_dynamic_dim(axis) and bound is not None:
        value = _padded(value, {axis: bound})
    limits = emit.sizes_of(value)
    is_static = not op.result.type.is_dynamic_dim(axis)
    limits[axis] = op.result.type.shape[axis] if is_static else sizes.known(op.operands[1], bound)
    window = map(emit.stacked, ([0] * len(limits), limits, [1] * len(limits)))
    return builder.create("real_dynamic_slice", op.result.type, value, *window)


def _padded(value: ir.Value, bounds: dict[int, int]) -> ir.Value:
    """With zeros up to the bound, along each axis that has one."""
    sizes, element = emit.sizes_of(value), value.type.element_type
    high = [
        emit.computed("subtract", bounds[axis], size) if axis in bounds else 0
        for axis, size in enumerate(sizes)
    ]
    shape = [bounds.get(axis, size) for axis, size in enumerate(value.type.shape)]
    zero, zeros = emit.converted(emit.as_value(0), element), emit.stacked([0] * len(sizes))
    amounts = zeros, emit.stacked(high), zeros
    return builder.create("dynamic_pad", emit.tensor(shape, element), value, zero, *amounts)


def _return_sizes(main: ir.Operation, stated: dict[ir.Value, dict[int, int]]) -> None:
    """Pads `main`'s dynamic results to their bounds, and returns their real sizes after them.

    The host cannot work out a size that depends on data, so the program tells it.
    """
    end = terminator(body(main))
    results, sizes, cuts = list(end.operands), [], []
    with ir.InsertionPoint(end), end.location:
        for number, value in enumerate(results):
            bounds = stated.get(value, {}).items()
            if open_axes := {a: bound for a, bound in bounds if value.type.is_dynamic_dim(a)}:
                results[number] = _padded(value, open_axes)
                for axis in open_axes:
                    size = emit.as_value(emit.size_of(value, axis))
                    sizes.append(emit.converted(size, ir.IntegerType.get_signless(32)))
                    cuts += [number, axis]
    if cuts:
        builder.set_results(main, [*results, *sizes])
        main.attributes[CUTS] = builder.attribute(cuts)


def _cut_static_operands(op: ir.Operation) -> None:
    """Slices an elementwise op's static axes to the sizes of its dynamic operands.

    XLA lets a tensor of the full size meet one that is only partly real.
    """
    for index, value in enumerate(op.operands):
        if not (rank := value.type.rank):
            continue
        sizes = emit.sizes_of(value)
        shape = list(value.type.shape)
        for axis, other in product(range(rank), op.operands):
            if shape[axis] >= 0 and other.type.rank and other.type.is_dynamic_dim(axis):
                sizes[axis], shape[axis] = emit.size_of(other, axis), other.type.shape[axis]
        if shape != value.type.shape:
            window = map(emit.stacked, ([0] * rank, sizes, [1] * rank))
            result = emit.tensor(shape, value.type.element_type)
            op.operands[index] = builder.create("real_dynamic_slice", result, value, *window)


def _sliced(op: ir.Operation) -> ir.Value:
    """The slice ends where the real elements do."""
    value, sizes = op.operands[0], emit.sizes_of(op.operands[0])

    def within(name: str) -> ir.Value:
        pairs = zip(integers(op, name), sizes, strict=True)
        return emit.stacked([emit.computed("minimum", *pair) for pair in pairs])

    window = within("start_indices"), within("limit_indices"), emit.stacked(integers(op, "strides"))
    return builder.create("real_dynamic_slice", op.result.type, value, *window)


def _reshaped(op: ir.Operation) -> ir.Value:
    """The one `?` of the result takes what the other axes leave."""
    total, shape = emit.size_product(emit.sizes_of(op.operands[0])), op.result.type.shape
    rest = emit.computed("divide", total, prod(size for size in shape if size >= 0))
    sizes = emit.stacked([size if size >= 0 else rest for size in shape])
    return builder.create("dynamic_reshape", op.result.type, op.operands[0], sizes)


def _broadcast(op: ir.Operation) -> ir.Value:
    value, axes, shape = op.operands[0], integers(op, "broadcast_dimensions"), op.result.type.shape
    own = dict(zip(axes, emit.sizes_of(value), strict=True))
    sizes = [size if size >= 0 else own.get(axis, 1) for axis, size in enumerate(shape)]
    return emit.broadcast(value, axes, sizes, shape)


_DYNAMIC_FORMS = {
    "stablehlo.reshape": _reshaped,
    "stablehlo.broadcast_in_dim": _broadcast,
    "stablehlo.slice": _sliced,
}
