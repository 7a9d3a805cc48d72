"""Keeps or prints the errors of the `mgpu` calls, which can't return one."""

from __future__ import annotations

import sys
from collections import deque

from lanewise.errors import Error, take_first

kept: deque[BaseException] = deque()
"""The first error since the last `check()`. While there is one, launches and copies are skipped."""


def check() -> None:
    """Raise the first error of the `mgpu` calls since the last check, and let work go on again."""
    try:
        errors = [kept.popleft()]
    except IndexError:
        return
    kept.clear()
    raise take_first(errors)


def named(call: str, error: BaseException) -> BaseException:
    """The error, with the call's name before its message, on one line."""
    if isinstance(error, Error):
        error.args = (f"{call}: {' '.join(str(error).split())}",)
    else:
        error.add_note(f"This happened in {call}.")
    return error


def tell(error: BaseException) -> None:
    text = str(error) if isinstance(error, Error) else f"{error!r}. {error.__notes__[-1]}"
    print(f"lanewise: {text}", file=sys.stderr, flush=True)


def is_interrupted() -> bool:
    """After Ctrl-C no call waits, so that the program soon comes back to Python."""
    return any(isinstance(error, KeyboardInterrupt | SystemExit) for error in list(kept))
