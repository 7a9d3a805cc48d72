"""Random numbers, reductions and scans, written as ordinary kernels and helpers."""
