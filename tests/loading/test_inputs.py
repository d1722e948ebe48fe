import jax
import jax.numpy as jnp
import numpy as np
import pytest

import systile
from systile.frontend.capture import as_program
from systile.loading.inputs import random_arguments, random_arrays, with_values
from systile_dialect import dtypes
from systile_dialect.errors import InputError
from systile_dialect.signature import TensorSpec


def dynamic(*shapes, constraints=()):
    scope = jax.export.SymbolicScope(constraints)
    shapes = [jax.export.symbolic_shape(shape, scope=scope) for shape in shapes]
    specs = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    return as_program(lambda *xs: [x.sum() for x in xs], specs)


def test_floats_are_normal_and_integers_are_bits():
    shape = (3, 1 << 19)
    floats, integers = random_arrays(
        [TensorSpec(np.dtype("f4"), shape), TensorSpec(np.dtype("i8"), shape)]
    )
    assert floats.std() == pytest.approx(0.05, rel=0.01)
    assert abs(np.corrcoef(floats)[np.triu_indices(3, 1)]).max() < 0.01
    assert np.unique(integers).tolist() == [0, 1]


def test_the_seed_decides_the_values():
    specs = [TensorSpec(np.dtype("f4"), (100,))] * 2
    first, again, other = (random_arrays(specs, seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert not np.array_equal(*first)


@pytest.mark.parametrize("shape", [(), (0, 2), (50,)])
def test_every_element_type_can_be_filled(shape):
    arrays = random_arrays([TensorSpec(dtype, shape) for dtype in dtypes.ALL])
    assert [(x.shape, x.dtype) for x in arrays] == [(shape, dtype) for dtype in dtypes.ALL]
    assert all(np.isfinite(x.astype(np.complex128)).all() for x in arrays)


def test_arguments_beyond_memory_are_refused():
    program = systile.load("func.func @main(%x: tensor<10000000x10000000xf32>) { return }")
    with pytest.raises(InputError, match="the limit is this machine's memory"):
        random_arguments(program)


@pytest.mark.parametrize(
    ("shapes", "constraints", "sizes", "expected"),
    [
        (["b, n"], [], {}, [(3, 45)]),
        (["b, n", "2 * n"], [], {"n": 8}, [(3, 8), (16,)]),
        (["n"], ["n <= 16"], {}, [(16,)]),
        (["n"], ["n >= 4000"], {}, [(4000,)]),
        (["n"], ["mod(n, 8) == 0"], {}, [(80,)]),
        (["m", "n"], ["n >= m + 100"], {"m": 500}, [(500,), (600,)]),
    ],
)
def test_default_sizes_meet_the_constraints(shapes, constraints, sizes, expected):
    program, _ = dynamic(*shapes, constraints=constraints)
    assert [x.shape for x in random_arguments(program, sizes=sizes)] == expected


def test_an_unknown_size_is_refused():
    with pytest.raises(InputError, match="no size called t; its sizes are b, n"):
        random_arguments(dynamic("b, n")[0], sizes={"t": 1})


def test_only_mere_shapes_get_random_values():
    x = np.ones(3, np.float32)
    program, flat = as_program(jnp.add, [x, jax.ShapeDtypeStruct((3,), jnp.float32)])
    given, random = with_values(program, flat)
    assert given is x
    assert random.shape == (3,) and random.all()
    assert [x.shape for x in with_values(*dynamic("n, 2"))] == [(77, 2)]
