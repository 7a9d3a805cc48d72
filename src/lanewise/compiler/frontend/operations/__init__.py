"""Operators, indexing and iteration."""
