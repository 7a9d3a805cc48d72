// Transposes a matrix box by box, through a tensor map. Boxes that overhang it load zeros.
!Box = memref<16x32xf32, 3>
!Map = !nvgpu.tensormap.descriptor<tensor = !Box, swizzle = none, l2promo = none, oob = zero, interleave = none>
!Barrier = !nvgpu.mbarrier.group<memorySpace = #gpu.address_space<workgroup>>

memref.global "private" @box : !Box {alignment = 128}

// `out` has whole boxes.
func.func @transpose(%x: memref<?x?xf32>, %out: memref<?x?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %c32 = arith.constant 32 : index
  %box_bytes = arith.constant 2048 : index
  %patience = arith.constant 1000000 : index
  %first_phase = arith.constant false
  %columns = memref.dim %out, %c0 : memref<?x?xf32>
  %rows = memref.dim %out, %c1 : memref<?x?xf32>
  %across = arith.divui %columns, %c32 : index
  %down = arith.divui %rows, %c16 : index
  %unranked = memref.cast %x : memref<?x?xf32> to memref<*xf32>
  %map = nvgpu.tma.create.descriptor %unranked box[%c16, %c32] : memref<*xf32> -> !Map
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %across, %gy = %down, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %c32, %sy = %c16, %sz = %c1) {
    %box = memref.get_global @box : !Box
    %left = arith.muli %bx, %c32 : index
    %top = arith.muli %by, %c16 : index
    %either = arith.ori %tx, %ty : index
    %is_leader = arith.cmpi eq, %either, %c0 : index
    %loaded = nvgpu.mbarrier.create -> !Barrier
    scf.if %is_leader {
      nvgpu.mbarrier.init %loaded[%c0], %c1 : !Barrier
      nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}
    }
    gpu.barrier
    scf.if %is_leader {
      nvgpu.mbarrier.arrive.expect_tx %loaded[%c0], %box_bytes : !Barrier
      nvgpu.tma.async.load %map[%left, %top], %loaded[%c0] to %box : !Map, !Barrier -> !Box
    }
    nvgpu.mbarrier.try_wait.parity %loaded[%c0], %first_phase, %patience : !Barrier
    %value = memref.load %box[%ty, %tx] : !Box
    %row = arith.addi %top, %ty : index
    %column = arith.addi %left, %tx : index
    memref.store %value, %out[%column, %row] : memref<?x?xf32>
    gpu.terminator
  }
  return
}

// The element of the 40 by 72 matrix that `main` transposes, or 0 outside it.
func.func private @element(%row: index, %column: index) -> f32 {
  %c1 = arith.constant 1 : index
  %c40 = arith.constant 40 : index
  %c72 = arith.constant 72 : index
  %zero = arith.constant 0.0 : f32
  %start = arith.muli %row, %c72 : index
  %place = arith.addi %start, %column : index
  %number = arith.addi %place, %c1 : index
  %integer = arith.index_cast %number : index to i32
  %value = arith.sitofp %integer : i32 to f32
  %has_row = arith.cmpi ult, %row, %c40 : index
  %has_column = arith.cmpi ult, %column, %c72 : index
  %is_inside = arith.andi %has_row, %has_column : i1
  %result = arith.select %is_inside, %value, %zero : f32
  return %result : f32
}

// The status is 1 if any element is wrong.
func.func @main() -> i32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c40 = arith.constant 40 : index
  %c48 = arith.constant 48 : index
  %c72 = arith.constant 72 : index
  %c96 = arith.constant 96 : index
  %none = arith.constant false
  %unwritten = arith.constant -1.0 : f32
  %given = memref.alloc(%c40, %c72) : memref<?x?xf32>
  scf.for %row = %c0 to %c40 step %c1 {
    scf.for %column = %c0 to %c72 step %c1 {
      %value = func.call @element(%row, %column) : (index, index) -> f32
      memref.store %value, %given[%row, %column] : memref<?x?xf32>
    }
  }
  %found = memref.alloc(%c96, %c48) : memref<?x?xf32>
  %x = gpu.alloc (%c40, %c72) : memref<?x?xf32>
  %out = gpu.alloc (%c96, %c48) : memref<?x?xf32>
  gpu.memcpy %x, %given : memref<?x?xf32>, memref<?x?xf32>
  gpu.memset %out, %unwritten : memref<?x?xf32>, f32
  func.call @transpose(%x, %out) : (memref<?x?xf32>, memref<?x?xf32>) -> ()
  gpu.memcpy %found, %out : memref<?x?xf32>, memref<?x?xf32>
  %any = scf.for %row = %c0 to %c48 step %c1 iter_args(%above = %none) -> i1 {
    %here = scf.for %column = %c0 to %c96 step %c1 iter_args(%before = %above) -> i1 {
      %wanted = func.call @element(%row, %column) : (index, index) -> f32
      %value = memref.load %found[%column, %row] : memref<?x?xf32>
      %differs = arith.cmpf une, %value, %wanted : f32
      %so_far = arith.ori %before, %differs : i1
      scf.yield %so_far : i1
    }
    scf.yield %here : i1
  }
  %status = arith.extui %any : i1 to i32
  return %status : i32
}
