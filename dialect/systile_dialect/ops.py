"""The ops of the dialect. Everything else stays a StableHLO op on lattice types.

They have no regions, which jaxlib's inliner could not handle, and take no size operands: an
extent in a type is an expression over the function's symbols, and means the same everywhere.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import prod
from typing import Any, ClassVar

from jaxlib.mlir import ir

from systile_dialect import attributes, dtypes
from systile_dialect.builder import create
from systile_dialect.constants import read_scalar, scalar_attribute
from systile_dialect.errors import VerifyError
from systile_dialect.extent import Extents, format_extents, parse_extents
from systile_dialect.lattice_type import (
    LatticeType,
    dtype_of,
    extents_of,
    known_extents,
    lattice_of,
    logical_type,
    remembered,
)
from systile_dialect.locations import user_line
from systile_dialect.signature import bucket_of
from systile_dialect.traversal import enclosing_function, users

ORIGIN = "systile.origin"
"""On an op of a tiled function: the number of the original op whose results it now yields."""

DECLARED: dict[str, type[DialectOp]] = {}


def violation(op: ir.Operation, rule: str, message: str) -> VerifyError:
    return VerifyError(f"'{op.name}' op {message} ({rule})", user_line(op.location))


class DialectOp:
    """A typed view of one op. Subclasses declare their name, their shape and their rules."""

    NAME: ClassVar[str]
    OPERANDS: ClassVar[int] = 1
    ATTRIBUTES: ClassVar[dict[str, type]] = {}

    def __init_subclass__(cls) -> None:
        if "NAME" in vars(cls):
            DECLARED[cls.NAME] = cls

    def __init__(self, op: ir.Operation) -> None:
        self.op = op

    def verify(self) -> None:
        op = self.op
        counts = len(op.operands), len(op.results), len(op.regions)
        if counts != (self.OPERANDS, 1, 0):
            message = "has {} operands, {} results and {} regions, not {}, 1 and 0"
            raise violation(op, "form", message.format(*counts, self.OPERANDS))
        for value in (*op.operands, op.result):
            if not isinstance(value.type, ir.RankedTensorType):
                raise violation(op, "form", f"works on ranked tensors, not on {value.type}")
        for name, kind in self.ATTRIBUTES.items():
            if name not in op.attributes or not isinstance(op.attributes[name], kind):
                raise violation(op, "form", f"needs the attribute '{name}', a {kind.__name__}")
        self.verify_constraints()

    def verify_constraints(self) -> None:
        raise NotImplementedError


class _Conversion(DialectOp):
    """Gives the same real elements another form."""

    LATTICES: ClassVar[tuple[bool, bool]]
    """Whether the source is a lattice, and whether the result is."""

    @classmethod
    def build(cls, source: ir.Value, result: ir.Type | None = None) -> ir.Value:
        """With no type, the result has no padding."""
        result = result or logical_type(extents_of(source), dtype_of(source))
        return create(cls.NAME, result, source)

    def verify_constraints(self) -> None:
        source, result = values = self.op.operands[0], self.op.result
        for role, value, wanted in zip(("source", "result"), values, self.LATTICES, strict=True):
            if bool(lattice_of(value)) != wanted:
                form = "a lattice" if wanted else "a tensor with no padding"
                raise violation(self.op, "C1", f"{role} must be {form}, but is {value.type}")
        if (have := source.type.element_type) != (want := result.type.element_type):
            raise violation(self.op, "C2", f"source holds {have}, but result holds {want}")
        if (old := known_extents(source.type)) != (new := known_extents(result.type)):
            shapes = ("unknown" if e is None else format_extents(e) for e in (old, new))
            raise violation(self.op, "C3", "changes the extents from {} to {}".format(*shapes))


class PackOp(_Conversion):
    """Puts a tensor into lattice form. The padding is unspecified.

    (C1) The source has no padding and the result is a lattice.
    (C2) Both have the same element type.
    (C3) Both have the same extents.
    """

    NAME = "systile.pack"
    LATTICES = False, True


class UnpackOp(_Conversion):
    """Drops the padding of a lattice.

    (C1) The source is a lattice and the result has no padding.
    (C2) Both have the same element type.
    (C3) Both have the same extents.
    """

    NAME = "systile.unpack"
    LATTICES = True, False


class RelayoutOp(_Conversion):
    """Gives a lattice more or less padding, or another layout. New padding is unspecified.

    (C1) The source and the result are lattices.
    (C2) Both have the same element type.
    (C3) Both have the same extents.
    """

    NAME = "systile.relayout"
    LATTICES = True, True


class MaskOp(DialectOp):
    """Sets to `fill` every element that lies beyond the extent of one of `axes`.

    (C1) The source is a lattice, and the result has its type.
    (C2) `fill` has the element type of the source. A complex fill is a list of two floats.
    (C3) `axes` are distinct axes of the source.
    """

    NAME = "systile.mask"
    ATTRIBUTES: ClassVar[dict[str, type]] = {"fill": ir.Attribute, "axes": ir.DenseI64ArrayAttr}

    @classmethod
    def build(cls, source: ir.Value, fill: Any, axes: Iterable[int]) -> ir.Value:
        return create(cls.NAME, source.type, source, fill=scalar_attribute(fill), axes=sorted(axes))

    @property
    def fill(self) -> Any:
        fill = self.op.attributes["fill"]
        return remembered(("fill", fill), lambda: read_scalar(fill))

    @property
    def axes(self) -> tuple[int, ...]:
        return attributes.integers(self.op, "axes")

    @property
    def lattice(self) -> LatticeType:
        source, result = self.op.operands[0], self.op.result
        lattice = lattice_of(source)
        if not lattice or source.type != result.type:
            message = f"must keep one lattice type, but turns {source.type} into {result.type}"
            raise violation(self.op, "C1", message)
        return lattice

    def verify_constraints(self) -> None:
        lattice, fill, axes = self.lattice, self.fill, self.axes
        if fill is None or fill.dtype != lattice.dtype:
            held = dtypes.mlir_name(lattice.dtype)
            message = f"fill is {self.op.attributes['fill']}, but source holds {held}"
            raise violation(self.op, "C2", message)
        rank = len(lattice.padded)
        if len(set(axes) & set(range(rank))) != len(axes):
            raise violation(self.op, "C3", f"axes {list(axes)} are not distinct and below {rank}")


REPADDING = frozenset(op.NAME for op in (PackOp, UnpackOp, RelayoutOp, MaskOp))
"""The ops that change only the padding of their operand."""


def masks_of(value: ir.Value) -> list[MaskOp]:
    """The masks that read this value."""
    return [MaskOp(user) for user in users(value) if user.name == MaskOp.NAME]


class ExtentOp(DialectOp):
    """Yields the run-time values of expressions over the function's symbols.

    (C1) The result is a plain static tensor of integers or booleans, with one element for each
    expression in `values`.
    """

    NAME = "systile.extent"
    OPERANDS = 0
    ATTRIBUTES: ClassVar[dict[str, type]] = {"values": ir.StringAttr}

    @classmethod
    def build(cls, values: Extents, result: ir.Type) -> ir.Value:
        return create(cls.NAME, result, values=format_extents(values))

    @property
    def values(self) -> Extents:
        return parse_extents(attributes.text(self.op, "values"))

    def verify_constraints(self) -> None:
        result, count = self.op.result, len(self.values)
        tensor = result.type
        plain = tensor.has_static_shape and tensor.encoding is None
        if not plain or not isinstance(tensor.element_type, ir.IntegerType):
            raise violation(self.op, "C1", f"must yield plain integers, not {tensor}")
        if prod(tensor.shape) != count:
            raise violation(self.op, "C1", f"has {count} values, but yields {tensor}")


class BindOp(DialectOp):
    """Gives a symbol a run-time value, for the rest of this block and the blocks nested in it.

    The value is the operand, clamped to lie from 0 to the symbol's size in the function's
    `systile.bucket`. The result is that value. In a loop, each trip binds the symbol anew.

    (C1) The operand and the result are i32 scalars.
    (C2) The function's bucket has the symbol, and it has no value here yet.
    (C3) Only ops in the scope of a bind name the symbol. A requirement on it must be `assumed`,
    as the host cannot check it.
    """

    NAME = "systile.bind"
    ATTRIBUTES: ClassVar[dict[str, type]] = {"symbol": ir.StringAttr}

    @property
    def symbol(self) -> str:
        return attributes.text(self.op, "symbol")

    @property
    def most(self) -> int:
        """The largest value that the symbol can get."""
        return bucket_of(enclosing_function(self.op))[self.symbol]

    def verify_constraints(self) -> None:
        for value in (self.op.operands[0], self.op.result):
            if str(value.type) != "tensor<i32>":
                raise violation(self.op, "C1", f"works on i32 scalars, not on {value.type}")
        if self.symbol not in bucket_of(enclosing_function(self.op)):
            raise violation(self.op, "C2", f"binds {self.symbol}, which has no bucket")
