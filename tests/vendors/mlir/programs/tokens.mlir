// Two streams work apart, a third joins them, and memory is freed early. It is 2x + x * x.
!Row = memref<8xi32>

module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @add(%x: !Row, %y: !Row) kernel
        attributes {spirv.entry_point_abi = #spirv.entry_point_abi<>} {
      %i = gpu.thread_id x
      %a = memref.load %x[%i] : !Row
      %b = memref.load %y[%i] : !Row
      %result = arith.addi %a, %b : i32
      memref.store %result, %y[%i] : !Row
      gpu.return
    }
    gpu.func @multiply(%x: !Row, %y: !Row) kernel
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
    %a0 = gpu.wait async
    %x, %a1 = gpu.alloc async [%a0] () : !Row
    %a2 = gpu.memcpy async [%a1] %x, %host : !Row, !Row
    %a3 = gpu.launch_func async [%a2] @kernels::@add
        blocks in (%c1, %c1, %c1) threads in (%c8, %c1, %c1) args(%x : !Row, %x : !Row)

    %b0 = gpu.wait async
    %y, %b1 = gpu.alloc async [%b0] () : !Row
    %b2 = gpu.memcpy async [%b1] %y, %host : !Row, !Row
    %b3 = gpu.launch_func async [%b2] @kernels::@multiply
        blocks in (%c1, %c1, %c1) threads in (%c8, %c1, %c1) args(%y : !Row, %y : !Row)

    %j0 = gpu.wait async [%a3, %b3]
    %j1 = gpu.launch_func async [%j0] @kernels::@add
        blocks in (%c1, %c1, %c1) threads in (%c8, %c1, %c1) args(%x : !Row, %y : !Row)
    %j2 = gpu.dealloc async [%j1] %x : !Row
    %j3 = gpu.memcpy async [%j2] %host, %y : !Row, !Row
    gpu.wait [%j3]
    scf.for %i = %c0 to %c8 step %c1 {
      %value = memref.load %host[%i] : !Row
      vector.print %value : i32
    }
    return
  }
}
