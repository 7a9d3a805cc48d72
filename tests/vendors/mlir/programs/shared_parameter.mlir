// SPIR-V's form of dynamic shared memory: the kernel's last parameter. It reverses 32 numbers.
!Row = memref<32xi32>
!Tile = memref<32xi32, 3>

module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @reverse(%x: !Row, %tile: !Tile) kernel
        attributes {spirv.entry_point_abi = #spirv.entry_point_abi<>} {
      %c31 = arith.constant 31 : index
      %i = gpu.thread_id x
      %value = memref.load %x[%i] : !Row
      memref.store %value, %tile[%i] : !Tile
      gpu.barrier
      %opposite = arith.subi %c31, %i : index
      %other = memref.load %tile[%opposite] : !Tile
      memref.store %other, %x[%i] : !Row
      gpu.return
    }
  }

  func.func @main() {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c32 = arith.constant 32 : index
    %bytes = arith.constant 128 : i32
    %x = gpu.alloc host_shared () : !Row
    scf.for %i = %c0 to %c32 step %c1 {
      %value = arith.index_cast %i : index to i32
      memref.store %value, %x[%i] : !Row
    }
    %unused = memref.alloca() : memref<32xi32>
    %tile = memref.memory_space_cast %unused : memref<32xi32> to !Tile
    gpu.launch_func @kernels::@reverse blocks in (%c1, %c1, %c1) threads in (%c32, %c1, %c1)
        dynamic_shared_memory_size %bytes args(%x : !Row, %tile : !Tile)
    scf.for %i = %c0 to %c32 step %c1 {
      %value = memref.load %x[%i] : !Row
      vector.print %value : i32
    }
    gpu.dealloc %x : !Row
    return
  }
}
