"""Rewrites one static op into its form for `?` shapes, once its values have their extents.

    %y = stablehlo.slice %x [3:19] : tensor<16xf32>

becomes, if 3 is `k0` and 19 is `n`,

    %y = stablehlo.real_dynamic_slice %x, [k0], [n], [1] : tensor<?xf32, #systile.extents<[n - k0]>>
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

from systile_dialect import builder
from systile_dialect import extent as ex
from systile_dialect.attributes import Rules, indexing_of, integer, integers, keyword
from systile_dialect.custom_calls import CONFIGURATION, SHAPE_OPERANDS, SHARDING_RULE, with_operands
from systile_dialect.definitions.table import axes_of
from systile_dialect.definitions.transforms import DYNAMIC_FFT
from systile_dialect.errors import UnsupportedOpError
from systile_dialect.extent import Extent, Extents
from systile_dialect.lattice_type import dtype_of, extents_of, is_dynamic, is_static, logical_type
from systile_dialect.locations import user_line
from systile_dialect.ops import ExtentOp
from systile_dialect.traversal import body, terminator
from systile_passes.expose_edges import can_expose, with_exposed_edges
from systile_passes.logical import INDEX, converted, spread
from systile_passes.shapes.emitting import stacked
from systile_passes.tiling.reshape import reshape_groups

Offsets = Mapping[str, Extents]
"""The extents of the attributes that `listing.offsets_of` reads."""


class Loosener:
    """Rewrites the ops of one function, and gathers what their extents must satisfy."""

    def __init__(self, function: ir.Operation, samples: Sequence[Mapping[str, int]]) -> None:
        self.function, self._samples = function, samples
        self.conditions: dict[Extent, None] = {}
        """Extents that are not negative; an equality is two. The verifier's proofs use them."""
        self._tensors: dict[tuple[Extents, tuple[int, ...]], ir.Value] = {}

    def loosen(self, op: ir.Operation, offsets: Offsets) -> None:
        shapes = map(extents_of, (*op.operands, *op.results))
        if op.name in _RULES and not all(map(is_static, (*shapes, *offsets.values()))):
            with ir.InsertionPoint(op), op.location:
                if (values := _RULES[op.name](self, op, offsets)) is not None:
                    builder.pass_on_metadata(op, values)
                    builder.replace(op, values)

    def tensor(self, extents: Iterable[Extent], *shape: int) -> ir.Value:
        """These extents as an operand; a vector, unless a shape is given."""
        values = tuple(extents)
        return self._tensor(values, shape or (len(values),))

    def scalar(self, extent: Extent) -> ir.Value:
        return self._tensor((extent,), ())

    def _tensor(self, values: Extents, shape: tuple[int, ...]) -> ir.Value:
        if (values, shape) not in self._tensors:
            with ir.InsertionPoint.at_block_begin(body(self.function)):
                self._tensors[values, shape] = ExtentOp.build(values, logical_type(shape, INDEX))
        return self._tensors[values, shape]

    def spread(self, scalar: ir.Value, extents: Extents) -> ir.Value:
        """Broadcasts a scalar to a shape that may be dynamic."""
        if is_static(extents):
            return spread(scalar, extents)
        result, operands = logical_type(extents, dtype_of(scalar)), (scalar, self.tensor(extents))
        return builder.create(
            "dynamic_broadcast_in_dim", result, *operands, broadcast_dimensions=()
        )

    def seem_equal(self, a: Extent, b: Extent) -> bool:
        return all(ex.evaluate(a - b, sizes) == 0 for sizes in self._samples)

    def require_non_negative(self, extent: Extent) -> bool:
        """False if it is negative in some trace."""
        self.conditions[extent] = None
        return all(ex.evaluate(extent, sizes) >= 0 for sizes in self._samples)

    def require_equal(self, a: Extent, b: Extent) -> None:
        if a != b:
            self.conditions.update(dict.fromkeys((a - b, b - a)))


Replacement = Sequence[ir.Value] | None
"""None if the op stays."""
_RULES = Rules[Callable[[Loosener, ir.Operation, Offsets], Replacement]]()


def _renamed(op: ir.Operation, name: str, *sizes: ir.Value, drop: str = "") -> Replacement:
    """The op called `name`, with more operands, and without the attribute that they replace."""
    attributes = {key: value for key, value in builder.attributes_of(op).items() if key != drop}
    return [builder.create(name, op.result.type, *op.operands, *sizes, **attributes)]


@_RULES.register("broadcast_in_dim", "iota")
def _given_its_shape(s: Loosener, op: ir.Operation, offsets: Offsets) -> Replacement:
    """For an op whose dynamic form differs only in taking the shape of its result."""
    return _renamed(op, op.name.replace(".", ".dynamic_"), s.tensor(extents_of(op.result)))


@_RULES.register("reshape")
def _reshape(s: Loosener, op: ir.Operation, offsets: Offsets) -> Replacement:
    old, new = extents_of(op.operands[0]), extents_of(op.result)
    for left, right in reshape_groups(old, new, s.seem_equal):
        s.require_equal(ex.product(old[a] for a in left), ex.product(new[a] for a in right))
    return _given_its_shape(s, op, offsets)


@_RULES.register("concatenate")
def _concatenate(s: Loosener, op: ir.Operation, offsets: Offsets) -> Replacement:
    axis = integer(op, "dimension")
    s.require_equal(
        sum(extents_of(part)[axis] for part in op.operands), extents_of(op.result)[axis]
    )
    return None


@_RULES.register("slice")
def _slice(s: Loosener, op: ir.Operation, offsets: Offsets) -> Replacement:
    (source,), starts, strides = op.operands, offsets["start_indices"], integers(op, "strides")
    columns = list(zip(starts, extents_of(op.result), strides, strict=True))
    # An empty strided slice would otherwise end before it starts.
    limits = (
        start + ex.maximum((n - 1) * step + 1, 0) if step > 1 else start + n
        for start, n, step in columns
    )
    bounds = map(s.tensor, (starts, limits, strides))
    return [builder.create("real_dynamic_slice", op.result.type, source, *bounds)]


@_RULES.register("dynamic_slice")
def _dynamic_slice(s: Loosener, op: ir.Operation, offsets: Offsets) -> Replacement:
    (source, *starts), sizes = op.operands, extents_of(op.result)
    if is_static(sizes):
        return None
    dtype, first = dtype_of(starts[0]), stacked(starts, starts[0].type.element_type)
    if dtype != INDEX:  # Clamped in its own type, where no index wraps.
        lasts = (whole - part for whole, part in zip(extents_of(source), sizes, strict=True))
        wide = np.dtype(f"{dtype.kind}{max(dtype.itemsize, 4)}")
        low, high = (converted(s.tensor(each), wide) for each in ([0] * len(sizes), lasts))
        first = converted(builder.apply("clamp", low, converted(first, wide), high), INDEX)
    limit = builder.create("add", first.type, first, s.tensor(sizes))
    steps = s.tensor([1] * len(sizes))
    return [builder.create("real_dynamic_slice", op.result.type, source, first, limit, steps)]


@_RULES.register("pad")
def _pad(s: Loosener, op: ir.Operation, offsets: Offsets) -> Replacement:
    lows, gaps = offsets["edge_padding_low"], integers(op, "interior_padding")
    columns = zip(extents_of(op.operands[0]), extents_of(op.result), lows, gaps, strict=True)
    highs = (new - low - old - gap * ex.maximum(old - 1, 0) for old, new, low, gap in columns)
    amounts = map(s.tensor, (lows, highs, gaps))
    return [builder.create("dynamic_pad", op.result.type, *op.operands, *amounts)]


@_RULES.register("gather")
def _gather(s: Loosener, op: ir.Operation, offsets: Offsets) -> Replacement:
    sizes = list(offsets["slice_sizes"])
    for target, axis in indexing_of(op).windows.items():
        sizes[axis] = extents_of(op.result)[target]
    if is_static(sizes):
        return None
    return _renamed(op, "dynamic_gather", s.tensor(sizes), drop="slice_sizes")


@_RULES.register("convolution")
def _convolution(s: Loosener, op: ir.Operation, offsets: Offsets) -> Replacement:
    if is_static(padding := offsets.get("padding", ())):
        return None
    return _renamed(op, "dynamic_conv", s.tensor(padding, len(padding) // 2, 2), drop="padding")


def _custom_call(op: ir.Operation, target: str, *sizes: ir.Value, **attributes: Any) -> Replacement:
    """For the ops whose dynamic form StableHLO has only as a custom call."""
    types, operands = [result.type for result in op.results], [*op.operands, *sizes]
    attributes["call_target_name"] = f"stablehlo.{target}"
    return list(builder.create_op("custom_call", types, operands, **attributes).results)


def _declaring_shapes(s: Loosener, op: ir.Operation, **changes: Any) -> Replacement:
    """A custom call in place of `op`, which takes the shapes of its results as JAX passes them."""
    shapes = [s.tensor(extents_of(result)) for result in op.results]
    changes[SHAPE_OPERANDS] = np.arange(len(shapes)) + len(op.operands)
    return list(with_operands(op, shapes, **changes).results)


@_RULES.register("custom_call")
def _foreign_call(s: Loosener, op: ir.Operation, offsets: Offsets) -> Replacement:
    if SHARDING_RULE in op.attributes:
        del op.attributes[SHARDING_RULE]
    if axes_of(op).results or not any(map(is_dynamic, op.results)):
        return None
    return _declaring_shapes(s, op)


@_RULES.register("fft")
def _fft(s: Loosener, op: ir.Operation, offsets: Offsets) -> Replacement:
    rank = len(integers(op, "fft_length"))
    if all(is_static(extents_of(value)[-rank:]) for value in (*op.operands, op.result)):
        return None
    options = {"fft_type": keyword(op, "fft_type"), "rank": rank}
    for name in ("fft_type", "fft_length"):
        del op.attributes[name]
    return _declaring_shapes(s, op, call_target_name=DYNAMIC_FFT[1:], **{CONFIGURATION: options})


@_RULES.register("rng_bit_generator")
def _random_bits(s: Loosener, op: ir.Operation, offsets: Offsets) -> Replacement:
    why = "would give other bits for a padded size"
    raise UnsupportedOpError(op.name, why, user_line(op.location))


@_RULES.register("chlo.top_k")
def _top_k(s: Loosener, op: ir.Operation, offsets: Offsets) -> Replacement:
    k = extents_of(op.results[0])[-1]
    return None if is_static([k]) else _custom_call(op, "dynamic_top_k", s.scalar(k))


@_RULES.register("reduce_window")
def _reduce_window(s: Loosener, op: ir.Operation, offsets: Offsets) -> Replacement:
    if all(map(is_static, offsets.values())):
        return None
    sizes = offsets["window_dimensions"]
    ones = (1,) * len(sizes)
    padding = offsets.get("padding", (0, 0) * len(sizes))
    columns = zip(
        offsets.get("window_strides", ones), sizes, extents_of(op.operands[0]), strict=True
    )
    # A window that is the whole axis has one position, whatever its stride.
    strides = [
        1 if size == extent and padding[2 * axis : 2 * axis + 2] == (0, 0) else stride
        for axis, (stride, size, extent) in enumerate(columns)
    ]
    dilations = (integers(op, name, ones) for name in ("base_dilations", "window_dilations"))
    operands = *map(s.tensor, (sizes, strides, *dilations)), s.tensor(padding, len(sizes), 2)
    callee = ir.ArrayAttr.get([_outlined(body(op), s.function.parent)])
    return _custom_call(op, "dynamic_reduce_window", *operands, called_computations=callee)


@_RULES.register("select_and_scatter")
def _select_and_scatter(s: Loosener, op: ir.Operation, offsets: Offsets) -> Replacement:
    if is_static(padding := offsets.get("padding", ())):
        return None
    if not (can_expose(op) and all(map(s.require_non_negative, padding))):
        raise UnsupportedOpError(op.name, "has a padding that varies", user_line(op.location))
    return [with_exposed_edges(op, padding[::2], padding[1::2])]


def _outlined(block: ir.Block, module: ir.Operation) -> ir.Attribute:
    """A reference to a new function that computes what `block` does."""
    inputs = [argument.type for argument in block.arguments]
    results = [value.type for value in terminator(block).operands]
    place = ir.InsertionPoint(body(module))
    name = f"combine_{len(body(module).operations)}"
    function = func.FuncOp(name, (inputs, results), visibility="private", ip=place)
    entry = function.add_entry_block()
    with ir.InsertionPoint(entry):
        func.ReturnOp(builder.copy_block(block, list(entry.arguments)))
    return ir.FlatSymbolRefAttr.get(name)
