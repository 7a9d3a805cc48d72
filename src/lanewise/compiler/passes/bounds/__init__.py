"""Eliminates bounds checks and overflow checks."""
