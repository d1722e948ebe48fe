"""`capture`: the program of a Python function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from numbers import Number
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from systile.frontend.jaxprs import equations
from systile.loading.sources import load
from systile.loading.stages import stored_form
from systile.platforms import default_platform
from systile.program import Program
from systile_dialect import builder
from systile_dialect.errors import InputError
from systile_dialect.target import Target

DONATED = "systile.donated"
_CALLBACKS = ("pure_callback", "io_callback", "debug_callback", "debug_print", "buffer_callback")


def capture(function: Callable[..., Any], *args: Any, platform: str | None = None) -> Program:
    """Traces `function` as `jax.jit` would. The program takes the leaves of `args`, in order.

    A leaf is an array, a number or a `jax.ShapeDtypeStruct`, whose shape may be symbolic. Other
    leaves, static arguments of a jitted function, and arrays that it closes over, become part
    of the program. `platform` selects JAX's lowering rules; the default is the default
    device's, which also serves a function with callbacks, since JAX lowers those for no other.
    """
    import jax

    from systile.lowering_scopes import untouched
    from systile.packed import call_unpacked

    if not callable(function):
        raise InputError(f"cannot capture a {type(function).__name__}: give a function")
    traced = _traced_part(function, args)
    leaves = jax.tree.leaves(traced)

    # A new function, so that JAX's caches neither serve it a tiled module nor keep this plain one.
    @wraps(function, updated=())
    def as_written(*tracers: Any) -> Any:
        def merged(tracer: Any, given: Any) -> Any:
            return given if tracer is None else tracer

        given = jax.tree.map(merged, tracers, args, is_leaf=lambda x: x is None)
        return call_unpacked(function, given, {})

    jitted = jax.jit(as_written, keep_unused=True)
    platforms = (platform,) if platform else None
    with untouched():
        if any(jax.export.is_symbolic_dim(size) for leaf in leaves for size in np.shape(leaf)):
            from systile.frontend.routes.symbolic.tracing import export_with_premises

            program = export_with_premises(jitted, traced, platforms or (default_platform(),))
        else:
            program = load(_lower(jitted.trace(*traced), platforms))
    _mark_donated(program, function, traced)
    return program


def _lower(traced: Any, platforms: tuple[str] | None) -> Any:
    """Lowers for `platforms`, or for a platform that accepts the function.

    A function with callbacks is lowered for the default device. With no `platforms`, a dot
    algorithm that the default device lacks is lowered for CUDA.
    """
    steps = list(equations(traced.jaxpr.jaxpr))
    if any(step.primitive.name in _CALLBACKS for step in steps):
        return traced.lower()
    try:
        return traced.lower(lowering_platforms=platforms)
    except ValueError:
        if platforms or not any(map(_names_algorithm, steps)):
            raise
    return traced.lower(lowering_platforms=("cuda",))  # Such as for tf32, which a CPU lacks.


def _names_algorithm(step: Any) -> bool:
    import jax

    kinds = jax.lax.DotAlgorithm | jax.lax.DotAlgorithmPreset
    return isinstance(step.params.get("precision"), kinds)


def _mark_donated(program: Program, function: Callable[..., Any], args: Sequence[Any]) -> None:
    """Marks the arguments that `function` donates, for estimates of memory.

    The mark is not XLA's, so running the program deletes no array.
    """
    import jax

    from systile.jax_internals import argument_roles

    if donated := argument_roles(function, "donate")[0]:
        flags = [i in donated for i, arg in enumerate(args) for _ in jax.tree.leaves(arg)]
        with program.module.context:
            pairs = zip(builder.argument_attributes(program.main), flags, strict=True)
            marked = [own | {DONATED: ir.UnitAttr.get()} if flag else own for own, flag in pairs]
            builder.set_argument_attributes(program.main, marked)


def as_program(
    source: Any, args: Sequence[Any], *, platform: str | None = None, to_run: bool = True
) -> tuple[Program, list[Any]]:
    """The program of a function or of anything that `load` takes, and its flat arguments.

    A `jax.ShapeDtypeStruct` stays one: `inputs.with_values` turns those into arrays. If the
    program is `to_run`, a function with dynamic axes gives its own, and one that JAX cannot lower
    for the platform is lowered for the default device.
    """
    import jax

    if not callable(source):
        return load(source, platform=platform), list(map(stored_form, jax.tree.leaves(args)))
    if found := _with_batches(source, args, platform=platform, to_run=to_run):
        return found
    if to_run:
        program = _program_to_run(source, args, platform)
    else:
        program = capture(source, *args, platform=platform)
    leaves = [*map(stored_form, jax.tree.leaves(_traced_part(source, args)))]
    leaves += getattr(program, "inputs", ())
    specs = program.signature.inputs
    return program, [_as_traced(x, spec.dtype) for x, spec in zip(leaves, specs, strict=True)]


def _program_to_run(source: Any, args: Sequence[Any], platform: str | None) -> Program:
    def lowered_for(platform: str | None) -> Program:
        own = _has_dynamic_axes(source) and source.program_for(*args, platform=platform)
        return own or capture(source, *args, platform=platform)

    if platform:
        with suppress(NotImplementedError, ValueError):  # An error of the function's comes again.
            return lowered_for(platform)
    return lowered_for(None)


def _has_dynamic_axes(source: Any) -> bool:
    return hasattr(type(source), "program_for")


def own_target(source: Any) -> Target | None:
    """The target of a function with dynamic axes."""
    return source.target if _has_dynamic_axes(source) else None


def _with_batches(
    source: Any, args: Sequence[Any], **options: Any
) -> tuple[Program, list[Any]] | None:
    """For a call that has a `Ragged`, the program that takes its storage and lengths."""
    from systile.frontend.traced_sizes.batches import has_batches
    from systile.frontend.traced_sizes.vmap import on_batches

    if not has_batches(args):
        return None
    jitted, call = on_batches(source, args)
    (program, arrays), _ = jitted.with_plain_call(
        call, lambda f, *plain: as_program(f, plain, **options)
    )
    return program, arrays


def _as_traced(leaf: Any, dtype: np.dtype[Any]) -> Any:
    """JAX types Python's numbers, and narrows 64-bit arrays unless x64 is enabled."""
    import jax

    if getattr(leaf, "dtype", None) is not None and leaf.dtype == dtype:
        return leaf
    if isinstance(leaf, jax.ShapeDtypeStruct):
        return leaf.update(dtype=dtype)
    return np.asarray(leaf).astype(dtype)


def _traced_part(function: Callable[..., Any], args: Sequence[Any]) -> tuple[Any, ...]:
    """`args` with None for whatever is static. Equinox models have functions among their leaves."""
    import jax

    from systile.jax_internals import argument_roles

    def traced(leaf: Any) -> Any:
        is_array = hasattr(leaf, "shape") and hasattr(leaf, "dtype") and not isinstance(leaf, type)
        return leaf if is_array or isinstance(leaf, Number) else None

    positions, _ = argument_roles(function, "static")
    static = {index if index >= 0 else index + len(args) for index in positions}
    return tuple(None if i in static else jax.tree.map(traced, x) for i, x in enumerate(args))
