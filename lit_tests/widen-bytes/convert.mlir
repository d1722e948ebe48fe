// RUN: systile-opt %s --systile-tile --systile-widen-bytes | filecheck %s

// CHECK-LABEL: func.func @beside_a_large_maximum
// CHECK:         %[[WHOLE:.*]] = stablehlo.convert {{.*}}xi32
// CHECK:         %[[IN_RANGE:.*]] = stablehlo.clamp %{{.*}}, %[[WHOLE]]
// CHECK:         stablehlo.convert %[[IN_RANGE]]
func.func @beside_a_large_maximum(%x: tensor<33x100xf32>, %init: tensor<f32>) -> tensor<33xi8> {
  %m = stablehlo.reduce(%x init: %init) applies stablehlo.maximum across dimensions = [1]
      : (tensor<33x100xf32>, tensor<f32>) -> tensor<33xf32>
  %y = stablehlo.convert %m : (tensor<33xf32>) -> tensor<33xi8>
  return %y : tensor<33xi8>
}

// CHECK-LABEL: func.func @with_no_reduction
// CHECK-NOT:     xi32
func.func @with_no_reduction(%x: tensor<33x100xf32>) -> tensor<33x100xi8> {
  %y = stablehlo.convert %x : (tensor<33x100xf32>) -> tensor<33x100xi8>
  return %y : tensor<33x100xi8>
}
