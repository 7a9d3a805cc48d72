"""Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).

NumPy warns when a scalar overflows, so each step that wraps is done in 64 bits and then narrowed.
"""

from typing import Any, TypeAlias

import numpy as np

from lanewise.errors import Error, error_of

Integer: TypeAlias = int | np.integer[Any]
Counter: TypeAlias = Integer | tuple[Integer, ...]
Words: TypeAlias = tuple[np.uint32, np.uint32, np.uint32, np.uint32]

MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
KEY_STEPS = 0x9E3779B9, 0xBB67AE85
CONTINUATION = 0x7F4A7C15, 0xF39CC060
"""Arbitrary bits, which keep a draw's further blocks apart from the draws of longer counters."""
ROUNDS = tuple(range(10))


def philox(seed: Integer, counter: Counter) -> Words:
    """All 128 random bits for `seed` and `counter`, as four uint32."""
    key = halves(checked(seed, "seed"))
    parts = counter if isinstance(counter, tuple) else (counter,)
    if len(parts) == 0:
        raise error_of(Error, ValueError, "the counter is an empty tuple; give it at least one int")

    # Two ints fill the cipher's block. Any further ones are chained into it, two at a time.
    a = b = c = d = np.uint32(0)
    for place, part in enumerate(parts):
        low, high = halves(checked(part, "counter"))
        if place % 2 == 0:
            a, b = a ^ low, b ^ high
        else:
            c, d = c ^ low, d ^ high
        if place % 2 == 1 or place == len(parts) - 1:
            a, b, c, d = encrypt((a, b, c, d), key)
    return a, b, c, d


def continued(seed: Integer, first: Words, number: int) -> Words:
    """A further block of the draw that starts with `first`."""
    a, b, c, d = first
    block = a ^ np.uint32(number), b, c ^ CONTINUATION[0], d ^ CONTINUATION[1]
    return encrypt(block, halves(int(seed)))


def encrypt(block: Words, key: tuple[np.uint32, np.uint32]) -> Words:
    a, b, c, d = block
    for number in ROUNDS:
        first = np.uint64(a) * MULTIPLIERS[0]
        second = np.uint64(c) * MULTIPLIERS[1]
        a = np.uint32(second >> 32) ^ b ^ np.uint32(np.uint64(key[0]) + number * KEY_STEPS[0])
        c = np.uint32(first >> 32) ^ d ^ np.uint32(np.uint64(key[1]) + number * KEY_STEPS[1])
        b, d = np.uint32(second), np.uint32(first)
    return a, b, c, d


def checked(value: Integer, name: str) -> int:
    """`value` as a Python int that a kernel can hold too."""
    if not isinstance(value, (int, np.integer)):
        raise error_of(Error, TypeError, f"the {name} must be an integer, but it is {value}")
    if not -1 <= int(value) >> 63 <= 1:
        raise error_of(Error, OverflowError, f"the {name} must fit in 64 bits, but it is {value}")
    return int(value)


def halves(value: int) -> tuple[np.uint32, np.uint32]:
    """The low and the high 32 bits, in two's complement."""
    return np.uint32(value & 0xFFFFFFFF), np.uint32((value >> 32) & 0xFFFFFFFF)
