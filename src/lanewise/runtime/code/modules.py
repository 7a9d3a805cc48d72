"""The code that is loaded at a device context."""

from __future__ import annotations

from functools import lru_cache

from lanewise.drivers.formats import may_print
from lanewise.drivers.protocol import Driver, Library, Loaded
from lanewise.errors import Error, error_of
from lanewise.runtime.base.finalisers import Finaliser
from lanewise.runtime.base.process import exclusive, printing
from lanewise.runtime.streams.driver_waits import call_driver
from lanewise.runtime.trace import recording

RECENT = 128
"""This many modules stay loaded with no kernel, as a factory may make the same kernel again."""


class Module:
    """Loaded code. A stream holds it for as long as a launch may be running it."""

    def __init__(self, driver: Driver, library: Library, released: list[Library]) -> None:
        self._driver, self.library = driver, library
        self._finaliser = Finaliser(released.append, library)  # unloading can wait

    def find(self, name: str) -> Loaded | None:
        return call_driver(self._driver, self.library.find, name)  # which may load the kernel

    def kernel(self, name: str) -> Loaded:
        """Find a kernel by a name that a user gave, which may be any text."""
        library = self.library
        if (loaded := self.find(name) if name and name.isprintable() else None) is None:
            known = f"; it has {', '.join(library.names)}" if library.names else ""
            raise error_of(Error, LookupError, f"the module has no kernel {name!r}{known}")
        return loaded


class Modules:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._released: list[Library] = []
        self.loaded: set[Library] = set()
        self.shared = lru_cache(RECENT)(self.load)
        """As `load`, for code that has no variables of its own."""

    def load(self, binary: bytes) -> Module:
        with exclusive:
            while self._released:
                self.unload(self._released.pop())
            with recording.span("compile", "load code", bytes=len(binary)):
                self.loaded.add(library := call_driver(self._driver, self._driver.load, binary))
            if may_print(binary):
                printing[library] = self._driver
            return Module(self._driver, library, self._released)

    def unload(self, library: Library) -> None:
        with exclusive:
            self.loaded.remove(library)
            printing.pop(library, None)
            call_driver(self._driver, library.unload)
