// Which scheduled stream has the device next, and the thread that keeps asking that.
#include "scheduler/dispatcher.h"
#include "stream/stream.h"

namespace {

using Lock = Board::Lock;

constexpr size_t parcel_commands = 8;
constexpr double longest_streak = 4; // the device is idle for a moment between two equals
constexpr double longest_nap = 0.005;

} // namespace

void Dispatcher::account() {
    auto members = members_of(this);
    auto before = std::exchange(accounted, Clock::now());
    double seconds = Seconds(accounted - before).count();
    double each =
        seconds / std::max<double>(std::ranges::count_if(members, &Member::is_running), 1);
    for (Member* member : members) {
        if (member->is_running()) {
            member->parcels.front().used += each;
            member->device_seconds += each;
            if (member->standing.weight) member->debt += each / member->standing.weight;
        } else if (!member->backlog.items.empty() && !member->backlog.stepping) {
            member->waiting_seconds += seconds;
            if (tracing) member->note_hold(before, accounted);
        }
    }
}

// A stream stands as high as any that waits for it, through whatever streams and devices.
// Its debt is counted by the weight that it has now, or a new weight would long have no effect.
void Dispatcher::inherit() {
    for (Member* member : members_of(this))
        member->debt *= std::exchange(member->standing, member->own).weight;
    for (Member* waiter : everyone)
        for (Backlog* needed = &waiter->backlog; (needed = needed->blocker());)
            if (Member* member = needed->member; member && &member->dispatcher == this) {
                Standing& standing = member->standing;
                standing.rank = std::max(standing.rank, waiter->own.rank);
                if (standing.weight)
                    standing.weight = std::max(standing.weight, waiter->own.weight);
            }
    for (Member* member : members_of(this))
        member->debt = member->standing.weight ? member->debt / member->standing.weight : 0;
}

// The member whose work goes next, if the device is ready for that.
Member* Dispatcher::pick(bool& contested) {
    auto claim = [&](const Member* member) {
        bool goes_on = member->standing.weight && member->turn == turns && streak < longest_streak;
        return std::tuple(member->standing.rank, goes_on, -member->debt, turns - member->turn);
    };
    Member* best = nullptr;
    for (Member* member : members_of(this)) {
        if (!member->is_ready() || (best && member->standing.rank < best->standing.rank)) continue;
        contested = best && member->standing.rank == best->standing.rank;
        if (!best || claim(member) > claim(best)) best = member;
    }
    if (!best || !best->has_work() || best->parcels.size() == best->events.size()) return nullptr;
    for (Member* member : members_of(this))
        if (member != best && member->keeps_out(best->standing.rank)) return nullptr;
    double ahead = 0;
    for (const Parcel& parcel : best->parcels)
        ahead += std::max(parcel.estimate - parcel.used, 0.0);
    return ahead > lead ? nullptr : best;
}

bool Dispatcher::send(Lock& lock) {
    bool contested = false;
    Member* member = pick(contested);
    if (!member) return false;
    // A stream that has no work saves up no time.
    auto is_equal = [&](Member* other) { return other->standing.rank == member->standing.rank; };
    double least = member->debt;
    for (Member* other : members_of(this))
        if (is_equal(other) && other->is_ready()) least = std::min(least, other->debt);
    for (Member* other : members_of(this))
        if (is_equal(other)) other->debt = std::max(other->debt - least, 0.0);
    if (member->turn != turns) streak = 0;
    member->turn = ++turns;

    Parcel& parcel = member->open();
    size_t most = contested ? 1 : parcel_commands;
    while (parcel.parts.size() < most && member->has_work())
        if (!member->add_command(lock, parcel)) break;
    member->close(lock);
    streak += std::max(parcel.estimate / slice, 1.0);
    return true;
}

// Spins while there was news lately, and then naps for a small part of the time since.
void Dispatcher::run() {
    Lock lock(board->mutex);
    if (std::exchange(running, true)) return;
    auto is_busy = [](Member* member) { return !member->parcels.empty() || member->is_calling(); };
    auto is_done = [&](Member* m) { return &m->dispatcher == this && m->is_finished(); };
    for (auto since = Clock::now(); !members_of(this).empty();) {
        Word seen = board->changes;
        bool progress = false;
        for (Member* member : members_of(this)) progress |= member->collect(lock);
        for (Member* member : members_of(this)) progress |= member->pass_free(lock);
        account();
        inherit();
        progress |= send(lock);
        if (auto done = std::ranges::find_if(everyone, is_done); done != everyone.end()) {
            (*done)->remove();
            progress = true;
        }

        double quiet = Seconds(accounted - since).count();
        if (progress || seen != board->changes) {
            since = Clock::now();
        } else if (quiet < spin) {
            lock.unlock();
            std::this_thread::yield();
            lock.lock();
        } else if (std::ranges::any_of(members_of(this), is_busy)) {
            board->news.wait_for(lock,
                                 Seconds(std::min(std::max(quiet / 64, lead / 4), longest_nap)));
        } else {
            board->news.wait(lock);
        }
    }
    running = false;
}

void bind_dispatcher(nb::module_& m) {
    nb::class_<Dispatcher>(m, "Dispatcher")
        .def(nb::init<double, double, double, double, double, double, double>(), "slice"_a,
             "lead"_a, "spin"_a, "grace"_a, "patience"_a, "width"_a, "narrowest"_a)
        .def_prop_ro("needs_thread",
                     [](Dispatcher& self) {
                         Lock lock(board->mutex);
                         return !members_of(&self).empty() && !self.running;
                     })
        .def("run", [](Dispatcher& self) { without_gil([&] { return self.run(), 0; }); });
}
