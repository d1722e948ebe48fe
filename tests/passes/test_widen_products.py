import jax
import jax.numpy as jnp
import numpy as np
import pytest

import systile
from systile_passes.backends.cpu import widen_products


def operands(rows, dtype):
    random = np.random.default_rng(0)
    return [random.integers(-128, 128, shape).astype(dtype) for shape in ((rows, 300), (300, 260))]


def product_types(f, *arrays, platform="cpu"):
    text = systile.jit(f).trace(*arrays).lower(lowering_platforms=(platform,)).as_text()
    (line,) = (line for line in text.splitlines() if "dot_general" in line)
    return [part.partition(">")[0].rpartition("x")[2] for part in line.split("tensor<")[1:]]


@pytest.mark.parametrize(
    "f",
    [
        lambda x, w: x.astype("i4") @ w.astype("i4"),
        lambda x, w: jnp.dot(x, w, preferred_element_type="f"),
    ],
)
def test_int8_is_summed_in_int32_with_the_same_result(f):
    arrays = operands(9, "i1")
    assert product_types(f, *arrays) == ["i8", "i8", "i32"]
    np.testing.assert_array_equal(systile.jit(f)(*arrays), jax.jit(f)(*arrays), strict=True)


def test_one_row_other_platforms_and_a_wrapping_sum_are_left_alone():
    def f(x, w):
        return jnp.dot(x, w, preferred_element_type="f")

    assert product_types(f, *operands(1, "i1")) == ["i8", "i8", "f32"]
    assert product_types(f, *operands(9, "i1"), platform="tpu") == ["i8", "i8", "f32"]
    assert product_types(lambda x, w: x @ w, *operands(9, "i1")) == ["i8"] * 3


@pytest.mark.parametrize(
    ("is_native", "rows", "types"),
    [(True, 8, "bf16 bf16 f32"), (False, 8, "bf16 bf16 bf16"), (False, 256, "f32 f32 f32")],
)
def test_bf16_takes_the_form_that_suits_the_processor(monkeypatch, is_native, rows, types):
    monkeypatch.setattr(widen_products, "_multiplies_bf16", lambda: is_native)
    monkeypatch.setattr(widen_products, "_widens_bf16_operands", lambda: True)
    arrays = operands(rows, jnp.bfloat16)

    def f(x, w):
        return x @ w

    assert product_types(f, *arrays) == types.split()
    np.testing.assert_array_equal(systile.jit(f)(*arrays), jax.jit(f)(*arrays), strict=True)
