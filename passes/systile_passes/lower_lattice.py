"""From tile-lattice form to StableHLO that any consumer accepts."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import builder, dtypes
from systile_dialect.attributes import integers, kind_of, named, text
from systile_dialect.combiners import FLAGGED
from systile_dialect.constants import read_constant, uniform_value
from systile_dialect.errors import UnsupportedError
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import (
    LatticeType,
    decode,
    is_dynamic,
    is_static,
    logical_type,
)
from systile_dialect.locations import user_line
from systile_dialect.ops import (
    DECLARED,
    ORIGIN,
    BindOp,
    ExtentOp,
    MaskOp,
    PackOp,
    RelayoutOp,
    UnpackOp,
    masks_of,
)
from systile_dialect.products import PRODUCTS, product_of
from systile_dialect.signature import BUCKET, REQUIRES, binds_symbols, ranges_of, upper_bound
from systile_dialect.traversal import body, defined_by, producer, walk
from systile_passes.base import Pass
from systile_passes.dynamic_shards import CARRIERS
from systile_passes.logical import padded, sliced
from systile_passes.sizes import SizeArguments
from systile_passes.sparsity.marks import MARKS, SHORTCUT, shortcuts
from systile_passes.tile_tensors import TARGET
from systile_passes.tiling.tiler import SHARDED

_EDGES = {
    "stablehlo.slice": ("start_indices",),
    "stablehlo.pad": ("edge_padding_low", "interior_padding"),
}
_SLOW_FOLD = 10**7  # Multiply-adds.
_MOVES = named("broadcast_in_dim reshape transpose slice dynamic_slice pad")
_MOVES |= {RelayoutOp.NAME, UnpackOp.NAME}


@dataclass(frozen=True)
class LowerLattice(Pass):
    """Rewrites pack, unpack and relayout to pad and slice, and a mask to iota, compare and select.

        %p = "systile.pack"(%x) : tensor<3x5xf32> -> tensor<4x128xf32, #systile.lattice<...>>
        %m = "systile.mask"(%p) {axes = array<i64: 1>, fill = 1.0 : f32}

    becomes, as a pad writes the fill for free,

        %m = stablehlo.pad %x, %one, low = [0, 0], high = [1, 123], interior = [0, 0]
            {mhlo.frontend_attributes = {systile_layout = "f32[3,5]{1,0:T(4,128)}"}}

    A function with symbols then takes and returns its dynamic tensors padded to their bucket, and
    takes one more i32 for each symbol, in alphabetical order.
    """

    NAME = "systile-lower-lattice"

    def run(self, module: ir.Operation) -> None:
        if text(module, TARGET, "none") != "none":
            for branch in shortcuts(module):
                branch.attributes[builder.METADATA] = builder.attribute({SHORTCUT: "true"})
        super().run(module)
        for name in [name for name in module.attributes if name.startswith("systile.")]:
            del module.attributes[name]

    def run_on_function(self, function: ir.Operation) -> None:
        _Lowering(function).run()


class _Lowering:
    def __init__(self, function: ir.Operation) -> None:
        self.function, self.ranges = function, ranges_of(function)
        self.ops = walk(function)
        self.sizes = SizeArguments(function, self.ranges)
        self.filled: dict[ir.Value, tuple[bytes, Sequence[int]]] = {}
        """The fill that a pad wrote, and the size of each axis from which on it wrote that."""
        self.predicates: dict[tuple[object, ...], ir.Value] = {}
        self.stripped: dict[ir.Type, tuple[ir.Type | None, LatticeType | None]] = {}
        self.annotations: dict[tuple[LatticeType, ir.Attribute | None], ir.Attribute] = {}
        self.rules: dict[str, Callable[[ir.Operation, LatticeType], ir.Value]] = {
            PackOp.NAME: self._repad,
            RelayoutOp.NAME: self._repad,
            MaskOp.NAME: self._mask,
            "stablehlo.constant": self._constant,
        }

    def run(self) -> None:
        if self.sizes.symbols or binds_symbols(self.function):
            _require_bucketable(self.ops)
        for argument in body(self.function).arguments:
            self._strip(argument)
        for op in self.ops:
            self._lower(op)
        builder.update_function_type(self.function)
        for name in (BUCKET, REQUIRES):
            if name in self.function.attributes:
                del self.function.attributes[name]

    def _strip(self, value: ir.Value) -> LatticeType | None:
        """Gives a value its plain static type, and returns the lattice that it was."""
        tensor = value.type
        plain, lattice = self.stripped.get(tensor) or self._plain(tensor)
        if plain is not None:
            value.set_type(plain)
        return lattice

    def _plain(self, tensor: ir.Type) -> tuple[ir.Type | None, LatticeType | None]:
        extents, _, lattice = decode(tensor)
        plain = None
        if lattice or not is_static(extents or ()):
            shape = lattice.padded if lattice else map(self._bound, extents or ())
            plain = logical_type(shape, tensor.element_type)
        return self.stripped.setdefault(tensor, (plain, lattice))

    def _bound(self, extent: Extent) -> int:
        return upper_bound(extent, self.ranges)

    def _lower(self, op: ir.Operation) -> None:
        name, attributes = op.name, op.attributes
        for mark in (ORIGIN, FLAGGED, SHARDED, *MARKS):
            if mark in attributes:
                del attributes[mark]
        lattice = None
        for value in defined_by(op):
            lattice = self._strip(value)
        if lattice and name in PRODUCTS:
            self._annotate(op, lattice)
            # XLA folds a convolution of constants an element at a time, padding and all.
            if name != "stablehlo.dot_general" and _is_slow_to_fold(op):
                with ir.InsertionPoint(op), op.location:
                    op.operands[0] = builder.barrier(op.operands[0])
        elif lattice and name in _EDGES and _moves_nothing(op):
            builder.replace(op, [op.operands[0]])
        elif name == "stablehlo.convert":
            _keep_multiplied_mask(op)
        elif name in DECLARED or (lattice and name in self.rules):
            with ir.InsertionPoint(op), op.location:
                if lattice:
                    value = self.rules[name](op, lattice)
                elif name == BindOp.NAME:
                    value = self.sizes.bind(BindOp(op))
                elif name == UnpackOp.NAME:
                    value = _resize(op.operands[0], op.result.type.shape)
                else:
                    value = self.sizes.tensor(ExtentOp(op).values, op.result.type)
            builder.replace(op, [value])

    def _annotate(self, op: ir.Operation, lattice: LatticeType) -> None:
        if lattice.layout:
            old = op.attributes.get(builder.METADATA)
            key = lattice, old
            if key not in self.annotations:
                shape = ",".join(str(self._bound(extent)) for extent in lattice.extents)
                marks = {entry.name: entry.attr for entry in old or ()}
                marks["systile_layout"] = (
                    f"{dtypes.xla_name(lattice.dtype)}[{shape}]{lattice.layout}"
                )
                self.annotations[key] = builder.attribute(marks)
            op.attributes[builder.METADATA] = self.annotations[key]

    def _constant(self, op: ir.Operation, lattice: LatticeType) -> ir.Value:
        splat = uniform_value(op.result)
        return builder.constant(read_constant(op) if splat is None else splat, op.result.type)

    def _repad(self, op: ir.Operation, lattice: LatticeType) -> ir.Value:
        source = op.operands[0]
        if source.type == op.result.type:
            return source
        masks = masks_of(op.result)
        fill = masks[0].fill if masks else lattice.dtype.type(0)
        if producer(source, "stablehlo.scatter") is not None:
            source = builder.barrier(source)  # IREE would fuse the two, and fail to compile them.
        value = _resize(source, lattice.padded, fill)
        if value != source and (pad := producer(value, "stablehlo.pad")) is not None:
            self.filled[value] = fill.tobytes(), source.type.shape
            self._annotate(pad, lattice)
        return value

    def _mask(self, op: ir.Operation, lattice: LatticeType) -> ir.Value:
        mask, source = MaskOp(op), op.operands[0]
        fill, (written, starts) = mask.fill, self.filled.get(source, (b"", ()))
        # A slice that moved nothing may have made padding of some real elements since.
        done = {axis for axis, start in enumerate(starts) if start == lattice.extents[axis]}
        axes = lattice.padded_axes.intersection(mask.axes)
        axes = axes - done if written == fill.tobytes() else axes
        if not axes:
            return source
        tests = (
            self._is_real(op.block, lattice.padded, a, lattice.extents[a]) for a in sorted(axes)
        )
        real = reduce(partial(builder.apply, "and"), tests)
        return builder.apply("select", real, source, builder.constant(fill, source.type))

    def _is_real(
        self, block: ir.Block, shape: Sequence[int], axis: int, extent: Extent
    ) -> ir.Value:
        key = block, shape, axis, extent
        if key not in self.predicates:
            indices = logical_type(shape, np.dtype(np.int32))
            end = builder.create(
                "broadcast_in_dim", indices, self.sizes.of(extent), broadcast_dimensions=()
            )
            place = builder.create("iota", indices, iota_dimension=axis)
            self.predicates[key] = builder.compare(place, "LT", end)
        return self.predicates[key]


def _require_bucketable(ops: Iterable[ir.Operation]) -> None:
    """Raises if an op was left on a dynamic shape: no form of it serves a whole bucket."""
    for op in ops:
        if op.name not in (*DECLARED, *CARRIERS, "func.return") and any(
            map(is_dynamic, (*op.results, *op.operands))
        ):
            message = f"'{kind_of(op)}' was not tiled, so it needs the exact shape"
            raise UnsupportedError(message, user_line(op.location))


def _moves_nothing(op: ir.Operation) -> bool:
    """Whether a slice or a pad only changes which part of the storage is real."""
    offsets = (offset for name in _EDGES[op.name] for offset in integers(op, name))
    return op.result.type == op.operands[0].type and not any(offsets)


def _keep_multiplied_mask(convert: ir.Operation) -> None:
    """Respells a boolean that is converted to 0.0 or 1.0 and then moved, as a select.

    XLA turns `x * convert(mask)` into a select, which loses the NaN of `NaN * 0`, unless an op
    stands between the two. In a strip or on padded storage that op may do nothing, and vanish.
    """
    mask, result = convert.operands[0], convert.result
    dtype = decode(result.type).dtype
    if decode(mask.type).dtype != bool or dtype is None or not dtypes.has_nan(dtype):
        return
    moves = [(use.owner, use.operand_number) for use in result.uses if use.owner.name in _MOVES]
    if moves:
        with ir.InsertionPoint(convert), convert.location:
            one, zero = (builder.constant(dtype.type(n), result.type) for n in (1, 0))
            chosen = builder.create("select", result.type, mask, one, zero)
        for user, index in moves:
            user.operands[index] = chosen


def _is_slow_to_fold(op: ir.Operation) -> bool:
    """Whether a product is large and depends on constants alone, so that XLA would fold it."""
    if product_of(op).multiply_adds < _SLOW_FOLD:
        return False
    pending, seen = deque([op.result]), {op.result}
    while pending:  # Breadth first: an argument is usually near.
        if not isinstance(value := pending.popleft(), ir.OpResult):
            return False
        if value.owner.name == "stablehlo.optimization_barrier" or len(value.owner.regions) > 1:
            return False
        fresh = set(value.owner.operands) - seen
        pending += fresh
        seen |= fresh
    return True


def _resize(value: ir.Value, shape: Sequence[int], fill: Any = 0) -> ir.Value:
    """Slices the axes that are too long, and pads those that are too short."""
    old = value.type.shape
    kept, origin = list(map(min, old, shape)), [0] * len(old)
    if kept != old:
        value = sliced(value, origin, kept)
    return value if kept == list(shape) else padded(value, fill, origin, shape)
