"""Merges values where paths of control join."""
