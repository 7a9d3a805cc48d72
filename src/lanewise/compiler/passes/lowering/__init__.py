"""Spells out what a target lacks."""
