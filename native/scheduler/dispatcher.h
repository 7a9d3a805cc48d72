// Passes the commands of a scheduler's streams to their device, a little at a time.
//
// They go in batches: a few commands or a slice of a launch, and an event that marks their end.
// The monitor's mutex guards everything here.
#pragma once

#include "scheduler/slices.h"
#include "stream/backlog.h"

#include <list>
#include <ranges>
#include <unordered_map>

using Seconds = std::chrono::duration<double>;

// What the policy gave a stream. Streams of equal rank and no weight go round-robin.
struct Priority {
    int64_t rank = 0;
    double weight = 0;
};

struct Batch {
    struct Part {
        Word key;
        double units, seconds;
    };
    Word event;
    int64_t rank;
    Clock::time_point sent = Clock::now();
    bool is_wait = false;    // uses no device time, but blocks its own stream
    bool is_foreign = false; // whether that wait is for a stream outside the scheduler
    bool may_stall = false;  // whether it can be waiting for the host
    bool guessed = false;    // whether the estimate is for other arguments
    Word number = 0;         // of the last whole command
    double estimate = 0, used = 0;
    std::vector<Part> parts{};
};

struct Dispatcher;

struct ScheduledStream final : Scheduled {
    ScheduledStream(Dispatcher& dispatcher, Backlog& backlog, std::vector<Word> events);
    ~ScheduledStream();
    void remove(); // its stream is an ordinary one again
    bool is_finished() const;
    bool is_running() const { return !batches.empty() && !batches.front().is_wait; }
    bool is_stalled() const;
    bool is_in_callback() const;
    bool blocks(int64_t rank) const;
    bool is_ready();
    bool has_work();
    Batch& open();
    void close(Monitor::Lock& lock);
    bool collect(Monitor::Lock& lock);
    void learn(const Batch& batch);
    bool send_untimed(Monitor::Lock& lock);
    double slice_size(double rate) const;
    bool add_command(Monitor::Lock& lock, Batch& batch);
    void note_hold(Clock::time_point from, Clock::time_point to);
    void account() override;
    void after_fork() override;

    Dispatcher& dispatcher;
    Backlog& backlog;
    std::vector<Word> events;    // one for each batch of its window
    Priority own{}, effective{}; // the latter after priority inheritance
    std::deque<Batch> batches{}; // on the device
    std::unordered_map<Word, Speed> speeds{};
    Clock::time_point last_ran = Clock::now();
    Word opened = 0, last_turn = 0;
    double vruntime = 0; // device time over weight, relative to streams of equal rank
    double waiting_seconds = 0, device_seconds = 0;
    std::vector<std::array<double, 2>> holds{}; // for a trace, the intervals in which it waited
};

// `lanewise.runtime.scheduling.dispatching.Tuning` documents the first seven fields.
struct Dispatcher {
    void run(); // returns at once if another thread is in there
    // Charges the time since the last call to the streams.
    void account();
    void inherit();
    ScheduledStream* pick(bool& contested);
    bool send(Monitor::Lock& lock);

    double slice, lookahead, spin, callback_grace, hostcall_timeout;
    double wave, min_slice;
    Clock::time_point accounted = Clock::now();
    Word turns = 0;
    double streak = 0; // the batches, or slices' worth of time, of the latest stream in a row
    bool running = false;
};

// The streams of all dispatchers. It is never destroyed, as their threads outlive `main`.
inline std::list<ScheduledStream*>& all_scheduled = *new std::list<ScheduledStream*>;

inline auto streams_of(const Dispatcher* dispatcher) {
    return all_scheduled |
           std::views::filter([=](ScheduledStream* m) { return &m->dispatcher == dispatcher; });
}
