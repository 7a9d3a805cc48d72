"""Numbered commands, events, failure reports and held commands."""
