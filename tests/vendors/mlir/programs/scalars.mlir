// Scalar arguments of each size, in an order that needs padding.
module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @keep(%i8: i8, %i64: i64, %i16: i16, %f32: f32, %out: memref<8xi64>,
                   %i1: i1, %f64: f64, %f16: f16, %i32: i32) kernel
        attributes {spirv.entry_point_abi = #spirv.entry_point_abi<>} {
      %c0 = arith.constant 0 : index
      %wide_i8 = arith.extsi %i8 : i8 to i64
      memref.store %wide_i8, %out[%c0] : memref<8xi64>
      %c1 = arith.constant 1 : index
      memref.store %i64, %out[%c1] : memref<8xi64>
      %c2 = arith.constant 2 : index
      %wide_i16 = arith.extsi %i16 : i16 to i64
      memref.store %wide_i16, %out[%c2] : memref<8xi64>
      %c3 = arith.constant 3 : index
      %wide_f32 = arith.fptosi %f32 : f32 to i64
      memref.store %wide_f32, %out[%c3] : memref<8xi64>
      %c4 = arith.constant 4 : index
      %wide_i1 = arith.extui %i1 : i1 to i64
      memref.store %wide_i1, %out[%c4] : memref<8xi64>
      %c5 = arith.constant 5 : index
      %wide_f64 = arith.fptosi %f64 : f64 to i64
      memref.store %wide_f64, %out[%c5] : memref<8xi64>
      %c6 = arith.constant 6 : index
      %wide_f16 = arith.fptosi %f16 : f16 to i64
      memref.store %wide_f16, %out[%c6] : memref<8xi64>
      %c7 = arith.constant 7 : index
      %wide_i32 = arith.extsi %i32 : i32 to i64
      memref.store %wide_i32, %out[%c7] : memref<8xi64>
      gpu.return
    }
  }

  func.func @main() {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c8 = arith.constant 8 : index
    %i8 = arith.constant -5 : i8
    %i64 = arith.constant 5000000000 : i64
    %i16 = arith.constant -300 : i16
    %f32 = arith.constant 7.0 : f32
    %i1 = arith.constant true
    %f64 = arith.constant -9.0e10 : f64
    %f16 = arith.constant 11.0 : f16
    %i32 = arith.constant 70000 : i32
    %out = gpu.alloc host_shared () : memref<8xi64>
    gpu.launch_func @kernels::@keep blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1)
        args(%i8 : i8, %i64 : i64, %i16 : i16, %f32 : f32, %out : memref<8xi64>,
             %i1 : i1, %f64 : f64, %f16 : f16, %i32 : i32)
    scf.for %i = %c0 to %c8 step %c1 {
      %value = memref.load %out[%i] : memref<8xi64>
      vector.print %value : i64
    }
    return
  }
}
