// What the queues of one Level Zero device share: the driver's calls, events and kernels.
#pragma once

#include "drivers/call.h"
#include "queue/queue.h"

#include <deque>
#include <mutex>
#include <string>

namespace ze {

constexpr int not_ready = 1, device_lost = 0x70000001;
constexpr int bad_group_size = 0x78000013, bad_argument_size = 0x78000016;

// The functions, and the descriptors that Python has filled in, by their addresses.
struct Api {
    explicit Api(nb::dict addresses) : all(addresses) {}
    Word address(const char* name) const { return nb::cast<Word>(all[name]); }

    nb::dict all;
    // An append ends with the event to signal, and the events to wait for.
    template <class... Middle> using Append = Call<Word, Middle..., Word, uint32_t, Word*>;
    Append<> barrier{all, "zeCommandListAppendBarrier"};
    Append<Word, const uint32_t*> launch{all, "zeCommandListAppendLaunchKernel"};
    Append<Word, const uint32_t*> launch_cooperative{
        all, "zeCommandListAppendLaunchCooperativeKernel"};
    Append<Word, Word, size_t> copy{all, "zeCommandListAppendMemoryCopy"};
    Append<Word, const void*, size_t, size_t> fill{all, "zeCommandListAppendMemoryFill"};
    Append<Word*> stamp{all, "zeCommandListAppendWriteGlobalTimestamp"};
    Call<Word, uint32_t, Word*> wait{all, "zeCommandListAppendWaitOnEvents"};
    Call<Word, Word> await_list{all, "zeCommandListHostSynchronize"}; // old drivers lack it
    Call<Word, Word, Word, Word*> create_list{all, "zeCommandListCreate"};
    Call<Word, Word, Word, Word*> create_immediate{all, "zeCommandListCreateImmediate"};
    Call<Word> close_list{all, "zeCommandListClose"}, reset_list{all, "zeCommandListReset"};
    Call<Word> destroy_list{all, "zeCommandListDestroy"};
    Call<Word, Word, Word, Word*> create_queue{all, "zeCommandQueueCreate"};
    Call<Word, uint32_t, Word*, Word> execute{all, "zeCommandQueueExecuteCommandLists"};
    Call<Word> destroy_queue{all, "zeCommandQueueDestroy"};
    Call<Word, Word, Word*> create_fence{all, "zeFenceCreate"};
    Call<Word, Word> await_fence{all, "zeFenceHostSynchronize"};
    Call<Word> reset_fence{all, "zeFenceReset"}, destroy_fence{all, "zeFenceDestroy"};
    Call<Word, Word, uint32_t, Word*, Word*> create_pool{all, "zeEventPoolCreate"};
    Call<Word> destroy_pool{all, "zeEventPoolDestroy"};
    Call<Word, Word, Word*> create_event{all, "zeEventCreate"};
    Call<Word, Word> await_event{all, "zeEventHostSynchronize"};
    Call<Word> reset_event{all, "zeEventHostReset"}, destroy_event{all, "zeEventDestroy"};
    Call<Word, Word, size_t, size_t, Word**> allocate_host{all, "zeMemAllocHost"};
    Call<Word, Word*> free{all, "zeMemFree"};
    Call<Word, uint32_t, size_t, const void*> set_argument{all, "zeKernelSetArgumentValue"};
    Call<Word, uint32_t, uint32_t, uint32_t> set_group{all, "zeKernelSetGroupSize"};
    Call<Word> device_status{all, "zeDeviceGetStatus"};
    Call<Word, const char**> last_error{all, "zeDriverGetLastErrorDescription"}; // as await_list
    Word driver = address("driver"), low_description = address("low");
    Word pool_description = address("pool"), host_description = address("host");
    Word list_description = address("list"), fence_description = address("fence");
};

// A driver's event, for one use: it is signalled once. Whoever may yet signal it, wait for it or
// query it holds a reference, and it is reset and used again when nobody does.
struct Signal {
    Signal(Word event, Word* ticks) : event(event), ticks(ticks) {}
    Word event;
    Word* ticks; // where the device writes the time, if it is asked to
    std::atomic<bool> done = false;
    bool used = false;
};
using SignalRef = std::shared_ptr<Signal>;

class Device {
public:
    // `events` has the descriptor of each index of a pool. `peers` may wait for the events.
    Device(nb::dict addresses, Word context, std::vector<Word> peers, std::vector<Word> events)
        : api(addresses), context(context), handle(peers.at(0)), peers_(peers), events_(events) {}

    int take(SignalRef& signal);
    int rearm(Signal& signal) const;
    // Gives `Pending` if the signal hasn't come within that time.
    int await(Signal& signal, Clock::duration timeout = {}) const;
    int close();
    // The driver describes a failure only to its thread, and another may raise the error.
    int note_reason(int status);
    std::string take_reason();

    const Api api;
    const Word context, handle;
    std::atomic<bool> has_urgent = false; // whether a stream of a priority above 0 exists

private:
    int grow();

    // It outlives the device if a signal does.
    struct FreeSignals {
        std::mutex mutex;
        std::deque<Signal> all;
        std::vector<Signal*> free;
    };
    struct Pool {
        Word handle = 0;
        Word* ticks = nullptr;
    };
    std::vector<Word> peers_, events_;
    std::mutex growing_, noting_;
    std::string reason_;
    std::vector<Pool> pools_;
    std::shared_ptr<FreeSignals> signals_ = std::make_shared<FreeSignals>();
};

// The runtime's event. Each record gives it another signal, so earlier waits aren't disturbed.
struct Event {
    bool timed;
    SignalRef signal{};
    Clock::time_point recorded{};
};

// A driver's kernel keeps its arguments and its group size, so only changes are passed on.
class Kernel {
public:
    using Passing = contract::Passing;
    using Parameter = std::tuple<int, size_t>; // how it is passed, and its bytes

    Kernel(Word handle, std::vector<Parameter> parameters, Axes required_group);
    int append(const Api& api, Word list, const Command& command, const Axes& groups,
               const Axes& group);

    // A driver ties a pointer to its allocation, and another may now come at the same address.
    static inline std::atomic<Word> frees = 0;

private:
    int set_arguments(const Api& api, const Command& command);

    Word handle_;
    std::vector<Parameter> parameters_;
    Axes required_group_, group_{};
    std::mutex mutex_;
    std::vector<Word> words_;
    int64_t shared_bytes_ = 0;
    Word frees_ = 0;
    bool is_set_ = false;
};

} // namespace ze
