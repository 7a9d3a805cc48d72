"""Translates a Python function to the typed IR, by abstract interpretation on `Value`s.

Helpers are inlined, and whatever is known at compile time is evaluated on the way.
"""
