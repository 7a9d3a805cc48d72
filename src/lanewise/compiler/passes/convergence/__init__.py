"""Barriers and subgroup operations, which work-items must reach together."""
