#include "stream.h"
#include "scope.h"

namespace {

struct Defaults : std::vector<Stream*> {
    ~Defaults() {
        for (Stream* stream : *this) stream->vacant = true;
    }
};

thread_local Defaults defaults;

bool claim(Stream& stream) {
    if (!stream.vacant.exchange(false)) return false;
    std::erase_if(defaults, [](Stream* each) { return each->site.is_none(); });
    defaults.push_back(&stream);
    return true;
}

void submit_views(Stream& stream, Command& command, const std::vector<View*>& reads,
                  const std::vector<View*>& writes, nb::handle keep, nb::handle owner) {
    std::vector<Access> accesses;
    for (View* view : reads) accesses.emplace_back(*view, false);
    for (View* view : writes) accesses.emplace_back(*view, true);
    stream.submit(command, accesses, owner, keep);
}

// Offers the command to Python, and says whether that took it.
[[gnu::cold]] bool divert(Stream& stream, Command& command, std::span<Access> accesses,
                          nb::handle owner, nb::handle keep) {
    nb::list reads, writes;
    for (Access& access : accesses) (access.write ? writes : reads).append(nb::find(access.view));
    return nb::cast<bool>(call_python(stream.self.attr("_divert"),
                                      nb::cast(command, nb::rv_policy::copy), reads, writes, owner,
                                      keep ? keep : nb::none()));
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
    if (!stream.aside.is_none()) return false;
    if (number == stream.completed) return stream.queue->lost != Faulted;
    if (Stream::of_thread(stream.site) != &stream) return false;
    if (!stream.queue->wait(0, 0.02)) return false;
    stream.retire(number);
    return true;
}

// `synchronize()`, where all is as usual. Otherwise it gives false.
bool finish_thread() {
    if (is_diverted() || has_current_streams()) return false;
    for (size_t i = 0; i < defaults.size(); ++i)
        if (Stream& stream = *defaults[i]; !finish(stream) || stream.has_failure()) return false;
    return true;
}

void close_stream(Stream& stream) {
    static const Word no_report = 0;
    stream.report = &no_report;
    stream.completed = stream.submitted;
    stream.has_error = stream.vacant = false;
    stream.site = nb::none();
    std::exchange(stream.kept, {});
}

nb::object locked(Stream& stream, nb::handle function) {
    std::lock_guard guard(stream);
    return call_python(function);
}

void after_fork(Stream& stream) {
    // The thread that held the lock doesn't exist here, and its command may be half submitted.
    if (!stream.mutex->try_lock() || !stream.queue->survives_fork() || !stream.aside.is_none())
        stream.queue->lost = Forked;
    stream.aside = nb::none();
    if (stream.queue->lost) stream.vacant = false;
    stream.mutex = new std::recursive_timed_mutex;
}

} // namespace

Stream::Stream(nb::handle self, nb::object site, nb::object queue, Word states, Word report)
    : self(self.inc_ref()), site(site), queue_object(queue), queue(&nb::cast<Queue&>(queue)),
      states(states), report(reinterpret_cast<const Word*>(report)) {}

Stream* Stream::of_thread(nb::handle site) {
    for (Stream* stream : defaults)
        if (stream->site.is(site)) return stream;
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

void Stream::submit(Command& command, std::span<Access> accesses, nb::handle owner,
                    nb::handle keep) {
    if (borrowed || is_diverted()) [[unlikely]]
        if (divert(*this, command, accesses, owner, keep)) return;
    std::pair<nb::object, nb::object> evicted; // outlives the lock, as dropping it can run Python
    nb::object held = nb::borrow(keep);
    for (Access& access : accesses)
        if (access.view->lent) [[unlikely]]
            held = nb::make_tuple(access.view->lease, held ? held : nb::none());
    std::unique_lock guard(*this);
    bool waited = false;
    for (;; waited = true) {
        const Use* hazard = nullptr;
        for (Access& access : accesses)
            if (!hazard) hazard = access.view->block->hazard(access.by(this, 0));
        bool full = submitted >= limit;
        bool failing = command.kind == Kind::Launch && has_failure() && aside.is_none();
        if (!hazard && !full && !failing) break;
        Use other = hazard ? *hazard : Use{};
        guard.unlock(); // `_follow` takes the other stream's lock, and nobody may hold two
        if (failing)
            call_python(self.attr("_raise_failure"));
        else if (full)
            call_python(self.attr("_make_room"));
        else
            call_python(self.attr("_follow"), other.stream->self, nb::int_(other.number));
        guard.lock();
    }

    Word number = ++submitted, slot = number % slots;
    if (waited) [[unlikely]]
        for (Access& access : accesses)
            if (access.write) access.view->block->cover(access.by(this, number));
    for (Access& access : accesses) access.view->block->note(access.by(this, number));
    evicted = std::exchange(kept[slot], {nb::borrow(owner), std::move(held)});
    command.set_state(states + slot * state_bytes);
    send(command);
    guard.unlock();
    if (borrowed) call_python(self.attr("_watch"));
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
        call_python(aside.attr("append"), nb::cast(command, nb::rv_policy::copy));
}

void Stream::retire(Word number) {
    if (has_report()) return;
    while (completed < number)
        if (++completed + slots > submitted) std::exchange(kept[completed % slots], {});
}

void bind_stream(nb::module_& m) {
    m.attr("SLOTS") = Stream::slots;
    m.attr("STATE_BYTES") = Stream::state_bytes;

    nb::class_<Stream>(m, "Stream")
        .def("__init__",
             [](nb::pointer_and_handle<Stream> self, nb::object site, nb::object queue, Word states,
                Word report) { new (self.p) Stream(self.h, site, queue, states, report); })
        .def_ro("site", &Stream::site)
        .def_ro("_queue", &Stream::queue_object)
        .def_ro("_submitted", &Stream::submitted)
        .def_ro("_completed", &Stream::completed)
        .def_rw("_limit", &Stream::limit)
        .def_prop_rw(
            "_vacant", [](const Stream& self) { return self.vacant.load(); },
            [](Stream& self, bool vacant) { self.vacant = vacant; })
        .def_rw("_borrowed", &Stream::borrowed)
        .def_rw("_has_error", &Stream::has_error)
        .def_rw("_aside", &Stream::aside, nb::arg().none())
        .def_prop_ro("_has_failure", &Stream::has_failure)
        .def("_submit", submit_views, "command"_a, "reads"_a = nb::tuple(),
             "writes"_a = nb::tuple(), "keep"_a = nb::none(), "owner"_a = nb::none())
        .def("_mark", &Stream::mark)
        .def("_finish", finish)
        .def("_retire", &Stream::retire)
        .def("_set_followed", set_followed)
        .def("_owner", [](Stream& self, Word slot) { return self.kept.at(slot).first; })
        .def("_locked", locked)
        .def("_after_fork", after_fork)
        .def("_close", close_stream)
        .def("_claim", claim);

    m.def("finish_thread", finish_thread);
    m.def("thread_stream", [](nb::handle site) {
        Stream* stream = Stream::of_thread(site);
        return stream ? nb::borrow(stream->self) : nb::none();
    });
    m.def("thread_streams", [] {
        nb::list streams;
        for (Stream* stream : std::vector<Stream*>(defaults))
            if (!stream->site.is_none()) streams.append(stream->self);
        return streams;
    });
}
