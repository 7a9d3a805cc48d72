"""Graphs: commands that are recorded once, and queued again and again as one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from operator import is_
from typing import Any, NamedTuple, TypeAlias

from lanewise._native import Command, Guards, Kind, View
from lanewise.errors import Error, error_of
from lanewise.runtime.base import process, scope
from lanewise.runtime.base.finalisers import Finaliser, Uncopyable
from lanewise.runtime.base.scope import Submission
from lanewise.runtime.contexts.context import devctx_of
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.contexts.device_context import DeviceContext
from lanewise.runtime.handles import borrowed_memory
from lanewise.runtime.handles.stream import Stream
from lanewise.runtime.streams import notebooks
from lanewise.runtime.streams.launch_states import Table
from lanewise.runtime.streams.stream_impl import StreamImpl

Relaunch: TypeAlias = Callable[[StreamImpl, tuple[Any, ...]], None]
"""Submits a kernel's launch with some leaves, compiled for the globals' present values."""


class Step(NamedTuple):
    """A recorded command."""

    submission: Submission
    launch: tuple[Relaunch, tuple[Any, ...]] | None = None
    """For a Python kernel, how to record it again. Its plan is the submission's owner."""

    @property
    def plan(self) -> Any:
        return self.submission.owner

    def is_stale(self) -> bool:
        return self.launch is not None and not self.plan.is_current()

    def renewed(self, devctx: DeviceContext) -> Step:
        assert self.launch
        (step,) = _record_launch(devctx.current_stream(), *self.launch)
        return step


class Recording(scope.Interceptor):
    """The interceptor inside `with lw.capture():`."""

    def __init__(self, devctx: DeviceContext | None) -> None:
        super().__init__("inside lw.capture()")
        self.devctx = devctx
        self.steps: list[Step] = []
        self.has_ended = False

    def take(self, stream: StreamImpl, submission: Submission) -> None:
        self.add(stream, Step(submission))

    def take_launch(self, relaunch: Relaunch, stream: StreamImpl, leaves: tuple[Any, ...]) -> None:
        for step in _record_launch(stream, relaunch, leaves):
            self.add(stream, step)

    def add(self, stream: StreamImpl, step: Step) -> None:
        if self.has_ended:
            message = "this task was made inside lw.capture(), which has ended: make it outside"
            raise error_of(Error, RuntimeError, message)
        if step.submission.keep is not None:
            scope.forbid("a NumPy array")
        self.devctx = self.devctx or stream.devctx
        if stream.devctx is not self.devctx:
            message = (
                f"a graph has one device and one context. This one is on {self.devctx}, and can't "
                f"take work {stream.devctx.unlike(self.devctx)}"
            )
            raise error_of(Error, ValueError, message)
        self.steps.append(step)


class Replay:
    """A graph as one stream runs it, since a launch names its stream's cancel words."""

    def __init__(self, stream: StreamImpl, submissions: list[Submission], whole: bool) -> None:
        self.submissions = submissions
        self.table = table = Table(stream.devctx, submissions)
        table.submissions, self.number = submissions, stream.cancelled + 1
        """The stream's next cancel reaches this number, and stops the replay for good."""
        parts = (
            stream.with_state(s.command, table, k, self.number) for k, s in enumerate(submissions)
        )
        self.command = Command.sequence(list(parts))
        # The service thread would not hear of the launches in a native graph.
        self.has_epilogue = any(each.command.has_epilogue for each in submissions)
        self.prints = any(getattr(each.owner, "prints", False) for each in submissions)
        if whole and not self.has_epilogue and (native := stream.driver.create_graph(self.command)):
            self.command = Command(Kind.GRAPH, [native.handle])
            stream.devctx.graphs.add(native.destroy)
            destroy = partial(_destroy, stream.devctx, native.destroy)
            self._finaliser = Finaliser(process.pending_releases.append, destroy)
        self.command = self.command.with_part_reports(table.reports_address, len(table.reports))


class Version:
    """A graph's commands, for one state of the globals that its kernels read."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        self.submissions = [step.submission for step in steps]
        self.plans: list[Guards] = list({step.plan: None for step in steps if step.launch})
        self.writes = _distinct(view for each in self.submissions for view in each.writes)
        self.reads = _distinct(view for each in self.submissions for view in each.reads)
        self.external = list(filter(borrowed_memory.owner_stream, (*self.reads, *self.writes)))
        """The views whose owning libraries' streams each launch must be ordered against."""
        self.replays: dict[tuple[StreamImpl, bool], Replay] = {}
        """By the stream, and by whether it may be one graph of the driver's."""


class Graph(Uncopyable):
    """The work that `with lw.capture()` recorded. It keeps its arrays alive."""

    _devctx: DeviceContext | None
    _state: str | None
    """Why it can't be launched."""
    _version: Version

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise error_of(Error, TypeError, "a Graph comes from `with lw.capture() as graph:`")

    def __repr__(self) -> str:
        return f"<lanewise.Graph of {len(self._version.steps)} commands>"

    def launch(self, stream: Stream | None = None) -> None:
        """Queue the work, on the current stream of its device if none is named.

        A kernel whose globals have changed is compiled again first.
        """
        if self._state is not None:
            raise error_of(Error, RuntimeError, f"the graph can't be launched: {self._state}")
        if stream is not None and not isinstance(stream, Stream):
            raise error_of(Error, TypeError, f"a graph's stream is a Stream, not {stream!r}")
        devctx, version = self._devctx, self._version
        if devctx is None or not version.steps:
            return
        devctx.require_open()
        if (named := stream._impl if stream else None) and named.devctx is not devctx:
            message = f"the graph is on {devctx}, but the stream is {named.devctx.unlike(devctx)}"
            raise error_of(Error, ValueError, message)
        for plan in version.plans:
            if not plan.hold():
                version = self._renew(version, devctx)
                break
        if not version.external:
            return self._submit(version, named or devctx.current_stream())
        owners = borrowed_memory.owner_streams(devctx, version.external)
        with borrowed_memory.in_order(devctx, named, owners) as impl:
            self._submit(version, impl)

    def _renew(self, old: Version, devctx: DeviceContext) -> Version:
        """Compile again the kernels whose globals have changed. After an error, `old` stays."""
        if not recording():
            scope.forbid("queueing work")
        steps = [step.renewed(devctx) if step.is_stale() else step for step in old.steps]
        self._version = new = old if all(map(is_, steps, old.steps)) else Version(steps)
        return new

    def _submit(self, version: Version, stream: StreamImpl) -> None:
        if scope.get().interceptor or stream.is_capturing():
            outer = recording()
            for step in version.steps:  # they become part of the graph that is being captured
                if outer:
                    outer.add(stream, step)
                else:
                    stream.submit(*step.submission)
            return
        whole = not (stream.scheduled and stream.scheduled.is_active)  # a scheduler needs the parts
        replay = version.replays.get((stream, whole))
        if replay is None or replay.number <= stream.cancelled:
            for key in [key for key in list(version.replays) if key[0].devctx is None]:
                version.replays.pop(key, None)  # its stream was dropped
            replay = version.replays[stream, whole] = Replay(stream, version.submissions, whole)
        elif replay.table.dirty:
            replay.table.settle()
        if replay.has_epilogue:  # it may wait for the host, which may wait for earlier work
            stream.point_after(stream.submitted)
            if replay.prints:
                notebooks.expect_lines(stream)
        stream.submit(replay.command, version.reads, version.writes, replay, replay.table)


@contextmanager
def capture(device: Device | str | None = None) -> Iterator[Graph]:
    """Record this block's launches, copies and fills in a graph, and run none of them.

    They must be on one device, which is that of the first unless `device` is given.
    """
    scope.forbid("lw.capture()")
    graph = object.__new__(Graph)
    taken = Recording(None if device is None else devctx_of(device))
    graph._state, graph._version = "its capture hasn't ended", Version([])
    try:
        scope.enter(interceptor=taken)
        yield graph
    finally:
        graph._state = "its capture ended with an error"  # unless it gets to the end below
        # If the block was never left, the collector comes here, on any thread.
        while scope.get().interceptor is taken:
            scope.leave()
        taken.has_ended = True
    devctx = graph._devctx = taken.devctx
    graph._version = Version(
        [_at_end_of_capture(step, devctx) for step in taken.steps] if devctx else []
    )
    graph._state = None


def recording() -> Recording | None:
    """The capture that this thread or task is in."""
    interceptor = scope.get().interceptor
    return interceptor if isinstance(interceptor, Recording) else None


def _record_launch(stream: StreamImpl, relaunch: Relaunch, leaves: tuple[Any, ...]) -> list[Step]:
    """The launch's one step, or none for a launch of size 0."""
    own = Recording(stream.devctx)

    def record() -> None:
        scope.change(interceptor=own)
        relaunch(stream, leaves)

    copy_context().run(record)  # which restores the scope
    return [Step(step.submission, (relaunch, leaves)) for step in own.steps]


def _at_end_of_capture(step: Step, devctx: DeviceContext) -> Step:
    """Every launch in a graph reads the same globals, unlike the block if it ran uncaptured."""
    if not step.is_stale():
        return step
    renewed = step.renewed(devctx)
    if not renewed.plan.computes_as(step.plan):
        message = (
            f"a global that {step.plan.name} reads was changed inside lw.capture(), after its "
            "launch, but a graph reads globals when it is launched. Pass that value as an argument"
        )
        raise error_of(Error, RuntimeError, message)
    return renewed


def _distinct(views: Iterator[View]) -> list[View]:
    return list({view._bounds: view for view in views}.values())


def _destroy(devctx: DeviceContext, destroy: Callable[[], None], may_wait: bool) -> bool:
    if destroy in devctx.graphs and devctx.driver.usable:
        devctx.graphs.discard(destroy)
        destroy()
    return True
