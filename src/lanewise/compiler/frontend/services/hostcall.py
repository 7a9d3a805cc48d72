"""How a kernel sends messages to the host. `native/queue/hostcall.cpp` is the other end.

`Area.MAIL` is pinned memory. Each of its words has one writer at a time, and is only loaded and
stored. It holds the host's progress, mailboxes for replies, and a ring of messages. A word of a
message or a reply carries a stamp beside its data, so it needs no flag, no fence and no clearing.
Places in the ring and mailboxes are handed out in order, by atomics on `Area.COUNTERS`.

Lanes that run in lockstep leave a loop together. So each wait is one loop, inside which a lane both
takes and gives up what others wait for, and the test that ends it is against a word that it has
just loaded: or LLVM would move a lane's last steps behind the loop, where it would never get.
So is the test before it takes anything: or LLVM would merge that step of two branches' waits, and
lanes that stand idle in one would hold what the other waits for.
"""

from typing import Any

from lanewise.compiler.code import Area, Setting
from lanewise.compiler.frontend.services.primitives import (
    area,
    fail_late,
    pause,
    read_mail,
    setting,
    system_fence,
    write_mail,
)
from lanewise.language import atomic

BOXES, BOX_WORDS, RING_BITS = 128, 328, 18
RING_WORDS = 1 << RING_BITS
READ, TROUBLES, BOXES_AT = 0, 1, 16
"""In the mail: the ring's words that the host is done with, and its errors in printing."""
RING_AT = BOXES_AT + BOXES * BOX_WORDS

CLAIMED, KNOWN_READ, LAST_LINE, ZERO, TICKETS, TURNS_AT = range(0, 96, 16)
"""In the counters, each in a cache line of its own."""
COUNTER_WORDS = TURNS_AT + BOXES

LINE, CALL, END = range(3)
NEW, QUEUED, SENDING, SENT, DONE = range(5)


def print_line(request: int, words: tuple[int, ...]) -> None:
    end = _post((_header(LINE, request, len(words), 0), *words))
    atomic.max(area(Area.COUNTERS), LAST_LINE, end)


def call_host(request: int, words: tuple[int, ...], blank: tuple[int, ...]) -> tuple[int, ...]:
    """The reply has as many words as `blank`. Each side sees what the other wrote before."""
    counters = area(Area.COUNTERS)
    system_fence()
    header = _header(CALL, request, len(words) + 1, len(blank))
    stage, ticket, place, reply, turns = NEW, atomic.load(counters, ZERO), 0, blank, 0
    while True:
        zero = atomic.load(counters, ZERO)
        if stage == NEW + zero:
            stage, ticket = QUEUED, atomic.add(counters, TICKETS, 1)
        box, turn = int(ticket % BOXES), ticket // BOXES
        message = (header, int(ticket) % 2**56, *words)
        if stage == QUEUED and atomic.load(counters, TURNS_AT + box) == turn:
            stage, place = SENDING, int(atomic.add(counters, CLAIMED, len(message)))
        if stage == SENDING and _send(place, message):
            stage = SENT
        if stage == SENT:
            reply = (*[read_mail(BOXES_AT + box * BOX_WORDS + k) for k in range(len(blank))],)
            if not sum([(word >> 32) ^ (turn + 1) % 2**31 for word in reply]):
                atomic.store(counters, TURNS_AT + box, turn + 1)
                stage = DONE
        if stage == DONE + zero:
            break
        pause(turns)
        turns += 1
    system_fence()
    return (*[word % 2**32 for word in reply],)


def end_mail(prints: bool) -> None:
    """Tell the host that a launch is over, once its lines have been written."""
    trouble = 0
    if prints:
        is_behind = read_mail(READ) < atomic.load(area(Area.COUNTERS), LAST_LINE)
        system_fence()
        if is_behind or read_mail(TROUBLES):
            trouble = call_host(setting(Setting.FIRST_REQUEST), (), (0,))[0]
    _post((_header(END, 0, 0, 0),))
    fail_late(trouble)


def _header(kind: int, request: int, length: int, reply_length: int) -> int:
    return kind << 52 | reply_length << 42 | length << 32 | request


def _post(message: tuple[int, ...]) -> int:
    """Send a message that has no reply. Gives its end in the ring."""
    counters = area(Area.COUNTERS)
    place, turns = -1, 0
    while True:
        zero = int(atomic.load(counters, ZERO))
        if place < zero:
            place = int(atomic.add(counters, CLAIMED, len(message)))
        if int(_send(place, message)) == 1 + zero:
            return place + len(message)
        pause(turns)
        turns += 1


def _send(place: int, message: tuple[Any, ...]) -> bool:
    """Write a message, if the ring has room. Only the first that doesn't fit asks the host."""
    counters = area(Area.COUNTERS)
    end, room = place + len(message), atomic.load(counters, KNOWN_READ) + RING_WORDS
    if place <= room < end:
        read = read_mail(READ)
        atomic.max(counters, KNOWN_READ, read)
        room = read + RING_WORDS
    if room < end:
        return False
    for word in message:
        lap = ((place >> RING_BITS) + 1) % 128
        write_mail(RING_AT + place % RING_WORDS, lap << 56 | word)
        place += 1
    return True
