// The host's end of the hostcall protocol. `compiler/frontend/services/hostcall.py` is the
// device's.
#pragma once

#include "queue/queue.h"

// Only the service thread reads messages. A buffer is closed but never destroyed.
struct HostcallBuffer {
    struct Header {
        Word request : contract::REQUEST_BITS, length : contract::LENGTH_BITS;
        Word reply_length : contract::REPLY_LENGTH_BITS, kind : 4;
        bool is(contract::Message message) const { return kind == Word(message); }
    };

    // Counts launches that are about to reach the device, and wakes the thread. It needs no GIL.
    bool expect(int launches) noexcept;
    // Passes the ends of launches, and says whether a whole line or call comes next.
    bool has_message();
    Header header() const;
    // Moves past the next message, and appends its data from the word `first` on.
    void take(Word first, std::string& data);
    // Answers a call. Words that `reply` lacks are 0.
    void reply(Word ticket, Word length, std::string_view reply);
    // Lets the device use the ring again, as far as messages have been taken.
    void publish() { __atomic_store_n(memory + contract::READ_AT, position, __ATOMIC_RELEASE); }
    Word word(Word offset) const {
        Word* ring = memory + contract::RING_AT;
        return __atomic_load_n(ring + (position + offset) % contract::RING_WORDS, __ATOMIC_ACQUIRE);
    }

    Word* memory = nullptr; // null once it is closed
    Word position = 0;
    std::atomic<int64_t> pending = 0;
    std::atomic<bool> watched = false; // whether launches may come that `expect` doesn't hear of
};

// The kernel that runs after each launch of one that prints, calls the host or allocates.
struct Epilogue {
    Command command;
    HostcallBuffer* buffer; // null if the kernel sends no messages
};
