"""Canonicalisation."""
