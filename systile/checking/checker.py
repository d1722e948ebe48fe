"""`check`: runs the four legs, and gathers what they find."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from systile.arguments import as_arrays
from systile.checking import legs
from systile.checking.blind_spots import blind_spots
from systile.checking.device import device_leg
from systile.checking.exercising import fill_to_exercise
from systile.checking.running import Runner
from systile.checking.verdict import Finding, Verdict
from systile.frontend.capture import as_program, own_target
from systile.frontend.routes.served import Served
from systile.loading.inputs import with_values
from systile.platforms import platform_of
from systile.program import Program
from systile.simulator.array import SystolicArray
from systile_dialect.errors import InputError
from systile_dialect.lattice_type import lattice_of
from systile_dialect.ops import MaskOp
from systile_dialect.target import Target
from systile_dialect.targets import get_target
from systile_dialect.traversal import find_all, walk
from systile_passes.pipeline import Stage


def check(
    f_or_program: Any,
    *args: Any,
    target: str | Target | None = None,
    seed: int = 0,
    on_stage: Callable[[str], object] = lambda stage: None,
) -> Verdict:
    """Checks that tiling a function or a program leaves its results on `args` as they were.

    Args:
        f_or_program: a function, a `Program`, tiled or not, or anything that `load` takes.
        args: its arguments. A `jax.ShapeDtypeStruct` stands for a random array, and a program
            may be given none at all.
        target: what to tile for, and whose platform to lower for. With None, only dynamic
            axes are padded.
        seed: of the random arguments.
        on_stage: is told what is being done, for a progress display.
    """
    on_stage("tiling")
    platform = platform_of(target or own_target(f_or_program))
    program, given = as_program(f_or_program, args, platform=platform)
    given = with_values(program, given, seed=seed, fill=fill_to_exercise)
    arrays = [np.asarray(array) for array in as_arrays(program.signature, given)]
    tiled = _tiled(program, target).for_arguments(*arrays)
    array = SystolicArray.for_target(tiled.target) if tiled.target else SystolicArray()
    runner = Runner(tiled, arrays, array)
    originals = [
        Runner(each, arrays[: len(each.signature.inputs)], array)
        for each in _originals(program, tiled)
    ]

    with np.errstate(all="ignore"):
        static = legs.static_leg(tiled)
        on_stage("interpreting with poisoned padding")
        interpreted = _interpreted_legs(originals, runner)
        if all(interpreted) and (dense := legs.without_shortcuts(tiled)):
            on_stage("interpreting with no tile skipped")
            other = Runner(dense, arrays, array)
            interpreted = _both(interpreted, _interpreted_legs(originals, other))
        if all(interpreted):
            on_stage("running through PJRT")
            device = device_leg(originals, runner)
        else:
            device = Finding("PJRT", "skipped", "the interpreter's results are already wrong")
        return Verdict(
            tiled.target.name if tiled.target else None,
            tiled.coverage if tiled.is_tiled else None,
            len(find_all(tiled.main, MaskOp.NAME)),
            runner.sizes,
            dict(tiled.signature.bucket),
            (static, *interpreted, device),
            blind_spots(originals[-1] if originals else runner) if all(interpreted) else (),
        )


def _tiled(program: Program, target: str | Target | None) -> Program:
    if program.stage is Stage.LOWERED:
        raise InputError("the program is already lowered: check the result of tile() instead")
    values = (value for op in walk(program.main) for value in op.results)
    if not (program.is_tiled or program.target or any(map(lattice_of, values))):
        return program.tile(target)
    wanted = get_target(target) if target else program.target
    if program.target == wanted:
        return program
    if program.target or program.source:
        raise InputError(
            f"the program is already tiled for {program.target or 'its buckets'}, not for {wanted}"
        )
    return Program(program.module, target=wanted)


def _originals(given: Program, tiled: Program) -> list[Program]:
    """The program as it was written, if that is known, as prepared, and after any further passes.

    A dynamic function is written as its exact trace. Quantised ops have no one right rounding, so
    their expansion is taken as the original.
    """
    source = tiled.source
    if source is None:
        return []
    has_passes = source.stage is Stage.ADAPTED
    stages = [source.source.prepared, source] if has_passes and source.source else [source]
    written = source.source if given.source else given
    written = given.exact if isinstance(given, Served) else written
    if written is None or "!quant." in written.module.operation.get_asm(large_elements_limit=0):
        return stages
    return [written, *stages]


def _interpreted_legs(originals: Sequence[Runner], runner: Runner) -> list[Finding]:
    return [legs.poison_leg(runner), legs.original_leg(originals, runner)]


def _both(as_guarded: list[Finding], dense: list[Finding]) -> list[Finding]:
    """The findings for both branches of the guards that skip dead tiles."""
    return [
        replace(first, notes=(*first.notes, "also with no tile skipped"))
        if second
        else replace(second, summary=f"with no tile skipped, {second.summary}")
        for first, second in zip(as_guarded, dense, strict=True)
    ]
