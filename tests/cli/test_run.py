import json
import sys
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest

from systile.cli.main import main

MODEL = """\
import jax
import jax.numpy as jnp

print("loading the model")


def layer(x, w):
    return jnp.tanh(x @ w)


def mean(x):
    return x.mean(axis=0)


with_weights = (lambda tree, x: x * tree["scale"], {"scale": 3.0}, jnp.ones(2))
lowered = jax.jit(mean).lower(jnp.ones((4, 2)))

if __name__ == "__main__":
    raise SystemExit("not to be run")
"""
DIFFERENCE = """\
func.func @difference(%x: tensor<2xf32>, %y: tensor<2xf32>) -> tensor<2xf32> {
  %z = stablehlo.subtract %x, %y : tensor<2xf32>
  return %z : tensor<2xf32>
}
"""
X, Y = np.float32([5, 7]), np.float32([1, 2])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("model.py").write_text(MODEL)
    Path("difference.mlir").write_text(DIFFERENCE)
    np.save("x.npy", X)
    np.save("y.npy", Y.astype(">f4"))


@pytest.fixture
def outputs(capsys):
    def run(*arguments):
        assert main(["run", *arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out)["outputs"]

    return run


@pytest.mark.parametrize(
    "inputs",
    [
        ["x.npy", "y.npy"],
        ["x.npy", "--target", "gpu", "y.npy"],
        ["--arg", "x.npy", "--arg", "y.npy"],
        ["saved_in_order.npz"],
        ["numbered.npz"],
    ],
)
def test_inputs_come_from_files(outputs, inputs):
    np.savez("saved_in_order.npz", minuend=X, deducted=Y)
    np.savez_compressed("numbered.npz", arg1=Y, arg0=X)
    assert outputs("difference.mlir", *inputs)[0]["values"] == [4, 5]


def test_an_archive_is_matched_to_a_functions_parameters(outputs):
    w = np.float32([[0.1], [-0.2]])
    np.savez("named.npz", w=w, x=X)
    assert outputs("model.py:layer", "named.npz")[0]["values"] == pytest.approx(np.tanh(X @ w))


@pytest.mark.parametrize(
    "header",
    ["x, y, scale=1", "x, scale=1, y=None", "x, *, scale=1, y", "minuend, y, scale=1", "x, /, y"],
)
def test_a_name_finds_its_parameter_wherever_that_is(outputs, header):
    Path("named.py").write_text(
        f"scale = 1\ndef f({header}): return {header.split(',')[0]} - y * scale"
    )
    np.savez("named.npz", y=Y, x=X)
    assert outputs("named.py:f", "named.npz")[0]["values"] == [4, 5]


def test_an_archive_is_matched_to_the_names_in_a_modules_locations(outputs):
    Path("named.mlir").write_text(jax.jit(lambda x, y: x - y).lower(X, Y).as_text(debug_info=True))
    np.savez("y.npz", y=Y)
    assert outputs("named.mlir", "y.npz", "x.npy")[0]["values"] == [4, 5]


def test_a_file_can_be_part_of_a_package(outputs):
    Path("zoo/nets").mkdir(parents=True)
    Path("zoo/__init__.py").write_text("ONE = 1")
    Path("zoo/nets/__init__.py").write_text("from .net import f")
    Path("zoo/nets/net.py").write_text("import zoo\nfrom .. import ONE\nf = lambda x: x + ONE")
    assert outputs("zoo/nets/net.py:f", "x.npy")[0]["values"] == [6, 8]


def test_bfloat16_survives_numpys_files(outputs):
    Path("half.mlir").write_text(DIFFERENCE.replace("f32", "bf16"))
    np.savez("half.npz", *np.array([X, Y], ml_dtypes.bfloat16))
    assert outputs("half.mlir", "half.npz")[0]["values"] == [4, 5]


def test_random_inputs_follow_the_seed(outputs):
    first, again, other = (outputs("difference.mlir", "--seed", seed) for seed in "112")
    assert first == again != other


def test_a_function_takes_its_shapes_from_specs(outputs):
    (result,) = outputs("model.py:layer", "--arg", "f64[3,5]", "--arg", "float64[5, 2]")
    assert (result["dtype"], result["shape"]) == ("f64", [3, 2])


def test_symbolic_specs_take_their_sizes_from_the_flag(outputs):
    arguments = "--arg", "f32[2*n,k]", "--arg", "f32[k,2]", "--size", "n=9"
    assert outputs("model.py:layer", *arguments)[0]["shape"] == [18, 2]


def test_a_python_file_can_hold_the_arguments_or_a_lowering(outputs):
    assert outputs("model.py:with_weights")[0]["values"] == [3, 3]
    assert outputs("model.py:lowered")[0]["shape"] == [2]


def test_results_are_printed_and_saved(capsys):
    assert main(["run", "difference.mlir", "x.npy", "y.npy", "-o", "out.npz"]) == 0
    assert capsys.readouterr() == ("result 0: f32[2]\n[4. 5.]\n", "")
    np.testing.assert_array_equal(np.load("out.npz")["arr_0"], [4, 5])


def test_json_stays_strict_with_nan(capsys):
    np.save("nan.npy", np.float32([np.nan, np.inf]))
    main(["run", "difference.mlir", "nan.npy", "y.npy", "--json"])
    document = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert document["outputs"][0]["values"] == ["NaN", "Infinity"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.mlir"], "cannot read missing.mlir: No such file"),
        (["x.npy"], "it is a NumPy array"),
        (["difference.mlir", "--target", "tpu-v99"], "tpu-v99"),
        (["difference.mlir", "x.npy"], "difference.mlir:1:1: error: the program takes 2 arguments"),
        (["difference.mlir", "x.npy", "wide.npy"], "argument 1 is f64[2], but the program takes"),
        (["difference.mlir", "--arg", "f32[2]", "--arg", "f32[3]"], "argument 1 is f32[3]"),
        (["difference.mlir", "--arg", "f33[2]"], "unknown element type 'f33'"),
        (["difference.mlir", "x.npy", "--arg", "f32[2]"], "give each with --arg"),
        (["difference.mlir", "objects.npy"], "systile never unpickles"),
        (["difference.mlir", "empty.npz"], "it holds no arrays"),
        (["difference.mlir", "cut.npy"], "cannot read cut.npy"),
        (["difference.mlir", "model.py"], "not a .npy or .npz file"),
        (["difference.mlir", "--size", "n=3"], "no size called n"),
        (["difference.mlir", "-o", "nowhere/out.npy"], "cannot write nowhere/out.npy"),
        (["difference.mlir", "x.npy", "y.npy", "-o", "x.npy"], "already an input"),
        (["difference.mlir", "-o", "out.txt"], "a .npz file holds any number"),
        (["vast.mlir"], "vast.mlir:2:6: error: tensor<1000000x1000000xf32> would take 3,725.3 GiB"),
        (["model.py"], "name a function, as in model.py:function; it defines layer, mean"),
        (["model.py:lair"], "model.py has no 'lair'"),
        (["model.py:layer"], "takes (x, w), but 0 arguments were given"),
        (["model.py:layer", "--arg=f32[3]", "--arg=f32[4]"], "model.py:8:21: error: TypeError"),
        (["broken.py:f"], "broken.py:1:7: error: SyntaxError"),
    ],
)
def test_bad_input_is_status_2_with_its_cause(arguments, message, capsys):
    np.savez("empty.npz")
    np.save("wide.npy", Y.astype(np.float64))
    np.save("objects.npy", np.array([{}, {}]))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    Path("broken.py").write_text("def f(:")
    Path("vast.mlir").write_text(
        "func.func @f() {\n%x = stablehlo.iota dim = 0 : tensor<1000000x1000000xf32>\nreturn }"
    )
    assert main(["run", *arguments]) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert message in err


@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.parametrize(
    "groups", ["dense<[[0, 1]]> : tensor<1x2xi64>", "dense<> : tensor<0x0xi64>"]
)
def test_a_sum_over_replicas_is_refused(command, groups, capsys):
    Path("replicas.mlir").write_text(f"""module attributes {{mhlo.num_replicas = 2 : i32}} {{
      func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{
        %y = "stablehlo.cross-replica-sum"(%x) {{replica_groups = {groups}}}
            : (tensor<2xf32>) -> tensor<2xf32>
        return %y : tensor<2xf32> }} }}""")
    assert main([command, "replicas.mlir"]) == 2
    assert "spans several devices" in capsys.readouterr().err


def unary(op, type_="tensor<2xf32>", result="tensor<2xf32>", before=""):
    text = (
        f"{before}func.func @main(%x: {type_}) -> {result} {{ %y = {op}\n return %y : {result} }}"
    )
    Path("unary.mlir").write_text(text)
    return "unary.mlir"


@pytest.mark.parametrize(("name", "dtype"), [("f8E5M2", "float8_e5m2"), ("i4", "int4")])
def test_narrow_types_go_through_files(name, dtype):
    type_, x = f"tensor<2x{name}>", np.array([3, -2]).astype(getattr(ml_dtypes, dtype))
    negate = unary(f"stablehlo.negate %x : {type_}", type_, type_)
    np.savez("x.npz", x)
    assert main(["run", negate, "x.npz", "-o", "y.npy"]) == 0
    np.testing.assert_array_equal(np.load("y.npy").view(x.dtype), -x)
    np.save("x.npy", x)
    assert main(["run", negate, "x.npy", "-o", "y.npy"]) == 0
    assert main(["run", negate, "y.npy", "-o", "z.npy"]) == 0
    np.testing.assert_array_equal(np.load("z.npy").view(x.dtype), x)


def test_a_modules_text_cannot_steer_the_terminal(capsys):
    call = 'stablehlo.custom_call @f(%x) : (tensor<2xf32>) -> tensor<2xf32> loc("a\\1B[2J.py":1:1)'
    assert main(["check", unary(call)]) == 2
    assert capsys.readouterr().err.startswith("a?[2J.py:1:1: error")


def test_input_just_within_the_limits_works(capsys):
    aliases = "".join(f'#l{i + 1} = loc("n"(#l{i}))\n' for i in range(1990))
    negate = "stablehlo.negate %x : tensor<2xf32> loc(#l1990)"
    assert main(["report", unary(negate, before=f'#l0 = loc("a":1:1)\n{aliases}')]) == 0
    deep = f"tensor<{'1x' * 63}2xf32>"
    assert main(["check", unary(f"stablehlo.exponential %x : {deep}", deep, deep)]) == 0
    assert main(["run", "model.py:mean", "--arg", f"f32[{'1,' * 64}1]"]) == 2
    assert "65 dimensions, but the limit is 64" in capsys.readouterr().err


def test_an_argument_that_is_a_size_gets_that_size(capsys):
    row = "tensor<?xf32, #systile.extents<[n]>>"
    Path("count.mlir").write_text(
        f'func.func @main(%n: tensor<i32> {{systile.symbol = "n"}}, %x: {row}) -> tensor<i32> {{\n'
        "  %twice = stablehlo.add %n, %n : tensor<i32>\n"
        "  return %twice : tensor<i32>\n"
        "}\n"
    )
    for inputs in ([], ["--arg", "s32[]", "--arg", "f32[5]"]):
        assert main(["report", "count.mlir", *inputs, "--size", "n=5", "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["sizes"] == {"n": 5}
        assert main(["run", "count.mlir", *inputs, "--size", "n=5", "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["outputs"][0]["values"] == 10
