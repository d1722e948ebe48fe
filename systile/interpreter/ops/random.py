"""Random bits, equal to XLA's.

The generators are those of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
XLA decides which counter serves which element, and how the state advances.
"""

from math import prod
from typing import Any

import numpy as np

from systile.interpreter.casts import cast
from systile.interpreter.node import Kernel, Node, evaluator
from systile.interpreter.state import RUN
from systile_dialect import attributes, dtypes
from systile_dialect.dtypes import Array
from systile_dialect.layout import ceil_div

_Shape = tuple[int, ...]
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def _halves(x: Array) -> list[Array]:
    return [x.astype(np.uint32), (x >> 32).astype(np.uint32)]


def _threefry_words(key: Array, counters: Array) -> Array:
    """Threefry-2x32 with 20 rounds: two words for each counter."""
    keys = _halves(key)
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    a, b = (word + each for word, each in zip(_halves(counters), keys, strict=False))
    for group in range(1, 6):
        for distance in _ROTATIONS[1 - group % 2]:
            a += b
            b = ((b << distance) | (b >> (32 - distance))) ^ a
        a += keys[group % 3]
        b += keys[(group + 1) % 3] + group
    return np.stack([a, b], -1)


def _threefry(state: Array, shape: _Shape, wide: bool) -> tuple[Array, Array]:
    """For 32 bits, the two words of a counter are neighbours along one axis."""
    sizes = list(shape or (1,))
    axis = next((a for a, size in enumerate(sizes) if size % 2 == 0), sizes.index(max(sizes)))
    counted = sizes if wide else [*sizes[:axis], ceil_div(sizes[axis], 2), *sizes[axis + 1 :]]
    count = prod(counted)
    words = _threefry_words(state[:1], state[1] + np.arange(count, dtype=np.uint64))
    advanced = state.copy()
    advanced[1:2] += np.uint64(count)
    if wide:
        return advanced, words.view(np.uint64)
    paired = np.moveaxis(words.reshape(*counted, 2), -1, axis + 1)
    counted[axis] *= 2
    return advanced, paired.reshape(counted)[tuple(map(slice, sizes))]


def _philox_words(key: Array, low: Array, high: Array) -> Array:
    """Philox-4x32 with 10 rounds: four words for each 128-bit counter."""
    (a, b), (c, d), (first, second) = _halves(low), _halves(high), _halves(key)
    for _ in range(10):
        a_low, a_high = _halves(a * np.uint64(0xD2511F53))
        c_low, c_high = _halves(c * np.uint64(0xCD9E8D57))
        a, b, c, d = c_high ^ b ^ first, c_low, a_high ^ d ^ second, a_low
        first, second = first + 0x9E3779B9, second + 0xBB67AE85
    return np.stack([a, b, c, d], -1)


def _philox(state: Array, shape: _Shape, wide: bool) -> tuple[Array, Array]:
    """A state of two words lends its key to the counter's upper half, and does not keep that."""
    size = prod(shape)
    low = state[1] + np.arange(ceil_div(size, 2 if wide else 4) + 1, dtype=np.uint64)
    high = state[2 % len(state)] + (low < state[1])
    words = _philox_words(state[:1], low[:-1], high[:-1]).reshape(-1)
    advanced = np.array([state[0], low[-1], high[-1]][: len(state)])
    return advanced, (words.view(np.uint64) if wide else words)[:size]


@evaluator("rng_bit_generator", "@stablehlo.dynamic_rng_bit_generator")
def _rng_bit_generator(node: Node) -> Kernel:
    threefry = attributes.keyword(node.op, "rng_algorithm") == "THREE_FRY"
    generate, output = _threefry if threefry else _philox, node.results[1]
    width = dtypes.bits(output.declared)
    if node.operands[0].shape not in ((2,), (3,)) or node.operands[0].dtype.itemsize != 8:
        raise node.error(f"needs a state of two or three ui64, not {node.op.operands[0].type}")

    def run(state: Array, sizes: Array | None = None) -> list[Any]:
        shape = output.shape if sizes is None else tuple(sizes.tolist())
        node.admit(shape, output.dtype)
        advanced, words = generate(state.view(np.uint64), shape, width == 64)
        bits = (words & (2**width - 1)).astype(f"u{output.declared.itemsize}").reshape(shape)
        return [advanced.view(state.dtype), cast(bits.view(output.declared), output.dtype)]

    return run


@evaluator("rng")
def _rng(node: Node) -> Kernel:
    """The numbers are unspecified. Here they depend only on how many came before in the run."""
    normal = attributes.keyword(node.op, "rng_distribution") == "NORMAL"

    def run(a: Array, b: Array, sizes: Array) -> Array:
        shape, generator = node.result_shape(sizes), RUN.get().generator
        if dtypes.kind(node.dtype) != "float":
            return np.asarray(
                generator.integers(int(a), max(int(b), int(a) + 1), shape), node.dtype
            )
        if normal:
            return np.asarray(float(a) + float(b) * generator.standard_normal(shape), node.dtype)
        x = np.asarray(float(a) + (float(b) - float(a)) * generator.random(shape), node.dtype)
        return np.where(x < b, x, a)  # Rounding must not reach the open end.

    return run
