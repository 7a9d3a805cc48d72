"""The version of the format in which arrays, buffers and kernels are pickled.

Version 1 is a call of `lanewise._unpickled_array`, `_unpickled_buffer` or `_unpickled_kernel`, with
the version first. Users' files name those functions, so they go on taking every earlier version. A
later version must fit their parameters, or this release could not say that it is too old.
"""

from lanewise.errors import Error, error_of

VERSION = 1


def require_known(version: int) -> None:
    if version > VERSION:
        message = (
            f"this was pickled in format {version}, and this Lanewise reads formats up to "
            f"{VERSION}. Upgrade Lanewise to open it."
        )
        raise error_of(Error, ValueError, message)
