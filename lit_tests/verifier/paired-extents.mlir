// StableHLO's own verifiers ignore encodings.
// RUN: systile-opt %s --split-input-file --verify-diagnostics

!a = tensor<4xf32, #systile.lattice<[3]>>
!b = tensor<4xf32, #systile.lattice<[2]>>
func.func @elementwise(%a: !a, %b: !b) {
  // expected-error @+1 {{pairs the extents [2] with [3] (E1)}}
  %y = stablehlo.add %a, %b : (!a, !b) -> !a
  return
}

// -----

!a = tensor<4x4xf32, #systile.lattice<[2, 3]>>
!b = tensor<4x4xf32, #systile.lattice<[3, 3]>>
func.func @transpose(%a: !a) {
  // expected-error @+1 {{pairs the extents [3, 2] with [3, 3] (E1)}}
  %y = stablehlo.transpose %a, dims = [1, 0] : (!a) -> !b
  return
}

// -----

!a = tensor<4xf32, #systile.lattice<[3]>>
!b = tensor<4x4xf32, #systile.lattice<[3, 2]>>
func.func @broadcast(%a: !a) {
  // expected-error @+1 {{pairs the extents [3] with [2] (E1)}}
  %y = stablehlo.broadcast_in_dim %a, dims = [1] : (!a) -> !b
  return
}

// -----

!a = tensor<4x4xf32, #systile.lattice<[2, 3]>>
!b = tensor<4x4xf32, #systile.lattice<[2, 2]>>
func.func @contraction(%a: !a, %b: !b) {
  // expected-error @+1 {{pairs the extents [3] with [2] (E1)}}
  %y = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (!a, !b) -> !b
  return
}

// -----

!a = tensor<4x4xf32, #systile.lattice<[2, 3]>>
!b = tensor<4xf32, #systile.lattice<[3]>>
func.func @reduce(%a: !a, %zero: tensor<f32>) {
  // expected-error @+1 {{pairs the extents [2] with [3] (E1)}}
  %y = stablehlo.reduce(%a init: %zero) applies stablehlo.add across dimensions = [1]
      : (!a, tensor<f32>) -> !b
  return
}

// -----

!a = tensor<4xf32, #systile.lattice<[3]>>
!b = tensor<4xf32, #systile.lattice<[2]>>
func.func @branches(%a: !a, %b: !b, %which: tensor<i1>) {
  // expected-error @+1 {{pairs the extents [2] with [3] (E1)}}
  %y = "stablehlo.if"(%which) ({ stablehlo.return %a : !a }, { stablehlo.return %b : !b })
      : (tensor<i1>) -> !a
  return
}

// -----

// A symbol is not its bucket, or padding would become data.
func.func @symbol_and_number(%x: tensor<8xf32, #systile.lattice<[n]>>) attributes {systile.bucket = {n = 8}} {
  // expected-error @+1 {{pairs the extents [n] with [8] (E1)}}
  %y = stablehlo.negate %x : (tensor<8xf32, #systile.lattice<[n]>>) -> tensor<8xf32, #systile.lattice<[8]>>
  return
}

// -----

func.func @two_symbols(%x: tensor<8xf32, #systile.lattice<[n]>>, %y: tensor<8xf32, #systile.lattice<[m]>>)
    attributes {systile.bucket = {m = 8, n = 8}} {
  // expected-error @+1 {{pairs the extents [m] with [n] (E1)}}
  %z = stablehlo.add %x, %y : (tensor<8xf32, #systile.lattice<[n]>>, tensor<8xf32, #systile.lattice<[m]>>)
      -> tensor<8xf32, #systile.lattice<[n]>>
  return
}

// -----

// The host checks the requirements before each call, so they prove the two equal.
func.func @required_equal(%x: tensor<8xf32, #systile.lattice<[n]>>, %y: tensor<8xf32, #systile.lattice<[m]>>)
    attributes {systile.bucket = {m = 8, n = 8}, systile.requires = [
      {extents = "[n - m]", message = "too short"}, {extents = "[m - n]", message = "too long"}]} {
  %z = stablehlo.add %x, %y : (tensor<8xf32, #systile.lattice<[n]>>, tensor<8xf32, #systile.lattice<[m]>>)
      -> tensor<8xf32, #systile.lattice<[n]>>
  return
}

// -----

func.func @concatenate(%x: tensor<2xf32>, %y: tensor<8xf32, #systile.lattice<[n]>>) attributes {systile.bucket = {n = 8}} {
  // expected-error @+1 {{pairs the extents [n + 2] with [10] (E1)}}
  %z = stablehlo.concatenate %x, %y, dim = 0 : (tensor<2xf32>, tensor<8xf32, #systile.lattice<[n]>>)
      -> tensor<10xf32, #systile.lattice<[10]>>
  return
}

// -----

// An op is not taken on trust for having the types of an earlier one.
!a = tensor<4x4xf32, #systile.lattice<[2, 3]>>
func.func @same_types(%a: !a) {
  %x = stablehlo.transpose %a, dims = [0, 1] : (!a) -> !a
  // expected-error @+1 {{pairs the extents [3, 2] with [2, 3] (E1)}}
  %y = stablehlo.transpose %a, dims = [1, 0] : (!a) -> !a
  return
}
