#include "queue.h"

void Queue::enqueue(Command& command) {
    if (int status = lost ? Forked : without_gil([&] { return push(command); }))
        call_python(complain_, nb::int_(status));
}

bool Queue::wait(Word event, double seconds) {
    constexpr double slice = 0.02; // between two looks for Ctrl-C
    for (bool fresh = seconds != 0;; fresh = false) {
        bool last = seconds >= 0 && seconds <= slice;
        auto patience = std::chrono::microseconds(int64_t(1e6 * (last ? seconds : slice)));
        int status = lost ? Forked : without_gil([&] { return await(event, patience, fresh); });
        if (status != Pending) {
            if (status) call_python(complain_, nb::int_(status));
            return true;
        }
        if (last) return false;
        if (PyErr_CheckSignals()) throw nb::python_error();
        seconds -= slice;
    }
}

void bind_queue(nb::module_& m) {
    m.attr("FORKED") = int(Forked);
    m.attr("EXHAUSTED") = int(Exhausted);

    nb::enum_<Kind>(m, "Kind")
        .value("LAUNCH", Kind::Launch)
        .value("COPY", Kind::Copy)
        .value("FILL", Kind::Fill)
        .value("RECORD", Kind::Record)
        .value("WAIT", Kind::Wait);

    nb::class_<Command>(m, "Command")
        .def("__init__",
             [](Command* self, Kind kind, const std::vector<Word>& words) {
                 new (self) Command{kind, {words.begin(), words.end()}};
             })
        .def_ro("kind", &Command::kind);

    nb::class_<Queue>(m, "Queue")
        .def_ro("lost", &Queue::lost)
        .def("enqueue", &Queue::enqueue)
        .def("wait", &Queue::wait, "event"_a = 0, "seconds"_a = -1.0);
}
