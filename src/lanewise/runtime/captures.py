"""Whether another library is capturing a graph. A wait for a whole device would end that capture.

No driver can be asked without ending it too, so this knows only of the calling thread's streams.
"""

from __future__ import annotations

import sys
from contextlib import suppress

from lanewise.runtime import scope


def under_way() -> bool:
    chosen = (stream for stream, _ in scope.get().streams.values() if stream._borrowed)
    return any(each.driver.is_capturing(each.handle) for each in chosen) or _torch() or _cupy()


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
