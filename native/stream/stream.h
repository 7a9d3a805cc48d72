// `submit`, which every launch, copy and fill goes through. It orders a command after conflicting
// work, numbers it, and sends it to the driver or to the stream's backlog.
//
// It leaves the slow paths to methods of the Python subclass: `point_after`, `complete`,
// `interrupt`, `_collect`, `_meet_failures`, `_make_room`, `_follow_command`, `_intercept` and
// `_track_borrowed`.
#pragma once

#include "base/interrupts.h"
#include "stream/backlog.h"
#include "stream/view.h"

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

// A thread's claim on its default stream. It is released without the GIL, and may outlive the
// stream.
struct DefaultSlot {
    Stream* stream;                   // none once it is closed
    std::atomic<bool> vacant = false; // whether it is a default stream that no living thread has
};

// What is kept of a command until it is known to have finished. If a command fails, Python finds
// from these which later ones used its data.
struct PendingCommand {
    Word tick; // its place among the commands of all streams
    Word slot; // its first in the ring, counted on through the laps
    std::span<const Word> part_reports;
    Kind kind;
    unsigned accesses; // how many of the stream's logged ones are its own
    nb::object caller, owner, keep;
};

struct LoggedAccess {
    nb::object memory; // a block, or the storage of external memory
    Word serial, begin, end;
    bool write, is_dense;
};

struct Stream {
    // The addresses of the states and the reports, and of the device's and the host's cancel words.
    using Ring = std::array<Word, 4>;

    Stream(nb::handle self, nb::object devctx, nb::object queue, nb::object lock, Ring ring);
    ~Stream() { default_slot->stream = nullptr; }

    // `owner` and `keep` stay alive until the command is known to have finished. A command that
    // `completes` uses the caller's own memory, and has ended when this returns or raises.
    void submit(Command& command, std::span<Access> accesses, nb::handle owner, nb::handle keep,
                bool completes = false);
    // For a record or a wait. If it is held, so is `keep`, and it isn't sent before `after`. A
    // held record is returned, and goes right behind the command `behind` unless that is 0.
    std::optional<HeldRecordRef> enqueue_sync(Command& command, nb::object keep,
                                              HeldRecordRef* after, Word behind);
    // Takes note that every command up to `number` has finished.
    void retire(Word number);
    // Whether the next command is sure to run after `other`'s command of that number.
    bool is_after(const Stream& other, Word number) const;
    // How many commands it takes before the caller has to wait, by the ring alone.
    int64_t ring_room() const;
    LaunchState state_at(Word address, Word* report, Word number) const {
        return {address, cancel_words, number, report, host_cancelled};
    }

    // The calling thread's default stream in a device context, if it has one yet.
    static Stream* of_thread(nb::handle devctx);

    nb::handle self;
    nb::object devctx, queue_object, lock_object;
    Queue* queue;
    ReentrantLock* lock;
    Word states, cancel_words;
    Word *reports, *host_cancelled;
    Word stride; // the commands between two checks of the device's progress
    Word submitted = 0, limit = stride;
    Word finished = 0;               // the last command known to have finished
    std::atomic<Word> cancelled = 0; // the last command that was cancelled
    Word watched = 0; // up to here, Python sees commands end even if their reports are empty
    Word next_slot = 0;
    Word dirty_slot = UINT64_MAX;           // the first whose state a failure has left set
    PyThreadState* submitter{};             // the thread of the latest command
    bool borrowed = false;                  // whether the driver's stream is another library's
    std::atomic<bool> has_failure = false;  // whether a wait may have one to raise
    std::atomic<bool> uses_backlog = false; // whether commands go there, not to the driver
    std::deque<PendingCommand> pending;     // those after `finished`
    std::deque<LoggedAccess> log;
    // The commands after the first number wait for another stream's command.
    std::deque<std::tuple<Word, nb::object, Word>> waits;
    std::shared_ptr<DefaultSlot> default_slot{new DefaultSlot{this}};
    std::vector<std::pair<nb::object, Word>> followed; // other streams' commands it has waited for
    Backlog backlog{*this};

private:
    // Counts entries in the driver's queue, beyond the one of each numbered command.
    void occupy(Word entries);
    bool hold(const Command& command);
    Word enqueue(Command& command, std::span<Access> accesses, nb::handle owner, nb::handle keep);
    bool has_report(Word up_to) const;
};

// What `lanewise.runtime.base.scope` makes current for a thread or a task.
// The device context for work with no arrays, or null if Python hasn't resolved it yet.
nb::handle current_devctx();
// Null if it is the thread's default stream, and that hasn't been made yet.
Stream* current_stream(nb::handle devctx);
bool has_current_streams();
bool is_intercepted();
// The thread or task, as `lanewise.runtime.base.callers` tells them apart.
nb::handle current_caller();
