"""How ops that JAX never emits are written in those that it does.

Most are of the `tensor`, `shape` and `arith` dialects. A scalar becomes a tensor of rank 0, and
`index` becomes i64.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import zip_longest

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.attributes import integer, integers, keyword
from systile_dialect.constants import read_constant, uniform_value
from systile_dialect.dtypes import from_mlir
from systile_dialect.traversal import body, operations, producer
from systile_passes.logical import transposed
from systile_passes.shapes import emitting as emit
from systile_passes.shapes.analysis import unknown
from systile_passes.shapes.emitting import Size, tensor

Rewrite = Callable[[ir.Operation], Sequence[ir.Value]]
"""Gives the values that take the place of an op's results. Its operands are already tensors."""
REWRITES: dict[str, Rewrite] = {}

_BROADCAST = "systile.broadcast_shape"
_PREDICATES = ("EQ", "NE", "LT", "LE", "GT", "GE")
"""By `arith.cmpi`'s numbers. The unsigned ones come after these."""


def _rewrites(names: str) -> Callable[[Callable[[ir.Operation], ir.Value]], None]:
    """Registers the rewrite of ops with one result."""

    def register(rule: Callable[[ir.Operation], ir.Value]) -> None:
        REWRITES.update(dict.fromkeys(names.split(), lambda op: [rule(op)]))

    return register


def as_tensor(type_: ir.Type) -> ir.Type:
    if isinstance(type_, ir.RankedTensorType):
        is_index = isinstance(type_.element_type, ir.IndexType)
        return tensor(type_.shape) if is_index else type_
    if isinstance(type_, ir.IndexType | ir.IntegerType | ir.FloatType):
        return tensor([], type_)
    return tensor([]) if str(type_) == "!shape.size" else type_


def _element(op: ir.Operation) -> ir.Type | None:
    return getattr(as_tensor(op.result.type), "element_type", None)


def _known(op: ir.Operation, value: ir.Value) -> int:
    if (number := uniform_value(value)) is None:
        raise unknown(op, "has an index that is no constant")
    return int(number)


# arith


@_rewrites("arith.constant shape.const_size shape.const_shape")
def _constant(op: ir.Operation) -> ir.Value:
    if op.name == "shape.const_shape":
        return emit.stacked(_listed(op.attributes["shape"]))
    wanted = as_tensor(op.result.type)
    if not isinstance(op.result.type, ir.RankedTensorType):
        number = np.array(op.attributes["value"].value)
        return builder.constant(number.astype(from_mlir(wanted.element_type)), wanted)
    if wanted == op.result.type:
        return builder.constant(read_constant(op), wanted)
    return builder.constant(np.reshape(_listed(op.attributes["value"]), wanted.shape), wanted)


def _listed(indices: ir.DenseIntElementsAttr) -> list[int]:
    """The elements as Python integers. The bindings cannot read those of type `index`."""
    return list(ir.Attribute.parse(str(indices).replace("index>", "i64>")))


def _elementwise(name: str, op: ir.Operation) -> list[ir.Value]:
    return [builder.apply(name, *op.operands)]


_SAME_MEANING = {
    "add": "arith.addi arith.addf shape.add",
    "subtract": "arith.subi arith.subf",
    "multiply": "arith.muli arith.mulf shape.mul",
    "divide": "arith.divsi arith.divf shape.div",
    "remainder": "arith.remsi arith.remf",
    "maximum": "arith.maxsi arith.maximumf shape.max",
    "minimum": "arith.minsi arith.minimumf shape.min",
    "negate": "arith.negf",
    "and": "arith.andi",
    "or": "arith.ori",
    "xor": "arith.xori",
    "select": "arith.select",
    "abs": "math.absf math.absi",
    "exponential": "math.exp",
    "power": "math.powf",
    "sine": "math.sin",
    "cosine": "math.cos",
    **{name: f"math.{name}" for name in ("ceil", "floor", "log", "rsqrt", "sqrt", "tanh")},
}
REWRITES.update(
    (each, partial(_elementwise, name))
    for name, others in _SAME_MEANING.items()
    for each in others.split()
)


def _unsigned(value: ir.Value) -> ir.Value:
    width = value.type.element_type.width
    return value if width == 1 else emit.converted(value, ir.IntegerType.get_unsigned(width))


def _on_unsigned(name: str, op: ir.Operation) -> list[ir.Value]:
    return [emit.converted(builder.apply(name, *map(_unsigned, op.operands)), _element(op))]


_UNSIGNED = {"divui": "divide", "remui": "remainder", "maxui": "maximum", "minui": "minimum"}
REWRITES.update((f"arith.{each}", partial(_on_unsigned, name)) for each, name in _UNSIGNED.items())


def _compare(left: ir.Value, direction: str, right: ir.Value) -> ir.Value:
    result = tensor(left.type.shape, ir.IntegerType.get_signless(1))
    marks = {"comparison_direction": builder.direction(direction)}
    return builder.create("compare", result, left, right, **marks)


@_rewrites("arith.cmpi")
def _compare_integers(op: ir.Operation) -> ir.Value:
    number, (left, right) = integer(op, "predicate"), op.operands
    if number < len(_PREDICATES):
        return _compare(left, _PREDICATES[number], right)
    return _compare(_unsigned(left), _PREDICATES[number - 4], _unsigned(right))


@_rewrites("arith.floordivsi arith.ceildivsi")
def _rounding_division(op: ir.Operation) -> ir.Value:
    """A division towards zero, moved by one where that was the wrong way."""
    left, right = op.operands
    rest = builder.apply("remainder", left, right)
    side = builder.apply("multiply", builder.apply("sign", rest), builder.apply("sign", right))
    zero = builder.apply("subtract", left, left)
    step = builder.apply("minimum" if "floor" in op.name else "maximum", side, zero)
    return builder.apply("add", builder.apply("divide", left, right), step)


@_rewrites(
    """arith.index_cast arith.trunci arith.extsi arith.extf arith.truncf arith.sitofp arith.fptosi
    arith.index_castui arith.extui arith.uitofp"""
)
def _convert(op: ir.Operation) -> ir.Value:
    (value,), element = op.operands, _element(op)
    one_bit = ir.IntegerType.get_signless(1)
    if op.name == "arith.trunci" and element == one_bit:
        one = np.array(1, from_mlir(value.type.element_type))
        value = builder.apply("and", value, builder.constant(one, value.type))
    if "ui" in op.name and op.name != "arith.index_castui":
        value = _unsigned(value)
    result = emit.converted(value, element)
    is_minus_one = value.type.element_type == one_bit and "ui" not in op.name  # As true is signed.
    return builder.apply("negate", result) if is_minus_one else result


# tensor and shape


@_rewrites("tensor.dim shape.dim")
def _dim(op: ir.Operation) -> ir.Value:
    return emit.as_value(emit.size_of(op.operands[0], _known(op, op.operands[1])))


@_rewrites("shape.shape_of")
def _shape_of(op: ir.Operation) -> ir.Value:
    return emit.stacked(emit.sizes_of(op.operands[0]))


@_rewrites("tensor.from_elements shape.from_extents")
def _from_elements(op: ir.Operation) -> ir.Value:
    vector = emit.stacked(list(op.operands), _element(op))
    if op.name == "shape.from_extents":
        return vector
    return builder.create("reshape", as_tensor(op.result.type), vector)


@_rewrites("tensor.extract shape.get_extent")
def _extract(op: ir.Operation) -> ir.Value:
    value, *indices = op.operands
    return emit.element_at(value, [_known(op, index) for index in indices])


@_rewrites(
    """tensor.cast shape.to_extent_tensor shape.from_extent_tensor shape.size_to_index
    shape.index_to_size builtin.unrealized_conversion_cast"""
)
def _cast(op: ir.Operation) -> ir.Value:
    """A shape keeps the length that it is known to have."""
    value, wanted = op.operands[0], op.result.type
    if as_tensor(wanted) == wanted and isinstance(wanted, ir.RankedTensorType):
        return emit.recast(value, wanted)
    return emit.converted(value, _element(op))


@_rewrites("tensor.reshape")
def _reshape(op: ir.Operation) -> ir.Value:
    return builder.create("dynamic_reshape", as_tensor(op.result.type), *op.operands)


@_rewrites("tensor.collapse_shape tensor.expand_shape")
def _regroup(op: ir.Operation) -> ir.Value:
    value, *given = op.operands
    if op.name == "tensor.expand_shape":
        sizes = [given.pop(0) if size < 0 else size for size in op.result.type.shape]
    else:
        groups = op.attributes["reassociation"]
        sizes = [emit.size_product([emit.size_of(value, a.value) for a in axes]) for axes in groups]
    return builder.create("dynamic_reshape", as_tensor(op.result.type), value, emit.stacked(sizes))


def _entries(shape: ir.Value) -> list[Size]:
    """The sizes in a vector, as numbers where they are known."""
    if (constant := producer(shape, "stablehlo.constant")) is not None:
        return list(read_constant(constant).tolist())
    if (stack := producer(shape, "stablehlo.concatenate")) is not None:
        parts = [producer(part, "stablehlo.reshape") for part in stack.operands]
        if all(part is not None and not part.operands[0].type.rank for part in parts):
            scalars = [part.operands[0] for part in parts if part is not None]
            return [x if (known := uniform_value(x)) is None else int(known) for x in scalars]
    return [emit.element_at(shape, [index]) for index in range(shape.type.shape[0])]


@_rewrites("shape.num_elements")
def _count(op: ir.Operation) -> ir.Value:
    return emit.size_product(_entries(op.operands[0]))


@_rewrites("shape.rank tensor.rank")
def _rank(op: ir.Operation) -> ir.Value:
    type_ = op.operands[0].type
    return emit.as_value(type_.shape[0] if op.name == "shape.rank" else type_.rank)


def _broadcast_sizes(shapes: Sequence[Sequence[Size]]) -> list[Size]:
    columns = zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1)
    return [reduce(emit.broadcast_size, column) for column in columns][::-1]


@_rewrites("shape.broadcast")
def _broadcast_shapes(op: ir.Operation) -> ir.Value:
    shape = emit.stacked(_broadcast_sizes([_entries(each) for each in op.operands]))
    shape.owner.attributes[_BROADCAST] = ir.UnitAttr.get()
    return shape


def allow_stretching(op: ir.Operation) -> None:
    """Lets a `dynamic_broadcast_in_dim` to the result of `shape.broadcast` meet a `?` that is 1."""
    value, shape = op.operands
    if isinstance(shape, ir.OpResult) and _BROADCAST in shape.owner.attributes:
        sizes = _entries(shape)
        op.operands[0] = _stretched(value, [sizes[a] for a in integers(op, "broadcast_dimensions")])


def _stretched(value: ir.Value, sizes: Sequence[Size]) -> ir.Value:
    for axis, size in enumerate(sizes):
        if value.type.is_dynamic_dim(axis):
            value = emit.stretched(value, axis, size)
    return value


@_rewrites(
    """shape.const_witness shape.assuming_all
    shape.cstr_broadcastable shape.cstr_eq shape.cstr_require"""
)
def _witness(op: ir.Operation) -> ir.Value:
    """Asserts a constraint where it arises, so that its witness is simply true."""
    if op.name == "shape.cstr_broadcastable":
        _broadcast_sizes([_entries(each) for each in op.operands])
    elif op.name == "shape.cstr_require":
        _assert(op)
    elif op.name == "shape.cstr_eq":
        for first, *others in zip(*map(_entries, op.operands), strict=False):
            for other in others:
                emit.require(emit.compared(first, "EQ", other), "{0} must equal {1}", first, other)
    return builder.constant(np.True_)


def _assert(op: ir.Operation) -> list[ir.Value]:
    emit.require(op.operands[0], op.attributes["msg"].value)
    return []


def inlined(op: ir.Operation) -> list[ir.Value]:
    """Moves the ops of an op's body in front of it, and gives what the body yields."""
    *ops, end = operations(body(op))
    for argument, operand in zip(body(op).arguments, op.operands, strict=False):
        argument.replace_all_uses_with(operand)
    for inner in ops:
        inner.move_before(op)
    return list(end.operands)


REWRITES["cf.assert"] = _assert
REWRITES.update(dict.fromkeys(("shape.assuming", "mhlo.fusion", "sdy.named_computation"), inlined))
REWRITES.update(dict.fromkeys(("mhlo.copy", "sdy.data_flow_edge"), lambda op: list(op.operands)))


# CHLO


def _broadcasting(name: str, op: ir.Operation) -> list[ir.Value]:
    rank = op.result.type.rank
    stated = integers(op, "broadcast_dimensions")
    placed = [
        (x, stated if stated and x.type.rank < rank else range(rank - x.type.rank, rank))
        for x in op.operands
    ]
    own = [dict(zip(axes, emit.sizes_of(x), strict=True)) for x, axes in placed]
    sizes = _broadcast_sizes([[each.get(axis, 1) for axis in range(rank)] for each in own])
    shape = [size if isinstance(size, int) else ir.ShapedType.get_dynamic_size() for size in sizes]
    operands = [
        emit.broadcast(_stretched(x, [sizes[axis] for axis in axes]), axes, sizes, shape)
        for x, axes in placed
    ]
    marks = {}
    for key, kind in (("comparison_direction",) * 2, ("compare_type", "comparison_type")):
        if key in op.attributes:
            marks[key] = ir.Attribute.parse(f"#stablehlo<{kind} {keyword(op, key)}>")
    result = builder.create(name, tensor(shape, op.result.type.element_type), *operands, **marks)
    return [emit.recast(result, op.result.type)]


REWRITES.update(
    (f"chlo.broadcast_{name.removeprefix('chlo.')}", partial(_broadcasting, name))
    for name in (
        *("add", "subtract", "multiply", "divide", "remainder", "power", "atan2", "complex"),
        *("maximum", "minimum", "compare", "select", "and", "or", "xor"),
        *("shift_left", "shift_right_arithmetic", "shift_right_logical"),
        *("chlo.next_after", "chlo.polygamma", "chlo.zeta"),
    )
)


# What XLA's optimiser leaves in HLO


@_rewrites("mhlo.bitcast")
def _bitcast(op: ir.Operation) -> ir.Value:
    """The same memory, read in the order of another layout."""
    (value,), result = op.operands, op.result.type

    def major_first(name: str, rank: int) -> list[int]:
        return _listed(op.attributes[name])[::-1] if name in op.attributes else list(range(rank))

    stored = transposed(value, major_first("source_layout", value.type.rank))
    if result.element_type != value.type.element_type:
        same_bits = tensor(stored.type.shape, result.element_type)
        stored = builder.create("bitcast_convert", same_bits, stored)
    order = major_first("result_layout", result.rank)
    shape = [result.shape[axis] for axis in order]
    regrouped = builder.create("reshape", tensor(shape, result.element_type), stored)
    return transposed(regrouped, np.argsort(order).tolist())


# Shardy


@_rewrites(
    """sdy.all_gather sdy.all_slice sdy.all_to_all sdy.collective_permute sdy.all_reduce
    sdy.reduce_scatter sdy.sharded_to_unreduced sdy.replicated_to_unreduced"""
)
def _collective(op: ir.Operation) -> ir.Value:
    """These work on whole tensors, and change only which device holds what."""
    sharding = op.attributes["out_sharding"]
    return builder.create("sdy.reshard", op.result.type, op.operands[0], sharding=sharding)
