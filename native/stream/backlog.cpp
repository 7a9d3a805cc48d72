#include "stream/stream.h"

#include <algorithm>

#include <pthread.h>

using namespace std::chrono_literals;

Monitor* monitor = new Monitor; // never destroyed, as its threads outlive `main`

namespace {

using Lock = Monitor::Lock;

void add_callback(Backlog& self, nb::object callback, HeldRecordRef* after) {
    Word position = 2 * self.stream.submitted + 1;
    self.add({{Kind::Sequence, {}}, position, {}, after ? after->record : nullptr, callback, true});
}

bool needs_others(Backlog& self) {
    auto waits = [](HeldCommand& held) { return held.after && !held.after->sent; };
    Lock lock(monitor->mutex);
    return self.has_thread || (self.suspended && !self.items.empty()) ||
           std::ranges::any_of(self.items, waits);
}

// Ends the previous callback, and sends commands up to the next. Returns that, or else None.
nb::object next_callback(Backlog& self) {
    PyObject* callback = without_gil([&]() -> PyObject* {
        Lock lock(monitor->mutex);
        if (std::exchange(self.in_callback, false)) monitor->wake_all();
        while (self.scheduled ? self.callbacks : !self.items.empty()) {
            HeldCommand* held = self.pushing ? nullptr : self.next();
            if (held && held->is_callback) {
                PyObject* function = held->keep.release().ptr();
                self.items.pop_front();
                --self.callbacks;
                self.in_callback = true;
                return function;
            }
            if (held && !self.scheduled)
                self.send_first(lock);
            else
                monitor->progress.wait(lock);
        }
        return nullptr;
    });
    self.drop_garbage();
    return callback ? nb::steal(callback) : nb::none();
}

// Returns false, and changes nothing, if the thread asks to stop while it is still needed.
bool set_has_thread(Backlog& self, bool has_thread) {
    Lock lock(monitor->mutex);
    if (!has_thread && (self.scheduled ? self.callbacks : !self.items.empty())) return false;
    self.has_thread = has_thread;
    self.stream.uses_backlog = has_thread || self.scheduled;
    return true;
}

void set_suspended(Backlog& self, bool suspended) {
    Lock lock(monitor->mutex);
    self.suspended = suspended && self.scheduled && !self.scheduled->leaving;
    monitor->wake_all();
}

// All that is left of a cancelled command is its number, and the events that time it in a trace.
void drop(HeldCommand& held) {
    held.command.state.mark(contract::STOPPED);
    auto records = std::make_shared<std::vector<Command>>();
    for (Word event : {held.command.opening, held.command.closing})
        if (event) records->push_back({Kind::Record, {event}});
    held.command = {Kind::Sequence, {}};
    held.command.parts = std::move(records);
    held.done = 0;
}

// The suspended stream that keeps a record from being sent, if one does.
Stream* stalled_by(const HeldRecord* record) {
    while (record && record->backlog) {
        const Backlog* backlog = record->backlog;
        auto first = std::ranges::find_if(backlog->items, [&](const HeldCommand& held) {
            return held.command.kind != Kind::Record || held.record.get() == record;
        });
        if (first == backlog->items.end() || first->command.kind == Kind::Record) break;
        if (backlog->suspends(*first)) return &backlog->stream;
        record = first->after.get();
    }
    return nullptr;
}

bool await_sent(HeldRecordRef& ref, double seconds) {
    HeldRecord& record = *ref.record;
    return record.sent || without_gil([&] {
               for (auto end = Clock::now() + 50us; !record.sent && Clock::now() < end;)
                   std::this_thread::yield();
               Lock lock(monitor->mutex);
               record.awaited = true;
               return monitor->progress.wait_for(lock, std::chrono::duration<double>(seconds),
                                                 [&] { return record.sent.load(); });
           });
}

// The drivers' exit handlers run next, and none of our threads may be in a driver by then.
void stop() {
    Lock lock(monitor->mutex);
    monitor->stopped = true;
    monitor->progress.wait_for(lock, 100ms, [] { return !monitor->calls; });
}

} // namespace

void Monitor::wake_all() {
    ++changes;
    for_dispatchers.notify_all();
    progress.notify_all();
}

bool Backlog::add(HeldCommand held, bool early) {
    drop_garbage();
    Lock lock(monitor->mutex);
    if (!stream.uses_backlog || (stream.queue->lost && !held.is_callback)) return false;
    if (held.record) held.record->scheduler = scheduled ? scheduled->scheduler : nullptr;
    if (held.after) held.after->awaited = true;
    if (scheduled && items.empty()) scheduled->account();
    callbacks += held.is_callback;
    auto where = early ? std::ranges::lower_bound(items, held.position, {}, &HeldCommand::position)
                       : items.end();
    if (where == items.begin()) {
        ++monitor->changes;
        if (scheduled) monitor->for_dispatchers.notify_all();
        if (has_thread) monitor->progress.notify_all();
    }
    items.insert(where, std::move(held));
    return true;
}

bool Backlog::holds() {
    if (!stream.uses_backlog) return false;
    Lock lock(monitor->mutex);
    return has_thread || pushing || !items.empty();
}

void Backlog::drop_garbage() {
    std::vector<nb::object> dropped; // outlives the lock, as dropping can run Python
    Lock lock(monitor->mutex);
    dropped.swap(garbage);
}

// The other threads are gone, and the monitor is new.
void Backlog::after_fork() {
    if (pushing || in_callback || !items.empty()) stream.queue->lost = Forked;
    for (HeldCommand& held : items) {
        if (held.record) {
            held.record->backlog = nullptr;
            held.record->sent = true;
        }
        held.keep.release();
    }
    items.clear();
    callbacks = 0;
    has_thread = pushing = in_callback = false;
    if (scheduled) scheduled->after_fork();
    stream.uses_backlog = scheduled;
}

bool Backlog::suspends(const HeldCommand& held) const {
    return suspended && held.command.kind != Kind::Record && held.position > 2 * stream.cancelled;
}

HeldCommand* Backlog::next() {
    if (in_callback || items.empty()) return nullptr;
    // A sequence is sent part by part. Its empty remainder then carries the command's number.
    for (;;) {
        HeldCommand& first = items.front();
        if (first.command.state.is_cancelled()) drop(first);
        if (first.command.parts && first.done < std::ssize(*first.command.parts)) {
            Command part = (*first.command.parts)[first.done++];
            std::swap(part.opening, first.command.opening);
            if (first.done == std::ssize(*first.command.parts))
                std::swap(part.closing, first.command.closing);
            items.push_front({std::move(part), (first.position - 1) | 1});
        } else if (first.after && !first.after->sent) {
            return nullptr;
        } else {
            return suspends(first) ? nullptr : &first;
        }
    }
}

void Backlog::send_first(Lock& lock) {
    HeldCommand held = std::move(items.front());
    items.pop_front();
    if (held.record) held.record->backlog = nullptr;
    push(lock, held.command);
    if (held.position % 2 == 0) sent = held.position / 2;
    if (held.keep) garbage.push_back(std::move(held.keep));
    if (!held.record) return;
    held.record->sent = true;
    if (held.record->awaited) monitor->wake_all();
}

void Backlog::push(Lock& lock, Command& command) {
    pushing = true;
    int status = command.kind == Kind::Sequence
                     ? 0
                     : monitor->call(lock, [&] { return stream.queue->send(command); });
    if (status && command.state.report && !command.state.report[0]) {
        command.state.report[1] = status;
        command.state.mark(contract::REFUSED);
    } else {
        note(status);
    }
    pushing = false;
    if (scheduled && callbacks && items.front().is_callback) monitor->progress.notify_all();
}

void Backlog::note(int status) {
    if (int none = 0; status && error.compare_exchange_strong(none, status))
        stream.has_failure = true;
}

Backlog* Backlog::blocker() const {
    const HeldRecord* record = items.empty() || suspended ? nullptr : items.front().after.get();
    return record ? record->backlog : nullptr;
}

void bind_backlog(nb::module_& m) {
    pthread_atfork([] { monitor->mutex.lock(); }, [] { monitor->mutex.unlock(); },
                   [] { monitor = new Monitor; });
    Py_AtExit(stop);

    nb::class_<HeldRecordRef>(m, "HeldRecord")
        .def_prop_ro("is_sent", [](HeldRecordRef& self) { return self.record->sent.load(); })
        .def("wait", await_sent)
        .def("stalled_by", [](HeldRecordRef& self) {
            Lock lock(monitor->mutex);
            Stream* stream = stalled_by(self.record.get());
            lock.unlock();
            return stream ? nb::borrow(stream->self) : nb::none();
        });

    nb::class_<Backlog>(m, "Backlog")
        .def_prop_ro("holds", &Backlog::holds)
        .def_ro("has_thread", &Backlog::has_thread)
        .def_prop_ro("finished",
                     [](Backlog& self) { return Lock(monitor->mutex), Word(self.finished); })
        .def_prop_ro("last_begun", // the last command of which the driver may have any part
                     [](Backlog& self) {
                         Lock lock(monitor->mutex);
                         return self.items.empty() ? self.stream.submitted
                                                   : (self.items.front().position + 1) / 2;
                     })
        .def_prop_ro("needs_others", needs_others)
        .def_prop_rw(
            "suspended", [](Backlog& self) { return self.suspended; }, set_suspended)
        .def("add_callback", add_callback, "callback"_a, "after"_a.none())
        .def("next_callback", next_callback)
        .def("set_has_thread", set_has_thread)
        .def("drop_garbage", &Backlog::drop_garbage)
        .def("take_error", [](Backlog& self) { return self.error.exchange(0); })
        .def_prop_ro("has_error", [](Backlog& self) { return self.error != 0; });
}
