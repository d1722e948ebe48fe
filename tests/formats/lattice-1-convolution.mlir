module @jit__lambda attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32, systile.coverage = array<i64: 2, 2>, systile.target = "8x8", systile.version = 1 : i64} {
  func.func public @main(%arg0: tensor<1x5x8xf32>, %arg1: tensor<2x8x1xf32>) -> (tensor<1x4x1xf32> {jax.result_info = "result"}) {
    %0 = "systile.pack"(%arg0) : (tensor<1x5x8xf32>) -> tensor<1x8x8xf32, #systile.lattice<[1, 5, 8], {2,1,0:T(8,8)}>>
    %1 = stablehlo.exponential %0 {systile.origin = 0 : i64} : tensor<1x8x8xf32, #systile.lattice<[1, 5, 8], {2,1,0:T(8,8)}>>
    %2 = "systile.pack"(%arg1) : (tensor<2x8x1xf32>) -> tensor<2x8x8xf32, #systile.lattice<[2, 8, 1], {2,1,0:T(8,8)}>>
    %3 = stablehlo.convolution(%1, %2) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {stride = [1], pad = [[0, 0]], lhs_dilate = [1], rhs_dilate = [1], reverse = [false]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>], systile.origin = 1 : i64} : (tensor<1x8x8xf32, #systile.lattice<[1, 5, 8], {2,1,0:T(8,8)}>>, tensor<2x8x8xf32, #systile.lattice<[2, 8, 1], {2,1,0:T(8,8)}>>) -> tensor<1x7x8xf32, #systile.lattice<[1, 4, 1]>>
    %4 = "systile.unpack"(%3) : (tensor<1x7x8xf32, #systile.lattice<[1, 4, 1]>>) -> tensor<1x4x1xf32>
    return %4 : tensor<1x4x1xf32>
  }
}
