"""Whole models: the default target, the compiler itself, and the tools that read a program."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax

import systile
from systile.loading.inputs import random_arguments
from systile.program import Program
from systile.runtime import Executable
from tools.benchmark.groups import group, with_mean
from tools.benchmark.timing import Row, race, seconds

_TARGET = "tpu-v5e"
_COMPILES = 5
_PEAK = """
import re, sys, jax, systile
from pathlib import Path
from systile.loading.inputs import random_arguments
program = systile.load(Path(sys.argv[1]))
jax.block_until_ready(getattr(program, sys.argv[2])(*random_arguments(program)))
print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""


def _each(models: Path, *names: str) -> Iterator[tuple[Path, Program, list[Any]]]:
    for path in sorted(models.glob("*.mlir")):
        if not names or path.stem in names:
            program = systile.load(path)
            yield path, program, jax.device_put(random_arguments(program))
            jax.clear_caches()


@group("default-target")
def default_target(models: Path) -> Iterator[Row]:
    return with_mean(
        Row(path.stem, "plain XLA", *race(partial(p.tile().run, *args), partial(p.run, *args)))
        for path, p, args in _each(models)
    )


def _lower(source: Path | str | Program) -> None:
    systile.load(source).tile(_TARGET).lower()


def _compile(program: Program) -> None:
    """A new executable, which no cache of JAX's holds."""
    specs = (jax.ShapeDtypeStruct(spec.shape, spec.dtype) for spec in program.signature.inputs)
    Executable(program.module).compile(*specs)


def _chain(count: int) -> str:
    """A module of about `count` ops, in which every product needs a mask."""
    matrix = "tensor<100x100xf32>"
    lines = [f"func.func @main(%v0: {matrix}) -> {matrix} {{"]
    for n in range(count // 2):
        lines.append(f"%e{n} = stablehlo.exponential %v{n} : {matrix}")
        lines.append(
            f"%v{n + 1} = stablehlo.dot_general %e{n}, %v0, contracting_dims = [1] x [0]"
            f" : ({matrix}, {matrix}) -> {matrix}"
        )
    return "\n".join([*lines, f"return %v{count // 2} : {matrix}", "}"])


@group("compiler")
def compiler(models: Path) -> Iterator[Row]:
    def against_xla(path: Path, is_loaded: bool) -> Row:
        # Each turn gets a program of its own, as a program keeps what the passes made of it.
        sources = [systile.load(path) if is_loaded else path for _ in range(_COMPILES)]
        sides = lambda: _lower(sources.pop()), partial(_compile, systile.load(path))
        work = f"{path.stem}: {'the passes' if is_loaded else 'loading and the passes'}"
        return Row(work, "XLA's compile", *race(*sides, budget=0, rounds=_COMPILES, warm=False))

    for is_loaded in (True, False):
        yield from with_mean(against_xla(path, is_loaded) for path in sorted(models.glob("*.mlir")))
    short, long = (seconds(partial(_lower, _chain(count))) / count for count in (5_000, 100_000))
    yield Row("one op of 100,000", "one op of 5,000", long, short)


def _peak_bytes(path: Path, method: str) -> int:
    command = [sys.executable, "-c", _PEAK, str(path), method]
    return 1024 * int(subprocess.run(command, check=True, capture_output=True).stdout)


@group("interpreter")
def interpreter(models: Path) -> Iterator[Row]:
    def against_xla(path: Path, program: Program, arrays: list[Any]) -> Row:
        sides = partial(program.interpret, *jax.device_get(arrays)), partial(program.run, *arrays)
        return Row(path.stem, "plain XLA", *race(*sides, budget=0.2, rounds=2))

    yield from with_mean(against_xla(*each) for each in _each(models))
    for path in sorted(models.glob("*.mlir"))[::4]:
        peaks = _peak_bytes(path, "interpret"), _peak_bytes(path, "run")
        yield Row(f"{path.stem}: peak memory", "plain XLA", *peaks, "B")


@group("analysis")
def analysis(models: Path) -> Iterator[Row]:
    for path, program, arrays in _each(models, "gpt2_small_forward", "mlp_adam_train_step"):
        on_host, run = jax.device_get(arrays), partial(program.run, *arrays)
        for tool in (systile.simulate, systile.report, systile.check):
            call = partial(tool, program, *on_host, target=_TARGET)
            times = race(call, run, budget=0, rounds=1 if tool is systile.check else 2, warm=False)
            yield Row(f"{tool.__name__}, {path.stem}", "plain XLA's run", *times)
