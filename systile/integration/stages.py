"""Runs the pipeline on one region, with the checks and dumps that a hook asks for."""

import re
import warnings
from contextlib import suppress
from itertools import count
from pathlib import Path

from jaxlib.mlir import ir

from systile.integration.settings import Settings
from systile.jax_internals import Lowering, device_count
from systile_dialect.attributes import kind_of
from systile_dialect.errors import UnsupportedError, VerifyError
from systile_dialect.traversal import walk
from systile_passes import pipeline
from systile_passes.base import Pass, run_passes


def run_pipeline(region: ir.Module, settings: Settings, lowering: Lowering) -> None:
    platforms = lowering.platforms
    passes = pipeline.compile_passes(settings.target, strict=settings.strict, platforms=platforms)
    prepared = len(pipeline.preparing_passes())
    passes[prepared:prepared] = settings.passes
    if settings.check:
        _check(region, settings)
    if settings.dump:
        _run_and_dump(region, passes, settings.dump)
    else:
        run_passes(region.operation, passes)


def _name(region: ir.Module) -> str:
    return str(region.operation.attributes["sym_name"].value)


def _check(region: ir.Module, settings: Settings) -> None:
    from systile.checking import check
    from systile.program import Program

    try:
        _require_self_contained(region)
        verdict = check(Program(region), target=settings.target)
    except UnsupportedError as error:
        warnings.warn(f"{_name(region)} was not checked: {error}", stacklevel=1)
        return
    if not verdict.ok:
        raise VerifyError(f"{_name(region)} failed its check\n{verdict}")


def _require_self_contained(region: ir.Module) -> None:
    """A check runs the program, which must not reach other devices or the user's callbacks."""
    if device_count(region) > 1:
        raise UnsupportedError("it runs on several devices")
    for op in walk(region.operation):
        if op.name == "func.func" and not len(op.regions[0].blocks):
            raise UnsupportedError("it calls a systile.jit function that has another target")
        if "callback" in kind_of(op) or "is_host_transfer" in op.attributes:
            raise UnsupportedError("it calls back into Python")


def _run_and_dump(region: ir.Module, passes: list[Pass | str], parent: Path) -> None:
    folder = _new_folder(parent, _name(region))

    def dump(number: int, stage: str) -> None:
        path = folder / f"{number:02}-{_file_name(stage)}.mlir"
        path.write_text(region.operation.get_asm(enable_debug_info=True), encoding="utf-8")

    dump(0, "input")
    for number, step in enumerate(passes, 1):
        run_passes(region.operation, [step])
        dump(number, step if isinstance(step, str) else getattr(step, "NAME", type(step).__name__))


def _new_folder(parent: Path, name: str) -> Path:
    """Never one that exists: other runs, threads and hosts may dump to the same place."""
    parent.mkdir(parents=True, exist_ok=True)
    folders = (parent / f"{n:04}-{_file_name(name)}" for n in count(len(list(parent.iterdir()))))
    while True:
        with suppress(FileExistsError):
            (folder := next(folders)).mkdir()
            return folder


def _file_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "-", text)[:60].strip("-")
