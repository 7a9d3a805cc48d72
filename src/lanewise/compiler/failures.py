"""A kernel's failure sites, and how the host makes an exception from a failure report.

A report's words are the launch state's address, the site's number, three for the work-item's
position (its index under `over`, else its global ids), and the site's run-time values. Each site
has a `HostExpression`, a tree that the host evaluates on those values to build the exception.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise._frames import entry_at
from lanewise.compiler.source.locations import Location

SITE_WORD = 1
POSITION_WORD = 2
VALUES_WORD = 5

LATE_SITE = 2**31 - 1
"""A site number that means that a `print` raised. The report's value is the exception's number."""

STOP_SITE = -1
"""The site of a check that stops a cancelled work-item as a failure would, but reports nothing."""


class Fixed(NamedTuple):
    """A compile-time constant."""

    value: object


class Word(NamedTuple):
    """The next run-time value that the kernel sent, as a NumPy scalar."""

    dtype: np.dtype[Any]


class Apply(NamedTuple):
    """The result of a call on the host."""

    function: Callable[..., object]
    arguments: tuple[HostExpression, ...]


class InCallee(NamedTuple):
    """The failure is in a function called here. The next values are its site and its path.

    The path encodes the call stack, one digit for each function from the lowest bits up: 0 if the
    site is in that function, and else a 1-based index into `calls`.
    """

    depth: int
    """How many leading frames of the callee's locations belong to its first caller."""
    calls: tuple[int, ...]

    @property
    def digit_bits(self) -> int:
        return len(self.calls).bit_length()


HostExpression: TypeAlias = Fixed | Word | Apply | InCallee


class Site(NamedTuple):
    """One place where a kernel can fail, and how the host makes its exception."""

    location: Location
    exception: HostExpression


@dataclass
class Sites:
    """All sites of one kernel, by number."""

    kernel: str
    rank: int | None
    table: list[Site] = field(default_factory=list)
    requests: list[Any] = field(default_factory=list)
    """The kernel's `hostcall_requests.Request`s, numbered from 1."""

    def add(self, site: Site) -> int:
        self.table.append(site)
        return len(self.table) - 1

    def exception(self, report: Sequence[int], count: int) -> BaseException:
        """`report` is all the report's words, unsigned; `count` work-items failed in the launch."""
        words = [int(word) for word in report]
        site = self.table[words[SITE_WORD]]
        values = iter(words[VALUES_WORD:])
        work_item = self._work_item(words[POSITION_WORD:VALUES_WORD], values)
        chain = site.location.chain()
        if isinstance(callee := site.exception, InCallee):
            site = self.table[next(values)]
            chain += self._frames_in_callee(callee, next(values), site)
        try:
            error = _evaluate(site.exception, values)
        except Exception as other:  # as in Python, an exception's constructor may itself raise
            error = other.with_traceback(None)
        assert isinstance(error, BaseException)
        where = f"work-item {work_item} of {self.kernel}"
        if count > 1:
            where += f"; {count - 1} more failed, {count} in all"
        _append(error, where)
        return error.with_traceback(traceback_of(chain, error.__traceback__))

    def place_of(self, report: Sequence[int]) -> Hashable:
        """The same for all failures at one place in the source, whichever variant they were in."""
        if report[SITE_WORD] == LATE_SITE:
            return None
        site, *in_callee = self.table[report[SITE_WORD]], *report[VALUES_WORD:][:1]
        if isinstance(site.exception, InCallee):
            return id(self), report[SITE_WORD], *in_callee
        return tuple((each.filename, each.line, each.column) for each in site.location.chain())

    def _frames_in_callee(self, callee: InCallee, path: int, site: Site) -> list[Location]:
        """The frames from a callee to a site. If the path overflowed its word, some are missing."""
        chain, bits = [], 64 - callee.digit_bits
        while bits >= 0 and (digit := path & (1 << callee.digit_bits) - 1):
            call = self.table[callee.calls[digit - 1]]
            chain += call.location.chain()[callee.depth :]
            assert isinstance(call.exception, InCallee)
            path, callee = path >> callee.digit_bits, call.exception
            bits -= callee.digit_bits
        return chain + site.location.chain()[callee.depth if bits >= 0 else -1 :]

    def _work_item(self, position: list[int], values: Iterator[int]) -> object:
        if self.rank is None:
            while len(position) > 1 and not position[-1]:
                position.pop()
            return position[0] if len(position) == 1 else tuple(position)
        if self.rank > 3:  # the position folds the leading axes, so they are sent as values
            return (*[next(values) for _ in range(self.rank - 2)], position[1], position[0])
        return position[0] if self.rank == 1 else tuple(position[: self.rank][::-1])


def _evaluate(expression: HostExpression, values: Iterator[int]) -> object:
    if isinstance(expression, Fixed):
        return expression.value
    if isinstance(expression, Word):
        return np.frombuffer(next(values).to_bytes(8, "little"), expression.dtype, 1)[0]
    assert isinstance(expression, Apply)
    return expression.function(*[_evaluate(argument, values) for argument in expression.arguments])


def _append(error: BaseException, where: str) -> None:
    """Name the work-item in the message, or in a note if the arguments aren't just text."""
    if type(error).__str__ is BaseException.__str__ and not error.args:
        error.args = (where,)
    elif len(error.args) == 1 and isinstance(error.args[0], str) and str(error) == error.args[0]:
        error.args = (f"{error} ({where})",)
    else:
        error.add_note(f"({where})")


def traceback_of(
    chain: list[Location], traceback: TracebackType | None = None
) -> TracebackType | None:
    """A traceback through the kernel and its helpers, ending in a host function's `traceback`."""
    for location in reversed(chain):
        span = location.line, location.column, location.end_line, location.end_column
        traceback = entry_at(location.filename, location.function, span, traceback)
    return traceback
