"""Under IPython a cell ends only when its kernels have printed, or the next would get the lines."""

from __future__ import annotations

import signal
import threading
from contextlib import ExitStack, suppress
from typing import Any

from lanewise import _ipython
from lanewise.errors import Error
from lanewise.runtime.streams import registry
from lanewise.runtime.streams.stream_impl import StreamImpl, open_streams

_printing: dict[StreamImpl, int] = {}
"""For each stream, the last printing command that the running cell has queued."""


def expect_lines(stream: StreamImpl) -> None:
    """Have the running cell wait for the stream's next command, which prints."""
    if (shell := _ipython.shell()) and _runs_cells():
        shell.events.register("post_run_cell", _await_lines)  # which it does only once
        _printing[stream] = stream.submitted + 1


def _runs_cells() -> bool:
    return threading.current_thread() is threading.main_thread()


def _await_lines(result: Any) -> None:
    """A failure is left for the next wait, as it is anywhere else."""
    printing = [_printing.popitem() for _ in range(len(_printing))] if _runs_cells() else []
    error = getattr(result, "error_in_exec", None)
    was_interrupted = result is None or not isinstance(error, Exception | None)
    if not printing or was_interrupted or registry.is_any_suspended():
        return
    with suppress(KeyboardInterrupt), ExitStack() as undo:
        # After a cell that awaits, ipykernel's handler only tells the event loop, which we block.
        if handler := signal.getsignal(signal.SIGINT):
            undo.callback(signal.signal, signal.SIGINT, handler)
            signal.signal(signal.SIGINT, signal.default_int_handler)
        for stream, number in printing:
            if stream in open_streams and stream.cancelled < number:
                with suppress(Error):
                    stream.wait_for(min(number, stream.submitted))
