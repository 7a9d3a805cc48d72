// Swapping a handler in and out costs two system calls, too much for each critical section. So
// `on_signal` stays in front of Python's own C handler, and passes on whatever comes outside one.
// Python's table of handlers is left alone, and so is a C handler that another library installed.
#include "base/interrupts.h"

#include <atomic>
#include <csignal>

namespace {

thread_local int depth = 0;          // of nested critical sections
std::atomic<bool> deferring = false; // whether the main thread is in one
std::atomic<uint64_t> deferred = 0;  // a bit for each signal, from 1 to 64
std::atomic<int> handling = 0;       // the threads that are in `on_signal`
void (*python_handler)(int) = nullptr;
nb::handle get_handler, set_handler;

void on_signal(int number) {
    ++handling;
    deferring ? void(deferred |= 1ull << (number - 1)) : python_handler(number);
    --handling;
}

// `signal.signal` displaces `on_signal` without notice, so this checks once in a millisecond.
void install() try {
    static int64_t checked = -1;
    timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    int64_t milliseconds = now.tv_sec * 1000 + now.tv_nsec / 1000'000;
    if (std::exchange(checked, milliseconds) == milliseconds) return;
    for (int number = 1; number <= 64; ++number) {
        struct sigaction action, pythons;
        nb::object handler = get_handler(number);
        if (!PyCallable_Check(handler.ptr()) || sigaction(number, nullptr, &action)) continue;
        if (!python_handler) { // its address shows only when Python has just installed it
            set_handler(number, handler);
            sigaction(number, &action, &pythons);
            python_handler = pythons.sa_handler;
        }
        if (std::exchange(action.sa_handler, on_signal) == python_handler)
            sigaction(number, &action, nullptr);
    }
} catch (nb::python_error& error) {
    if (!error.matches(PyExc_ValueError)) throw;
    ReentrantLock::main_thread = {}; // before Python 3.13, `threading` can name the wrong thread
}

// Leaving the outermost section hands the deferred signals to Python, which runs their handlers.
void set_depth(int value) {
    bool changes = bool(std::exchange(depth, value)) != bool(value);
    if (!changes || pthread_self() != ReentrantLock::main_thread) return;
    deferring = value;
    while (handling) continue; // another thread may have read the old value
    for (uint64_t bits = value || !deferred ? 0 : deferred.exchange(0); bits; bits &= bits - 1)
        python_handler(__builtin_ctzll(bits) + 1);
}

struct NoLock {
    void lock() {}
    void unlock() {}
};

template <class Lock> PyObject* enter(PyObject* self, PyObject*) {
    return slot([&] {
        bool is_outermost = !depth && pthread_self() == ReentrantLock::main_thread;
        if (is_outermost) install();
        std::unique_lock guard(*nb::inst_ptr<Lock>(self));
        set_depth(depth + 1);
        if (is_outermost && or_park(PyErr_CheckSignals)) { // one that came just before
            set_depth(0);
            throw nb::python_error();
        }
        guard.release();
        return nb::none();
    });
}

template <class Lock> PyObject* leave(PyObject* self, PyObject* const*, Py_ssize_t) {
    nb::inst_ptr<Lock>(self)->unlock();
    set_depth(depth - 1);
    Py_RETURN_NONE;
}

template <class Lock> auto bind_section(nb::module_& m, const char* name) {
    static PyMethodDef methods[] = {
        {"__enter__", enter<Lock>, METH_NOARGS, nullptr},
        {"__exit__", PyCFunction((void*)leave<Lock>), METH_FASTCALL, {}},
        {}};
    static PyType_Slot slots[] = {{Py_tp_methods, methods}, {}};
    return nb::class_<Lock>(m, name, nb::type_slots(slots));
}

// Calls `arguments[0]` with the rest, if there are any, as if outside all critical sections.
PyObject* reopened(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
    return slot([&] {
        int outer = depth;
        set_depth(0);
        nb::object result = !count ? nb::none() : nb::steal(or_park([&] {
            return PyObject_Vectorcall(arguments[0], arguments + 1, count - 1, nullptr);
        }));
        bool failed = !result || or_park(PyErr_CheckSignals);
        set_depth(outer);
        if (failed) throw nb::python_error();
        return result;
    });
}

} // namespace

void check_signals() {
    if (!nb::steal(reopened(nullptr, nullptr, 0))) throw nb::python_error();
}

bool ReentrantLock::after_fork() {
    if (std::exchange(forks_, forks) == forks || owner_ == main_thread) return false;
    bool was_held = count_;
    new (this) ReentrantLock(is_brief_);
    return was_held;
}

void ReentrantLock::wait() {
    while (!without_gil([&] { return mutex_.try_lock_for(std::chrono::milliseconds(20)); }))
        if (!is_brief_) check_signals();
}

void bind_interrupts(nb::module_& m) {
    nb::object signal = nb::module_::import_("_signal");
    get_handler = nb::getattr(signal, "getsignal").release();
    set_handler = nb::getattr(signal, "signal").release();
    ReentrantLock::main_thread =
        nb::cast<pthread_t>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
    pthread_atfork(nullptr, nullptr, [] {
        ReentrantLock::main_thread = pthread_self(), ++ReentrantLock::forks;
        deferring = depth, deferred = handling = 0;
    });

    bind_section<NoLock>(m, "CriticalSection");
    m.attr("critical_section") = NoLock();
    bind_section<ReentrantLock>(m, "Lock")
        .def(nb::init<bool>(), "is_brief"_a = false)
        .def("acquire", &ReentrantLock::lock)
        .def("release", &ReentrantLock::unlock)
        .def("locked", &ReentrantLock::locked);
    static PyMethodDef functions[] = {
        {"interruptible", PyCFunction((void*)reopened), METH_FASTCALL, nullptr}, {}};
    if (PyModule_AddFunctions(m.ptr(), functions)) throw nb::python_error();
}
