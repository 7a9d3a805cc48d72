"""What the library's C++ side offers. It fills these in as it attaches."""

from collections.abc import Callable

hosted = True
"""Whether the interpreter is the program's own."""

thread_device: Callable[[], int] = int
"""The index that this thread gave to `mgpuSetDefaultDevice`, or -1."""

watch_exit: Callable[[], object] = int
"""Puts our exit handler before those that a driver has just registered."""
