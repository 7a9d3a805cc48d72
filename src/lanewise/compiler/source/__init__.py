"""Finds a function's source, and names places in it."""
