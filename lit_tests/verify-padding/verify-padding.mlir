// RUN: systile-opt %s --split-input-file --verify-diagnostics --systile-verify-padding=explain

!x = tensor<4xf32, #systile.lattice<[3]>>
func.func @missing_mask(%x: !x) -> tensor<f32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  // expected-error-re @+1 {{'stablehlo.reduce' op needs operand 0 {{.*}} but its padding is unknown (P1)}}
  %y = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]
      : (!x, tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

!x = tensor<4xf32, #systile.lattice<[3]>>
func.func @wrong_fill(%x: !x) -> tensor<f32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %m = "systile.mask"(%x) {axes = array<i64: 0>, fill = 1.0 : f32} : (!x) -> !x
  // expected-error-re @+1 {{but its padding is 1{{.*}} (P1)}}
  %y = stablehlo.reduce(%m init: %zero) applies stablehlo.add across dimensions = [0]
      : (!x, tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// The zeros hold on the first trip only.
!x = tensor<4xf32, #systile.lattice<[3]>>
func.func @dirtied_in_a_loop(%x: !x, %more: tensor<i1>) -> tensor<f32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %m = "systile.mask"(%x) {axes = array<i64: 0>, fill = 0.0 : f32} : (!x) -> !x
  %last = stablehlo.while(%h = %m) : !x
  cond {
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.exponential %h : !x
    stablehlo.return %next : !x
  }
  // expected-error @+1 {{(P1)}}
  %y = stablehlo.reduce(%last init: %zero) applies stablehlo.add across dimensions = [0]
      : (!x, tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

!x = tensor<4xf32, #systile.lattice<[3]>>
func.func @masked_in_one_branch(%x: !x, %which: tensor<i1>) -> tensor<f32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %either = "stablehlo.if"(%which) ({
    %m = "systile.mask"(%x) {axes = array<i64: 0>, fill = 0.0 : f32} : (!x) -> !x
    stablehlo.return %m : !x
  }, {
    stablehlo.return %x : !x
  }) : (tensor<i1>) -> !x
  // expected-error @+1 {{(P1)}}
  %y = stablehlo.reduce(%either init: %zero) applies stablehlo.add across dimensions = [0]
      : (!x, tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

!x = tensor<4xf32, #systile.lattice<[3]>>
func.func @explains_a_mask(%x: !x) -> tensor<f32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  // expected-remark @+1 {{mask: 'stablehlo.reduce' needs operand 0}}
  %m = "systile.mask"(%x) {axes = array<i64: 0>, fill = 0.0 : f32} : (!x) -> !x
  %y = stablehlo.reduce(%m init: %zero) applies stablehlo.add across dimensions = [0]
      : (!x, tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

!x = tensor<4xf32, #systile.lattice<[3]>>
func.func @explains_no_mask(%x: !x) -> tensor<f32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %m = "systile.mask"(%x) {axes = array<i64: 0>, fill = 0.0 : f32} : (!x) -> !x
  %a = stablehlo.abs %m : !x
  // expected-remark @+1 {{no mask: 'stablehlo.reduce' already gets operand 0}}
  %y = stablehlo.reduce(%a init: %zero) applies stablehlo.add across dimensions = [0]
      : (!x, tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

!x = tensor<4xf32, #systile.lattice<[3]>>
func.func @no_contract(%x: !x) {
  // expected-error @+1 {{has no padding contract, so it cannot work on lattices}}
  stablehlo.custom_call @opaque(%x) : (!x) -> ()
  return
}

// -----

func.func @slice_past_the_extent(%x: tensor<8xf32, #systile.lattice<[n]>>) attributes {systile.bucket = {n = 8}} {
  // expected-error @+1 {{takes 4 elements along an axis that has n real ones (P2)}}
  %y = stablehlo.slice %x [0:4] : (tensor<8xf32, #systile.lattice<[n]>>) -> tensor<4xf32, #systile.lattice<[4]>>
  return
}
