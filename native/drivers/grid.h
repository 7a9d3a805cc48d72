// Covers the index space of a launch under `over` with grids that a GPU accepts.
#pragma once

#include "queue/queue.h"

#include <algorithm>
#include <bit>

// Along each axis of one grid: the most groups, and the most work-items.
struct GridLimits {
    Axes groups;
    int64_t global_size;
};

// Whole subgroups along the fastest axis, but a tile where there are rows, for their neighbours.
inline Axes choose_group(const Axes& extent, int64_t most) {
    int64_t room = std::bit_floor(Word(std::min<int64_t>(most, 256)));
    Axes caps{extent[1] >= 4 ? 64 : room, room, 64}, group;
    for (int axis = 0; axis < 3; ++axis) {
        group[axis] = std::min({int64_t(std::bit_ceil(Word(extent[axis]))), caps[axis], room});
        room /= group[axis];
    }
    return group;
}

// Sets the command's words for each grid, and calls `launch(groups, group)` until it gives a
// status other than 0. The grids share one state.
template <class Launch>
int launch_in_grids(Command& command, const GridLimits& limits, Launch launch) {
    const Function& function = *command.function;
    const Axes& widths = command.group; // the indices that one thread takes
    Axes threads = command.extent, start{}, stop, groups;
    if (widths[0] > 1) threads[0] = ceil_div(threads[0], widths[0]);
    Axes group = choose_group(threads, function.max_group_size);
    for (;;) {
        for (int axis = 0; axis < 3; ++axis) {
            int64_t whole_groups = limits.global_size & -group[axis]; // which is a power of 2
            int64_t reach = std::min(limits.groups[axis] * group[axis], whole_groups);
            stop[axis] = std::min(start[axis] + reach * widths[axis], command.extent[axis]);
            groups[axis] = ceil_div(stop[axis] - start[axis], group[axis] * widths[axis]);
            command.set_range(axis, start[axis], stop[axis]);
        }
        if (int status = launch(groups, group)) return status;
        int axis = 0;
        while (axis < 3 && stop[axis] == command.extent[axis]) start[axis++] = 0;
        if (axis == 3) return 0;
        start[axis] = stop[axis];
    }
}
