"""What a function takes and gives, and how a call's arguments fix its symbols.

Symbols belong to the function. Its argument types give their values, as in
`tensor<?x3xf32, #systile.extents<[2 * n, 3]>>`; so does a scalar argument that has the attribute
`systile.symbol = "n"`, and the op `systile.bind`. Three attributes of the function say more:

- `systile.requires`: conditions on the symbols, which the host checks before each call;
- `systile.bucket = {n = 128}`: the largest size of each symbol that the padded shapes hold;
- `systile.cuts`: pairs of a result and an axis whose real size depends on data. The function gives
  one more result for each pair, at the end, which is that size.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

from jaxlib.mlir import ir

from systile_dialect import dtypes
from systile_dialect import extent as ex
from systile_dialect.builder import attribute
from systile_dialect.constants import storage_dtype
from systile_dialect.dtypes import DType
from systile_dialect.errors import InputError, UnsupportedError
from systile_dialect.extent import Extent, Extents
from systile_dialect.lattice_type import is_static, known_extents, remembered
from systile_dialect.locations import SourceLine, user_line
from systile_dialect.ranges import Ranges

REQUIRES, BUCKET, SYMBOL = "systile.requires", "systile.bucket", "systile.symbol"
CUTS = "systile.cuts"


def describe(dtype: DType, shape: Sequence[object]) -> str:
    """A tensor as XLA writes it: `f32[100,200]`."""
    name = dtypes.xla_name(dtype) if dtype in dtypes.ALL else dtype
    return f"{name}[{','.join('?' if size is None else str(size) for size in shape)}]"


class TensorSpec(NamedTuple):
    dtype: DType
    shape: tuple[Extent | None, ...]
    """None stands for a `?` whose extent is not known."""

    @classmethod
    def of(cls, type_: ir.Type, where: SourceLine | None = None) -> TensorSpec:
        if not isinstance(type_, ir.RankedTensorType):
            raise UnsupportedError(f"a program can take and return tensors, not {type_}", where)
        shape = known_extents(type_) or (size if size >= 0 else None for size in type_.shape)
        return cls(storage_dtype(type_.element_type), tuple(shape))

    def __str__(self) -> str:
        return describe(self.dtype, self.shape)


class Requirement(NamedTuple):
    """`non_negative >= 0`. The message may quote `values` as {0}, {1} and so on."""

    non_negative: Extent
    message: str
    values: Extents = ()
    is_assumed: bool = False
    """Whether it is on bound symbols. Whoever supplies their values then sees to it."""

    def to_ir(self) -> ir.Attribute:
        extents = ex.format_extents((self.non_negative, *self.values))
        assumed = {"assumed": ir.UnitAttr.get()} if self.is_assumed else {}
        return attribute({"extents": extents, "message": self.message} | assumed)

    @classmethod
    def from_ir(cls, entry: ir.DictAttr) -> Requirement:
        condition, *values = ex.parse_extents(entry["extents"].value)
        return cls(condition, entry["message"].value, tuple(values), "assumed" in entry)

    def explain(self, sizes: Mapping[str, int]) -> str:
        values = {str(i): str(ex.evaluate(value, sizes)) for i, value in enumerate(self.values)}
        return re.sub(r"\{(\d+)\}", lambda match: values.get(match[1], match[0]), self.message)


def requirements_of(function: ir.Operation) -> tuple[Requirement, ...]:
    entries = function.attributes.get(REQUIRES, ())
    return remembered(entries, lambda: tuple(map(Requirement.from_ir, entries)))


def set_requirements(function: ir.Operation, requirements: Iterable[Requirement]) -> None:
    if entries := [requirement.to_ir() for requirement in requirements]:
        function.attributes[REQUIRES] = ir.ArrayAttr.get(entries)


def bucket_of(function: ir.Operation) -> dict[str, int]:
    return {entry.name: entry.attr.value for entry in function.attributes.get(BUCKET, ())}


def symbols_of(function: ir.Operation) -> tuple[str, ...]:
    """The symbols that the function's arguments give, in alphabetical order."""
    types = set(function.attributes["function_type"].value.inputs)
    extents = {extent for type_ in types for extent in known_extents(type_) or ()}
    return tuple(sorted(set(_scalar_symbols(function).values()) | ex.symbols(*extents)))


def _scalar_symbols(function: ir.Operation) -> dict[int, str]:
    """The arguments whose value is a symbol, by position."""
    each = enumerate(function.attributes.get("arg_attrs", ()))
    return {index: marks[SYMBOL].value for index, marks in each if SYMBOL in marks}


def binds_symbols(function: ir.Operation) -> bool:
    """Whether the function's bucket has a symbol that no argument gives."""
    return BUCKET in function.attributes and bool(bucket_of(function).keys() - symbols_of(function))


def cut_results(function: ir.Operation, results: Sequence[Any]) -> list[Any]:
    """The function's results as its caller gets them: cut to the sizes that come after them."""
    pairs = list(function.attributes[CUTS]) if CUTS in function.attributes else []
    kept = list(results[: len(results) - len(pairs) // 2])
    for number, axis, size in zip(pairs[::2], pairs[1::2], results[len(kept) :], strict=True):
        kept[number] = kept[number][(*[slice(None)] * axis, slice(int(size)))]
    return kept


def ranges_of(function: ir.Operation) -> Ranges:
    """What the function's attributes say about its symbols."""
    return ranges_within(requirements_of(function), bucket_of(function))


def ranges_within(requirements: Sequence[Requirement], bucket: Mapping[str, int]) -> Ranges:
    """What these requirements and this bucket say about the symbols."""
    ranges = Ranges()
    for requirement in requirements:
        ranges.assume(requirement.non_negative)
    for name, size in bucket.items():
        ranges.narrow(name, high=size)
    return ranges


def upper_bound(extent: Extent, ranges: Ranges) -> int:
    """The storage that an axis of this extent needs throughout a bucket."""
    if isinstance(extent, int):
        return extent
    high = ranges.of(extent)[1]
    if math.isinf(high):
        raise InputError(f"the extent {extent} has no upper bound: give a bucket for each symbol")
    if high >= 2**31:
        raise UnsupportedError(f"an axis of {extent} can reach {high}, too long for 32-bit indices")
    return max(int(high), 1)


@dataclass(frozen=True)
class Signature:
    """A function's inputs and outputs, and the conditions on its symbols that a call must meet."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    symbols: tuple[str, ...]
    scalars: Mapping[int, str]
    """The arguments whose value is a symbol, by position."""
    requirements: tuple[Requirement, ...]
    bucket: Mapping[str, int]
    where: SourceLine | None

    @classmethod
    def of(cls, function: ir.Operation) -> Signature:
        type_ = function.attributes["function_type"].value
        where = user_line(function.location)
        checked = tuple(each for each in requirements_of(function) if not each.is_assumed)
        spec_of = cache(partial(TensorSpec.of, where=where))
        return cls(
            tuple(map(spec_of, type_.inputs)),
            tuple(map(spec_of, type_.results)),
            symbols := symbols_of(function),
            _scalar_symbols(function),
            checked if symbols else (),  # Only inference names a bare `?`.
            bucket_of(function),
            where,
        )

    def bind(self, arguments: Sequence[Any]) -> dict[str, int]:
        """Checks a call's arrays against the signature and returns the size of each symbol."""
        if len(arguments) != len(self.inputs):
            wanted = ", ".join(map(str, self.inputs[:6])) + ", ..." * (len(self.inputs) > 6)
            raise InputError(
                f"the program takes {len(self.inputs)} arguments ({wanted}), "
                f"but {len(arguments)} were given",
                self.where,
            )
        equations = []
        for index, (spec, array) in enumerate(zip(self.inputs, arguments, strict=True)):
            if array.dtype != spec.dtype or len(array.shape) != len(spec.shape):
                raise self._mismatch(index, array, {})
            if array.shape != spec.shape:
                pairs = zip(spec.shape, array.shape, strict=True)
                equations += [(index, e, size) for e, size in pairs if e is not None]
        sizes = {name: int(arguments[index]) for index, name in self.scalars.items()}
        solve([(extent, size) for _, extent, size in equations], sizes)
        for index, extent, size in equations:
            if ex.substitute(extent, sizes) != size:
                raise self._mismatch(index, arguments[index], sizes)
        self.require(sizes)
        return sizes

    def require(self, sizes: Mapping[str, int]) -> None:
        """Checks the sizes against the program's conditions and its bucket."""
        for requirement in self.requirements:
            if ex.evaluate(requirement.non_negative, sizes) < 0:
                raise InputError(requirement.explain(sizes), self.where)
        for name, size in sizes.items():
            if not 0 <= size <= self.bucket.get(name, size):
                limit = f"at most {self.bucket[name]}" if size > 0 else "at least 0"
                raise InputError(f"{name} is {size}, but must be {limit}", self.where)

    def _mismatch(self, index: int, array: Any, sizes: Mapping[str, int]) -> InputError:
        known = ex.format_sizes(sizes)
        return InputError(
            f"argument {index} is {describe(array.dtype, array.shape)}, but the program takes "
            f"{self.inputs[index]}{known and ' with ' + known}",
            self.where,
        )


def bucket_shapes(signature: Signature, bucket: Mapping[str, int]) -> dict[int, tuple[int, ...]]:
    """The shape in which a lowered function takes each dynamic argument, by position."""
    ranges = ranges_within(signature.requirements, bucket)
    return {
        index: tuple(upper_bound(extent, ranges) for extent in spec.shape if extent is not None)
        for index, spec in enumerate(signature.inputs)
        if not is_static(spec.shape)
    }


def solve(equations: list[tuple[Extent, int]], sizes: dict[str, int]) -> None:
    """Adds each symbol that some `extent == size` gives, once the others in it are known."""
    progress = True
    while progress:
        progress = False
        for extent, size in equations:
            if line := ex.as_line(ex.substitute(extent, sizes)):
                name, scale, offset = line
                sizes[name] = (size - offset) // scale
                progress = True
