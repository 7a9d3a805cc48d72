// Picks the scheduled stream that gets the device next, in a loop on the scheduler's thread.
#include "scheduler/dispatcher.h"
#include "stream/stream.h"

namespace {

using Lock = Monitor::Lock;

constexpr size_t batch_commands = 8;
constexpr double max_streak = 4; // each switch between equal ranks leaves the device idle briefly
constexpr double longest_sleep = 0.005;

} // namespace

void Dispatcher::account() {
    auto streams = streams_of(this);
    auto before = std::exchange(accounted, Clock::now());
    double seconds = Seconds(accounted - before).count();
    double each =
        seconds / std::max<double>(std::ranges::count_if(streams, &ScheduledStream::is_running), 1);
    for (ScheduledStream* scheduled : streams) {
        if (scheduled->is_running()) {
            scheduled->batches.front().used += each;
            scheduled->device_seconds += each;
            if (scheduled->effective.weight)
                scheduled->vruntime += each / scheduled->effective.weight;
        } else if (!scheduled->backlog.items.empty() && !scheduled->backlog.in_callback) {
            scheduled->waiting_seconds += seconds;
            if (tracing) scheduled->note_hold(before, accounted);
        }
    }
}

// Priority inheritance: a stream gets the priority of any that waits for it, even indirectly.
// Its vruntime is rescaled to its present weight, or a new weight would long have no effect.
void Dispatcher::inherit() {
    for (ScheduledStream* scheduled : streams_of(this))
        scheduled->vruntime *= std::exchange(scheduled->effective, scheduled->own).weight;
    for (ScheduledStream* waiter : all_scheduled)
        for (Backlog* needed = &waiter->backlog; (needed = needed->blocker());)
            if (auto* scheduled = static_cast<ScheduledStream*>(needed->scheduled);
                scheduled && &scheduled->dispatcher == this) {
                Priority& effective = scheduled->effective;
                effective.rank = std::max(effective.rank, waiter->own.rank);
                if (effective.weight)
                    effective.weight = std::max(effective.weight, waiter->own.weight);
            }
    for (ScheduledStream* scheduled : streams_of(this))
        scheduled->vruntime =
            scheduled->effective.weight ? scheduled->vruntime / scheduled->effective.weight : 0;
}

// The stream whose work goes next, if the device is ready for that.
ScheduledStream* Dispatcher::pick(bool& contested) {
    auto urgency = [&](const ScheduledStream* scheduled) {
        bool goes_on =
            scheduled->effective.weight && scheduled->last_turn == turns && streak < max_streak;
        return std::tuple(scheduled->effective.rank, goes_on, -scheduled->vruntime,
                          turns - scheduled->last_turn);
    };
    ScheduledStream* best = nullptr;
    for (ScheduledStream* scheduled : streams_of(this)) {
        if (!scheduled->is_ready() || (best && scheduled->effective.rank < best->effective.rank))
            continue;
        contested = best && scheduled->effective.rank == best->effective.rank;
        if (!best || urgency(scheduled) > urgency(best)) best = scheduled;
    }
    if (!best || !best->has_work() || best->batches.size() == best->events.size()) return nullptr;
    for (ScheduledStream* scheduled : streams_of(this))
        if (scheduled != best && scheduled->blocks(best->effective.rank)) return nullptr;
    double ahead = 0;
    for (const Batch& batch : best->batches) ahead += std::max(batch.estimate - batch.used, 0.0);
    return ahead > lookahead ? nullptr : best;
}

bool Dispatcher::send(Lock& lock) {
    bool contested = false;
    ScheduledStream* scheduled = pick(contested);
    if (!scheduled) return false;
    // An idle stream earns no credit.
    auto is_equal = [&](ScheduledStream* other) {
        return other->effective.rank == scheduled->effective.rank;
    };
    double least = scheduled->vruntime;
    for (ScheduledStream* other : streams_of(this))
        if (is_equal(other) && other->is_ready()) least = std::min(least, other->vruntime);
    for (ScheduledStream* other : streams_of(this))
        if (is_equal(other)) other->vruntime = std::max(other->vruntime - least, 0.0);
    if (scheduled->last_turn != turns) streak = 0;
    scheduled->last_turn = ++turns;

    Batch& batch = scheduled->open();
    size_t most = contested ? 1 : batch_commands;
    while (batch.parts.size() < most && scheduled->has_work())
        if (!scheduled->add_command(lock, batch)) break;
    scheduled->close(lock);
    streak += std::max(batch.estimate / slice, 1.0);
    return true;
}

// Spins for a while after each change, and then sleeps for a fraction of the time since.
void Dispatcher::run() {
    Lock lock(monitor->mutex);
    if (std::exchange(running, true)) return;
    auto is_busy = [](ScheduledStream* scheduled) {
        return !scheduled->batches.empty() || scheduled->is_in_callback();
    };
    auto is_done = [&](ScheduledStream* m) { return &m->dispatcher == this && m->is_finished(); };
    for (auto since = Clock::now(); !streams_of(this).empty();) {
        Word seen = monitor->changes;
        bool progress = false;
        for (ScheduledStream* scheduled : streams_of(this)) progress |= scheduled->collect(lock);
        for (ScheduledStream* scheduled : streams_of(this))
            progress |= scheduled->send_untimed(lock);
        account();
        inherit();
        progress |= send(lock);
        if (auto done = std::ranges::find_if(all_scheduled, is_done); done != all_scheduled.end()) {
            (*done)->remove();
            progress = true;
        }

        double quiet = Seconds(accounted - since).count();
        if (progress || seen != monitor->changes) {
            since = Clock::now();
        } else if (quiet < spin) {
            lock.unlock();
            std::this_thread::yield();
            lock.lock();
        } else if (std::ranges::any_of(streams_of(this), is_busy)) {
            monitor->for_dispatchers.wait_for(
                lock, Seconds(std::min(std::max(quiet / 64, lookahead / 4), longest_sleep)));
        } else {
            monitor->for_dispatchers.wait(lock);
        }
    }
    running = false;
}

void bind_dispatcher(nb::module_& m) {
    nb::class_<Dispatcher>(m, "Dispatcher")
        .def(nb::init<double, double, double, double, double, double, double>(), "slice"_a,
             "lookahead"_a, "spin"_a, "callback_grace"_a, "hostcall_timeout"_a, "wave"_a,
             "min_slice"_a)
        .def_prop_ro("needs_thread",
                     [](Dispatcher& self) {
                         Lock lock(monitor->mutex);
                         return !streams_of(&self).empty() && !self.running;
                     })
        .def("run", [](Dispatcher& self) { without_gil([&] { return self.run(), 0; }); });
}
