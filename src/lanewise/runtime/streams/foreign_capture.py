"""Whether another library is capturing a graph."""

import sys
from contextlib import suppress

from lanewise.runtime.base import scope


def under_way() -> bool:
    """Whether there is a capture, which a wait for a whole device would end.

    No driver can be asked without ending it too, so this knows only the calling thread's streams.
    """
    chosen = scope.get().streams.values()
    return any(stream.is_capturing() for stream, _ in chosen) or _torch() or _cupy()


def _torch() -> bool:
    with suppress(KeyError, AttributeError):  # it isn't imported, or not all of it yet
        cuda = sys.modules["torch"].cuda
        return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())
    return False


def _cupy() -> bool:
    with suppress(KeyError, AttributeError, RuntimeError):  # or it has no GPU, or no graphs
        stream = sys.modules["cupy"].cuda.get_current_stream()
        return bool(stream.ptr and stream.is_capturing())
    return False
