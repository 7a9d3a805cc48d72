// The Python under the mgpu library: the one that is running, or else one that the library starts.
//
// The library isn't linked with libpython, as that would bring a second copy into a running Python.
#pragma once

#include <Python.h>

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>

// It becomes an int, or bytes. A null text becomes 0.
struct Argument {
    Argument(std::integral auto number) : number(number) {}
    Argument(const char* text) : text(text) {}
    int64_t number = 0;
    const char* text = nullptr;
};

// One of the functions of `lanewise.mlir.calls`.
struct Entry {
    const char* name;
    PyObject* function = nullptr;
    // Gives 0 where the function gives no number, where it fails, and once exit has begun.
    int64_t operator()(std::initializer_list<Argument> arguments);
};

struct Installation {
    std::string executable, library;
};

// The folder that this library is in.
std::string own_folder();
// The Python that this library was installed for. If there is none, the process ends.
Installation find_python();
[[noreturn]] void give_up(const std::string& cause);

// What this thread gave to `mgpuSetDefaultDevice`, or -1. Python forgets threads that aren't its
// own.
inline thread_local int32_t thread_device = -1;

#define VERSION_TEXT Py_STRINGIFY(PY_MAJOR_VERSION) "." Py_STRINGIFY(PY_MINOR_VERSION)
