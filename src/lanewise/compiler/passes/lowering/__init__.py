"""Legalisation: expands the operations and the types that a target lacks."""
