"""The lazy iterators of `itertools`. Their handlers have checked the arguments."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any


def chain(*iterables: Iterable[Any]) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


def count(start: Any, step: Any) -> Iterator[Any]:
    while True:
        yield start
        start = start + step


def islice(iterable: Iterable[Any], start: int, stop: int | None, step: int) -> Iterator[Any]:
    """As in Python, it takes `max(start, stop)` items, and no more."""
    if stop is not None and max(start, stop) == 0:
        return
    for index, item in enumerate(iterable):
        if index >= start and (index - start) % step == 0:
            yield item
        if stop is not None and index + 1 >= max(start, stop):
            return
