"""`await`: a task asks after its mark between sleeps, so there is no thread to stop or to join."""

from __future__ import annotations

import signal
import time
from typing import TYPE_CHECKING

from lanewise.runtime.base import process

if TYPE_CHECKING:
    from lanewise.runtime.streams.events import SyncPoint

EAGER = 0.001
"""An event loop's shortest sleep. For this long, a task only lets the others have their turn."""
LATENESS = 1 / 16
"""A sleep, as a part of the wait so far."""
LONGEST_SLEEP = 0.02


async def reach(point: SyncPoint) -> None:
    import asyncio  # which takes long to import

    start = time.monotonic()
    try:
        while not point.wait(0):
            point.look_for_stall()
            waited = time.monotonic() - start
            await asyncio.sleep(0 if waited < EAGER else min(waited * LATENESS, LONGEST_SLEEP))
    except asyncio.CancelledError:
        if _has_seen_ctrl_c():
            process.abandon_work()
        raise


def _has_seen_ctrl_c() -> bool:
    """`asyncio.run` answers Ctrl-C by cancelling its task. Only its handler knows the reason."""
    method = getattr(signal.getsignal(signal.SIGINT), "func", None)
    return bool(getattr(getattr(method, "__self__", None), "_interrupt_count", 0))
