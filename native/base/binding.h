// What every file needs of Python. Unless a comment says otherwise, the GIL guards all state.
#pragma once

#include "contract.h" // which the build makes from `lanewise/_contract.py`

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

// Only NumPy's structs are read, so its table of functions is never imported.
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/ndarraytypes.h>

#include <unistd.h>

namespace nb = nanobind;
using namespace nb::literals;

// Before 3.14, Python ends a daemon thread at exit by unwinding it. That would abort the process
// in our frames, so a call that may ask for the GIL goes through here, and the thread just stops.
template <class Work> auto or_park(Work work) {
    try {
        return work();
    } catch (...) {
        for (;;) pause();
    }
}

// Runs `work`, which must not throw, with the GIL released.
template <class Work> auto without_gil(Work work) {
    PyThreadState* state = PyEval_SaveThread();
    auto result = work();
    or_park([&] { PyEval_RestoreThread(state); });
    return result;
}

template <class... Args> nb::object call_python(nb::handle function, const Args&... args) {
    PyObject* result = or_park([&] {
        return PyObject_CallFunctionObjArgs(function.ptr(), nb::handle(args).ptr()..., nullptr);
    });
    if (!result) throw nb::python_error();
    return nb::steal(result);
}

// The body of a type slot. The launch path uses slots, as they skip overload resolution.
template <class Body> PyObject* slot(Body body) noexcept {
    try {
        return body().release().ptr();
    } catch (nb::python_error& error) {
        error.restore();
    } catch (const std::bad_alloc&) {
        PyErr_NoMemory();
    } catch (const std::exception& error) {
        PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return nullptr;
}
