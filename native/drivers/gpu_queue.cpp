// A stream of CUDA or HIP, reached through the addresses that ctypes found.
#include "drivers/call.h"
#include "drivers/grid.h"
#include "queue/external_kernel.h"

#include <thread>

namespace {

using namespace std::chrono_literals;

constexpr int invalid_context = 201, invalid_handle = 400, not_ready = 600;
constexpr Word buffer_pointer = 1, buffer_size = 2; // the keys in a launch's `extra`

constexpr int any_direction = 4; // of a copy, in HIP
constexpr int relaxed = 2;       // a thread's mode, in which it doesn't disturb a capture
constexpr Word legacy_stream = 0, per_thread_stream = 2;

using Sizes = std::array<unsigned, 3>;

Sizes narrow(const Axes& a) { return {unsigned(a[0]), unsigned(a[1]), unsigned(a[2])}; }

struct LaunchAttribute { // CUlaunchAttribute
    static constexpr int cooperative = 2, cluster_dimension = 4;

    int id;
    alignas(8) Sizes value;
    char rest[52]{};
};

struct LaunchConfig { // CUlaunchConfig
    Sizes groups, group;
    unsigned shared_bytes;
    Word stream;
    LaunchAttribute* attributes = nullptr;
    unsigned attribute_count = 0;
};

class GpuQueue : public Queue {
public:
    GpuQueue(nb::object raise_status, nb::dict calls, Word context, Word stream, Axes max_groups,
             int64_t max_global_size, Word last_key)
        : Queue(std::move(raise_status)), calls_(calls), context_(context), stream_(stream),
          limits_{max_groups, max_global_size}, last_key_(last_key) {}

    // Before the stream is destroyed. Its work has finished, but others may have yet to see that.
    int close() noexcept {
        is_closed_ = true;
        while (pollers_) std::this_thread::sleep_for(50us);
        return 0;
    }

private:
    int push(Command& command) noexcept override {
        return in_context(command.kind == Kind::Launch, [&] {
            const Word* w = command.words.data();
            switch (command.kind) {
            case Kind::Launch: return launch(command);
            case Kind::Copy:
                if (copy_) return copy_(w[0], w[1], w[2], stream_);
                return directed_copy_(w[0], w[1], w[2], any_direction, stream_);
            case Kind::Record: return record_(w[0], order_);
            case Kind::Wait: return wait_event(w[0]);
            case Kind::Graph: return launch_graph_(w[0], stream_);
            case Kind::Sequence: return 0;
            case Kind::Fill: break;
            }
            if (w[2] == 1) return fill8_(w[0], w[1], w[3], stream_);
            if (w[2] == 2) return fill16_(w[0], w[1], w[3], stream_);
            return fill32_(w[0], w[1], w[3], stream_);
        });
    }

    int await(Word event, Clock::duration timeout, bool may_spin) noexcept override {
        ++pollers_;
        int status = is_closed_ ? 0 : query_relaxed(event, timeout, may_spin);
        --pollers_;
        return status;
    }

    // In a thread's usual mode, a query fails while any thread captures a graph, and ends that.
    int query_relaxed(Word event, Clock::duration timeout, bool may_spin) {
        int mode = relaxed;
        if (int status = exchange_mode_(&mode)) return status;
        int status = in_context(true, [&] { return poll_until(event, timeout, may_spin); });
        exchange_mode_(&mode);
        return status;
    }

    // The driver's own waits can't be interrupted. Without `may_spin` the wait has lasted 20 ms, so
    // the sleep adds little to it.
    int poll_until(Word event, Clock::duration timeout, bool may_spin) {
        for (auto deadline = Clock::now() + timeout;;) {
            int status = event ? query(event) : query_stream_(order_);
            if (status != not_ready) return status;
            if (Clock::now() >= deadline) return Pending;
            if (!may_spin) std::this_thread::sleep_for(500us);
        }
    }

    // HIP refuses even an event that is reached, if its stream has begun a capture since.
    int wait_event(Word event) {
        return time_between_ && !query(event) ? 0 : wait_event_(order_, event, 0);
    }

    // HIP's own query ends a capture that the event's stream has begun since, and reads that stream
    // even if its owner has destroyed it. The time from an event to itself is as good an answer.
    int query(Word event) {
        float zero;
        return query_event_ ? query_event_(event) : time_between_(&zero, event, event);
    }

    // Pushing and popping the context is a twentieth of a launch. Where the thread has none, a
    // driver can take it from the stream, so the calls that are `frequent` try that first.
    template <class Work> int in_context(bool frequent, Work work) {
        if (get_device_) return on_device(work);
        Word current = 0;
        if (int status = get_context_(&current)) return status;
        if (current == context_) return work();
        if (frequent && !current && !needs_context_) {
            int status = work();
            if (status != invalid_context && status != invalid_handle) return status;
            needs_context_ = true;
        }
        if (int status = push_context_(context_)) return status;
        int status = work();
        pop_context_(&current);
        return status;
    }

    // HIP has a current device in place of a stack of contexts.
    // Its own stack is deprecated, and popping that doesn't restore the device.
    template <class Work> int on_device(Work work) {
        int current = 0, ours = context_;
        if (int status = get_device_(&current)) return status;
        if (current == ours) return work();
        if (int status = set_device_(ours)) return status;
        int status = work();
        set_device_(current);
        return status;
    }

    int launch(Command& command) {
        if (command.function->co_scheduled) [[unlikely]]
            return launch_cooperative(command);
        auto grid = [&](const Axes& groups, const Axes& group) {
            return launch(command, groups, group);
        };
        return command.over ? launch_in_grids(command, limits_, grid)
                            : grid(command.extent, command.group);
    }

    int launch(Command& command, const Axes& groups, const Axes& group) {
        // Each parameter is one word, so they already lie as the kernel wants them.
        size_t bytes = command.words.size() * sizeof(Word);
        if (command.function->argument_bytes >= 0) bytes = command.function->argument_bytes;
        void* block[] = {(void*)buffer_pointer, command.words.data(), (void*)buffer_size, &bytes,
                         (void*)last_key_};
        void** extra = bytes ? block : nullptr;
        Word handle = command.function->handle;
        unsigned shared_bytes = command.shared_bytes;
        if (!configured_launch_)
            return launch_(handle, groups[0], groups[1], groups[2], group[0], group[1], group[2],
                           shared_bytes, stream_, nullptr, extra);
        // In NVIDIA's driver 580, this form takes 2% less time.
        LaunchConfig config{narrow(groups), narrow(group), shared_bytes, stream_};
        return configured_launch_(&config, handle, nullptr, extra);
    }

    // A launch whose groups run in clusters, or all at once.
    int launch_cooperative(Command& command) try {
        auto& function = static_cast<const ForeignFunction&>(*command.function);
        std::vector<void*> arguments;
        for (auto [offset, size] : function.parameters)
            arguments.push_back(reinterpret_cast<char*>(command.words.data()) + offset);
        Sizes groups = narrow(command.extent), group = narrow(command.group);
        unsigned shared_bytes = command.shared_bytes;
        if (!function.cluster[0])
            return cooperative_launch_(function.handle, groups[0], groups[1], groups[2], group[0],
                                       group[1], group[2], shared_bytes, stream_, arguments.data());
        LaunchAttribute attributes[] = {
            {LaunchAttribute::cluster_dimension, narrow(function.cluster)},
            {LaunchAttribute::cooperative, {1}}};
        unsigned count = 1 + function.cooperative;
        LaunchConfig config{groups, group, shared_bytes, stream_, attributes, count};
        return configured_launch_(&config, function.handle, arguments.data(), nullptr);
    } catch (const std::bad_alloc&) {
        return Exhausted;
    }

    nb::dict calls_;
    Word context_, stream_;
    // Takes the records, the waits and the queries. One handle stands for every thread's own
    // stream, and only the legacy stream is ordered against them all.
    Word order_ = stream_ == per_thread_stream ? legacy_stream : stream_;
    GridLimits limits_;
    Word last_key_; // in a launch's `extra`
    std::atomic<bool> needs_context_ = false, is_closed_ = false;
    std::atomic<int> pollers_ = 0;
    // CUDA's names stand for HIP's functions too, where those differ in nothing else.
    Call<Word*> get_context_{calls_, "cuCtxGetCurrent"}, pop_context_{calls_, "cuCtxPopCurrent_v2"};
    Call<Word> push_context_{calls_, "cuCtxPushCurrent_v2"};
    Call<int*> get_device_{calls_, "hipGetDevice"};
    Call<int*> exchange_mode_{calls_, "cuThreadExchangeStreamCaptureMode"};
    Call<int> set_device_{calls_, "hipSetDevice"};
    Call<Word, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Word, void**,
         void**>
        launch_{calls_, "hipModuleLaunchKernel"};
    Call<Word, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Word, void**>
        cooperative_launch_{calls_, "cuLaunchCooperativeKernel"};
    Call<const LaunchConfig*, Word, void**, void**> configured_launch_{calls_, "cuLaunchKernelEx"};
    Call<Word, Word, size_t, Word> copy_{calls_, "cuMemcpyAsync"};
    Call<Word, Word, size_t, int, Word> directed_copy_{calls_, "hipMemcpyAsync"};
    Call<Word, uint8_t, size_t, Word> fill8_{calls_, "cuMemsetD8Async"};
    Call<Word, uint16_t, size_t, Word> fill16_{calls_, "cuMemsetD16Async"};
    Call<Word, uint32_t, size_t, Word> fill32_{calls_, "cuMemsetD32Async"};
    Call<Word, Word> record_{calls_, "cuEventRecord"}, launch_graph_{calls_, "cuGraphLaunch"};
    Call<Word, Word, unsigned> wait_event_{calls_, "cuStreamWaitEvent"};
    Call<Word> query_event_{calls_, "cuEventQuery"}, query_stream_{calls_, "cuStreamQuery"};
    Call<float*, Word, Word> time_between_{calls_, "hipEventElapsedTime"};
};

} // namespace

void bind_gpu_queue(nb::module_& m) {
    nb::class_<GpuQueue, Queue>(m, "GpuQueue")
        .def(nb::init<nb::object, nb::dict, Word, Word, Axes, int64_t, Word>())
        .def("close", [](GpuQueue& self) { without_gil([&] { return self.close(); }); });
}
