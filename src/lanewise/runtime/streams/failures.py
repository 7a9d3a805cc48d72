"""A `Failure`: an error of queued work, which each thread or task that meets it gets once.

Arrays and streams hold the failures that concern them. One that nobody saw is printed when the
last of those lets go of it, or at exit.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import count
from operator import attrgetter
from types import BuiltinFunctionType
from typing import Any

from lanewise import _native
from lanewise._frames import without_variables
from lanewise.errors import take_first
from lanewise.runtime.base import callers, process
from lanewise.runtime.base.callers import Caller
from lanewise.runtime.base.finalisers import Finaliser, WeakSet

MOST_APART = 8
"""More failures than this at one line of a kernel are raised as one, with a note."""
MOST_UNSEEN = 10_000
"""When so many have piled up, they are printed."""

CANCELLED = object()
"""The site of every cancel, so that one exception stands for all that are met together."""

_LONGEST_CHAIN = 4
_serials = count()
_serial = attrgetter("serial")


@dataclass(eq=False)
class Cause:
    """What went wrong. It outlives its `Failure`, to be printed."""

    device: object
    explain: Callable[[], BaseException] | None
    """Makes the exception. It is called once."""
    site: Hashable = None
    """For a kernel, the place in its source."""
    values: Hashable = None
    """The values in the kernel's message."""
    outputs: Hashable = None
    owner: object = None
    """A kernel's launch plan, until the exception is made."""
    note: str | None = None
    model: BaseException | None = None
    """What later exceptions are copied from."""

    def __post_init__(self) -> None:
        self.serial, self.process = next(_serials), os.getpid()
        self._explaining = _native.Lock()
        _causes.add(self)

    def exception(self) -> BaseException:
        """A new one at each call, as a raised one holds its catcher's frames and their arrays."""
        with self._explaining:
            if self.model is not None:
                return _copy(self.model)
            assert self.explain
            made = [self.explain()]
            if self.note:
                made[0].add_note(self.note)
            self.model, self.explain, self.owner = _copy(made[0]), None, None
            return take_first(made)

    def repeats(self, others: Iterable[Cause]) -> list[Cause]:
        """Those that needn't be raised apart from this, as after a loop of launches."""
        alike = [each for each in others if self.site and each.site == self.site]
        if len(alike) >= MOST_APART or self.site is CANCELLED:
            return alike
        return [
            each for each in alike if (each.values, each.outputs) == (self.values, self.outputs)
        ]


def count_unexplained(owner: object) -> int:
    """The failures of one kernel's code whose exceptions have yet to be made."""
    return sum(each.owner is owner for each in _causes)


_causes: WeakSet[Cause] = WeakSet()

unseen: dict[Cause, None] = {}
"""The causes that have been neither raised nor printed, the oldest first. No cancel is."""


class Failure:
    def __init__(self, cause: Cause, informed: WeakSet[Caller] | None = None) -> None:
        self.cause, self.serial, self.is_cancel = cause, cause.serial, cause.site is CANCELLED
        self._informed = informed
        """Shared by all that one cancel stopped: those who know of it, so that no wait need say."""
        self.was_raised = False
        self._receivers: WeakSet[Caller] = WeakSet()
        if not self.is_cancel:
            unseen[cause] = None
            self._finaliser = Finaliser(process.pending_releases.append, partial(_abandon, cause))
            if len(unseen) > MOST_UNSEEN:
                process.pending_releases.append(_print_if_too_many)

    def is_new_to(self, caller: Caller) -> bool:
        """A failure from before a fork is the parent's alone."""
        return caller not in self._receivers and self.cause.process == os.getpid()

    def is_known_to(self, caller: Caller) -> bool:
        return self._informed is not None and caller in self._informed

    def give_to(self, caller: Caller) -> None:
        self._receivers.add(caller)
        self.was_raised = True
        if self._informed is not None:
            self._informed.add(caller)
        unseen.pop(self.cause, None)


def next_error(
    met: Collection[Failure], is_wait: bool = False
) -> tuple[BaseException, set[Failure]]:
    """Give the caller the oldest of some failures. Also gives all that its exception stands for."""
    first, *others = sorted(met, key=_serial)
    caller, by_cause = callers.current(), {each.cause: each for each in others}
    repeats, made = first.cause.repeats(by_cause), [first.cause.exception()]
    _note_repeats(made[0], () if first.is_cancel else repeats)
    if left := len(others) - len(repeats):
        where = "wait" if is_wait else "use of these arrays"
        made[0].add_note(f"{left} more failed, for the next {where} to raise.")
    first.give_to(caller)
    for cause in repeats:  # a read of other outputs must still raise
        unseen.pop(cause, None)
        if not is_wait or cause.outputs == first.cause.outputs:
            by_cause[cause].give_to(caller)
    return take_first(made), {first, *map(by_cause.__getitem__, repeats)}


def print_unseen(causes: Iterable[Cause] | None = None) -> None:
    """Print failures that nobody has seen, and have the process exit with 1 in place of 0."""
    left = dict.fromkeys(list(unseen) if causes is None else causes)
    while left:
        del left[cause := next(iter(left))]
        if unseen.pop(cause, True) or cause.process != os.getpid():
            continue
        repeats = cause.repeats(left)
        for each in repeats:
            del left[each]
            unseen.pop(each, None)
        _note_repeats(error := cause.exception(), repeats)
        process.report(f"work on {cause.device} failed, and nobody waited", error)
        process.fail_at_exit()


def _abandon(cause: Cause, may_wait: bool) -> bool:
    if cause in unseen:
        print_unseen([cause])
    return True


def _print_if_too_many(may_wait: bool) -> bool:
    if len(unseen) > MOST_UNSEEN:
        print_unseen()
    return True


def _note_repeats(error: BaseException, repeats: Collection[Cause]) -> None:
    if repeats:
        error.add_note(f"{len(repeats)} of the launches after it failed at the same line.")


def _copy(error: BaseException, depth: int = 0) -> BaseException:
    """Unlike `copy.copy`, this calls no constructor of the user's, whose parameters may differ.

    The copy holds no frame's variables. Those may hold the array that holds the failure, in a
    cycle that the collector can't see.
    """
    builtin: Any = type(error)
    while not isinstance(vars(builtin).get("__new__"), BuiltinFunctionType):
        builtin = builtin.__base__
    arguments = builtin.__reduce__(error)[1]
    copy: BaseException = builtin.__new__(type(error), *arguments)
    builtin.__init__(copy, *arguments)
    vars(copy).update(vars(error))
    if hasattr(error, "__notes__"):
        copy.__notes__ = list(error.__notes__)
    copy.__cause__, copy.__context__ = (
        each and _copy(each, depth + 1) if depth < _LONGEST_CHAIN else None
        for each in (error.__cause__, error.__context__)
    )
    copy.__suppress_context__ = error.__suppress_context__
    return copy.with_traceback(without_variables(error.__traceback__))
