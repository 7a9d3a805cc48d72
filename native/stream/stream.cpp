#include "stream/stream.h"

#include <nanobind/stl/optional.h>

namespace {

// NVIDIA's queue takes 1,021 small launches, but only 717 that have 500 words.
constexpr Word words_per_entry = 256;
constexpr Word far_ahead = 256;

struct Defaults : std::vector<std::shared_ptr<DefaultSlot>> {
    ~Defaults() {
        for (auto& default_slot : *this) default_slot->vacant = true;
    }
};

thread_local Defaults defaults;

// Makes it the calling thread's default stream, unless another thread was faster.
bool claim(Stream& stream, bool is_new) {
    if (!is_new && !stream.default_slot->vacant.exchange(false)) return false;
    std::erase_if(defaults, [](auto& default_slot) { return !default_slot->stream; });
    defaults.push_back(stream.default_slot);
    return true;
}

Word submit_views(Stream& stream, Command& command, const std::vector<View*>& reads,
                  const std::vector<View*>& writes, nb::handle keep, nb::handle owner) {
    std::vector<Access> accesses;
    for (View* view : reads) accesses.emplace_back(*view, false);
    for (View* view : writes) accesses.emplace_back(*view, true);
    stream.submit(command, accesses, owner, keep);
    return stream.submitted;
}

// Offers the command to Python, and says whether that took it.
[[gnu::cold]] bool intercept(Stream& stream, Command& command, std::span<Access> accesses,
                             nb::handle owner, nb::handle keep) {
    if (command.is_timed()) return false; // the tracer submits it again
    nb::list reads, writes;
    for (Access& access : accesses) (access.write ? writes : reads).append(nb::find(access.view));
    return nb::cast<bool>(call_python(stream.self.attr("_intercept"),
                                      nb::cast(command, nb::rv_policy::copy), reads, writes,
                                      keep ? keep : nb::none(), owner));
}

// Tells another library of a write to its memory, and has the command keep that memory alive.
[[gnu::noinline]] nb::object use_external(const Access& access, nb::handle held) {
    if (access.write) access.view->note_write();
    return nb::make_tuple(access.view->storage, held ? held : nb::none());
}

[[gnu::cold]] void resolve(Stream& stream, bool failing, bool full, const Use& hazard) {
    if (failing)
        call_python(stream.self.attr("raise_failure"));
    else if (full)
        call_python(stream.self.attr("_make_room"));
    else
        call_python(stream.self.attr("_follow_command"), hazard.stream->self,
                    nb::int_(hazard.number));
}

void set_followed(Stream& stream, const Stream& other, Word number) {
    if (stream.is_after(other, number)) return;
    std::erase_if(stream.followed, [&](const auto& entry) {
        return entry.first.is(other.self) ||
               nb::inst_ptr<Stream>(entry.first)->finished >= entry.second;
    });
    stream.followed.emplace_back(nb::borrow(other.self), number);
}

// The fast way to wait for all commands, with no event. It gives up soon, and at once where
// another thread is feeding the stream, as the queue may never run dry.
bool finish(Stream& stream, double seconds) {
    constexpr double longest = 0.02;
    // Without the lock, a command could have its number and yet not be in the queue.
    Word number = (std::lock_guard(*stream.lock), stream.submitted);
    if (stream.uses_backlog || tracing) return false;
    if (number == stream.finished) return stream.queue->lost != Faulted;
    if (stream.submitter != PyThreadState_Get() || stream.borrowed) return false;
    if (!stream.queue->wait(0, seconds < 0 ? longest : std::min(seconds, longest))) return false;
    stream.retire(number);
    return true;
}

// The fast path of `lw.synchronize()`. Returns false if Python must do the rest.
bool finish_thread() {
    if (is_intercepted() || has_current_streams()) return false;
    for (size_t i = 0; i < defaults.size(); ++i)
        if (Stream* stream = defaults[i]->stream) {
            nb::object alive = nb::borrow(stream->self);
            if (!finish(*stream, -1) || stream->has_failure()) return false;
        }
    return true;
}

const Word no_report = 0;

void close_stream(Stream& stream) {
    stream.report = &no_report;
    stream.retired = stream.finished = stream.submitted;
    stream.limit = 0; // a launch that is on its way here goes to Python, which refuses it
    stream.has_error = stream.default_slot->vacant = false;
    stream.default_slot->stream = nullptr;
    stream.devctx = nb::none();
    stream.backlog.drop_garbage();
    std::exchange(stream.kept, {});
    std::exchange(stream.followed, {});
}

void after_fork(Stream& stream) {
    // The thread that held the lock doesn't exist here, and its command may be half submitted.
    if (stream.lock->after_fork() || !stream.queue->survives_fork()) stream.queue->lost = Forked;
    stream.backlog.after_fork();
    if (stream.queue->lost) {
        stream.report = &no_report; // a child doesn't inherit the memory that ROCm has pinned
        stream.has_error = stream.default_slot->vacant = false;
    }
}

} // namespace

Stream::Stream(nb::handle self, nb::object devctx, nb::object queue, nb::object lock, Word states,
               Word report)
    : self(self), devctx(devctx), queue_object(queue), lock_object(lock),
      queue(&nb::cast<Queue&>(queue)), lock(&nb::cast<ReentrantLock&>(lock)), states(states),
      report(reinterpret_cast<const Word*>(report)),
      stride(std::min(slots, this->queue->depth()) / 2) {}

Stream* Stream::of_thread(nb::handle devctx) {
    for (auto& default_slot : defaults)
        if (Stream* stream = default_slot->stream; stream && stream->devctx.is(devctx))
            return stream;
    return nullptr;
}

bool Stream::is_after(const Stream& other, Word number) const {
    for (auto& [stream, reached] : followed)
        if (stream.is(other.self) && reached >= number) return true;
    return other.finished >= number;
}

void Stream::submit(Command& command, std::span<Access> accesses, nb::handle owner,
                    nb::handle keep) {
    nb::object alive = nb::borrow(self);
    if (borrowed || tracing || is_intercepted()) [[unlikely]]
        if (intercept(*this, command, accesses, owner, keep)) return;
    // The kernel may wait for a host function, and that for a sync point after the earlier work.
    if (command.has_epilogue()) [[unlikely]]
        call_python(self.attr("point_after"), nb::int_(submitted));
    std::pair<nb::object, nb::object> evicted; // outlives the lock, as dropping it can run Python
    nb::object held = nb::borrow(keep);
    for (Access& access : accesses)
        if (access.view->is_external && (command.kind != Kind::Sequence || !command.parts->empty()))
            [[unlikely]]
            held = use_external(access, held);
    std::unique_lock guard(*lock);
    bool waited = false, may_fail = command.kind == Kind::Launch || !owner.is_none(); // or a graph
    for (;; waited = true) {
        const Use* hazard = nullptr;
        for (Access& access : accesses)
            if (!hazard) hazard = access.view->block->hazard(access.by(this, 0));
        bool full = submitted >= limit;
        bool failing = may_fail && has_failure() && !backlog.has_thread;
        if (!hazard && !full && !failing) [[likely]]
            break;
        Use other = hazard ? *hazard : Use{};
        guard.unlock();       // following takes the other stream's lock, and nobody may hold two
        may_fail &= !failing; // a launch that is still running can't be reported yet
        resolve(*this, failing, full, other);
        guard.lock();
    }

    Word number = ++submitted, slot = number % slots;
    submitter = PyThreadState_Get();
    occupy(command.words.size() / words_per_entry + 2 * command.is_timed() +
           command.has_epilogue());
    if (waited) [[unlikely]]
        for (Access& access : accesses)
            if (access.write) access.view->block->cover(access.by(this, number));
    for (Access& access : accesses) access.view->block->note(access.by(this, number));
    evicted = std::exchange(kept[slot], {nb::borrow(owner), std::move(held)});
    command.set_state({states + slot * contract::STATE_BYTES, states + slots * contract::STATE_BYTES, number});
    if (!uses_backlog || !hold(command)) [[likely]]
        queue->enqueue(command);
    guard.unlock();
    if (borrowed) call_python(self.attr("_track_borrowed"));
}

[[gnu::cold]] bool Stream::hold(const Command& command) {
    // A thread that is far ahead lets others have the GIL, as it would in the driver.
    bool taken = backlog.add({command, 2 * submitted});
    return submitted - finished < far_ahead ? taken : without_gil([&] { return taken; });
}

std::optional<HeldRecordRef> Stream::enqueue_sync(Command& command, nb::object keep,
                                                  HeldRecordRef* after, Word behind) {
    std::lock_guard guard(*lock);
    if (uses_backlog) {
        auto record =
            command.kind == Kind::Record ? std::make_shared<HeldRecord>(&backlog) : nullptr;
        Word position = 2 * (behind ? behind : submitted) + 1;
        if (backlog.add({command, position, record, after ? after->record : nullptr, keep}, behind))
            return record ? std::optional(HeldRecordRef{record}) : std::nullopt;
    }
    occupy(1 + 2 * command.is_timed());
    queue->enqueue(command);
    return {};
}

void Stream::occupy(Word entries) {
    if (entries && !uses_backlog && limit > submitted)
        limit -= std::min(entries, limit - submitted);
}

void Stream::retire(Word number) {
    if (number <= finished && retired == finished) return;
    finished = std::max(finished, number);
    if (has_report()) return;
    if (finished == submitted) limit = std::max(limit, submitted + stride);
    for (Word end = finished; retired < end;)
        if (++retired + slots > submitted) std::exchange(kept[retired % slots], {});
}

void bind_stream(nb::module_& m) {
    m.attr("SLOTS") = Stream::slots;

    nb::class_<Stream>(m, "Stream")
        .def("__init__",
             [](nb::pointer_and_handle<Stream> self, nb::object devctx, nb::object queue,
                nb::object lock, Word states,
                Word report) { new (self.p) Stream(self.h, devctx, queue, lock, states, report); })
        .def_ro("devctx", &Stream::devctx)
        .def_ro("_queue", &Stream::queue_object)
        .def_prop_ro("lost", [](const Stream& self) { return self.queue->lost; })
        .def_ro("submitted", &Stream::submitted)
        .def_ro("retired", &Stream::retired)
        .def_ro("finished", &Stream::finished)
        .def_ro("_stride", &Stream::stride)
        .def_rw("_limit", &Stream::limit)
        .def_prop_ro("is_vacant",
                     [](const Stream& self) { return self.default_slot->vacant.load(); })
        .def_rw("borrowed", &Stream::borrowed)
        .def_prop_rw(
            "_has_error", [](const Stream& self) { return self.has_error.load(); },
            [](Stream& self, bool has_error) { self.has_error = has_error; })
        .def_prop_ro("_uses_backlog", [](const Stream& self) { return self.uses_backlog.load(); })
        .def_prop_ro("_backlog", [](Stream& self) { return &self.backlog; })
        .def_prop_ro("has_failure", &Stream::has_failure)
        .def("submit", submit_views, "command"_a, "reads"_a = nb::tuple(), "writes"_a = nb::tuple(),
             "keep"_a = nb::none(), "owner"_a = nb::none())
        .def("_enqueue_sync", &Stream::enqueue_sync, "command"_a, "keep"_a, "after"_a = nb::none(),
             "behind"_a = 0)
        .def("_finish", finish, "seconds"_a = -1.0)
        .def("_retire", &Stream::retire)
        .def("_set_followed", set_followed)
        .def("_owner", [](Stream& self, Word slot) { return self.kept.at(slot).first; })
        .def("_after_fork", after_fork)
        .def("_close", close_stream)
        .def("claim", claim, "is_new"_a);

    m.def("set_tracing", [](bool value) { tracing = value; });
    m.def("finish_thread", finish_thread);
    m.def("thread_stream", [](nb::handle devctx) {
        Stream* stream = Stream::of_thread(devctx);
        return stream ? nb::borrow(stream->self) : nb::none();
    });
    m.def("thread_streams", [] {
        nb::list streams;
        for (size_t i = 0; i < defaults.size(); ++i)
            if (Stream* stream = defaults[i]->stream) streams.append(stream->self);
        return streams;
    });
}
