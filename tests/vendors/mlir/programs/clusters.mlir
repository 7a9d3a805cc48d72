// Four groups in clusters of two. Each writes its cluster's number and its place there as digits.
module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @places(%x: memref<4xindex>) kernel {
      %c10 = arith.constant 10 : index
      %group = gpu.block_id x
      %cluster = gpu.cluster_id x
      %place = gpu.cluster_block_id x
      %tens = arith.muli %cluster, %c10 : index
      %digits = arith.addi %tens, %place : index
      memref.store %digits, %x[%group] : memref<4xindex>
      gpu.return
    }
  }

  func.func @main() {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %c4 = arith.constant 4 : index
    %x = gpu.alloc host_shared () : memref<4xindex>
    gpu.launch_func @kernels::@places clusters in (%c2, %c1, %c1)
        blocks in (%c4, %c1, %c1) threads in (%c1, %c1, %c1) args(%x : memref<4xindex>)
    scf.for %i = %c0 to %c4 step %c1 {
      %value = memref.load %x[%i] : memref<4xindex>
      vector.print %value : index
    }
    return
  }
}
