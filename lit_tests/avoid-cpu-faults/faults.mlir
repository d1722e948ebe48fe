// RUN: systile-opt %s --systile-tile --systile-avoid-cpu-faults | filecheck %s

// 3300 real elements, but padding makes it 5120.
// CHECK-LABEL: func.func @made_large
// CHECK:         stablehlo.compare NE
// CHECK:         stablehlo.select
func.func @made_large(%x: tensor<33x100xf32>, %init: tensor<f32>) -> tensor<33xf32> {
  %m = stablehlo.reduce(%x init: %init) applies stablehlo.maximum across dimensions = [1]
      : (tensor<33x100xf32>, tensor<f32>) -> tensor<33xf32>
  return %m : tensor<33xf32>
}

// CHECK-LABEL: func.func @stays_small
// CHECK:         applies stablehlo.maximum
func.func @stays_small(%x: tensor<3x100xf32>, %init: tensor<f32>) -> tensor<3xf32> {
  %m = stablehlo.reduce(%x init: %init) applies stablehlo.maximum across dimensions = [1]
      : (tensor<3x100xf32>, tensor<f32>) -> tensor<3xf32>
  return %m : tensor<3xf32>
}

// CHECK-LABEL: func.func @divisor
// CHECK:         %[[ONES:.*]] = "systile.mask"({{.*}}fill = 1 : i32
// CHECK:         stablehlo.remainder %{{.*}}, %[[ONES]]
func.func @divisor(%x: tensor<3xi32>) -> tensor<3xi32> {
  %c = stablehlo.constant dense<[2, 3, 5]> : tensor<3xi32>
  %r = stablehlo.remainder %x, %c : tensor<3xi32>
  return %r : tensor<3xi32>
}
