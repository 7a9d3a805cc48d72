"""Joins values where control flow merges."""
