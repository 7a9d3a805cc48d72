// A kernel that another compiler made, as C programs launch it.
#pragma once

#include "queue/queue.h"

struct ForeignFunction : Function {
    std::vector<std::array<Word, 2>> parameters; // the offset and the size of each
    Axes cluster{};                              // the groups in each, or 0
    bool cooperative = false;                    // whether all groups must run at once
};
