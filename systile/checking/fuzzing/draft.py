"""A random program under construction: its values, and the JAX functions that compute them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from random import Random
from typing import Any, NamedTuple

import jax
import ml_dtypes
import numpy as np
from jax import lax

from systile_dialect import dtypes
from systile_dialect.dtypes import Array, DType

Shape = tuple[Any, ...]
"""Its sizes are integers, or symbolic dimensions of `jax.export`."""

F32, I32, BOOL = np.dtype(np.float32), np.dtype(np.int32), np.dtype(bool)
NUMBERS = ("float", "signed", "unsigned")
ORDERED = (*NUMBERS, "bool")
ANY = (*ORDERED, "complex")

_SIZES = (3, 5, 2, 7, 1, 4, 6, 8, 9, 1, 3, 5, 13, 16, 17, 0)
_LANE_SIZES = (127, 128, 129)
_TYPES = ("f32",) * 8 + ("s32", "s32", "bf16", "bf16", "f16", "s8", "u8", "u32", "pred", "c64")
_WIDE_TYPES = ("f64", "f64", "f64", "s64", "f32", "s32")
_MOST_ELEMENTS = 20_000


class Unfit(Exception):
    """The step that was drawn does not suit the values that there are."""


class Value(NamedTuple):
    number: int
    shape: Shape
    dtype: DType

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def kind(self) -> str:
        return dtypes.kind(self.dtype)


class Application(NamedTuple):
    function: Callable[..., Any]
    operands: Sequence[Value]
    results: Sequence[Value]


class Draft:
    """A program that steps add calls to, with the random choices that they draw on."""

    def __init__(self, random: Random, *, dynamic: bool, wide: bool) -> None:
        self.random = random
        self.values: list[Value] = []
        self.arguments: dict[Value, Array] = {}
        self.calls: list[Application] = []
        self._types = _WIDE_TYPES if wide else _TYPES
        self._special = random.random() > 0.7
        self._data = np.random.default_rng(random.getrandbits(32))
        names = "n, m" if random.random() > 0.6 else "n"
        symbols = jax.export.symbolic_shape(names) if dynamic else ()
        # JAX's symbols are at least 1. Empty dynamic axes arise as `n - 1` and the like.
        self._symbols = {symbol: max(self.static_size(), 1) for symbol in symbols}
        shape = [*symbols, *self.shape(random.randint(not dynamic, 3 - len(symbols)))]
        self.argument(tuple(random.sample(shape, len(shape))))  # It gives each symbol its size.

    def static_size(self) -> int:
        return self.random.choice(_LANE_SIZES if self.random.random() > 0.96 else _SIZES)

    def size(self) -> Any:
        if self._symbols and self.random.random() > 0.6:
            return self.random.choice(list(self._symbols))
        return self.static_size()

    def shape(self, rank: int) -> Shape:
        return tuple(self.size() for _ in range(rank))

    def dtype(self, kinds: Sequence[str] = ANY) -> DType:
        types = map(dtypes.from_xla, self._types)
        return self.random.choice([t for t in types if dtypes.kind(t) in kinds] or [BOOL])

    def axis(self, value: Value) -> int:
        return self.random.randrange(value.rank)

    def axes(self, value: Value, least: int = 0) -> tuple[int, ...]:
        count = self.random.randint(least, value.rank)
        return tuple(sorted(self.random.sample(range(value.rank), count)))

    def coin(self) -> bool:
        return self.random.random() > 0.5

    def array(self, shape: Sequence[int], dtype: DType) -> Array:
        """Numbers of one sign or of both, round or not, and in some programs special ones."""
        data = self._data
        if dtypes.kind(dtype) == "complex":
            return self.array((*shape, 2), F32).view(dtype).reshape(shape)
        if dtypes.kind(dtype) == "bool":
            return np.asarray(data.random(shape) < data.choice([0.0, 0.5, 0.5, 1.0]))
        is_float = dtypes.kind(dtype) == "float"
        normal = data.standard_normal(shape) * (1 if is_float else 6)
        styles = (normal, normal, np.round(2 * normal), 1 + abs(normal), -1 - abs(normal))
        drawn = np.asarray(styles[data.integers(len(styles))])
        array = (drawn if is_float else drawn.astype(np.int64)).astype(dtype)
        if self._special:
            specials = [*dtypes.limits(dtype), 0]
            if is_float:
                info = ml_dtypes.finfo(dtype)
                specials += [np.nan, -0.0, info.max, info.smallest_subnormal]
            chosen = data.random(shape) < data.choice([0.02, 0.2])
            array = np.where(chosen, data.choice(np.array(specials, dtype), shape), array)
        return array

    def argument(self, shape: Shape, dtype: DType | None = None) -> Value:
        self._require_small(shape)
        value = self._new(shape, self.dtype() if dtype is None else dtype)
        sizes = [n if isinstance(n, int) else self._symbols[n] for n in shape]
        self.arguments[value] = self.array(sizes, value.dtype)
        return value

    def pick(self, kinds: Sequence[str] = ANY, least_rank: int = 0) -> Value:
        """A value, more often a recent one, converted if it is not of these kinds."""
        fitting = [value for value in self.values if value.rank >= least_rank]
        if not fitting:
            return self.argument(self.shape(least_rank), self.dtype(kinds))
        value = fitting[-1] if self.coin() else self.random.choice(fitting)
        return value if value.kind in kinds else self.cast(value, self.dtype(kinds))

    def cast(self, value: Value, dtype: DType) -> Value:
        if value.dtype == dtype:
            return value
        drops = value.kind == "complex" != dtypes.kind(dtype)
        return self.apply(lambda x: (x.real if drops else x).astype(dtype), value)

    def like(self, shape: Sequence[Any], dtype: DType) -> Value:
        """A value of this type: an earlier one, a constant or a new argument."""
        shape = tuple(shape)
        self._require_small(shape)
        earlier = [value for value in self.values if value.shape == shape]
        if earlier and self.coin():
            return self.cast(self.random.choice(earlier), dtype)
        if all(isinstance(size, int) for size in shape) and self.random.random() > 0.8:
            constant = self.array(shape, dtype)
            return self.apply(lambda: jax.numpy.asarray(constant))
        # An argument cannot have a derived size such as `n // 2`: it is broadcast along those.
        given = [a for a, n in enumerate(shape) if isinstance(n, int) or n in self._symbols]
        value = self.argument(tuple(shape[axis] for axis in given), dtype)
        if len(given) == len(shape):
            return value
        return self.apply(lambda x: lax.broadcast_in_dim(x, shape, given), value)

    def apply(self, function: Callable[..., Any], *operands: Value) -> Value:
        """Adds a call, and returns the last of its results."""
        # JAX keeps the trace that gives the shapes, so the whole program does not repeat it.
        traced = jax.jit(lambda *xs: jax.tree.leaves(function(*xs)), inline=True)
        specs = traced.eval_shape(*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands))
        for spec in specs:
            self._require_small(spec.shape)
        results = [self._new(spec.shape, spec.dtype) for spec in specs]
        self.calls.append(Application(traced, operands, results))
        return results[-1]

    def evaluate(self, *arguments: Any) -> list[Any]:
        """The program. It returns every value that no later call reads."""
        known = dict(zip(self.arguments, arguments, strict=True))
        for function, operands, results in self.calls:
            known.update(zip(results, function(*(known[x] for x in operands)), strict=True))
        read = {operand for call in self.calls for operand in call.operands}
        return [known[x] for call in self.calls for x in call.results if x not in read]

    def _new(self, shape: Shape, dtype: DType) -> Value:
        self.values.append(Value(len(self.values), shape, dtype))
        return self.values[-1]

    def _require_small(self, shape: Shape) -> None:
        # A dynamic axis counts as a typical bucket, and an empty one as a tile.
        sizes = (max(size, 2) if isinstance(size, int) else 20 for size in shape)
        if len(shape) > 5 or prod(sizes) > _MOST_ELEMENTS:
            raise Unfit
