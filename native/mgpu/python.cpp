#include "python.h"

#include <atomic>
#include <csignal>
#include <mutex>

#include <dlfcn.h>

// A function of the Python that is in the process, looked up once.
#define PY(name)                                                                                   \
    ([] {                                                                                          \
        static auto found = reinterpret_cast<decltype(&name)>(dlsym(RTLD_DEFAULT, #name));         \
        return found;                                                                              \
    }())

namespace {

constexpr size_t max_arguments = 16;

bool is_present() { return dlsym(RTLD_DEFAULT, "Py_IsInitialized"); }
bool is_running() { return is_present() && PY(Py_IsInitialized)(); }
bool is_our_version() { return std::string(PY(Py_GetVersion)()).starts_with(VERSION_TEXT "."); }

bool hosted = is_running(); // whether the interpreter is the program's, and not ours
std::atomic<bool> starting = false, attached = false, exiting = false;
std::once_flag once;
PyObject* calls = nullptr;
thread_local const char* current = ""; // the call that a failure to start is told of

void check(PyStatus status, const Installation& python) {
    if (PY(PyStatus_Exception)(status))
        give_up(python.executable + " didn't start: " + (status.err_msg ? status.err_msg : "exit"));
}

// Leaves the program's locale, standard streams and signals as they are.
void start_interpreter() {
    starting = true;
    Installation python = find_python();
    if (!is_present() && !dlopen(python.library.c_str(), RTLD_NOW | RTLD_GLOBAL))
        give_up(dlerror());
    if (!is_our_version()) give_up("the program is linked with another Python than " VERSION_TEXT);

    PyPreConfig early;
    PY(PyPreConfig_InitPythonConfig)(&early);
    early.configure_locale = 0;
    early.utf8_mode = 1;
    check(PY(Py_PreInitialize)(&early), python);
    PyConfig config;
    PY(PyConfig_InitPythonConfig)(&config);
    config.install_signal_handlers = config.configure_c_stdio = config.faulthandler = 0;
    const char* executable = python.executable.c_str();
    check(PY(PyConfig_SetBytesString)(&config, &config.program_name, executable), python);
    check(PY(Py_InitializeFromConfig)(&config), python);
    PY(PyConfig_Clear)(&config);

    struct sigaction before; // the first import of this module takes Ctrl-C in any case
    sigaction(SIGINT, nullptr, &before);
    PY(Py_DecRef)(PY(PyImport_ImportModule)("_signal"));
    sigaction(SIGINT, &before, nullptr);

    std::string packages = own_folder() + "/.."; // as after `pip install --target`
    PY(PyList_Append)(PY(PySys_GetObject)("path"), PY(PyUnicode_DecodeFSDefault)(packages.c_str()));
    PY(PyEval_SaveThread)();
}

PyObject* take_error() {
    PyObject *kind, *error, *traceback;
    PY(PyErr_Fetch)(&kind, &error, &traceback);
    PY(PyErr_NormalizeException)(&kind, &error, &traceback);
    if (traceback) PY(PyException_SetTraceback)(error, traceback);
    PY(Py_DecRef)(kind);
    PY(Py_DecRef)(traceback);
    return error;
}

int64_t call(Entry& entry, std::initializer_list<Argument> arguments) {
    PyGILState_STATE state = PY(PyGILState_Ensure)();
    if (!entry.function) entry.function = PY(PyObject_GetAttrString)(calls, entry.name);
    PyObject *objects[max_arguments], *result = nullptr;
    size_t count = 0;
    for (auto [number, text] : arguments) {
        objects[count] = text ? PY(PyBytes_FromString)(text) : PY(PyLong_FromLongLong)(number);
        if (objects[count]) ++count;
    }
    if (entry.function && count == arguments.size())
        result = PY(PyObject_Vectorcall)(entry.function, objects, count, nullptr);
    int64_t number = result && PyLong_Check(result) ? PY(PyLong_AsLongLong)(result) : 0;
    if (!result) {
        result = PY(PyObject_CallMethod)(calls, "fail", "sN", entry.name, take_error());
        PY(PyErr_Clear)();
        if (!hosted) give_up("");
    }
    while (count) PY(Py_DecRef)(objects[--count]);
    PY(Py_DecRef)(result);
    PY(PyGILState_Release)(state);
    return number;
}

void leave() {
    static Entry entry{"exit"};
    if (!exiting.exchange(true)) call(entry, {});
}

// Handlers run last first, and ours needs the drivers. So Python asks again after starting one.
void watch_exit() {
    if (!hosted) atexit(leave);
}

// A running Python goes on, with a library that does nothing.
void refuse(const std::string& cause) {
    if (!hosted) give_up(cause);
    fprintf(stderr, "lanewise: %s: %s\n", current, cause.c_str());
    exiting = true;
}

void attach() {
    if (!(hosted = hosted || is_running())) start_interpreter();
    if (!PY(Py_IsInitialized)()) return;
    if (!is_our_version()) return refuse("this library is for Python " VERSION_TEXT " alone");
    PyGILState_STATE state = PY(PyGILState_Ensure)();
    int32_t (*device)() = [] { return thread_device; };
    calls = PY(PyImport_ImportModule)("lanewise.mlir.calls");
    if (!calls || !PY(PyObject_CallMethod)(calls, "attach", "iKK", int(hosted), uint64_t(device),
                                           uint64_t(watch_exit))) {
        PyObject* text = PY(PyObject_ASCII)(take_error());
        refuse(std::string("Python can't import Lanewise: ") + PY(PyUnicode_AsUTF8)(text) +
               (hosted ? "" : ". Set LANEWISE_PYTHON to the one that it is installed for"));
    }
    PY(PyGILState_Release)(state);
    watch_exit();
    attached = true;
}

// Keeps Python's state for a thread from call to call. Dropping it takes the GIL, so this is only
// for our own interpreter: in another, a thread that joins this one might hold the GIL.
struct Visitor {
    Visitor() {
        if (PY(PyGILState_GetThisThreadState)()) return;
        PY(PyGILState_Ensure)();
        state = PY(PyEval_SaveThread)();
    }
    ~Visitor() {
        if (!state || exiting) return;
        PY(PyEval_RestoreThread)(state);
        PY(PyGILState_Release)(PyGILState_UNLOCKED);
    }
    PyThreadState* state = nullptr;
};

// A thread that holds the GIL must let go of it, as the one that is attaching needs it.
[[gnu::cold]] void attach_once() {
    if (!is_running() || starting) return std::call_once(once, attach);
    PyGILState_STATE held = PY(PyGILState_Ensure)();
    PyThreadState* state = PY(PyEval_SaveThread)();
    std::call_once(once, attach);
    PY(PyEval_RestoreThread)(state);
    PY(PyGILState_Release)(held);
}

} // namespace

void give_up(const std::string& cause) {
    fflush(nullptr);
    if (!cause.empty()) fprintf(stderr, "lanewise: %s: %s\n", current, cause.c_str());
    _exit(1); // a destructor might wait for this very thread
}

int64_t Entry::operator()(std::initializer_list<Argument> arguments) {
    if (!attached) {
        current = name;
        attach_once();
    }
    if (exiting || !PY(Py_IsInitialized)()) return 0;
    if (!hosted) thread_local Visitor visitor;
    return call(*this, arguments);
}
