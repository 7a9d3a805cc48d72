// A stream of a driver with CUDA's calls, reached through the addresses that ctypes found.
#include "queue.h"

#include <algorithm>
#include <bit>
#include <thread>

namespace {

using namespace std::chrono_literals;

constexpr int invalid_context = 201, invalid_handle = 400, not_ready = 600;
constexpr Word buffer_pointer = 1, buffer_size = 2; // the keys in a launch's `extra`

template <class... Parameters> struct Call {
    Call(const nb::dict& addresses, const char* name)
        : function(reinterpret_cast<int (*)(Parameters...)>(nb::cast<Word>(addresses[name]))) {}
    int operator()(Parameters... arguments) const { return function(arguments...); }
    int (*function)(Parameters...);
};

// Whole subgroups along the fastest axis, but a tile where there are rows, for their neighbours.
Axes choose_group(const Axes& extent, int64_t most) {
    int64_t room = std::bit_floor(Word(std::min<int64_t>(most, 256)));
    Axes caps{extent[1] >= 4 ? 64 : room, room, 64}, group;
    for (int axis = 0; axis < 3; ++axis) {
        group[axis] = std::min({int64_t(std::bit_ceil(Word(extent[axis]))), caps[axis], room});
        room /= group[axis];
    }
    return group;
}

class GpuQueue : public Queue {
public:
    GpuQueue(nb::object complain, nb::dict calls, Word context, Word stream, Axes max_groups)
        : Queue(std::move(complain)), calls_(calls), context_(context), stream_(stream),
          max_groups_(max_groups) {}

private:
    int push(Command& command) noexcept override {
        return in_context(command.kind == Kind::Launch, [&] {
            const Word* w = command.words.data();
            switch (command.kind) {
            case Kind::Launch: return command.over ? cover(command) : launch(command);
            case Kind::Copy: return copy_(w[0], w[1], w[2], stream_);
            case Kind::Record: return record_(w[0], stream_);
            case Kind::Wait: return wait_event_(stream_, w[0], 0);
            case Kind::Graph: return launch_graph_(w[0], stream_);
            case Kind::Batch: return 0;
            case Kind::Fill: break;
            }
            if (w[2] == 1) return fill8_(w[0], w[1], w[3], stream_);
            if (w[2] == 2) return fill16_(w[0], w[1], w[3], stream_);
            return fill32_(w[0], w[1], w[3], stream_);
        });
    }

    // Polls, since the driver's own waits can't be interrupted.
    int await(Word event, Clock::duration patience, bool fresh) noexcept override {
        return in_context(true, [&]() -> int {
            for (auto deadline = Clock::now() + patience;;) {
                int status = event ? query_event_(event) : query_stream_(stream_);
                if (status != not_ready) return status;
                if (Clock::now() >= deadline) return Pending;
                if (!fresh) std::this_thread::sleep_for(100us);
            }
        });
    }

    // Pushing and popping the context is a twentieth of a launch. Where the thread has none, a
    // driver can take it from the stream, so the calls that are `frequent` try that first.
    template <class Work> int in_context(bool frequent, Work work) {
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

    int launch(Command& command) { return launch(command, command.extent, command.group); }

    int launch(Command& command, const Axes& groups, const Axes& group) {
        // Each parameter is one word, so they already lie as the kernel wants them.
        size_t bytes = command.words.size() * sizeof(Word);
        if (command.function->argument_bytes >= 0) bytes = command.function->argument_bytes;
        void* block[] = {(void*)buffer_pointer, command.words.data(), (void*)buffer_size, &bytes,
                         nullptr};
        return launch_(command.function->handle, groups[0], groups[1], groups[2], group[0],
                       group[1], group[2], command.shared_bytes, stream_, nullptr,
                       bytes ? block : nullptr);
    }

    // Covers an index space with as many grids as it takes. They share one state.
    int cover(Command& command) {
        const Function& function = *command.function;
        Axes group = choose_group(command.extent, function.max_group_size), start{}, stop, groups;
        for (;;) {
            for (int axis = 0; axis < 3; ++axis) {
                int64_t reach = start[axis] + max_groups_[axis] * group[axis];
                stop[axis] = std::min(reach, command.extent[axis]);
                groups[axis] = ceil_div(stop[axis] - start[axis], group[axis]);
                if (int word = function.start_word[axis]; word >= 0)
                    command.words[word] = start[axis];
                if (int word = function.stop_word[axis]; word >= 0)
                    command.words[word] = stop[axis];
            }
            if (int status = launch(command, groups, group)) return status;
            int axis = 0;
            while (axis < 3 && stop[axis] == command.extent[axis]) start[axis++] = 0;
            if (axis == 3) return 0;
            start[axis] = stop[axis];
        }
    }

    nb::dict calls_;
    Word context_, stream_;
    Axes max_groups_;
    std::atomic<bool> needs_context_ = false;
    Call<Word*> get_context_{calls_, "get_context"}, pop_context_{calls_, "pop_context"};
    Call<Word> push_context_{calls_, "push_context"};
    Call<Word, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Word, void**,
         void**>
        launch_{calls_, "launch"};
    Call<Word, Word, size_t, Word> copy_{calls_, "copy"};
    Call<Word, uint8_t, size_t, Word> fill8_{calls_, "fill8"};
    Call<Word, uint16_t, size_t, Word> fill16_{calls_, "fill16"};
    Call<Word, uint32_t, size_t, Word> fill32_{calls_, "fill32"};
    Call<Word, Word> record_{calls_, "record"}, launch_graph_{calls_, "launch_graph"};
    Call<Word, Word, unsigned> wait_event_{calls_, "wait_event"};
    Call<Word> query_event_{calls_, "query_event"}, query_stream_{calls_, "query_stream"};
};

} // namespace

void bind_gpu_queue(nb::module_& m) {
    nb::class_<GpuQueue, Queue>(m, "GpuQueue")
        .def(nb::init<nb::object, nb::dict, Word, Word, Axes>());
}
