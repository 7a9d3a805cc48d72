"""For tests in which a fault would be a deadlock."""

import faulthandler
import sys

import pytest


@pytest.fixture(autouse=True)
def time_limit():
    """Ends the process, with each thread's stack, where it would hang."""
    faulthandler.dump_traceback_later(180, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()
