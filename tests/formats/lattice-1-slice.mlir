module attributes {systile.coverage = array<i64: 1, 1>, systile.target = "tpu-v5e", systile.version = 1 : i64} {
  func.func @main(%arg0: tensor<?xf32, #systile.extents<[d0]>>) -> tensor<3xf32> attributes {systile.bucket = {d0 = 8 : i64}} {
    %0 = "systile.pack"(%arg0) : (tensor<?xf32, #systile.extents<[d0]>>) -> tensor<128xf32, #systile.lattice<[d0], {0:T(128)}>>
    %1 = stablehlo.slice %0 [0:128] {systile.origin = 0 : i64} : (tensor<128xf32, #systile.lattice<[d0], {0:T(128)}>>) -> tensor<128xf32, #systile.lattice<[3], {0:T(128)}>>
    %2 = "systile.unpack"(%1) : (tensor<128xf32, #systile.lattice<[3], {0:T(128)}>>) -> tensor<3xf32>
    return %2 : tensor<3xf32>
  }
}
