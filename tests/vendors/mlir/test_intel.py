"""Intel's own GPU driver, with no hardware, builds and launches the kernels. None runs."""

import numpy as np
import pytest

import lanewise as lw
from mgpu.abi import launch, mgpu
from vendors.level_zero.foreign import built, spirv
from vendors.mlir.expected import EXPECTED, build, numbers, sample


@pytest.mark.parametrize("name", sample(["grid", "static_shared", "tokens"], ["grid"]))
def test_its_compiler_works_beside_mlir_s_llvm(name, tmp_path):
    assert len(numbers(build(name, lw.device("level_zero"), tmp_path))) == len(EXPECTED[name])


def test_a_native_binary_is_known_and_tells_its_parameters():
    binary, _ = built()
    kernel = mgpu.ModuleGetFunction(mgpu.ModuleLoad(binary, len(binary)), b"shift")
    launch(kernel, None, np.uint8(1), mgpu.MemAlloc(4, None, 0), np.float32(2))
    mgpu.StreamSynchronize(None)
    lw.mlir.check()
    launch(kernel, None, np.uint8(1))
    with pytest.raises(lw.LaunchError, match="1 arguments, but has 3 parameters"):
        lw.mlir.check()


def test_a_module_on_which_its_compiler_crashes_is_an_error():
    words = np.frombuffer(spirv(), np.uint32).copy()
    words[np.flatnonzero(words == 5 << 16 | 62)[0] + 2] = 99_999  # a store of an unknown value
    kernel = mgpu.ModuleGetFunction(mgpu.ModuleLoad(words.tobytes(), words.nbytes), b"shift")
    launch(kernel, None, np.uint8(1), mgpu.MemAlloc(4, None, 0), np.float32(2))
    with pytest.raises(lw.DriverError, match="mgpuLaunchKernel: the module is damaged"):
        lw.mlir.check()
