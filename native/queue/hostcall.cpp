// The service thread. It calls no driver, so nothing that waits for a kernel can hold it up.
#include "queue/hostcall.h"

#include <algorithm>
#include <bit>
#include <condition_variable>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>

#include <pthread.h>

namespace {

using namespace std::chrono_literals;
using Lock = std::unique_lock<std::mutex>;

constexpr Word data_mask = (Word(1) << 56) - 1;
constexpr std::string_view no_answer = "\xff\xff\xff\xff";
constexpr auto linger_time = 20us; // the next call may be on its way, and the GIL is dear
constexpr Clock::duration greedy_time = 10us, spin_time = 2ms, longest_nap = 5ms;

nb::handle on_start, on_lines, on_call;

// The mutex guards everything here, and its holder never asks for the GIL.
struct Desk {
    std::mutex mutex;
    std::condition_variable changed;
    std::vector<Channel*> channels;
    Word launches = 0;
    bool started = false, in_python = false, stopped = false;

    void serve();
    Channel* look();
    Channel* await_message();
    Channel* linger();
};

Desk* desk = new Desk; // never destroyed, as the thread outlives `main`

template <class... Args> nb::object attempt(nb::handle function, const Args&... args) try {
    return call_python(function, args...);
} catch (nb::python_error& error) {
    error.discard_as_unraisable(function);
    return nb::bytes(no_answer.data(), no_answer.size());
}

void write_lines(Channel& channel) {
    std::map<Word, std::string> data;
    nb::list order;
    Word end = channel.position + Channel::ring_words / 4; // the device fills the rest meanwhile
    do {
        Word request = channel.header().request;
        order.append(nb::int_(request));
        channel.take(1, data[request]);
    } while (channel.position < end && channel.has_message() &&
             channel.header().kind == Channel::Line);
    nb::dict bytes;
    for (auto& [request, all] : data) bytes[nb::int_(request)] = nb::bytes(all.data(), all.size());
    attempt(on_lines, order, bytes);
}

// With no Python to ask, a call fails and a line is dropped.
void handle(Channel& channel, bool has_python) {
    Channel::Header header = channel.header();
    if (header.kind == Channel::Line && has_python) {
        write_lines(channel);
    } else {
        Word ticket = channel.word(1) & data_mask;
        std::string data;
        channel.take(2, data);
        nb::object answer;
        std::string_view reply = no_answer;
        if (has_python) {
            answer = attempt(on_call, nb::int_(Word(header.request)),
                             nb::bytes(data.data(), data.size()));
            reply = {PyBytes_AS_STRING(answer.ptr()), size_t(PyBytes_GET_SIZE(answer.ptr()))};
        }
        if (channel.mail) channel.publish();
        return channel.reply(ticket, header.reply_length, reply);
    }
    if (channel.mail) channel.publish();
}

Channel* Desk::look() {
    for (auto each = channels.begin(); each != channels.end(); ++each) {
        Channel* channel = *each;
        while (stopped && channel->has_message()) handle(*channel, false);
        if (!stopped && channel->has_message()) {
            std::rotate(channels.begin(), each + 1, channels.end()); // so that they take turns
            return channel;
        }
        channel->publish();
    }
    return nullptr;
}

// Spins while there was news lately, and then naps for a small part of the time since.
Channel* Desk::await_message() {
    Lock lock(mutex);
    in_python = false;
    if (stopped) changed.notify_all();
    auto is_awaited = [](Channel* channel) { return channel->pending > 0 || channel->watched; };
    for (auto [seen, since] = std::pair(launches, Clock::now());;) {
        if (Channel* channel = look()) {
            in_python = true;
            return channel;
        }
        if (std::exchange(seen, launches) != launches) since = Clock::now();
        Clock::duration quiet = Clock::now() - since;
        if (std::ranges::none_of(channels, is_awaited)) {
            changed.wait(lock);
        } else if (quiet > spin_time) {
            changed.wait_for(lock, std::min(quiet / 32, longest_nap));
        } else {
            lock.unlock();
            std::this_thread::yield();
            lock.lock();
        }
    }
}

Channel* Desk::linger() {
    for (auto start = Clock::now();;) {
        if (Lock lock(mutex); Channel* channel = look()) return channel;
        Clock::duration quiet = Clock::now() - start;
        if (quiet > linger_time) return nullptr;
        if (quiet > greedy_time) std::this_thread::yield();
    }
}

void Desk::serve() {
    pthread_setname_np(pthread_self(), "lanewise-serve");
    for (PyThreadState* state = nullptr;; state = PyEval_SaveThread()) {
        Channel* channel = await_message();
        or_park([&] { state ? PyEval_RestoreThread(state) : void(PyGILState_Ensure()); });
        if (!state) attempt(on_start);
        for (; channel && channel->mail; channel = linger()) handle(*channel, true);
    }
}

void open_channel(Channel& channel, Word mail) {
    channel.mail = reinterpret_cast<Word*>(mail);
    std::memset(channel.mail, 0, Channel::words * sizeof(Word));
    channel.position = channel.pending = 0;
    Lock lock(desk->mutex);
    desk->channels.push_back(&channel);
}

void close_channel(Channel& channel) {
    Lock lock(desk->mutex);
    std::erase(desk->channels, &channel);
    channel.mail = nullptr;
}

// Python must not end the thread while that holds a lock, such as that of `sys.stdout`.
bool stop() {
    return without_gil([] {
        Lock lock(desk->mutex);
        desk->stopped = true;
        return desk->changed.wait_for(lock, 500ms, [] { return !desk->in_python; });
    });
}

} // namespace

bool Channel::expect(int launches) noexcept try {
    Lock lock(desk->mutex);
    if (!desk->started) std::thread([] { desk->serve(); }).detach();
    desk->started = true;
    pending += launches;
    ++desk->launches;
    desk->changed.notify_all();
    return true;
} catch (const std::exception&) {
    return false;
}

Channel::Header Channel::header() const { return std::bit_cast<Header>(word(0)); }

bool Channel::has_message() {
    auto has_arrived = [&](Word offset) {
        return word(offset) >> 56 == (((position + offset) >> ring_bits) + 1) % 128;
    };
    for (; has_arrived(0); ++position, --pending) {
        if (header().kind == End) continue;
        for (Word offset = header().length; offset; --offset)
            if (!has_arrived(offset)) return false;
        return true;
    }
    return false;
}

void Channel::take(Word first, std::string& data) {
    Word length = header().length;
    for (Word offset = first; offset <= length; ++offset) {
        uint32_t half = word(offset);
        data.append(reinterpret_cast<char*>(&half), sizeof half);
    }
    position += 1 + length;
}

void Channel::reply(Word ticket, Word length, std::string_view reply) {
    Word stamp = (ticket / boxes + 1) % (Word(1) << 31);
    for (Word k = 0; k < length && mail; ++k) {
        uint32_t half = 0;
        if (4 * k < reply.size()) std::memcpy(&half, &reply[4 * k], sizeof half);
        Word* place = mail + boxes_at + ticket % boxes * box_words + k;
        __atomic_store_n(place, stamp << 32 | half, __ATOMIC_RELEASE);
    }
}

void bind_channel(nb::module_& m) {
    pthread_atfork(nullptr, nullptr, [] { desk = new Desk; });
    m.attr("MAIL_BYTES") = Channel::words * sizeof(Word);

    nb::class_<Channel>(m, "Channel")
        .def_static(
            "make", [] { return new Channel; }, nb::rv_policy::reference)
        .def("open", open_channel)
        .def("close", close_channel)
        .def("watch", [](Channel& self) { self.watched = true; })
        .def("add_troubles", [](Channel& self, int64_t count) {
            Word* troubles = self.mail + Channel::troubles_at;
            __atomic_store_n(troubles, *troubles + count, __ATOMIC_RELEASE);
        });
    m.def("set_service_handlers", [](nb::object start, nb::object lines, nb::object call) {
        on_start = start.release();
        on_lines = lines.release();
        on_call = call.release();
    });
    m.def("stop_serving", stop);
}
