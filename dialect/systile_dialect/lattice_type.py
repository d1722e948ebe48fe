"""The lattice type, and dynamic tensors whose extents are known.

`tensor<104x256xf32, #systile.lattice<[100, n], {1,0:T(8,128)}>>` is a padded tensor. Along each
axis the first `extent` elements are real and the rest are padding. The layout is optional.

`tensor<100x?xf32, #systile.extents<[100, n]>>` is an ordinary dynamic tensor, with no padding,
whose `?` is known to be `n`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from jaxlib.mlir import ir

from systile_dialect import dtypes
from systile_dialect.dtypes import DType
from systile_dialect.errors import InputError
from systile_dialect.extent import Extent, Extents, evaluate, format_extents, parse_extents
from systile_dialect.scopes import setting

_T = TypeVar("_T")
_TENSOR = re.compile(r"tensor<((?:(?:\d+|\?)x)*)(.*?)(?:, #systile\.(\w+)<(.*)>)?>")
_LATTICE = re.compile(r"\s*(\[.*\])\s*(?:,\s*(\{.*\}))?\s*")


@dataclass(frozen=True)
class LatticeType:
    dtype: DType
    extents: Extents
    padded: tuple[int, ...]
    layout: str = ""
    """The part of XLA's notation that stands in braces; empty for a shape that is not tiled."""
    padded_axes: frozenset[int] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        pairs = enumerate(zip(self.extents, self.padded, strict=False))
        object.__setattr__(self, "padded_axes", frozenset(a for a, (e, p) in pairs if e != p))

    def __str__(self) -> str:
        body = format_extents(self.extents) + (f", {self.layout}" if self.layout else "")
        return _tensor_text(self.padded, dtypes.mlir_name(self.dtype), f"lattice<{body}>")

    def real(self, sizes: Mapping[str, int]) -> tuple[slice, ...]:
        """Indexes the real elements of the storage, given the size of each symbol."""
        return tuple(slice(evaluate(extent, sizes)) for extent in self.extents)

    def to_ir(self) -> ir.Type:
        return ir.Type.parse(str(self))


def _tensor_text(shape: Iterable[object], element: object, encoding: str = "") -> str:
    dimensions = "".join(f"{size}x" for size in shape)
    return f"tensor<{dimensions}{element}{encoding and ', #systile.' + encoding}>"


class Decoded(NamedTuple):
    extents: Extents | None
    """The logical shape; None if it has a `?` that nothing explains. A token's shape is ()."""
    dtype: DType | None = None
    """None for what is not a tensor, or is quantised."""
    lattice: LatticeType | None = None


@lru_cache(maxsize=16384)
def _decode_text(text: str) -> Decoded:
    match = _TENSOR.fullmatch(text)
    if not match:
        return Decoded(())
    dimensions, element, encoding, body = match.groups()
    element = element if encoding else element.partition(", #")[0]
    dtype = dtypes.from_mlir(element) if dtypes.is_known(element) else None
    if encoding == "extents":
        return Decoded(parse_extents(body), dtype)
    if "?" in dimensions and not encoding:
        return Decoded(None, dtype)
    if "?" in dimensions or encoding not in (None, "lattice"):
        raise InputError(f"{text} is neither a static #systile.lattice nor a #systile.extents")
    shape = tuple(map(int, dimensions.split("x")[:-1]))
    if not encoding:
        return Decoded(shape, dtype)
    parts = _LATTICE.fullmatch(body)
    if not parts:
        raise InputError(f"expected #systile.lattice<[extents], {{layout}}>, not <{body}>")
    extents = parse_extents(parts[1])
    lattice = LatticeType(dtypes.from_mlir(element), extents, shape, parts[2] or "")
    return Decoded(extents, dtype, lattice)


_remembered: ContextVar[dict[Hashable, Any] | None] = ContextVar("remembered", default=None)


def remembering_types() -> AbstractContextManager[None]:
    """Within this scope, `decode` and `remembered` keep their answers.

    Spares printing each type again. A lasting cache would keep every context alive.
    """
    return setting(_remembered, {})


def remembered(key: Hashable, read: Callable[[], _T]) -> _T:
    """What `read` gives, once for each key within `remembering_types`."""
    known = _remembered.get()
    if known is None:
        return read()
    try:
        value: _T = known[key]
    except KeyError:
        value = known[key] = read()
    return value


def decode(type_: ir.Type) -> Decoded:
    """The extents, dtype and lattice of an MLIR type, read from its text."""
    known = _remembered.get()
    if known is None:
        return _decode_text(str(type_))
    decoded: Decoded = known.get(type_) or known.setdefault(type_, _decode_text(str(type_)))
    return decoded


def lattice_of(value: ir.Value) -> LatticeType | None:
    return decode(value.type).lattice


def touches_lattice(op: ir.Operation) -> bool:
    results = op.results
    if len(results) == 1 and decode(op.result.type).lattice:  # Nearly always, and quick to see.
        return True
    return any(map(lattice_of, (*results, *op.operands)))


def known_extents(type_: ir.Type) -> Extents | None:
    return decode(type_).extents


def extents_of(value: ir.Value) -> Extents:
    """The logical shape of a plain, dynamic or lattice value."""
    extents = decode(value.type).extents
    if extents is None:
        raise InputError(
            f"the extents of {value.type} are not known: they depend on data, "
            "or systile-infer-extents has not run"
        )
    return extents


def padded_axes(value: ir.Value) -> frozenset[int]:
    lattice = decode(value.type).lattice
    return lattice.padded_axes if lattice else frozenset()


def dtype_of(value: ir.Value) -> DType:
    dtype = decode(value.type).dtype
    return dtypes.from_mlir(value.type.element_type) if dtype is None else dtype


def is_static(extents: Iterable[Extent | None]) -> bool:
    return all(isinstance(extent, int) for extent in extents)


def logical_type(extents: Iterable[Extent], element: ir.Type | DType) -> ir.Type:
    """The type of a tensor with no padding: plain if it is static."""
    name = str(element) if isinstance(element, ir.Type) else dtypes.mlir_name(element)
    return ir.Type.parse(_logical_text(tuple(extents), name))


def with_dtype(value: ir.Value, dtype: DType) -> ir.Type:
    """The type of `value` with other elements: the same extents and padding, but no layout."""
    if lattice := lattice_of(value):
        return LatticeType(dtype, lattice.extents, lattice.padded).to_ir()
    return logical_type(extents_of(value), dtype)


@lru_cache(maxsize=4096)
def _logical_text(extents: Extents, name: str) -> str:
    shape = (extent if isinstance(extent, int) else "?" for extent in extents)
    encoding = "" if is_static(extents) else f"extents<{format_extents(extents)}>"
    return _tensor_text(shape, name, encoding)


def is_dynamic(value: ir.Value) -> bool:
    """Whether the type has a `?`. A lattice never has, whatever its extents."""
    return not getattr(value.type, "has_static_shape", True)
