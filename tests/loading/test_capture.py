from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import systile
from systile.frontend.capture import as_program
from systile_dialect.builder import argument_attributes
from systile_dialect.constants import read_constant
from systile_dialect.locations import user_line
from systile_dialect.traversal import walk

X = np.arange(6, dtype=np.float32).reshape(2, 3)
WEIGHTS = np.random.default_rng(0).normal(size=(3, 500)).astype(np.float32)


def inputs(program):
    return [str(spec) for spec in program.signature.inputs]


def ops(program, name):
    return [op for op in walk(program.module.operation) if op.name == f"stablehlo.{name}"]


def skips_its_first(unused, x, scale):
    with jax.named_scope("projection"):
        return (x @ WEIGHTS) * scale


ROUTES = {
    "capture": lambda f, *args: systile.capture(f, *args),
    "capture of a jitted function": lambda f, *args: systile.capture(jax.jit(f), *args),
    "Lowered": lambda f, *args: systile.load(jax.jit(f).lower(*args)),
    "Exported": lambda f, *args: systile.load(jax.export.export(jax.jit(f))(*args)),
    "Exported for several platforms": lambda f, *args: systile.load(
        jax.export.export(jax.jit(f), platforms=("tpu", "cpu"))(*args)
    ),
}


@pytest.fixture(params=ROUTES)
def route(request):
    return ROUTES[request.param]


def test_unused_arguments_stay_and_closed_over_arrays_are_constants(route):
    program = route(skips_its_first, np.zeros(5, np.int8), X, 2.0)
    assert program.module.operation.verify()
    assert inputs(program) == ["s8[5]", "f32[2,3]", "f32[]"]
    assert any(np.array_equal(read_constant(op), WEIGHTS) for op in ops(program, "constant"))


def test_python_lines_and_scopes_are_kept(route):
    product = ops(route(skips_its_first, X, X, 2.0), "dot_general")[0]
    assert user_line(product.location)[:2] == (
        __file__,
        skips_its_first.__code__.co_firstlineno + 2,
    )
    assert "projection" in str(product.location)


def test_keys_are_their_integers_whether_used_or_not(route):
    key = jax.random.key(0)
    program = route(lambda unused, key: jax.random.bits(key), jax.random.split(key, 3), key)
    assert inputs(program) == ["u32[3,2]", "u32[2]"]


def test_tokens_of_ordered_effects_are_hidden():
    def talks(x):
        jax.debug.print("{}", x, ordered=True)
        return x @ WEIGHTS

    program = systile.capture(talks, X)
    assert program.module.operation.verify()
    assert inputs(program) == ["f32[2,3]"]
    assert [str(spec) for spec in program.signature.outputs] == ["f32[2,500]"]


def test_symbolic_shapes_keep_their_names():
    shapes = jax.export.symbolic_args_specs((X, X, X), ("b, n", "2 * n, 3", "b * b, n"))
    text = systile.capture(lambda x, y, unused: (x.sum(), y.sum()), *shapes).as_text()
    for shape in ("[b, n]", "[2 * n, 3]", "[b * b, n]"):
        assert f'systile.shape = "{shape}"' in text


def test_arguments_come_back_flat_and_typed_as_they_were_traced():
    args = {"b": X.astype(np.float64), "a": [1, jax.ShapeDtypeStruct((4,), jnp.bfloat16)]}
    program, flat = as_program(lambda tree: tree["b"], [args])
    assert inputs(program) == ["s32[]", "bf16[4]", "f32[2,3]"]
    program.signature.bind(flat)
    assert flat[0] == 1
    assert isinstance(flat[1], jax.ShapeDtypeStruct)


def test_static_arguments_of_a_jitted_function_are_not_inputs():
    repeat = partial(jax.jit, static_argnames="times")(lambda times, x: jnp.tile(x, times))
    program, flat = as_program(repeat, [3, X])
    assert inputs(program) == ["f32[2,3]"]
    assert flat[0] is X


def test_leaves_that_are_not_arrays_are_not_inputs():
    model = eqx.nn.MLP(3, 2, 4, 1, key=jax.random.key(0))
    program, flat = as_program(lambda model, x: model(x), [model, X[0]])
    assert inputs(program) == ["f32[4,3]", "f32[4]", "f32[2,4]", "f32[2]", "f32[3]"]
    assert len(flat) == 5


def test_a_program_is_its_own_program():
    program = systile.capture(jnp.add, X, X)
    same, flat = as_program(program, [{"x": X, "y": X}])
    assert same is program
    assert len(flat) == 2


def test_donation_is_noted_but_never_happens():
    step = jax.jit(lambda x, state: x + state["a"], donate_argnames="state")
    x, state = jnp.ones(3), {"a": jnp.ones(3), "b": jnp.ones(2)}
    program, flat = as_program(step, [x, state])
    marks = argument_attributes(program.main)
    assert ["systile.donated" in each for each in marks] == [False, True, True]
    program.run(*flat)
    systile.load(step.lower(x, state)).run(*flat)
    assert not state["a"].is_deleted()


@pytest.mark.parametrize("ordered", [False, True])
def test_a_program_leaves_out_prints(ordered):
    def talks(x):
        jax.debug.print("{}", x, ordered=ordered)
        return x + 1

    dump = jax.jit(talks).lower(X).as_text()
    for program in systile.capture(talks, X, platform="tpu"), systile.load(dump):
        np.testing.assert_array_equal(program.tile("tpu-v5e").run(X), [X + 1])
    assert systile.check(talks, X, target="tpu-v5e").ok


def test_a_callback_that_returns_values_is_refused_when_it_runs():
    program = systile.capture(lambda x: jax.pure_callback(np.sin, x, x), X)
    for run in program.run, program.interpret:
        with pytest.raises(systile.SystileError, match="python_callback"):
            run(X)


def test_a_mutable_array_must_be_an_argument():
    state = jax.new_ref(jnp.zeros_like(X))
    with pytest.raises(systile.SystileError, match=r"closes over a jax\.Ref"):
        systile.capture(lambda x: x + state[...], X)
    assert systile.check(lambda x, state: x + state[...], X, state, target="tpu-v5e").ok


def test_a_program_runs_while_jit_is_disabled():
    with jax.disable_jit():
        np.testing.assert_array_equal(systile.capture(jnp.negative, X).run(X), [-X])


def test_capture_sees_the_function_as_written_inside_a_hook():
    with systile.hook(target="tpu-v5e"):
        assert not ops(systile.capture(systile.jit(jnp.tanh, target="tpu-v5e"), X), "pad")
