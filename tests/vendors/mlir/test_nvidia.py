"""Programs for NVIDIA's sm_90 lower to PTX that its assembler takes. None runs."""

import re
import subprocess

import pytest
from cuda.pathfinder import find_nvidia_binary_utility

from lanewise.mlir import lowering
from vendors.mlir.expected import FOLDER, link, only_with_all

TENSOR_MAP = FOLDER.parents[2] / "mgpu/tensor_map.mlir"

FENCE = """
func.func @main() {
  %c1 = arith.constant 1 : index
  %c128 = arith.constant 128 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %c128, %sy = %c1, %sz = %c1) {
    nvvm.wgmma.fence.aligned
    gpu.terminator
  }
  return
}
"""


@pytest.mark.parametrize(
    ("program", "chip", "instruction"),
    [(TENSOR_MAP.read_text(), "sm_90", "cp.async.bulk.tensor.2d"), (FENCE, "sm_90a", "wgmma")],
    ids=["a tensor map", "wgmma"],
)
def test_only_a_program_that_needs_sm_90a_gets_it(program, chip, instruction, tmp_path):
    (source := tmp_path / "x.mlir").write_text(program)
    code = lowering.lower(source, "sm_90")
    ptx = re.search(rb"\.version [^\0]*", code)[0].decode()
    assert f".target {chip}\n" in ptx and instruction in ptx
    (tmp_path / "x.ptx").write_text(ptx)
    command = find_nvidia_binary_utility("ptxas"), "-arch=sm_90a", "--warning-as-error", "x.ptx"
    subprocess.run(command, cwd=tmp_path, check=True)
    link(code, tmp_path)


@only_with_all
def test_the_lowered_program_that_the_suite_runs_is_up_to_date():
    """tests/mgpu/test_tensor_maps.py says how to renew it."""
    assert TENSOR_MAP.with_suffix(".o").read_bytes() == lowering.lower(TENSOR_MAP, "sm_90")
