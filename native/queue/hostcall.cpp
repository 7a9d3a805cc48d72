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

using namespace contract;
using namespace std::chrono_literals;
using Lock = std::unique_lock<std::mutex>;

constexpr Word data_mask = (Word(1) << MESSAGE_DATA_BITS) - 1;
constexpr std::string_view no_answer = "\xff\xff\xff\xff";
constexpr auto linger_time = 20us; // the next call may be near, and the GIL is costly to retake
constexpr Clock::duration greedy_time = 10us, spin_time = 2ms, longest_sleep = 5ms;

nb::handle on_start, on_lines, on_call;

// The mutex guards everything here, and its holder never asks for the GIL.
struct Server {
    std::mutex mutex;
    std::condition_variable changed;
    std::vector<HostcallBuffer*> buffers;
    Word launches = 0;
    bool started = false, in_python = false, stopped = false;

    void serve();
    HostcallBuffer* look();
    HostcallBuffer* await_message();
    HostcallBuffer* linger();
};

Server* server = new Server; // never destroyed, as the thread outlives `main`

template <class... Args> nb::object attempt(nb::handle function, const Args&... args) try {
    return call_python(function, args...);
} catch (nb::python_error& error) {
    error.discard_as_unraisable(function);
    return nb::bytes(no_answer.data(), no_answer.size());
}

void write_lines(HostcallBuffer& buffer) {
    std::map<Word, std::string> data;
    nb::list order;
    Word end = buffer.position + RING_WORDS / 4; // the device fills the rest meanwhile
    do {
        Word request = buffer.header().request;
        order.append(nb::int_(request));
        buffer.take(1, data[request]);
    } while (buffer.position < end && buffer.has_message() && buffer.header().is(Message::LINE));
    nb::dict bytes;
    for (auto& [request, all] : data) bytes[nb::int_(request)] = nb::bytes(all.data(), all.size());
    attempt(on_lines, order, bytes);
}

// A call's words are its ticket, the address of its stream's cancel word or 0, its launch's number,
// and then its arguments.
enum { TICKET = 1, CANCEL_WORD, NUMBER, ARGUMENTS };

bool is_cancelled_call(const HostcallBuffer& buffer) {
    if (!buffer.header().is(Message::CALL)) return false;
    auto* up_to = reinterpret_cast<Word*>(buffer.word(CANCEL_WORD) & data_mask);
    return up_to && __atomic_load_n(up_to, __ATOMIC_ACQUIRE) >= (buffer.word(NUMBER) & data_mask);
}

// Without Python, which may have shut down, a call fails and a line is dropped.
void handle(HostcallBuffer& buffer, bool has_python) {
    HostcallBuffer::Header header = buffer.header();
    if (header.is(Message::LINE) && has_python) {
        write_lines(buffer);
    } else {
        Word ticket = buffer.word(TICKET) & data_mask;
        std::string data;
        buffer.take(ARGUMENTS, data);
        nb::object answer;
        std::string_view reply = no_answer;
        if (has_python) {
            answer = attempt(on_call, nb::int_(Word(header.request)),
                             nb::bytes(data.data(), data.size()));
            reply = {PyBytes_AS_STRING(answer.ptr()), size_t(PyBytes_GET_SIZE(answer.ptr()))};
        }
        if (buffer.memory) buffer.publish();
        return buffer.reply(ticket, header.reply_length, reply);
    }
    if (buffer.memory) buffer.publish();
}

HostcallBuffer* Server::look() {
    for (auto each = buffers.begin(); each != buffers.end(); ++each) {
        HostcallBuffer* buffer = *each;
        while (buffer->has_message() && (stopped || is_cancelled_call(*buffer)))
            handle(*buffer, false);
        if (!stopped && buffer->has_message()) {
            std::rotate(buffers.begin(), each + 1, buffers.end()); // round robin
            return buffer;
        }
        buffer->publish();
    }
    return nullptr;
}

// Spins for a while after the latest launch, and then sleeps for a fraction of the idle time.
HostcallBuffer* Server::await_message() {
    Lock lock(mutex);
    in_python = false;
    if (stopped) changed.notify_all();
    auto is_awaited = [](HostcallBuffer* buffer) { return buffer->pending > 0 || buffer->watched; };
    for (auto [seen, since] = std::pair(launches, Clock::now());;) {
        if (HostcallBuffer* buffer = look()) {
            in_python = true;
            return buffer;
        }
        if (std::exchange(seen, launches) != launches) since = Clock::now();
        Clock::duration quiet = Clock::now() - since;
        if (std::ranges::none_of(buffers, is_awaited)) {
            changed.wait(lock);
        } else if (quiet > spin_time) {
            changed.wait_for(lock, std::min(quiet / 32, longest_sleep));
        } else {
            lock.unlock();
            std::this_thread::yield();
            lock.lock();
        }
    }
}

HostcallBuffer* Server::linger() {
    for (auto start = Clock::now();;) {
        if (Lock lock(mutex); HostcallBuffer* buffer = look()) return buffer;
        Clock::duration quiet = Clock::now() - start;
        if (quiet > linger_time) return nullptr;
        if (quiet > greedy_time) std::this_thread::yield();
    }
}

void Server::serve() {
    pthread_setname_np(pthread_self(), "lanewise-serve");
    for (PyThreadState* state = nullptr;; state = PyEval_SaveThread()) {
        HostcallBuffer* buffer = await_message();
        or_park([&] { state ? PyEval_RestoreThread(state) : void(PyGILState_Ensure()); });
        if (!state) attempt(on_start);
        for (; buffer && buffer->memory; buffer = linger())
            handle(*buffer, !is_cancelled_call(*buffer));
    }
}

void open_buffer(HostcallBuffer& buffer, Word address) {
    buffer.memory = reinterpret_cast<Word*>(address);
    std::memset(buffer.memory, 0, HOSTCALL_BYTES);
    buffer.position = buffer.pending = 0;
    Lock lock(server->mutex);
    server->buffers.push_back(&buffer);
}

void close_buffer(HostcallBuffer& buffer) {
    Lock lock(server->mutex);
    std::erase(server->buffers, &buffer);
    buffer.memory = nullptr;
}

// Python must not end the thread while that holds a lock, such as that of `sys.stdout`.
bool stop() {
    return without_gil([] {
        Lock lock(server->mutex);
        server->stopped = true;
        return server->changed.wait_for(lock, 500ms, [] { return !server->in_python; });
    });
}

} // namespace

bool HostcallBuffer::expect(int launches) noexcept try {
    Lock lock(server->mutex);
    if (!server->started) std::thread([] { server->serve(); }).detach();
    server->started = true;
    pending += launches;
    ++server->launches;
    server->changed.notify_all();
    return true;
} catch (const std::exception&) {
    return false;
}

HostcallBuffer::Header HostcallBuffer::header() const { return std::bit_cast<Header>(word(0)); }

bool HostcallBuffer::has_message() {
    auto has_arrived = [&](Word offset) {
        Word lap = ((position + offset) >> RING_BITS) + 1;
        return word(offset) >> MESSAGE_DATA_BITS == lap % MESSAGE_STAMPS;
    };
    for (; has_arrived(0); ++position, --pending) {
        if (header().is(Message::END)) continue;
        for (Word offset = header().length; offset; --offset)
            if (!has_arrived(offset)) return false;
        return true;
    }
    return false;
}

void HostcallBuffer::take(Word first, std::string& data) {
    Word length = header().length;
    for (Word offset = first; offset <= length; ++offset) {
        uint32_t half = word(offset);
        data.append(reinterpret_cast<char*>(&half), sizeof half);
    }
    position += 1 + length;
}

void HostcallBuffer::reply(Word ticket, Word length, std::string_view reply) {
    Word stamp = (ticket / REPLY_SLOTS + 1) % REPLY_STAMPS;
    for (Word k = 0; k < length && memory; ++k) {
        uint32_t half = 0;
        if (4 * k < reply.size()) std::memcpy(&half, &reply[4 * k], sizeof half);
        Word* place = memory + REPLIES_AT + ticket % REPLY_SLOTS * REPLY_WORDS + k;
        __atomic_store_n(place, stamp << REPLY_DATA_BITS | half, __ATOMIC_RELEASE);
    }
}

void bind_hostcall(nb::module_& m) {
    pthread_atfork(nullptr, nullptr, [] { server = new Server; });

    nb::class_<HostcallBuffer>(m, "HostcallBuffer")
        .def_static(
            "make", [] { return new HostcallBuffer; }, nb::rv_policy::reference)
        .def("open", open_buffer)
        .def("close", close_buffer)
        .def("add_print_errors", [](HostcallBuffer& self, int64_t count) {
            Word* errors = self.memory + PRINT_ERRORS_AT;
            __atomic_store_n(errors, *errors + count, __ATOMIC_RELEASE);
        });
    m.def("set_service_handlers", [](nb::object start, nb::object lines, nb::object call) {
        on_start = start.release();
        on_lines = lines.release();
        on_call = call.release();
    });
    m.def("stop_serving", stop);
}
