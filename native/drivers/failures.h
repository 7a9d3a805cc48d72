// Picks the failure that a launch on the CPU reports: the first that a lone worker would meet.
//
// Workers come to their chunks in no fixed order, so each gives the kernel a state of its own.
// `lanewise/_contract.py` defines states and reports.
#pragma once

#include "queue/queue.h"

#include <algorithm>
#include <span>

using Report = std::array<Word, contract::REPORT_WORDS>;

// A copy of a launch's words, which points to one worker's state.
class WorkerState {
public:
    const Word* redirect(std::span<const Word> launch, int state_word) {
        std::ranges::copy(launch, words.begin());
        words[state_word] = Word(state);
        state[contract::STATE_REPORT] = Word(report.data());
        clear();
        return words.data();
    }
    void clear() { state[contract::STATE_COUNT] = report[0] = 0; }
    Word failed() const { return state[contract::STATE_COUNT]; }

    Report report;

private:
    Word state[contract::STATE_BYTES / sizeof(Word)] = {};
    std::array<Word, contract::MAX_CPU_WORDS> words;
};

// The failures of the launch that a queue is running.
class Failures {
public:
    void add(int64_t begin, const WorkerState& chunk) {
        if (!count || begin < earliest) earliest = begin, report = chunk.report;
        count += chunk.failed();
    }

    // Does to the launch's state what a kernel would have done.
    void publish(Word address, int report_words) {
        if (!count) return;
        auto* state = reinterpret_cast<Word*>(address);
        auto* wanted = reinterpret_cast<Word*>(state[contract::STATE_REPORT]);
        Word* failed = state + contract::STATE_COUNT;
        if (__atomic_fetch_add(failed, std::exchange(count, 0), __ATOMIC_SEQ_CST)) return;
        if (__atomic_load_n(wanted, __ATOMIC_SEQ_CST)) return;
        std::copy(report.begin() + 1, report.begin() + report_words, wanted + 1);
        __atomic_store_n(wanted, address, __ATOMIC_RELEASE);
    }

private:
    Word count = 0;
    int64_t earliest = 0; // where the chunk that gave the report begins
    Report report;
};
