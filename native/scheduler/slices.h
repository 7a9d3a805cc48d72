// What a command is expected to cost, and the slices of a launch under `over`.
#pragma once

#include "queue/queue.h"

#include <algorithm>
#include <cmath>

// A launch's work-items, a copy's bytes or a fill's elements.
inline double units_of(const Command& command) {
    auto volume = [](const Axes& axes) { return double(axes[0]) * axes[1] * axes[2]; };
    if (command.kind != Kind::Launch) return command.words.back();
    return volume(command.extent) * (command.over ? 1 : volume(command.group));
}

// What one kernel, or one kind of transfer, has taken on a stream.
//
// Other arguments may make a kernel take any time, so at first it is measured anew whenever they
// change. That stops after some changes, and starts again, for longer, after a bad surprise.
struct Speed {
    static Word key_of(const Command& command) {
        if (!command.function) return Word(command.kind);
        return Word(command.function) * 31 + command.function->handle;
    }
    static Word digest_of(const Command& command) {
        Word digest = 0;
        const Function* function = command.function;
        for (int k = 0; k < std::ssize(command.words); ++k)
            if (!function || (k != function->state_word && k != function->number_word))
                digest = (digest + command.words[k]) * 0x9e3779b97f4a7c15;
        return digest;
    }
    bool covers(Word arguments) const { return rate && (arguments == digest || !remeasures); }
    // Returns whether the arguments have changed.
    bool observe(Word arguments) {
        bool changed = std::exchange(digest, arguments) != arguments;
        remeasures -= changed && remeasures;
        return changed;
    }
    void back_off() { remeasures = backoff = std::min(4 * backoff, 4096); }

    double rate = 0; // seconds for each unit
    Word digest = 0;
    int backoff = 8, remeasures = backoff;
};

// The box of at most `most` work-items that follows the first `done`: planes, rows, or part of one.
// It doesn't split the work-items that one thread takes.
inline Command slice_of(Command command, int64_t done, int64_t most) {
    const Axes whole = command.extent;
    most = ceil_div(std::max<int64_t>(most, 1), command.group[0]) * command.group[0];
    bool aligned = true; // whether the box spans all the faster axes
    for (int axis = 0; axis < 3; done /= whole[axis], most /= whole[axis], ++axis) {
        int64_t start = command.origin[axis] = done % whole[axis];
        int64_t size = aligned ? std::clamp<int64_t>(most, 1, whole[axis] - start) : 1;
        command.extent[axis] = size;
        aligned &= size == whole[axis];
        command.set_range(axis, 0, size);
    }
    return command;
}
