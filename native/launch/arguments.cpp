#include "launch/arguments.h"

#include <numpy/arrayscalars.h>

#include <bit>
#include <cstring>
#include <utility>

namespace {

constexpr size_t max_key_words = 1 << 14;

struct ScalarClass {
    PyTypeObject* type;
    int parts, part_bytes;
};

PyTypeObject *view_type, *ndarray_type, *datetime_type, *timedelta_type;
std::vector<ScalarClass> numpy_scalars;

Layout numpy_layout(PyObject* object) {
    auto* array = reinterpret_cast<PyArrayObject*>(object);
    return {reinterpret_cast<Word>(PyArray_DATA(array)), PyArray_NDIM(array), PyArray_DIMS(array),
            PyArray_STRIDES(array), PyArray_DESCR(array)};
}

bool is_allocated_by_numpy(PyObject* object) {
    for (; object && Py_TYPE(object) == ndarray_type; object = PyArray_BASE((PyArrayObject*)object))
        if (PyArray_FLAGS((PyArrayObject*)object) & NPY_ARRAY_OWNDATA) return true;
    return false;
}

bool read_scalar(PyObject* value, Word (&bits)[2]) {
    PyTypeObject* type = Py_TYPE(value);
    if (type == &PyFloat_Type) {
        bits[0] = std::bit_cast<Word>(PyFloat_AS_DOUBLE(value));
        return true;
    }
    if (type == &PyLong_Type || type == &PyBool_Type) {
        int overflow;
        bits[0] = PyLong_AsLongLongAndOverflow(value, &overflow);
        return !overflow;
    }
    if (type == &PyComplex_Type) {
        bits[0] = std::bit_cast<Word>(PyComplex_RealAsDouble(value));
        bits[1] = std::bit_cast<Word>(PyComplex_ImagAsDouble(value));
        return true;
    }
    for (auto [known, parts, bytes] : numpy_scalars) {
        if (known != type) continue;
        // A NumPy number is an object's header followed by the value.
        const char* data = reinterpret_cast<const char*>(value) + sizeof(PyObject);
        for (int part = 0; part < parts; ++part)
            std::memcpy(bits + part, data + part * bytes, bytes);
        return true;
    }
    return false;
}

// See `compiler/identity.py`. The collector calls this before and after each collection.
void empty_boxes(nb::dict boxes, nb::handle, nb::dict info) {
    if (nb::cast<int>(info["generation"]) < 2) return;
    for (bool again = true; std::exchange(again, false);) { // one object may hold another
        for (nb::handle item : boxes.items()) {
            nb::object box = item[1]();
            if (!box.is_none() && Py_SIZE(box.ptr())) {
                if (Py_REFCNT(PyList_GET_ITEM(box.ptr(), 0)) > 1) continue;
                // This frees the last item first, so the token's watchers run before the object's
                // finaliser does.
                if (PyList_SetSlice(box.ptr(), 0, 2, nullptr)) throw nb::python_error();
                again = true;
            }
            if (PyDict_GetItem(boxes.ptr(), item[0].ptr()) == item[1].ptr()) nb::del(boxes[item[0]]);
        }
    }
}

} // namespace

bool is_same_number(PyObject* a, PyObject* b) {
    if (Py_TYPE(a) != Py_TYPE(b)) return false;
    if (PyLong_CheckExact(a)) return PyObject_RichCompareBool(a, b, Py_EQ) == 1;
    Word first[2] = {}, second[2] = {};
    return read_scalar(a, first) && read_scalar(b, second) && first[0] == second[0] &&
           first[1] == second[1];
}

bool Arguments::add_scalar(PyObject* value) {
    Word bits[2] = {};
    return read_scalar(value, bits) && (leaves.emplace_back(bits[0], bits[1]), true);
}

bool Arguments::add_global(PyObject* value, const ArrayType& type) {
    size_t count = leaves.size();
    if (!read(value, false) || leaves.size() != count + 1 || !leaves[count].dtype) return false;
    held_.push_back(nb::borrow(value));
    const Leaf& leaf = leaves[count];
    Traits traits = leaf.view ? leaf.view->traits : Traits(leaf.layout());
    return leaf.ndim == type.ndim && traits.unit_axis == type.unit_axis &&
           (traits.alignment >= type.dtype->alignment) == type.aligned &&
           PyObject_RichCompareBool((PyObject*)leaf.dtype, (PyObject*)type.dtype, Py_EQ) == 1;
}

nb::object Arguments::with_held(nb::handle args) const {
    nb::list all(args);
    for (const nb::object& each : held_) all.append(each);
    return all;
}

inline void Arguments::add_identity(void* object) {
    add_word(reinterpret_cast<Word>(object));
    if (keep_alive) [[unlikely]]
        keep_alive->append(nb::handle(static_cast<PyObject*>(object)));
}

[[gnu::always_inline]] inline void Arguments::add_array(const Layout& layout, const Traits& traits,
                                                        const View* view, bool writable) {
    add_word(layout.ndim << 24 | (traits.unit_axis + 1) << 16 | traits.alignment << 8 | 1);
    add_identity(layout.dtype);
    read_only |= !writable;
    leaves.emplace_back(layout, view, writable);
}

// The key has the names of an instance's attributes, and the identity of a constant that has any.
bool Arguments::read_attributes(PyObject* value, bool constant) {
    PyTypeObject* type = Py_TYPE(value);
    if (!type->tp_dictoffset && !PyType_HasFeature(type, Py_TPFLAGS_MANAGED_DICT)) return true;
    nb::object own = nb::steal(PyObject_GenericGetDict(value, nullptr));
    if (!own) return PyErr_Clear(), false;
    add_word(PyDict_GET_SIZE(own.ptr()));
    PyObject* name;
    for (Py_ssize_t index = 0; PyDict_Next(own.ptr(), &index, &name, nullptr);) add_identity(name);
    if (constant && PyDict_GET_SIZE(own.ptr())) add_identity(value);
    return true;
}

[[gnu::always_inline]] inline bool Arguments::read_view(PyObject* value) {
    if (!nb::inst_ready(value)) [[unlikely]]
        return false;
    const View& view = *nb::inst_ptr<View>(value);
    mixed |= devctx && !devctx.is(view.devctx);
    devctx = view.devctx;
    add_array(view.layout, view.traits, &view, view.writable);
    return true;
}

// Each entry of the key starts with the value's type, or with an odd word for an `Array`, or with 0
// before an identity.
bool Arguments::read(PyObject* value, bool constant, int depth) {
    PyTypeObject* type = Py_TYPE(value);
    if (!constant && (type->tp_base == view_type || type == view_type)) return read_view(value);
    if (constant || type != &PyFloat_Type) return read_other(value, constant, depth);
    add_identity(type);
    leaves.emplace_back(std::bit_cast<Word>(PyFloat_AS_DOUBLE(value)), Word(0));
    return true;
}

[[gnu::noinline]] bool Arguments::read_other(PyObject* value, bool constant, int depth) {
    PyTypeObject* type = Py_TYPE(value);
    if (Word bits[2] = {}; read_scalar(value, bits)) {
        add_identity(type);
        if (constant)
            for (Word part : bits) add_word(part);
        else
            leaves.emplace_back(bits[0], bits[1]);
    } else if (!constant && PyType_IsSubtype(type, view_type)) {
        add_identity(type); // a subclass of `Array` may have an adapter
        return read_view(value);
    } else if (!constant && type == ndarray_type) {
        Layout layout = numpy_layout(value);
        on_host = true;
        may_be_ours |= !is_allocated_by_numpy(value);
        add_identity(type);
        add_array(layout, Traits(layout), nullptr,
                  PyArray_FLAGS(reinterpret_cast<PyArrayObject*>(value)) & NPY_ARRAY_WRITEABLE);
        auto* dtype = reinterpret_cast<const _PyArray_LegacyDescr*>(layout.dtype);
        if (dtype->type_num == NPY_VOID && dtype->names)
            add_identity(dtype->names); // which can be set in place
    } else if (PyTuple_Check(value)) {
        if (depth >= contract::MAX_DEPTH || key_.size() > max_key_words) return false;
        add_identity(type);
        add_word(PyTuple_GET_SIZE(value));
        if (!read_attributes(value, constant)) return false;
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(value); ++i)
            if (!read(PyTuple_GET_ITEM(value, i), constant, depth + 1)) return false;
    } else if (!constant && type == &PyList_Type) {
        held_.push_back(nb::steal(PyList_AsTuple(value)));
        add_identity(type);
        return held_.back() && read(held_.back().ptr(), false, depth);
    } else if (PyObject* names = constant || !fields_ || !PyDict_GET_SIZE(fields_.ptr())
                                     ? nullptr
                                     : PyDict_GetItem(fields_.ptr(), (PyObject*)type)) {
        if (depth >= contract::MAX_DEPTH || key_.size() > max_key_words) return false;
        add_identity(type);
        if (!read_attributes(value, false)) return false;
        for (nb::handle name : nb::borrow<nb::tuple>(names)) {
            held_.push_back(nb::getattr(value, name, nb::handle()));
            if (!held_.back() || !read(held_.back().ptr(), false, depth + 1)) return false;
        }
    } else if (!constant && (type == datetime_type || type == timedelta_type)) {
        auto* time = reinterpret_cast<PyDatetimeScalarObject*>(value);
        add_identity(type);
        add_word(Word(time->obmeta.base) << 32 | uint32_t(time->obmeta.num));
        leaves.emplace_back(Word(time->obval), Word(0));
    } else if (PyMethod_Check(value)) { // which is a new object at each `thing.method`
        if (depth >= contract::MAX_DEPTH) return false;
        add_identity(type);
        return read(PyMethod_GET_FUNCTION(value), true, depth + 1) &&
               read(PyMethod_GET_SELF(value), true, depth + 1);
    } else {
        add_word(0);
        add_identity(value);
    }
    return true;
}

void bind_arguments(nb::module_& m) {
    auto numpy = [](const char* name) {
        nb::object type = nb::module_::import_("numpy").attr(name);
        return reinterpret_cast<PyTypeObject*>(type.release().ptr());
    };
    ndarray_type = numpy("ndarray");
    datetime_type = numpy("datetime64"), timedelta_type = numpy("timedelta64");
    view_type = reinterpret_cast<PyTypeObject*>(nb::type<View>().ptr());

    m.def("add_scalar_class", [](nb::type_object type, int parts, int part_bytes) {
        numpy_scalars.push_back({(PyTypeObject*)type.release().ptr(), parts, part_bytes});
    });
    m.def("empty_boxes", empty_boxes);
    m.def("traits", [](nb::handle array) {
        Traits traits = Py_IS_TYPE(array.ptr(), ndarray_type) ? Traits(numpy_layout(array.ptr()))
                                                              : nb::cast<const View&>(array).traits;
        return std::tuple(traits.unit_axis, traits.alignment);
    });
}
