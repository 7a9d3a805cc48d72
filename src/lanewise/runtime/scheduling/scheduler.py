"""`Scheduler`: streams whose commands wait on the host, so that urgent ones can overtake."""

from __future__ import annotations

import weakref
from numbers import Integral
from typing import Any, NamedTuple

from lanewise import _native
from lanewise.errors import Error, error_of
from lanewise.runtime.base import checks
from lanewise.runtime.base.finalisers import Finaliser, Uncopyable
from lanewise.runtime.contexts.context import devctx_of
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.handles.stream import Stream
from lanewise.runtime.scheduling.dispatching import Dispatcher
from lanewise.runtime.scheduling.policies import Policy

MAX_RANK = 2**62
WEIGHTS = 1e-100, 1e100
"""Ranks and weights are brought within these, where the dispatcher's arithmetic is safe."""


class StreamStats(NamedTuple):
    queued: int
    """The commands that the device hasn't been given yet."""
    waiting_seconds: float
    """The time so far in which it had such commands, and none was running."""
    device_seconds: float
    """The time so far in which its commands were on the device."""


class ScheduledStream(Stream):
    """A stream from `Scheduler.stream()`."""

    _scheduler: Scheduler
    _share: float
    _scheduled: _native.ScheduledStream
    _leaving: Finaliser

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise error_of(Error, TypeError, "a ScheduledStream comes from Scheduler.stream()")

    @property
    def scheduler(self) -> Scheduler:
        """The scheduler that made it."""
        return self._scheduler

    @property
    def share(self) -> float:
        """Its part of the device's time, beside the shares of the others."""
        return self._share

    @property
    def suspended(self) -> bool:
        """Whether `suspend()` is holding its commands."""
        return self._impl.suspended

    def suspend(self) -> None:
        """Give the device no more of its commands. What the device already has goes on."""
        self._devctx.context.require_open()
        self._impl.suspended = True

    def resume(self) -> None:
        """Let its commands go again."""
        self._impl.suspended = False

    def stats(self) -> StreamStats:
        """Its `queued` commands, and its `waiting_seconds` and `device_seconds` so far."""
        return StreamStats(*self._scheduled.stats())


class Scheduler(Uncopyable):
    """Divides one device among its streams, as `policy` says. Other streams are left alone."""

    def __init__(self, policy: Policy, device: Device | str | None = None) -> None:
        if isinstance(policy, type) or not callable(getattr(policy, "assign", None)):
            message = f"a scheduler takes a policy, such as lw.policies.Priority(), not {policy!r}"
            raise error_of(Error, TypeError, message)
        self._policy, self._devctx = policy, devctx_of(device)
        self._devctx.require_open()
        self._keep_alive = self._devctx.keep_alive()
        self._dispatcher = Dispatcher(self._devctx)
        self._streams: list[weakref.ref[ScheduledStream]] = []
        self._changing = _native.Lock()

    def __repr__(self) -> str:
        return f"<lanewise.Scheduler on {self.device}, by {self._policy!r}>"

    @property
    def device(self) -> Device:
        """The device that it divides."""
        return self._devctx.device

    @property
    def policy(self) -> Policy:
        """What it was made with."""
        return self._policy

    @property
    def streams(self) -> list[ScheduledStream]:
        """The streams that haven't been dropped, the oldest first."""
        return [stream for reference in self._streams if (stream := reference()) is not None]

    def stream(
        self, priority: int = 0, share: float = 1.0, name: str | None = None
    ) -> ScheduledStream:
        """A new stream. A higher `priority` is more urgent, and a larger `share` gets more time."""
        stream = object.__new__(ScheduledStream)
        stream._scheduler, stream._share = self, checks.positive(share, "a stream's share")
        stream._open(self._devctx, priority, name)
        with self._changing:
            stream._scheduled = stream._impl.schedule(self._dispatcher, self._dispatcher.window)
            stream._leaving = Finaliser(stream._scheduled.leave, 0)
            self._dispatcher.start()
            streams = [*self.streams, stream]
            self._apply(streams)
            self._streams = [weakref.ref(each) for each in streams]
        return stream

    def update(
        self, stream: ScheduledStream, priority: int | None = None, share: float | None = None
    ) -> None:
        """Change the priority or the share of one of its streams, for its queued work too."""
        if not isinstance(stream, Stream):
            raise error_of(Error, TypeError, f"update takes a stream, not {stream!r}")
        if not isinstance(stream, ScheduledStream) or stream._scheduler is not self:
            raise error_of(Error, ValueError, f"{stream!r} is no stream of {self!r}")
        with self._changing:
            before = stream._priority, stream._share
            stream._priority, stream._share = (
                before[0] if priority is None else checks.priority(priority),
                before[1] if share is None else checks.positive(share, "a stream's share"),
            )
            try:
                self._apply(self.streams)
            except BaseException:
                stream._priority, stream._share = before
                raise

    def _apply(self, streams: list[ScheduledStream]) -> None:
        """Change no stream's rank or weight unless the policy's whole answer is valid."""
        answer = _native.interruptible(self._policy.assign, tuple(streams))
        try:
            pairs = [(rank, weight) for _, (rank, weight) in zip(streams, answer, strict=True)]
        except (TypeError, ValueError) as error:
            message = (
                f"{self._policy!r} must give a (rank, weight) for each of {len(streams)} streams, "
                f"but gave {answer!r}"
            )
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise error_of(Error, kind, message) from error
        checked = [self._check(*pair) for pair in pairs]
        weighted = {rank for rank, weight in checked if weight}
        if any(rank in weighted for rank, weight in checked if not weight):
            message = f"{self._policy!r} must give weights to all of a rank's streams or to none"
            raise error_of(Error, ValueError, f"{message}, but gave {pairs}")
        for stream, pair in zip(streams, checked, strict=True):
            stream._scheduled.set_priority(*pair)

    def _check(self, rank: Any, weight: Any) -> tuple[int, float]:
        if not isinstance(rank, Integral):
            message = f"a rank from {self._policy!r} is an int, not {rank!r}"
            raise error_of(Error, TypeError, message)
        rank = max(-MAX_RANK, min(int(rank), MAX_RANK))
        if weight is None:
            return rank, 0.0
        weight = checks.positive(weight, f"a weight from {self._policy!r}")
        return rank, max(WEIGHTS[0], min(weight, WEIGHTS[1]))
