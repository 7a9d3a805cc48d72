#include "drivers/ze_device.h"

#include <algorithm>

namespace ze {

int Device::take(SignalRef& signal) {
    std::lock_guard one_at_a_time(growing_);
    std::unique_lock lock(signals_->mutex);
    if (signals_->free.empty()) {
        lock.unlock(); // giving a signal back must never wait for the driver
        if (int status = grow()) return status;
        lock.lock();
    }
    Signal* taken = signals_->free.back();
    signals_->free.pop_back();
    lock.unlock();
    signal = SignalRef(taken, [signals = signals_](Signal* unused) {
        std::lock_guard lock(signals->mutex);
        signals->free.push_back(unused);
    });
    return rearm(*taken);
}

int Device::rearm(Signal& signal) const {
    signal.done = false;
    return std::exchange(signal.used, true) ? api.reset_event(signal.event) : 0;
}

int Device::grow() {
    Pool& pool = pools_.emplace_back();
    size_t count = events_.size(), bytes = count * sizeof(Word);
    if (int status = api.allocate_host(context, api.host_description, bytes, 64, &pool.ticks))
        return status;
    if (int status = api.create_pool(context, api.pool_description, peers_.size(), peers_.data(),
                                     &pool.handle))
        return status;
    for (size_t index = 0; index < count; ++index) {
        Word event;
        if (int status = api.create_event(pool.handle, events_[index], &event)) return status;
        std::lock_guard lock(signals_->mutex);
        signals_->free.reserve(std::bit_ceil(signals_->all.size() + 1));
        signals_->free.push_back(&signals_->all.emplace_back(event, pool.ticks + index));
    }
    return 0;
}

// Intel's driver flushes caches in zeEventHostSynchronize that zeEventQueryStatus leaves alone.
int Device::await(Signal& signal, Clock::duration timeout) const {
    if (signal.done) return 0;
    int status = api.await_event(signal.event, std::chrono::nanoseconds(timeout).count());
    if (!status) signal.done = true;
    return status == not_ready ? Pending : status;
}

int Device::close() {
    int first = 0;
    auto note = [&](int status) { first = first ? first : status; };
    for (Signal& signal : signals_->all) {
        signal.done = true;
        note(api.destroy_event(signal.event));
    }
    for (Pool& pool : std::exchange(pools_, {})) {
        if (pool.handle) note(api.destroy_pool(pool.handle));
        if (pool.ticks) note(api.free(context, pool.ticks));
    }
    signals_ = std::make_shared<FreeSignals>();
    return first;
}

int Device::note_reason(int status) {
    const char* text = nullptr;
    if (status > not_ready && api.last_error && !api.last_error(api.driver, &text) && text) {
        std::lock_guard lock(noting_);
        reason_ = text;
    }
    return status;
}

std::string Device::take_reason() {
    std::lock_guard lock(noting_);
    return std::exchange(reason_, {});
}

Kernel::Kernel(Word handle, std::vector<Parameter> parameters, Axes required_group)
    : handle_(handle), parameters_(parameters), required_group_(required_group) {
    for (auto [passing, bytes] : parameters) words_.resize(words_.size() + ceil_div(bytes, 8));
}

int Kernel::append(const Api& api, Word list, const Command& command, const Axes& groups,
                   const Axes& group) {
    if (command.words.size() != words_.size()) return bad_argument_size;
    // Intel's driver refuses this only the first time.
    if (required_group_[0] && group != required_group_) return bad_group_size;
    std::lock_guard lock(mutex_);
    if (int status = set_arguments(api, command)) return status;
    if (group != group_) {
        group_ = {};
        if (int status = api.set_group(handle_, group[0], group[1], group[2])) return status;
        group_ = group;
    }
    uint32_t counts[] = {uint32_t(groups[0]), uint32_t(groups[1]), uint32_t(groups[2])};
    auto& launch = command.function->co_scheduled ? api.launch_cooperative : api.launch;
    return launch(list, handle_, counts, 0, 0, nullptr);
}

// Each parameter starts at a word of its own.
int Kernel::set_arguments(const Api& api, const Command& command) {
    bool all = !std::exchange(is_set_, false);
    Word now = frees;
    bool pointers = std::exchange(frees_, now) != now;
    const Word* value = command.words.data();
    Word* known = words_.data();
    for (uint32_t index = 0; index < parameters_.size(); ++index) {
        auto [passing, bytes] = parameters_[index];
        int64_t count = ceil_div(bytes, 8);
        int status = 0;
        if (Passing(passing) == Passing::LOCAL) {
            // It can't be 0, and an atomic operation on a byte touches the whole word.
            size_t size = 16 * std::max<int64_t>(ceil_div(command.shared_bytes, 16), 1);
            if (all || command.shared_bytes != shared_bytes_)
                status = api.set_argument(handle_, index, size, nullptr);
        } else if (all || (pointers && Passing(passing) == Passing::POINTER) ||
                   !std::equal(value, value + count, known)) {
            bool null = Passing(passing) == Passing::POINTER && !*value;
            status = api.set_argument(handle_, index, bytes, null ? nullptr : value);
            std::copy_n(value, count, known);
        }
        if (status) return status;
        value += count, known += count;
    }
    shared_bytes_ = command.shared_bytes;
    is_set_ = true;
    return 0;
}

} // namespace ze

void bind_ze_device(nb::module_& m) {
    using namespace ze;
    auto address = [](auto& object) { return reinterpret_cast<Word>(&object); };

    nb::class_<Device>(m, "ZeDevice")
        .def(nb::init<nb::dict, Word, std::vector<Word>, std::vector<Word>>())
        .def("set_urgent", [](Device& self, bool exists) { self.has_urgent = exists; })
        .def("take_reason",
             [](Device& self) {
                 std::string reason = self.take_reason();
                 return nb::bytes(reason.data(), reason.size());
             })
        .def("close", [](Device& self) { return without_gil([&] { return self.close(); }); });

    nb::class_<Event>(m, "ZeEvent")
        .def(nb::init<bool>())
        .def_prop_ro("handle", [=](Event& self) { return address(self); })
        .def_prop_ro("ticks", [](Event& self) { return self.signal ? *self.signal->ticks : 0; })
        .def_prop_ro("recorded",
                     [](Event& self) {
                         auto time = self.recorded.time_since_epoch();
                         return std::chrono::duration<double>(time).count();
                     })
        .def("forget", [](Event& self) { self.signal = nullptr; });

    nb::class_<Kernel>(m, "ZeKernel")
        .def(nb::init<Word, std::vector<Kernel::Parameter>, Axes>())
        .def_prop_ro("handle", [=](Kernel& self) { return address(self); })
        .def_static("note_free", [] { ++Kernel::frees; });
}
