"""Strings and exceptions that depend on run-time values. Only the host ever makes them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, islice

from lanewise.compiler import ir
from lanewise.compiler.failures import Apply
from lanewise.compiler.frontend.core import Context, SourceError, Value, messages
from lanewise.compiler.frontend.core.protocol import Parts, implement
from lanewise.compiler.frontend.core.symbols import python_operator
from lanewise.compiler.frontend.core.values import HostObject, Static
from lanewise.compiler.frontend.flow import merging
from lanewise.compiler.frontend.operations import operators
from lanewise.compiler.frontend.scalars import operands
from lanewise.compiler.frontend.scalars.constants import as_text, at_compile_time
from lanewise.compiler.hostcall_requests import make_one_of
from lanewise.compiler.ir.builder import integer
from lanewise.compiler.ir.folding import constant


@implement
class _HostObject(HostObject):
    strict_equality = True

    def describe(self) -> str:
        return "message"

    def python_type(self) -> type:
        return str

    def join(self, cx: Context, other: Value) -> Value | None:
        return self if other is self else join(self, other)

    def truth(self, cx: Context) -> ir.Value:
        raise SourceError(TypeError, f"only the host knows whether this {self.describe()} is true")

    def binary(self, cx: Context, name: str, x: Value, y: Value) -> Value:
        return as_text(cx, python_operator(name), x, y)

    def to_host(self) -> HostObject:
        return self


@dataclass(eq=False, kw_only=True)
class StringChoice(HostObject):
    """One of several strings or messages. `values` has its index, and then each option's values."""

    options: dict[Hashable, HostObject]
    """A constant string is its own key, and a message has its serial number."""

    @property
    def is_among_constants(self) -> bool:
        return all(isinstance(key, str) for key in self.options)

    def for_each(self, cx: Context, function: Callable[[Value], Value]) -> Value:
        """Apply a function to each constant, and select among the results."""
        results = [function(Static(key)) for key in self.options]
        return merging.pick(cx, self.values[0], results, "the result")

    def describe(self) -> str:
        return "run-time str"

    def escapes(self, serial: int) -> bool:
        """Round a loop, a message could grow without end."""
        return not (serial or self.is_among_constants)

    def split(self) -> list[ir.Value]:
        return list(self.values)

    def rebuild(self, parts: Parts) -> Value:
        return replace(self, values=tuple(islice(parts, len(self.values))))

    def coerce(self, cx: Context, value: Value) -> list[ir.Value]:
        options, keys = _options(value), list(self.options)
        source = iter(value.to_host().values)
        index = next(source) if isinstance(value, StringChoice) else integer(0)
        given = {key: list(islice(source, len(text.values))) for key, text in options.items()}
        if not isinstance(value, StringChoice) or list(options) != keys[: len(options)]:
            index = operands.pick(cx, index, [integer(keys.index(key)) for key in options])
        found = [index]
        for key, text in self.options.items():
            found += given.get(key) or [constant(part.type, 0) for part in text.values]
        return found

    def truth(self, cx: Context) -> ir.Value:
        if not self.is_among_constants:
            return super().truth(cx)
        return operators.truth(cx, self.for_each(cx, partial(at_compile_time, cx, bool)))

    def compare(self, cx: Context, name: str, x: Value, y: Value) -> Value | None:
        def with_option(text: Value) -> Value:
            return operators.compare(cx, name, *((text, y) if x is self else (x, text)))

        return self.for_each(cx, with_option) if self.is_among_constants else None


def join(a: Value, b: Value) -> Value | None:
    if not ((mine := _options(a)) and (others := _options(b))):
        return None
    if isinstance(a, StringChoice) and others.keys() <= mine.keys():
        return a
    options = mine | others
    texts = options.values()
    values = integer(0), *[part for text in texts for part in text.values]
    starts = accumulate((len(text.values) for text in texts), initial=0)
    make = partial(make_one_of, [(t.expression, at) for t, at in zip(texts, starts, strict=False)])
    return StringChoice(Apply(make, tuple(map(messages.word, values))), values, options=options)


def _options(value: Value) -> dict[Hashable, HostObject]:
    """The strings or messages that a value may be."""
    if isinstance(value, Static) and type(value.object) is str:
        return {value.object: value.to_host()}
    if isinstance(value, StringChoice):
        return value.options
    return {value.serial: value} if isinstance(value, HostObject) else {}
