"""Acts at a chosen moment inside Lanewise."""

import sys
from contextlib import contextmanager


@contextmanager
def before(name, act, moment="call"):
    """Runs `act` once, at this thread's call of, or "return" from, the function of that name."""
    acted = []

    def watch(frame, event, _):
        if event == moment and frame.f_code.co_qualname == name and not acted:
            acted.append(True)
            act()

    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)
        assert acted
