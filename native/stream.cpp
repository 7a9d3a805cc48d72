#include "stream.h"

namespace {

struct Defaults : std::vector<Stream*> {
    ~Defaults() {
        for (Stream* stream : *this) stream->vacant = true;
    }
};

thread_local Defaults defaults;

bool claim(Stream& stream) {
    if (!stream.vacant.exchange(false)) return false;
    defaults.push_back(&stream);
    return true;
}

Word submit_views(Stream& stream, Command& command, const std::vector<View*>& reads,
                  const std::vector<View*>& writes, nb::handle keep) {
    std::vector<Access> accesses;
    for (View* view : reads) accesses.emplace_back(*view, false);
    for (View* view : writes) accesses.emplace_back(*view, true);
    return stream.submit(command, accesses, nb::none(), keep);
}

void set_followed(Stream& stream, const Stream& other, Word number) {
    std::erase_if(stream.followed, [&](const auto& entry) { return entry.first == &other; });
    stream.followed.emplace_back(&other, number);
}

// The short way to wait for all commands, with no event. It gives up soon, and at once on another
// thread's stream, as the queue may never run dry.
bool finish(Stream& stream) {
    // Without the lock, a command could have its number and yet not be in the queue.
    Word number = (std::lock_guard(stream), stream.submitted);
    if (number == stream.completed) return true;
    if (!stream.aside.is_none() || Stream::of_thread(stream.device) != &stream) return false;
    if (!stream.queue->wait(0, 0.02)) return false;
    stream.retire(number);
    return true;
}

nb::object locked(Stream& stream, nb::handle function) {
    std::lock_guard guard(stream);
    return call_python(function);
}

void after_fork(Stream& stream) {
    // The thread that held the lock doesn't exist here, and its command may be half submitted.
    if (!stream.mutex->try_lock() || !stream.queue->survives_fork()) stream.queue->lost = true;
    if (stream.queue->lost) stream.vacant = false;
    stream.mutex = new std::recursive_timed_mutex;
}

} // namespace

Stream::Stream(nb::handle self, nb::handle device, nb::object queue, Word states, Word report)
    : self(self.inc_ref()), device(device), queue_object(queue), queue(&nb::cast<Queue&>(queue)),
      states(states), report(reinterpret_cast<const Word*>(report)) {}

Stream* Stream::of_thread(nb::handle device) {
    for (Stream* stream : defaults)
        if (stream->device.is(device)) return stream;
    return nullptr;
}

void Stream::lock() {
    if (mutex->try_lock()) return;
    // Its holder may be waiting for the device.
    while (!without_gil([&] { return mutex->try_lock_for(std::chrono::milliseconds(20)); }))
        if (PyErr_CheckSignals()) throw nb::python_error();
}

bool Stream::is_after(const Stream& other, Word number) const {
    for (auto [stream, reached] : followed)
        if (stream == &other && reached >= number) return true;
    return other.completed >= number;
}

Word Stream::submit(Command& command, std::span<Access> accesses, nb::handle owner,
                    nb::handle keep) {
    std::pair<nb::object, nb::object> evicted; // outlives the lock, as dropping it can run Python
    std::unique_lock guard(*this);
    for (;;) {
        Stream* other = nullptr;
        for (Access& access : accesses) {
            access.use.stream = this;
            if (!other) other = access.block->hazard(access.use);
        }
        bool full = submitted >= limit, failing = command.kind == Kind::Launch && has_failure();
        if (!other && !full && !failing) break;
        guard.unlock(); // `_follow` takes the other stream's lock, and nobody may hold two
        if (failing)
            call_python(self.attr("_raise_failure"));
        else if (full)
            call_python(self.attr("_make_room"));
        else
            call_python(self.attr("_follow"), other->self);
        guard.lock();
    }

    Word number = ++submitted, slot = number % slots;
    for (Access& access : accesses) {
        access.use.number = number;
        access.block->note(access.use);
    }
    evicted = std::exchange(kept[slot], {nb::borrow(owner), nb::borrow(keep)});
    if (command.function && command.function->state_word >= 0)
        command.words[command.function->state_word] = states + slot * state_bytes;
    send(command);
    return number;
}

Word Stream::mark(Command& command) {
    std::lock_guard guard(*this);
    send(command);
    return submitted;
}

void Stream::send(Command& command) {
    if (aside.is_none())
        queue->enqueue(command);
    else
        nb::borrow<nb::list>(aside).append(nb::cast(command, nb::rv_policy::copy));
}

void Stream::retire(Word number) {
    if (has_failure()) return;
    while (completed < number)
        if (++completed + slots > submitted) std::exchange(kept[completed % slots], {});
}

void bind_stream(nb::module_& m) {
    m.attr("SLOTS") = Stream::slots;
    m.attr("STATE_BYTES") = Stream::state_bytes;

    nb::class_<Stream>(m, "Stream")
        .def("__init__",
             [](nb::pointer_and_handle<Stream> self, nb::handle device, nb::object queue,
                Word states,
                Word report) { new (self.p) Stream(self.h, device, queue, states, report); })
        .def_ro("device", &Stream::device, "The device that runs the stream's work.")
        .def_ro("_queue", &Stream::queue_object)
        .def_ro("_submitted", &Stream::submitted)
        .def_ro("_completed", &Stream::completed)
        .def_rw("_limit", &Stream::limit)
        .def_prop_ro("_vacant", [](const Stream& self) { return self.vacant.load(); })
        .def_rw("_aside", &Stream::aside, nb::arg().none())
        .def_prop_ro("_has_failure", &Stream::has_failure)
        .def("_submit", submit_views, "command"_a, "reads"_a = nb::tuple(),
             "writes"_a = nb::tuple(), "keep"_a = nb::none())
        .def("_mark", &Stream::mark)
        .def("_finish", finish)
        .def("_retire", &Stream::retire)
        .def("_set_followed", set_followed)
        .def("_owner", [](Stream& self, Word slot) { return self.kept.at(slot).first; })
        .def("_locked", locked)
        .def("_after_fork", after_fork)
        .def("_claim", claim);

    m.def("thread_streams", [] {
        nb::list streams;
        for (Stream* stream : defaults) streams.append(stream->self);
        return streams;
    });
}
