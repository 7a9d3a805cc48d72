// The one way in: `submit` orders a command, numbers it, and hands it to the driver or puts it
// aside.
//
// Whatever is rare is left to these methods of the Python subclass: `_make_room`, `raise_failure`,
// `_follow`, `point_after`, `intercept` and `_watch`.
#pragma once

#include "stream/backlog.h"
#include "stream/view.h"

#include <mutex>
#include <optional>
#include <span>

// While it is set, Python sees every command and every wait, and dispatchers note what they hold.
inline std::atomic<bool> tracing = false;

struct Access {
    Access(const View& view, bool write) : view(&view), write(write) {}
    Use by(Stream* stream, Word number) const {
        return {stream, number, view->begin, view->end, write};
    }

    const View* view;
    bool write;
};

// What a thread holds of its default stream. It lets go without the GIL, and may outlive the
// stream.
struct Seat {
    Stream* stream;                   // none once it is closed
    std::atomic<bool> vacant = false; // whether it is a default stream that no living thread has
};

struct Stream {
    static constexpr Word slots = 8192; // the most commands in flight; each has a state of its own

    Stream(nb::handle self, nb::object devctx, nb::object queue, Word states, Word report);
    ~Stream() { seat->stream = nullptr; }

    // `owner` and `keep` stay alive until the command is known to have finished.
    void submit(Command& command, std::span<Access> accesses, nb::handle owner, nb::handle keep);
    // For a record or a wait. If it is held, so is `keep`, and it isn't sent before `after`. A
    // record then gives a ticket, and goes right behind the command `behind` unless that is 0.
    std::optional<Ticket> mark(Command& command, nb::object keep, Ticket* after, Word behind);
    // Takes note that every command up to `number` has finished.
    void retire(Word number);
    // Whether the next command is sure to run after `other`'s command of that number.
    bool is_after(const Stream& other, Word number) const;
    bool has_report() const { return __atomic_load_n(report, __ATOMIC_ACQUIRE); }
    bool has_failure() const { return has_error || has_report(); }
    void lock();
    void unlock() { mutex->unlock(); }

    // The calling thread's default stream at `device context`, if it has one yet.
    static Stream* of_thread(nb::handle devctx);

    nb::handle self;
    nb::object devctx, queue_object;
    Queue* queue;
    Word states;
    const Word* report;
    Word stride; // the commands between two looks at the device's progress
    Word submitted = 0, limit = stride;
    Word finished = 0;          // how far the device is known to have come
    Word retired = 0;         // the same, but behind a failure until that has been raised
    PyThreadState* submitter{}; // the latest
    bool borrowed = false;      // whether the driver's stream is another library's
    std::atomic<bool> has_error = false; // whether a step or a held command has failed
    std::atomic<bool> aside = false; // whether the backlog takes the commands in the driver's place
    std::vector<std::pair<nb::object, nb::object>> kept{slots};
    std::unique_ptr<std::recursive_timed_mutex> mutex{new std::recursive_timed_mutex};
    std::shared_ptr<Seat> seat{new Seat{this}};
    std::vector<std::pair<nb::object, Word>> followed; // other streams, and how far
    Backlog backlog{*this};

private:
    // Takes note of room in the driver's queue, beyond the one place of each numbered command.
    void occupy(Word places);
    bool hold(const Command& command);
};
