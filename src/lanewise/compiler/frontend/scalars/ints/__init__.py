"""Python's ints, which never wrap silently though they have 64 bits.

`spans` knows how large each can be, `operators` computes with them and tests for overflow, and
`demand` drops each test whose result is used only for its low bits.
"""
