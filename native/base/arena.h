// Memory on the stack for the words of one command, so that the usual launch allocates nothing.
#pragma once

#include <memory_resource>
#include <utility>

// Unlike the standard's monotonic resource, it calls into no library while its room suffices.
class Arena final : public std::pmr::memory_resource {
public:
    Arena() {}
    Arena(const Arena&) = delete;

private:
    void* do_allocate(size_t bytes, size_t) override {
        if (bytes <= sizeof room_ && !std::exchange(is_taken_, true)) [[likely]]
            return room_;
        return operator new(bytes);
    }
    void do_deallocate(void* block, size_t, size_t) override {
        if (block != room_) [[unlikely]]
            operator delete(block);
    }
    bool do_is_equal(const memory_resource& other) const noexcept override {
        return this == &other;
    }

    bool is_taken_ = false;
    alignas(std::max_align_t) std::byte room_[1024];
};
