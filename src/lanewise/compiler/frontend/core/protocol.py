"""The interface of every value in the front end."""

from __future__ import annotations


class Value:
    def describe(self) -> str:
        """Its type, for a message."""
        return type(self).__name__.lower()
