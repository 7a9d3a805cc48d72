"""Lanewise's speed, measured against a baseline or a peer. Run `python -m benchmarks --help`."""
