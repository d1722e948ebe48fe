"""From a function to a `?` module by one trace with symbolic sizes, and the sizes it serves."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from systile.frontend.jaxprs import equations
from systile.frontend.routes.sizes import Specs, as_extent, conditions
from systile.frontend.routes.symbolic.observers import recording
from systile.frontend.routes.symbolic.recorder import Help, Recorder
from systile.frontend.routes.traces import Results, Sizes, Subject, Trace
from systile.loading import load
from systile.program import Program
from systile_dialect import dtypes
from systile_dialect.errors import UnsupportedError
from systile_dialect.extent import Extent, symbol, symbols
from systile_dialect.signature import Requirement, set_requirements

_UNREMARKABLE = 101
_EXACT_IN_F32 = 2**24
_RETYPING = ("convert_element_type", "copy")


@dataclass(frozen=True)
class SymbolicTrace:
    """A trace, with the premises and doubts that `recorder` explains."""

    results: Results
    program: Program
    premises: tuple[Extent, ...]
    doubts: tuple[Extent, ...]
    jaxpr: Any
    recorder: Recorder
    """It has the scope of the jaxpr's sizes, and knows which symbols are not pinned."""


class Pinned(UnsupportedError):
    """The function singles out the very sizes of the call, so no symbol is left."""


def trace_symbolically(subject: Subject, sizes: Sizes, pinned: Sizes) -> SymbolicTrace:
    """Traces the path that these sizes take, with numbers for the symbols that are `pinned`.

    Raises UnsupportedError if the trace cannot serve.
    """
    free = {name: size for name, size in sizes.items() if name not in pinned}
    if not free:
        raise Pinned("the function singles out these sizes")
    specs = subject.specs.fixing(pinned)
    trace, recorder = _with_least_help(subject.resized(sizes), specs, free)
    # Where the premises leave a symbol one size, JAX does better with the number.
    if not recorder.refusal and (more := recorder.pinned()):
        return trace_symbolically(subject, sizes, {**pinned, **more})
    if reason := recorder.refusal or recorder.error:
        raise reason
    assert trace
    steps = list(equations(trace.traced.jaxpr.jaxpr))
    _presume_dimensions(steps, recorder)
    _expect_narrow_values_to_fit(steps, recorder)
    given = [*(symbol(name) - 1 for name in free), *conditions(*specs.constraints)]
    program = requiring(trace.program, [*given, *recorder.premises])
    doubts = (doubt for doubt in recorder.doubts if not recorder.ranges.is_non_negative(doubt))
    premises, jaxpr = (*equal_to(pinned), *recorder.premises), trace.traced.jaxpr
    return SymbolicTrace(trace.results, program, premises, tuple(doubts), jaxpr, recorder)


def equal_to(sizes: Sizes) -> tuple[Extent, ...]:
    """Extents that are all at least zero just where the symbols have these sizes."""
    gaps = [symbol(name) - size for name, size in sizes.items()]
    return *gaps, *(-gap for gap in gaps)


def _with_least_help(subject: Subject, specs: Specs, sizes: Sizes) -> tuple[Trace | None, Recorder]:
    """Traces with more and more of JAX's questions answered, until that works or cannot."""
    for help_ in Help:
        # A new scope each time, so that no cached trace hides its questions.
        recorder = Recorder(sizes, jax.export.SymbolicScope(specs.constraints), help_)
        arguments = subject.described(specs.shapes(subject.avals, recorder.scope))
        try:
            with recording(recorder):
                return Trace(subject.function, arguments, subject.platform), recorder
        except UnsupportedError:
            raise
        except Exception as error:  # Code that meets a symbolic size can fail in any way.
            why = f"JAX cannot lower it with symbolic sizes ({type(error).__name__})"
            recorder.error = recorder.error or UnsupportedError(why)
        if recorder.refusal or recorder.pinned():
            break
    return None, recorder


def _presume_dimensions(steps: Sequence[Any], recorder: Recorder) -> None:
    """Keeps a premise for each dimension that could be negative.

    JAX raises for a negative dimension only if it is a number, as in `jnp.tile(x, n - 10)`.
    """
    shapes = {getattr(result.aval, "shape", ()) for step in steps for result in step.outvars}
    for extent in {as_extent(size) for shape in shapes for size in shape}:
        if not recorder.ranges.is_non_negative(extent):
            recorder.is_non_negative(extent)


def _expect_narrow_values_to_fit(steps: Sequence[Any], recorder: Recorder) -> None:
    """Notes a doubt for each size that is converted to an integer type, or counted in floats.

    `jnp.array(n, "int8")` raises for an integer that is too large, where a program wraps.
    """
    values = {}
    for step in steps:
        if step.primitive.name == "iota" and dtypes.kind(step.params["dtype"]) == "float":
            _expect_exact_counting(step.outvars[0].aval, step.params["dimension"], recorder)
        elif step.primitive.name == "dim_as_value":
            values[id(step.outvars[0])] = as_extent(step.params["dim"])
        elif step.primitive.name in _RETYPING and id(step.invars[0]) in values:
            size = values[id(step.outvars[0])] = values[id(step.invars[0])]
            dtype = step.outvars[0].aval.dtype
            if dtypes.is_integer(dtype):
                low, high = map(int, dtypes.limits(dtype))
                recorder.expect_within(size, (low, high))


def _expect_exact_counting(aval: Any, axis: int, recorder: Recorder) -> None:
    """Notes the doubt that a float iota is short enough to be exact; raises below 32 bits.

    A symbolic `arange` of floats is computed in their type, and rounds unlike NumPy's.
    """
    length = as_extent(aval.shape[axis])
    if symbols(length) and dtypes.bits(aval.dtype) < 32:
        raise UnsupportedError(f"a range of a dynamic length is counted in {aval.dtype}")
    recorder.expect_within(length, (0, _EXACT_IN_F32))


def export_with_premises(jitted: Any, arguments: Sequence[Any], platforms: Any) -> Program:
    """Exports for symbolic shapes, with no call at hand. Questions get the answer of most sizes."""
    shapes = (np.shape(leaf) for leaf in jax.tree.leaves(arguments))
    symbolic = [size for shape in shapes for size in shape if jax.export.is_symbolic_dim(size)]
    names = sorted(symbols(*map(as_extent, symbolic)))
    sizes = {name: _UNREMARKABLE + 2 * index for index, name in enumerate(names)}
    recorder = Recorder(sizes, symbolic[0].scope, Help.NONE, is_export=True)
    try:
        with recording(recorder):
            exported = jax.export.export(jitted, platforms=platforms)(*arguments)
    except Exception:
        if not recorder.refusal:
            raise
    if reason := recorder.refusal or recorder.error:
        remedy = "give real sizes, to a function that is wrapped in systile.jit(f, dynamic=...)"
        message = f"{reason.message}, which a symbolic shape cannot serve: {remedy}"
        raise UnsupportedError(message, reason.where)
    return requiring(load(exported), recorder.premises)


def requiring(program: Program, premises: Iterable[Extent]) -> Program:
    """Makes premises into a program's requirements, which cap its buckets and simplify extents."""

    def required(premise: Extent) -> Requirement:
        names = sorted(symbols(premise))
        given = " and ".join(f"{name} = {{{index}}}" for index, name in enumerate(names))
        message = f"the function was traced for {premise} >= 0, and takes another path for {given}"
        return Requirement(premise, message, tuple(map(symbol, names)))

    with program.module.context:
        set_requirements(program.main, map(required, premises))
    return Program(program.module)
