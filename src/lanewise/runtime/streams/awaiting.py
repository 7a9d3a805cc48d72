"""`await`: a task polls its sync point between sleeps, so there is no thread to stop or to join."""

from __future__ import annotations

import signal
import time
from inspect import getclosurevars, isfunction

from lanewise.runtime.streams.sync_points import INTERRUPTS, SyncPoint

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
            point.stream.interrupt(point.number)
        else:  # as by `asyncio.timeout`
            point.stream.note_timeout(point.number)
        raise
    except INTERRUPTS:
        point.stream.interrupt(point.number)
        raise


def _has_seen_ctrl_c() -> bool:
    """`asyncio.run` and Jupyter answer Ctrl-C by cancelling a task. Only their handlers know."""
    handler = signal.getsignal(signal.SIGINT)
    if getattr(handler, "__module__", None) == "ipykernel.ipkernel" and isfunction(handler):
        return bool(
            (seen := getclosurevars(handler).nonlocals.get("sigint_future")) and seen.done()
        )
    runner = getattr(getattr(handler, "func", None), "__self__", None)
    return bool(getattr(runner, "_interrupt_count", 0))
