"""Seeded random arguments for a program, and sizes for its `?` dimensions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from systile.loading.limits import require_memory
from systile.program import Program
from systile_dialect import dtypes
from systile_dialect import extent as ex
from systile_dialect.dtypes import Array
from systile_dialect.errors import InputError
from systile_dialect.signature import Signature, TensorSpec, ranges_of

DEVIATION = 0.05
"""Of random floats: about that of trained weights, so that deep models stay finite."""

_CHUNK = 1 << 18
# No tile divides these, so that every `?` axis has padding.
_BATCH_SIZE, _RAGGED_SIZES = 3, (77, 45, 21, 13)
_SEARCH_RADIUS = 1024


class Spread(NamedTuple):
    """How the elements of a random array are drawn: floats normal, and the rest uniform."""

    mean: float = 0.0
    deviation: float = DEVIATION
    sign: Literal["as drawn", "positive", "either"] = "as drawn"
    integers: tuple[int, int] = (0, 1)
    """The lowest and the highest."""


Filler = Callable[[Program, Sequence[Any], int], list[Any]]
"""Gives a program's arguments with a random array, from a seed, in place of each mere shape."""


def random_arrays(
    specs: Sequence[Any], seed: int = 0, spreads: Sequence[Spread] | None = None
) -> list[Array]:
    """An array for each thing with a `shape` and `dtype`."""
    total = sum(prod(spec.shape) * spec.dtype.itemsize for spec in specs)
    require_memory(total, "the arguments")
    arrays = [np.empty(spec.shape, spec.dtype) for spec in specs]

    def fill(index: int, start: int) -> None:
        # Each chunk has its own stream, so the values do not depend on the number of threads.
        generator = np.random.Generator(np.random.SFC64((seed, index, start)))
        chunk = arrays[index].reshape(-1)[start : start + _CHUNK]
        spread = spreads[index] if spreads else Spread()
        if dtypes.kind(chunk.dtype) == "complex":
            chunk = chunk.view(chunk.real.dtype)
        if dtypes.kind(chunk.dtype) == "float":
            precision = np.float64 if chunk.itemsize == 8 else np.float32
            values = generator.standard_normal(chunk.size, precision)
            values *= spread.deviation
            values += spread.mean
            if spread.sign == "either":
                values *= generator.choice(np.array([-1, 1], np.int8), chunk.size)
            is_signed = dtypes.limits(chunk.dtype)[0] < 0 and spread.sign != "positive"
            chunk[:] = values if is_signed else np.abs(values)
        else:
            low, high = spread.integers
            wide = np.int8 if spread.integers == (0, 1) else np.int64
            chunk[:] = generator.integers(low, high, chunk.size, wide, endpoint=True)

    chunks = [
        (i, start) for i, array in enumerate(arrays) for start in range(0, array.size, _CHUNK)
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda chunk: fill(*chunk), chunks))
    return arrays


def fill_plainly(
    program: Program, arguments: Sequence[Any], seed: int, spreads: Sequence[Spread] | None = None
) -> list[Any]:
    """A `Filler` that takes no notice of what the program does."""
    missing = mere_shapes(arguments)
    chosen = spreads and [spreads[index] for index in missing]
    drawn = random_arrays([arguments[index] for index in missing], seed, chosen)
    arrays = dict(zip(missing, drawn, strict=True))
    return [arrays.get(index, argument) for index, argument in enumerate(arguments)]


def random_arguments(
    program: Program,
    *,
    sizes: Mapping[str, int] | None = None,
    seed: int = 0,
    fill: Filler = fill_plainly,
) -> list[Array]:
    """Arguments that the program accepts. `sizes` fixes some or all of its symbols."""
    return fill(program, argument_shapes(program, sizes), seed)


def with_values(
    program: Program, arguments: Sequence[Any], *, seed: int = 0, fill: Filler = fill_plainly
) -> list[Any]:
    """`arguments`, with a random array for each mere shape; all random if there are none."""
    if not arguments:
        return random_arguments(program, seed=seed, fill=fill)
    missing, concrete = mere_shapes(arguments), list(arguments)
    if any(not isinstance(size, int) for i in missing for size in arguments[i].shape):
        shapes = argument_shapes(program)
        concrete = [shapes[i] if i in missing else given for i, given in enumerate(arguments)]
    return fill(program, concrete, seed) if missing else concrete


def mere_shapes(arguments: Sequence[Any]) -> list[int]:
    """The positions of the arguments that have a shape and a type, but no values."""
    return [
        i for i, x in enumerate(arguments) if hasattr(x, "shape") and not hasattr(x, "__array__")
    ]


def argument_shapes(program: Program, sizes: Mapping[str, int] | None = None) -> list[Any]:
    """A `TensorSpec` for each argument, but an array for one whose value is a size.

    `sizes` fixes some or all of the program's symbols.
    """
    signature, chosen = symbolic_signature(program), choose_sizes(program, sizes or {})
    # Where nothing is known of the `?` dimensions, they most likely fit together if all are equal.
    unknown = _RAGGED_SIZES[0]
    arguments: list[Any] = [
        TensorSpec(dtype, ex.shape_at((unknown if n is None else n for n in shape), chosen))
        for dtype, shape in signature.inputs
    ]
    for index, name in signature.scalars.items():
        arguments[index] = np.full(arguments[index].shape, chosen[name], arguments[index].dtype)
    return arguments


def symbolic_signature(program: Program) -> Signature:
    """The program's signature, with an expression for each `?` of its arguments."""
    signature = program.signature
    if any(size is None for spec in signature.inputs for size in spec.shape):
        return program.prepared.signature
    return signature


def choose_sizes(program: Program, given: Mapping[str, int]) -> dict[str, int]:
    """A size for each symbol: the given one, or a ragged one that the program allows."""
    signature = symbolic_signature(program)
    if unknown := sorted(set(given) - set(signature.symbols)):
        known = ", ".join(signature.symbols) or "none, as its shapes are static"
        raise InputError(f"the program has no size called {unknown[0]}; its sizes are {known}")
    if not signature.symbols:
        return {}
    ranges = ranges_of(program.main if signature is program.signature else program.prepared.main)
    free = [name for name in signature.symbols if name not in given]
    sizes = dict(given)
    for position, name in enumerate(free):
        low, high = ranges.of(ex.symbol(name))
        ragged = _RAGGED_SIZES[position % len(_RAGGED_SIZES)]
        sizes[name] = int(
            max(low, min(high, _BATCH_SIZE if _is_batch(name, signature) else ragged))
        )
    for name in free * 2:  # A second round serves conditions that tie symbols together.
        sizes[name] = _nearest_allowed(name, sizes, signature)
    signature.require(sizes)
    return sizes


def _is_batch(name: str, signature: Signature) -> bool:
    """Whether the symbol leads a shape that has another `?` in it."""
    return any(
        spec.shape[0] == ex.symbol(name) and any(isinstance(e, ex.Expr) for e in spec.shape[1:])
        for spec in signature.inputs
        if spec.shape
    )


def _nearest_allowed(name: str, sizes: Mapping[str, int], signature: Signature) -> int:
    """The size nearest to the present one that breaks the fewest conditions."""
    others = {key: size for key, size in sizes.items() if key != name}
    conditions = {ex.substitute(each.non_negative, others) for each in signature.requirements}
    open_conditions = [condition for condition in conditions if isinstance(condition, ex.Expr)]
    present = sizes[name]
    top = signature.bucket.get(name, present + _SEARCH_RADIUS)
    nearby = range(max(present - _SEARCH_RADIUS, 1), min(present + _SEARCH_RADIUS, top) + 1)
    broken = {}
    for size in sorted({present, *nearby}, key=lambda size: abs(size - present)):
        broken[size] = sum(ex.evaluate(each, {name: size}) < 0 for each in open_conditions)
        if not broken[size]:
            break
    return min(broken, key=broken.__getitem__)
