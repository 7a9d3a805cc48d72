"""Finds a function's source text, and describes locations in it."""
