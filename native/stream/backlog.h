// The one way aside: the commands that a stream keeps from its driver for now.
//
// They are passed on without the GIL: by a dispatcher if the stream is scheduled, and otherwise by
// the thread that runs the stream's steps.
#pragma once

#include "queue/queue.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

struct Backlog;
struct Dispatcher;
struct Member;
struct Stream;

// The mutex guards all backlogs and dispatchers. Its holder calls neither Python nor a driver.
struct Board {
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
    std::condition_variable news, progress; // for dispatchers, and for all others
    Word changes = 0;
    int calls = 0;
    bool stopped = false;
};

extern Board* board;

// A record that was held. Until it is sent, its event doesn't stand for it.
struct Point {
    explicit Point(Backlog* backlog) : backlog(backlog) {}
    Backlog* backlog; // while it is in there
    const Dispatcher* dispatcher = nullptr;
    std::atomic<bool> sent = false;
    bool awaited = false;
};

// Python's hold on a point. One that nanobind shared would need the GIL to be let go.
struct Ticket {
    std::shared_ptr<Point> point;
};

struct Held {
    Command command;
    Word place; // 2n for the stream's command n, and 2n + 1 for all between that and the next
    std::shared_ptr<Point> point{}, after{}; // its own, and one that must be sent before it is
    nb::object keep{};                       // until it is sent; or else the step
    bool is_step = false;                    // whether it stands for a call of a Python function
    int64_t done = 0;                        // a batch's parts, or a launch's work-items
};

struct Backlog {
    using Lock = Board::Lock;
    explicit Backlog(Stream& stream) : stream(stream) {}

    // These are called with the GIL. `add` says whether it took the command.
    // A record that is `early` goes before all else of its place.
    bool add(Held held, bool early = false);
    bool holds();
    void after_fork();
    void sweep();

    // These are called with the lock.
    Held* next(); // the first, if it may go now
    void pass(Lock& lock);
    void push(Lock& lock, Command& command);
    void note(int status);
    // The backlog that has to get further before this one can.
    Backlog* blocker() const;

    bool serving = false; // whether there is a thread for the steps
    Stream& stream;
    Member* member = nullptr; // if it is scheduled
    std::deque<Held> items;
    std::vector<nb::object> spent; // to be dropped by somebody who has the GIL
    Word sent = 0, finished = 0;   // numbers; only a dispatcher learns the latter
    int steps = 0;
    bool suspended = false, pushing = false, stepping = false;
    std::atomic<int> fault = 0; // the first status that Python hasn't heard of
};
