"""Turns a stream's reports into failures, and raises those in the waits of whoever caused them."""

from __future__ import annotations

from abc import abstractmethod
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import islice
from operator import or_
from typing import Any, NamedTuple

from lanewise import _native
from lanewise._contract import REFUSED, SLOT_WORDS, SLOTS, STOPPED
from lanewise._native import Kind, View
from lanewise.errors import CancelledError, Error
from lanewise.runtime.base import callers
from lanewise.runtime.base.callers import Caller
from lanewise.runtime.base.finalisers import WeakSet
from lanewise.runtime.base.process import bookkeeping
from lanewise.runtime.streams import taints
from lanewise.runtime.streams.failures import CANCELLED, Cause, Failure, next_error, unseen
from lanewise.runtime.streams.launch_states import Report, Ring, States, Table
from lanewise.runtime.streams.owner import StreamOwner
from lanewise.runtime.streams.taints import Access, Step

OWN, CANCEL = -1, -2

open_streams: dict[Any, None] = {}
"""Every `StreamImpl`, the oldest first."""


class Pending(NamedTuple):
    """A command that isn't known to have finished. `native/stream/stream.h` has the fields."""

    tick: int
    number: int
    slot: int
    kind: Kind
    caller: Caller
    owner: Any
    keep: object
    accesses: list[Any]

    @property
    def used(self) -> list[Access]:
        return list(map(Access._make, self.accesses))


class Due(NamedTuple):
    """A failure that a caller's wait for a command is to raise. With no caller, anybody's is."""

    number: int
    caller: Caller | None
    failure: Failure
    keep: object = None
    """The command's external memory, whose taints last only as long as that does."""

    def is_for(self, caller: Caller) -> bool:
        if self.failure.is_known_to(caller):
            return False
        if self.caller is caller:
            return self.failure.is_new_to(caller)
        return not self.failure.was_raised and (not self.caller or self.caller.is_related(caller))

    def is_open(self, caller: Caller) -> bool:
        """Whether it is worth keeping. Only `caller`, who asks, may still get an ended task's."""
        failure, own = self.failure, self.caller
        if own is None:
            return not failure.was_raised
        if own.has_ended:
            return own.thread is caller and not failure.was_raised
        return failure.is_new_to(own) and not failure.is_known_to(own)


@dataclass
class Cancel:
    """Work is cancelled from the first command that stops early, and what ended before is whole."""

    up_to: int
    reason: str
    informed: WeakSet[Caller]
    failed: set[tuple[States, int]]
    """The reports that were filled before. A later one may be a result of the cancel."""
    has_begun: bool = False


class ReportingStream(_native.Stream):
    """The layer of `StreamImpl` that keeps its failures."""

    def __init__(self, devctx: StreamOwner, handle: int) -> None:
        self.device, self.driver, self.handle = devctx.device, devctx.driver, handle
        queue, self._lock, self._ring = devctx.driver.queue(handle), _native.Lock(), Ring(devctx)
        super().__init__(devctx, queue, self._lock, self._ring.addresses)
        self._captured: list[tuple[Table, object]] = []
        """What other libraries' graphs use. Nobody tells us when those run, or are gone."""
        self._due: list[Due] = []
        self._cancels: deque[Cancel] = deque()
        self._collected = 0
        """The last command whose report has been looked at."""
        self._ring_slots: dict[int, int] = {}
        """For each dirty place in the ring, its slot as counted through the laps."""

    @abstractmethod
    def poll(self) -> None:
        """Bring `finished` up to date, and drop what finished work was keeping alive."""

    def pending(self) -> list[Pending]:
        return list(map(Pending._make, self._pending()))

    def add_error(self, number: int, error: BaseException, caller: Caller | None = None) -> None:
        """Have a wait for a command raise an error."""
        with bookkeeping:
            self._due.append(Due(number, caller, Failure(Cause(self.device, lambda: error))))
            self.has_failure = True

    def raise_failure(self, up_to: int | None = None, since: int = 0) -> None:
        """Raise the caller's first failure among some commands that have finished."""
        if self.has_failure:
            raise_due([(self, self.submitted if up_to is None else up_to)], since)

    def review(self, is_dropped: bool = False) -> None:
        """Find the failures that no command reports, and forget those that nobody will wait for.

        A stream that `is_dropped` keeps only those that nobody has seen.
        """
        self._find_unnumbered()
        with bookkeeping:
            if is_dropped:
                self._due = [each for each in self._due if each.failure.cause in unseen]
            self._forget_closed()

    def _forget_closed(self) -> None:
        caller = callers.current()
        due = [each for each in self._due if each.is_open(caller)]
        # One exception stands for all of a caller's cancels, so its first and its last will do.
        cancels = [each for each in due if each.failure.is_cancel]
        first, last = (
            {each.caller: id(each) for each in order} for order in (cancels[::-1], cancels)
        )
        kept = {*first.values(), *last.values()}
        self._due = [each for each in due if not each.failure.is_cancel or id(each) in kept]
        self.has_failure = bool(self._due or self._captured)
        if self._backlog.has_error:  # afterwards, as the backlog's thread sets both
            self.has_failure = True

    def _find_unnumbered(self) -> None:
        if status := self._backlog.take_error():
            self.add_error(0, self._refusal(status))
        with bookkeeping:
            for table, _ in () if self.lost else self._captured:
                for place, report in table.take_all().items():
                    failure = self._failure(table, report, table.owners[place], ())
                    self._due.append(Due(0, None, failure))

    def _refusal(self, status: int) -> BaseException:
        try:
            self._queue.check(status)
        except Error as error:
            return error.with_traceback(None)
        raise AssertionError(status)

    def _failure(
        self, states: States, report: Report, owner: Any, used: Sequence[Access]
    ) -> Failure:
        words = report.words
        if words[0] == REFUSED:
            status = (words[1] ^ 2**63) - 2**63
            return Failure(Cause(self.device, partial(self._refusal, status)))

        def explain() -> BaseException:
            if report.count is None:
                with suppress(Error):  # the device may have been lost since
                    states.settle()
            error: BaseException = owner.explain(words, report.count or 1)
            return error

        site, values = owner.identify(words)
        return Failure(Cause(self.device, explain, site, values, _outputs(used), owner))

    def _filled_reports(self, pending: Sequence[Pending]) -> set[tuple[States, int]]:
        places: set[tuple[States, int]] = {(self._ring, each.slot % SLOTS) for each in pending}
        for table in {each.owner for each in pending if isinstance(each.owner, Table)}:
            places.update((table, place) for place in range(len(table.owners)))
        return {(states, place) for states, place in places if states.outcome(place) > REFUSED}

    def _settle_ring(self) -> None:
        self._ring.settle()
        with bookkeeping:
            self._ring_slots = {place: self._ring_slots[place] for place in self._ring.dirty}
            self._dirty_slot = min(self._ring_slots.values(), default=2**64 - 1)

    # The slow paths that C++ calls.

    def _meet_failures(self, owner: Any, reads: list[View], writes: list[View]) -> object:
        return taints.meet(owner, reads, writes)

    def _collect(self, up_to: int) -> None:
        """The commands up to a number have ended, and some may have failed or stopped early."""
        with bookkeeping:
            _native.next_failure_epoch()
            try:
                pending = self.pending()
                ended = [each for each in pending if self._collected < each.number <= up_to]
                found = {each.tick: own for each in ended if (own := self._failures_of(each))}
                self._collected = max(self._collected, up_to)
                if found:
                    _spread(found)
                while self._cancels and self._cancels[0].up_to <= up_to:
                    self._cancels.popleft()
            finally:
                _native.next_failure_epoch()

    def _failures_of(self, command: Pending) -> dict[int, Failure]:
        """A command's own failures: those in a graph by their places, `OWN` and `CANCEL`."""
        table = command.owner if isinstance(command.owner, Table) else None
        words = getattr(command.owner, "report_words", SLOT_WORDS)
        reports: list[tuple[States, int, Report]] = []
        if report := self._ring.take(place := command.slot % SLOTS, max(words, SLOT_WORDS)):
            self._ring_slots[place] = command.slot
            self._dirty_slot = min(self._dirty_slot, command.slot)
            reports.append((self._ring, place, report))
        if table:
            reports += [(table, *each) for each in table.take_all().items()]
        cancel = next((each for each in self._cancels if each.up_to >= command.number), None)
        found: dict[int, Failure] = {}
        is_stopped = bool(cancel and cancel.has_begun)
        for states, place, report in reports:
            if report.words[0] == STOPPED or (cancel and (states, place) not in cancel.failed):
                is_stopped = True  # with no `cancel`, a graph that was queued just as one came
            elif table and states is table:
                found[place] = self._failure_in_graph(table, place, report, command.number)
            else:
                found[OWN] = self._failure(states, report, command.owner, command.used)
        for place, (report, cause) in list(table.suspects.items()) if table else ():
            assert table
            if command.number > report.last_suspect:
                del table.suspects[place]
            elif place not in found:
                found[place] = Failure(
                    replace(cause, explain=cause.exception, owner=None, note=None, model=None)
                )
        if is_stopped:
            cancel = cancel or Cancel(0, "stream.cancel()", WeakSet(), set())
            cancel.has_begun, explain = True, partial(cancelled, self.device, cancel.reason)
            cause = Cause(self.device, explain, CANCELLED, outputs=_outputs(command.used))
            found[CANCEL] = Failure(cause, cancel.informed)
        return found

    def _failure_in_graph(self, table: Table, place: int, report: Report, number: int) -> Failure:
        """A graph's replays share their reports, so each that may have run counts as failed."""
        failure = self._failure(table, report, table.owners[place], _accesses(table, place))
        table.suspects[place], self._watched = (report, failure.cause), self.submitted
        table.last_begun = partial(getattr, self._backlog, "last_begun")
        begun = range(number + 1, self._backlog.last_begun + 1)
        if any(each.owner is table and each.number in begun for each in self.pending()):
            failure.cause.note = (
                "Several launches of this graph were pending, and it isn't known which of them "
                "failed. To tell them apart, wait for each before the next."
            )
        return failure


def _outputs(accesses: Sequence[Access]) -> Hashable:
    return tuple((id(x.block), x.serial, x.begin, x.end) for x in accesses if x.write)


def cancelled(device: object, reason: str) -> CancelledError:
    return CancelledError(f"the work on {device} was cancelled by {reason}, before it had finished")


def raise_due(ends: Sequence[tuple[ReportingStream, int]], since: int = 0) -> None:
    """The caller has waited for each stream up to a number. Raise its first failure there."""
    caller = callers.current()
    for stream, _ in ends:
        stream._find_unnumbered()
    due = {
        each.failure
        for stream, up_to in ends
        for each in stream._due
        if since <= each.number <= up_to and each.is_for(caller)
    }
    made, told = next_error(due, is_wait=True) if due else (None, set())
    with bookkeeping:
        for stream, _ in ends:
            stream._due = [
                d for d in stream._due if d.caller is not caller or d.failure not in told
            ]
            stream._forget_closed()
    if made:
        try:
            raise made
        finally:
            del made  # or it would be in a cycle with its traceback


def _spread(found: dict[int, dict[int, Failure]]) -> None:
    """Pass new failures on to the pending commands. `found` has them by their commands' ticks."""
    failures, first = [each for own in found.values() for each in own.values()], min(found)
    busy = [stream for stream in list(open_streams) if stream.finished < stream.submitted]
    stream_of = {each.tick: (stream, each) for stream in busy for each in stream.pending()}
    commands = [stream_of[tick] for tick in sorted(stream_of) if tick >= first]
    steps = {each.tick: list(_steps(each, found.get(each.tick, {}))) for _, each in commands}
    reached = iter(taints.spread([step for each in steps.values() for step in each], failures))

    # A failure is due at the first command of each caller that it reaches. It is also due at the
    # caller's last, which may be a launch on NumPy arrays that waits for its own outcome alone.
    last_command = {(stream, each.caller): each for stream, each in commands}
    already_due = dict.fromkeys(last_command, 0)
    for stream, command in commands:
        key, bits = (
            (stream, command.caller),
            reduce(or_, islice(reached, len(steps[command.tick])), 0),
        )
        due = bits if command is last_command[key] else bits & ~already_due[key]
        already_due[key] |= bits
        for failure in taints.members_of(due, failures):
            stream._due.append(Due(command.number, command.caller, failure, command.keep))
    for stream in busy:
        stream._forget_closed()


def _steps(command: Pending, own: dict[int, Failure]) -> Iterator[Step]:
    whole = [own[key] for key in (OWN, CANCEL) if key in own]
    if not isinstance(table := command.owner, Table):
        yield Step(command.used, taints.is_copy(command.owner) and not whole, whole)
        return
    for place, owner in enumerate(table.owners):
        failures = [*whole, own[place]] if place in own else whole
        yield Step(_accesses(table, place), taints.is_copy(owner) and not failures, failures)


def _accesses(table: Table, place: int) -> list[Access]:
    _, reads, writes, _, _ = table.submissions[place]
    return [
        taints.access_of(view, write)
        for write, views in ((False, reads), (True, writes))
        for view in views
    ]
