"""The numbers and layouts on which Python, C++ and compiled kernels must agree.

This file is their only source: the build makes the C++ header `contract.h` from its integers and
enums, with `native/contract.py`. So it imports nothing of Lanewise's, and a change needs a rebuild.
"""

from enum import IntEnum, IntFlag

MAX_EXTENT = 2**60
"""The most elements in an array, and the most work-items in a launch. The compiler relies on it."""
MAX_RANK = 64
"""The most axes of an array or an index space, as in NumPy."""
MAX_DEPTH = 32
"""The deepest nesting of tuples and dataclasses in an argument."""
MAX_CPU_WORDS = 4003
"""The most parameter words of a kernel on the CPU, with its state, cancel words and number."""
GRANULE = 256
"""The address and the size of each block from a pool are multiples of this."""


class Source(IntEnum):
    """Where a kernel's 64-bit parameter word comes from. Stored manifests hold these numbers."""

    POINTER = 0
    """The address of an array's first element."""
    SHAPE = 1
    """An array's size along `axis`."""
    STRIDE = 2
    """An array's stride along `axis`, in bytes."""
    VALUE = 3
    """A scalar's bits. For a complex one, `axis` picks the real (0) or the imaginary (1) part."""
    NARROWED = 4
    """As `VALUE`, for a Python float or complex, but rounded to float32."""
    STATE = 5
    """The address of the launch's state."""
    START = 6
    """Under `over`, where the box starts along the launch's `axis`."""
    STOP = 7
    """Under `over`, where the box stops along the launch's `axis`."""
    EXTENT = 8
    """Under `over`, `shape[axis]`."""
    GROUPS = 9
    """In a launch in groups, their number along `axis`."""
    GROUP_SIZE = 10
    """In a launch in groups, their size along `axis`."""
    SHARED_BYTES = 11
    """In a launch in groups, the size of the dynamic shared memory."""
    AREA = 12
    """The address of memory that the device's services own. `axis` is an `Area`."""
    SETTING = 13
    """A number that the services fix when the code is loaded. `axis` is a `Setting`."""
    IS_COARSENED = 14
    """Under `over`, 1 if each thread takes several indices, and else 0."""
    CANCEL = 15
    """The address of the stream's cancel words."""
    NUMBER = 16
    """The launch's number on its stream, from 1."""


class Variant(IntFlag):
    """How code differs from that for the usual launch. It is compiled when a launch needs it."""

    USUAL = 0
    GENERAL = 1
    """It keeps only the assumptions that spare atomics, and none with `OVERLAPPING` too."""
    OVERLAPPING = 2
    """An array that it writes may overlap another."""
    COARSENED = 4
    """A thread may take several neighbouring indices."""
    RESIZED = 8
    """Only a launch asks for it: the same variant, specialised on other sizes of the arguments."""


class Passing(IntEnum):
    """How Level Zero passes a kernel's parameter."""

    VALUE = 0
    POINTER = 1
    LOCAL = 2
    OTHER = 3
    """An image, a sampler or a pipe."""


# A launch's state is two words in device memory: the number of work-items that have failed, which
# starts at 0, and the address of the launch's failure report, in memory that the host can read.
# The first work-item to fail fills the report, unless its word 0 is set already. It sets word 0
# last, to the address of the state.
STATE_COUNT, STATE_REPORT, STATE_BYTES = 0, 1, 16
REPORT_WORDS = 256
"""The most words in a report."""
SLOT_WORDS, SLOTS = 8, 4096 + 32
"""A stream's commands take their states and reports from a ring. A long report takes more slots."""
REFUSED = 2
"""A report's word 0, if the driver refused a held command. Word 1 is then its status."""

# A stream's cancel words are in device memory. The first is the number of its last cancelled
# command, and never falls. The second is the address of the host's own copy of that number, which
# may be ahead. The third starts at 0, and is a lock for the work-item that reads the host's copy.
# A launch that stops early counts in its state as a failed work-item does, and sets its report's
# word 0 to `STOPPED`.
CANCELLED_UP_TO, CANCEL_HOST, CANCEL_LOCK, CANCEL_BYTES = 0, 1, 2, 32
STOPPED = 1

# The hostcall buffer, in words: the host's progress, a slot for each reply, and a ring of messages.
REPLY_SLOTS, REPLY_WORDS, RING_BITS = 128, 328, 18
READ_AT, PRINT_ERRORS_AT, REPLIES_AT = 0, 1, 16
"""The first counts the ring's words that the host has read, and the second its failed prints."""
RING_AT, RING_WORDS = REPLIES_AT + REPLY_SLOTS * REPLY_WORDS, 1 << RING_BITS
HOSTCALL_BYTES = 8 * (RING_AT + RING_WORDS)

# Each word has a stamp above its data: in a message the ring's lap, and in a reply the slot's.
MESSAGE_DATA_BITS, MESSAGE_STAMPS = 56, 128
REPLY_DATA_BITS, REPLY_STAMPS = 32, 2**31

# The bits of a message's first word, from the lowest. Its `Message` kind lies above them.
REQUEST_BITS, LENGTH_BITS, REPLY_LENGTH_BITS = 32, 10, 10


class Message(IntEnum):
    """The kinds of hostcall: a printed line, a host function's call, and the end of a launch."""

    LINE = 0
    CALL = 1
    END = 2
