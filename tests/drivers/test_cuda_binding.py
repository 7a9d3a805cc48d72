"""The ctypes binding agrees with NVIDIA's cuda.h. A C++ compiler is the judge."""

import ctypes
import subprocess

import pytest

from lanewise.drivers import cuda_binding as binding

PREFIXES = {
    binding.Result: "CUDA_ERROR_",
    binding.DeviceAttribute: "CU_DEVICE_ATTRIBUTE_",
    binding.FunctionAttribute: "CU_FUNC_ATTRIBUTE_",
    binding.Flag: "CU_",
}

# Spells a function's parameters: "i4" for an integer of 4 bytes, "f4" for a float, "*" for a
# pointer, followed by what it points to if that is a number or a pointer.
SPELLING = """
#include <cuda.h>
#include <iostream>
#include <string>
#include <type_traits>

template <class T> std::string spell() {
    if constexpr (std::is_pointer_v<T>)
        return "*" + spell<std::remove_cv_t<std::remove_pointer_t<T>>>();
    else if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>)
        return (std::is_floating_point_v<T> ? "f" : "i") + std::to_string(sizeof(T));
    else
        return "";
}

template <class... P> std::string parameters(CUresult (*)(P...)) {
    return ((spell<P>() + " ") + ... + std::string());
}

#define QUOTED(name) #name
#define SYMBOL(name) QUOTED(name)
"""


def spell(kind):
    if kind is ctypes.c_void_p:
        return "*"
    if kind is ctypes.c_char_p:
        return "*i1"
    if issubclass(kind, ctypes._Pointer):
        return "*" + spell(kind._type_)
    return f"{'f' if kind is ctypes.c_float else 'i'}{ctypes.sizeof(kind)}"


@pytest.fixture(scope="module")
def header(cuda_include, tmp_path_factory):
    """What cuda.h says of each name in the binding, as a list of words."""
    constants = [prefix + name for kind, prefix in PREFIXES.items() for name in kind.__members__]
    lines = [f'"{name} " << long({name})' for name in constants]
    lines += [
        f'"{name} " SYMBOL({name}) " " << parameters(decltype(&{name})())'
        for name in binding.SIGNATURES
    ]
    body = "".join(f"std::cout << {line} << std::endl;\n" for line in lines)
    folder = tmp_path_factory.mktemp("binding")
    (folder / "ask.cpp").write_text(f"{SPELLING}\nint main() {{\n{body}}}\n")
    command = ["c++", "-std=c++17", f"-I{cuda_include}", "ask.cpp", "-o", "ask"]
    subprocess.run(command, cwd=folder, check=True)
    answers = subprocess.run([folder / "ask"], capture_output=True, text=True, check=True).stdout
    return {name: words for name, *words in map(str.split, answers.splitlines())}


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
