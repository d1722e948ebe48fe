"""`systile.jit` against `jax.jit`, both with their default settings."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import systile
from tools.benchmark.groups import group
from tools.benchmark.timing import Row, race, seconds

_random = np.random.default_rng(0)


def _normal(*shape: int, dtype: Any = np.float32, scale: float = 1) -> jax.Array:
    return jax.device_put((_random.standard_normal(shape, np.float32) * scale).astype(dtype))


def _against_jit(
    work: str, f: Callable[..., Any], *arrays: Any, first_call: bool = False, **timing: Any
) -> Iterator[Row]:
    ours, theirs = (partial(jit(f), *arrays) for jit in (systile.jit, jax.jit))
    first = seconds(ours), seconds(theirs)
    expected = np.asarray(theirs(), np.float64)
    slack = 4 * jnp.finfo(jnp.bfloat16).eps if arrays[0].dtype == jnp.bfloat16 else 1e-4
    np.testing.assert_allclose(
        np.asarray(ours(), np.float64), expected, atol=float(slack) * abs(expected).max()
    )
    yield Row(work, "jax.jit", *race(ours, theirs, **timing))
    if first_call:
        yield Row(f"{work}: first call", "jax.jit", *first)


def _with_dead_tiles(depth: int, width: int, dead: float) -> np.ndarray[Any, Any]:
    grid = -(-depth // 128), -(-width // 128)
    live = _random.permutation(grid[0] * grid[1]).reshape(grid) >= dead * grid[0] * grid[1]
    keep = live.repeat(128, 0).repeat(128, 1)[:depth, :width]
    return np.where(keep, _normal(depth, width), np.float32(0))


@group("weights")
def weights(models: Path) -> Iterator[Row]:
    sizes = [(rows, 2048, 2048, 0.8) for rows in (1, 32, 256, 1024, 4096)]
    for rows, depth, width, dead in (*sizes, (333, 2000, 2100, 0.8), (256, 2048, 2048, 0.5)):
        product = partial(jnp.matmul, b=_with_dead_tiles(depth, width, dead))
        work = f"[{rows},{depth}] x constant [{depth},{width}], {dead:.0%} dead"
        yield from _against_jit(work, product, _normal(rows, depth), first_call=rows == 1024)


def _attention(q: jax.Array, k: jax.Array, v: jax.Array, band: int | None = None) -> jax.Array:
    i, j = jnp.arange(q.shape[-2])[:, None], jnp.arange(k.shape[-2])
    mask = (i >= j) & (i - j < band) if band else i >= j
    scores = jnp.where(mask, q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5, -jnp.inf)
    return jax.nn.softmax(scores) @ v


@group("attention")
def attention(models: Path) -> Iterator[Row]:
    library = partial(jax.nn.dot_product_attention, is_causal=True)
    cases: list[tuple[str, Callable[..., Any], tuple[int, ...]]] = [
        ("causal", _attention, (8, 128, 64)),
        ("causal", _attention, (8, 512, 64)),
        ("causal", _attention, (2048, 64)),
        ("causal", _attention, (8, 2048, 64)),
        ("causal", _attention, (2, 3, 1999, 128)),
        ("band of 256", partial(_attention, band=256), (8, 2048, 64)),
        ("jax.nn, causal", library, (1, 2048, 8, 64)),
    ]
    for name, f, shape in cases:
        arrays = [_normal(*shape) for _ in "qkv"]
        is_headline = (name, shape) == ("causal", (8, 2048, 64))
        yield from _against_jit(f"{name} {list(shape)}", f, *arrays, first_call=is_headline)


@group("products")
def products(models: Path) -> Iterator[Row]:
    kinds: list[tuple[str, Any, Callable[..., Any], tuple[int, ...]]] = [
        ("bf16", jnp.bfloat16, jnp.matmul, (1, 8, 128, 2048)),
        ("int8 into f32", np.int8, partial(jnp.dot, preferred_element_type=np.float32), (1, 8, 64)),
        ("int8 into int32", np.int8, partial(jnp.dot, preferred_element_type=np.int32), (1, 2048)),
    ]
    for name, dtype, f, counts in kinds:
        for rows in counts:
            x, w = (_normal(size, 2048, dtype=dtype, scale=20) for size in (rows, 2048))
            work = f"{name} [{rows},2048] x [2048,2048]"
            yield from _against_jit(work, partial(f), x, w, rounds=2)


@group("dispatch")
def dispatch(models: Path) -> Iterator[Row]:
    # Each call is awaited: a queue of them would time the runtime's threads, and not the call.
    x = _normal(8)
    ours, theirs = (jit(lambda x: x + 1) for jit in (systile.jit, jax.jit))
    calls = (lambda: ours(x).block_until_ready(), lambda: theirs(x).block_until_ready())
    yield Row("a warm call", "jax.jit", *race(*calls, repeat=200))
