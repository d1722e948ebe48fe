"""Whether two static programs compute the same, without running either.

Every value gets a number, and equal numbers mean equal elements in row-major order. JAX writes the
same Python differently for symbolic sizes: a gather for a slice, a scatter for a pad, arithmetic
for a literal, and axes of size 1 where it would have dropped them. The numbering sees through
those. Whatever else differs makes the programs differ, which only costs the exact route.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Sequence
from math import prod

import numpy as np
from jaxlib.mlir import ir

from systile.frontend.routes.symbolic.views import View, as_progression
from systile.program import Program
from systile_dialect import builder, dtypes
from systile_dialect.attributes import dot_axes, indexing_of, integer, integers, named, text
from systile_dialect.combiners import combiner_of
from systile_dialect.constants import is_constant, read_constant
from systile_dialect.custom_calls import SHARDING_RULE
from systile_dialect.definitions import ELEMENTWISE
from systile_dialect.dtypes import Array
from systile_dialect.lattice_type import dtype_of
from systile_dialect.meshes import Meshes
from systile_dialect.traversal import (
    body,
    enclosing_function,
    find_all,
    main_function,
    operations,
    producer,
    terminator,
)
from systile_passes.sparsity.axes import combiner_name
from systile_passes.sparsity.known import Known

# Hints, which change no result.
_HINTS = frozenset(
    {
        "indices_are_sorted",
        "unique_indices",
        SHARDING_RULE,
        "mhlo.frontend_attributes",
        "sdy.sharding",
    }
)
_SIDES = ("in_shardings", "out_shardings")
_PICKING = named("broadcast_in_dim select dynamic_update_slice")


def compute_the_same(first: Program, second: Program) -> bool:
    """Whether two programs are shown to give the same results.

    Both must be prepared, and take the same arguments.
    """
    numbers: dict[Hashable, int] = {}
    modules = list(map(_without_shardings, (first, second)))
    ours, theirs = (_Numbering(numbers).block(body(main_function(m.operation))) for m in modules)
    return first.signature.outputs == second.signature.outputs and ours == theirs


def _without_shardings(program: Program) -> ir.Module:
    """The program's module with no sharding constraints or reshards.

    Those change no value, and would hide which values are constants.
    """
    if not Meshes(program.module.operation).named:
        return program.module
    module = program.transformed([])
    for op in find_all(module.operation, "sdy.sharding_constraint", "sdy.reshard"):
        builder.replace(op, list(op.operands))
    return module


def _shape(value: ir.Value) -> tuple[int, ...]:
    return tuple(getattr(value.type, "shape", ()))


def _attributes(op: ir.Operation, *but: str) -> tuple[tuple[str, str], ...]:
    names = sorted(set(op.attributes) - _HINTS - set(but))
    return tuple((name, str(op.attributes[name])) for name in names)


class _Numbering:
    """Numbers the values of one program, from a table that it shares with the other program."""

    def __init__(self, numbers: dict[Hashable, int]) -> None:
        self._numbers, self._known = numbers, Known()
        self._views: dict[ir.Value, View] = {}
        self._tables: dict[ir.Value, Array] = {}
        self._depth = 0
        """How many blocks are being numbered, one inside the other."""

    def block(self, block: ir.Block, places: Sequence[int] = ()) -> tuple[int, ...]:
        """Numbers the ops of a block, and gives the numbers of what it returns.

        Arguments with the same one of `places` are known to be equal.
        """
        for index, argument in enumerate(block.arguments):
            key = "argument", self._depth, places[index] if places else index, str(argument.type)
            self._views[argument] = self._new(argument, key)
        self._depth += 1
        returned = self._ops(block)
        self._depth -= 1
        return returned

    def _ops(self, block: ir.Block) -> tuple[int, ...]:
        *ops, end = operations(block)
        for op in ops:
            if len(op.results) != 1 or not (
                is_constant(op.result) or self._known.is_fixed(op.result)
            ):
                self._visit(op)
        return tuple(map(self._number, end.operands))

    # Values

    def _intern(self, *key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _new(self, value: ir.Value, *key: Hashable) -> View:
        """All of the tensor that `key` describes, in the shape of `value`."""
        shape = _shape(value)
        return View.whole(self._intern(prod(shape), *key), shape)

    def _view(self, value: ir.Value) -> View:
        """The view of a value. One that depends on no argument is worked out when first read."""
        if value not in self._views:
            array = self._contents(value)
            if array is None:
                self._visit(value.owner.operation)
            else:
                self._views[value] = self._literal(value, array)
        return self._views[value]

    def _contents(self, value: ir.Value) -> Array | None:
        """The elements of a value that depends on no argument; size 1 along axes that repeat."""
        if is_constant(value):
            return read_constant(value.owner.operation)
        array = self._known.of(value) if value not in self._tables else self._tables[value]
        if array is None and (convert := producer(value, "stablehlo.convert")) is not None:
            # A size that is rounded to a float, as JAX rounds a Python integer.
            size = self._known.of(convert.operands[0])
            if size is not None and size.dtype.kind == "i" and dtypes.has_nan(dtype_of(value)):
                return size.astype(dtype_of(value))
        return array

    def _literal(self, value: ir.Value, array: Array) -> View:
        """A view of the constant that is left once each repeating axis is dropped."""
        for axis in range(array.ndim):
            first = array[(slice(None),) * axis + (slice(1),)]
            if not array.strides[axis] or _is_repeated(first, array, axis):
                array = first
        digest = hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8)).digest()
        whole = View.whole(self._intern(array.size, array.dtype, digest), array.shape)
        return whole.spread(_shape(value), range(array.ndim))

    def _flat(self, view: View) -> int:
        """The number of the view's own elements."""
        if not (size := prod(view.shape)):
            return self._intern("nothing")
        runs = view.runs()
        if view.base_size == size and runs in ((), ((size, 1),)):
            return view.base
        return self._intern(size, "view", view.base, view.offset, runs)

    def _number(self, value: ir.Value) -> int:
        return self._flat(self._view(value))

    # Ops

    def _complex_table(self, op: ir.Operation) -> Array | None:
        """A vector of complex constants, such as the weights in the derivative of a real FFT."""
        if op.name not in _PICKING or len(shape := _shape(op.result)) != 1:
            return None
        given = map(self._contents, op.operands) if dtype_of(op.result).kind == "c" else ()
        known = [array for array in given if array is not None]
        if len(known) < len(op.operands):
            return None
        if op.name == "stablehlo.select":
            return np.where(*known)
        table = np.array(np.broadcast_to(known[0], shape))
        if op.name == "stablehlo.dynamic_update_slice":
            (count,) = _shape(op.operands[1])
            table[np.arange(count) + np.clip(known[2], 0, len(table) - count)] = known[1]
        return table

    def _visit(self, op: ir.Operation) -> None:
        if (table := self._complex_table(op)) is not None:
            self._tables[op.result] = np.broadcast_to(table, _shape(op.result))
            return
        rule = _RULES.get(op.name) if len(op.results) == 1 and all(_shape(op.result)) else None
        if rule and (view := rule(self, op)) is not None:
            self._views[op.result] = view
            return
        if op.name == "sdy.manual_computation":
            self._shards(op)
            return
        is_loop = op.name == "stablehlo.while"
        key, places = self._loop(op) if is_loop else (self._whole_op(op), range(len(op.results)))
        for place, result in zip(places, op.results, strict=True):
            self._views[result] = self._new(result, key, place)

    def _loop(self, op: ir.Operation) -> tuple[int, list[int]]:
        """Its number, and the place of each carry among the distinct ones.

        Over a fixed range, `fori_loop` keeps two equal counters; over a symbolic one, just one.
        """
        starts, step = list(map(self._number, op.operands)), body(op, 1)
        distinct: dict[Hashable, int] = {}
        places = []
        for index, end in enumerate(terminator(step).operands):
            stride = self._stride(step.arguments[index], end)
            carry = index if stride is None else (starts[index], stride)
            places.append(distinct.setdefault(carry, len(distinct)))
        condition, ends = (self.block(body(op, region), places) for region in (0, 1))
        carries = tuple(dict.fromkeys(zip(places, starts, ends, strict=True)))
        return self._intern(op.name, _attributes(op), condition, carries), places

    def _stride(self, before: ir.Value, after: ir.Value) -> int | None:
        """The number of the constant that a trip adds to a carry, if that is all that it does."""
        add = producer(after, "stablehlo.add")
        if add is None or add.operands[0] != before or self._contents(add.operands[1]) is None:
            return None
        return self._number(add.operands[1])

    def _shards(self, op: ir.Operation) -> None:
        """A `shard_map`, whose region only calls a function. With symbolic sizes it takes more."""
        (call, *_), module = operations(body(op)), enclosing_function(op).parent.operation
        is_call = call.name == "func.call"
        block = body(ir.SymbolTable(module)[text(call, "callee")].operation if is_call else op)
        meshes, manual = Meshes(module), str(op.attributes["manual_axes"])
        given, returned = (meshes.splits_of_each(op.attributes[side]) for side in _SIDES)
        for value, inside, splits in zip(op.operands, block.arguments, given, strict=True):
            if value.type == inside.type and (array := self._contents(value)) is not None:
                self._known.assume(inside, array)
                self._views[inside] = self._view(value)
            else:
                key = "shard", manual, _shape(value), self._number(value), *splits.items()
                self._views[inside] = self._new(inside, key)
        for result, number, splits in zip(op.results, self._ops(block), returned, strict=True):
            self._views[result] = self._new(result, "shards", manual, number, *splits.items())

    def _whole_op(self, op: ir.Operation) -> int:
        """The number of an op that only its exact likeness equals."""
        operands = tuple(map(self._number, op.operands))
        types = tuple(str(value.type) for value in (*op.operands, *op.results))
        return self._intern(op.name, _attributes(op), types, operands, self._regions(op))

    def _regions(self, op: ir.Operation) -> tuple[tuple[int, ...], ...]:
        return tuple(self.block(region.blocks[0]) for region in op.regions)

    def elementwise(self, op: ir.Operation) -> View:
        first, element = op.operands[0], str(op.result.type.element_type)
        if op.name == "stablehlo.convert" and first.type == op.result.type:
            return self._view(first)
        choice = self._contents(first) if op.name == "stablehlo.select" else None
        if choice is not None and choice.all() == choice.any():
            return self._view(op.operands[1 if choice.all() else 2])
        operands = tuple(map(self._number, op.operands))
        return self._new(op.result, op.name, _attributes(op), element, operands)

    def broadcast(self, op: ir.Operation) -> View:
        targets = integers(op, "broadcast_dimensions")
        return self._view(op.operands[0]).spread(_shape(op.result), targets)

    def transpose(self, op: ir.Operation) -> View:
        return self._view(op.operands[0]).permuted(integers(op, "permutation"))

    def reverse(self, op: ir.Operation) -> View:
        return self._view(op.operands[0]).flipped(integers(op, "dimensions"))

    def reshape(self, op: ir.Operation) -> View:
        view, shape = self._view(op.operands[0]), _shape(op.result)
        return view.reshaped(shape) or View.whole(self._flat(view), shape)

    def slice(self, op: ir.Operation) -> View:
        starts, steps = integers(op, "start_indices"), integers(op, "strides")
        return self._view(op.operands[0]).cut(starts, _shape(op.result), steps)

    def dynamic_slice(self, op: ir.Operation) -> View | None:
        (source, *starts), shape = op.operands, _shape(op.result)
        if box := self._box(self._view(source), starts, shape):
            return box
        columns = zip(starts, _shape(source), shape, strict=True)
        axes = tuple((n, size, n > size and self._start(s, n - size)) for s, n, size in columns)
        return self._new(op.result, op.name, self._number(source), axes)

    def gather(self, op: ir.Operation) -> View | None:
        source = self._view(op.operands[0])
        if indexing_of(op).table_batch:
            return None
        sizes, shape = integers(op, "slice_sizes"), _shape(op.result)
        if (table := self._contents(op.operands[0])) is None:
            return self._windows(op, source, shape, sizes)
        # A slice of a constant is a constant, as it would be in the exact trace.
        if view := self._windows(op, View.whole(0, source.shape), shape, sizes):
            self._known.assume(
                op.result, np.asarray(np.take(np.broadcast_to(table, source.shape), view.places()))
            )
        return view and self._view(op.result)

    def pad(self, op: ir.Operation) -> View | None:
        (source, fill), shape = op.operands, _shape(op.result)
        lows, highs = integers(op, "edge_padding_low"), integers(op, "edge_padding_high")
        if min((*lows, *highs), default=0) < 0:
            return None
        steps = [gap + 1 for gap in integers(op, "interior_padding")]
        place = View.whole(0, shape).cut(lows, _shape(source), steps)
        return self._placed(op, self._view(fill).spread(shape, ()), self._view(source), place)

    def dynamic_update_slice(self, op: ir.Operation) -> View | None:
        base, update, *starts = op.operands
        place = self._box(View.whole(0, _shape(base)), starts, _shape(update))
        return place and self._placed(op, self._view(base), self._view(update), place)

    def scatter(self, op: ir.Operation) -> View | None:
        """A scatter that overwrites, or adds to zeros, at known places that do not overlap."""
        (base, _, update), numbers = op.operands, indexing_of(op)
        combiner, old = combiner_of(body(op), base), self._contents(base)
        adds = combiner is not None and combiner.name == "stablehlo.add"
        overwrites = list(operations(body(op))[0].operands) == [body(op).arguments[1]]
        overwrites = overwrites and len(operations(body(op))) == 1
        if numbers.table_batch or not (overwrites or (adds and _is_zero(old))):
            return None
        whole, single = View.whole(0, _shape(base)), numbers.collapsed
        spans = iter(_shape(update)[axis] for axis in numbers.window_axes)
        sizes = [1 if axis in single else next(spans) for axis in range(len(whole.shape))]
        place = self._windows(op, whole, _shape(update), sizes)
        return place and self._placed(op, self._view(base), self._view(update), place)

    def concatenate(self, op: ir.Operation) -> View:
        parts = [value for value in op.operands if all(_shape(value))]
        if len(parts) == 1:
            return self._view(parts[0])
        outer = prod(_shape(op.result)[: integer(op, "dimension")])
        return self._new(op.result, op.name, outer, tuple(map(self._number, parts)))

    def dot_general(self, op: ir.Operation) -> View:
        sides = []
        for value, axes in zip(op.operands, dot_axes(op), strict=True):
            view = self._view(value).permuted([axis for group in axes for axis in group])
            sizes = (prod(_shape(value)[axis] for axis in group) for group in axes)
            sides.append((self._flat(view), *sizes))
        how = _attributes(op, "dot_dimension_numbers"), str(op.result.type.element_type)
        return self._new(op.result, op.name, how, *sides)

    def reduce(self, op: ir.Operation) -> View:
        (source, init), axes = op.operands, sorted(integers(op, "dimensions"))
        kept = [axis for axis in range(len(_shape(source))) if axis not in axes]
        view, name = self._view(source).permuted(kept + axes), combiner_name(op)
        if name and (same := view.reshaped(_shape(op.result))):
            return same
        how = name or (self._number(init), self._regions(op))
        return self._new(
            op.result, op.name, str(op.result.type.element_type), how, self._flat(view)
        )

    # Places

    def _start(self, index: ir.Value, last: int) -> Hashable:
        """The number of a start index, which its op clamps to lie from 0 to `last`.

        For symbolic sizes JAX joins the starts, clamps them itself, and takes them apart again.
        """
        chain, value = [], index
        for name in ("reshape", "slice", "clamp", "concatenate"):
            if (op := producer(value, f"stablehlo.{name}")) is None:
                break
            chain.append(op)
            value = op.operands[1 if name == "clamp" else 0]
        else:
            _, part, clamp, joined = chain
            (place, *others), bounds = integers(part, "start_indices"), list(clamp.operands)[::2]
            each = [self._contents(bound) for bound in bounds]
            ends = [int(np.resize(x, place + 1)[place]) for x in each if x is not None]
            elements = [(v, k) for v in joined.operands for k in range(_shape(v)[0])]
            if ends == [0, last] and not others:
                piece, offset = elements[place]
                return "at", self._flat(self._view(piece).cut([offset], [1]))
        return "at", self._number(index)

    def _box(self, whole: View, starts: Sequence[ir.Value], shape: Sequence[int]) -> View | None:
        """The block that a dynamic slice or update touches, if its starts are known."""
        known = [array for array in map(self._contents, starts) if array is not None]
        if len(known) < len(starts):
            return None
        columns = zip(known, whole.shape, shape, strict=True)
        return whole.cut([min(max(int(s), 0), n - size) for s, n, size in columns], shape)

    def _windows(
        self, op: ir.Operation, whole: View, shape: Sequence[int], sizes: Sequence[int]
    ) -> View | None:
        """What a gather reads or a scatter writes, if its indices are known and evenly spaced."""
        window_axes, single, _, _, indexed, vector_axis = indexing_of(op)
        indices, clamps = op.operands[1], op.name == "stablehlo.gather"
        known = self._contents(indices)
        if known is None or not all(shape):
            return None
        starts = np.broadcast_to(known, _shape(indices)).astype(np.int64)
        starts = (
            np.moveaxis(starts, vector_axis, -1) if vector_axis < starts.ndim else starts[..., None]
        )
        inside = np.clip(starts, 0, [whole.shape[axis] - sizes[axis] for axis in indexed])
        offsets = np.asarray(inside @ np.array([whole.strides[axis] for axis in indexed], np.int64))
        progression = as_progression(offsets) if clamps or (inside == starts).all() else None
        if progression is None:
            return None
        first, steps = progression[0], iter(progression[1])
        within = iter(stride for axis, stride in enumerate(whole.strides) if axis not in single)
        strides = tuple(next(within if a in window_axes else steps) for a in range(len(shape)))
        return whole._replace(shape=tuple(shape), strides=strides, offset=whole.offset + first)

    def _placed(self, op: ir.Operation, base: View, update: View, place: View) -> View | None:
        """`base`, with the elements of `update` at `place`."""
        if not all(update.shape):
            return base
        backwards = [axis for axis, stride in enumerate(place.strides) if stride < 0]
        update, place = update.flipped(backwards), place.flipped(backwards)
        order = sorted(range(len(place.shape)), key=lambda axis: -place.strides[axis])
        if place.permuted(order).overlaps():
            return None
        written, runs = self._flat(update.permuted(order)), place.permuted(order).runs()
        if prod(update.shape) == prod(base.shape):
            return update.permuted(order).reshaped(base.shape) or View.whole(written, base.shape)
        return self._new(op.result, "placed", self._flat(base), written, place.offset, runs)


def _is_zero(array: Array | None) -> bool:
    return array is not None and not array.any()


def _is_repeated(first: Array, array: Array, axis: int) -> bool:
    """Whether each slice along `axis` has the bits of `first`. The last one usually shows not."""
    last = array[(slice(None),) * axis + (slice(-1, None),)]
    if last.tobytes() != first.tobytes():
        return False
    return array.tobytes() == np.broadcast_to(first, array.shape).tobytes()


_RULES: dict[str, Callable[[_Numbering, ir.Operation], View | None]] = {
    **dict.fromkeys(ELEMENTWISE, _Numbering.elementwise),
    "stablehlo.broadcast_in_dim": _Numbering.broadcast,
    "stablehlo.concatenate": _Numbering.concatenate,
    "stablehlo.dot_general": _Numbering.dot_general,
    "stablehlo.dynamic_slice": _Numbering.dynamic_slice,
    "stablehlo.dynamic_update_slice": _Numbering.dynamic_update_slice,
    "stablehlo.gather": _Numbering.gather,
    "stablehlo.pad": _Numbering.pad,
    "stablehlo.reduce": _Numbering.reduce,
    "stablehlo.reshape": _Numbering.reshape,
    "stablehlo.reverse": _Numbering.reverse,
    "stablehlo.scatter": _Numbering.scatter,
    "stablehlo.slice": _Numbering.slice,
    "stablehlo.transpose": _Numbering.transpose,
}
