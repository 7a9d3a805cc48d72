// Passes the commands of a scheduler's streams to their device, a little at a time.
//
// They go in parcels: a few commands or a slice, and an event that tells when those have finished.
// The board's mutex guards everything here.
#pragma once

#include "stream/backlog.h"
#include "scheduler/slices.h"

#include <list>
#include <ranges>
#include <unordered_map>

using Seconds = std::chrono::duration<double>;

// What the policy gave a stream. Equals with no weight take turns.
struct Standing {
    int64_t rank = 0;
    double weight = 0;
};

struct Parcel {
    struct Part {
        Word key;
        double units, seconds;
    };
    Word event;
    int64_t rank;
    Clock::time_point sent = Clock::now();
    bool is_wait = false;    // it then takes none of the device, but holds up its own stream
    bool is_foreign = false; // whether that wait is for a stream outside the scheduler
    bool may_stall = false;  // whether it can be waiting for the host
    bool guessed = false;    // whether the estimate is for other arguments
    Word number = 0;         // of the last whole command
    double estimate = 0, used = 0;
    std::vector<Part> parts{};
};

// A stream in a scheduler.
struct Member {
    ~Member();
    void remove(); // its stream is an ordinary one again
    bool is_finished() const;
    bool is_running() const { return !parcels.empty() && !parcels.front().is_wait; }
    bool is_stalled() const;
    bool is_calling() const;
    bool keeps_out(int64_t rank) const;
    bool is_ready();
    bool has_work();
    Parcel& open();
    void close(Board::Lock& lock);
    bool collect(Board::Lock& lock);
    void learn(const Parcel& parcel);
    bool pass_free(Board::Lock& lock);
    double slice_size(double rate) const;
    bool add_command(Board::Lock& lock, Parcel& parcel);
    void note_hold(Clock::time_point from, Clock::time_point to);
    void after_fork();

    Dispatcher& dispatcher;
    Backlog& backlog;
    std::vector<Word> events;     // one for each parcel of its window
    Standing own{}, standing{};   // the latter with what it inherits
    std::deque<Parcel> parcels{}; // on the device
    std::unordered_map<Word, Speed> speeds{};
    Clock::time_point last_ran = Clock::now();
    Word opened = 0, turn = 0;
    double debt = 0; // its device time over its weight, beyond that of its equals
    double waiting_seconds = 0, device_seconds = 0;
    std::vector<std::array<double, 2>> holds{}; // in a trace, when it was waiting
    bool leaving = false;                       // once it has no more work
};

// The fields of `lanewise.runtime.scheduling.dispatching.Tuning` tell what the first seven are.
struct Dispatcher {
    void run(); // returns at once if another thread is in there
    // Shares out the time since the last call.
    void account();
    void inherit();
    Member* pick(bool& contested);
    bool send(Board::Lock& lock);

    double slice, lead, spin, grace, patience;
    double width, narrowest;
    Clock::time_point accounted = Clock::now();
    Word turns = 0;
    double streak = 0; // the parcels, or slices' worth of time, that the latest member has had
    bool running = false;
};

// The members of all dispatchers. It is never destroyed, as their threads outlive `main`.
inline std::list<Member*>& everyone = *new std::list<Member*>;

inline auto members_of(const Dispatcher* dispatcher) {
    return everyone | std::views::filter([=](Member* m) { return &m->dispatcher == dispatcher; });
}
