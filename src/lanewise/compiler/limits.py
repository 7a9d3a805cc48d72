"""Limits on a kernel's size. They are the same on every target."""

NESTING = 1000
"""The nesting depth of statements, expressions and calls."""

LOOP_NESTING = 64
"""The nesting depth of loops, counting those in helpers."""

OPERATIONS = 500_000
"""Operations, after helpers are inlined and loops over tuples unrolled."""

SHARED_BYTES = 48 * 1024
"""All of a kernel's `lw.shared` arrays together. `lw.dynamic_shared` can give more."""

PRIVATE_BYTES = 64 * 1024
"""All of a work-item's `lw.private` arrays together, and the larger ones that it makes."""

ARRAY_ELEMENTS = 1024
"""One array that a kernel makes, as with `np.zeros` or `a + b`."""

UNROLLED_ELEMENTS = 16
"""Operations on such an array are unrolled up to this size, and it needs no memory."""

ELEMENT_BYTES = 1024
"""Of a byte string, or another scalar that is held a byte to a register."""
TABLE_BYTES = 64 * 1024
"""A table that is compiled in. A larger one is passed at each launch."""

ARGUMENT_BYTES = 32_000
"""The words that a launch passes: one for each scalar, pointer, size and stride that is used."""

MESSAGE_VALUES = 160
"""Run-time numbers in one exception."""

CONSTANT_BITS = 4096
"""The width of a compile-time integer."""

ATTEMPTS = 200
"""Attempts at type inference. Each can settle one more variable in a chain of dependent ones."""

RECURSION = 64
"""The calls of one helper that may be nested, each with other types or constants."""
