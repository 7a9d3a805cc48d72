// Each of two groups reverses its 32 numbers through dynamic shared memory.
!Tile = memref<32xi32, #gpu.address_space<workgroup>>

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c31 = arith.constant 31 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  %bytes = arith.constant 128 : i32
  %x = gpu.alloc host_shared () : memref<64xi32>
  scf.for %i = %c0 to %c64 step %c1 {
    %value = arith.index_cast %i : index to i32
    memref.store %value, %x[%i] : memref<64xi32>
  }
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c2, %gy = %c1, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %c32, %sy = %c1, %sz = %c1)
      dynamic_shared_memory_size %bytes {
    %raw = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
    %tile = memref.view %raw[%c0][] : memref<?xi8, #gpu.address_space<workgroup>> to !Tile
    %first = arith.muli %bx, %c32 : index
    %place = arith.addi %first, %tx : index
    %value = memref.load %x[%place] : memref<64xi32>
    memref.store %value, %tile[%tx] : !Tile
    gpu.barrier
    %opposite = arith.subi %c31, %tx : index
    %other = memref.load %tile[%opposite] : !Tile
    memref.store %other, %x[%place] : memref<64xi32>
    gpu.terminator
  }
  scf.for %i = %c0 to %c64 step %c1 {
    %value = memref.load %x[%i] : memref<64xi32>
    vector.print %value : i32
  }
  return
}
