import json

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import systile
from systile.checking import device, faults
from systile.cli.main import main
from systile.program import Program
from systile_dialect.targets import get_target

TARGET = "tpu-v5e"
BF16 = ml_dtypes.bfloat16


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def model(x, w):
    top = (-jnp.abs(x)).max(1, keepdims=True)
    weights = jnp.exp(x + top)
    mean = weights.mean(1, keepdims=True)
    return (x - mean) @ (w + 1)


MAX_LINE, EXP_LINE, MEAN_LINE, DOT_LINE = (model.__code__.co_firstlineno + n for n in (1, 2, 3, 4))


def arguments(dtype=np.float32, n=100):
    return normal(5, n, dtype=dtype), normal(n, 7, dtype=dtype)


def tiled_model(dynamic=False, dtype=np.float32):
    given = arguments(dtype)
    specs = jax.export.symbolic_args_specs(given, ("_, n", "n, _")) if dynamic else given
    return systile.capture(model, *specs).tile(TARGET).for_arguments(*given)


def edited(program, old, new):
    text = program.as_text(locations=True)
    assert old in text
    module = systile.load(text.replace(old, new)).module
    return Program(module, target=program.target, source=program.source)


def statuses(verdict):
    return [leg.status for leg in verdict.legs]


@pytest.mark.parametrize("target", [TARGET, "gpu", "cpu", None, systile.Target("tiny", (2, 4))])
def test_a_right_program_passes(target):
    assert statuses(systile.check(model, *arguments(), target=target)) == ["passed"] * 4


@pytest.mark.parametrize("dtype", [BF16, np.float16, np.float64])
def test_other_types_pass(dtype):
    with jax.enable_x64(dtype == np.float64):
        verdict = systile.check(model, *arguments(dtype), target=TARGET)
    assert verdict.ok and not any(leg.notes for leg in verdict.legs), verdict


def test_a_dynamic_program_is_checked_in_its_bucket():
    specs = jax.export.symbolic_args_specs(arguments(), ("_, n", "n, _"))
    verdict = systile.check(systile.capture(model, *specs), *arguments(n=130), target=TARGET)
    assert verdict.ok
    assert verdict.sizes == {"n": 130} and verdict.bucket["n"] > 130
    assert "n = 130 in a bucket of" in str(verdict)


@pytest.mark.parametrize("dynamic", [False, True])
def test_each_broken_mask_fails_statically_and_at_run_time(dynamic):
    observers = {
        (MAX_LINE, "stablehlo.reduce"),
        (MEAN_LINE, "stablehlo.reduce"),
        (DOT_LINE, "stablehlo.dot_general"),
    }
    named = set()
    for fault, where, program in faults.mutants(tiled_model(dynamic)):
        verdict = systile.check(program, *arguments())
        verifier, poison, original, _ = verdict.legs
        assert not verifier.ok and f"{__file__}:{where.line}:" in verifier.summary
        if fault == "wrong fill" and where.line == DOT_LINE:
            continue  # The other operand's zeros hide a finite fill, on any arguments.
        divergence = (poison if fault == "removed" else original).divergence
        assert divergence.where[:2] == (__file__, where.line), verdict
        assert f"'{divergence.op}'" in verifier.summary
        named.add((divergence.where.line, divergence.op))
    assert named == observers


def test_a_failure_gives_the_index_and_both_values():
    x = np.zeros((2, 10), np.float32)
    _, spoilt = faults.mutants(systile.capture(lambda x: jnp.exp(x).sum(1), x).tile(TARGET))
    verdict = systile.check(spoilt.program, x)
    assert not verdict and statuses(verdict) == ["failed", "passed", "failed", "skipped"]
    assert (verdict.divergence.index, verdict.divergence.values) == (
        (0,),
        {"original": 10, "tiled": 128},
    )
    assert json.loads(verdict.to_json())["legs"][2]["divergence"]["index"] == [0]
    assert all(part in str(verdict) for part in ("FAILED", "at index [0]", "10.0", "128.0"))


@pytest.mark.parametrize(("dtype", "n"), [(np.float32, 9000), (BF16, 1000)])
def test_a_mean_over_one_too_many_is_caught(dtype, n):
    x = normal(30, n, dtype=dtype)
    tiled = systile.capture(lambda x: x.mean(1), x).tile(TARGET)
    verdict = systile.check(edited(tiled, f"{n:e}", f"{n + 1:e}"), x)
    assert statuses(verdict) == ["passed", "passed", "failed", "skipped"]


@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_one_dropped_term_is_caught(dtype):
    def total(x):
        return jnp.where(jnp.arange(1000) < 1000, x, 0).sum(1)

    x = normal(3, 1000, dtype=dtype)
    tiled = systile.capture(total, x).tile(TARGET)
    verdict = systile.check(edited(tiled, "dense<1000>", "dense<999>"), x)
    assert statuses(verdict) == ["passed", "passed", "failed", "skipped"]


@pytest.mark.parametrize("dtype", [np.float32, BF16])
@pytest.mark.parametrize(
    ("old", "new", "op", "line"),
    [
        ("stablehlo.exponential", "stablehlo.logistic", "stablehlo.exponential", EXP_LINE),
        ("stablehlo.subtract", "stablehlo.add", "stablehlo.subtract", DOT_LINE),
    ],
)
def test_a_faulty_backend_is_traced_to_its_op(monkeypatch, dtype, old, new, op, line):
    run = Program.run
    monkeypatch.setattr(
        Program, "run", lambda p, *xs: run(edited(p, old, new) if p.is_tiled else p, *xs)
    )
    verdict = systile.check(model, *arguments(dtype), target=TARGET)
    assert statuses(verdict) == ["passed", "passed", "passed", "failed"]
    assert (verdict.divergence.op, verdict.divergence.where.line) == (op, line)
    assert list(verdict.divergence.values) == ["interpreter", "PJRT"]


@pytest.mark.parametrize(
    ("really_on", "precision", "ok"),
    [("cpu", None, False), (TARGET, None, True), (TARGET, "highest", False)],
)
def test_only_a_device_that_rounds_operands_may(monkeypatch, really_on, precision, ok):
    """PJRT is replaced by one bf16 pass, which is what a TPU does by default."""
    x, w = arguments()

    def one_pass(program, *xs):
        return [
            x.astype(BF16).astype("f") @ w.astype(BF16).astype("f")
            for _ in program.signature.outputs
        ]

    run = Program.run
    monkeypatch.setattr(Program, "run", lambda p, *xs: one_pass(p) if p.source else run(p, *xs))
    monkeypatch.setattr(device, "target_for_device", lambda _: get_target(really_on))
    verdict = systile.check(lambda x, w: jnp.dot(x, w, precision=precision), x, w, target=TARGET)
    assert verdict.ok == ok, verdict


def test_what_xla_does_without_tiling_too_is_only_noted():
    verdict = systile.check(
        lambda x: lax.reduce(x, 10, lax.add, [0]), np.ones(128, np.int32), target="cpu"
    )
    assert verdict.ok
    assert "does the same without tiling" in str(verdict)


GUARDED = """
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %guard = stablehlo.constant dense<true> : tensor<i1>
  %y = "stablehlo.if"(%guard) ({
    stablehlo.return %x : tensor<3xf32>
  }, {
    %dense = stablehlo.DENSE %x, %x : tensor<3xf32>
    stablehlo.return %dense : tensor<3xf32>
  }) {systile.guard} : (tensor<i1>) -> tensor<3xf32>
  return %y : tensor<3xf32>
}"""


@pytest.mark.parametrize(("dense", "ok"), [("maximum", True), ("add", False)])
def test_both_branches_of_a_guard_are_checked(dense, ok):
    source = systile.capture(lambda x: x, normal(3))
    module = systile.load(GUARDED.replace("DENSE", dense)).module
    verdict = systile.check(Program(module, target=get_target(TARGET), source=source), normal(3))
    assert verdict.legs[2].ok == ok
    assert "with no tile skipped" in str(verdict.legs[2])


def test_tiled_text_has_no_original():
    tiled = tiled_model()
    verdict = systile.check(tiled.as_text(), *arguments())
    assert statuses(verdict) == ["passed", "passed", "skipped", "passed"]
    broken = next(faults.mutants(tiled)).program.as_text()
    assert statuses(systile.check(broken, *arguments()))[:2] == ["failed", "failed"]


def test_bad_arguments_and_targets_are_refused():
    with pytest.raises(systile.SystileError, match="already tiled for tpu-v5e, not for gpu"):
        systile.check(tiled_model(), target="gpu")
    with pytest.raises(systile.SystileError, match=r"argument 0 is f32\[5,9\]"):
        systile.check(tiled_model(), *arguments(n=9))


def test_arguments_that_hide_everything_get_a_note():
    assert "can hide a fault" in str(systile.check(jnp.log, -np.ones(3, np.float32), target=TARGET))


def test_the_command_exits_0_or_1_and_writes_strict_json(tmp_path, capsys):
    right, wrong = tmp_path / "right.mlir", tmp_path / "wrong.mlir"
    right.write_text(systile.capture(model, *arguments()).as_text())
    wrong.write_text(next(faults.mutants(tiled_model())).program.as_text(locations=True))
    assert main(["check", str(right), "--target", TARGET]) == 0
    assert capsys.readouterr().out.startswith("OK: the program tiled for tpu-v5e agrees")
    assert main(["check", str(wrong), "--json"]) == 1
    document = json.loads(capsys.readouterr().out)
    assert (document["version"], document["ok"]) == (1, False)
    divergence = document["legs"][1]["divergence"]
    assert divergence["where"]["line"] == MAX_LINE and "nan" in divergence["values"].values()


def test_a_dynamic_running_product_may_overflow_in_another_order():
    def running(x):
        (n,) = x.shape
        return lax.reduce_window(x, np.float32(1), lax.mul, (n,), (1,), [(n - 1, 0)])

    program = systile.capture(running, jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), "f4"))
    x = np.float32([0.5, np.finfo(np.float32).max, 1.5])
    assert "dynamic_reduce_window" in program.as_text()
    # The interpreter takes a window of over 128 elements by pairs, and a shorter one in order.
    assert systile.check(program, x, target=systile.Target("wide", (2, 130))).ok
