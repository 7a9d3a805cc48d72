"""How long a wait may take."""

from __future__ import annotations

import math
import time
from numbers import Real
from typing import NamedTuple

from lanewise.errors import Error, error_of

LONGEST = 1e9
"""A timeout of more seconds than this means no limit."""


class Deadline(NamedTuple):
    """A `moment` by `time.monotonic()`, and the timeout in `seconds` that it came from."""

    moment: float
    seconds: float

    def left(self) -> float:
        """The seconds that remain, or -1 for no limit, as a queue's `wait` takes them."""
        return -1 if self is NEVER else max(self.moment - time.monotonic(), 0)

    def missed(self, device: object) -> Error:
        message = (
            f"the work on {device} hasn't finished within {self.seconds:g} s. It goes on, and may "
            "be waited for again."
        )
        return error_of(Error, TimeoutError, message)


NEVER = Deadline(math.inf, math.inf)
NOW = Deadline(-math.inf, 0)


def after(timeout: float | None) -> Deadline:
    if timeout is None:
        return NEVER
    if not isinstance(timeout, Real):
        raise error_of(Error, TypeError, f"a timeout is in seconds, or None, not {timeout!r}")
    if not timeout >= 0:
        raise error_of(Error, ValueError, f"a timeout is at least 0 seconds, not {timeout}")
    if timeout > LONGEST:
        return NEVER
    return Deadline(time.monotonic() + float(timeout), float(timeout))
