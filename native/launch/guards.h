// Evaluates the guards of `lanewise.compiler.guards` without running bytecode.
#pragma once

#include "launch/arguments.h"

#include <algorithm>
#include <cstring>
#include <map>

// Ctrl-C may come in a property that a guard reads.
inline void clear_error() {
    if (!PyErr_Occurred()) return;
    if (!PyErr_ExceptionMatches(PyExc_Exception)) throw nb::python_error();
    PyErr_Clear();
}

// Borrows an `Identity`, whose object may be freed at any time, or else a number or `MISSING`.
struct Reference {
    Reference(nb::handle held, nb::handle missing) {
        if (held.is(missing)) return;
        weak = reinterpret_cast<PyWeakReference*>(nb::getattr(held, "weak", nb::handle()).ptr());
        object = weak ? (PyObject*)nb::cast<Word>(held.attr("address")) : held.ptr();
    }
    bool is_alive() const { return weak->wr_object != Py_None && Py_REFCNT(weak->wr_object) > 0; }
    bool matches(PyObject* found) const {
        if (weak) return found == object && is_alive();
        return found == object || (found && object && is_same_number(found, object));
    }

    PyObject* object = nullptr;
    PyWeakReference* weak = nullptr;
};

// Borrows its objects from the Python guard.
class Guard {
public:
    // The kind of guard and its fields are found by their names in Python.
    Guard(nb::handle guard, nb::handle missing)
        : subject_(guard.attr("subject"), missing), expected_(missing, missing),
          key_(guard.attr("key").ptr()), guard_(guard.ptr()) {
        static const std::map<std::string_view, Test> tests = {
            {"Lookup", Lookup},   {"Own", Own},           {"Attribute", Attribute},
            {"Cell", Cell},       {"Class", Class},       {"Items", Items},
            {"Entries", Entries}, {"Contents", Contents}, {"Result", Result}};
        auto field = [&](const char* name) { return nb::getattr(guard, name, nb::handle()).ptr(); };
        test_ = tests.at(Py_TYPE(guard_)->tp_name);
        detail_ = field(test_ == Result ? "function" : "contents"), shape_ = field("shape");
        for (nb::handle each : guard.attr("expected")) all_expected_.emplace_back(each, missing);
        if (!all_expected_.empty()) expected_ = all_expected_[0];
        if (test_ == Cell) slot_ = PyLong_AsSsize_t(key_);
        is_dict_ = test_ == Lookup || test_ == Entries;
        if (test_ == Attribute && subject_.is_alive() && PyFunction_Check(subject_.object) &&
            nb::handle(key_).equal(nb::str("__code__")))
            test_ = Code;
    }

    // Python evaluates the guard again if this is false, so it may be false when in doubt.
    bool holds() const {
        if (!subject_.is_alive()) [[unlikely]]
            return true;
        if (test_ == Code) return expected_.matches(PyFunction_GET_CODE(subject_.object));
        Word seen = version();
        if (seen && seen == version_) return true;
        bool same = compare(subject_.object);
        if (!same || !expected_.object) clear_error();
        if (same) version_ = seen;
        return same;
    }

    // Whether it guards the elements of an array within a range of addresses.
    bool overlaps(std::pair<Word, Word> range) const {
        if (test_ != Contents || !subject_.is_alive()) return false;
        auto* array = reinterpret_cast<PyArrayObject*>(subject_.object);
        auto [begin, end] =
            bounds_of({Word(PyArray_DATA(array)), PyArray_NDIM(array), PyArray_DIMS(array),
                       PyArray_STRIDES(array), PyArray_DESCR(array)});
        return begin < range.second && range.first < end;
    }

private:
    // The last is a special case of `Attribute`.
    enum Test { Lookup, Own, Attribute, Cell, Class, Items, Entries, Contents, Result, Code };

    // The dict's version tag, which exists before Python 3.13 and not for a split table, or 0.
    Word version() const {
#if PY_VERSION_HEX < 0x030D0000
        _Py_COMP_DIAG_PUSH _Py_COMP_DIAG_IGNORE_DEPR_DECLS;
        auto* dict = reinterpret_cast<PyDictObject*>(subject_.object);
        if (is_dict_ && !dict->ma_values) return dict->ma_version_tag;
        _Py_COMP_DIAG_POP
#endif
            return 0;
    }

    // What may run Python code holds the subject meanwhile.
    [[gnu::noinline]] bool compare(PyObject* subject) const {
        switch (test_) {
        case Lookup: return expected_.matches(look_up(nb::borrow(subject).ptr()));
        case Code: break;
        case Class: return expected_.matches((PyObject*)Py_TYPE(subject));
        case Cell:
            return expected_.matches(
                PyCell_GET(PyTuple_GET_ITEM(PyFunction_GET_CLOSURE(subject), slot_)));
        case Own: {
            nb::object own = nb::steal(PyObject_GenericGetDict(nb::borrow(subject).ptr(), nullptr));
            return own && expected_.matches(look_up(own.ptr()));
        }
        case Attribute:
            return expected_.matches(
                nb::steal(PyObject_GetAttr(nb::borrow(subject).ptr(), key_)).ptr());
        case Items: return has_same_items(subject);
        case Entries: return has_same_entries(subject);
        case Contents: return has_same_contents(nb::borrow(subject).ptr());
        case Result: return has_same_result(nb::borrow(subject).ptr());
        }
        return false;
    }

    bool has_same_items(PyObject* list) const {
        std::span items(PySequence_Fast_ITEMS(list), PyList_GET_SIZE(list));
        return std::ranges::equal(all_expected_, items, [](const Reference& old, PyObject* item) {
            return !old.object || old.matches(item);
        });
    }

    bool has_same_entries(PyObject* dict) const {
        if (2 * size_t(PyDict_GET_SIZE(dict)) != all_expected_.size()) return false;
        PyObject *key, *value;
        const Reference* expected = all_expected_.data();
        for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value); expected += 2)
            if (!expected[0].matches(key) || !expected[1].matches(value)) return false;
        return true;
    }

    bool has_same_contents(PyObject* subject) const {
        auto* array = reinterpret_cast<PyArrayObject*>(subject);
        if ((PyObject*)PyArray_DESCR(array) != key_ || PyArray_NDIM(array) != Py_SIZE(shape_))
            return false;
        for (int axis = 0; axis < PyArray_NDIM(array); ++axis)
            if (PyArray_DIM(array, axis) != PyLong_AsSsize_t(PyTuple_GET_ITEM(shape_, axis)))
                return false;
        if (PyArray_IS_C_CONTIGUOUS(array))
            return !std::memcmp(PyArray_DATA(array), PyBytes_AS_STRING(detail_),
                                PyBytes_GET_SIZE(detail_));
        nb::object bytes = nb::steal(PyObject_CallMethod(subject, "tobytes", nullptr));
        return bytes && PyObject_RichCompareBool(bytes.ptr(), detail_, Py_EQ) == 1;
    }

    // Only Python knows whether another object is the same constant.
    [[gnu::cold]] bool has_same_result(PyObject* subject) const {
        std::vector<PyObject*> given{subject};
        for (nb::handle each : nb::handle(key_)) given.push_back(each.ptr());
        auto call = [&] { return PyObject_Vectorcall(detail_, &given[0], given.size(), nullptr); };
        nb::object result = nb::steal(or_park(call));
        if (!result) return false;
        if (PyBool_Check(result.ptr())) return result.ptr() == expected_.object;
        auto matches = [&] { return PyObject_CallMethod(guard_, "matches", "(O)", result.ptr()); };
        return nb::steal(or_park(matches)).ptr() == Py_True;
    }

    // An entry seldom moves, and checking its old slot costs a third of a hash lookup.
    PyObject* look_up(PyObject* dict) const {
        PyObject *key, *value;
        Py_ssize_t position = slot_;
        if (position >= 0 && PyDict_Next(dict, &position, &key, &value) && key == key_)
            return value;
        if (!std::exchange(has_searched_, true)) [[unlikely]]
            for (Py_ssize_t at = 0, next = 0; PyDict_Next(dict, &next, &key, nullptr); at = next)
                if (key == key_) slot_ = at;
        return PyDict_GetItemWithError(dict, key_);
    }

    Test test_;
    bool is_dict_;
    mutable bool has_searched_ = false;
    mutable Word version_ = 0; // the dict's, when the guard last held
    Reference subject_, expected_;
    PyObject* key_;
    mutable Py_ssize_t slot_ = -1;
    PyObject *guard_, *detail_, *shape_;
    std::vector<Reference> all_expected_;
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
