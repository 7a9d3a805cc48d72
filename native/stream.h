// The one way in: `submit` orders a command, numbers it, and hands it to the driver or puts it
// aside.
//
// Whatever is rare is left to these methods of the Python subclass: `_make_room`, `_raise_failure`
// and `_follow`. A stream is never destroyed, only reused, so uses may point to it.
#pragma once

#include "view.h"

#include <mutex>
#include <span>

struct Access {
    Access(const View& view, bool write)
        : block(view.block), use{nullptr, 0, view.begin, view.end, write} {}

    Block* block;
    Use use;
};

struct Stream {
    static constexpr Word slots = 8192; // the most commands in flight; each has a state of its own
    static constexpr Word state_bytes = 16;

    Stream(nb::handle self, nb::handle device, nb::object queue, Word states, Word report);

    // `owner` and `keep` stay alive until the command is known to have finished.
    Word submit(Command& command, std::span<Access> accesses, nb::handle owner, nb::handle keep);
    // For a command that only records or waits. Gives the number of the one before it.
    Word mark(Command& command);
    // Takes note that every command up to `number` has finished.
    void retire(Word number);
    // Whether the next command is sure to run after `other`'s command of that number.
    bool is_after(const Stream& other, Word number) const;
    bool has_failure() const { return __atomic_load_n(report, __ATOMIC_ACQUIRE); }
    void lock();
    void unlock() { mutex->unlock(); }

    // The calling thread's default stream on `device`, if it has one yet.
    static Stream* of_thread(nb::handle device);

    nb::handle self, device;
    nb::object queue_object;
    Queue* queue;
    Word states;
    const Word* report;
    Word submitted = 0, limit = slots / 2;
    Word completed = 0;              // stays behind a failure until that has been raised
    std::atomic<bool> vacant = true; // whether it is no living thread's default stream
    nb::object aside = nb::none();   // a list takes the commands in the driver's place
    std::vector<std::pair<const Stream*, Word>> followed;
    std::vector<std::pair<nb::object, nb::object>> kept{slots};
    std::recursive_timed_mutex* mutex = new std::recursive_timed_mutex;

private:
    void send(Command& command);
};
