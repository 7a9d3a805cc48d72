// Splits a job's units into chunks for the CPU's workers, so that they finish together.
#pragma once

#include "queue/queue.h"

#include <algorithm>
#include <span>
#include <vector>

// The usual chunk is a small part of what each worker will do. Chunks are smaller still near both
// ends, where sorted data has its slow units, and everywhere once a kernel has kept workers idle.
//
// A job may be cut into a partition for each worker, which steals from the others after its own.
// Then repeated launches give a worker the same units, whose data its core may still have in its
// cache.
class Chunks {
public:
    // Chunks are whole grains, counted from the start of a row.
    void plan(int64_t units, int64_t row, int64_t grain, int64_t largest, int workers,
              double fineness, bool tapers, bool cuts) {
        this->units = units, this->row = row, this->grain = grain, this->workers = workers;
        most = grain * ceil_div(units, int64_t(grain * workers * per_worker * fineness));
        most = std::min(most, largest);
        least = tapers && workers > 1 ? grain * ceil_div(most, grain * taper) : most;

        int64_t count = cuts && units >= grain * workers ? workers : 1;
        int64_t length = units / (grain * count) * grain;
        if (count > 1) partitions = several = std::vector<Partition>(count);
        for (int64_t k = 0; k < count; ++k) {
            partitions[k].next.store(k * length, std::memory_order_relaxed);
            partitions[k].end = k + 1 < count ? (k + 1) * length : units;
        }
    }
    int64_t total() const { return units; }
    bool is_one() const { return units <= most; }
    bool any_left() const { return std::ranges::any_of(partitions, &Partition::any_left); }
    void drop_rest() {
        for (Partition& partition : partitions) partition.next = partition.end;
    }

    // `place` starts as the worker's number, and moves on to the partition that it is stealing
    // from.
    bool take(size_t& place, int64_t& begin, int64_t& end) {
        for (size_t tried = 0; tried < partitions.size(); ++tried, ++place)
            if (take_from(partitions[place % partitions.size()], begin, end)) return true;
        return false;
    }

    // The fineness for a kernel's next launch, from how long its last worker went on alone.
    static double refined(double fineness, Clock::duration alone, Clock::duration all) {
        bool uneven = alone > all / 8 && alone > std::chrono::microseconds(200);
        return std::clamp(fineness * (uneven ? 4 : 0.95), 1.0, finest);
    }

private:
    struct Partition {
        std::atomic<int64_t> next;
        int64_t end;
        char padding[112]; // so that workers write to different cache lines
        bool any_left() const { return next < end; }
    };

    static constexpr int64_t per_worker = 32, taper = 32;
    static constexpr double finest = 64;

    bool take_from(Partition& partition, int64_t& begin, int64_t& end) {
        for (int64_t at; (at = partition.next) < partition.end;) {
            int64_t size = most;
            if (least < most) {
                size = std::min(std::min(at, units - at) / (2 * workers), (partition.end - at) / 4);
                size = std::clamp(size / grain * grain, least, most);
            }
            if ((begin = partition.next.fetch_add(size)) >= partition.end) break;
            end = whole(std::min(begin + size, partition.end));
            begin = whole(begin);
            if (begin < end) return true;
        }
        return false;
    }

    int64_t whole(int64_t unit) const {
        return row % grain && unit < units ? unit - unit % row % grain : unit;
    }

    int64_t units = 1, row = 1, grain = 1, workers = 1, most = 1, least = 1;
    Partition only; // spares a small launch an allocation
    std::vector<Partition> several;
    std::span<Partition> partitions{&only, 1};
};
