"""The launch plan of a kernel that prints, calls the host or allocates."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import _environment, _native
from lanewise._contract import REPLY_SLOTS
from lanewise.api.launch import compiling
from lanewise.api.launch.plans import LaunchPlan
from lanewise.compiler import areas
from lanewise.compiler.code import Area, Code, Setting, Source
from lanewise.compiler.failures import LATE_SITE, SITE_WORD, VALUES_WORD
from lanewise.compiler.hostcall_requests import CallRequest, PendingErrors, PrintRequest
from lanewise.compiler.signature import Variant
from lanewise.errors import LaunchError, OutOfMemoryError, error_of
from lanewise.runtime.base import scope
from lanewise.runtime.code.hostcall_server import Client
from lanewise.runtime.contexts.device_context import DeviceContext
from lanewise.runtime.streams import failures, notebooks
from lanewise.runtime.streams.stream_impl import StreamImpl

HEAP_BYTES = 1 << 30
"""The default, unless an eighth of the device's memory is less."""

_RECLAIMERS = 16, 256
"""The number and the size of the epilogue kernel's groups, if it has to sweep the heap."""


class HostcallPlan(LaunchPlan):
    """Each launch is followed by the epilogue kernel, in the same command."""

    def __init__(self, name: str, code: Code, devctx: DeviceContext, variant: Variant) -> None:
        super().__init__(name, code, devctx, variant)
        used = {each.axis for each in code.parameters if each.source is Source.AREA}
        has_hostcalls, allocates = Area.HOSTCALL in used, Area.PAGES in used
        requests = code.sites.requests
        words: dict[tuple[Source, int], int] = {}
        buffer = None
        self._print_errors = PendingErrors()
        self._calls = [request for request in requests if isinstance(request, CallRequest)]
        self.prints = any(isinstance(request, PrintRequest) for request in requests)
        if has_hostcalls:
            if not requests:
                message = f"{name} prints or calls the host, which it can't do from a binary"
                raise error_of(LaunchError, NotImplementedError, message)
            buffer, address, counters = devctx.services.connect(8 * (areas.LAPS_AT + REPLY_SLOTS))
            self._client = Client(buffer, requests, self._print_errors.add)
            words[Source.AREA, Area.HOSTCALL], words[Source.AREA, Area.COUNTERS] = address, counters
            words[Source.SETTING, Setting.FIRST_REQUEST] = self._client.first
        if used & {Area.PAGES, Area.HEAP}:
            words |= _heap(devctx)
        for place, (source, _, axis) in enumerate(code.parameters):
            if source in (Source.AREA, Source.SETTING):
                self.set_word(place, words[source, axis])
        if has_hostcalls or allocates:
            uses = has_hostcalls, has_hostcalls and self.prints, allocates
            epilogue = compiling.epilogue_kernel(devctx.driver.target, *uses)
            # The CPU's workers must share one launch state, as its address names the launch in the
            # heap, and a host call keeps only its first exceptions.
            one_state = allocates or bool(self._calls)
            self.set_epilogue(self._command(epilogue, words, allocates), buffer, one_state)

    def _command(
        self, code: Code, words: dict[tuple[Source, int], int], sweeps_heap: bool
    ) -> _native.Command:
        self._epilogue = LaunchPlan(self.name, code, self.devctx)
        count, size = _RECLAIMERS if sweeps_heap else (1, 1)
        groups, group = (count, 1, 1), (min(size, self._epilogue.loaded.max_group_size), 1, 1)
        for source, sizes in ((Source.GROUPS, groups), (Source.GROUP_SIZE, group)):
            words |= {(source, axis): size for axis, size in enumerate(sizes)}
        words[Source.STATE, 0] = 0
        values = [words[source, axis] for source, _, axis in code.parameters]
        function = self._epilogue.function
        return _native.Command.launch(function, values, groups, group, code.scratch.fixed)

    def prepare(self, stream: StreamImpl) -> None:
        """C++ calls this before each launch."""
        if self.prints and scope.get().interceptor is None:
            notebooks.expect_lines(stream)

    def explain(self, report: Sequence[int], count: int) -> BaseException:
        if report[SITE_WORD] == LATE_SITE:
            error = self._print_errors.take(report[VALUES_WORD])
        else:
            error = super().explain(report, count)
        # Other threads may cause more exceptions while we look, and may have taken their reports.
        earlier = [(call.errors, call.errors.numbers()) for call in self._calls]
        is_idle = all(each.is_idle() for each in list(self.devctx.streams.values()))
        if is_idle and failures.count_unexplained(self) <= 1:
            for errors, numbers in earlier:  # no report is left that could name one
                errors.drop(numbers)
        return error


def _heap(devctx: DeviceContext) -> dict[tuple[Source, int], int]:
    pages = _heap_bytes(devctx.driver.memory_info().total) // areas.PAGE_BYTES
    size = pages * areas.BYTES_WITH_COUNTS
    try:
        address = devctx.services.area(Area.HEAP, size, clear=False)
    except OutOfMemoryError as error:
        message = f"{error}, for lw.malloc()'s heap. LANEWISE_HEAP_BYTES can make that smaller"
        raise OutOfMemoryError(message) from None
    pages = devctx.services.size_of(Area.HEAP) // areas.BYTES_WITH_COUNTS
    table = devctx.services.area(Area.PAGES, 8 * (areas.HEADER_WORDS + pages))
    return {
        (Source.AREA, Area.HEAP): address,
        (Source.AREA, Area.PAGES): table,
        (Source.SETTING, Setting.HEAP_PAGES): pages,
    }


def check_environment() -> None:
    """Raise if `LANEWISE_HEAP_BYTES` is wrong, as the first kernel that allocates would."""
    _heap_bytes(HEAP_BYTES)


def _heap_bytes(total: int) -> int:
    chosen = _environment.number("LANEWISE_HEAP_BYTES", areas.PAGE_BYTES, areas.MAX_HEAP_BYTES)
    return chosen or min(HEAP_BYTES, total // 8)
