// Reads a launch's sizes. Whatever this rejects goes to `lanewise.api.base.sizes`, which raises.
#pragma once

#include "launch/plan.h"

#include <algorithm>

using contract::MAX_EXTENT;

inline PyTypeObject* numpy_integer; // `bind_kernel` looks it up

inline int64_t read_numpy_size(PyObject* value) {
    int64_t size = PyObject_TypeCheck(value, numpy_integer) ? PyLong_AsLongLong(value) : -1;
    if (size < 0) PyErr_Clear();
    return size;
}

inline bool read_size(PyObject* value, int64_t& size) {
    int overflow;
    size = PyLong_CheckExact(value) ? PyLong_AsLongLongAndOverflow(value, &overflow)
                                    : read_numpy_size(value);
    return size >= 0 && size <= MAX_EXTENT;
}

// Reads an int, or a tuple of at most `most` ints, and returns the rank, or -1. Axes after the
// third are folded into the third.
inline int read_axes(PyObject* value, size_t most, bool reverse, Axes& axes) {
    std::span<PyObject*> items(&value, 1);
    if (PyTuple_CheckExact(value)) items = {PySequence_Fast_ITEMS(value), size_t(Py_SIZE(value))};
    if (items.size() > most) return -1;
    int64_t total = 1, size;
    for (size_t i = 0; i < items.size(); ++i) {
        if (!read_size(items[reverse ? items.size() - 1 - i : i], size) ||
            __builtin_mul_overflow(total, std::max<int64_t>(size, 1), &total) || total > MAX_EXTENT)
            return -1;
        axes[std::min<size_t>(i, 2)] *= size;
    }
    return items.size();
}

inline bool read_shape(nb::handle shape, Geometry& geometry) {
    geometry.shape = nb::borrow(shape);
    geometry.rank = read_axes(shape.ptr(), contract::MAX_RANK, true, geometry.extent);
    return geometry.rank >= 0;
}

inline bool read_groups(nb::handle groups, nb::handle group, Geometry& geometry) {
    return read_axes(groups.ptr(), 3, false, geometry.extent) > 0 &&
           read_axes(group.ptr(), 3, false, geometry.group) > 0 && volume(geometry.group) > 0 &&
           volume(geometry.extent) <= MAX_EXTENT / volume(geometry.group);
}
