"""A driver's calls that wait for every running kernel, as those that load code or free memory do.

The thread that makes one can't answer Ctrl-C, and beside an endless kernel it would never return.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from lanewise._native import critical_section, interruptible
from lanewise.drivers.protocol import Driver
from lanewise.errors import take_first
from lanewise.runtime.base import process
from lanewise.runtime.streams import foreign_capture, registry
from lanewise.runtime.streams.cancelling import interrupt
from lanewise.runtime.streams.sync_points import INTERRUPTS

T = TypeVar("T")


def call_driver(driver: Driver, function: Callable[..., T], *arguments: Any) -> T:
    """Make such a call. Ctrl-C cancels the device's work, and is raised when the call has ended."""
    if "host_memory" in driver.features:
        return function(*arguments)
    with critical_section:
        process.waiting_drivers.append(driver)
        try:
            return _answering_ctrl_c(driver, partial(function, *arguments))
        finally:
            process.waiting_drivers.remove(driver)


def _answering_ctrl_c(driver: Driver, function: Callable[[], T]) -> T:
    streams = (each for each in registry.streams() if each.driver is driver and not each.lost)
    ends = [(each, each.submitted) for each in streams if each.finished < each.submitted]
    is_main = threading.current_thread() is threading.main_thread()
    if not (ends and is_main) or foreign_capture.under_way():
        return function()
    from queue import SimpleQueue  # which takes a millisecond to import

    results: list[T] = []
    errors: list[BaseException] = []
    ended: SimpleQueue[None] = SimpleQueue()  # unlike an `Event`, it is safe from Ctrl-C

    def call() -> None:
        try:
            results.append(function())
        except BaseException as error:
            errors.append(error)
        ended.put(None)

    def wait() -> None:
        if not (results or errors):
            interruptible(ended.get)

    try:
        process.start_thread(call)
    except RuntimeError:  # as when Python is shutting down
        call()
    try:
        wait()
    except INTERRUPTS:
        interrupt(ends)
        wait()
        raise
    except BaseException:  # from another signal's handler
        wait()
        raise
    if errors:
        raise take_first(errors)
    return results[0]
