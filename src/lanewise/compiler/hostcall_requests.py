"""The host's side of hostcalls: each `print` or host function call in a kernel is a request.

A request decodes its messages with a chain of iterators, built once from its host expressions, so
printing a million lines runs no bytecode.
"""

from __future__ import annotations

import itertools
import struct
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from lanewise.compiler.failures import Apply, Fixed, HostExpression, Word, traceback_of
from lanewise.compiler.marshalling import MarshalledType
from lanewise.compiler.source.locations import Location
from lanewise.errors import Error, error_of

_FIRST_KEPT, _LATEST_KEPT = 1024, 64


Column: TypeAlias = Callable[[Callable[[Any], Any]], Iterator[Any]]
"""Each call takes the messages' next field, and iterates over its values as the given type."""


def joined(*pieces: str) -> str:
    return "".join(pieces)


def _objects(expression: HostExpression, column: Column) -> Iterator[Any]:
    """The expression's value for one message after another."""
    if isinstance(expression, Fixed):
        return itertools.repeat(expression.value)
    if isinstance(expression, Word):
        return column(expression.dtype.type)
    assert isinstance(expression, Apply)
    function, arguments = expression
    if not arguments:
        return itertools.starmap(function, itertools.repeat(()))
    if function in (bool, int, float) and isinstance(arguments[0], Word):
        return column(function)
    columns = [_objects(argument, column) for argument in arguments]
    if function is joined:
        return map("".join, zip(*columns, strict=False))
    return map(function, *columns)


def _in_order(numbers: Iterator[Any]) -> Column:
    """A `Column` over a flat stream of numbers, which arrive in the order of the fields."""
    return lambda kind: map(kind, numbers)


def make_one_of(options: Sequence[tuple[HostExpression, int]], index: int, *numbers: Any) -> Any:
    """Evaluate only `options[index]`. Each option is an expression and its first number's index."""
    expression, start = options[index]
    return next(_objects(expression, _in_order(iter(numbers[start:]))))


class PendingErrors:
    """Exceptions by number, kept until a launch's failure report names one of them.

    A report names one of its launch's first exceptions, so only the first and the latest are kept.
    """

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._first: dict[int, BaseException] = {}
        self._latest: dict[int, BaseException] = {}

    def add(self, error: BaseException) -> int:
        number = next(self._numbers) % 2**31 + 1
        if len(self._first) < _FIRST_KEPT:
            self._first[number] = error
        else:
            self._latest[number] = error
            self.drop(list(self._latest)[:-_LATEST_KEPT])
        return number

    def take(self, number: int) -> BaseException:
        for kept in (self._first, self._latest):
            if (error := kept.pop(int(number), None)) is not None:
                return error
        for other in list(self._latest) if number <= 2**31 else ():
            if (error := self._latest.pop(other, None)) is not None:
                error.add_note("Many calls failed, and this exception may be another work-item's.")
                return error
        return error_of(Error, RuntimeError, "Python can't answer this call, as it is exiting")

    def numbers(self) -> list[int]:
        return [*self._first, *self._latest]

    def drop(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            self._first.pop(number, None)
            self._latest.pop(number, None)


class PrintRequest:
    """A `print`. A `file` of None means whatever `sys.stdout` is when the line is written."""

    def __init__(
        self, location: Location, expression: HostExpression, layout: str, file: Any, flush: bool
    ) -> None:
        self._location, self._expression = location, expression
        self._message = np.dtype([("", np.dtype(code).str) for code in layout.removeprefix("<")])
        self.file, self.flush = file, flush
        self.size = self._message.itemsize

    def texts(self, data: bytes, count: int) -> list[str]:
        """The text of `count` messages, which are packed back to back in `data`."""
        messages, fields = np.ndarray(count, self._message, data), iter(self._message.names or ())

        def column(kind: Callable[[Any], Any]) -> Iterator[Any]:
            numbers = messages[next(fields)]
            # An array makes NumPy's scalars nine times as fast as their type does.
            return iter(numbers) if kind is numbers.dtype.type else map(kind, numbers.tolist())

        lines = _objects(self._expression, column)
        if len(texts := list(itertools.islice(lines, count))) < count:
            raise RuntimeError("making a line's text raised StopIteration")
        return texts

    def blame(self, error: BaseException) -> BaseException:
        return error.with_traceback(traceback_of(self._location.chain()))


class CallRequest:
    """A call of a host function. Its last arguments are passed by the names in `keywords`."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        arguments: Sequence[HostExpression],
        keywords: tuple[str, ...],
        layout: str,
        result: MarshalledType,
        reply_layout: str,
    ) -> None:
        self._function = partial(by_keywords, function, keywords) if keywords else function
        self.name, self._result = name, result
        self._unpack, self._pack = struct.Struct(layout).unpack, struct.Struct(reply_layout).pack
        self._numbers: deque[Any] = deque()
        numbers = iter(self._numbers.popleft, None)
        columns = [_objects(argument, _in_order(numbers)) for argument in arguments]
        self._arguments = zip(*columns, strict=False) if columns else itertools.repeat(())
        self.errors = PendingErrors()

    def answer(self, data: bytes) -> bytes:
        """The reply: 0 and the result's numbers, or else only the number of an exception."""
        try:
            self._numbers += self._unpack(data)
            result = self._function(*next(self._arguments))
            try:
                return self._pack(0, *self._result.numbers(result))
            except (TypeError, OverflowError) as error:
                message = f"the host function {self.name} returned {error}"
                raise error_of(Error, type(error), message) from None
        except BaseException as error:
            self._numbers.clear()
            assert error.__traceback__
            error.__traceback__ = error.__traceback__.tb_next
            return self.errors.add(error).to_bytes(4, "little")


def by_keywords(function: Callable[..., Any], keywords: tuple[str, ...], *values: Any) -> Any:
    named = dict(zip(keywords, values[-len(keywords) :], strict=True))
    return function(*values[: -len(keywords)], **named)


Request: TypeAlias = PrintRequest | CallRequest
