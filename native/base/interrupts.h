// Ctrl-C is handled here, and nowhere else.
//
// Python runs a signal's handler on the main thread between almost any two bytecodes, and the
// handler may raise. So code that must not stop halfway runs in a critical section, which defers
// signals to its end: `with lock:` on a `Lock`, or `with critical_section:` where no lock is
// needed. Whatever may take long inside one reopens it with `interruptible(function, ...)`, as a
// wait for a device and a compile do.
#pragma once

#include "base/binding.h"

#include <mutex>

// For a wait in C++, between two sleeps. Runs the signal handlers, also in a critical section.
void check_signals();

// A reentrant lock. It is taken and released with the GIL held, and a wait for it answers Ctrl-C.
// A wait for one that `is_brief` doesn't, so it can be taken halfway through a critical section.
class ReentrantLock {
public:
    explicit ReentrantLock(bool is_brief) : is_brief_(is_brief) {}
    void lock() {
        if (forks_ != forks) [[unlikely]]
            after_fork();
        if (owner_ != pthread_self() && !mutex_.try_lock()) [[unlikely]]
            wait();
        owner_ = pthread_self(), ++count_;
    }
    void unlock() {
        if (owner_ != pthread_self() || --count_) return;
        owner_ = {};
        mutex_.unlock();
    }
    bool locked() const { return count_; }
    // In a forked child, frees the lock if its owner is gone. Returns whether that was so.
    bool after_fork();

    static inline pthread_t main_thread;
    static inline int forks = 0;

private:
    void wait();

    bool is_brief_;
    std::timed_mutex mutex_;
    pthread_t owner_{};
    int count_ = 0, forks_ = forks;
};
