#include "stream/stream.h"

namespace {

nb::handle variable, default_devctx, caller_variable, find_caller;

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

// The variable holds a caller, and a weak reference to the context that it was found for. A new
// task starts with a copy of its creator's context.
nb::handle current_caller() {
    PyObject* found;
    if (PyContextVar_Get(caller_variable.ptr(), Py_None, &found)) throw nb::python_error();
    nb::object entry = nb::steal(found);
    PyThreadState* thread = PyThreadState_Get();
    if (found != Py_None) [[likely]] {
        auto* context = reinterpret_cast<PyWeakReference*>(PyTuple_GET_ITEM(found, 1));
        if (context->wr_object == thread->context) [[likely]]
            return PyTuple_GET_ITEM(found, 0);
    }
    if (!thread->context) caller_variable.attr("set")(nb::none()); // which makes one
    nb::weakref context{nb::handle(thread->context)};
    nb::object caller =
        call_python(find_caller, context, found == Py_None ? found : PyTuple_GET_ITEM(found, 0));
    caller_variable.attr("set")(nb::make_tuple(caller, context));
    return caller;
}

void bind_scope(nb::module_& m) {
    m.def("set_caller_finder", [](nb::object variable, nb::object find) {
        caller_variable = variable.release(), find_caller = find.release();
    });
    m.def("current_caller", [] { return nb::borrow(current_caller()); });
    m.def("set_scope_variable", [](nb::object value, nb::tuple fields) {
        auto at = [&](const char* name) { return nb::cast<int>(fields.attr("index")(name)); };
        devctx_at = at("devctx"), streams_at = at("streams"), interceptor_at = at("interceptor");
        variable = value.release();
    });
    m.def("set_default_devctx", [](nb::object devctx) { default_devctx = devctx.release(); });
}
