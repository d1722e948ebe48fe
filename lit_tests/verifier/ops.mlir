// RUN: systile-opt %s --split-input-file --verify-diagnostics

func.func @form_unknown_op() {
  // expected-error @+1 {{'systile.fold' op is not one of systile.bind}}
  "systile.fold"() : () -> ()
  return
}

// -----

func.func @form_operands() {
  // expected-error @+1 {{has 0 operands, 1 results and 0 regions, not 1, 1 and 0 (form)}}
  %y = "systile.pack"() : () -> tensor<4xf32, #systile.lattice<[3]>>
  return
}

// -----

!source = f32
!result = tensor<4xf32, #systile.lattice<[3]>>
func.func @form_not_a_tensor(%x: !source) {
  // expected-error @+1 {{works on ranked tensors, not on f32 (form)}}
  %y = "systile.pack"(%x) : (!source) -> !result
  return
}

// -----

!source = tensor<4xf32, #systile.lattice<[3]>>
!result = tensor<4xf32, #systile.lattice<[3]>>
func.func @form_attribute(%x: !source) {
  // expected-error @+1 {{needs the attribute 'axes'}}
  %y = "systile.mask"(%x) {fill = 0.0 : f32} : (!source) -> !result
  return
}

// -----

!source = tensor<4xf32, #systile.lattice<[3]>>
!result = tensor<4xf32, #systile.lattice<[3]>>
func.func @pack_c1_source(%x: !source) {
  // expected-error @+1 {{'systile.pack' op source must be a tensor with no padding}}
  %y = "systile.pack"(%x) : (!source) -> !result
  return
}

// -----

!source = tensor<3xf32>
!result = tensor<3xf32>
func.func @pack_c1_result(%x: !source) {
  // expected-error @+1 {{result must be a lattice, but is tensor<3xf32> (C1)}}
  %y = "systile.pack"(%x) : (!source) -> !result
  return
}

// -----

!source = tensor<3xf32>
!result = tensor<4xi32, #systile.lattice<[3]>>
func.func @pack_c2(%x: !source) {
  // expected-error @+1 {{source holds f32, but result holds i32 (C2)}}
  %y = "systile.pack"(%x) : (!source) -> !result
  return
}

// -----

!source = tensor<3xf32>
!result = tensor<4xf32, #systile.lattice<[2]>>
func.func @pack_c3(%x: !source) {
  // expected-error @+1 {{changes the extents from [3] to [2] (C3)}}
  %y = "systile.pack"(%x) : (!source) -> !result
  return
}

// -----

!source = tensor<3xf32>
!result = tensor<3xf32>
func.func @unpack_c1(%x: !source) {
  // expected-error @+1 {{'systile.unpack' op source must be a lattice, but is tensor<3xf32> (C1)}}
  %y = "systile.unpack"(%x) : (!source) -> !result
  return
}

// -----

!source = tensor<4xf32, #systile.lattice<[3]>>
!result = tensor<3xf16>
func.func @unpack_c2(%x: !source) {
  // expected-error @+1 {{source holds f32, but result holds f16 (C2)}}
  %y = "systile.unpack"(%x) : (!source) -> !result
  return
}

// -----

!source = tensor<4xf32, #systile.lattice<[3]>>
!result = tensor<4xf32>
func.func @unpack_c3(%x: !source) {
  // expected-error @+1 {{changes the extents from [3] to [4] (C3)}}
  %y = "systile.unpack"(%x) : (!source) -> !result
  return
}

// -----

!source = tensor<4xf32, #systile.lattice<[3]>>
!result = tensor<3xf32>
func.func @relayout_c1(%x: !source) {
  // expected-error @+1 {{'systile.relayout' op result must be a lattice, but is tensor<3xf32> (C1)}}
  %y = "systile.relayout"(%x) : (!source) -> !result
  return
}

// -----

!source = tensor<4xf32, #systile.lattice<[3]>>
!result = tensor<8xf64, #systile.lattice<[3]>>
func.func @relayout_c2(%x: !source) {
  // expected-error @+1 {{source holds f32, but result holds f64 (C2)}}
  %y = "systile.relayout"(%x) : (!source) -> !result
  return
}

// -----

!source = tensor<4xf32, #systile.lattice<[3]>>
!result = tensor<8xf32, #systile.lattice<[4]>>
func.func @relayout_c3(%x: !source) {
  // expected-error @+1 {{changes the extents from [3] to [4] (C3)}}
  %y = "systile.relayout"(%x) : (!source) -> !result
  return
}

// -----

!source = tensor<4xf32, #systile.lattice<[3]>>
!result = tensor<8xf32, #systile.lattice<[3]>>
func.func @mask_c1(%x: !source) {
  // expected-error @+1 {{'systile.mask' op must keep one lattice type}}
  %y = "systile.mask"(%x) {axes = array<i64: 0>, fill = 0.0 : f32} : (!source) -> !result
  return
}

// -----

!source = tensor<4xf32, #systile.lattice<[3]>>
!result = tensor<4xf32, #systile.lattice<[3]>>
func.func @mask_c2(%x: !source) {
  // expected-error @+1 {{fill is 0 : i32, but source holds f32 (C2)}}
  %y = "systile.mask"(%x) {axes = array<i64: 0>, fill = 0 : i32} : (!source) -> !result
  return
}

// -----

!source = tensor<4xf32, #systile.lattice<[3]>>
!result = tensor<4xf32, #systile.lattice<[3]>>
func.func @mask_c3_range(%x: !source) {
  // expected-error @+1 {{axes [1] are not distinct and below 1 (C3)}}
  %y = "systile.mask"(%x) {axes = array<i64: 1>, fill = 0.0 : f32} : (!source) -> !result
  return
}

// -----

!source = tensor<4xf32, #systile.lattice<[3]>>
!result = tensor<4xf32, #systile.lattice<[3]>>
func.func @mask_c3_repeated(%x: !source) {
  // expected-error @+1 {{axes [0, 0] are not distinct and below 1 (C3)}}
  %y = "systile.mask"(%x) {axes = array<i64: 0, 0>, fill = 0.0 : f32} : (!source) -> !result
  return
}

// -----

func.func @extent_c1_type() {
  // expected-error @+1 {{must yield plain integers, not tensor<f32> (C1)}}
  %y = "systile.extent"() {values = "[3]"} : () -> tensor<f32>
  return
}

// -----

func.func @extent_c1_count() {
  // expected-error @+1 {{has 2 values, but yields tensor<3xi32> (C1)}}
  %y = "systile.extent"() {values = "[3, 4]"} : () -> tensor<3xi32>
  return
}

// -----

func.func @extent_t4() {
  // expected-error @+1 {{uses the symbol n, which no argument gives (T4)}}
  %y = "systile.extent"() {values = "[n]"} : () -> tensor<i32>
  return
}

// -----

func.func @extent_form() {
  // expected-error @+1 {{is malformed: cannot read the extents}}
  %y = "systile.extent"() {values = "[n / 2]"} : () -> tensor<i32>
  return
}

// -----

func.func @bind_a_float(%n: tensor<f32>) attributes {systile.bucket = {m = 8}} {
  // expected-error @+1 {{works on i32 scalars, not on tensor<f32> (C1)}}
  %m = "systile.bind"(%n) {symbol = "m"} : (tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @bind_without_a_bucket(%n: tensor<i32>) {
  // expected-error @+1 {{binds m, which has no bucket (C2)}}
  %m = "systile.bind"(%n) {symbol = "m"} : (tensor<i32>) -> tensor<i32>
  return
}

// -----

func.func @bind_twice(%n: tensor<i32> {systile.symbol = "m"}) attributes {systile.bucket = {m = 8}} {
  // expected-error @+1 {{binds m, which has a value already (C2)}}
  %m = "systile.bind"(%n) {symbol = "m"} : (tensor<i32>) -> tensor<i32>
  return
}

// -----

func.func @bound_in_a_branch(%n: tensor<i32>) attributes {systile.bucket = {m = 8}} {
  %inner = "stablehlo.case"(%n) ({
    %m = "systile.bind"(%n) {symbol = "m"} : (tensor<i32>) -> tensor<i32>
    stablehlo.return %m : tensor<i32>
  }) : (tensor<i32>) -> tensor<i32>
  // expected-error @+1 {{names m outside the scope of its systile.bind (C3)}}
  %outer = "systile.extent"() {values = "[m]"} : () -> tensor<i32>
  return
}
