"""The most that a kernel may ask for. They are the same on every target."""

NESTING = 1000
"""Statements, expressions and calls, one inside another."""

LOOP_NESTING = 64
"""Loops, one inside another, counting those in helpers."""

OPERATIONS = 500_000
"""Operations, after helpers are inlined and loops over tuples unrolled."""

SHARED_BYTES = 48 * 1024
"""All of a kernel's `lw.shared` arrays together. More is to be had from `lw.dynamic_shared`."""

PRIVATE_BYTES = 64 * 1024
"""All of a work-item's `lw.private` arrays together."""

TABLE_BYTES = 64 * 1024
"""One constant table."""

ARGUMENT_BYTES = 32_000
"""The words that a launch passes: one for each scalar, pointer, size and stride that is used."""

MESSAGE_VALUES = 160
"""Run-time numbers in one exception."""

CONSTANT_BITS = 4096
"""An integer that is worked out while compiling."""

ROUNDS = 200
"""Variables in a chain, each of whose types waits for that of the next."""
