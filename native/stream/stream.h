// `submit`, which every launch, copy and fill goes through. It orders a command after conflicting
// work, numbers it, and sends it to the driver or to the stream's backlog.
//
// It leaves the slow paths to methods of the Python subclass: `raise_failure`, `point_after`,
// `_make_room`, `_follow_command`, `_intercept` and `_track_borrowed`.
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

struct Stream {
    static constexpr Word slots = 8192; // the most commands in flight; each has a state of its own

    Stream(nb::handle self, nb::object devctx, nb::object queue, nb::object lock, Word states,
           Word report);
    ~Stream() { default_slot->stream = nullptr; }

    // `owner` and `keep` stay alive until the command is known to have finished.
    void submit(Command& command, std::span<Access> accesses, nb::handle owner, nb::handle keep);
    // For a record or a wait. If it is held, so is `keep`, and it isn't sent before `after`. A
    // held record is returned, and goes right behind the command `behind` unless that is 0.
    std::optional<HeldRecordRef> enqueue_sync(Command& command, nb::object keep,
                                              HeldRecordRef* after, Word behind);
    // Takes note that every command up to `number` has finished.
    void retire(Word number);
    // Whether the next command is sure to run after `other`'s command of that number.
    bool is_after(const Stream& other, Word number) const;
    bool has_report() const { return __atomic_load_n(report, __ATOMIC_ACQUIRE); }
    bool has_failure() const { return has_error || has_report(); }

    // The calling thread's default stream in a device context, if it has one yet.
    static Stream* of_thread(nb::handle devctx);

    nb::handle self;
    nb::object devctx, queue_object, lock_object;
    Queue* queue;
    ReentrantLock* lock;
    Word states;
    const Word* report;
    Word stride; // the commands between two checks of the device's progress
    Word submitted = 0, limit = stride;
    Word finished = 0;          // the last command known to have finished
    Word retired = 0;           // as `finished`, but stops at a failure until that is raised
    PyThreadState* submitter{}; // the thread of the latest command
    bool borrowed = false;      // whether the driver's stream is another library's
    std::atomic<bool> has_error = false;    // whether a callback or a held command has failed
    std::atomic<bool> uses_backlog = false; // whether commands go there, not to the driver
    std::vector<std::pair<nb::object, nb::object>> kept{slots};
    std::shared_ptr<DefaultSlot> default_slot{new DefaultSlot{this}};
    std::vector<std::pair<nb::object, Word>> followed; // other streams' commands it has waited for
    Backlog backlog{*this};

private:
    // Counts entries in the driver's queue, beyond the one of each numbered command.
    void occupy(Word entries);
    bool hold(const Command& command);
};

// What `lanewise.runtime.base.scope` makes current for a thread or a task.
// The device context for work with no arrays, or null if Python hasn't resolved it yet.
nb::handle current_devctx();
// Null if it is the thread's default stream, and that hasn't been made yet.
Stream* current_stream(nb::handle devctx);
bool has_current_streams();
bool is_intercepted();
