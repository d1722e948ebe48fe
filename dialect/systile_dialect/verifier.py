"""The dialect's verifier: the rules that MLIR's own cannot know, as the ops are unregistered.

A lattice type must keep these:

(T1) It has one extent for each axis.
(T2) Each extent is at least zero, and at most the padded size throughout the function's bucket.
(T3) Its layout, if it has one, is valid, and its padded shape is made of whole tiles.
(T4) Each symbol in its extents is one of the function's.

And StableHLO's ops, whose own verifiers ignore encodings:

(E1) Axes that an op pairs up have the same extent, in every call that the function accepts.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from jaxlib.mlir import ir

from systile_dialect import dtypes
from systile_dialect import extent as ex
from systile_dialect.attributes import (
    conv_numbers,
    dot_axes,
    gather_numbers,
    integer,
    integers,
    kind_of,
)
from systile_dialect.errors import InputError
from systile_dialect.extent import Extent, format_extents
from systile_dialect.families import ELEMENTWISE
from systile_dialect.lattice_type import LatticeType, decode, extents_of
from systile_dialect.layout import Layout
from systile_dialect.ops import DECLARED, ExtentOp, PackOp, RelayoutOp, UnpackOp, violation
from systile_dialect.proofs import are_equal
from systile_dialect.signature import ranges_of, symbols_of
from systile_dialect.traversal import functions, terminator, walk

Pairs = Iterator[tuple[Sequence[Extent], Sequence[Extent]]]


def _pick(value: ir.Value, axes: Sequence[int]) -> list[Extent]:
    extents = extents_of(value)
    return [extents[axis] for axis in axes]


def _elementwise(op: ir.Operation) -> Pairs:
    result = extents_of(op.results[0])
    return ((extents, result) for extents in map(extents_of, op.operands) if extents)


def _transpose(op: ir.Operation) -> Pairs:
    yield _pick(op.operands[0], integers(op, "permutation")), extents_of(op.result)


def _broadcast(op: ir.Operation) -> Pairs:
    source, targets = extents_of(op.operands[0]), integers(op, "broadcast_dimensions")
    kept = [a for a, size in enumerate(op.operands[0].type.shape) if (size, source[a]) != (1, 1)]
    yield [source[a] for a in kept], _pick(op.result, [targets[a] for a in kept])


def _dot_general(op: ir.Operation) -> Pairs:
    (lhs, rhs), (left, right) = op.operands, dot_axes(op)
    yield _pick(lhs, left.batch + left.contracting), _pick(rhs, right.batch + right.contracting)
    yield _pick(lhs, left.batch + left.free) + _pick(rhs, right.free), extents_of(op.result)


def _reduce(op: ir.Operation) -> Pairs:
    reduced = integers(op, "dimensions")
    for source, result in zip(op.operands, op.results, strict=False):
        yield extents_of(source), extents_of(op.operands[0])
        kept = [axis for axis in range(source.type.rank) if axis not in reduced]
        yield _pick(source, kept), extents_of(result)


def _each_as_its_operand(op: ir.Operation) -> Pairs:
    yield from zip(map(extents_of, op.operands), map(extents_of, op.results), strict=False)


# How many of its last axes each op may resize.
_LAST_AXES = {
    "chlo.top_k": 1,
    "stablehlo.bitcast_convert": 0,
    "stablehlo.cholesky": 0,
    "stablehlo.fft": 1,
    "stablehlo.triangular_solve": 2,
}


def _leading_axes(op: ir.Operation) -> Pairs:
    values = (*op.operands, *op.results)
    count = min(value.type.rank for value in values) - _LAST_AXES[op.name]
    for value in values[1:]:
        yield extents_of(values[0])[:count], extents_of(value)[:count]


def _concatenate(op: ir.Operation) -> Pairs:
    axis, result = integer(op, "dimension"), extents_of(op.result)
    others = [a for a in range(len(result)) if a != axis]
    for value in op.operands:
        yield _pick(value, others), _pick(op.result, others)
    yield [sum(extents_of(value)[axis] for value in op.operands)], [result[axis]]


def _convolution(op: ir.Operation) -> Pairs:
    (lhs, rhs), result, numbers = (
        map(extents_of, op.operands),
        extents_of(op.result),
        conv_numbers(op),
    )
    batch = result[numbers.output_batch_dimension] * integer(op, "batch_group_count", 1)
    depth = rhs[numbers.kernel_input_feature_dimension] * integer(op, "feature_group_count", 1)
    yield [lhs[numbers.input_batch_dimension], lhs[numbers.input_feature_dimension]], [batch, depth]
    yield [rhs[numbers.kernel_output_feature_dimension]], [result[numbers.output_feature_dimension]]


def _gather(op: ir.Operation) -> Pairs:
    numbers, indices = gather_numbers(op), op.operands[1]
    given = [axis for axis in range(indices.type.rank) if axis != numbers.index_vector_dim]
    batch = [axis for axis in range(op.result.type.rank) if axis not in numbers.offset_dims]
    yield _pick(indices, given), _pick(op.result, batch)


def _control_flow(op: ir.Operation) -> Pairs:
    blocks = [region.blocks[0] for region in op.regions]
    sources = [terminator(block).operands for block in blocks]
    if op.name == "stablehlo.while":
        sources = [op.operands, sources[1], *(block.arguments for block in blocks)]
    for values in sources:
        yield from zip(map(extents_of, values), map(extents_of, op.results), strict=True)


_KEEPING_SHAPES = [
    f"stablehlo.{name}" for name in ("optimization_barrier", "scatter", "select_and_scatter")
]
_PAIRED: dict[str, Callable[[ir.Operation], Pairs]] = {
    **dict.fromkeys((*ELEMENTWISE, "stablehlo.sort", "stablehlo.reverse"), _elementwise),
    **dict.fromkeys(("stablehlo.while", "stablehlo.if", "stablehlo.case"), _control_flow),
    **dict.fromkeys(_KEEPING_SHAPES, _each_as_its_operand),
    **dict.fromkeys(_LAST_AXES, _leading_axes),
    "stablehlo.concatenate": _concatenate,
    "stablehlo.convolution": _convolution,
    "stablehlo.gather": _gather,
    "stablehlo.transpose": _transpose,
    "stablehlo.broadcast_in_dim": _broadcast,
    "stablehlo.dot_general": _dot_general,
    "stablehlo.reduce": _reduce,
}


# Models repeat their layers, and no attribute bears on the rules of these.
_DECIDED_BY_TYPES = ELEMENTWISE | {PackOp.NAME, UnpackOp.NAME, RelayoutOp.NAME}


@lru_cache(maxsize=4096)
def _layout_fault(lattice: LatticeType) -> str | None:
    shape = ",".join(map(str, lattice.padded))
    try:
        tiled = Layout.parse(f"{dtypes.xla_name(lattice.dtype)}[{shape}]{lattice.layout}")
    except InputError as error:
        return f"has a bad layout: {error.message}"
    if tiled.padded_shape != lattice.padded:
        whole = list(tiled.padded_shape)
        return f"has the padded shape [{shape}], but whole tiles of {lattice.layout} make {whole}"
    return None


def _verify_extents(op: ir.Operation) -> None:
    kind = kind_of(op)
    for left, right in _PAIRED[kind](op) if kind in _PAIRED else ():
        if not are_equal(op, left, right):
            shapes = f"{format_extents(left)} with {format_extents(right)}"
            raise violation(op, "E1", f"pairs the extents {shapes}")


class _FunctionVerifier:
    def __init__(self, function: ir.Operation) -> None:
        self.ranges = ranges_of(function)
        self.symbols = set(symbols_of(function))
        self.sound: set[LatticeType] = set()
        self.seen: set[tuple[object, ...]] = set()

    def verify_op(self, op: ir.Operation) -> None:
        name = op.name
        types = [value.type for value in (*op.results, *op.operands)]
        if name in _DECIDED_BY_TYPES and not len(op.regions):
            if (form := (name, len(op.results), *types)) in self.seen:
                return
            self.seen.add(form)
        elif len(op.regions):
            types += [a.type for region in op.regions for b in region.blocks for a in b.arguments]
        lattices = [lattice for type_ in types if (lattice := decode(type_).lattice)]
        for lattice in lattices:
            if lattice not in self.sound:
                self._verify_type(op, lattice)
                self.sound.add(lattice)
        if name in DECLARED:
            DECLARED[name](op).verify()
            if name == ExtentOp.NAME:
                self._verify_symbols(op, ExtentOp(op).values)
        elif name.startswith("systile."):
            raise violation(op, "form", f"is not one of {', '.join(sorted(DECLARED))}")
        elif lattices:
            _verify_extents(op)

    def _verify_symbols(self, op: ir.Operation, extents: Sequence[Extent]) -> None:
        if unknown := sorted(set().union(*map(ex.symbols, extents)) - self.symbols):
            raise violation(op, "T4", f"uses the symbol {unknown[0]}, which no argument gives")

    def _verify_type(self, op: ir.Operation, lattice: LatticeType) -> None:
        extents, padded = lattice.extents, lattice.padded
        if len(extents) != len(padded):
            raise violation(op, "T1", f"has {len(extents)} extents for {len(padded)} axes")
        self._verify_symbols(op, extents)
        for axis, (extent, size) in enumerate(zip(extents, padded, strict=True)):
            if not 0 <= (most := self.ranges.of(extent)[1]) <= size:
                reach = "" if most == extent else f", which may reach {most},"
                message = f"has the extent {extent}{reach} on axis {axis} of padded size {size}"
                raise violation(op, "T2", message)
        if lattice.layout and (fault := _layout_fault(lattice)):
            raise violation(op, "T3", fault)


def verify(module: ir.Operation) -> None:
    """Raises a VerifyError for the first op that breaks a rule."""
    for function in functions(module):
        op = function
        try:
            verifier = _FunctionVerifier(function)
            for op in (function, *walk(function)):
                verifier.verify_op(op)
        except InputError as error:
            raise violation(op, "form", f"is malformed: {error.message}") from None
