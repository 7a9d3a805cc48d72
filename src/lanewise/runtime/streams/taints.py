"""A failure follows its data: each block knows which of its ranges a failure has reached.

When a failure is found, `spread` replays the commands that are still pending on all streams. A
command that comes later meets the failure as it is submitted. So work that doesn't fail pays only
for the log of its accesses.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar
from weakref import ref

from lanewise._native import Block, Storage, View
from lanewise.runtime.base import callers
from lanewise.runtime.base.process import bookkeeping
from lanewise.runtime.streams.failures import Failure, next_error

Bounds: TypeAlias = tuple[int, int]
Members = TypeVar("Members", int, frozenset[Failure])
"""Some failures. In `spread` they are an integer's bits, as thousands may reach one array."""


class Access(NamedTuple):
    """A range that a command reads or writes."""

    memory: Block | Storage
    """A storage stands for external memory, all of which has one block."""
    serial: int
    begin: int
    end: int
    write: bool
    is_dense: bool
    """Whether it is a write whose elements fill the range."""

    @property
    def block(self) -> Block:
        return self.memory.block if isinstance(self.memory, Storage) else self.memory


COPY_KERNEL = "lanewise.copy"
"""The name of the kernel that makes strided copies."""


def is_copy(owner: Any) -> bool:
    """Whether a command with this owner is a copy or a fill, and no launch or graph."""
    return owner is None or getattr(owner, "name", None) == COPY_KERNEL


def access_of(view: View, write: bool) -> Access:
    block = view._storage.block
    memory = view._storage if block.devctx is None else block
    return Access(memory, block.serial, *view._bounds, write, write and view._is_dense)


class Step(NamedTuple):
    """A pending command, or one of a graph's."""

    accesses: Sequence[Access]
    is_copy: bool
    """Whether it replaces all elements of its outputs. A kernel may leave any as it is."""
    failures: Sequence[Failure]
    """Its own."""


class Taints:
    """A block's `failures`."""

    def __init__(self) -> None:
        self.ranges: dict[Bounds, frozenset[Failure]] = {}
        self.imports: dict[Bounds, Callable[[], Any]] = {}
        """Each range of external memory lasts as long as the storage through which it was written.
        After that its owner may use the addresses for anything."""


def spread(steps: Sequence[Step], failures: Sequence[Failure]) -> list[int]:
    """Pass new failures on through the steps. For each, gives a bit for each that reaches it."""
    bits = {failure: 1 << place for place, failure in enumerate(failures)}
    arrays: defaultdict[tuple[Block, int], dict[Bounds, int]] = defaultdict(dict)
    reached, tainted = [], []
    for accesses, is_copy, own in steps:
        found = sum(map(bits.__getitem__, own))
        for each in accesses:
            if not (each.write and is_copy):
                for members in _within(arrays[each.block, each.serial], each.begin, each.end):
                    found |= members
        for each in filter(_is_write, accesses):
            ranges, bounds = arrays[each.block, each.serial], (each.begin, each.end)
            if is_copy and each.is_dense:
                _erase(ranges, *bounds, -1)
            if found and each.begin < each.end:
                ranges[bounds] = ranges.get(bounds, 0) | found
                tainted.append(each)
        reached.append(found)
    for (block, serial), ranges in arrays.items():
        if serial == block.serial:  # or else that array has been freed
            for bounds, members in ranges.items():
                _add(block, bounds, frozenset(members_of(members, failures)))
    for each in tainted:
        _note_import(each)
    return reached


def members_of(bits: int, failures: Sequence[Failure]) -> Iterator[Failure]:
    while bits:
        yield failures[(bits & -bits).bit_length() - 1]
        bits &= bits - 1


def raise_within(block: Block, begin: int, end: int) -> None:
    """Raise a failure that has reached the range, unless the caller has had them all."""
    if block.failures is not None:
        with bookkeeping:
            found = _failures_in(block, begin, end)
        _raise_new(found)


def forget(view: View) -> None:
    """The host has replaced all within the view's bounds."""
    if (block := view._storage.block).failures is not None:
        with bookkeeping:
            _clear(block, *view._bounds, _failures_in(block, *view._bounds))


def meet(owner: Any, reads: Sequence[View], writes: Sequence[View]) -> Callable[[], None]:
    """A command is about to use memory that a known failure may have reached.

    A launch raises that. A copy passes it on. A caller that has had the failure has accepted the
    data, so what it writes is clean, once it calls the result for a command that was queued.
    """
    inputs, outputs = [access_of(v, False) for v in reads], [access_of(v, True) for v in writes]
    caller, is_launch = callers.current(), not is_copy(owner)
    with bookkeeping:
        read, old = (
            frozenset().union(*(_failures_in(each.block, each.begin, each.end) for each in group))
            for group in (inputs, outputs)
        )
        passed = frozenset(each for each in read if not is_launch and each.is_new_to(caller))
        for each in outputs if passed else ():
            _add(each.block, (each.begin, each.end), passed)
            _note_import(each)
    if is_launch:
        _raise_new(read | old)

    def clean() -> None:
        with bookkeeping:
            for each in outputs:
                if is_launch or each.is_dense:
                    _clear(each.block, each.begin, each.end, old - passed)

    return clean


def _raise_new(failures: Iterable[Failure]) -> None:
    caller = callers.current()
    if new := [each for each in failures if each.is_new_to(caller)]:
        raise next_error(new)[0]


def _failures_in(block: Block, begin: int, end: int) -> frozenset[Failure]:
    taints: Taints | None = block.failures
    if taints is None:
        return frozenset()
    for bounds in [bounds for bounds, storage in taints.imports.items() if storage() is None]:
        del taints.imports[bounds]
        _clear(block, *bounds, frozenset().union(*_within(taints.ranges, *bounds)))
    return frozenset().union(*_within(taints.ranges, begin, end))


def _add(block: Block, bounds: Bounds, failures: frozenset[Failure]) -> None:
    taints = block.failures = block.failures or Taints()
    taints.ranges[bounds] = taints.ranges.get(bounds, frozenset()) | failures


def _note_import(write: Access) -> None:
    if isinstance(write.memory, Storage) and (taints := write.block.failures):
        taints.imports[write.begin, write.end] = ref(write.memory)


def _clear(block: Block, begin: int, end: int, failures: frozenset[Failure]) -> None:
    if (taints := block.failures) is not None:
        _erase(taints.ranges, begin, end, failures)
        if not taints.ranges:
            block.failures = None


def _is_write(access: Access) -> bool:
    return access.write


def _within(ranges: dict[Bounds, Members], begin: int, end: int) -> list[Members]:
    return [members for (x, y), members in ranges.items() if x < end and begin < y]


def _erase(ranges: dict[Bounds, Members], begin: int, end: int, which: Members) -> None:
    for x, y in [(x, y) for x, y in ranges if x < end and begin < y]:
        members = ranges.pop((x, y))
        left = members ^ (members & which)
        pieces = (x, begin, members), (max(x, begin), min(y, end), left), (end, y, members)
        for first, last, kept in pieces if left != members else [(x, y, members)]:
            if first < last and kept:
                ranges[first, last] = ranges.get((first, last), kept) | kept
