// What Python can't do as a process ends: change its exit status, and answer SIGTERM at once.
#include "base/binding.h"

#include <csignal>
#include <cstdlib>
#include <thread>

#include <semaphore.h>

namespace {

using namespace std::chrono_literals;

pid_t failed_process = 0, watched_process = 0; // a forked child inherits the handlers
sem_t terminating;

// glibc lets a handler call `exit` again, and goes on with the handlers that are left.
void set_failure_status() {
    if (std::exchange(failed_process, getpid())) return;
    on_exit(
        [](int status, void*) {
            if (!status && failed_process == getpid()) std::exit(1);
        },
        nullptr);
}

// A handler of Python's would wait for the main thread, which may be in a long call. So `last` runs
// on a thread of its own, and SIGTERM ends the process when that returns, or else after a second.
void before_termination(nb::object last) {
    struct sigaction action;
    auto handler = [](int) {
        watched_process == getpid() ? sem_post(&terminating) : raise(SIGTERM);
    };
    sigaction(SIGTERM, nullptr, &action);
    if (action.sa_handler != SIG_DFL && action.sa_handler != +handler) return;
    sem_init(&terminating, 0, 0);
    std::thread([last = last.release()] {
        while (sem_wait(&terminating)) continue;
        std::thread([last] {
            or_park([&] { return PyGILState_Ensure(), PyObject_CallNoArgs(last.ptr()); });
            kill(getpid(), SIGTERM);
        }).detach();
        std::this_thread::sleep_for(1s);
        kill(getpid(), SIGTERM);
    }).detach();
    watched_process = getpid();
    action.sa_handler = handler, action.sa_flags = SA_RESETHAND | SA_RESTART;
    sigaction(SIGTERM, &action, nullptr);
}

} // namespace

void bind_exits(nb::module_& m) {
    m.def("set_failure_status", set_failure_status);
    m.def("before_termination", before_termination);
}
