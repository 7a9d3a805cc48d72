"""Passes over the IR. Each changes a kernel in place."""
