#include "scheduler/dispatcher.h"
#include "stream/stream.h"

#include <algorithm>

#include <pthread.h>

using namespace std::chrono_literals;

Board* board = new Board; // never destroyed, as its threads outlive `main`

namespace {

using Lock = Board::Lock;

// Ends the step before, and gives the next once its turn has come, or else None.
nb::object next_step(Backlog& self) {
    PyObject* step = without_gil([&]() -> PyObject* {
        Lock lock(board->mutex);
        if (std::exchange(self.stepping, false)) board->wake_all();
        while (self.member ? self.steps : !self.items.empty()) {
            Held* held = self.pushing ? nullptr : self.next();
            if (held && held->is_step) {
                PyObject* function = held->keep.release().ptr();
                self.items.pop_front();
                --self.steps;
                self.stepping = true;
                return function;
            }
            if (held && !self.member)
                self.pass(lock);
            else
                board->progress.wait(lock);
        }
        return nullptr;
    });
    self.sweep();
    return step ? nb::steal(step) : nb::none();
}

// Says whether that has happened, which it doesn't while the thread is needed.
bool set_serving(Backlog& self, bool serving) {
    Lock lock(board->mutex);
    if (!serving && (self.member ? self.steps : !self.items.empty())) return false;
    self.serving = serving;
    self.stream.aside = serving || self.member;
    return true;
}

void set_suspended(Backlog& self, bool suspended) {
    Lock lock(board->mutex);
    self.suspended = suspended && self.member && !self.member->leaving;
    board->wake_all();
}

// The suspended stream that keeps a point from being sent, if one does.
Stream* stalled_by(const Point* point) {
    while (point && point->backlog) {
        const Backlog* backlog = point->backlog;
        auto first = std::ranges::find_if(backlog->items, [&](const Held& held) {
            return held.command.kind != Kind::Record || held.point.get() == point;
        });
        if (first == backlog->items.end() || first->command.kind == Kind::Record) break;
        if (backlog->suspended) return &backlog->stream;
        point = first->after.get();
    }
    return nullptr;
}

bool await_point(Ticket& ticket, double seconds) {
    Point& point = *ticket.point;
    return point.sent || without_gil([&] {
               for (auto end = Clock::now() + 50us; !point.sent && Clock::now() < end;)
                   std::this_thread::yield();
               Lock lock(board->mutex);
               point.awaited = true;
               return board->progress.wait_for(lock, std::chrono::duration<double>(seconds),
                                               [&] { return point.sent.load(); });
           });
}

// A driver's own exit handlers come next, and must find none of our threads inside it.
void stop() {
    Lock lock(board->mutex);
    board->stopped = true;
    board->progress.wait_for(lock, 100ms, [] { return !board->calls; });
}

} // namespace

void Board::wake_all() {
    ++changes;
    news.notify_all();
    progress.notify_all();
}

bool Backlog::add(Held held, bool early) {
    sweep();
    Lock lock(board->mutex);
    if (!stream.aside || (stream.queue->lost && !held.is_step)) return false;
    if (held.point) held.point->dispatcher = member ? &member->dispatcher : nullptr;
    if (held.after) held.after->awaited = true;
    if (member && items.empty()) member->dispatcher.account();
    steps += held.is_step;
    auto where =
        early ? std::ranges::lower_bound(items, held.place, {}, &Held::place) : items.end();
    if (where == items.begin()) {
        ++board->changes;
        if (member) board->news.notify_all();
        if (serving) board->progress.notify_all();
    }
    items.insert(where, std::move(held));
    return true;
}

bool Backlog::holds() {
    if (!stream.aside) return false;
    Lock lock(board->mutex);
    return serving || pushing || !items.empty();
}

void Backlog::sweep() {
    std::vector<nb::object> dropped; // outlives the lock, as dropping can run Python
    Lock lock(board->mutex);
    dropped.swap(spent);
}

// The other threads are gone, and the board is new.
void Backlog::after_fork() {
    if (pushing || stepping || !items.empty()) stream.queue->lost = Forked;
    for (Held& held : items) {
        if (held.point) {
            held.point->backlog = nullptr;
            held.point->sent = true;
        }
        held.keep.release();
    }
    items.clear();
    steps = 0;
    serving = pushing = stepping = false;
    if (member) member->after_fork();
    stream.aside = member;
}

Held* Backlog::next() {
    if (stepping || items.empty()) return nullptr;
    // A batch goes part by part. What is left of it then only has the number.
    for (;;) {
        Held& first = items.front();
        if (first.command.parts && first.done < std::ssize(*first.command.parts)) {
            Command part = (*first.command.parts)[first.done++];
            std::swap(part.opening, first.command.opening);
            if (first.done == std::ssize(*first.command.parts))
                std::swap(part.closing, first.command.closing);
            items.push_front({std::move(part), (first.place - 1) | 1});
        } else if (first.after && !first.after->sent) {
            return nullptr;
        } else {
            return !suspended || first.command.kind == Kind::Record ? &first : nullptr;
        }
    }
}

void Backlog::pass(Lock& lock) {
    Held held = std::move(items.front());
    items.pop_front();
    if (held.point) held.point->backlog = nullptr;
    push(lock, held.command);
    if (held.place % 2 == 0) sent = held.place / 2;
    if (held.keep) spent.push_back(std::move(held.keep));
    if (!held.point) return;
    held.point->sent = true;
    if (held.point->awaited) board->wake_all();
}

void Backlog::push(Lock& lock, Command& command) {
    pushing = true;
    if (command.kind != Kind::Sequence)
        note(board->call(lock, [&] { return stream.queue->send(command); }));
    pushing = false;
    if (member && steps && items.front().is_step) board->progress.notify_all();
}

void Backlog::note(int status) {
    if (int none = 0; status && fault.compare_exchange_strong(none, status))
        stream.has_error = true;
}

Backlog* Backlog::blocker() const {
    const Point* point = items.empty() || suspended ? nullptr : items.front().after.get();
    return point ? point->backlog : nullptr;
}

void bind_backlog(nb::module_& m) {
    pthread_atfork([] { board->mutex.lock(); }, [] { board->mutex.unlock(); },
                   [] { board = new Board; });
    Py_AtExit(stop);

    nb::class_<Ticket>(m, "Ticket")
        .def_prop_ro("is_sent", [](Ticket& self) { return self.point->sent.load(); })
        .def("wait", await_point)
        .def("stalled_by", [](Ticket& self) {
            Lock lock(board->mutex);
            Stream* stream = stalled_by(self.point.get());
            lock.unlock();
            return stream ? nb::borrow(stream->self) : nb::none();
        });

    nb::class_<Backlog>(m, "Backlog")
        .def_prop_ro("holds", &Backlog::holds)
        .def_ro("serving", &Backlog::serving)
        // One that is leaving may be gone before its next command comes.
        .def_prop_ro("is_scheduled",
                     [](Backlog& self) {
                         Lock lock(board->mutex);
                         return self.member && !self.member->leaving;
                     })
        .def_prop_ro("finished",
                     [](Backlog& self) {
                         Lock lock(board->mutex);
                         return self.finished;
                     })
        .def_prop_ro("needs_others",
                     [](Backlog& self) {
                         auto waits = [](Held& held) { return held.after && !held.after->sent; };
                         Lock lock(board->mutex);
                         return self.serving || (self.suspended && !self.items.empty()) ||
                                std::ranges::any_of(self.items, waits);
                     })
        .def_prop_rw(
            "suspended", [](Backlog& self) { return self.suspended; }, set_suspended)
        .def(
            "add_step",
            [](Backlog& self, nb::object step, Ticket* after) {
                self.add({{Kind::Sequence, {}},
                          2 * self.stream.submitted + 1,
                          nullptr,
                          after ? after->point : nullptr,
                          step,
                          true});
            },
            "step"_a, "after"_a.none())
        .def("next_step", next_step)
        .def("set_serving", set_serving)
        .def("sweep", &Backlog::sweep)
        .def("raise_fault",
             [](Backlog& self) { self.stream.queue->check(self.fault.exchange(0)); });
}
