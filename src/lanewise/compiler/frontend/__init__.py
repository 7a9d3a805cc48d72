"""Turns a Python function into the typed IR, by running it on values that stand for its arguments.

Helpers are inlined, and all that is known while compiling is worked out on the way.
"""
