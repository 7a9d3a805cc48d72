"""The ctypes binding agrees with NVIDIA's cuda.h. A C++ compiler is the judge."""

import re
from pathlib import Path

import pytest

from drivers.headers import ask, spell
from lanewise.drivers import cuda_binding as binding
from lanewise.drivers import hip_binding

PREFIXES = {
    binding.Result: "CUDA_ERROR_",
    binding.DeviceAttribute: "CU_DEVICE_ATTRIBUTE_",
    binding.FunctionAttribute: "CU_FUNC_ATTRIBUTE_",
    binding.Flag: "CU_",
}


@pytest.fixture(scope="module")
def header(cuda_include, tmp_path_factory):
    """What cuda.h says of each name in the binding, as a list of words."""
    constants = [prefix + name for kind, prefix in PREFIXES.items() for name in kind.__members__]
    folder = tmp_path_factory.mktemp("binding")
    return ask("cuda.h", [f"-I{cuda_include}"], folder, constants, binding.SIGNATURES)


def test_constants(header):
    for kind, prefix in PREFIXES.items():
        for name, value in kind.__members__.items():
            assert header[prefix + name] == [str(int(value))], name


def test_signatures(header):
    for name, parameters in binding.SIGNATURES.items():
        assert header[name][1:] == list(map(spell, parameters)), name


def test_each_symbol_is_the_one_that_c_would_call(header):
    renamed = {name for name in binding.SIGNATURES if header[name][0] != name}
    assert renamed <= {"cuEventElapsedTime"}  # its second version needs a driver for CUDA 12.8


def test_the_header_calls_each_of_our_fatal_results_so(cuda_include):
    text = Path(cuda_include, "cuda.h").read_text()
    fatal = {
        name
        for words, name in re.findall(r"/\*\*((?:(?!\*/).)*)\*/\s*CUDA_ERROR_(\w+) *=", text, re.S)
        if re.search(r"relaunched|context cannot be used", " ".join(re.findall(r"\w+", words)))
    }
    assert {each.name for each in binding.FATAL} <= fatal and "OUT_OF_MEMORY" not in fatal


def test_the_queue_calls_only_functions_of_the_bindings():
    source = (Path(__file__).parents[2] / "native/drivers/gpu_queue.cpp").read_text()
    called = set(re.findall(r'calls_, "(\w+)"', source))
    assert len(called) > 15 and called <= {*binding.SIGNATURES, *hip_binding.SIGNATURES}
