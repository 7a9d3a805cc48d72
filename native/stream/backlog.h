// A stream's backlog: the commands that it holds on the host, and hasn't sent to its driver yet.
//
// They are sent without the GIL: by a dispatcher if the stream is scheduled, and otherwise by the
// thread that runs the stream's host callbacks.
#pragma once

#include "queue/queue.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

struct Backlog;
struct Stream;

// The mutex guards all backlogs and dispatchers. Its holder calls neither Python nor a driver.
struct Monitor {
    using Lock = std::unique_lock<std::mutex>;

    // Runs a call of a driver with the lock released.
    template <class Work> int call(Lock& lock, Work work) {
        while (stopped) progress.wait(lock);
        ++calls;
        lock.unlock();
        int status = work();
        lock.lock();
        if (!--calls && stopped) progress.notify_all();
        return status;
    }
    void wake_all();

    std::mutex mutex;
    std::condition_variable for_dispatchers, progress; // the latter for all other threads
    Word changes = 0;
    int calls = 0;
    bool stopped = false;
};

extern Monitor* monitor;

// An event record in a backlog. Until it is sent, the driver's event must not be waited for.
struct HeldRecord {
    explicit HeldRecord(Backlog* backlog) : backlog(backlog) {}
    Backlog* backlog; // null once it has left
    const void* scheduler = nullptr;
    std::atomic<bool> sent = false;
    bool awaited = false;
};

// Python's reference to one. A `shared_ptr` from nanobind would need the GIL to be released.
struct HeldRecordRef {
    std::shared_ptr<HeldRecord> record;
};

struct HeldCommand {
    Command command;
    Word position; // 2n for the stream's command n, and 2n + 1 for all between that and the next
    std::shared_ptr<HeldRecord> record{}, after{}; // its own, and one to be sent first
    nb::object keep{};                             // kept alive until it is sent, or the callback
    bool is_callback = false;                      // a Python function, not a command
    int64_t done = 0;                              // the parts or work-items that were sent
};

// What a backlog needs of the scheduler that sends its commands.
struct Scheduled {
    virtual void account() = 0; // brings the scheduler's statistics up to now
    virtual void after_fork() = 0;

    const void* scheduler;
    std::atomic<bool> leaving = false; // whether it becomes an ordinary stream once it has no work
};

struct Backlog {
    using Lock = Monitor::Lock;
    explicit Backlog(Stream& stream) : stream(stream) {}

    // These are called with the GIL. `add` says whether it took the command.
    // A record that is `early` goes before all else of its position.
    bool add(HeldCommand held, bool early = false);
    bool holds();
    void after_fork();
    void drop_garbage();

    // These are called with the lock.
    HeldCommand* next(); // the first command, if it may be sent now
    bool suspends(const HeldCommand& held) const;
    void send_first(Lock& lock);
    void push(Lock& lock, Command& command);
    void note(int status);
    // The backlog that has to get further before this one can.
    Backlog* blocker() const;

    bool has_thread = false; // whether a thread runs the callbacks
    Stream& stream;
    Scheduled* scheduled = nullptr;
    std::deque<HeldCommand> items;
    std::vector<nb::object> garbage; // dropped later, under the GIL
    Word sent = 0, finished = 0;     // command numbers; only a dispatcher sets `finished`
    int callbacks = 0;
    bool suspended = false, pushing = false, in_callback = false;
    std::atomic<int> error = 0; // the first driver error not yet raised
};
