"""Devices and contexts, which own streams, memory and code."""
