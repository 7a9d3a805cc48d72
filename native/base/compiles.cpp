// Reports what the program gives to `compile`, `exec` and `eval`, whose source Python doesn't keep.
//
// An audit hook gets every event, such as each call of `id`. One written in Python would slow those
// down several times over, so this one filters them.
#include "base/binding.h"

#include <cstring>

namespace {

PyInterpreterState* interpreter;
nb::handle on_compile, on_exec;
thread_local bool awaits_exec = false;

int audit(const char* event, PyObject* arguments, void*) {
    bool is_compile = event[0] == 'c' && !std::strcmp(event, "compile");
    if (!is_compile && (event[0] != 'e' || std::strcmp(event, "exec") || !awaits_exec)) return 0;
    if (!Py_IsInitialized() || PyInterpreterState_Get() != interpreter) return 0;
    PyObject* function = (is_compile ? on_compile : on_exec).ptr();
    nb::object result = nb::steal(or_park([&] { return PyObject_CallObject(function, arguments); }));
    awaits_exec = result.ptr() == Py_True;
    return result.is_valid() ? 0 : -1;
}

} // namespace

void bind_compiles(nb::module_& m) {
    // If `compiled` returns True, `executed` gets the code object that the thread runs next.
    m.def("watch_compiles", [](nb::object compiled, nb::object executed) {
        on_compile = compiled.release(), on_exec = executed.release();
        bool is_first = !std::exchange(interpreter, PyInterpreterState_Get());
        if (is_first && PySys_AddAuditHook(audit, nullptr)) throw nb::python_error();
    });
}
