// A kernel uses the host's own memory: an array, a part of it, and a scalar of rank 0.
!Part = memref<4xi32, strided<[1], offset: 2>>

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %five = arith.constant 5 : i32
  %x = memref.alloc() : memref<8xi32>
  %scale = memref.alloc() : memref<i32>
  scf.for %i = %c0 to %c8 step %c1 {
    %value = arith.index_cast %i : index to i32
    memref.store %value, %x[%i] : memref<8xi32>
  }
  memref.store %five, %scale[] : memref<i32>
  %part = memref.subview %x[2] [4] [1] : memref<8xi32> to !Part
  %any_part = memref.cast %part : !Part to memref<*xi32>
  %any_x = memref.cast %x : memref<8xi32> to memref<*xi32>
  %any_scale = memref.cast %scale : memref<i32> to memref<*xi32>
  gpu.host_register %any_part : memref<*xi32>
  gpu.host_register %any_x : memref<*xi32>
  gpu.host_register %any_scale : memref<*xi32>
  gpu.host_unregister %any_part : memref<*xi32>
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %c8, %sy = %c1, %sz = %c1) {
    %value = memref.load %x[%tx] : memref<8xi32>
    %factor = memref.load %scale[] : memref<i32>
    %product = arith.muli %value, %factor : i32
    memref.store %product, %x[%tx] : memref<8xi32>
    gpu.terminator
  }
  scf.for %i = %c0 to %c8 step %c1 {
    %value = memref.load %x[%i] : memref<8xi32>
    vector.print %value : i32
  }
  gpu.host_unregister %any_x : memref<*xi32>
  gpu.host_unregister %any_scale : memref<*xi32>
  return
}
