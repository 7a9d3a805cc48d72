// x * x + x on each type, in memory that the host and the device share.
func.func @on_i8() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %x = gpu.alloc host_shared () : memref<8xi8>
  scf.for %i = %c0 to %c8 step %c1 {
    %value = arith.index_cast %i : index to i8
    memref.store %value, %x[%i] : memref<8xi8>
  }
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %c8, %sy = %c1, %sz = %c1) {
    %value = memref.load %x[%tx] : memref<8xi8>
    %square = arith.muli %value, %value : i8
    %sum = arith.addi %square, %value : i8
    memref.store %sum, %x[%tx] : memref<8xi8>
    gpu.terminator
  }
  scf.for %i = %c0 to %c8 step %c1 {
    %value = memref.load %x[%i] : memref<8xi8>
    vector.print %value : i8
  }
  return
}

func.func @on_i16() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %x = gpu.alloc host_shared () : memref<8xi16>
  scf.for %i = %c0 to %c8 step %c1 {
    %value = arith.index_cast %i : index to i16
    memref.store %value, %x[%i] : memref<8xi16>
  }
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %c8, %sy = %c1, %sz = %c1) {
    %value = memref.load %x[%tx] : memref<8xi16>
    %square = arith.muli %value, %value : i16
    %sum = arith.addi %square, %value : i16
    memref.store %sum, %x[%tx] : memref<8xi16>
    gpu.terminator
  }
  scf.for %i = %c0 to %c8 step %c1 {
    %value = memref.load %x[%i] : memref<8xi16>
    vector.print %value : i16
  }
  return
}

func.func @on_i32() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %x = gpu.alloc host_shared () : memref<8xi32>
  scf.for %i = %c0 to %c8 step %c1 {
    %value = arith.index_cast %i : index to i32
    memref.store %value, %x[%i] : memref<8xi32>
  }
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %c8, %sy = %c1, %sz = %c1) {
    %value = memref.load %x[%tx] : memref<8xi32>
    %square = arith.muli %value, %value : i32
    %sum = arith.addi %square, %value : i32
    memref.store %sum, %x[%tx] : memref<8xi32>
    gpu.terminator
  }
  scf.for %i = %c0 to %c8 step %c1 {
    %value = memref.load %x[%i] : memref<8xi32>
    vector.print %value : i32
  }
  return
}

func.func @on_i64() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %x = gpu.alloc host_shared () : memref<8xi64>
  scf.for %i = %c0 to %c8 step %c1 {
    %value = arith.index_cast %i : index to i64
    memref.store %value, %x[%i] : memref<8xi64>
  }
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %c8, %sy = %c1, %sz = %c1) {
    %value = memref.load %x[%tx] : memref<8xi64>
    %square = arith.muli %value, %value : i64
    %sum = arith.addi %square, %value : i64
    memref.store %sum, %x[%tx] : memref<8xi64>
    gpu.terminator
  }
  scf.for %i = %c0 to %c8 step %c1 {
    %value = memref.load %x[%i] : memref<8xi64>
    vector.print %value : i64
  }
  return
}

func.func @on_f16() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %x = gpu.alloc host_shared () : memref<8xf16>
  scf.for %i = %c0 to %c8 step %c1 {
    %whole = arith.index_cast %i : index to i32
    %value = arith.sitofp %whole : i32 to f16
    memref.store %value, %x[%i] : memref<8xf16>
  }
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %c8, %sy = %c1, %sz = %c1) {
    %value = memref.load %x[%tx] : memref<8xf16>
    %square = arith.mulf %value, %value : f16
    %sum = arith.addf %square, %value : f16
    memref.store %sum, %x[%tx] : memref<8xf16>
    gpu.terminator
  }
  scf.for %i = %c0 to %c8 step %c1 {
    %value = memref.load %x[%i] : memref<8xf16>
    %wide = arith.extf %value : f16 to f32
    vector.print %wide : f32
  }
  return
}

func.func @on_f32() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %x = gpu.alloc host_shared () : memref<8xf32>
  scf.for %i = %c0 to %c8 step %c1 {
    %whole = arith.index_cast %i : index to i32
    %value = arith.sitofp %whole : i32 to f32
    memref.store %value, %x[%i] : memref<8xf32>
  }
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %c8, %sy = %c1, %sz = %c1) {
    %value = memref.load %x[%tx] : memref<8xf32>
    %square = arith.mulf %value, %value : f32
    %sum = arith.addf %square, %value : f32
    memref.store %sum, %x[%tx] : memref<8xf32>
    gpu.terminator
  }
  scf.for %i = %c0 to %c8 step %c1 {
    %value = memref.load %x[%i] : memref<8xf32>
    vector.print %value : f32
  }
  return
}

func.func @on_f64() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %x = gpu.alloc host_shared () : memref<8xf64>
  scf.for %i = %c0 to %c8 step %c1 {
    %whole = arith.index_cast %i : index to i32
    %value = arith.sitofp %whole : i32 to f64
    memref.store %value, %x[%i] : memref<8xf64>
  }
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %c8, %sy = %c1, %sz = %c1) {
    %value = memref.load %x[%tx] : memref<8xf64>
    %square = arith.mulf %value, %value : f64
    %sum = arith.addf %square, %value : f64
    memref.store %sum, %x[%tx] : memref<8xf64>
    gpu.terminator
  }
  scf.for %i = %c0 to %c8 step %c1 {
    %value = memref.load %x[%i] : memref<8xf64>
    vector.print %value : f64
  }
  return
}

func.func @main() {
  call @on_i8() : () -> ()
  call @on_i16() : () -> ()
  call @on_i32() : () -> ()
  call @on_i64() : () -> ()
  call @on_f16() : () -> ()
  call @on_f32() : () -> ()
  call @on_f64() : () -> ()
  return
}
