// Fills of 16 and 32 bits, and copies. With no kernel, this runs on the CPU device too.
func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index

  %i16 = arith.constant -2 : i16
  %host_i16 = memref.alloc() : memref<3xi16>
  %device_i16 = gpu.alloc () : memref<3xi16>
  gpu.memset %device_i16, %i16 : memref<3xi16>, i16
  gpu.memcpy %host_i16, %device_i16 : memref<3xi16>, memref<3xi16>
  gpu.dealloc %device_i16 : memref<3xi16>
  scf.for %i = %c0 to %c3 step %c1 {
    %value = memref.load %host_i16[%i] : memref<3xi16>
    vector.print %value : i16
  }

  %i32 = arith.constant 70000 : i32
  %host_i32 = memref.alloc() : memref<3xi32>
  %device_i32 = gpu.alloc () : memref<3xi32>
  gpu.memset %device_i32, %i32 : memref<3xi32>, i32
  gpu.memcpy %host_i32, %device_i32 : memref<3xi32>, memref<3xi32>
  gpu.dealloc %device_i32 : memref<3xi32>
  scf.for %i = %c0 to %c3 step %c1 {
    %value = memref.load %host_i32[%i] : memref<3xi32>
    vector.print %value : i32
  }

  %f32 = arith.constant 2.5 : f32
  %host_f32 = memref.alloc() : memref<3xf32>
  %device_f32 = gpu.alloc () : memref<3xf32>
  gpu.memset %device_f32, %f32 : memref<3xf32>, f32
  gpu.memcpy %host_f32, %device_f32 : memref<3xf32>, memref<3xf32>
  gpu.dealloc %device_f32 : memref<3xf32>
  scf.for %i = %c0 to %c3 step %c1 {
    %value = memref.load %host_f32[%i] : memref<3xf32>
    vector.print %value : f32
  }
  return
}
