// Two modules whose kernels have the same name. The result is (x + x) * x.
!Row = memref<8xi32>

module attributes {gpu.container_module} {
  gpu.module @adding {
    gpu.func @apply(%x: !Row, %y: !Row) kernel
        attributes {spirv.entry_point_abi = #spirv.entry_point_abi<>} {
      %i = gpu.thread_id x
      %a = memref.load %x[%i] : !Row
      %b = memref.load %y[%i] : !Row
      %result = arith.addi %a, %b : i32
      memref.store %result, %y[%i] : !Row
      gpu.return
    }
  }

  gpu.module @multiplying {
    gpu.func @apply(%x: !Row, %y: !Row) kernel
        attributes {spirv.entry_point_abi = #spirv.entry_point_abi<>} {
      %i = gpu.thread_id x
      %a = memref.load %x[%i] : !Row
      %b = memref.load %y[%i] : !Row
      %result = arith.muli %a, %b : i32
      memref.store %result, %y[%i] : !Row
      gpu.return
    }
  }

  func.func @main() {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c8 = arith.constant 8 : index
    %host = memref.alloc() : !Row
    scf.for %i = %c0 to %c8 step %c1 {
      %value = arith.index_cast %i : index to i32
      memref.store %value, %host[%i] : !Row
    }
    %x = gpu.alloc () : !Row
    %y = gpu.alloc () : !Row
    gpu.memcpy %x, %host : !Row, !Row
    gpu.memcpy %y, %x : !Row, !Row
    gpu.launch_func @adding::@apply
        blocks in (%c1, %c1, %c1) threads in (%c8, %c1, %c1) args(%x : !Row, %y : !Row)
    gpu.launch_func @multiplying::@apply
        blocks in (%c1, %c1, %c1) threads in (%c8, %c1, %c1) args(%x : !Row, %y : !Row)
    gpu.memcpy %host, %y : !Row, !Row
    scf.for %i = %c0 to %c8 step %c1 {
      %value = memref.load %host[%i] : !Row
      vector.print %value : i32
    }
    return
  }
}
