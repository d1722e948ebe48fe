// RUN: systile-opt %s --systile-widen-products | filecheck %s

// CHECK-LABEL: func.func @many_rows(
// CHECK:         %[[WIDE:.*]] = stablehlo.dot_general %arg0, %arg1{{.*}} -> tensor<8x512xi32>
// CHECK:         stablehlo.convert %[[WIDE]]
func.func @many_rows(%x: tensor<8x512xi8>, %w: tensor<512x512xi8>) -> tensor<8x512xf32> {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<8x512xi8>, tensor<512x512xi8>) -> tensor<8x512xf32>
  return %y : tensor<8x512xf32>
}

// CHECK-LABEL: func.func @one_row(
// CHECK-NOT:     xi32>
func.func @one_row(%x: tensor<1x512xi8>, %w: tensor<512x512xi8>) -> tensor<1x512xf32> {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<1x512xi8>, tensor<512x512xi8>) -> tensor<1x512xf32>
  return %y : tensor<1x512xf32>
}
