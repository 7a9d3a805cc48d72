// One scheduled stream: how its commands are cut into parcels, and what those tell of its speed.
#include "scheduler/dispatcher.h"
#include "stream/stream.h"

#include <optional>

namespace {

using Lock = Board::Lock;

constexpr size_t most_speeds = 1024, most_holds = 1 << 16;
constexpr double longest_wave = 2; // in slices
constexpr Seconds lately{1};

void join(Member* self, Dispatcher& dispatcher, Backlog& backlog, std::vector<Word> events) {
    Lock lock(board->mutex);
    dispatcher.account();
    everyone.push_back(backlog.member = new (self) Member{dispatcher, backlog, events});
    backlog.sent = backlog.finished = backlog.stream.submitted;
    backlog.stream.aside = true;
}

// Gives whether it has gone within that time.
bool leave(Member& self, double seconds) {
    auto ask = [&] {
        Lock lock(board->mutex);
        auto is_gone = [&] { return self.backlog.member != &self; };
        if (is_gone()) return true;
        self.leaving = true;
        self.backlog.suspended = false;
        board->wake_all();
        if (!self.dispatcher.running && self.is_finished()) self.remove(); // no thread may come
        return seconds && board->progress.wait_for(lock, Seconds(seconds), is_gone);
    };
    return seconds ? without_gil(ask) : ask();
}

} // namespace

void Member::remove() {
    backlog.member = nullptr;
    backlog.stream.aside = backlog.serving;
    backlog.suspended = false;
    everyone.remove(this);
    board->wake_all();
}

// Ctrl-C can drop a new one before its stream has it.
Member::~Member() {
    Lock lock(board->mutex);
    if (std::ranges::count(everyone, this)) remove();
}

bool Member::is_finished() const {
    return leaving && parcels.empty() && backlog.items.empty() && !backlog.stepping;
}

// A kernel may wait for a host function that waits for work which we hold.
bool Member::is_stalled() const {
    return !parcels.empty() && parcels.front().may_stall &&
           Clock::now() - parcels.front().sent > Seconds(dispatcher.patience);
}

// A brief step between two commands doesn't cost a stream the device.
bool Member::is_calling() const {
    return !backlog.suspended && backlog.items.size() > 2 &&
           (backlog.stepping || backlog.items.front().is_step) &&
           dispatcher.accounted - last_ran < Seconds(dispatcher.grace);
}

// Whether another member, of that rank, has to wait for what this one is in the middle of. A wait
// for a sibling will soon be over, so no lower rank should get in between.
bool Member::keeps_out(int64_t rank) const {
    auto counts = [&](const Parcel& parcel) {
        int64_t ours = std::max(parcel.rank, standing.rank);
        return parcel.is_wait ? !parcel.is_foreign && ours > rank : ours >= rank;
    };
    if (standing.rank > rank && is_calling()) return true;
    return std::ranges::any_of(parcels, counts) && !is_stalled();
}

bool Member::is_ready() {
    if (is_stalled() || (!parcels.empty() && parcels.back().is_wait)) return false;
    Held* held = backlog.next();
    return held && !held->is_step;
}

bool Member::has_work() {
    Kind kind = is_ready() ? backlog.items.front().command.kind : Kind::Sequence;
    return kind != Kind::Sequence && kind != Kind::Record && kind != Kind::Wait;
}

Parcel& Member::open() {
    dispatcher.account();
    return parcels.emplace_back(Parcel{events[opened++ % events.size()], standing.rank});
}

void Member::close(Lock& lock) {
    Command record{Kind::Record, {parcels.back().event}};
    parcels.back().number = backlog.sent;
    backlog.push(lock, record);
}

// Takes note of the first parcel, if that has finished.
bool Member::collect(Lock& lock) {
    if (parcels.empty()) return false;
    Parcel& parcel = parcels.front();
    int status = board->call(lock, [&] { return backlog.stream.queue->poll(parcel.event); });
    if (status == Pending) return false;
    backlog.note(status);
    dispatcher.account();
    learn(parcel);
    last_ran = dispatcher.accounted;
    if (!status) backlog.finished = parcel.number;
    parcels.pop_front();
    return true;
}

void Member::learn(const Parcel& parcel) {
    if (speeds.size() > most_speeds) speeds.clear();
    bool surprise = parcel.guessed && parcel.used > 4 * parcel.estimate + 8 * dispatcher.slice;
    for (auto [key, units, seconds] : parcel.parts) {
        Speed& speed = speeds[key];
        double portion = std::isinf(seconds) ? 1 : seconds / parcel.estimate;
        double seen = parcel.used * portion / units;
        // After a look that came late, the next parcel seems to take no time: so go halfway.
        speed.rate = std::isinf(seconds) ? seen : (seconds / units + seen) / 2;
        if (surprise && !speed.doubts) speed.distrust();
    }
}

// Passes on a command that takes none of the device's time, whoever's turn it is.
bool Member::pass_free(Lock& lock) {
    Held* held = backlog.next();
    if (!held || held->is_step) return false;
    if (Kind kind = held->command.kind; kind == Kind::Record || kind == Kind::Sequence) {
        backlog.pass(lock);
    } else if (kind == Kind::Wait && parcels.size() < events.size()) {
        Parcel& parcel = open();
        parcel.is_foreign = !held->after || held->after->dispatcher != &dispatcher;
        parcel.is_wait = parcel.may_stall = true;
        backlog.pass(lock);
        close(lock);
    } else {
        return false;
    }
    return true;
}

// Whole waves of the device. Where one of those takes long, a part of one: but that wastes some of
// the device, so it is only done while a higher rank is about.
double Member::slice_size(double rate) const {
    auto fit = [&](double seconds, double unit) {
        return unit * std::max(std::floor(seconds / rate / unit), 1.0);
    };
    bool pressed = std::ranges::any_of(members_of(&dispatcher), [&](Member* other) {
        return other->own.rank > standing.rank && dispatcher.accounted - other->last_ran < lately;
    });
    double whole = fit(dispatcher.slice, dispatcher.width);
    if (!pressed) return whole;
    return std::min(whole, fit(longest_wave * dispatcher.slice, dispatcher.narrowest));
}

// Sends the next command or a slice of it, unless the parcel has no room for that.
bool Member::add_command(Lock& lock, Parcel& parcel) {
    Held& held = backlog.items.front();
    const Command& command = held.command;
    Word key = Speed::key_of(command), arguments = Speed::digest_of(command);
    Speed& speed = speeds[key];
    double rate = speed.covers(arguments) ? speed.rate : INFINITY, units = units_of(command);

    std::optional<Command> part;
    auto count = [](const Command& box) { return box.extent[0] * box.extent[1] * box.extent[2]; };
    if (command.over) {
        int64_t left = count(command) - held.done;
        double fit = slice_size(rate);
        part = slice_of(command, held.done, left <= 1.25 * fit ? left : int64_t(fit));
        units = count(*part);
    }
    units = std::max(units, dispatcher.narrowest); // fewer take just as long
    if (!parcel.parts.empty() && parcel.estimate + rate * units > dispatcher.slice) return false;

    parcel.guessed |= speed.meet(arguments);
    parcel.may_stall |= command.has_epilogue();
    parcel.estimate += rate * units;
    parcel.parts.push_back({key, units, rate * units});
    if (part && (held.done += count(*part)) < count(command)) {
        part->closing = held.command.opening = 0;
        backlog.push(lock, *part);
    } else {
        if (part) held.command = std::move(*part);
        backlog.pass(lock);
    }
    return true;
}

void Member::note_hold(Clock::time_point from, Clock::time_point to) {
    auto read = [](Clock::time_point point) { return Seconds(point.time_since_epoch()).count(); };
    if (!holds.empty() && holds.back()[1] == read(from))
        holds.back()[1] = read(to);
    else if (holds.size() < most_holds)
        holds.push_back({read(from), read(to)});
}

void Member::after_fork() {
    parcels.clear();
    dispatcher.running = false;
    if (leaving || backlog.stream.queue->lost) remove();
}

void bind_member(nb::module_& m) {
    nb::class_<Member>(m, "Member")
        .def("__init__", join, nb::keep_alive<1, 2>())
        .def("leave", leave)
        .def("stand",
             [](Member& self, int64_t rank, double weight) {
                 Lock lock(board->mutex);
                 self.own = {rank, weight};
                 board->wake_all();
             })
        .def("take_holds",
             [](Member& self) {
                 Lock lock(board->mutex);
                 return std::exchange(self.holds, {});
             })
        .def("figures", [](Member& self) {
            Lock lock(board->mutex);
            self.dispatcher.account();
            Word queued = self.backlog.stream.submitted - self.backlog.sent;
            return std::tuple(self.backlog.member ? queued : 0, self.waiting_seconds,
                              self.device_seconds);
        });
}
