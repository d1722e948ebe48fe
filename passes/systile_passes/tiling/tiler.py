"""The walk that applies the tiling rules, and what a rule may ask of it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import count
from typing import Any, NamedTuple

from jaxlib.mlir import ir

from systile_dialect import builder, dtypes
from systile_dialect.attributes import Rules, flag, integer, kind_of
from systile_dialect.constants import is_constant, uniform_value
from systile_dialect.dtypes import DType
from systile_dialect.errors import InputError, UnsupportedOpError
from systile_dialect.extent import Extent
from systile_dialect.forms import form_of
from systile_dialect.lattice_type import (
    LatticeType,
    decode,
    dtype_of,
    extents_of,
    is_static,
    lattice_of,
    logical_type,
)
from systile_dialect.locations import user_line
from systile_dialect.ops import ORIGIN, PackOp, RelayoutOp, UnpackOp
from systile_dialect.orders import chosen_layout
from systile_dialect.signature import ranges_of, upper_bound
from systile_dialect.target import Role, Target
from systile_dialect.traversal import (
    CONTROL_FLOW,
    TERMINATORS,
    body,
    destinations,
    operations,
    outermost_reader,
    walk,
)
from systile_passes.base import remark
from systile_passes.dynamic_shards import CARRIERS
from systile_passes.tiling.placements import Placement, take_marks

SHARDED = "systile.sharded"
"""The axes that must not be padded: of an argument, or of each result of an op."""

Shape = tuple[int, ...]
Rule = Callable[["Tiler", ir.Operation], Sequence[ir.Value]]
RULES = Rules[Rule]()
tiling_rule = RULES.register
"""Registers a rule. It returns the op's own results, retyped, or values to replace them.

A rule never masks: it may assume what its ops' contracts need.
"""
_BY_FORM: set[Rule] = set()


def by_form(rule: Rule) -> Rule:
    """Marks a rule that, where it retypes an op, picks the types from the op's form alone."""
    _BY_FORM.add(rule)
    return rule


class Declined(Exception):
    """Raised by a rule, before it edits the op, with the reason why it cannot tile it."""


class _Retyping(NamedTuple):
    """What a rule did to an op, which is to be done again to each op of the same form."""

    result: ir.Type
    converted: list[tuple[int, ir.Type]]
    """The position and the new type of each operand that had to change."""


class Tiler:
    """Tiles one function. With no target, only what is dynamic is padded, to its bucket."""

    def __init__(self, function: ir.Operation, target: Target | None, strict: bool, origins: bool):
        self.function, self.target, self.strict = function, target, strict
        self.ranges = ranges_of(function)
        self.counted: set[int] = set()
        self.covered: set[int] = set()
        self._origins, self._i64 = origins, ir.IntegerType.get_signless(64)
        ops = walk(function)
        # By first result: an op's own hash changes with its operands.
        self._numbers = {op.results[0]: number for number, op in _numbered(ops) if len(op.results)}
        self._spare_numbers = count(len(ops))
        self._sharded = sharded_axes(function, ops)
        _unmark_signature(function)
        placed = take_marks(function, ops)
        self._has_layouts, self._placed = placed is not None, placed or {}
        self._placed_here: dict[tuple[Extent, ...], Placement] = {}
        """Those of the current op's values, for what its rule builds with the same extents."""
        self._sharded_result: tuple[tuple[Extent, ...], Shape] = (), ()
        self._types: dict[tuple[object, ...], ir.Type] = {}
        self._shapes: dict[tuple[object, ...], tuple[Shape, Shape]] = {}
        self._conversions: dict[tuple[ir.Value, object, ir.Block], ir.Value] = {}
        self._loops: list[ir.Operation] = []
        self._retypings: dict[Hashable, _Retyping] = {}

    # Shapes and types

    def bound(self, extent: Extent) -> int:
        return upper_bound(extent, self.ranges)

    def storage(self, extents: Iterable[Extent], dtype: DType, role: Role = "value") -> Shape:
        """The padded shape for a new tensor of these extents."""
        key = extents, _, _ = tuple(extents), dtype, role
        if key not in self._shapes:
            bounds = tuple(map(self.bound, extents))
            layout = self.target.layout(dtype, bounds, role) if self.target else None
            self._shapes[key] = bounds, layout.padded_shape if layout else bounds
        bounds, shape = self._shapes[key]
        if self._has_layouts:
            shape = self._placed_here[extents].padded if extents in self._placed_here else bounds
        result, sharded = self._sharded_result
        if sharded and bounds == result:  # The rule is building the current op's result.
            return tuple(bounds[a] if a in sharded else size for a, size in enumerate(shape))
        return shape

    def is_sharded(self, value: ir.Value, axis: int) -> bool:
        return axis in self._sharded.get(value, ())

    def shape(self, value: ir.Value, role: Role = "value") -> list[int]:
        """The padded shape that `value` is meant to have, whatever shape it has now."""
        extents, placed = extents_of(value), self._placed.get(value)
        shape = list(placed.padded if placed else self.storage(extents, dtype_of(value), role))
        for axis in self._sharded.get(value, ()):
            shape[axis] = self.bound(extents[axis])
        return shape

    def depth(self, product: ir.Value) -> Shape:
        """The padded size of each axis that a product contracts, if its layout says."""
        return self._placed[product].depth if product in self._placed else ()

    def exact(self, extent: Extent, what: str) -> int:
        """The size of an axis that cannot have padding."""
        if not isinstance(extent, int):
            raise Declined(f"{what} must be static, but is {extent}")
        return extent

    def type(
        self,
        extents: Iterable[Extent],
        dtype: DType,
        padded: Iterable[int],
        role: Role = "value",
        of: ir.Value | None = None,
    ) -> ir.Type:
        """A lattice type, with the layout of the value `of` if the shape is made of its tiles."""
        extents, padded = tuple(extents), tuple(padded)
        placed = self._placed.get(of) or self._placed_here.get(extents)
        key = extents, padded, dtype, role, placed and placed.order
        if key not in self._types:
            braces = ""
            if (target := self.target) and extents:
                bounds = tuple(map(self.bound, extents))
                layout = target.layout(dtype, bounds, role)
                layout = chosen_layout(target, dtype, bounds, placed.order) if placed else layout
                tiles = zip(padded, layout.tile_shape, strict=True)
                braces = "" if any(size % tile for size, tile in tiles) else layout.braces
            lattice = LatticeType(dtype, extents, padded, braces)
            self._types[key] = lattice.to_ir() if extents else logical_type((), dtype)
        return self._types[key]

    def wants(self, value: ir.Value) -> bool:
        """Whether `value` should be a lattice."""
        extents = extents_of(value)
        is_tileable = bool(extents) and decode(value.type).dtype is not None
        return is_tileable and (self.target is not None or not is_static(extents))

    # Values

    def fit(
        self, value: ir.Value, padded: Iterable[int] | None = None, role: Role = "value"
    ) -> ir.Value:
        """`value` as a lattice of this padded shape; by default, of the target's. Scalars stay."""
        extents = extents_of(value)
        if not extents:
            return value
        padded = tuple(self.shape(value, role) if padded is None else padded)
        if self._sharded and any(padded[a] != extents[a] for a in self._sharded.get(value, ())):
            raise Declined("it would pad an axis that may be sharded")
        wanted = self.type(extents, dtype_of(value), padded, role, value)
        return value if value.type == wanted else self._convert(value, wanted)

    def _convert(self, value: ir.Value, wanted: ir.Type) -> ir.Value:
        if is_constant(value) and value in self._numbers:
            self.covered.add(self._numbers[value])
        if (splat := uniform_value(value)) is not None:
            return self._once(value, wanted, lambda: builder.constant(splat, wanted))
        convert = RelayoutOp if lattice_of(value) else PackOp
        return self._once(value, wanted, lambda: convert.build(value, wanted))

    def dense(self, value: ir.Value) -> ir.Value:
        """`value` with no padding."""
        return (
            self._once(value, None, lambda: UnpackOp.build(value)) if lattice_of(value) else value
        )

    def _once(self, value: ir.Value, form: object, build: Callable[[], ir.Value]) -> ir.Value:
        """Converts a value once for all its users, and outside the loops that merely read it."""
        loop = outermost_reader(self._loops, value)
        point = ir.InsertionPoint.current if loop is None else ir.InsertionPoint(loop)
        key = value, form, point.block
        if key not in self._conversions:
            with point:
                self._conversions[key] = build()
        return self._conversions[key]

    def emit(
        self,
        name: str,
        operands: Sequence[ir.Value],
        extents: Iterable[Extent],
        padded: Iterable[int],
        dtype: DType | None = None,
        /,
        **attributes: Any,
    ) -> ir.Value:
        """A new op with one lattice result, by default of its first operand's element type."""
        result = self.type(extents, dtype_of(operands[0]) if dtype is None else dtype, padded)
        return builder.create(name, result, *operands, **attributes)

    def splat(self, value: Any, like: ir.Value) -> ir.Value:
        """A lattice of the shape of `like` that holds one NumPy scalar."""
        return builder.constant(value, self.type(extents_of(like), value.dtype, like.type.shape))

    def retype(
        self,
        op: ir.Operation,
        operands: Iterable[ir.Value],
        padded: Iterable[int],
        role: Role = "value",
    ) -> list[ir.Value]:
        """Puts `op` itself on lattices: these become its first operands, and its results padded."""
        padded, slots, results = tuple(padded), op.operands, list(op.results)
        for index, value in enumerate(list(operands)):
            slots[index] = value
        for result in results:
            result.set_type(self.type(extents_of(result), dtype_of(result), padded, role, result))
        return results

    def hand_over(self, op: ir.Operation, shapes: Sequence[Shape | None]) -> None:
        """Gives the operands of `op` these padded shapes. One with no shape is unpacked."""
        for index, value in enumerate(op.operands):
            shape = shapes[index] if shapes else None
            op.operands[index] = self.fit(value, shape) if shape else self.dense(value)

    # The walk

    def tile_block(self, block: ir.Block, yields: Sequence[Shape | None] = ()) -> None:
        """Tiles a block. What it returns gets these padded shapes, or else none."""
        owner = block.owner.operation
        loops = self._loops
        self._loops = [*loops, owner] if owner.name == "stablehlo.while" else loops
        for op in operations(block):
            name = op.name
            if name in TERMINATORS:
                self._placed_here = {}
                with ir.InsertionPoint(op), op.location:
                    self.hand_over(op, yields)
            elif RULES.get(name) in _BY_FORM and not self._sharded:
                self._tile_by_form(op)
            else:
                self._tile_afresh(op)
        self._loops = loops

    def _tile_by_form(self, op: ir.Operation) -> None:
        """Retypes `op` as the last op of its form was, or else tiles it afresh."""
        operands = list(op.operands)
        if (form := form_of(op, operands)) is None:
            self._tile_afresh(op)
            return
        result, placed = op.result, self._placed.get
        key = form, placed(result), *map(placed, operands)
        if retyping := self._retypings.get(key):
            self._retype_again(op, result, operands, retyping)
        elif self._tile_afresh(op):
            pairs = enumerate(zip(operands, op.operands, strict=True))
            converted = [(index, new.type) for index, (old, new) in pairs if new.type != old.type]
            self._retypings[key] = _Retyping(result.type, converted)

    def _retype_again(
        self, op: ir.Operation, result: ir.Value, operands: list[ir.Value], retyping: _Retyping
    ) -> None:
        for index, wanted in retyping.converted:
            with ir.InsertionPoint(op), op.location:
                op.operands[index] = self._convert(operands[index], wanted)
        result.set_type(retyping.result)
        if (number := self._numbers[result]) >= 0:
            self.counted.add(number)
            self.covered.add(number)
            self._mark_origin(op, number)

    def _mark_origin(self, op: ir.Operation, number: int) -> None:
        if self._origins and ORIGIN not in (attributes := op.attributes):
            attributes[ORIGIN] = ir.IntegerAttr.get(self._i64, number)

    def _tile_afresh(self, op: ir.Operation) -> bool:
        """Applies the op's rule, if it needs one. Returns whether that retyped the op itself."""
        with ir.InsertionPoint(op), op.location:
            return self._tile_here(op)

    def _tile_here(self, op: ir.Operation) -> bool:
        kind, results = kind_of(op), list(op.results)
        number = self._numbers[results[0]] if results else next(self._spare_numbers)
        try:
            tensors = [v for v in (*results, *op.operands) if extents_of(v)]
        except InputError as error:
            raise InputError(f"'{kind}' op: {error.message}", user_line(op.location)) from None
        if tensors and number >= 0 and not kind.startswith("systile."):
            self.counted.add(number)
        wanted = any(map(self.wants, tensors))
        values: Sequence[ir.Value] = results
        is_retyped = False
        if self._has_layouts:
            known = (value for value in reversed(tensors) if value in self._placed)
            self._placed_here = {extents_of(value): self._placed[value] for value in known}
        if self._sharded and results:
            axes = self._sharded.get(results[0], ())
            self._sharded_result = (extents_of(results[0]), axes) if axes else ((), ())
        if kind.startswith("systile.") or kind == "stablehlo.constant":
            pass  # A constant is packed by its users, to the shape that each needs.
        elif (not wanted or (kind in CARRIERS and not self.target)) and kind not in CONTROL_FLOW:
            self._leave_logical(op)
        else:
            try:
                values = self._apply_rule(op, kind, results, tensors)
                is_retyped = values == results
                self.covered.add(number)
            except Declined as reason:
                why = f"cannot be computed on padded values: {reason}"
                # No one static op could stand for it throughout the bucket.
                if self.strict or not all(is_static(extents_of(v)) for v in tensors):
                    raise UnsupportedOpError(kind, why, user_line(op.location)) from None
                remark(op, f"'{kind}' {why}")
                self._leave_logical(op)
        if self._origins and number >= 0 and values and isinstance(values[0], ir.OpResult):
            owner = values[0].owner.operation
            if values == results or list(owner.results)[: len(values)] == list(values):
                self._mark_origin(owner, number)
        if values and values[0] != results[0]:
            for old, new in zip(results, values, strict=True):
                if old in self._sharded:
                    self._sharded[new] = self._sharded.pop(old)
                if old in self._placed:
                    self._placed[new] = self._placed.pop(old)
            if is_constant(values[0]):  # It stands for the constants that it was made from.
                self.covered.update(
                    self._numbers[v] for v in op.operands if is_constant(v) and v in self._numbers
                )
            del self._numbers[results[0]]
            builder.pass_on_metadata(op, values)
            builder.replace(op, values)
        return is_retyped

    def _apply_rule(
        self, op: ir.Operation, kind: str, results: list[ir.Value], tensors: list[ir.Value]
    ) -> Sequence[ir.Value]:
        if kind not in RULES:
            raise Declined("it has no tiling rule")
        if kind in CONTROL_FLOW:
            return RULES[kind](self, op)
        if any(decode(value.type).dtype is None for value in tensors):
            raise Declined("it has a quantised operand or result")
        if all(0 in extents_of(result) for result in results) and not flag(op, "has_side_effect"):
            types = (self.type(extents_of(r), dtype_of(r), self.shape(r)) for r in results)
            return [builder.constant(dtypes.from_mlir(t.element_type).type(0), t) for t in types]
        return RULES[kind](self, op)

    def _leave_logical(self, op: ir.Operation) -> None:
        for index, value in enumerate(op.operands):
            if lattice_of(value):
                op.operands[index] = self.dense(value)
        for region in op.regions:
            for block in region.blocks:
                self.tile_block(block)


def _numbered(ops: list[ir.Operation]) -> Iterable[tuple[int, ir.Operation]]:
    """Each op with its number in the original program, or -1 if a pass added it.

    A pass that rewrites the original numbers its ops first. With no such marks, ops count from 0.
    """
    if ops and ORIGIN in ops[-1].attributes:
        return ((integer(op, ORIGIN, -1), op) for op in ops)
    return enumerate(ops)


def _unmark_signature(function: ir.Operation) -> None:
    """Takes the marks of sharded axes off the signature, which outlives the lattice form."""
    each = builder.argument_attributes(function)
    if [mark.pop(SHARDED) for mark in each if SHARDED in mark]:
        builder.set_argument_attributes(function, each)


def sharded_axes(function: ir.Operation, ops: Iterable[ir.Operation]) -> dict[ir.Value, Shape]:
    marks = zip(body(function).arguments, builder.argument_attributes(function), strict=True)
    sharded = {argument: tuple(mark[SHARDED]) for argument, mark in marks if SHARDED in mark}
    for op in ops:
        if SHARDED in op.attributes:
            for values in destinations(op):
                sharded.update(zip(values, map(tuple, op.attributes[SHARDED]), strict=True))
    return sharded
