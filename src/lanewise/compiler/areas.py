"""The layout of the services' device memory, which the host allocates and kernels use.

`frontend/services/hostcall.py` and `frontend/services/malloc.py` say what each word holds.
"""

CLAIMED, KNOWN_READ, LAST_LINE, ZERO, TICKETS, LAPS_AT = range(0, 96, 16)
"""The words of `Area.COUNTERS`, each in a cache line of its own. Each reply slot has a lap."""

SLOT_BITS, PAGE_BITS = 7, 11
PAGE_BYTES = 1 << PAGE_BITS
BYTES_WITH_COUNTS = PAGE_BYTES + (4 << PAGE_BITS - SLOT_BITS)
"""What each page takes of `Area.HEAP`."""
MAX_HEAP_BYTES = 1 << 36
"""So that the sum of all requests at one moment fits in `LIVE`."""

LIVE, REACH, EXHAUSTED, ROVERS_AT, HEADER_WORDS = range(0, 80, 16)
"""The header of `Area.PAGES`. Each side of the heap has its live bytes, in units of the least slot
and under a serial number, and how many pages it has ever reached. Then come a launch that has
searched all pages in vain, and for each size the place at which the last full search succeeded."""
