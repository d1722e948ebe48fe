"""One `?` program that gives each of several exact traces, and how a new trace is read by it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxlib.mlir import ir

from systile.callbacks import Callback, Switchboard, give_ticket, hold
from systile.frontend.routes.templates.listing import (
    CONSTANT,
    Listing,
    inline,
    offsets_of,
    reduces_whole_matrix,
)
from systile.frontend.routes.templates.loosening import Loosener, Offsets
from systile.frontend.routes.templates.relations import Relations
from systile.frontend.routes.traces import Sizes, Trace
from systile.jax_internals import effects_of, host_callbacks, lowered_arguments
from systile.loading.effects import is_callback
from systile.loading.stages import stored_form
from systile.program import Program
from systile_dialect import builder
from systile_dialect import extent as ex
from systile_dialect.attributes import kind_of
from systile_dialect.constants import is_constant
from systile_dialect.custom_calls import CONFIGURATION
from systile_dialect.definitions.untiled import CALLBACK
from systile_dialect.dtypes import Array
from systile_dialect.errors import UnsupportedOpError
from systile_dialect.extent import Extent, Extents
from systile_dialect.lattice_type import dtype_of, is_static, logical_type
from systile_dialect.locations import user_line
from systile_dialect.signature import SYMBOL, Requirement, set_requirements, symbols_of
from systile_dialect.traversal import body, defined_by, find_all, is_used, main_function, walk
from systile_passes.logical import INDEX


class Sample:
    """An exact trace at some sizes, with its listing."""

    def __init__(self, trace: Trace, sizes: Sizes) -> None:
        trace.require_self_contained(but_for_callbacks=True)
        self.trace, self.sizes = trace, sizes
        closed_over = dict(enumerate(lowered_arguments(trace.lowered)[0]))
        self.listing = Listing(trace.lowered.compiler_ir("stablehlo"), closed_over)
        self.form: Hashable = self.listing.steps, trace.results.types
        """Equal for the traces that one template may give."""
        self.callback_ops = list(filter(is_callback, self.listing.ops))
        self.callbacks = [
            Callback.of(op, host_callbacks(trace.lowered)) for op in self.callback_ops
        ]


def _is_uniform(array: Array) -> bool:
    """Whether a constant is stored as one element."""
    return array.size == 1 or (array.size > 0 and not any(array.strides))


def _contents(constant: Any) -> Array:
    """The elements of a constant; of one that is stored as one element, that alone."""
    array = np.asarray(stored_form(constant))
    return np.array(array.flat[0]) if _is_uniform(array) else array


def _same(a: Any, b: Any) -> bool:
    """Whether two constants have the same bits. Uniform ones may differ in shape."""
    if a is b and isinstance(a, jax.Array):
        return True
    a, b = _contents(a), _contents(b)
    ours, theirs = (np.ascontiguousarray(each).reshape(-1).view(np.uint8) for each in (a, b))
    return a.shape == b.shape and np.array_equal(ours, theirs)


def same_traces(a: Sample, b: Sample) -> bool:
    """Whether two runs of a function gave the same ops, numbers and constants."""
    ours, theirs = a.listing, b.listing
    is_alike = a.form == b.form and ours.numbers == theirs.numbers
    return is_alike and all(map(_same, ours.constants, theirs.constants))


@dataclass
class Samples:
    """What differs between the traces of one form. Only the first is kept whole."""

    first: Sample
    sizes: list[Sizes] = field(default_factory=list)
    numbers: list[list[int]] = field(default_factory=list)
    constants: list[dict[int, Array]] = field(default_factory=list)
    """Of each trace, the constants that are not the first's, by their place in its listing."""

    def __post_init__(self) -> None:
        # The function may write to a NumPy array that it closes over, before the next trace.
        own = self.first.listing.constants
        copies = {id(c): c if isinstance(c, jax.Array) else np.array(_contents(c)) for c in own}
        self.reference = [copies[id(constant)] for constant in own]
        with self.first.listing.main.context:
            for number, op in enumerate(self.first.callback_ops):
                hold(op, number)
        self.written = self.first.trace.program
        self.add(self.first)

    def add(self, sample: Sample) -> None:
        pairs = enumerate(zip(self.reference, sample.listing.constants, strict=True))
        self.sizes.append(sample.sizes)
        self.numbers.append(sample.listing.numbers)
        self.constants.append({i: np.array(_contents(b)) for i, (a, b) in pairs if not _same(a, b)})

    def column(self, place: int) -> list[Array]:
        """The contents of one constant in each trace."""
        return [each.get(place, _contents(self.reference[place])) for each in self.constants]


class Input(NamedTuple):
    """An argument that a template adds: a constant that varies, at each of its uses."""

    places: list[int]
    extents: Extents
    """Of the argument. It is a scalar if every trace has one value throughout the constant."""
    dtype: np.dtype[Any]
    argument: ir.Value


class Match(NamedTuple):
    sizes: dict[str, int]
    """Of the user's symbols and the template's own."""
    inputs: list[Array]
    """What the program takes after the call's own arguments."""


class Template:
    """One `?` program that gives each trace in `samples`.

    The program takes the call's arguments, its `inputs`, any ticket, and its own symbols.
    """

    def __init__(self, samples: Samples, arguments: Sequence[Extents]) -> None:
        self._samples = samples
        self._offsets = set(samples.first.listing.offsets)
        self._relations = Relations(samples.numbers, self._offsets, samples.sizes, arguments)
        self.symbols = list(self._relations.readings)
        """Its own symbols: the sizes that follow from the user's by no simple rule."""
        self.seen: list[dict[str, int]] = []
        """The value of every symbol, in each trace whose numbers the template has given."""
        self.note_samples()
        self._varying = set().union(*samples.constants)
        self._inputs: dict[Hashable, Input] = {}
        first = samples.first
        self.switchboard = Switchboard(effects_of(first.trace.lowered)) if first.callbacks else None
        self.program = self._write()

    def note_samples(self) -> None:
        """Adds to `seen` the values that the symbols have in the samples, which may have grown."""
        each = map(self._relations.read, self._samples.numbers, self._samples.sizes)
        self.seen += [sizes for sizes in each if sizes and sizes not in self.seen]

    def match(self, sample: Sample) -> Match | None:
        """The inputs with which the program is exactly this trace of its form, if any are."""
        sizes = self._relations.read(sample.listing.numbers, sample.sizes)
        if sizes is None or not ex.all_hold(self._conditions, sizes):
            return None
        constants = sample.listing.constants
        fixed = (i for i in range(len(constants)) if i not in self._varying)
        reference = self._samples.reference
        pairs = {(id(reference[i]), id(constants[i])): (reference[i], constants[i]) for i in fixed}
        if not all(_same(*pair) for pair in pairs.values()):
            return None
        inputs = []
        for (first, *others), extents, dtype, _ in self._inputs.values():
            array = _contents(constants[first])
            if array.ndim > len(extents) or not all(_same(array, constants[i]) for i in others):
                return None
            inputs.append(np.array(np.broadcast_to(array, ex.shape_at(extents, sizes)), dtype))
        if self.switchboard:
            ticket = self.switchboard.ticket(tuple(sample.sizes.items()), sample.callbacks)
            inputs.append(np.array(ticket, np.int32))
        if sizes not in self.seen:
            self.seen.append(sizes)
        return Match(sizes, [*inputs, *(np.array(sizes[name], np.int32) for name in self.symbols)])

    # Writing the program. This walks the first trace in the order of its listing.

    def _write(self) -> Program:
        module = self._samples.written.transformed([])
        inline(module)
        main = main_function(module.operation)
        loosener = Loosener(main, self.seen)
        with module.context, main.location:
            scalar = logical_type((), INDEX)
            # Nested ops come first, as a rewrite may erase them with the op that holds them.
            found = reversed(self._give_extents(main, loosener))
            ticket = body(main).add_argument(scalar, main.location) if self.switchboard else None
            for op, offsets in found:
                loosener.loosen(give_ticket(op, ticket) if kind_of(op) == CALLBACK else op, offsets)
            for op in find_all(main, CONSTANT):
                if not is_used(op.result):
                    op.erase()
            marks = builder.argument_attributes(main)
            for name in self.symbols:
                body(main).add_argument(scalar, main.location)
                marks.append({SYMBOL: ir.StringAttr.get(name)})
            builder.set_argument_attributes(main, marks)
            builder.update_function_type(main)
            self._conditions = self._conditions_on(symbols_of(main), loosener)
            why = "the function's exact trace does not fit this template"
            set_requirements(main, (Requirement(each, why) for each in self._conditions))
        return Program(module)

    def _give_extents(
        self, main: ir.Operation, loosener: Loosener
    ) -> list[tuple[ir.Operation, Offsets]]:
        """Retypes every value and replaces the constants that vary. Gives each op's offsets."""
        extents, places = iter(self._relations.extents), count()
        found: list[tuple[ir.Operation, Offsets]] = []
        for op in filter(reduces_whole_matrix, find_all(main, "stablehlo.custom_call")):
            op.attributes[CONFIGURATION] = ir.Attribute.parse("{low = 1 : i32}")
        for argument in body(main).arguments:
            _retype(argument, extents)
        for op in [op for op in walk(main) if op.name != CONSTANT]:
            _require_inlined(op)
            for index, value in enumerate(op.operands):
                if is_constant(value):
                    shape = tuple(islice(extents, value.type.rank))
                    with ir.InsertionPoint(op), op.location:
                        op.operands[index] = self._constant(value, next(places), shape, loosener)
            for value in defined_by(op):
                _retype(value, extents)
            found.append((op, {name: tuple(islice(extents, len(n))) for name, n in offsets_of(op)}))
        return found

    def _conditions_on(self, symbols: Sequence[str], loosener: Loosener) -> list[Extent]:
        """What the ops need, and that no axis is empty which never was, as that saves masks."""
        readings, offsets = self._relations.readings, self._offsets
        dimensions = (s for s in symbols if s not in readings or readings[s].place not in offsets)
        conditions = [*(ex.symbol(name) - 1 for name in dimensions), *loosener.conditions]
        return [c for c in conditions if all(ex.evaluate(c, sizes) >= 0 for sizes in self.seen)]

    def _constant(
        self, value: ir.Value, place: int, shape: Extents, loosener: Loosener
    ) -> ir.Value:
        """What stands for one use of a constant, whose extents are `shape`."""
        if place not in self._varying and is_static(shape):
            return value
        column, dtype = self._samples.column(place), dtype_of(value)
        is_uniform = not any(array.ndim for array in column)
        if place not in self._varying:
            source = builder.constant(column[0].astype(dtype))
        else:
            # Constants that agree in every trace, such as the size in each mean, are one input.
            extents = () if is_uniform else shape
            key = dtype, extents, *(array.tobytes() for array in column)
            if key not in self._inputs:
                tensor = logical_type(extents, dtype)
                argument = body(loosener.function).add_argument(tensor, value.location)
                self._inputs[key] = Input([], extents, dtype, argument)
            self._inputs[key].places.append(place)
            source = self._inputs[key].argument
        return loosener.spread(source, shape) if is_uniform and shape else source


def _retype(value: ir.Value, extents: Iterator[Extent]) -> None:
    """Gives a value the next extents of the listing."""
    shape = tuple(islice(extents, getattr(value.type, "rank", 0)))
    if not is_static(shape):
        value.set_type(logical_type(shape, value.type.element_type))


def _require_inlined(op: ir.Operation) -> None:
    """Raises for a call: a listing does not follow one, so cannot show that callees agree."""
    if op.name == "func.call":
        why = "has a function of its own, which may differ from size to size"
        raise UnsupportedOpError(kind_of(op), why, user_line(op.location))
