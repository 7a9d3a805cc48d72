// Each work-item of a 3-D grid writes its position as the digits zyx.
func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c6 = arith.constant 6 : index
  %c8 = arith.constant 8 : index
  %c10 = arith.constant 10 : index
  %host = memref.alloc() : memref<4x6x8xi32>
  %device = gpu.alloc () : memref<4x6x8xi32>
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c2, %gy = %c3, %gz = %c4)
      threads(%tx, %ty, %tz) in (%sx = %c4, %sy = %c2, %sz = %c1) {
    %first_x = arith.muli %bx, %sx : index
    %x = arith.addi %first_x, %tx : index
    %first_y = arith.muli %by, %sy : index
    %y = arith.addi %first_y, %ty : index
    %first_z = arith.muli %bz, %sz : index
    %z = arith.addi %first_z, %tz : index
    %z0 = arith.muli %z, %c10 : index
    %zy = arith.addi %z0, %y : index
    %zy0 = arith.muli %zy, %c10 : index
    %zyx = arith.addi %zy0, %x : index
    %digits = arith.index_cast %zyx : index to i32
    memref.store %digits, %device[%z, %y, %x] : memref<4x6x8xi32>
    gpu.terminator
  }
  gpu.memcpy %host, %device : memref<4x6x8xi32>, memref<4x6x8xi32>
  scf.for %z = %c0 to %c4 step %c1 {
    scf.for %y = %c0 to %c6 step %c1 {
      scf.for %x = %c0 to %c8 step %c1 {
        %value = memref.load %host[%z, %y, %x] : memref<4x6x8xi32>
        vector.print %value : i32
      }
    }
  }
  gpu.dealloc %device : memref<4x6x8xi32>
  return
}
