"""Who is calling: a thread, or an asyncio task. A failure is raised once to each."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any
from weakref import ref

from lanewise import _ipython, _native

current: Callable[[], Caller] = _native.current_caller

on_first_call: list[Callable[[], None]] = []
"""Each is called once, when the process next queues work or waits."""

_found: ContextVar[Any] = ContextVar("lanewise.caller")
"""C++ caches the caller here."""


class Caller:
    def __init__(self, life: Callable[[], object], thread: Caller | None = None) -> None:
        """`life` is a weak reference to what ends with it. For a task, that is its context."""
        self._life = life
        self.thread = thread
        """A task's thread."""

    @property
    def has_ended(self) -> bool:
        return self._life() is None

    def is_related(self, other: Caller) -> bool:
        """Whether one is a task of the other."""
        return self.thread is other or other.thread is self


class _Life:
    """An object that ends with its thread."""


class _Own(threading.local):
    def __init__(self) -> None:
        self.life = _Life()
        self.caller = Caller(ref(self.life))


_own = _Own()


def _find(context: Callable[[], object], creator: Caller | None) -> Caller:
    """`creator` is the caller that the context which was copied for this one had, if any."""
    while on_first_call:
        on_first_call.pop()()
    asyncio: Any = sys.modules.get("asyncio")
    loop = hasattr(asyncio, "current_task") and asyncio._get_running_loop()
    if not (task := loop and asyncio.current_task(loop)):
        return _own.caller
    frame = getattr(task.get_coro(), "cr_frame", None) or getattr(task.get_coro(), "gi_frame", None)
    # `asyncio.gather(stream)` and `wait_for` put the wait in a task, for the one that called them.
    if creator and frame and frame.f_code.co_name == "_wrap_awaitable":
        return creator
    return _own.caller if _is_running_a_cell(frame) else Caller(context, _own.caller)


def _is_running_a_cell(outermost: FrameType | None) -> bool:
    """Jupyter may give each cell a task of its own, but to the user they are one program."""
    frame = sys._getframe() if _ipython.shell() else None
    while frame and frame.f_code.co_qualname != "InteractiveShell.run_code":
        frame = None if frame is outermost else frame.f_back
    return frame is not None


def after_fork() -> None:
    _found.set(None)


_native.set_caller_finder(_found, _find)
