"""The code that is loaded on a device."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from lanewise.drivers.protocol import Driver, Loaded
from lanewise.runtime.process import exclusive

RECENT = 128
"""This many stay loaded with no kernel to hold them, as a factory may make the same one again."""


class Module:
    """A stream holds it for as long as a launch may be running it."""

    def __init__(self, loaded: Loaded, released: list[Callable[[], None]]) -> None:
        self.handle, self.max_group_size, self._unload = loaded
        self._released = released

    def __del__(self) -> None:
        self._released.append(self._unload)  # unloading can wait, and a finaliser must not


class Modules:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._released: list[Callable[[], None]] = []
        self.load = lru_cache(RECENT)(self._load)

    def _load(self, binary: bytes, entry: str) -> Module:
        with exclusive:
            while self._released:
                self._released.pop()()
            return Module(self._driver.load(binary, entry), self._released)
