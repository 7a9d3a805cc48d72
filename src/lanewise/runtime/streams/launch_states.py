"""Launch states: what the one hidden argument of a kernel points to.

A state is a count of failed work-items, and the address of its stream's one failure report, which
is in host memory. A launch that doesn't fail writes to neither, so neither needs to be prepared
before it or copied after it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from lanewise._contract import CANCEL_BYTES, REPORT_WORDS, STATE_BYTES, STATE_COUNT, STATE_REPORT
from lanewise._native import SLOTS
from lanewise.runtime.base.layout import bytes_at
from lanewise.runtime.streams.owner import StreamOwner

REPORT_BYTES = 8 * REPORT_WORDS

explaining: set[int] = set()
"""The threads that may have taken a report, and have yet to make its exception."""


class States:
    """Consecutive states at `address`. The host uses them through `mirror`, which may be equal."""

    def __init__(self, devctx: StreamOwner, count: int, address: int, mirror: int, report: int):
        self._devctx, self._shift = devctx, mirror - address
        self.states = range(address, address + count * STATE_BYTES, STATE_BYTES)
        self._words = bytes_at(mirror, count * STATE_BYTES).view(np.uint64).reshape(count, -1)
        self._words[:, STATE_COUNT], self._words[:, STATE_REPORT] = 0, report
        self._copy(address, mirror, self._words.nbytes)

    def counts(self) -> dict[int, int]:
        """The counts that aren't 0, by their states."""
        self._copy(self.states.start + self._shift, self.states.start, self._words.nbytes)
        counts = self._words[:, STATE_COUNT]
        return {self.states[slot]: int(counts[slot]) for slot in counts.nonzero()[0].tolist()}

    def clear(self, states: Iterable[int]) -> None:
        for state in filter(self.states.__contains__, states):
            self._words[self.states.index(state), STATE_COUNT] = 0
            self._copy(state, state + self._shift, self._words.itemsize)

    def _copy(self, destination: int, source: int, size: int) -> None:
        if self._shift:
            self._devctx.copy_now(destination, source, size)


class Ring(States):
    """A stream's report, and its states in device memory. Command `n` has state `n % SLOTS`."""

    def __init__(self, devctx: StreamOwner) -> None:
        with ExitStack() as undo:
            address = devctx.allocate_unpooled(size := SLOTS * STATE_BYTES + CANCEL_BYTES, "device")
            undo.callback(devctx.driver.free, address, "device")
            self.report_address = report = devctx.allocate_unpooled(REPORT_BYTES + size, "host")
            undo.callback(devctx.driver.free, report, "host")
            self.report = bytes_at(report, REPORT_BYTES).view(np.uint64)
            self.report[:] = 0
            super().__init__(devctx, SLOTS, address, report + REPORT_BYTES, report)
            words = report + REPORT_BYTES + SLOTS * STATE_BYTES
            bytes_at(words, CANCEL_BYTES).view(np.uint64)[:] = 0, words, 0, 0
            self._copy(self.states.stop, words, CANCEL_BYTES)
            self.close = undo.pop_all().close


class Table(States):
    """The states of the launches that a graph repeats on a stream, with each launch's owner.

    They are in host memory, unless the device has no atomics there.
    """

    def __init__(self, devctx: StreamOwner, owners: Sequence[Any], report: int) -> None:
        self.owners, size = owners, len(owners) * STATE_BYTES
        self._mirror = self._storage = devctx.allocate_idle(size, staging=True)
        if "host_atomics" not in devctx.device.features:
            self._storage = devctx.allocate_idle(size, staging=False)
        address, mirror = self._storage.block.address, self._mirror.block.address
        super().__init__(devctx, len(owners), address, mirror, report)
