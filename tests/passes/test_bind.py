"""A symbol that is bound inside a loop: each row of a matrix is summed up to its own length."""

import numpy as np
import pytest

import systile

ROW_SUMS = """
func.func @main(%rows: tensor<4x6xf32>, %lengths: tensor<4xi32>) -> tensor<4xf32>
    attributes {systile.bucket = {m = 6}} {
  %c0 = stablehlo.constant dense<0> : tensor<i32>
  %c1 = stablehlo.constant dense<1> : tensor<i32>
  %c4 = stablehlo.constant dense<4> : tensor<i32>
  %blank = stablehlo.constant dense<0.0> : tensor<4xf32>
  %done:2 = stablehlo.while(%i = %c0, %sums = %blank) : tensor<i32>, tensor<4xf32>
  cond {
    %more = stablehlo.compare LT, %i, %c4 : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.dynamic_slice %lengths, %i, sizes = [1]
        : (tensor<4xi32>, tensor<i32>) -> tensor<1xi32>
    %length = stablehlo.reshape %one : (tensor<1xi32>) -> tensor<i32>
    %m = "systile.bind"(%length) {symbol = "m"} : (tensor<i32>) -> tensor<i32>
    %row = stablehlo.dynamic_slice %rows, %i, %c0, sizes = [1, 6]
        : (tensor<4x6xf32>, tensor<i32>, tensor<i32>) -> tensor<1x6xf32>
    %start = stablehlo.constant dense<0> : tensor<2xi32>
    %step = stablehlo.constant dense<1> : tensor<2xi32>
    %stop = "systile.extent"() {values = "[1, m]"} : () -> tensor<2xi32>
    %real = stablehlo.real_dynamic_slice %row, %start, %stop, %step
        : (tensor<1x6xf32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x?xf32>
    %powers = stablehlo.exponential %real : tensor<1x?xf32>
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %sum = stablehlo.reduce(%powers init: %zero) applies stablehlo.add across dimensions = [1]
        : (tensor<1x?xf32>, tensor<f32>) -> tensor<1xf32>
    %updated = stablehlo.dynamic_update_slice %sums, %sum, %i
        : (tensor<4xf32>, tensor<1xf32>, tensor<i32>) -> tensor<4xf32>
    %next = stablehlo.add %i, %c1 : tensor<i32>
    stablehlo.return %next, %updated : tensor<i32>, tensor<4xf32>
  }
  return %done#1 : tensor<4xf32>
}
"""


@pytest.mark.parametrize("target", [None, "tpu-v5e"])
def test_each_trip_binds_its_own_size(target):
    rows, lengths = np.zeros((4, 6), np.float32), np.int32([2, 0, 9, -1])
    rows[0, 2:] = rows[1] = rows[3] = np.nan
    program = systile.load(ROW_SUMS)
    tiled = program.tile(target)
    stages = program, tiled, systile.load(tiled.as_text()), tiled.lower()
    for call in (method for each in stages for method in (each.run, each.interpret)):
        np.testing.assert_array_equal(call(rows, lengths)[0], [2, 0, 6, 0])
    rows = np.random.default_rng(0).standard_normal(rows.shape, np.float32)
    assert systile.check(program, rows, lengths, target=target).ok
