"""Keeps what was given to `exec`, `eval` or `compile`, as Python itself keeps only the bytecode.

A source stays for as long as any function's code that it made. That link is made when the code is
run straight after it was compiled. For other cases, a few of the latest sources stay as well.
"""

from __future__ import annotations

import ast
import importlib.util
import pickle
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import NamedTuple

from lanewise import _native
from lanewise.compiler.source.bytecode import nested

_SMALL = 16 << 10

_IGNORED = "lanewise", "importlib", "_frozen_importlib", "_frozen_importlib_external", "_pytest"
"""The packages that compile only what has a file, or what is known already."""


class _Source(NamedTuple):
    data: bytes
    is_tree: bool
    """Whether the data is a syntax tree's pickle. The tree itself may be changed and reused."""


_small: deque[_Source] = deque(maxlen=256)
_large: deque[_Source] = deque(maxlen=16)
_latest = threading.local()
_made: dict[int, tuple[_Source, weakref.ref[CodeType]]] = {}
"""By the code object's identity, as equal ones may come from different sources."""


def sources(code: CodeType) -> Iterator[str | ast.mod]:
    """The texts and the trees that may define the code, the likeliest first."""
    own = [entry[0]] if (entry := _made.get(id(code))) else []
    name = b"ambda" if code.co_name == "<lambda>" else code.co_name.encode()
    for data, is_tree in dict.fromkeys([*own, *list(_small)[::-1], *list(_large)[::-1]]):
        if name in data:
            yield pickle.loads(data) if is_tree else _decoded(data)


def _decoded(data: bytes) -> str:
    try:  # a `str` comes as UTF-8, whatever encoding its first line declares
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        with suppress(SyntaxError, UnicodeDecodeError):
            return importlib.util.decode_source(data)
    return ""


def _compiled(given: object = None, *_: object) -> bool:
    """Whether it may define a function. No error here may fail the program's own call."""
    try:
        if isinstance(given, bytes) and b"def" not in given and b"lambda" not in given:
            return False
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller == "ast" or caller.partition(".")[0] in _IGNORED:  # `ast.parse` makes no code
            return False
        if isinstance(given, bytes):
            source = _Source(given, False)
        else:
            source = _Source(pickle.dumps(given), True)
            if b"FunctionDef" not in source.data and b"Lambda" not in source.data:
                return False
        (_small if len(source.data) <= _SMALL else _large).append(source)
        _latest.source = source
    except Exception:
        return False
    return True


def _executed(code: object = None, *_: object) -> None:
    source = vars(_latest).pop("source", None)
    for inner in list(nested(code))[1:] if source and isinstance(code, CodeType) else ():
        if (key := id(inner)) not in _made:
            _made[key] = source, weakref.ref(inner, partial(_made.pop, key))


_native.watch_compiles(_compiled, _executed)
