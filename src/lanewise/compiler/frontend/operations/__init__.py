"""Operators, indexing, assignment and loops, which the kinds of value share."""
