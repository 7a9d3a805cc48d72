"""Runs one side of a comparison in a subprocess, which also times it."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

_resident: Any = None


@contextmanager
def in_subprocess(make: Callable[[], Any], **environment: str) -> Iterator[Callable[..., Any]]:
    """Make an object in a new process. Gives a function that calls one of its methods, by name."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(_start, make, environment).result()
        yield lambda method, *arguments: process.submit(_call, method, *arguments).result()


def _start(make: Callable[[], Any], environment: dict[str, str]) -> None:
    global _resident
    os.environ.update(environment)
    _resident = make()


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_resident, method)(*arguments)
