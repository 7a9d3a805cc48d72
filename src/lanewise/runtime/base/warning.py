"""Warnings that point at the user's line, however deep in Lanewise they arise."""

from __future__ import annotations

import sys
import warnings

_PASSED_OVER = "lanewise", "contextlib"


def warn(message: str) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _PASSED_OVER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, level)
