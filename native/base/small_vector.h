// A list of plain values that allocates nothing until it has more than `N`.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <type_traits>

template <class T, size_t N> class SmallVector {
    static_assert(std::is_trivially_copyable_v<T>);

public:
    SmallVector() {}
    SmallVector(const SmallVector&) = delete;

    // Building the value in place spares the stall of reading back in wide words what was just
    // written in narrow ones.
    template <class... Parts> void emplace_back(const Parts&... parts) {
        if (size_ == room_) [[unlikely]]
            grow();
        new (data_ + size_++) T(parts...);
    }
    const T& operator[](size_t place) const { return data_[place]; }
    const T* data() const { return data_; }
    std::span<T> span() { return {data_, size_}; }
    void truncate(size_t size) { size_ = size < size_ ? size : size_; }
    size_t size() const { return size_; }

private:
    [[gnu::cold, gnu::noinline]] void grow() {
        std::unique_ptr<std::byte[]> larger(new std::byte[2 * room_ * sizeof(T)]);
        data_ = static_cast<T*>(std::memcpy(larger.get(), data_, size_ * sizeof(T)));
        heap_ = std::move(larger);
        room_ *= 2;
    }

    T* data_ = reinterpret_cast<T*>(first_);
    unsigned size_ = 0, room_ = N; // of another type than the words, so no store makes them stale
    std::unique_ptr<std::byte[]> heap_;
    alignas(T) std::byte first_[N * sizeof(T)];
};
