"""`await`: a task polls its sync point between sleeps, so there is no thread to stop or to join."""

from __future__ import annotations

import signal
import time

from lanewise.runtime.streams import registry
from lanewise.runtime.streams.sync_points import SyncPoint

EAGER = 0.001
"""An event loop's shortest sleep. For this long, a task only yields to the others."""
LATENESS = 1 / 16
"""A sleep, as a fraction of the wait so far."""
LONGEST_SLEEP = 0.02


async def reach(point: SyncPoint) -> None:
    import asyncio  # which takes long to import

    start = time.monotonic()
    try:
        while not point.poll():
            point.check_for_stall()
            waited = time.monotonic() - start
            await asyncio.sleep(0 if waited < EAGER else min(waited * LATENESS, LONGEST_SLEEP))
    except asyncio.CancelledError:
        if _has_seen_ctrl_c():
            registry.on_interrupted_wait()
        raise


def _has_seen_ctrl_c() -> bool:
    """`asyncio.run` answers Ctrl-C by cancelling its task. Only its handler knows the reason."""
    method = getattr(signal.getsignal(signal.SIGINT), "func", None)
    return bool(getattr(getattr(method, "__self__", None), "_interrupt_count", 0))
