"""How each kind of value behaves. Importing this package completes the kinds of `core/`."""

# ruff: noqa: F401
from lanewise.compiler.frontend.kinds import (
    arrays,
    buffers,
    byte_strings,
    enums,
    float8,
    numbers,
    ranges,
    statics,
    text,
    times,
    tuples,
)
