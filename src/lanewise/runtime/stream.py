"""A stream: the one way in to a device.

`submit`, in C++, gives each launch, copy and fill the stream's next number, and notes the bytes
that it reads and writes. What is rare comes back here: waiting for another stream, a full queue,
and a kernel's failure.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from lanewise import _native
from lanewise._native import SLOTS, Command, Kind
from lanewise.drivers.protocol import Event
from lanewise.runtime import process
from lanewise.runtime.states import States

if TYPE_CHECKING:
    from lanewise.runtime.device import Device


class Explainer(Protocol):
    """The owner of a launch."""

    def explain(self, report: Sequence[int], count: int) -> BaseException: ...


class Failure(NamedTuple):
    owner: Explainer
    report: list[int]
    work_items: int
    later_launches: int


class Stream(_native.Stream):
    """Runs work on one device, in order."""

    def __init__(self, device: Device) -> None:
        queue = device._driver.create_queue()
        self._states = States(device, queue)
        self._checkpoint = device._driver.create_event(timing=False)
        self._checkpoint_number = 0
        super().__init__(device, queue, self._states.address, self._states.report_address)
        process.streams.append(self)

    def __repr__(self) -> str:
        return f"<lanewise stream on {self.device}>"

    @property
    def done(self) -> bool:
        """Whether all the work so far has finished. This doesn't wait, nor raise a failure."""
        # It takes no lock, as the lock's holder may be waiting for the device.
        return not self._aside and self._queue.wait(seconds=0)

    def synchronize(self) -> None:
        """Wait for all the work so far, and raise a kernel's failure if there was one."""
        self._drain()
        if self._has_failure:
            self._raise_failure()

    def _drain(self) -> None:
        """Wait for all the work so far, but leave a failure for whoever it concerns."""
        try:
            if self._finish():
                return
            with self.device._events.borrow() as event:
                number = self._record(event)
                self._queue.wait(event.handle)
        except process.INTERRUPTS:
            process.abandon_work()
            raise
        self._retire(number)

    def _wait(self, event: int = 0) -> None:
        """Wait for the queue to reach an event, or else its end."""
        try:
            self._queue.wait(event)
        except process.INTERRUPTS:
            process.abandon_work()
            raise

    def _record(self, event: Event) -> int:
        """Queue `event`, and give the number of the last command before it."""
        number = self._mark(Command(Kind.RECORD, [event.handle]))
        self._release()
        return number

    def _follow(self, other: Stream) -> None:
        """Make later work wait, on the device, for all that `other` has been given so far."""
        with self.device._events.borrow() as event:
            number = other._record(event)
            self._mark(Command(Kind.WAIT, [event.handle]))
            self._release()  # before the event is reused
        self._set_followed(other, number)

    def _hold(self) -> None:
        """The one way aside: keep commands from the driver until something depends on them."""

        def hold() -> None:
            self._aside = self._aside or []

        self._locked(hold)

    def _release(self) -> None:
        """Send the commands that were held, and those that follow, to the driver."""

        def release() -> None:
            try:
                for command in self._aside or ():
                    self._queue.enqueue(command)
            finally:
                self._aside = None  # only now, or `done` could find them in neither place

        if self._aside is not None:
            self._locked(release)

    def _make_room(self) -> None:
        """Wait for the older half of the ring of states, while the device works on the newer."""

        def advance() -> None:
            if self._submitted < self._limit:
                return
            if self._checkpoint_number > self._completed:
                self._wait(self._checkpoint.handle)
                self._retire(self._checkpoint_number)
            self._checkpoint_number = self._record(self._checkpoint)
            self._limit = min(self._completed + SLOTS, self._submitted + SLOTS // 2)

        self._locked(advance)
        self._raise_failure()

    def _raise_failure(self, up_to: int | None = None) -> None:
        """Raise the first failure, if there is one no later than the command `up_to`."""
        if not self._has_failure:
            return
        failure = self._locked(lambda: self._take_failure(up_to))
        if failure is None:
            return
        error = failure.owner.explain(failure.report, failure.work_items)
        if failure.later_launches:
            error.add_note(f"{failure.later_launches} of the launches after it failed too.")
        raise error

    def _take_failure(self, up_to: int | None) -> Failure | None:
        slot = self._states.failed_slot()
        if slot is None:
            return None  # another thread was quicker
        if up_to is not None and self._submitted - (self._submitted - slot) % SLOTS > up_to:
            return None
        self._release()
        self._wait()
        owner = self._owner(slot)
        report, counts = self._states.collect()
        self._retire(self._submitted)
        return Failure(owner, report, counts.pop(slot, 1), len(counts))
