// Commands, and the queues that take them to a device. A queue works without the GIL.
#pragma once

#include "base/binding.h"

#include <atomic>
#include <chrono>
#include <memory>
#include <memory_resource>
#include <span>

using Word = uint64_t;
using Axes = std::array<int64_t, 3>;
using Clock = std::chrono::steady_clock;

inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t volume(const Axes& axes) { return axes[0] * axes[1] * axes[2]; }

struct Epilogue;

// A loaded kernel, and which of its words are filled in after the arguments (-1 for none).
struct Function {
    Word handle = 0;
    int64_t max_group_size = 1;
    int64_t argument_bytes = -1; // where the parameters aren't whole words
    bool co_scheduled = false;   // whether it is a cooperative or clustered `ForeignFunction`
    int state_word = -1, cancel_word = -1, number_word = -1;
    int report_words = 1;
    std::array<int, 3> start_word{-1, -1, -1}, stop_word{-1, -1, -1};
    std::atomic<int64_t> brief_units = 0; // CPU: the last launch's size, if it took next to no time
    std::atomic<int64_t> long_units = 0;  // CPU: the same, if it took longer
    std::atomic<double> fineness = 1;     // CPU: how many times smaller its chunks are than usual
    bool needs_one_state = false;         // CPU: whether workers may not have states of their own
    std::shared_ptr<Epilogue> epilogue{};
};

// The words of each kind:
//   Launch        the kernel's parameters
//   Copy          destination, source, bytes
//   Fill          destination, pattern, the pattern's bytes, repeats
//   Record, Wait  event
//   Graph         the driver's graph
//   Sequence      none: it stands for its `parts`, if it has any
enum class Kind { Launch, Copy, Fill, Record, Wait, Graph, Sequence };

// What a stream gives each command. `lanewise/_contract.py` has the layouts.
struct LaunchState {
    bool is_cancelled() const {
        return cancelled && __atomic_load_n(cancelled, __ATOMIC_ACQUIRE) >= number;
    }
    // Tells the host that the command didn't finish, unless its kernel has failed already.
    void mark(Word outcome) const {
        if (!report[0]) __atomic_store_n(report, outcome, __ATOMIC_RELEASE);
    }

    Word address = 0, cancel = 0, number = 0; // the hidden words of a kernel
    Word* report = nullptr;
    const Word* cancelled = nullptr; // the host's copy of the stream's last cancelled number
};

struct Command {
    // As an aggregate it would first be cleared as a whole, by an instruction that starts slowly.
    Command(Kind kind, std::pmr::vector<Word> words, Function* function = nullptr,
            bool over = false, const Axes& extent = {}, const Axes& group = {},
            int64_t shared_bytes = 0, int64_t scratch_bytes = 0)
        : kind(kind), words(std::move(words)), function(function), over(over), extent(extent),
          group(group), shared_bytes(shared_bytes), scratch_bytes(scratch_bytes) {}

    Kind kind;
    std::pmr::vector<Word> words;
    Function* function;
    bool over; // whether `extent` counts work-items, not groups
    Axes extent, group;
    int64_t shared_bytes, scratch_bytes;
    std::shared_ptr<std::vector<Command>> parts{};
    LaunchState state{};
    std::span<const Word> part_reports{}; // those of a graph's commands
    Axes origin{};                        // under `over`, where a slice starts
    Word opening = 0, closing = 0; // in a trace, the events to record right before and after it

    // Under `over`, tells the kernel which indices to take, counted from the origin.
    void set_range(int axis, int64_t start, int64_t stop) {
        if (int word = function->start_word[axis]; word >= 0) words[word] = origin[axis] + start;
        if (int word = function->stop_word[axis]; word >= 0) words[word] = origin[axis] + stop;
    }
    bool is_timed() const { return opening | closing; }
    bool has_epilogue() const { return function && function->epilogue; }
    Word slots() const {
        return function ? ceil_div(function->report_words, contract::SLOT_WORDS) : 1;
    }
    void set_state(const LaunchState& given) {
        state = given;
        if (!function) return;
        if (function->state_word >= 0) words[function->state_word] = state.address;
        if (function->cancel_word >= 0) words[function->cancel_word] = state.cancel;
        if (function->number_word >= 0) words[function->number_word] = state.number;
    }
};

// A status is 0, a vendor's own error code, or one of these.
enum Status : int { Pending = -1, Forked = -2, Exhausted = -3, Faulted = -4 };

class Queue {
public:
    explicit Queue(nb::object raise_status) : raise_status_(std::move(raise_status)) {}
    virtual ~Queue() = default;

    // These three are called with the GIL, release it, and raise the driver's errors.
    void enqueue(Command& command);
    // Waits for `event`, or for all commands if it is 0, and says whether that has happened.
    // A negative `seconds` sets no limit.
    bool wait(Word event, double seconds);

    // Others are about to get the driver's handle, and to queue work through it.
    void expose();

    // Raises the error that a status stands for, if any.
    void check(int status);

    // These two are called without the GIL, and return a status.
    int send(Command& command) noexcept;
    int poll(Word event) noexcept { return lost ? lost : await(event, {}, false); }

    // Whether the queue is still of use in a forked child.
    virtual bool survives_fork() const { return false; }
    // The number of the command that threads of the host are running, or else 0.
    virtual Word running() const { return 0; }
    // The most commands in flight. A driver whose own queue is full blocks uninterruptibly,
    // and NVIDIA's has about 1,024 places.
    virtual Word depth() const { return 896; }
    int lost = 0; // the status of every call, after a fork or a device fault

private:
    int push_any(Command& command) noexcept {
        if (command.is_timed()) [[unlikely]]
            return push_timed(command);
        if (command.has_epilogue()) [[unlikely]]
            return push_with_epilogue(command);
        return command.kind == Kind::Sequence ? push_parts(command) : push(command);
    }
    int push_parts(Command& command) noexcept;
    int push_timed(Command& command) noexcept;
    int push_with_epilogue(Command& command) noexcept;
    // For a record or a wait it may return `Pending` if it is full, and is then called again.
    virtual int push(Command& command) noexcept = 0;
    // Returns `Pending` once `timeout` has passed. Only a wait's first call `may_spin`.
    virtual int await(Word event, Clock::duration timeout, bool may_spin) noexcept = 0;
    virtual int share() noexcept { return 0; }

    nb::object raise_status_; // raises the error that a status stands for
};
