// A kernel's own printf is out by the end of its launch.
func.func @main() {
  %c1 = arith.constant 1 : index
  %first = arith.constant 1 : i32
  %second = arith.constant 2 : i32
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %c1, %sy = %c1, %sz = %c1) {
    gpu.printf "%d\n", %first : i32
    gpu.terminator
  }
  vector.print %second : i32
  return
}
