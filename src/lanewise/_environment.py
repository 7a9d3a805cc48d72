"""Reads the environment variables that hold a number."""

from __future__ import annotations

import os

from lanewise.errors import Error, error_of


def number(name: str, least: int, most: int) -> int | None:
    """`None` if the variable is unset or blank."""
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
        raise error_of(Error, ValueError, f"{name} is {text!r}, but must be from {least} to {most}")
    return int(text)
