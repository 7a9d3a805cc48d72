// A memref whose size is known only at run time, and the vendor's math: it prints 2 ** i.
func.func @powers(%n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %x = gpu.alloc host_shared (%n) : memref<?xf32>
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %c1, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %c1, %sy = %c1, %sz = %c1) {
    %whole = arith.index_cast %bx : index to i32
    %exponent = arith.sitofp %whole : i32 to f32
    %power = math.exp2 %exponent : f32
    memref.store %power, %x[%bx] : memref<?xf32>
    gpu.terminator
  }
  scf.for %i = %c0 to %n step %c1 {
    %value = memref.load %x[%i] : memref<?xf32>
    vector.print %value : f32
  }
  gpu.dealloc %x : memref<?xf32>
  return
}

func.func @main() {
  %c5 = arith.constant 5 : index
  call @powers(%c5) : (index) -> ()
  return
}
