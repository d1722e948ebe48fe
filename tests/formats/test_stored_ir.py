"""IR that a release wrote keeps opening. Add a file for each new version; never rewrite one."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import systile


@pytest.mark.parametrize("n", [1, 5, 16])
def test_version_1(n):
    program = systile.load(Path(__file__).with_name("lattice-1.mlir"))
    x = np.random.default_rng(n).standard_normal((n, 3), np.float32)
    expected = softmax(x, 0).T @ x[::-1], x.mean(0), x.argmax(0), np.concatenate([x, x[1:]])
    for results in (program.run(x), program.interpret(x)):
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-6)
    assert (program.target.name, program.coverage) == ("tpu-v5e", 1)


def test_a_convolution_of_version_1_gains_the_mask_of_its_spatial_padding():
    path = Path(__file__).with_name("lattice-1-convolution.mlir")
    program = systile.load(path)
    assert program.as_text().count("systile.mask") == path.read_text().count("systile.mask") + 1
    x, kernel = np.zeros((1, 5, 8), np.float32), np.ones((2, 8, 1), np.float32)
    np.testing.assert_array_equal(program.run(x, kernel)[0], np.full((1, 4, 1), 16))
    assert systile.load(program.as_text()).as_text() == program.as_text()


def test_a_slice_of_version_1_gains_the_requirement_that_it_is_in_bounds():
    program = systile.load(Path(__file__).with_name("lattice-1-slice.mlir"))
    np.testing.assert_array_equal(program.run(np.arange(5, dtype="f4"))[0], [0, 1, 2])
    with pytest.raises(systile.SystileError, match="takes 3 elements along an axis that has 2"):
        program.run(np.ones(2, np.float32))
