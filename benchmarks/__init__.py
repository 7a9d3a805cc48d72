"""Lanewise's speed, measured beside a floor or a peer. Run `python -m benchmarks --help`."""
