// What CUDA's `cuLaunchKernelEx` takes.
#pragma once

#include "drivers/call.h"

using Sizes = std::array<unsigned, 3>;

inline Sizes narrow(const Axes& a) { return {unsigned(a[0]), unsigned(a[1]), unsigned(a[2])}; }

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

using ConfiguredLaunch = Call<const LaunchConfig*, Word, void**, void**>;
