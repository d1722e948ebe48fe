// RUN: systile-opt %s --systile-compile=target=none | filecheck %s

// The sum of the first %n elements. The mask reads the bound size, and the signature stays.
// CHECK-LABEL: func.func @main(%arg0: tensor<8xf32>, %arg1: tensor<i32>) -> tensor<f32>
// CHECK:         %[[M:.*]] = stablehlo.clamp %{{.*}}, %arg1
// CHECK:         stablehlo.broadcast_in_dim %[[M]]
// CHECK:         stablehlo.select
func.func @main(%x: tensor<8xf32>, %n: tensor<i32>) -> tensor<f32> attributes {systile.bucket = {m = 8}} {
  %m = "systile.bind"(%n) {symbol = "m"} : (tensor<i32>) -> tensor<i32>
  %start = stablehlo.constant dense<0> : tensor<1xi32>
  %step = stablehlo.constant dense<1> : tensor<1xi32>
  %stop = stablehlo.reshape %m : (tensor<i32>) -> tensor<1xi32>
  %first = stablehlo.real_dynamic_slice %x, %start, %stop, %step
      : (tensor<8xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%first init: %zero) applies stablehlo.add across dimensions = [0]
      : (tensor<?xf32>, tensor<f32>) -> tensor<f32>
  return %sum : tensor<f32>
}
