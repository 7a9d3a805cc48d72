"""Loaded modules and host calls."""
