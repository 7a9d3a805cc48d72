// The one way in: `submit` orders a command, numbers it, and hands it to the driver or puts it
// aside.
//
// Whatever is rare is left to these methods of the Python subclass: `_make_room`, `_raise_failure`,
// `_follow`, `_divert` and `_watch`. A stream is closed but never destroyed, so uses may point to
// it.
#pragma once

#include "view.h"

#include <mutex>
#include <span>

struct Access {
    Access(const View& view, bool write) : view(&view), write(write) {}
    Use by(Stream* stream, Word number) const {
        return {stream, number, view->begin, view->end, write};
    }

    const View* view;
    bool write;
};

struct Stream {
    static constexpr Word slots = 8192; // the most commands in flight; each has a state of its own
    static constexpr Word state_bytes = 16;

    Stream(nb::handle self, nb::object site, nb::object queue, Word states, Word report);

    // `owner` and `keep` stay alive until the command is known to have finished.
    void submit(Command& command, std::span<Access> accesses, nb::handle owner, nb::handle keep);
    // For a command that only records or waits. Gives the number of the one before it.
    Word mark(Command& command);
    // Takes note that every command up to `number` has finished.
    void retire(Word number);
    // Whether the next command is sure to run after `other`'s command of that number.
    bool is_after(const Stream& other, Word number) const;
    bool has_report() const { return __atomic_load_n(report, __ATOMIC_ACQUIRE); }
    bool has_failure() const { return has_error || has_report(); }
    void lock();
    void unlock() { mutex->unlock(); }

    // The calling thread's default stream at `site`, if it has one yet.
    static Stream* of_thread(nb::handle site);

    nb::handle self;
    nb::object site, queue_object;
    Queue* queue;
    Word states;
    const Word* report;
    Word submitted = 0, limit = slots / 2;
    Word completed = 0;               // stays behind a failure until that has been raised
    std::atomic<bool> vacant = false; // whether it is a default stream that no living thread has
    bool borrowed = false;            // whether the driver's stream is another library's
    bool has_error = false;           // whether work on the host has failed
    nb::object aside = nb::none();    // a deque takes the commands in the driver's place
    std::vector<std::pair<const Stream*, Word>> followed;
    std::vector<std::pair<nb::object, nb::object>> kept{slots};
    std::recursive_timed_mutex* mutex = new std::recursive_timed_mutex;

private:
    void send(Command& command);
};
