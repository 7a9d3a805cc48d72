// The CPU device: queues of jobs, and the workers that all of them share.
//
// Only workers run kernels. A thread that waits never helps, so it can always answer Ctrl-C.
#include "drivers/failures.h"
#include "drivers/work_split.h"
#include "queue/queue.h"

#include <algorithm>
#include <array>
#include <bit>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <thread>

#include <pthread.h>
#include <sys/resource.h>

namespace {

using namespace std::chrono_literals;
using Entry = void (*)(const Word* words, int64_t begin, int64_t end, void* scratch);
using Lock = std::unique_lock<std::mutex>;

constexpr auto spin_time = 50us;  // about what it costs to sleep and be woken
constexpr auto brief_time = 10us; // a job this short isn't worth waking a second worker for
constexpr auto starving_time = 10ms, relief_linger_time = 100ms;
constexpr int64_t chunks_per_check = 16;
constexpr int64_t largest_chunk = 1 << 20; // in work-items; a cancel is noticed between chunks
constexpr size_t max_recycled = 64, max_relieved = 256;

struct CpuQueue;

// A point in a queue.
struct CpuEvent {
    CpuQueue* queue = nullptr;
    Word number = 0;
    double seconds = 0;
    bool reached() const;
};

struct Job {
    Entry entry = [](const Word*, int64_t, int64_t, void*) {};
    std::vector<Word> words;
    Chunks chunks;
    int64_t scratch_bytes = 0;
    Function* function = nullptr;
    LaunchState state;
    bool has_private_states = false; // one for each worker
    std::atomic<bool> stopped = false;
    bool was_waiting = false; // whether the watchdog has seen it ready, and with no worker
    CpuEvent after;
    CpuEvent* recorded = nullptr;
    int workers = 0;
    Clock::time_point started, first_left; // the latter: when the first worker ran out of chunks

    bool is_ready() const { return chunks.any_left() && after.reached(); }
};

// The mutex guards everything here and in the queues and jobs, other than the atomics.
struct Workers {
    std::mutex mutex;
    std::condition_variable work, progress, crowded, relief;
    std::vector<CpuQueue*> busy, relieved; // each of the latter has a thread of its own
    bool has_watchdog = false, is_watching = false;
    std::atomic<Word> wakeups = 0; // changes whenever a spinning worker should check again
    int count = 0, spinning = 0;

    void serve(int number);
    CpuQueue* find_work() const;
    void run(CpuQueue& queue, int number, Lock& lock);
    void watch();
    void relieve(CpuQueue* queue, bool yields);
};

// Never destroyed, as the workers outlive `main`.
Workers* workers = new Workers;

struct CpuQueue : Queue {
    CpuQueue(nb::object raise_status, int threads)
        : Queue(std::move(raise_status)), threads(threads) {}
    ~CpuQueue() override {
        Lock lock(workers->mutex);
        std::erase(workers->relieved, this);
    }
    Word running() const override {
        Lock lock(workers->mutex);
        return !jobs.empty() && jobs.front()->workers ? jobs.front()->state.number : 0;
    }
    bool survives_fork() const override { return finished == pushed; }
    Word depth() const override { return UINT32_MAX; }
    int push(Command& command) noexcept override;
    int await(Word event, Clock::duration timeout, bool may_spin) noexcept override;
    std::unique_ptr<Job> make_job(const Command& command) const;

    int threads, priority = 0;
    std::deque<std::unique_ptr<Job>> jobs;
    // Finished jobs, for `push` to free. A worker's `free` would contend with its `malloc`.
    std::array<std::unique_ptr<Job>, max_recycled> recycled;
    size_t recycled_count = 0;
    std::atomic<Word> pushed = 0, finished = 0;
    Word awaited = UINT64_MAX; // the first job number that somebody sleeps for
    std::atomic<int> fault = 0;
    Failures failures;
};

bool CpuEvent::reached() const { return !queue || queue->finished >= number; }

template <class Condition> bool spin_until(Clock::time_point deadline, Condition condition) {
    while (!condition()) {
        if (Clock::now() >= deadline) return false;
        std::this_thread::yield();
    }
    return true;
}

void copy(const Word* words, int64_t begin, int64_t end, void*) {
    std::memcpy((char*)words[0] + begin, (const char*)words[1] + begin, end - begin);
}

template <class Pattern> void fill(const Word* words, int64_t begin, int64_t end, void*) {
    std::fill((Pattern*)words[0] + begin, (Pattern*)words[0] + end, Pattern(words[1]));
}

std::unique_ptr<Job> CpuQueue::make_job(const Command& command) const {
    auto job = std::make_unique<Job>();
    const auto& words = command.words;
    job->words.assign(words.begin(), words.end());
    job->state = command.state;
    int64_t units = 1, row = 0, grain = 1 << 18, largest = 16 * grain;
    switch (command.kind) {
    case Kind::Launch:
        job->function = command.function;
        job->entry = reinterpret_cast<Entry>(command.function->handle);
        row = command.extent[0];
        units = row * command.extent[1] * command.extent[2];
        job->scratch_bytes = command.scratch_bytes;
        grain = command.over ? 64 : 1; // whole vectors and whole cache lines
        largest = command.over ? largest_chunk : ceil_div(largest_chunk, volume(command.group));
        break;
    case Kind::Copy:
        job->entry = copy;
        units = words[2];
        break;
    case Kind::Fill:
        job->entry = words[2] == 1   ? fill<uint8_t>
                     : words[2] == 2 ? fill<uint16_t>
                     : words[2] == 4 ? fill<uint32_t>
                                     : fill<uint64_t>;
        units = words[3];
        break;
    case Kind::Record: job->recorded = reinterpret_cast<CpuEvent*>(words[0]); break;
    case Kind::Graph:
    case Kind::Sequence: break;
    case Kind::Wait:
        job->after.queue = reinterpret_cast<CpuEvent*>(words[0])->queue;
        job->after.number = reinterpret_cast<CpuEvent*>(words[0])->number;
    }
    const Function* function = job->function;
    // Workers that have one state report whichever failure comes first, so they go in order.
    bool any_order = function && !function->needs_one_state;
    bool repeats = any_order && units == function->long_units;
    job->chunks.plan(units, row, grain, largest, threads, function ? function->fineness.load() : 1,
                     function && units > function->brief_units, repeats);
    job->has_private_states = any_order && function->state_word >= 0 && !job->chunks.is_one() &&
                              words.size() <= contract::MAX_CPU_WORDS;
    return job;
}

int CpuQueue::push(Command& command) noexcept try {
    std::unique_ptr<Job> job = make_job(command), old;
    Lock lock(workers->mutex);
    if (recycled_count) old = std::move(recycled[--recycled_count]);
    for (; workers->count < threads; ++workers->count)
        std::thread([number = workers->count] { workers->serve(number); }).detach();
    if (!workers->has_watchdog && workers->busy.size() > !jobs.empty()) {
        std::thread([] { workers->watch(); }).detach();
        workers->has_watchdog = true;
    }
    workers->busy.reserve(workers->busy.size() + 1);
    jobs.push_back(std::move(job));
    ++pushed;
    if (CpuEvent* event = jobs.back()->recorded) *event = {this, pushed};
    if (jobs.size() > 1) return 0;
    workers->busy.push_back(this);
    if (workers->busy.size() > 1 && !std::exchange(workers->is_watching, true))
        workers->crowded.notify_one();
    if (!workers->relieved.empty()) workers->relief.notify_all();
    bool all_asleep = !workers->spinning;
    lock.unlock();
    ++workers->wakeups;
    if (all_asleep) workers->work.notify_one();
    return 0;
} catch (const std::exception&) {
    return Exhausted;
}

int CpuQueue::await(Word event, Clock::duration timeout, bool may_spin) noexcept {
    CpuEvent goal{this, event ? reinterpret_cast<CpuEvent*>(event)->number : pushed.load()};
    auto reached = [&] { return goal.reached(); };
    if (!spin_until(Clock::now() + (may_spin ? spin_time : 0us), reached)) {
        if (timeout == 0us) return Pending;
        Lock lock(workers->mutex);
        if (workers->find_work()) workers->work.notify_all(); // a job wasn't brief after all
        bool done = workers->progress.wait_for(lock, timeout, [&] {
            if (!reached()) awaited = std::min(awaited, goal.number);
            return reached();
        });
        if (!done) return Pending;
    }
    return fault.exchange(0);
}

CpuQueue* Workers::find_work() const {
    CpuQueue* best = nullptr;
    for (CpuQueue* queue : busy) {
        if (queue->jobs.front()->is_ready() && (!best || queue->priority > best->priority))
            best = queue;
    }
    return best;
}

void Workers::serve(int number) {
    pthread_setname_np(pthread_self(), "lanewise");
    Lock lock(mutex);
    for (Clock::time_point sleep_at;;) {
        if (CpuQueue* queue = find_work()) {
            run(*queue, number, lock);
            sleep_at = Clock::now() + spin_time;
        } else if (spinning < std::max(count - 1, 1) && Clock::now() < sleep_at) {
            // One core is left to the thread that launches.
            Word seen = wakeups;
            ++spinning;
            lock.unlock();
            spin_until(sleep_at, [&] { return wakeups != seen; });
            lock.lock();
            --spinning;
        } else {
            work.wait(lock);
        }
    }
}

// The watchdog. A chunk can't be preempted, so a queue that no worker comes to gets an extra
// thread, and the system shares the cores.
void Workers::watch() {
    pthread_setname_np(pthread_self(), "lanewise-watch");
    for (Lock lock(mutex);;) {
        is_watching = busy.size() > 1;
        crowded.wait(lock, [&] { return is_watching; });
        crowded.wait_for(lock, starving_time, [] { return false; });
        for (CpuQueue* queue : busy) {
            Job& job = *queue->jobs.front();
            if (job.workers || !job.is_ready() || !std::exchange(job.was_waiting, true)) continue;
            if (relieved.size() >= max_relieved || std::ranges::count(relieved, queue)) continue;
            bool yields = std::ranges::any_of(
                busy, [&](CpuQueue* other) { return other->priority > queue->priority; });
            try {
                std::thread([=, this] { relieve(queue, yields); }).detach();
                relieved.push_back(queue);
            } catch (const std::exception&) { // the next round tries again
            }
        }
    }
}

// Runs the jobs of one queue that no worker takes, until there has been none for a while.
void Workers::relieve(CpuQueue* queue, bool yields) {
    pthread_setname_np(pthread_self(), "lanewise");
    if (yields) setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + 10);
    Lock lock(mutex);
    for (auto since = Clock::now(); std::ranges::count(relieved, queue);) {
        const Job* job = queue->jobs.empty() ? nullptr : queue->jobs.front().get();
        if (job && !job->workers && job->is_ready()) {
            run(*queue, 0, lock);
            since = Clock::now();
            if (find_work()) ++wakeups, work.notify_all(); // a job may have waited for this one
        } else if (Clock::now() - since > relief_linger_time) {
            std::erase(relieved, queue);
        } else {
            relief.wait_for(lock, 1ms);
        }
    }
}

// Takes chunks of the queue's first job until none is left. The last worker to leave retires it.
void Workers::run(CpuQueue& queue, int number, Lock& lock) {
    thread_local std::unique_ptr<void, decltype(&std::free)> scratch(nullptr, std::free);
    thread_local int64_t capacity = 0;

    Job& job = *queue.jobs.front();
    bool first = job.workers++ == 0;
    Chunks& chunks = job.chunks;
    bool brief = chunks.is_one() || (job.function && chunks.total() <= job.function->brief_units);
    bool recruit = first && (!brief || busy.size() > 1);
    if (first) job.started = Clock::now();
    lock.unlock();
    auto wake_others = [&] {
        ++wakeups;
        work.notify_all();
    };
    if (recruit) wake_others();
    bool alone = first && !recruit && !chunks.is_one();
    Word taken = 0;
    if (job.scratch_bytes > capacity) {
        scratch.reset(std::aligned_alloc(64, ceil_div(job.scratch_bytes, 64) * 64));
        capacity = scratch ? job.scratch_bytes : 0;
    }
    WorkerState own;
    const Word* words = job.has_private_states ? own.redirect(job.words, job.function->state_word)
                                               : job.words.data();
    size_t partition = number;
    for (int64_t begin, end; chunks.take(partition, begin, end);) {
        if (job.scratch_bytes > capacity)
            queue.fault = Exhausted;
        else if (!job.state.is_cancelled())
            job.entry(words, begin, end, scratch.get());
        if (job.state.is_cancelled()) [[unlikely]] {
            job.stopped = true;
            chunks.drop_rest();
        }
        if (own.failed()) {
            std::lock_guard guard(mutex);
            queue.failures.add(begin, own);
            own.clear();
        }
        // The job may not be brief this time. Reading the clock can cost as much as a chunk.
        bool check = alone && (std::has_single_bit(++taken) || taken % chunks_per_check == 0);
        if (check && Clock::now() - job.started >= brief_time) {
            alone = false;
            wake_others();
        }
    }
    lock.lock();
    bool first_left = job.first_left != Clock::time_point();
    if (--job.workers) {
        if (!first_left) job.first_left = Clock::now();
        return;
    }
    if (job.function) queue.failures.publish(job.state.address, job.function->report_words);
    if (job.stopped) {
        job.state.mark(contract::STOPPED);
    } else if (Function* function = job.function) {
        auto now = Clock::now();
        bool was_brief = now - job.started < brief_time;
        function->brief_units = was_brief ? chunks.total() : 0;
        function->long_units = was_brief ? 0 : chunks.total();
        if (first_left)
            function->fineness =
                Chunks::refined(function->fineness, now - job.first_left, now - job.started);
    }
    // An event is reused with no wait, so only its latest record may set its time.
    if (CpuEvent* event = job.recorded;
        event && event->queue == &queue && event->number == queue.finished + 1)
        event->seconds = std::chrono::duration<double>(Clock::now().time_since_epoch()).count();
    auto retired = std::move(queue.jobs.front()); // freed last, as a waiter needn't wait for that
    if (queue.recycled_count < max_recycled)
        queue.recycled[queue.recycled_count++] = std::move(retired);
    queue.jobs.pop_front();
    std::erase(busy, &queue);
    if (!queue.jobs.empty()) busy.push_back(&queue); // at the back, so that queues take turns
    if (++queue.finished >= queue.awaited) {
        queue.awaited = UINT64_MAX;
        progress.notify_all();
    }
}

} // namespace

void bind_cpu_queue(nb::module_& m) {
    pthread_atfork(nullptr, nullptr, [] { workers = new Workers; });

    nb::class_<CpuQueue, Queue>(m, "CpuQueue")
        .def(nb::init<nb::object, int>())
        .def_rw("priority", &CpuQueue::priority);
    nb::class_<CpuEvent>(m, "CpuEvent")
        .def(nb::init<>())
        .def_prop_ro("handle", [](CpuEvent& self) { return reinterpret_cast<Word>(&self); })
        .def_ro("seconds", &CpuEvent::seconds);
}
