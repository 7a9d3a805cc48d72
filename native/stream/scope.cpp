#include "stream/stream.h"

namespace {

nb::handle variable, default_devctx;

int devctx_at, streams_at, interceptor_at; // the indices of these fields in a `Scope`

// The context variable holds the scope for at least as long as the caller runs no Python.
PyObject* read(int field) {
    PyObject* scope;
    if (PyContextVar_Get(variable.ptr(), nullptr, &scope)) throw nb::python_error();
    Py_DECREF(scope);
    return PyTuple_GET_ITEM(scope, field);
}

} // namespace

nb::handle current_devctx() {
    PyObject* devctx = read(devctx_at);
    return devctx == Py_None ? default_devctx : devctx == Py_False ? nb::handle() : devctx;
}

Stream* current_stream(nb::handle devctx) {
    if (PyObject* streams = read(streams_at); PyDict_GET_SIZE(streams))
        if (PyObject* entry = PyDict_GetItem(streams, devctx.ptr()))
            return nb::inst_ptr<Stream>(PyTuple_GET_ITEM(entry, 0));
    return Stream::of_thread(devctx);
}

bool has_current_streams() { return PyDict_GET_SIZE(read(streams_at)); }

bool is_intercepted() { return read(interceptor_at) != Py_None; }

void bind_scope(nb::module_& m) {
    m.def("set_scope_variable", [](nb::object value, nb::tuple fields) {
        auto at = [&](const char* name) { return nb::cast<int>(fields.attr("index")(name)); };
        devctx_at = at("devctx"), streams_at = at("streams"), interceptor_at = at("interceptor");
        variable = value.release();
    });
    m.def("set_default_devctx", [](nb::object devctx) { default_devctx = devctx.release(); });
}
