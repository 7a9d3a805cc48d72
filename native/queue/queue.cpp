#include "queue/queue.h"
#include "base/interrupts.h"
#include "queue/hostcall.h"

int Queue::push_parts(Command& command) noexcept {
    for (Command& part : *command.parts)
        if (int status = push_any(part)) return status;
    return 0;
}

int Queue::push_timed(Command& command) noexcept {
    Command before{Kind::Record, {std::exchange(command.opening, 0)}};
    Command after{Kind::Record, {std::exchange(command.closing, 0)}};
    for (Command* each : {&before, &command, &after})
        if (int status = each == &command || each->words[0] ? send(*each) : 0) return status;
    return 0;
}

int Queue::push_with_epilogue(Command& command) noexcept {
    auto [epilogue, buffer] = *command.function->epilogue;
    epilogue.set_state(command.state);
    epilogue.state.cancelled = nullptr; // it cleans up after a cancelled launch too
    if (buffer && !buffer->expect(1)) return Exhausted;
    int status = push(command);
    if (status && buffer) buffer->expect(-1);
    return status ? status : push(epilogue);
}

void Queue::check(int status) {
    if (status) call_python(raise_status_, nb::int_(status));
}

int Queue::send(Command& command) noexcept {
    for (;;)
        if (int status = lost ? lost : push_any(command); status != Pending) return status;
}

void Queue::enqueue(Command& command) {
    while (int status = lost ? lost : without_gil([&] { return push_any(command); })) {
        if (status != Pending) return check(status);
        check_signals();
    }
}

void Queue::expose() {
    if (!lost) check(without_gil([&] { return share(); }));
}

bool Queue::wait(Word event, double seconds) {
    constexpr double slice = 0.02; // between two checks for signals
    auto start = seconds > slice ? Clock::now() : Clock::time_point();
    double left = seconds;
    for (bool may_spin = seconds != 0;; may_spin = false) {
        bool last = seconds >= 0 && left <= slice;
        auto timeout = std::chrono::microseconds(int64_t(1e6 * (last ? left : slice)));
        int status = lost ? lost : without_gil([&] { return await(event, timeout, may_spin); });
        if (status != Pending) {
            check(status);
            return true;
        }
        if (last) return false;
        if (PyErr_CheckSignals()) throw nb::python_error();
        left = std::max(seconds - std::chrono::duration<double>(Clock::now() - start).count(), 0.0);
    }
}

void bind_queue(nb::module_& m) {
    m.attr("FORKED") = int(Forked);
    m.attr("FAULTED") = int(Faulted);
    m.attr("EXHAUSTED") = int(Exhausted);

    nb::enum_<Kind>(m, "Kind")
        .value("LAUNCH", Kind::Launch)
        .value("COPY", Kind::Copy)
        .value("FILL", Kind::Fill)
        .value("RECORD", Kind::Record)
        .value("WAIT", Kind::Wait)
        .value("GRAPH", Kind::Graph)
        .value("SEQUENCE", Kind::Sequence);

    nb::class_<Function>(m, "Function").def("__init__", [](Function* self, Word handle, int bytes) {
        new (self) Function{handle, 1, bytes};
    });

    nb::class_<Command>(m, "Command")
        .def("__init__",
             [](Command* self, Kind kind, const std::vector<Word>& words) {
                 new (self) Command{kind, {words.begin(), words.end()}};
             })
        .def_static("launch",
                    [](Function& function, const std::vector<Word>& words, Axes groups, Axes group,
                       int64_t shared_bytes) {
                        return Command{Kind::Launch, {words.begin(), words.end()},
                                       &function,    false,
                                       groups,       group,
                                       shared_bytes, shared_bytes};
                    })
        .def_static("sequence",
                    [](std::vector<Command> parts) {
                        Command sequence{Kind::Sequence, {}};
                        sequence.parts = std::make_shared<std::vector<Command>>(std::move(parts));
                        return sequence;
                    })
        .def("with_part_reports",
             [](Command command, Word address, size_t words) {
                 command.part_reports = {reinterpret_cast<Word*>(address), words};
                 return command;
             })
        .def("timed",
             [](Command command, Word opening, Word closing) {
                 command.opening = opening, command.closing = closing;
                 return command;
             })
        // For a launch that another library will repeat without telling us.
        .def("watch_hostcalls",
             [](Command& self) {
                 auto* buffer = self.has_epilogue() ? self.function->epilogue->buffer : nullptr;
                 if (buffer) buffer->watched = true;
             })
        .def_ro("words", &Command::words)
        .def_prop_ro("slots", &Command::slots)
        .def_prop_ro("has_epilogue", &Command::has_epilogue)
        .def_ro("kind", &Command::kind);

    nb::class_<Queue>(m, "Queue")
        .def_rw("lost", &Queue::lost)
        .def_prop_ro("depth", &Queue::depth)
        .def_prop_ro("running", &Queue::running)
        .def("expose", &Queue::expose)
        .def("check", &Queue::check)
        .def("enqueue", &Queue::enqueue)
        .def("wait", &Queue::wait, "event"_a = 0, "seconds"_a = -1.0);
}
