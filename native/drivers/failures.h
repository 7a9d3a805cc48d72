// Picks the failure that a launch on the CPU reports: the first that a lone worker would meet.
//
// Workers come to their shares in no fixed order, so each gives the kernel a state of its own.
// `compiler/code.py` defines states and reports.
#pragma once

#include "queue/queue.h"

#include <algorithm>
#include <span>

using Report = std::array<Word, 256>;

// A copy of a launch's words, which points to one worker's state.
class OwnState {
public:
    static constexpr size_t most_words = 4096;

    const Word* stand_in(std::span<const Word> launch, int state_word) {
        std::ranges::copy(launch, words.begin());
        words[state_word] = Word(state);
        state[1] = Word(report.data());
        clear();
        return words.data();
    }
    void clear() { state[0] = report[0] = 0; }
    Word failed() const { return state[0]; }

    Report report;

private:
    Word state[2] = {};
    std::array<Word, most_words> words;
};

// Those of the launch that a queue is running.
class Failures {
public:
    void add(int64_t begin, const OwnState& share) {
        if (!count || begin < earliest) earliest = begin, report = share.report;
        count += share.failed();
    }

    // Does to the launch's state what a kernel would have done.
    void publish(Word address) {
        if (!count) return;
        auto* state = reinterpret_cast<Word*>(address);
        auto* wanted = reinterpret_cast<Word*>(state[1]);
        if (__atomic_fetch_add(state, std::exchange(count, 0), __ATOMIC_SEQ_CST)) return;
        if (__atomic_load_n(wanted, __ATOMIC_SEQ_CST)) return;
        std::copy(report.begin() + 1, report.end(), wanted + 1);
        __atomic_store_n(wanted, address, __ATOMIC_RELEASE);
    }

private:
    Word count = 0;
    int64_t earliest = 0; // where the share that gave the report begins
    Report report;
};
