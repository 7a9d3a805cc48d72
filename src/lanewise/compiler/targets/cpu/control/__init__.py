"""Statements and control flow for a vector of work-items."""
