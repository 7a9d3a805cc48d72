"""How a kernel sends messages to the host. `native/queue/hostcall.cpp` is the other end.

The hostcall buffer is pinned memory. Each of its words has one writer at a time, and is only loaded
and stored. It holds the host's read position, slots for replies, and a ring of messages. Each word
of a message or a reply carries its lap's stamp, so it needs no flag, no fence and no clearing.
Ring positions and reply slots are allocated in order, by atomics on `Area.COUNTERS`.

Lanes in lockstep leave a loop together. So each wait is one loop, inside which a lane both acquires
and releases whatever other lanes wait for. Two of its tests compare with a zero that was just
loaded. In the exit test, that stops LLVM from sinking the release below the loop, which the lane
would never reach. In the test before the acquire, it stops LLVM from hoisting that step out of two
branches' waits, where the inactive lanes of one would hold what the other waits for.
"""

from typing import Any

from lanewise import _contract as layout
from lanewise._contract import Message
from lanewise.compiler.areas import CLAIMED, KNOWN_READ, LAPS_AT, LAST_LINE, TICKETS, ZERO
from lanewise.compiler.code import Area, Setting
from lanewise.compiler.frontend.services.primitives import (
    area,
    cancel_words,
    fail_late,
    pause,
    read_buffer,
    setting,
    system_fence,
    write_buffer,
)
from lanewise.language import atomic

NEW, QUEUED, SENDING, SENT, DONE = range(5)


def print_line(request: int, words: tuple[int, ...]) -> None:
    end = _post((_header(Message.LINE, request, len(words), 0), *words))
    atomic.max(area(Area.COUNTERS), LAST_LINE, end)


def call_host(request: int, words: tuple[int, ...], blank: tuple[int, ...]) -> tuple[int, ...]:
    """The reply has as many words as `blank`. Each side sees the other's earlier writes."""
    address, number = cancel_words()
    return _call(request, (address, min(number, 2**layout.MESSAGE_DATA_BITS - 1), *words), blank)


def _call(request: int, words: tuple[int, ...], blank: tuple[int, ...]) -> tuple[int, ...]:
    """The first two words tell the host whether the launch is cancelled, unless they are 0."""
    counters = area(Area.COUNTERS)
    system_fence()
    header = _header(Message.CALL, request, len(words) + 1, len(blank))
    stage, ticket, position, reply, tries = NEW, atomic.load(counters, ZERO), 0, blank, 0
    while True:
        zero = atomic.load(counters, ZERO)
        if stage == NEW + zero:
            stage, ticket = QUEUED, atomic.add(counters, TICKETS, 1)
        slot, lap = int(ticket % layout.REPLY_SLOTS), ticket // layout.REPLY_SLOTS
        message = (header, int(ticket) % 2**layout.MESSAGE_DATA_BITS, *words)
        if stage == QUEUED and atomic.load(counters, LAPS_AT + slot) == lap:
            stage, position = SENDING, int(atomic.add(counters, CLAIMED, len(message)))
        if stage == SENDING and _send(position, message):
            stage = SENT
        if stage == SENT:
            start = layout.REPLIES_AT + slot * layout.REPLY_WORDS
            reply = (*[read_buffer(start + k) for k in range(len(blank))],)
            stamp = (lap + 1) % layout.REPLY_STAMPS
            if not sum([(word >> layout.REPLY_DATA_BITS) ^ stamp for word in reply]):
                atomic.store(counters, LAPS_AT + slot, lap + 1)
                stage = DONE
        if stage == DONE + zero:
            break
        pause(tries)
        tries += 1
    system_fence()
    return (*[word % 2**layout.REPLY_DATA_BITS for word in reply],)


def post_end(prints: bool) -> None:
    """Tell the host that a launch is over, once its lines have been written."""
    error = 0
    if prints:
        is_behind = read_buffer(layout.READ_AT) < atomic.load(area(Area.COUNTERS), LAST_LINE)
        system_fence()
        if is_behind or read_buffer(layout.PRINT_ERRORS_AT):
            error = _call(setting(Setting.FIRST_REQUEST), (0, 0), (0,))[0]
    _post((_header(Message.END, 0, 0, 0),))
    fail_late(error)


def _header(kind: Message, request: int, length: int, reply_length: int) -> int:
    high = (kind.value << layout.REPLY_LENGTH_BITS | reply_length) << layout.LENGTH_BITS | length
    return high << layout.REQUEST_BITS | request


def _post(message: tuple[int, ...]) -> int:
    """Send a message that has no reply. Gives the position of its end in the ring."""
    counters = area(Area.COUNTERS)
    position, tries = -1, 0
    while True:
        zero = int(atomic.load(counters, ZERO))
        if position < zero:
            position = int(atomic.add(counters, CLAIMED, len(message)))
        if int(_send(position, message)) == 1 + zero:
            return position + len(message)
        pause(tries)
        tries += 1


def _send(position: int, message: tuple[Any, ...]) -> bool:
    """Write a message, if the ring has room. Only the first that doesn't fit polls the host."""
    counters = area(Area.COUNTERS)
    end, room = position + len(message), atomic.load(counters, KNOWN_READ) + layout.RING_WORDS
    if position <= room < end:
        read = read_buffer(layout.READ_AT)
        atomic.max(counters, KNOWN_READ, read)
        room = read + layout.RING_WORDS
    if room < end:
        return False
    for word in message:
        lap = ((position >> layout.RING_BITS) + 1) % layout.MESSAGE_STAMPS
        stamped = lap << layout.MESSAGE_DATA_BITS | word
        write_buffer(layout.RING_AT + position % layout.RING_WORDS, stamped)
        position += 1
    return True
