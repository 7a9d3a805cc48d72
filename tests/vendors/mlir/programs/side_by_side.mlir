// Kernels of two modules on two streams each wait a while for the other. All four flags become 1.
!Flags = memref<4xi32>

module attributes {gpu.container_module} {
  gpu.module @first {
    gpu.func @meet(%flags: !Flags) kernel {
      %mine = arith.constant 0 : index
      %other = arith.constant 1 : index
      %result = arith.constant 2 : index
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %patience = arith.constant 50000000 : i32
      %old = memref.atomic_rmw addi %one, %flags[%mine] : (i32, !Flags) -> i32
      %seen, %tries = scf.while (%n = %zero) : (i32) -> (i32, i32) {
        %flag = memref.atomic_rmw maxs %zero, %flags[%other] : (i32, !Flags) -> i32
        %absent = arith.cmpi eq, %flag, %zero : i32
        %patient = arith.cmpi slt, %n, %patience : i32
        %again = arith.andi %absent, %patient : i1
        scf.condition(%again) %flag, %n : i32, i32
      } do {
      ^bb0(%flag: i32, %n: i32):
        %next = arith.addi %n, %one : i32
        scf.yield %next : i32
      }
      memref.store %seen, %flags[%result] : !Flags
      gpu.return
    }
  }

  gpu.module @second {
    gpu.func @meet(%flags: !Flags) kernel {
      %mine = arith.constant 1 : index
      %other = arith.constant 0 : index
      %result = arith.constant 3 : index
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %patience = arith.constant 50000000 : i32
      %old = memref.atomic_rmw addi %one, %flags[%mine] : (i32, !Flags) -> i32
      %seen, %tries = scf.while (%n = %zero) : (i32) -> (i32, i32) {
        %flag = memref.atomic_rmw maxs %zero, %flags[%other] : (i32, !Flags) -> i32
        %absent = arith.cmpi eq, %flag, %zero : i32
        %patient = arith.cmpi slt, %n, %patience : i32
        %again = arith.andi %absent, %patient : i1
        scf.condition(%again) %flag, %n : i32, i32
      } do {
      ^bb0(%flag: i32, %n: i32):
        %next = arith.addi %n, %one : i32
        scf.yield %next : i32
      }
      memref.store %seen, %flags[%result] : !Flags
      gpu.return
    }
  }

  func.func @main() {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    %zero = arith.constant 0 : i32
    %host = memref.alloc() : !Flags
    %flags = gpu.alloc () : !Flags
    %a0 = gpu.wait async
    %a1 = gpu.memset async [%a0] %flags, %zero : !Flags, i32
    %a2 = gpu.launch_func async [%a1] @first::@meet
        blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1) args(%flags : !Flags)
    %b0 = gpu.wait async
    %b1 = gpu.launch_func async [%b0] @second::@meet
        blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1) args(%flags : !Flags)
    gpu.wait [%a2, %b1]
    gpu.memcpy %host, %flags : !Flags, !Flags
    scf.for %i = %c0 to %c4 step %c1 {
      %value = memref.load %host[%i] : !Flags
      vector.print %value : i32
    }
    return
  }
}
