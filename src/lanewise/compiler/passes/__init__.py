"""Passes over the IR. Each changes a kernel in place, and `stages.py` puts them in order."""
