"""Programs that the real MLIR lowers give the right output, however they are started."""

import ctypes
import subprocess

import numpy as np
import pytest

import lanewise as lw
from lanewise.mlir import library_path, lowering, targets, tools
from vendors.mlir.expected import EXPECTED, FOLDER, build, link, numbers, only_with_all, sample

UNAVAILABLE = {
    "cuda": {"shared_parameter"},
    "level_zero": {"clusters", "dynamic_shared"},  # MLIR can't lower them to SPIR-V
    "hip": {"clusters", "shared_parameter"},
}


@pytest.fixture
def gpu():
    assert lw.device().backend != "cpu", "this needs a GPU, or a rig"
    return lw.device()


def test_each_program_has_its_result():
    assert sorted(path.stem for path in FOLDER.iterdir()) == list(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_linked_program(gpu, name, tmp_path):
    if name in UNAVAILABLE[gpu.backend]:
        pytest.skip(f"not for {gpu.backend}")
    assert numbers(build(name, gpu, tmp_path)) == EXPECTED[name]


@pytest.mark.parametrize("name", sample(["two_modules", "threads"], ["two_modules"]))
def test_under_mlir_runner(gpu, name, tmp_path):
    (path := tmp_path / "lowered.mlir").write_text(
        lowering.to_llvm_dialect(FOLDER / f"{name}.mlir", gpu._impl.driver.target)
    )
    libraries = ",".join(map(str, [library_path(), *tools.support_libraries()]))
    options = f"--shared-libs={libraries}", "--entry-point-result=void", "-O1"
    assert numbers(tools.find("mlir-runner"), path, *options) == EXPECTED[name]


def test_in_python_on_lanewise_s_array(gpu, tmp_path):
    (source := tmp_path / "double.mlir").write_text("""
        func.func @double(%x: memref<8xi32>) {
          %c1 = arith.constant 1 : index
          %c8 = arith.constant 8 : index
          gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
              threads(%tx, %ty, %tz) in (%sx = %c8, %sy = %c1, %sz = %c1) {
            %value = memref.load %x[%tx] : memref<8xi32>
            %twice = arith.addi %value, %value : i32
            memref.store %twice, %x[%tx] : memref<8xi32>
            gpu.terminator
          }
          return
        }
    """)
    (code := tmp_path / "double.o").write_bytes(lowering.lower(source, gpu._impl.driver.target))
    subprocess.run(["cc", "-shared", code, library_path(), "-o", tmp_path / "d.so"], check=True)
    double, x = ctypes.CDLL(tmp_path / "d.so").double, lw.asarray(np.arange(8, dtype=np.int32))
    double(*map(ctypes.c_int64, (x.ptr, x.ptr, 0, 8, 1)))
    lw.mlir.check()
    assert x.numpy().tolist() == [2 * i for i in range(8)]


def lower_with_19(name, passes):
    def run(program, *arguments, given=b""):
        return tools.run(f"{program}-19", *arguments, given=given)

    passes = f"{'func.func(gpu-async-region),' * (name == 'two_modules')}{passes}"
    capabilities = "Addresses, Kernel, Int8, Int16, Int64, Float16, Float64"
    target = f"#spirv.target_env<#spirv.vce<v1.0, [{capabilities}], []>, #spirv.resource_limits<>>"
    program = (FOLDER / f"{name}.mlir").read_text()
    program = program.replace(
        "{gpu.container_module", f"{{spirv.target_env = {target}, gpu.container_module"
    )
    lowered = run("mlir-opt", f"-pass-pipeline=builtin.module({passes})", given=program.encode())
    return lowering.to_object(run("mlir-translate", "-mlir-to-llvmir", given=lowered))


@only_with_all
@pytest.mark.parametrize("name", ["scalars", "tokens", "two_modules"])
def test_a_program_from_mlir_19(gpu, name, tmp_path):
    way = targets.choose((FOLDER / f"{name}.mlir").read_text(), gpu._impl.driver.target, tmp_path)
    code = lower_with_19(name, way.passes(has_threads=False))
    assert numbers(link(code, tmp_path)) == EXPECTED[name]
