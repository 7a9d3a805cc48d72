"""Devices, streams and pooled memory, written once above the drivers."""
