// One scheduled stream: how its commands are cut into batches, and how their times are learnt.
#include "scheduler/dispatcher.h"
#include "stream/stream.h"

#include <optional>

namespace {

using Lock = Monitor::Lock;

constexpr size_t max_speeds = 1024, max_holds = 1 << 16;
constexpr double longest_wave = 2; // in slices
constexpr Seconds recently{1};

// Returns whether the stream has left the scheduler within that time.
bool leave(ScheduledStream& self, double seconds) {
    auto ask = [&] {
        Lock lock(monitor->mutex);
        auto is_gone = [&] { return self.backlog.scheduled != &self; };
        if (is_gone()) return true;
        self.leaving = true;
        self.backlog.suspended = false;
        monitor->wake_all();
        if (!self.dispatcher.running && self.is_finished()) self.remove(); // no thread may come
        return seconds && monitor->progress.wait_for(lock, Seconds(seconds), is_gone);
    };
    return seconds ? without_gil(ask) : ask();
}

} // namespace

ScheduledStream::ScheduledStream(Dispatcher& dispatcher, Backlog& backlog, std::vector<Word> events)
    : dispatcher(dispatcher), backlog(backlog), events(events) {
    Lock lock(monitor->mutex);
    account();
    scheduler = &dispatcher, backlog.scheduled = this;
    all_scheduled.push_back(this);
    backlog.sent = backlog.finished = backlog.stream.submitted;
    backlog.stream.uses_backlog = true;
}

void ScheduledStream::account() { dispatcher.account(); }

void ScheduledStream::remove() {
    leaving = true;
    backlog.scheduled = nullptr;
    backlog.stream.uses_backlog = backlog.has_thread;
    backlog.suspended = false;
    all_scheduled.remove(this);
    monitor->wake_all();
}

ScheduledStream::~ScheduledStream() {
    Lock lock(monitor->mutex);
    if (std::ranges::count(all_scheduled, this)) remove();
}

bool ScheduledStream::is_finished() const {
    return leaving && batches.empty() && backlog.items.empty() && !backlog.in_callback;
}

// A kernel may wait for a host function that waits for work which we hold.
bool ScheduledStream::is_stalled() const {
    return !batches.empty() && batches.front().may_stall &&
           Clock::now() - batches.front().sent > Seconds(dispatcher.hostcall_timeout);
}

// A brief callback between two commands doesn't cost a stream the device.
bool ScheduledStream::is_in_callback() const {
    return !backlog.suspended && backlog.items.size() > 2 &&
           (backlog.in_callback || backlog.items.front().is_callback) &&
           dispatcher.accounted - last_ran < Seconds(dispatcher.callback_grace);
}

// Whether a stream of that rank must wait for this one's work in flight. A wait for another of the
// scheduler's streams ends soon, so no lower rank should get in between.
bool ScheduledStream::blocks(int64_t rank) const {
    auto counts = [&](const Batch& batch) {
        int64_t ours = std::max(batch.rank, effective.rank);
        return batch.is_wait ? !batch.is_foreign && ours > rank : ours >= rank;
    };
    if (effective.rank > rank && is_in_callback()) return true;
    return std::ranges::any_of(batches, counts) && !is_stalled();
}

bool ScheduledStream::is_ready() {
    if (is_stalled() || (!batches.empty() && batches.back().is_wait)) return false;
    HeldCommand* held = backlog.next();
    return held && !held->is_callback;
}

bool ScheduledStream::has_work() {
    Kind kind = is_ready() ? backlog.items.front().command.kind : Kind::Sequence;
    return kind != Kind::Sequence && kind != Kind::Record && kind != Kind::Wait;
}

Batch& ScheduledStream::open() {
    dispatcher.account();
    return batches.emplace_back(Batch{events[opened++ % events.size()], effective.rank});
}

void ScheduledStream::close(Lock& lock) {
    Command record{Kind::Record, {batches.back().event}};
    batches.back().number = backlog.sent;
    backlog.push(lock, record);
}

// Retires the oldest batch, if it has finished.
bool ScheduledStream::collect(Lock& lock) {
    if (batches.empty()) return false;
    Batch& batch = batches.front();
    int status = monitor->call(lock, [&] { return backlog.stream.queue->poll(batch.event); });
    if (status == Pending) return false;
    backlog.note(status);
    dispatcher.account();
    learn(batch);
    last_ran = dispatcher.accounted;
    if (!status) backlog.finished = batch.number;
    batches.pop_front();
    return true;
}

void ScheduledStream::learn(const Batch& batch) {
    if (speeds.size() > max_speeds) speeds.clear();
    bool surprise = batch.guessed && batch.used > 4 * batch.estimate + 8 * dispatcher.slice;
    for (auto [key, units, seconds] : batch.parts) {
        Speed& speed = speeds[key];
        double portion = std::isinf(seconds) ? 1 : seconds / batch.estimate;
        double seen = batch.used * portion / units;
        // After a late poll the next batch seems to take no time, so average with the estimate.
        speed.rate = std::isinf(seconds) ? seen : (seconds / units + seen) / 2;
        if (surprise && !speed.remeasures) speed.back_off();
    }
}

// Sends a command that uses no device time, whichever stream's turn it is.
bool ScheduledStream::send_untimed(Lock& lock) {
    HeldCommand* held = backlog.next();
    if (!held || held->is_callback) return false;
    if (Kind kind = held->command.kind; kind == Kind::Record || kind == Kind::Sequence) {
        backlog.send_first(lock);
    } else if (kind == Kind::Wait && batches.size() < events.size()) {
        Batch& batch = open();
        batch.is_foreign = !held->after || held->after->scheduler != &dispatcher;
        batch.is_wait = batch.may_stall = true;
        backlog.send_first(lock);
        close(lock);
    } else {
        return false;
    }
    return true;
}

// A slice is a number of full waves. If one wave takes long, it is part of one. That leaves some of
// the device idle, so it is only done while a stream of higher rank is active.
double ScheduledStream::slice_size(double rate) const {
    auto fit = [&](double seconds, double unit) {
        return unit * std::max(std::floor(seconds / rate / unit), 1.0);
    };
    bool is_urgent_active =
        std::ranges::any_of(streams_of(&dispatcher), [&](ScheduledStream* other) {
            return other->own.rank > effective.rank &&
                   dispatcher.accounted - other->last_ran < recently;
        });
    double whole = fit(dispatcher.slice, dispatcher.wave);
    if (!is_urgent_active) return whole;
    return std::min(whole, fit(longest_wave * dispatcher.slice, dispatcher.min_slice));
}

// Sends the next command or a slice of it, unless the batch has no room for that.
bool ScheduledStream::add_command(Lock& lock, Batch& batch) {
    HeldCommand& held = backlog.items.front();
    const Command& command = held.command;
    Word key = Speed::key_of(command), arguments = Speed::digest_of(command);
    Speed& speed = speeds[key];
    double rate = speed.covers(arguments) ? speed.rate : INFINITY, units = units_of(command);

    std::optional<Command> part;
    if (command.over) {
        int64_t left = volume(command.extent) - held.done;
        double fit = slice_size(rate);
        part = slice_of(command, held.done, left <= 1.25 * fit ? left : int64_t(fit));
        units = volume(part->extent);
    }
    units = std::max(units, dispatcher.min_slice); // fewer take just as long
    if (!batch.parts.empty() && batch.estimate + rate * units > dispatcher.slice) return false;

    batch.guessed |= speed.observe(arguments);
    batch.may_stall |= command.has_epilogue();
    batch.estimate += rate * units;
    batch.parts.push_back({key, units, rate * units});
    if (part && (held.done += volume(part->extent)) < volume(command.extent)) {
        part->closing = held.command.opening = 0;
        backlog.push(lock, *part);
    } else {
        if (part) held.command = std::move(*part);
        backlog.send_first(lock);
    }
    return true;
}

void ScheduledStream::note_hold(Clock::time_point from, Clock::time_point to) {
    auto read = [](Clock::time_point point) { return Seconds(point.time_since_epoch()).count(); };
    if (!holds.empty() && holds.back()[1] == read(from))
        holds.back()[1] = read(to);
    else if (holds.size() < max_holds)
        holds.push_back({read(from), read(to)});
}

void ScheduledStream::after_fork() {
    batches.clear();
    dispatcher.running = false;
    if (leaving || backlog.stream.queue->lost) remove();
}

void bind_scheduled_stream(nb::module_& m) {
    nb::class_<ScheduledStream>(m, "ScheduledStream")
        .def(nb::init<Dispatcher&, Backlog&, std::vector<Word>>(), nb::keep_alive<1, 2>())
        .def("leave", leave)
        // A stream that is leaving may be unscheduled before its next command comes.
        .def_prop_ro("is_active", [](ScheduledStream& self) { return !self.leaving; })
        .def("set_priority",
             [](ScheduledStream& self, int64_t rank, double weight) {
                 Lock lock(monitor->mutex);
                 self.own = {rank, weight};
                 monitor->wake_all();
             })
        .def("take_holds",
             [](ScheduledStream& self) {
                 Lock lock(monitor->mutex);
                 return std::exchange(self.holds, {});
             })
        .def("stats", [](ScheduledStream& self) {
            Lock lock(monitor->mutex);
            self.dispatcher.account();
            Word queued = self.backlog.stream.submitted - self.backlog.sent;
            return std::tuple(self.backlog.scheduled ? queued : 0, self.waiting_seconds,
                              self.device_seconds);
        });
}
