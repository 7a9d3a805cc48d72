// A Level Zero stream: an immediate list on the compute engine, and one on the copy engine.
//
// The stream's latest command is in one of them, the tail. Work for the other first waits for a
// signal from the tail. Waits are deferred until it is known which engine needs them, since an
// engine that waits also holds up the other streams on it. A stream that yields to urgent ones
// gets a third list, for its kernels at low priority.
#include "drivers/grid.h"
#include "drivers/ze_device.h"

#include <thread>

namespace {

using namespace std::chrono_literals;
using namespace ze;

constexpr size_t max_points = 4096; // more than a full queue of commands needs
constexpr size_t max_waits = 16;    // between two points
constexpr int max_replays = 4;      // of one graph
constexpr Word forever = UINT64_MAX;

struct Graph {
    static inline Word count = 0;

    Command commands;
    // Identifies it to the replays. Its address may be reused, even after a failed release.
    Word serial = ++count;
};

struct Lists {
    Word compute, copy; // `copy` is 0 where there is no copy engine
    Word copy_pattern;  // the widest that the copy engine fills with, in bytes
    bool in_order;      // whether they need no barriers
    Word for_graphs;    // the descriptor of a command queue like `compute`
    bool yields;        // whether its kernels go to `low` while the device has an urgent stream
    Word low = 0;       // made at first need
};

class ZeQueue : public Queue {
public:
    ZeQueue(nb::object raise_status, Device& device, Lists lists, GridLimits limits)
        : Queue(std::move(raise_status)), device_(device), api_(device.api), lists_(lists),
          limits_(limits), tail_(lists.compute) {}

    // Each of these takes the lock and gives a status.
    int forget(const Graph& graph);
    int close();

private:
    // A signal in the stream, and the waits that are known to have ended once it fires.
    struct Point {
        SignalRef signal;
        std::vector<SignalRef> waited;
    };
    // A regular list: it waits for `start`, runs a graph if it has one, and signals `end`.
    struct Replay {
        Word graph = 0; // its serial
        Word list = 0, fence = 0;
        SignalRef start, end;
        bool running = false;
    };

    int push(Command& command) noexcept override;
    int await(Word event, Clock::duration timeout, bool may_spin) noexcept override;
    int share() noexcept override;

    bool is_yielding() const { return lists_.yields && !shared_ && device_.has_urgent; }
    int route(Command& command);
    int append(Word list, Command& command);
    int move_to(Word list);
    int signal_tail(bool timed = false);
    int signal_with(SignalRef signal, bool timed = false);
    int stamp(const Signal& signal);
    int retire();
    int poll();
    int replay(Graph& graph);
    int build(Replay& replay, Graph& graph);
    int finish(Replay& replay, Word nanoseconds);
    int or_lost(int status);

    Device& device_;
    const Api& api_;
    Lists lists_;
    GridLimits limits_;
    std::timed_mutex mutex_; // a list takes one call at a time
    Word tail_, graph_queue_ = 0;
    SignalRef last_; // follows all that is in the lists, unless it is empty
    std::vector<SignalRef> deferred_waits_, waited_; // `waited_`: those since a point
    std::deque<Point> points_;
    std::deque<Replay> replays_;
    bool shared_ = false; // whether others append to the compute list too
    bool closed_ = false;
    std::atomic<bool> filled_ = false;
    std::atomic<Clock::time_point> checked_{};
};

// The narrowest pattern that fills with the same bytes.
void shorten(Word pattern, Word& width, Word& repeats) {
    for (; width > 1; width /= 2, repeats *= 2)
        if ((pattern ^ pattern >> 4 * width) & ((Word(1) << 4 * width) - 1)) break;
}

int ZeQueue::push(Command& command) noexcept try {
    std::unique_lock lock(mutex_);
    if (points_.size() >= max_points &&
        (command.kind == Kind::Record || command.kind == Kind::Wait)) {
        if (int status = retire()) return status;
        if (points_.size() >= max_points) {
            lock.unlock();
            std::this_thread::sleep_for(1ms);
            return or_lost(Pending);
        }
    }
    if (shared_) last_ = nullptr;
    if (int status = route(command)) return device_.note_reason(status);
    if (deferred_waits_.size() + waited_.size() < (shared_ ? 1 : max_waits)) return 0;
    if (int status = move_to(tail_)) return status;
    return signal_tail();
} catch (const std::exception&) {
    return Exhausted;
}

int ZeQueue::route(Command& command) {
    bool yielding = is_yielding();
    if (yielding && !lists_.low)
        if (int status = api_.create_immediate(device_.context, device_.handle,
                                               api_.low_description, &lists_.low))
            return status;
    Word list = yielding ? lists_.low : lists_.compute;
    switch (command.kind) {
    case Kind::Record: {
        auto& event = *reinterpret_cast<Event*>(command.words[0]);
        event.signal = nullptr;
        // The engines' clocks may differ.
        if (int status = move_to(event.timed ? list : tail_)) return status;
        if (int status = signal_tail(event.timed)) return status;
        event.signal = last_;
        if (event.timed) event.recorded = Clock::now();
        return 0;
    }
    case Kind::Wait: {
        const SignalRef& signal = reinterpret_cast<Event*>(command.words[0])->signal;
        if (signal && std::ranges::find(deferred_waits_, signal) == deferred_waits_.end())
            deferred_waits_.push_back(signal);
        return 0;
    }
    case Kind::Graph: {
        auto& graph = *reinterpret_cast<Graph*>(command.words[0]);
        return yielding ? route(graph.commands) : replay(graph); // `graph_queue_` doesn't yield
    }
    case Kind::Sequence:
        for (Command& part : *command.parts)
            if (int status = route(part)) return status;
        return 0;
    case Kind::Fill:
        filled_ = true;
        shorten(command.words[1], command.words[2], command.words[3]);
        if (command.words[2] > lists_.copy_pattern) break;
        [[fallthrough]];
    case Kind::Copy: list = lists_.copy ? lists_.copy : list;
    case Kind::Launch: break;
    }
    if (int status = move_to(list)) return status;
    last_ = nullptr;
    if (shared_ && !lists_.in_order)
        if (int status = api_.barrier(list, 0, 0, nullptr)) return status;
    if (int status = append(list, command)) return status;
    return lists_.in_order ? 0 : api_.barrier(list, 0, 0, nullptr);
}

int ZeQueue::append(Word list, Command& command) {
    const Word* w = command.words.data();
    if (command.kind == Kind::Copy) return w[2] ? api_.copy(list, w[0], w[1], w[2], 0, 0, {}) : 0;
    if (command.kind == Kind::Fill)
        return w[3] ? api_.fill(list, w[0], &w[1], w[2], w[2] * w[3], 0, 0, nullptr) : 0;
    auto& kernel = *reinterpret_cast<Kernel*>(command.function->handle);
    auto grid = [&](const Axes& groups, const Axes& group) {
        return kernel.append(api_, list, command, groups, group);
    };
    return command.over ? launch_in_grids(command, limits_, grid)
                        : grid(command.extent, command.group);
}

// Makes `list` the tail, behind all of the stream's work and waits.
int ZeQueue::move_to(Word list) {
    if (list != tail_) {
        if (int status = signal_tail()) return status;
        deferred_waits_.push_back(last_);
        tail_ = list;
    }
    for (; !deferred_waits_.empty(); deferred_waits_.pop_back()) {
        if (deferred_waits_.back()->done) continue;
        waited_.push_back(deferred_waits_.back());
        last_ = nullptr;
        if (int status = api_.wait(list, 1, &deferred_waits_.back()->event)) return status;
    }
    return 0;
}

// Sets `last_`.
int ZeQueue::signal_tail(bool timed) {
    if (last_ && !timed) return 0;
    SignalRef signal;
    if (int status = retire()) return status;
    if (int status = device_.take(signal)) return status;
    return signal_with(std::move(signal), timed);
}

int ZeQueue::signal_with(SignalRef signal, bool timed) {
    if (int status = timed ? stamp(*signal) : api_.barrier(tail_, signal->event, 0, nullptr))
        return status;
    points_.push_back({signal, std::exchange(waited_, {})});
    last_ = std::move(signal);
    return 0;
}

// Where the list isn't in order, neither earlier work nor later may pass the reading of the clock.
int ZeQueue::stamp(const Signal& signal) {
    if (lists_.in_order) return api_.stamp(tail_, signal.ticks, signal.event, 0, nullptr);
    if (int status = api_.barrier(tail_, 0, 0, nullptr)) return status;
    if (int status = api_.stamp(tail_, signal.ticks, 0, 0, nullptr)) return status;
    return api_.barrier(tail_, signal.event, 0, nullptr);
}

// Lets go of the points that the device has passed.
int ZeQueue::retire() {
    for (; !points_.empty(); points_.pop_front())
        if (int status = device_.await(*points_.front().signal))
            return status == Pending ? 0 : status;
    return 0;
}

// Whether the lists are idle. Only this call makes Intel's driver let go of fills' patterns.
int ZeQueue::poll() {
    if (int status = api_.await_list(tail_, 0)) return status == not_ready ? Pending : status;
    if (filled_.exchange(false))
        for (Word other : {lists_.compute, lists_.copy, lists_.low})
            if (other && other != tail_) api_.await_list(other, 0);
    return 0;
}

int ZeQueue::await(Word event, Clock::duration timeout, bool may_spin) noexcept try {
    SignalRef signal = event ? reinterpret_cast<Event*>(event)->signal : nullptr;
    if (!event) {
        std::unique_lock lock(mutex_, 20ms); // a driver may block in an append
        if (!lock) return Pending;
        if (closed_) return 0;
        if (int status = move_to(tail_)) return status;
        if (timeout == 0ms && api_.await_list) return or_lost(poll());
        if (shared_ && last_ && (may_spin || last_->done)) last_ = nullptr;
        // With no way to query the list, a new signal needs a moment to pass through
        // it.
        if (!last_) timeout = std::max<Clock::duration>(timeout, 2ms);
        if (int status = signal_tail()) return status;
        signal = last_;
    }
    if (!signal) return 0;
    int status = device_.await(*signal, may_spin ? timeout : 0ms); // the driver's wait spins
    for (auto end = Clock::now() + timeout; status == Pending && !may_spin && Clock::now() < end;) {
        std::this_thread::sleep_for(500us);
        status = device_.await(*signal);
    }
    if (!status && filled_ && api_.await_list && !shared_)
        if (std::unique_lock lock(mutex_, std::try_to_lock); lock && !closed_) poll();
    return or_lost(status);
} catch (const std::exception&) {
    return Exhausted;
}

// Intel's driver looks for a hung GPU only within a long wait, and all of ours are short.
int ZeQueue::or_lost(int status) {
    if (status != Pending || Clock::now() - checked_.load() < 100ms) return status;
    checked_ = Clock::now();
    return api_.device_status(device_.handle) == device_lost ? device_lost : Pending;
}

int ZeQueue::share() noexcept try {
    std::lock_guard lock(mutex_);
    if (shared_ || closed_) return 0;
    if (int status = move_to(lists_.compute)) return status;
    shared_ = true;
    lists_.copy = 0;
    return 0;
} catch (const std::exception&) {
    return Exhausted;
}

// A regular list mustn't be submitted while it runs, so a graph has several. When all of them are
// running its commands are appended one by one, and the host still doesn't wait.
int ZeQueue::replay(Graph& graph) {
    if (int status = retire()) return status;
    Replay *chosen = nullptr, *spare = nullptr;
    int count = 0;
    for (Replay& each : replays_) {
        count += each.graph == graph.serial;
        bool wanted = each.graph == graph.serial ? !chosen : !each.graph && !spare;
        if (!wanted || each.start.use_count() > 1 || each.end.use_count() > 1) continue;
        if (int status = finish(each, 0); status == 0)
            (each.graph ? chosen : spare) = &each;
        else if (status != not_ready)
            return status;
    }
    if (chosen) {
        for (Signal* signal : {chosen->start.get(), chosen->end.get()})
            if (int status = device_.rearm(*signal)) return status;
    } else if (count < max_replays) {
        chosen = spare ? spare : &replays_.emplace_back();
        if (int status = build(*chosen, graph)) return status;
    } else {
        return route(graph.commands);
    }
    if (int status = move_to(tail_)) return status;
    if (int status = signal_with(chosen->start)) return status;
    last_ = nullptr;
    if (int status = api_.execute(graph_queue_, 1, &chosen->list, chosen->fence)) return status;
    chosen->running = true;
    deferred_waits_.push_back(chosen->end);
    return 0;
}

// On some GPUs, Intel's driver turns an event that an in-order list signals into a count of that
// list's commands, even past a reset, and a regular list can't wait for it. An event whose signal
// was once appended to a regular list is exempt for good, so `start` goes through that first.
int ZeQueue::build(Replay& replay, Graph& graph) {
    Word context = device_.context, device = device_.handle;
    int status = 0;
    if (!graph_queue_)
        status = api_.create_queue(context, device, lists_.for_graphs, &graph_queue_);
    if (!status && !replay.fence)
        status = api_.create_fence(graph_queue_, api_.fence_description, &replay.fence);
    if (!status)
        status = replay.list
                     ? api_.reset_list(replay.list)
                     : api_.create_list(context, device, api_.list_description, &replay.list);
    if (!status) status = device_.take(replay.start);
    if (!status) status = device_.take(replay.end);
    if (!status) status = api_.barrier(replay.list, replay.start->event, 0, nullptr);
    if (!status) status = api_.reset_list(replay.list);
    if (!status) status = device_.rearm(*replay.start);
    if (!status) status = api_.wait(replay.list, 1, &replay.start->event);
    auto add = [&](auto& add, Command& command) -> void {
        if (command.kind == Kind::Sequence)
            for (Command& part : *command.parts) add(add, part);
        else if (!status && !(status = append(replay.list, command)))
            status = api_.barrier(replay.list, 0, 0, nullptr);
    };
    add(add, graph.commands);
    if (!status) status = api_.barrier(replay.list, replay.end->event, 0, nullptr);
    if (!status) status = api_.close_list(replay.list);
    if (!status) replay.graph = graph.serial;
    return status;
}

int ZeQueue::finish(Replay& replay, Word nanoseconds) {
    if (!replay.running) return 0;
    if (int status = api_.await_fence(replay.fence, nanoseconds)) return status;
    replay.running = false;
    return api_.reset_fence(replay.fence);
}

// The graph's launches have finished, so the waits are brief.
int ZeQueue::forget(const Graph& graph) {
    std::lock_guard lock(mutex_);
    for (Replay& each : replays_) {
        if (each.graph != graph.serial) continue;
        each.graph = 0;
        if (int status = finish(each, forever)) return status;
        if (int status = api_.reset_list(each.list)) return status;
    }
    return 0;
}

// It touches no immediate list but `low`, as one that is borrowed may be gone.
int ZeQueue::close() {
    std::lock_guard lock(mutex_);
    closed_ = true;
    for (; !points_.empty(); points_.pop_front())
        if (int status = api_.await_event(points_.front().signal->event, forever)) return status;
    for (; !replays_.empty(); replays_.pop_back()) {
        Replay& each = replays_.back();
        int status = finish(each, forever);
        if (!status && each.fence) status = api_.destroy_fence(std::exchange(each.fence, 0));
        if (!status && each.list) status = api_.destroy_list(std::exchange(each.list, 0));
        if (status) return status;
    }
    last_ = nullptr;
    deferred_waits_.clear();
    waited_.clear();
    if (lists_.low)
        if (int status = api_.destroy_list(std::exchange(lists_.low, 0))) return status;
    return graph_queue_ ? api_.destroy_queue(std::exchange(graph_queue_, 0)) : 0;
}

} // namespace

void bind_ze_queue(nb::module_& m) {
    nb::class_<Graph>(m, "ZeGraph").def(nb::init<Command>()).def_prop_ro("handle", [](Graph& self) {
        return reinterpret_cast<Word>(&self);
    });

    nb::class_<ZeQueue, Queue>(m, "ZeQueue")
        .def(
            "__init__",
            [](ZeQueue* self, nb::object raise_status, Device& device,
               std::tuple<Word, Word, Word, bool, Word, bool> lists, Axes max_groups,
               int64_t max_global_size) {
                auto [compute, copy, copy_pattern, in_order, for_graphs, yields] = lists;
                new (self) ZeQueue(raise_status, device,
                                   {compute, copy, copy_pattern, in_order, for_graphs, yields},
                                   {max_groups, max_global_size});
            },
            nb::keep_alive<1, 3>())
        .def("forget", [](ZeQueue& self,
                          Graph& graph) { return without_gil([&] { return self.forget(graph); }); })
        .def("close", [](ZeQueue& self) { return without_gil([&] { return self.close(); }); });
}
