"""Builds a module in a child process first, as Intel's compiler can crash on a damaged one."""

from __future__ import annotations

import hashlib
import os
import resource
import subprocess
import sys
from contextlib import suppress

from lanewise._native import interruptible
from lanewise.errors import DriverError, Error

_BEGUN, _ENDED = b"<trial begun>", b"<trial ended>"
_PROGRAM = f"from {__name__} import attempt; attempt()"
_survived: set[tuple[int, bytes]] = set()


def require_survivable(index: int, binary: bytes) -> None:
    """`index` is the device's. Where no process can be started, the module goes untried."""
    key = index, hashlib.sha256(binary).digest()
    if key in _survived:
        return
    command = [sys.executable, "-P", "-c", _PROGRAM, str(index)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    try:
        done = interruptible(
            lambda: subprocess.run(command, input=binary, env=environment, capture_output=True)
        )
    except (OSError, TypeError):  # an embedded Python may have no `sys.executable`
        return
    if _BEGUN in done.stdout and _ENDED not in done.stdout:
        said = done.stderr[-1000:].decode(errors="replace").strip()
        raise DriverError(
            f"the module is damaged, or too much for Intel's driver, which crashes on it "
            f"(status {done.returncode}). `spirv-val` may tell why.\n{said}".strip()
        )
    _survived.add(key)


def attempt() -> None:
    from lanewise.drivers.level_zero import discover  # which imports this module

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    binary, driver = sys.stdin.buffer.read(), discover().drivers[int(sys.argv[1])]
    driver.start()
    os.write(1, _BEGUN)
    with suppress(Error):
        library = driver.load(binary)
        for name in library.names:
            with suppress(Error):
                library.find(name)
    os.write(1, _ENDED)
    os._exit(0)
