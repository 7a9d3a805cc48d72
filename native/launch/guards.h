// Evaluates the guards of `lanewise.compiler.guards` without running bytecode.
#pragma once

#include "launch/arguments.h"

#include <algorithm>
#include <cstring>
#include <map>

// Borrows its objects from the Python guard.
class Guard {
public:
    // The kind of guard and its fields are found by their names in Python.
    Guard(nb::handle guard, nb::handle missing) : guard_(guard.ptr()) {
        static const std::map<std::string_view, Test> tests = {
            {"Lookup", Lookup},   {"Attribute", Attribute}, {"Class", Class},  {"Items", Items},
            {"Entries", Entries}, {"Contents", Contents},   {"Result", Result}};
        auto field = [&](const char* name) { return nb::getattr(guard, name, nb::handle()).ptr(); };
        test_ = tests.at(Py_TYPE(guard_)->tp_name);
        subject_ = field("subject"), expected_ = field("expected"), shape_ = field("shape");
        key_ = field(test_ == Result ? "arguments" : test_ == Contents ? "dtype" : "key");
        if (expected_ == missing.ptr()) expected_ = nullptr;
        is_dict_ = (test_ == Lookup || test_ == Entries) && PyDict_Check(subject_);
        if (is_dict_ && test_ == Lookup) {
            PyObject* key;
            for (Py_ssize_t at = 0, next = 0; PyDict_Next(subject_, &next, &key, nullptr);
                 at = next)
                if (key == key_) slot_ = at;
        }
        auto is = [&](const char* name) { return nb::handle(key_).equal(nb::str(name)); };
        if (test_ == Attribute && PyFunction_Check(subject_) && is("__code__")) test_ = Code;
        if (test_ == Attribute && PyCell_Check(subject_) && is("cell_contents")) test_ = Cell;
    }

    // Python evaluates the guard again if this is false, so it may be false when in doubt.
    bool holds() const {
        Word seen = version();
        if (seen && seen == version_) return true;
        bool same = compare();
        if (!same || !expected_) clear_error();
        if (same) version_ = seen;
        return same;
    }

private:
    // The last two are special cases of `Attribute`.
    enum Test { Lookup, Attribute, Class, Items, Entries, Contents, Result, Code, Cell };

    // Ctrl-C may come in a property that a guard reads.
    static void clear_error() {
        if (!PyErr_Occurred()) return;
        if (!PyErr_ExceptionMatches(PyExc_Exception)) throw nb::python_error();
        PyErr_Clear();
    }

    // The dict's version tag, which exists before Python 3.13 and not for a split table, or 0.
    Word version() const {
#if PY_VERSION_HEX < 0x030D0000
        _Py_COMP_DIAG_PUSH _Py_COMP_DIAG_IGNORE_DEPR_DECLS;
        auto* dict = reinterpret_cast<PyDictObject*>(subject_);
        if (is_dict_ && !dict->ma_values) return dict->ma_version_tag;
        _Py_COMP_DIAG_POP
#endif
            return 0;
    }

    bool compare() const {
        switch (test_) {
        case Lookup: return is_dict_ && look_up() == expected_;
        case Code: return PyFunction_GET_CODE(subject_) == expected_;
        case Cell: return PyCell_GET(subject_) == expected_;
        case Attribute: return nb::steal(PyObject_GetAttr(subject_, key_)).ptr() == expected_;
        case Items:
            return PyList_Check(subject_) &&
                   PyList_GET_SIZE(subject_) == PyTuple_GET_SIZE(expected_) &&
                   std::equal(PySequence_Fast_ITEMS(expected_),
                              PySequence_Fast_ITEMS(expected_) + PyTuple_GET_SIZE(expected_),
                              PySequence_Fast_ITEMS(subject_));
        case Class: return (PyObject*)Py_TYPE(subject_) == expected_;
        case Entries: return is_dict_ && has_same_entries();
        case Contents: return has_same_contents();
        case Result: return has_same_result();
        }
        return false;
    }

    bool has_same_entries() const {
        if (2 * PyDict_GET_SIZE(subject_) != PyTuple_GET_SIZE(expected_)) return false;
        PyObject *key, *value, **expected = PySequence_Fast_ITEMS(expected_);
        for (Py_ssize_t position = 0; PyDict_Next(subject_, &position, &key, &value); expected += 2)
            if (key != expected[0] || value != expected[1]) return false;
        return true;
    }

    bool has_same_contents() const {
        auto* array = reinterpret_cast<PyArrayObject*>(subject_);
        if ((PyObject*)PyArray_DESCR(array) != key_ || PyArray_NDIM(array) != Py_SIZE(shape_))
            return false;
        for (int axis = 0; axis < PyArray_NDIM(array); ++axis)
            if (PyArray_DIM(array, axis) != PyLong_AsSsize_t(PyTuple_GET_ITEM(shape_, axis)))
                return false;
        if (PyArray_IS_C_CONTIGUOUS(array))
            return !std::memcmp(PyArray_DATA(array), PyBytes_AS_STRING(expected_),
                                PyBytes_GET_SIZE(expected_));
        nb::object bytes = nb::steal(PyObject_CallMethod(subject_, "tobytes", nullptr));
        return bytes && PyObject_RichCompareBool(bytes.ptr(), expected_, Py_EQ) == 1;
    }

    // Only Python knows whether another object is the same constant.
    [[gnu::cold]] bool has_same_result() const {
        nb::object result = nb::steal(or_park([&] { return PyObject_CallObject(subject_, key_); }));
        if (!result) return false;
        if (PyBool_Check(result.ptr())) return result.ptr() == expected_;
        auto matches = [&] { return PyObject_CallMethod(guard_, "matches", "(O)", result.ptr()); };
        return nb::steal(or_park(matches)).ptr() == Py_True;
    }

    // An entry seldom moves, and checking its old slot costs a third of a hash lookup.
    PyObject* look_up() const {
        PyObject *key, *value;
        Py_ssize_t position = slot_;
        if (position >= 0 && PyDict_Next(subject_, &position, &key, &value) && key == key_)
            return value;
        return PyDict_GetItemWithError(subject_, key_);
    }

    Test test_;
    bool is_dict_;
    mutable Word version_ = 0; // the dict's, when the guard last held
    Py_ssize_t slot_ = -1;
    PyObject *guard_, *subject_, *key_, *shape_, *expected_;
};

// The Python subclass owns all that these borrow, where the garbage collector can see it.
struct Guards {
    Guards(nb::handle owned, nb::handle missing) {
        for (nb::handle guard : owned) guards.emplace_back(guard, missing);
    }
    bool hold() const {
        return std::ranges::all_of(guards, [](const Guard& guard) { return guard.holds(); });
    }

    std::vector<Guard> guards;
};
