"""Loads, stores and atomics for a vector of work-items."""
