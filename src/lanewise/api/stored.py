"""The version of the format in which arrays and buffers are pickled.

Version 1 is a call of `_unpickled(1, numpy_array)` in `api.array` or `api.buffers`. Users' files
name those functions, so they stay where they are, and go on taking every earlier version.
"""

from __future__ import annotations

from lanewise.errors import Error, refusal

VERSION = 1


def require_known(version: int) -> None:
    if version > VERSION:
        message = (
            f"this was pickled in format {version}, and this Lanewise reads formats up to "
            f"{VERSION}. Upgrade Lanewise to open it."
        )
        raise refusal(Error, ValueError, message)
