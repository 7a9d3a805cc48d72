#include "stream/stream.h"

#include <nanobind/stl/optional.h>

#include <algorithm>

namespace {

// NVIDIA's queue takes 1,021 small launches, but only 717 that have 500 words.
constexpr Word words_per_entry = 256;
constexpr Word far_ahead = 256;
constexpr Word most_slots = contract::REPORT_WORDS / contract::SLOT_WORDS; // of one command

Word ticks = 0;
// It is odd while Python spreads failures over the pending commands, which must then all stay.
Word failure_epoch = 0;

// Dropping an item can run Python, so the deque must be whole by then.
template <class T> void pop(std::deque<T>& items) {
    T first = std::move(items.front());
    items.pop_front();
}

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
                  const std::vector<View*>& writes, nb::handle keep, nb::handle owner,
                  bool completes) {
    std::vector<Access> accesses;
    for (View* view : reads) accesses.emplace_back(*view, false);
    for (View* view : writes) accesses.emplace_back(*view, true);
    stream.submit(command, accesses, owner, keep, completes);
    return stream.submitted;
}

std::array<nb::list, 2> reads_and_writes(std::span<Access> accesses) {
    std::array<nb::list, 2> views;
    for (Access& access : accesses) views[access.write].append(nb::find(access.view));
    return views;
}

// Offers the command to Python, and says whether that took it.
[[gnu::cold]] bool intercept(Stream& stream, Command& command, std::span<Access> accesses,
                             nb::handle owner, nb::handle keep) {
    if (command.is_timed()) return false; // the tracer submits it again
    auto [reads, writes] = reads_and_writes(accesses);
    return nb::cast<bool>(call_python(stream.self.attr("_intercept"),
                                      nb::cast(command, nb::rv_policy::copy), reads, writes,
                                      keep ? keep : nb::none(), owner));
}

// Tells another library of a write to its memory, and has the command keep that memory alive.
[[gnu::noinline]] nb::object use_external(const Access& access, nb::handle held) {
    if (access.write) access.view->note_write();
    return nb::make_tuple(access.view->storage, held ? held : nb::none());
}

// Raises a known failure of the command's data, or gives what to call once the command is queued.
[[gnu::cold]] nb::object meet_failures(Stream& stream, std::span<Access> accesses,
                                       nb::handle owner) {
    auto [reads, writes] = reads_and_writes(accesses);
    return call_python(stream.self.attr("_meet_failures"), owner, reads, writes);
}

[[gnu::cold]] void resolve(Stream& stream, bool full, const Use& hazard) {
    if (full)
        call_python(stream.self.attr("_make_room"));
    else
        call_python(stream.self.attr("_follow_command"), hazard.stream->self,
                    nb::int_(hazard.number));
}

// Whatever ends the wait, as a signal's handler may at any moment, the command must not go on.
[[gnu::noinline]] void complete(Stream& stream, Word number) try {
    call_python(stream.self.attr("complete"), nb::int_(number));
} catch (nb::python_error&) {
    if (number > std::max<Word>(stream.finished, stream.cancelled))
        call_python(stream.self.attr("interrupt"), nb::int_(number));
    throw;
}

nb::list list_pending(const Stream& stream) {
    // Making Python's objects may run the collector, and so anything.
    auto [pending, log, number] = std::tuple(stream.pending, stream.log, stream.finished);
    nb::list found;
    auto next = log.begin();
    for (const PendingCommand& each : pending) {
        nb::list accesses;
        for (auto end = next + each.accesses; next != end; ++next)
            accesses.append(nb::make_tuple(next->memory, next->serial, next->begin, next->end,
                                           next->write, next->is_dense));
        found.append(nb::make_tuple(each.tick, ++number, each.slot, each.kind, each.caller,
                                    each.owner, each.keep ? each.keep : nb::none(), accesses));
    }
    return found;
}

void cancel(Stream& stream, Word up_to) {
    Monitor::Lock lock(monitor->mutex);
    stream.cancelled = up_to;
    stream.watched = std::max(stream.watched, up_to);
    __atomic_store_n(stream.host_cancelled, up_to, __ATOMIC_SEQ_CST);
    monitor->wake_all();
}

void set_followed(Stream& stream, const Stream& other, Word number) {
    if (stream.is_after(other, number)) return;
    stream.waits.emplace_back(stream.submitted, nb::borrow(other.self), number);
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
            if (!finish(*stream, -1) || stream->has_failure) return false;
        }
    return true;
}

void close_stream(Stream& stream) {
    stream.finished = stream.submitted;
    stream.limit = 0; // a launch that is on its way here goes to Python, which refuses it
    stream.has_failure = stream.default_slot->vacant = false;
    stream.default_slot->stream = nullptr;
    stream.devctx = nb::none();
    stream.backlog.drop_garbage();
    std::exchange(stream.pending, {});
    std::exchange(stream.log, {});
    std::exchange(stream.waits, {});
    std::exchange(stream.followed, {});
}

void after_fork(Stream& stream) {
    // The thread that held the lock doesn't exist here, and its command may be half submitted.
    if (stream.lock->after_fork() || !stream.queue->survives_fork()) stream.queue->lost = Forked;
    stream.backlog.after_fork();
    if (stream.queue->lost) stream.default_slot->vacant = false;
}

} // namespace

Stream::Stream(nb::handle self, nb::object devctx, nb::object queue, nb::object lock, Ring ring)
    : self(self), devctx(devctx), queue_object(queue), lock_object(lock),
      queue(&nb::cast<Queue&>(queue)), lock(&nb::cast<ReentrantLock&>(lock)), states(ring[0]),
      cancel_words(ring[2]), reports(reinterpret_cast<Word*>(ring[1])),
      host_cancelled(reinterpret_cast<Word*>(ring[3])),
      stride(std::min<Word>(contract::SLOTS, this->queue->depth() / 2)) {}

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

int64_t Stream::ring_room() const {
    Word first = std::min(dirty_slot, pending.empty() ? next_slot : pending.front().slot);
    return first + contract::SLOTS - most_slots + 1 - next_slot;
}

void Stream::submit(Command& command, std::span<Access> accesses, nb::handle owner, nb::handle keep,
                    bool completes) {
    nb::object alive = nb::borrow(self);
    bool is_taken = false;
    if (borrowed || tracing || is_intercepted()) [[unlikely]]
        is_taken = intercept(*this, command, accesses, owner, keep);
    Word number = is_taken ? submitted : enqueue(command, accesses, owner, keep);
    if (completes) complete(*this, number);
}

inline Word Stream::enqueue(Command& command, std::span<Access> accesses, nb::handle owner,
                            nb::handle keep) {
    // The kernel may wait for a host function, and that for a sync point after the earlier work.
    if (command.has_epilogue()) [[unlikely]]
        call_python(self.attr("point_after"), nb::int_(submitted));
    nb::object caller = nb::borrow(current_caller()), held = nb::borrow(keep), when_queued;
    for (Access& access : accesses)
        if (access.view->is_external && (command.kind != Kind::Sequence || !command.parts->empty()))
            [[unlikely]]
            held = use_external(access, held);
    std::unique_lock guard(*lock);
    bool waited = false;
    for (Word met = 0;; waited = true) {
        const Use* hazard = nullptr;
        bool failing = failure_epoch % 2;
        for (Access& access : accesses) {
            if (!hazard) hazard = access.view->block->hazard(access.by(this, 0));
            failing |= access.view->block->failures.is_valid();
        }
        failing &= met != failure_epoch;
        bool full = submitted >= limit || ring_room() <= 0;
        if (!hazard && !full && !failing) [[likely]]
            break;
        Use other = hazard ? *hazard : Use{};
        guard.unlock(); // following takes the other stream's lock, and nobody may hold two
        if (failing)
            met = failure_epoch, when_queued = meet_failures(*this, accesses, owner);
        else
            resolve(*this, full, other);
        guard.lock();
    }

    Word number = ++submitted, slot = next_slot % contract::SLOTS;
    pending.push_back({++ticks, next_slot, command.part_reports, command.kind,
                       unsigned(accesses.size()), std::move(caller), nb::borrow(owner),
                       std::move(held)});
    next_slot += command.slots();
    for (auto [view, write] : accesses) {
        nb::handle memory = view->storage;
        if (!view->block->devctx.is_none()) memory = nb::inst_ptr<Storage>(memory)->block;
        log.push_back({nb::borrow(memory), view->block->serial, view->begin, view->end, write,
                       write && view->is_dense()});
    }
    submitter = PyThreadState_Get();
    occupy(command.words.size() / words_per_entry + 2 * command.is_timed() +
           command.has_epilogue());
    if (waited) [[unlikely]]
        for (Access& access : accesses)
            if (access.write) access.view->block->cover(access.by(this, number));
    for (Access& access : accesses) access.view->block->note(access.by(this, number));
    command.set_state(state_at(states + slot * contract::STATE_BYTES,
                               reports + slot * contract::SLOT_WORDS, number));
    if (!uses_backlog || !hold(command)) [[likely]]
        queue->enqueue(command);
    guard.unlock();
    if (when_queued && !when_queued.is_none()) call_python(when_queued);
    if (borrowed) call_python(self.attr("_track_borrowed"));
    return number;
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

bool Stream::has_report(Word up_to) const {
    Word any = 0;
    for (auto each = pending.begin(), end = each + (up_to - finished); each != end; ++each) {
        any |= reports[each->slot % contract::SLOTS * contract::SLOT_WORDS];
        for (const Word& word : each->part_reports) any |= __atomic_load_n(&word, __ATOMIC_RELAXED);
    }
    return any;
}

void Stream::retire(Word number) {
    // What these commands waited for has finished too, and its failures may have reached them.
    while (!waits.empty() && std::get<0>(waits.front()) < number) {
        auto [_, object, awaited] = waits.front();
        Stream& other = *nb::inst_ptr<Stream>(object);
        other.finished < awaited && !other.queue->lost ? other.retire(awaited) : pop(waits);
    }
    if (number <= finished) return;
    // A forked child doesn't inherit the memory that ROCm has pinned.
    if (!queue->lost && (failure_epoch % 2 || watched > finished || has_report(number)))
        call_python(self.attr("_collect"), nb::int_(number));
    if (number == submitted && limit) limit = std::max(limit, submitted + stride);
    while (finished < number)
        if (pending.front().accesses)
            --pending.front().accesses, pop(log);
        else
            ++finished, pop(pending);
}

void bind_stream(nb::module_& m) {
    nb::class_<Stream>(m, "Stream")
        .def("__init__",
             [](nb::pointer_and_handle<Stream> self, nb::object devctx, nb::object queue,
                nb::object lock,
                Stream::Ring ring) { new (self.p) Stream(self.h, devctx, queue, lock, ring); })
        .def_ro("devctx", &Stream::devctx)
        .def_ro("_queue", &Stream::queue_object)
        .def_prop_ro("lost", [](const Stream& self) { return self.queue->lost; })
        .def_ro("submitted", &Stream::submitted)
        .def_prop_ro("cancelled", [](const Stream& self) { return self.cancelled.load(); })
        .def_prop_ro("_ring_room", &Stream::ring_room)
        .def_rw("_watched", &Stream::watched)
        .def_rw("_dirty_slot", &Stream::dirty_slot)
        .def_ro("finished", &Stream::finished)
        .def_ro("_stride", &Stream::stride)
        .def_rw("_limit", &Stream::limit)
        .def_prop_ro("is_vacant",
                     [](const Stream& self) { return self.default_slot->vacant.load(); })
        .def_rw("borrowed", &Stream::borrowed)
        .def_prop_rw(
            "has_failure", [](const Stream& self) { return self.has_failure.load(); },
            [](Stream& self, bool value) { self.has_failure = value; })
        .def_prop_ro("_uses_backlog", [](const Stream& self) { return self.uses_backlog.load(); })
        .def_prop_ro("_backlog", [](Stream& self) { return &self.backlog; })
        .def("submit", submit_views, "command"_a, "reads"_a = nb::tuple(), "writes"_a = nb::tuple(),
             "keep"_a = nb::none(), "owner"_a = nb::none(), "completes"_a = false)
        .def("_enqueue_sync", &Stream::enqueue_sync, "command"_a, "keep"_a, "after"_a = nb::none(),
             "behind"_a = 0)
        .def("_finish", finish, "seconds"_a = -1.0)
        .def("_retire", &Stream::retire)
        .def("_set_followed", set_followed)
        .def("_cancel", cancel)
        .def("_pending", list_pending)
        .def("_waits",
             [](Stream& self) { return std::vector(self.waits.begin(), self.waits.end()); })
        .def("_with_state",
             [](Stream& self, Command command, Word state, Word report, Word number) {
                 command.set_state(self.state_at(state, reinterpret_cast<Word*>(report), number));
                 return command;
             })
        .def("_after_fork", after_fork)
        .def("_close", close_stream)
        .def("claim", claim, "is_new"_a);

    m.def("set_tracing", [](bool value) { tracing = value; });
    m.def("next_failure_epoch", [] { ++failure_epoch; });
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
