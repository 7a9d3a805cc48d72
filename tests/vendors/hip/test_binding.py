"""The ctypes binding agrees with AMD's headers. A C++ compiler is the judge."""

import ctypes
import inspect
import os
import re
from pathlib import Path

import pytest

from drivers.headers import ask, spell
from lanewise.drivers import cuda_binding, gpu, hip, hip_binding
from lanewise.drivers.cuda_binding import Address, Flag, FunctionAttribute, Result
from lanewise.drivers.hip_binding import HIP, SIGNATURES, Properties

INCLUDE = Path(os.environ["HIP_RIG_WHEELS"], "triton/backends/amd/include")
SOURCE = inspect.getsource(gpu) + inspect.getsource(hip)
RESPELLED = {
    "hipDeviceAttributeMaxSharedMemoryPerBlockOptin": "hipDeviceAttributeSharedMemPerBlockOptin",
    "hipMemHostRegisterPortable": "hipHostRegisterPortable",
    "hipMemHostRegisterDeviceMap": "hipHostRegisterMapped",
}


def shared_constants():
    """Those of CUDA's that the driver gives to HIP too, and HIP's own, by the header's names."""
    text = "".join(path.read_text() for path in INCLUDE.glob("hip/*.h"))
    names = {name.replace("_", "").lower(): name for name in re.findall(r"\bhip\w+", text, re.I)}
    names |= {ours.lower(): theirs for ours, theirs in RESPELLED.items()}
    members = [("hipDeviceAttribute", member) for member in HIP.device_attributes]
    for prefix, kind in [
        ("hip", Flag),
        ("hipError", Result),
        ("hipFuncAttribute", FunctionAttribute),
    ]:
        used = re.findall(rf"\b{kind.__name__}\.(\w+)", SOURCE)
        assert used
        members += [(prefix, kind[name]) for name in used]
    for prefix, member in members:
        name = names[(prefix + member.name).replace("_", "").lower()]
        yield name, member


CONSTANTS = dict(shared_constants()) | {
    "hipHostMallocPortable|hipHostMallocMapped|hipHostMallocCoherent": HIP.host_flags,
    "HIP_LAUNCH_PARAM_END": HIP.last_key,
    "hipErrorIllegalAddress": Result.ILLEGAL_ADDRESS,
    "hipErrorLaunchTimeOut": Result.LAUNCH_TIMEOUT,
    "hipErrorAssert": Result.ASSERT,
    "hipErrorLaunchFailure": Result.LAUNCH_FAILED,
    "sizeof(hipDeviceProp_tR0600)": ctypes.sizeof(Properties),
    "alignof(hipDeviceProp_tR0600)": ctypes.alignment(Properties),
    "offsetof(hipDeviceProp_tR0600,gcnArchName)": Properties.gcnArchName.offset,
    "sizeof(hipDeviceProp_tR0600::gcnArchName)": Properties.gcnArchName.size,
}


@pytest.fixture(scope="module")
def header(tmp_path_factory):
    options = [f"-I{INCLUDE}", "-w", "-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__"]
    folder = tmp_path_factory.mktemp("binding")
    return ask("hip/hip_runtime_api.h", options, folder, CONSTANTS, SIGNATURES)


def test_constants_and_the_struct(header):
    for name, value in CONSTANTS.items():
        assert header[name] == [str(int(value))], name


def test_symbols_and_signatures(header):
    pointers = {Address: ctypes.c_void_p, ctypes.POINTER(Address): ctypes.POINTER(ctypes.c_void_p)}
    for name, parameters in SIGNATURES.items():
        assert header[name] == [name, *(spell(pointers.get(each, each)) for each in parameters)]


def test_the_runtime_has_each_function_that_the_shared_code_calls():
    called = {*re.findall(r'"((?:cu|hip)[A-Z]\w+)"', SOURCE)}
    queue = Path(__file__).parents[3] / "native/drivers/gpu_queue.cpp"
    called |= {*re.findall(r'"(hip[A-Z]\w+)"', queue.read_text())}
    assert len(called) > 40
    api = cuda_binding.Binding(f"{os.environ['ROCM_PATH']}/lib/libamdhip64.so.6", HIP)
    for name in called | set(hip_binding.NAMES):
        assert api.addresses[name], name
