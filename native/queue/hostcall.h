// The host's end of a device's mail, which `compiler/frontend/services/hostcall.py` describes.
#pragma once

#include "queue/queue.h"

// Only the service thread reads messages. A channel is closed but never destroyed.
struct Channel {
    static constexpr Word boxes = 128, box_words = 328, ring_bits = 18, ring_words = 1 << ring_bits;
    static constexpr Word read_at = 0, troubles_at = 1, boxes_at = 16;
    static constexpr Word ring_at = boxes_at + boxes * box_words, words = ring_at + ring_words;

    enum Kind { Line, Call, End };
    struct Header {
        Word request : 32, length : 10, reply_length : 10, kind : 4;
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
    void publish() { __atomic_store_n(mail + read_at, position, __ATOMIC_RELEASE); }
    Word word(Word offset) const {
        return __atomic_load_n(mail + ring_at + (position + offset) % ring_words, __ATOMIC_ACQUIRE);
    }

    Word* mail = nullptr; // null once it is closed
    Word position = 0;
    std::atomic<int64_t> pending = 0;
    std::atomic<bool> watched = false; // whether launches may come that `expect` doesn't hear of
};

// What follows each launch of a kernel that uses the services.
struct Sequel {
    Command command;
    Channel* channel; // null if the kernel sends no messages
};
