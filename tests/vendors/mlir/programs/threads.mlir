// The async dialect's threads copy in, work apart, and join. It is 2x + x * x.
!Row = memref<8xi32>

module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @add(%x: !Row, %y: !Row) kernel {
      %i = gpu.thread_id x
      %a = memref.load %x[%i] : !Row
      %b = memref.load %y[%i] : !Row
      %result = arith.addi %a, %b : i32
      memref.store %result, %y[%i] : !Row
      gpu.return
    }
    gpu.func @multiply(%x: !Row, %y: !Row) kernel {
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
    %copied = async.execute {
      gpu.memcpy %x, %host : !Row, !Row
      gpu.memcpy %y, %host : !Row, !Row
      async.yield
    }
    %doubled = async.execute [%copied] {
      gpu.launch_func @kernels::@add
          blocks in (%c1, %c1, %c1) threads in (%c8, %c1, %c1) args(%x : !Row, %x : !Row)
      async.yield
    }
    %squared = async.execute [%copied] {
      gpu.launch_func @kernels::@multiply
          blocks in (%c1, %c1, %c1) threads in (%c8, %c1, %c1) args(%y : !Row, %y : !Row)
      async.yield
    }
    %joined = async.execute [%doubled, %squared] {
      gpu.launch_func @kernels::@add
          blocks in (%c1, %c1, %c1) threads in (%c8, %c1, %c1) args(%x : !Row, %y : !Row)
      gpu.memcpy %host, %y : !Row, !Row
      async.yield
    }
    async.await %joined : !async.token
    scf.for %i = %c0 to %c8 step %c1 {
      %value = memref.load %host[%i] : !Row
      vector.print %value : i32
    }
    return
  }
}
