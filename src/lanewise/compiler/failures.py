"""The places where a kernel can fail, and the exceptions that their reports stand for.

After the state's address, a report holds the site's number, the work-item's `POSITION_WORDS`
(`index` under `over`; else its global ids), and the values that the site's expression asks for.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType, TracebackType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.compiler.source.locations import Location

SITE_WORD = 1
POSITION_WORD = 2
VALUES_WORD = 5

LATE_SITE = 2**31 - 1
"""In place of a site's number: a line couldn't be printed. The value is the exception's number."""


class Fixed(NamedTuple):
    """An object that is known while compiling."""

    value: object


class Word(NamedTuple):
    """The next reported value, as a NumPy scalar."""

    dtype: np.dtype[Any]


class Apply(NamedTuple):
    """The result of a call on the host."""

    function: Callable[..., object]
    arguments: tuple[HostExpression, ...]


class InCallee(NamedTuple):
    """The failure is in a function that was called here. The next values are its site and its path.

    A path has a digit for each function on the way, from the lowest bits up: 0 where the site is
    the function's own, and else the place of a site in `calls`, from 1.
    """

    depth: int
    """The calls that lead the function's locations, which are those of its first caller."""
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
    """The places where it prints or calls a host function, numbered from 1."""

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
        if isinstance(inner := site.exception, InCallee):
            site = self.table[next(values)]
            chain += self._inside(inner, next(values), site)
        try:
            error = _follow(site.exception, values)
        except Exception as other:  # as in Python, an exception's constructor may itself raise
            error = other.with_traceback(None)
        assert isinstance(error, BaseException)
        where = f"work-item {work_item} of {self.kernel}"
        if count > 1:
            where += f"; {count - 1} more failed, {count} in all"
        _append(error, where)
        return error.with_traceback(traceback_of(chain, error.__traceback__))

    def _inside(self, inner: InCallee, path: int, site: Site) -> list[Location]:
        """The calls from a function to a site. A path that is too long for its word has a gap."""
        chain, bits = [], 64 - inner.digit_bits
        while bits >= 0 and (digit := path & (1 << inner.digit_bits) - 1):
            call = self.table[inner.calls[digit - 1]]
            chain += call.location.chain()[inner.depth :]
            assert isinstance(call.exception, InCallee)
            path, inner = path >> inner.digit_bits, call.exception
            bits -= inner.digit_bits
        return chain + site.location.chain()[inner.depth if bits >= 0 else -1 :]

    def _work_item(self, position: list[int], values: Iterator[int]) -> object:
        if self.rank is None:
            while len(position) > 1 and not position[-1]:
                position.pop()
            return position[0] if len(position) == 1 else tuple(position)
        if self.rank > 3:  # the position has the leading axes as one, so they lead the values
            return (*[next(values) for _ in range(self.rank - 2)], position[1], position[0])
        return position[0] if self.rank == 1 else tuple(position[: self.rank][::-1])


def _follow(expression: HostExpression, values: Iterator[int]) -> object:
    if isinstance(expression, Fixed):
        return expression.value
    if isinstance(expression, Word):
        return np.frombuffer(next(values).to_bytes(8, "little"), expression.dtype, 1)[0]
    assert isinstance(expression, Apply)
    return expression.function(*[_follow(argument, values) for argument in expression.arguments])


def _append(error: BaseException, where: str) -> None:
    """Put the work-item in the message, or in a note where the arguments mean more than text."""
    if type(error).__str__ is BaseException.__str__ and not error.args:
        error.args = (where,)
    elif len(error.args) == 1 and isinstance(error.args[0], str) and str(error) == error.args[0]:
        error.args = (f"{error} ({where})",)
    else:
        error.add_note(f"({where})")


def traceback_of(
    chain: list[Location], traceback: TracebackType | None = None
) -> TracebackType | None:
    """Make real frames for the kernel and its helpers, of code that is placed at their lines.

    They lead to `traceback`, which is a host function's.
    """
    for place in reversed(chain):
        frame = _frame_at(place)
        traceback = TracebackType(traceback, frame, frame.f_lasti, place.line)
    return traceback


def _frame_at(place: Location) -> FrameType:
    """That of a generator which has paused there. A function's would keep its callers alive."""
    tree = ast.parse("lambda: (yield)", mode="eval")
    assert isinstance(tree.body, ast.Lambda)
    for node in ast.walk(tree.body.body):  # the code itself starts at line 1, as IPython expects
        vars(node).update(
            lineno=place.line,
            col_offset=place.column,
            end_lineno=place.end_line,
            end_col_offset=place.end_column,
        )
    function = eval(compile(tree, place.filename, "eval"), {})
    name = place.function
    function.__code__ = function.__code__.replace(co_name=name, co_qualname=name)
    # The frame's globals keep it paused, as Python 3.12 gives a caller to a frame that it closes.
    generator = function.__globals__["generator"] = function()
    next(generator)
    frame: FrameType = generator.gi_frame
    return frame
