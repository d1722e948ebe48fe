"""For the same options, every way into the compiler gives the same IR."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import systile
from systile.checking import checker
from systile.opt.main import main as systile_opt
from systile.runtime import Executable
from systile.simulation import driver
from systile_dialect import builder
from systile_dialect.traversal import find_all
from systile_passes.base import Pass
from systile_passes.pipeline import Options, Stage

Q = np.ones((1024, 64), np.float32)


def attention(q):
    """It has a transpose to fold, dead tiles to skip and, at 1001 rows, padding to mask."""
    scores = jnp.where(jnp.tri(1001, dtype=bool), q[:1001] @ q[:1001].T, -jnp.inf)
    return jax.nn.softmax(scores) @ q[:1001]


def body(text):
    """The ops of a module, without the names and attributes of the module and its function."""
    return re.search(r"func\.func public @main.*?\n(.*)", text, re.S)[1].split()


def canonical(text):
    return body(systile.load(text).as_text())


def through_hook(f, target, **observers):
    with systile.hook(target, **observers):
        return jax.jit(lambda q: f(q)).lower(Q).as_text()


@pytest.mark.parametrize("target", ["tpu-v5e", None])
def test_every_entry_lowers_alike(target, tmp_path, monkeypatch):
    program = systile.capture(attention, Q)
    expected = canonical(program.tile(target).lower().as_text())
    # On a TPU, so small a shortcut would not pay for its launches.
    assert ('"stablehlo.if"' in " ".join(expected)) == (target is None)

    source, output = tmp_path / "in.mlir", tmp_path / "out.mlir"
    source.write_text(program.as_text())
    flag = f"--systile-compile=target={target or 'none'} platform=cpu"
    assert systile_opt([str(source), flag, "-o", str(output)]) == 0

    checked = []
    monkeypatch.setattr(checker, "device_leg", lambda _, runner: checked.append(runner.program))
    monkeypatch.setattr(checker, "_interpreted_legs", lambda *_: [])
    monkeypatch.setattr(checker.legs, "without_shortcuts", lambda _: None)
    systile.check(attention, Q, target=target)

    texts = {
        "systile.jit": systile.jit(attention, target).lower(Q).as_text(),
        "the hook": through_hook(attention, target),
        "the hook, dumping": through_hook(attention, target, dump=tmp_path / "dump"),
        "its last dump": max((tmp_path / "dump").glob("*/*.mlir")).read_text(),
        "systile-opt": output.read_text(),
        "check": checked[0].lower().as_text(),
    }
    assert [name for name, text in texts.items() if canonical(text) != expected] == []


def test_simulate_runs_a_stage_of_the_same_pipeline(monkeypatch):
    seen, interpreter = [], driver.Interpreter

    def watched(module, **options):
        seen.append(str(module))
        return interpreter(module, **options)

    monkeypatch.setattr(driver, "Interpreter", watched)
    program = systile.capture(attention, Q)
    systile.simulate(program, Q, target="tpu-v5e")
    rest = systile.load(seen[0])
    rest.stage = Stage.SPARSE
    lowered = rest.advanced(Options("tpu-v5e", platforms=("cpu",)), Stage.LOWERED)
    tiled = program.tiled_with(Options("tpu-v5e", counts_cycles=True))
    assert canonical(lowered.as_text()) == canonical(tiled.lower().as_text())


def test_a_program_with_nothing_to_gain_reaches_xla_untouched(tmp_path):
    def f(q):
        return jax.nn.softmax(q @ q.T)

    texts = [
        systile.jit(f).lower(Q).as_text(),
        through_hook(f, None),
        through_hook(f, None, dump=tmp_path, check=True),
        systile.capture(f, Q).tile().lower().as_text(),
    ]
    assert [canonical(text) for text in texts] == [canonical(jax.jit(f).lower(Q).as_text())] * 4


def test_the_check_of_a_hook_sees_its_passes():
    with pytest.raises(systile.SystileError, match="failed its check"):
        through_hook(jnp.sin, "tpu-v5e", passes=[DropSines()], check=True)


class DropSines(Pass):
    def run_on_function(self, function):
        for op in find_all(function, "stablehlo.sine"):
            builder.replace(op, list(op.operands))


def test_the_sizes_of_a_padded_call_may_be_traced():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    x = np.arange(8, dtype=np.float32)
    lowered = systile.capture(jnp.mean, shape).tile(buckets=[8]).lower().for_arguments(x)
    executable = Executable(lowered.module)

    def mean_of_first(n):
        return lowered.padded_call.on_padded(lambda arrays: executable(*arrays), [x], {"n": n})[0]

    means = jax.jit(lambda sizes: jax.lax.map(mean_of_first, sizes))(np.int32([1, 3, 8]))
    np.testing.assert_array_equal(means, [0, 1, 3.5])
