"""How an op's meaning is declared.

An evaluator works in two stages. It is called once with a `Node`, reads the op's attributes, and
returns a kernel. The kernel is called with the operands each time the op runs, and returns one
value or a `list` of them. Kernels never write to an array that they do not own.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from jaxlib.mlir import ir

from systile.interpreter.limits import LimitError
from systile.interpreter.quantisation import Quantisation
from systile.memory import held_bytes
from systile_dialect.attributes import kind_of, qualified
from systile_dialect.dtypes import Array, DType
from systile_dialect.errors import InputError, SystileError
from systile_dialect.locations import user_line
from systile_dialect.signature import describe

if TYPE_CHECKING:
    from systile.interpreter.decoder import Decoder

Kernel: TypeAlias = Callable[..., Any]
Evaluator: TypeAlias = Callable[["Node"], Kernel]
Body: TypeAlias = Callable[[list[Any]], list[Any]]
"""Runs a region or a function. It empties its list, so that arguments die at their last use."""
Matmul: TypeAlias = Callable[[ir.Operation, Array, Array], Array]
"""Multiplies [b, m, k] by [b, k, n] on behalf of an op. The result may be of a wider type.

A large convolution calls it several times, each with a band of its rows.
"""

WEIGHED_BYTES = 4 << 20
"""From this size on, making a tensor takes far longer than asking whether there is room."""

EVALUATORS: dict[str, Evaluator] = {}
"""By op name, or by `@target` for a custom call."""
LANEWISE: set[str] = set()
"""The ops whose kernels, decoded for scalars, also work on whole arrays of them."""


def evaluator(*names: str, lanewise: bool = False) -> Callable[[Evaluator], Evaluator]:
    """Registers an evaluator. A name without a dialect is one of StableHLO's."""

    def register(function: Evaluator) -> Evaluator:
        for name in map(qualified, names):
            EVALUATORS[name] = function
            if lanewise:
                LANEWISE.add(name)
        return function

    return register


@dataclass(frozen=True, slots=True)
class Consuming:
    """A kernel that takes its operands as one list, which it may empty.

    Nothing else then refers to an operand that dies here, so that its memory can be used again.
    The kernel of an op with regions is always called so, with a `Body` for each region first.
    """

    function: Kernel

    def __call__(self, *operands: Any) -> Any:
        return self.function(list(operands))


def owns(operands: list[Any], index: int) -> bool:
    """Whether only this list can see the array, which may then be overwritten."""
    if sys.getrefcount(operands[index]) != 2:  # The list, and the argument of this call.
        return False
    x = operands[index]
    if x.base is None:
        return bool(x.flags.writeable)
    whole = type(x.base) is np.ndarray and x.base.base is None and x.nbytes == x.base.nbytes
    return whole and x.flags.forc and x.flags.writeable and sys.getrefcount(x.base) == 2


def writable(operands: list[Array], index: int) -> Array:
    """The operand itself if nothing else can see it, or else a copy."""
    return operands[index] if owns(operands, index) else operands[index].copy()


class ValueType(NamedTuple):
    dtype: DType
    """The type in which the interpreter holds the elements."""
    declared: DType
    """The type that the program states: for a quantised tensor, that of its integers."""
    shape: tuple[int, ...]
    """Negative for each `?`."""
    static: bool
    quantisation: Quantisation | None = None


@dataclass(eq=False, slots=True)
class Node:
    """An op, as its evaluator sees it."""

    decoder: Decoder
    op: ir.Operation
    operands: Sequence[ValueType]
    results: Sequence[ValueType]

    @property
    def dtype(self) -> DType:
        """The working type of the first result."""
        return self.results[0].dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.results[0].shape

    def error(self, message: str, kind: type[SystileError] = InputError) -> SystileError:
        return kind(f"'{kind_of(self.op)}' {message}", user_line(self.op.location))

    def admit(self, shape: Sequence[int], dtype: DType) -> None:
        """Refuses a tensor that is too large, before it is made."""
        size, limit = prod(shape) * dtype.itemsize, self.decoder.limits.tensor_bytes
        if size > limit:
            raise self.error(
                f"needs a tensor of {size:,} bytes ({describe(dtype, shape)}); "
                f"the interpreter's limit is {limit:,}",
                LimitError,
            )
        limit = self.decoder.limits.process_bytes
        if size >= WEIGHED_BYTES and (held := held_bytes()) + size > limit:
            raise self.error(
                f"needs {size:,} bytes ({describe(dtype, shape)}) with {held:,} in use; "
                f"the interpreter's limit on memory is {limit:,}",
                LimitError,
            )

    def result_shape(self, sizes: Array | None) -> tuple[int, ...]:
        """The first result's shape: as `sizes` give it at run time, or else as its type does."""
        if sizes is None:
            return self.shape
        shape = tuple(sizes.tolist())
        if any(n < 0 or 0 <= stated != n for n, stated in zip(shape, self.shape, strict=True)):
            raise self.error(f"cannot give the shape {list(shape)} to {self.op.results[0].type}")
        self.admit(shape, self.dtype)
        return shape
