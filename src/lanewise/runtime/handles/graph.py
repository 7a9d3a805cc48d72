"""Graphs: commands that are recorded once, and queued again and again as one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from operator import is_
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias

from lanewise._native import Command, Guards, Kind, View
from lanewise.errors import Error, error_of
from lanewise.runtime.base import process, scope
from lanewise.runtime.base.finalisers import Finaliser
from lanewise.runtime.base.scope import Submission
from lanewise.runtime.contexts.context import site_of
from lanewise.runtime.contexts.device_context import Site
from lanewise.runtime.handles import borrowed_memory
from lanewise.runtime.handles.stream import Stream
from lanewise.runtime.streams import notebooks
from lanewise.runtime.streams.launch_states import Table
from lanewise.runtime.streams.timeline import NativeStream

if TYPE_CHECKING:
    from lanewise.runtime.contexts.device import Device


Relaunch: TypeAlias = Callable[[NativeStream, tuple[Any, ...]], None]
"""Submits a kernel's launch with some leaves, compiled for the globals' present values."""


class Step(NamedTuple):
    """A recorded command."""

    submission: Submission
    launch: tuple[Relaunch, tuple[Any, ...]] | None = None
    """For a kernel of ours, how to record it again. Its plan is the submission's owner."""

    @property
    def plan(self) -> Any:
        return self.submission.owner

    def is_stale(self) -> bool:
        return self.launch is not None and not self.plan.is_current()

    def renewed(self, site: Site) -> Step:
        assert self.launch
        (step,) = _record_launch(site.current_stream(), *self.launch)
        return step


class Recording:
    """The diversion inside `with lw.capture():`."""

    where = "inside lw.capture()"
    holds_device = False

    def __init__(self, site: Site | None) -> None:
        self.site = site
        self.steps: list[Step] = []
        self.has_ended = False

    def take(self, stream: NativeStream, submission: Submission) -> None:
        self.add(stream, Step(submission))

    def take_launch(
        self, relaunch: Relaunch, stream: NativeStream, leaves: tuple[Any, ...]
    ) -> None:
        for step in _record_launch(stream, relaunch, leaves):
            self.add(stream, step)

    def add(self, stream: NativeStream, step: Step) -> None:
        if self.has_ended:
            message = "this task was made inside lw.capture(), which has ended: make it outside"
            raise error_of(Error, RuntimeError, message)
        if step.submission.keep is not None:
            scope.forbid("a NumPy array")
        self.site = self.site or stream.site
        if stream.site is not self.site:
            message = (
                f"a graph has one device and one context. This one is on {self.site}, and can't "
                f"take work {stream.site.unlike(self.site)}"
            )
            raise error_of(Error, ValueError, message)
        self.steps.append(step)


class Replay:
    """A graph as one stream runs it, since a launch's state names its stream's report."""

    def __init__(self, stream: NativeStream, submissions: list[Submission], whole: bool) -> None:
        self._submissions = submissions
        self.table = Table(stream, [each.owner for each in submissions])
        pairs = zip(submissions, self.table.states, strict=True)
        self.command = Command.batch([each.command.with_state(state) for each, state in pairs])
        # The service thread would not hear of the launches in a native graph.
        self.has_epilogue = any(each.command.has_epilogue for each in submissions)
        self.prints = any(getattr(each.owner, "prints", False) for each in submissions)
        if whole and not self.has_epilogue and (native := stream.driver.create_graph(self.command)):
            self.command = Command(Kind.GRAPH, [native.handle])
            stream.site.graphs.add(native.destroy)
            destroy = partial(_destroy, stream.site, native.destroy)
            self._finaliser = Finaliser(process.queued.append, destroy)


class Version:
    """A graph's commands, for one state of the globals that its kernels read."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        self.submissions = [step.submission for step in steps]
        self.plans: list[Guards] = list({step.plan: None for step in steps if step.launch})
        self.writes = _distinct(view for each in self.submissions for view in each.writes)
        self.reads = _distinct(view for each in self.submissions for view in each.reads)
        views = *self.reads, *self.writes
        self.lent = [view for view in views if isinstance(view._lease.keep, borrowed_memory.Loan)]
        self.replays: dict[tuple[NativeStream, bool], Replay] = {}
        """By the stream, and by whether it may be one graph of the driver's."""


class Graph:
    """The work that `with lw.capture()` recorded. It keeps its arrays alive."""

    _site: Site | None
    _state: str | None
    """Why it can't be launched."""
    _version: Version

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise error_of(Error, TypeError, "a Graph comes from `with lw.capture() as graph:`")

    def __repr__(self) -> str:
        return f"<lanewise.Graph of {len(self._version.steps)} commands>"

    def __reduce__(self) -> NoReturn:
        raise error_of(Error, TypeError, "a Graph can't be copied or pickled")

    def launch(self, stream: Stream | None = None) -> None:
        """Queue the work, on the current stream of its device if none is named.

        A kernel whose globals have changed is compiled again first.
        """
        if self._state is not None:
            raise error_of(Error, RuntimeError, f"the graph can't be launched: {self._state}")
        if stream is not None and not isinstance(stream, Stream):
            raise error_of(Error, TypeError, f"a graph's stream is a Stream, not {stream!r}")
        site, version = self._site, self._version
        if site is None or not version.steps:
            return
        site.require_open()
        if stream is not None and stream._site is not site:
            where = stream._site.unlike(site)
            raise error_of(Error, ValueError, f"the graph is on {site}, but the stream is {where}")
        for plan in version.plans:
            if not plan._hold():
                version = self._renew(version, site)
                break
        if not version.lent:
            return self._submit(version, stream._inner if stream else site.current_stream())
        owners = borrowed_memory.owner_streams(site, version.lent)
        with borrowed_memory.in_order(site, stream._inner if stream else None, owners) as inner:
            self._submit(version, inner)

    def _renew(self, old: Version, site: Site) -> Version:
        """Compile again the kernels whose globals have changed. After an error, `old` stays."""
        if not recording():
            scope.forbid("queueing work")
        steps = [step.renewed(site) if step.is_stale() else step for step in old.steps]
        self._version = new = old if all(map(is_, steps, old.steps)) else Version(steps)
        return new

    def _submit(self, version: Version, inner: NativeStream) -> None:
        site, submissions = inner.site, version.submissions
        if scope.get().diversion or (inner._borrowed and site.driver.is_capturing(inner.handle)):
            outer = recording()
            for step in version.steps:  # they become part of the graph that is being recorded
                if outer:
                    outer.add(inner, step)
                else:
                    inner._divert(*step.submission)
            return
        if not inner._backlog.serving:
            inner._raise_failure()
        whole = not (inner._member and inner._backlog.is_scheduled)  # a dispatcher needs the parts
        replay = version.replays.get((inner, whole)) or version.replays.setdefault(
            (inner, whole), Replay(inner, submissions, whole)
        )
        if replay.has_epilogue:  # it may wait for the host, which may wait for earlier work
            inner._mark_after(inner._submitted)
            if replay.prints:
                notebooks.expect_lines(inner)
        inner._submit(replay.command, version.reads, version.writes, replay, replay.table)


@contextmanager
def capture(device: Device | str | None = None) -> Iterator[Graph]:
    """Record this block's launches, copies and fills in a graph, and run none of them.

    They must be on one device, which is that of the first unless `device` is given.
    """
    scope.forbid("lw.capture()")
    graph = object.__new__(Graph)
    taken = Recording(None if device is None else site_of(device))
    graph._state, graph._version = "its capture hasn't ended", Version([])
    try:
        scope.enter(diversion=taken)
        yield graph
    finally:
        graph._state = "its capture ended with an error"  # unless it gets to the end below
        # After Ctrl-C in `__enter__`, it is the collector that comes here, on any thread.
        while scope.get().diversion is taken:
            scope.leave()
        taken.has_ended = True
    site = graph._site = taken.site
    graph._version = Version(
        [_at_end_of_capture(step, site) for step in taken.steps] if site else []
    )
    graph._state = None


def recording() -> Recording | None:
    """The capture that this thread or task is in."""
    diversion = scope.get().diversion
    return diversion if isinstance(diversion, Recording) else None


def _record_launch(stream: NativeStream, relaunch: Relaunch, leaves: tuple[Any, ...]) -> list[Step]:
    """Its one step, or none for a launch of size 0."""
    own = Recording(stream.site)

    def record() -> None:
        scope.change(diversion=own)
        relaunch(stream, leaves)

    copy_context().run(record)  # which restores the scope, even after Ctrl-C
    return [Step(step.submission, (relaunch, leaves)) for step in own.steps]


def _at_end_of_capture(step: Step, site: Site) -> Step:
    """Every launch in a graph reads the same globals, unlike the block if it ran uncaptured."""
    if not step.is_stale():
        return step
    renewed = step.renewed(site)
    if not renewed.plan.has_code_of(step.plan):
        message = (
            f"a global that {step.plan.name} reads was changed inside lw.capture(), after its "
            "launch, but a graph reads globals when it is launched. Pass that value as an argument"
        )
        raise error_of(Error, RuntimeError, message)
    return renewed


def _distinct(views: Iterator[View]) -> list[View]:
    return list({view._bounds: view for view in views}.values())


def _destroy(site: Site, destroy: Callable[[], None], patient: bool) -> bool:
    if destroy in site.graphs and site.driver.usable:
        site.graphs.discard(destroy)
        destroy()
    return True
