"""One device's immediate command lists in one native context, and their C++ queues."""

from __future__ import annotations

from collections import defaultdict
from contextlib import ExitStack
from ctypes import addressof
from functools import partial
from typing import NoReturn

from lanewise import _native
from lanewise.drivers.level_zero import binding
from lanewise.drivers.level_zero.binding import IN_ORDER_SINCE, QUEUE_SIGNATURES, Flag
from lanewise.drivers.level_zero.calls import Calls
from lanewise.drivers.level_zero.contexts import NativeContext
from lanewise.drivers.level_zero.hardware import Engine, Hardware
from lanewise.errors import Error, error_of

POOL_EVENTS = 128
IDLE_STREAMS = 8
"""How many destroyed streams of each priority keep their lists, for reuse."""
GRID_SIZE = 2**31
"""The most work-items along an axis of one grid under `over`. Intel counts them in 32 bits."""
PRIORITIES = {
    -1: Flag.COMMAND_QUEUE_PRIORITY_PRIORITY_LOW,
    0: Flag.COMMAND_QUEUE_PRIORITY_NORMAL,
    1: Flag.COMMAND_QUEUE_PRIORITY_PRIORITY_HIGH,
}
"""Before Xe3P, Intel's driver gives the high and the normal priority one hardware queue, and only
the low one its own. So while a stream above 0 exists, the kernels of those at 0 go to low-priority
lists. They don't always, as each submission there is a system call."""
_ELSEWHERE = "is in another context: borrow that with lw.Context.from_native"

# A signal flushes, and a wait invalidates, the caches that the host and the copy engine don't see.
_EVENTS = [
    binding.EventDesc(
        index=index, signal=Flag.EVENT_SCOPE_FLAG_HOST, wait=Flag.EVENT_SCOPE_FLAG_HOST
    )
    for index in range(POOL_EVENTS)
]


class Streams:
    def __init__(self, calls: Calls, hardware: Hardware, context: NativeContext) -> None:
        self._calls, self._hardware, self._context = calls, hardware, context
        self._in_order = calls.version >= IN_ORDER_SINCE
        self._list_flags = Flag.COMMAND_QUEUE_FLAG_IN_ORDER if self._in_order else 0
        self._device: _native.ZeDevice | None = None
        self._queues: dict[int, _native.ZeQueue] = {}
        self._owned: dict[int, tuple[int, int]] = {}
        """The priority and the copy list that go with each compute list in use."""
        self._idle: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        # C++ reads these descriptors for as long as the queues live.
        self._for_graphs = {each: self._queue_desc(hardware.compute, each) for each in PRIORITIES}
        self._descriptions = {
            "pool": binding.EventPoolDesc(
                flags=Flag.EVENT_POOL_FLAG_HOST_VISIBLE, count=POOL_EVENTS
            ),
            "host": binding.HostMemAllocDesc(),
            "list": binding.CommandListDesc(commandQueueGroupOrdinal=hardware.compute.ordinal),
            "fence": binding.FenceDesc(),
            "low": self._queue_desc(hardware.compute, -1, self._list_flags),
        }

    def create(self, priority: int) -> int:
        priority = (priority > 0) - (priority < 0)
        with ExitStack() as undo:
            self._context.retain()
            undo.callback(self._context.release)
            with self._context.lock:
                self._start()
                idle = self._idle[priority]
                compute, copy = idle.pop() if idle else self._create_lists(priority)
                stale = self._queues.get(compute)  # a borrowed one, which its owner has destroyed
                self._owned[compute] = priority, copy
                self._queues[compute] = self._connect(compute, copy, self._in_order, priority)
                self._note_priorities()
            undo.pop_all()
        if stale is not None:
            self._close(stale)
        return compute

    def destroy(self, compute: int) -> None:
        queue = self._queues[compute]
        queue.wait()  # a record or a wait may follow the last of its work
        self._close(queue)
        with self._context.lock:
            del self._queues[compute]
            priority, copy = self._owned.pop(compute)
            self._note_priorities()
            try:
                if len(self._idle[priority]) < IDLE_STREAMS:
                    self._idle[priority].append((compute, copy))
                else:
                    self._destroy_lists(compute, copy)
            finally:
                self._context.release()

    def queue(self, stream: int) -> _native.ZeQueue:
        self._calls.check()
        if (queue := self._queues.get(stream)) is not None:
            return queue
        # The stream that asks has yet to make an object in the context, but keeps it from then on.
        with self._context.lock:
            if stream not in self._queues:
                self._check_borrowed(stream)
                self._start()
                self._queues[stream] = self._connect(stream, 0, False, 0)
                self._queues[stream].expose()
            return self._queues[stream]

    def forget(self, graph: _native.ZeGraph) -> None:
        for queue in list(self._queues.values()):
            self._calls.require("releasing a graph", queue.forget(graph))

    def _note_priorities(self) -> None:
        assert self._device is not None
        self._device.set_urgent(any(priority > 0 for priority, _ in self._owned.values()))

    def _check_borrowed(self, stream: int) -> None:
        calls, problem = self._calls, None
        idle = any(stream in pair for pairs in self._idle.values() for pair in pairs)
        if stream < 4096 or idle:
            problem = "is no Level Zero command list"
        elif not self._context.handle:
            problem = _ELSEWHERE
        elif calls.has("zeCommandListIsImmediate"):
            if not calls.get("zeCommandListIsImmediate", stream):
                problem = "is a regular command list, and a stream is an immediate one"
            elif calls.get("zeCommandListGetContextHandle", stream) != self._context.handle:
                problem = _ELSEWHERE
            elif calls.get("zeCommandListGetDeviceHandle", stream) != self._hardware.handle:
                problem = f"is another device's, and not {self._hardware.name}'s"
        if problem:
            raise error_of(Error, ValueError, f"the stream {stream:#x} {problem}")

    def _start(self) -> None:
        if self._device is not None:
            return
        calls, platform, handle = self._calls, self._context.platform, self._hardware.handle
        addresses = {name: calls.api.address(name) for name in QUEUE_SIGNATURES if calls.has(name)}
        addresses |= {name: addressof(each) for name, each in self._descriptions.items()}
        addresses["driver"] = platform.handle
        peers = [
            each for each in platform.devices if each != handle and platform.are_peers(handle, each)
        ]
        events = [addressof(each) for each in _EVENTS]
        self._device = _native.ZeDevice(addresses, self._context.handle, [handle, *peers], events)
        self._context.at_end(self._drop_streams, self._drop_events)

    def _connect(self, compute: int, copy: int, in_order: bool, priority: int) -> _native.ZeQueue:
        assert self._device is not None
        hardware = self._hardware
        pattern_bytes = hardware.copy.pattern_bytes if hardware.copy else 0
        for_graphs = addressof(self._for_graphs[priority])
        lists = compute, copy, pattern_bytes, in_order, for_graphs, priority == 0
        raise_status = partial(_raise_status, self._calls, self._device)
        max_groups = hardware.limits.max_groups
        queue = _native.ZeQueue(raise_status, self._device, lists, max_groups, GRID_SIZE)
        self._calls.queues[id(queue)] = queue
        return queue

    def _queue_desc(self, engine: Engine, priority: int, flags: int = 0) -> binding.Tagged:
        return binding.CommandQueueDesc(
            ordinal=engine.ordinal,
            flags=flags,
            mode=Flag.COMMAND_QUEUE_MODE_ASYNCHRONOUS,
            priority=PRIORITIES[priority],
        )

    def _create_lists(self, priority: int) -> tuple[int, int]:
        def create(engine: Engine, priority: int) -> int:
            where = self._context.handle, self._hardware.handle
            description = self._queue_desc(engine, priority, self._list_flags)
            return self._calls.get("zeCommandListCreateImmediate", *where, description)

        compute = create(self._hardware.compute, priority)
        try:  # few copy engines have priorities
            return compute, create(self._hardware.copy, 0) if self._hardware.copy else 0
        except BaseException:
            self._destroy_lists(compute)
            raise

    def _destroy_lists(self, *lists: int) -> None:
        for each in filter(None, lists):
            self._calls("zeCommandListDestroy", each)

    def _close(self, queue: _native.ZeQueue) -> None:
        self._calls.queues.pop(id(queue), None)
        self._calls.require("closing a stream", queue.close())

    def _drop_streams(self) -> None:
        while self._queues:
            self._close(self._queues.popitem()[1])
        for idle in self._idle.values():
            while idle:
                self._destroy_lists(*idle.pop())

    def _drop_events(self) -> None:
        device, self._device = self._device, None
        assert device is not None
        self._calls.require("destroying events", device.close())


def _raise_status(calls: Calls, device: _native.ZeDevice, status: int) -> NoReturn:
    calls.note_reason(status, device.take_reason())
    calls.raise_status("queued work", status)
