"""Handles are numbers that are never used twice, so a stale or mistyped one is detected."""

from __future__ import annotations

import itertools

from lanewise.errors import Error, error_of

FIRST = 0x4C57 << 48
"""No address is this large."""

new = itertools.count(FIRST).__next__


def stale(handle: int, kind: str) -> Error:
    cause = "it is gone, or is of another kind" if handle >= FIRST else "it was never handed out"
    return error_of(Error, ValueError, f"{handle:#x} is the handle of no {kind}: {cause}")


class Handles:
    """A set that takes about a bit for each, where they are close together."""

    def __init__(self) -> None:
        self._pages: dict[int, int] = {}

    def __contains__(self, handle: int) -> bool:
        page, bit = divmod(handle, 1024)
        return bool(self._pages.get(page, 0) >> bit & 1)

    def add(self, handle: int) -> None:
        page, bit = divmod(handle, 1024)
        self._pages[page] = self._pages.get(page, 0) | 1 << bit

    def discard(self, handle: int) -> None:
        page, bit = divmod(handle, 1024)
        if rest := self._pages.get(page, 0) & ~(1 << bit):
            self._pages[page] = rest
        else:
            self._pages.pop(page, None)
