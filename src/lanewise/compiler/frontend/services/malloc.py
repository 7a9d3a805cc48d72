"""The device's allocator, behind `lw.malloc` and `lw.free`. No work-item ever waits for another.

`Area.HEAP` is cut into pages, and `Area.PAGES` has a word for each, which is 0 while it is free:

    bits 20 to 63   the launch that owns it
    bits 16 to 19   its kind: slots of one size, or the head or a further page of a larger block
    bits  0 to 15   a bitmap of the slots that are taken; or the block's pages, saturated

Large blocks fill the heap from one end, and slots from the other. A search starts at the page that
its end's count of live bytes points to, which is the first free one if nothing has been freed. It
then probes at random, further and further away, and at last scans all pages.

After the heap's pages comes a generation counter for each possible start of a block. It begins at
any value, and `free` increments it. A handle has the start and the generation, so it is valid once.
"""

from typing import Any

from lanewise.compiler.areas import (
    EXHAUSTED,
    HEADER_WORDS,
    LIVE,
    PAGE_BITS,
    PAGE_BYTES,
    REACH,
    ROVERS_AT,
    SLOT_BITS,
)
from lanewise.compiler.code import Area, Setting
from lanewise.compiler.frontend.services.primitives import area, setting, state_address
from lanewise.language import atomic, fence, global_id, global_size, leading_zeros, popcount
from lanewise.language import trailing_zeros as lowest_bit

SERIAL_AT = 48

HEAD, TAIL, LEAVING = 5, 6, 7
"""Kinds 1 to 4 have slots of 128 to 1,024 bytes."""
LOW = 0xFFFF
GUESSES = 48


def allocate(size: int) -> int:
    """The offset of a block of `size` bytes, or -1."""
    words, count = area(Area.PAGES), setting(Setting.HEAP_PAGES)
    if size > count << PAGE_BITS:
        return -1
    bits = max(64 - leading_zeros(max(size, 1) - 1), SLOT_BITS)
    span = (max(size, 1) + PAGE_BYTES - 1) >> PAGE_BITS
    units = (1 << bits if bits < PAGE_BITS else span << PAGE_BITS) >> SLOT_BITS
    side = int(bits < PAGE_BITS)
    before = int(atomic.add(words, LIVE + side, (1 << SERIAL_AT) + units))
    serial, live = (before >> SERIAL_AT) & LOW, before % (1 << SERIAL_AT)
    home, whole = live >> PAGE_BITS - SLOT_BITS, count // span
    may_fit = live + units <= count << PAGE_BITS - SLOT_BITS
    starts, rover = count - span + 1, ROVERS_AT + min(bits, PAGE_BITS) - SLOT_BITS
    chance, guesses, unseen, position, step = serial, 0, starts, 0, 0
    while True:
        if guesses < min(GUESSES, whole):
            chance = chance * 6364136223846793005 + 1442695040888963407
            away = (chance >> 32) & (1 << min(guesses, 30)) - 1
            position = min((home + away * span) % (whole * span), starts - 1)
            guesses += 1
        elif unseen > 0 and may_fit and atomic.load(words, EXHAUSTED) != _owner():
            if unseen == starts:
                position, step = min(int(atomic.load(words, rover)), starts) - 1, 1
            step = min(step, starts - position)
            position, unseen = position + step if position + step < starts else 0, unseen - step
        else:
            break
        page = _page_at(position, side)
        start = _take_slot(page, bits, serial) if side else _take_pages(page, span)
        if start >= 0:
            if unseen < starts:
                atomic.store(words, rover, position)
            if atomic.load(words, REACH + side) < position + span:
                atomic.max(words, REACH + side, position + span)
            fence()
            return (page << PAGE_BITS) + start
        step = -start
    atomic.store(words, EXHAUSTED, _owner())
    atomic.sub(words, LIVE + side, units)
    return -1


def handle_for(offset: int) -> int:
    count = int(atomic.load(area(Area.HEAP, 4), _count_at(offset)))
    return offset >> SLOT_BITS << 32 | count % 2**32


def release(offset: int, handle: int) -> bool:
    """Whether the handle's block started at this offset, and was live."""
    pages, page, start = _pages(), offset >> PAGE_BITS, offset % PAGE_BYTES
    if handle < 0 or offset != handle >> 32 << SLOT_BITS or handle != handle_for(offset):
        return False
    atomic.add(area(Area.HEAP, 4), _count_at(offset), 1)
    fence()
    seen = int(atomic.load(pages, page))
    while True:
        kind = _kind(seen)
        bits = kind + SLOT_BITS - 1
        if kind == HEAD and not start:
            new = seen + (LEAVING - HEAD << 16)
        elif 0 < kind < HEAD and not start & (1 << bits) - 1 and seen >> (start >> bits) & 1:
            new = seen - (1 << (start >> bits))
            new = new if new & LOW else 0
        else:
            return False
        found = int(atomic.compare_exchange(pages, page, seen, new))
        if found == seen:
            break
        seen = found
    size = 1 << bits
    if kind == HEAD:
        span, left = seen & LOW, setting(Setting.HEAP_PAGES) - page
        while LOW <= span < left and _kind(atomic.load(pages, page + span)) == TAIL:
            span += 1
        _free_pages(page, span)
        size = span << PAGE_BITS
    atomic.sub(area(Area.PAGES), LIVE + int(kind < HEAD), size >> SLOT_BITS)
    return True


def reclaim() -> None:
    """Free the blocks that a launch has left. The epilogue kernel runs this."""
    words, pages = area(Area.PAGES), _pages()
    if global_id() == 0:
        atomic.compare_exchange(words, EXHAUSTED, _owner(), 0)
    for side in range(2):
        if not atomic.load(words, LIVE + side) % (1 << SERIAL_AT):
            continue
        size = 0
        for position in range(global_id(), atomic.load(words, REACH + side), global_size()):
            page = _page_at(position, side)
            word = int(atomic.load(pages, page))
            if word and word >> 20 == _owner() >> 20 and side == (_kind(word) < HEAD):
                size += popcount(word & LOW) << _kind(word) + SLOT_BITS - 1 if side else PAGE_BYTES
                atomic.store(pages, page, 0)
        if size:
            atomic.sub(words, LIVE + side, size >> SLOT_BITS)


def _page_at(position: int, side: int) -> int:
    return int(setting(Setting.HEAP_PAGES)) - 1 - position if side else position


def _count_at(offset: int) -> int:
    return int(setting(Setting.HEAP_PAGES)) * (PAGE_BYTES // 4) + (offset >> SLOT_BITS)


def _pages() -> Any:
    return area(Area.PAGES)[HEADER_WORDS:]


def _owner() -> int:
    address: int = state_address()
    return address << 16


def _kind(word: int) -> int:
    return int(word >> 16) & 15


def _take_slot(page: int, bits: int, serial: int) -> int:
    """A slot's offset in the page, or -1. `serial` spreads concurrent callers over the slots."""
    pages, slots = _pages(), 1 << PAGE_BITS - bits
    key = _owner() | bits - SLOT_BITS + 1 << 16
    seen = int(atomic.load(pages, page))
    while True:
        vacant = ~seen & (1 << slots) - 1
        if not vacant or (seen and seen & ~LOW != key):
            return -1
        slot = lowest_bit(vacant & -(1 << (serial & slots - 1)) or vacant)
        found = int(atomic.compare_exchange(pages, page, seen, seen | key | 1 << slot))
        if found == seen:
            return slot << bits
        seen = found


def _take_pages(page: int, span: int) -> int:
    """0 if all of them could be taken. Else minus the distance to the next start worth a try."""
    pages = _pages()
    if atomic.load(pages, page + span - 1):
        return -span
    if atomic.load(pages, page):
        return -1
    for k in range(span):
        word = _owner() | (TAIL << 16 if k else HEAD << 16 | min(span, LOW))
        if atomic.compare_exchange(pages, page + k, 0, word):
            _free_pages(page, k)
            return -1 - k
    return 0


def _free_pages(page: int, span: int) -> None:
    for k in range(span):
        atomic.store(_pages(), page + k, 0)
