"""Keeps the texts of a kernel and its helpers, whose files may change before the first launch."""

from __future__ import annotations

import linecache
import sys
import tokenize
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

from lanewise.compiler.source.bytecode import nested
from lanewise.compiler.source.libraries import is_library

T = TypeVar("T")

_SEARCHED_ITEMS = 64
"""The longest container that is searched for helpers. A longer one is a table of numbers."""

MAX_FILES, _MAX_TEXTS = 1024, 16

_texts: dict[str, dict[str, str]] = {}
"""For each file, the latest texts that it has had. Each is its own key, to be stored once."""
_first: weakref.WeakKeyDictionary[FunctionType, str] = weakref.WeakKeyDictionary()
"""The text that a function's file had when a kernel was first seen to need it."""


def take(kernel: FunctionType) -> None:
    """Read the files of the functions that the kernel names, and of those that they name."""
    texts: dict[str, str] = {}
    pending = [kernel]
    while pending:
        if (function := pending.pop()) not in _first:
            filename = function.__code__.co_filename
            if filename not in texts:
                texts[filename] = _read(filename, function.__globals__)
            _first[function] = texts[filename]
            if _is_users(function.__globals__):
                pending += _named_by(function)
    # A helper that will come as an argument is likely to be among the module's imports.
    for value in list(kernel.__globals__.values()):
        if type(value) is FunctionType or type(value) is ModuleType:
            namespace = value.__globals__ if isinstance(value, FunctionType) else vars(value)
            filename = str(namespace.get("__file__"))
            if filename not in _texts and filename.endswith(".py") and _is_users(namespace):
                _read(filename, namespace)


def texts(function: FunctionType) -> Iterator[str]:
    """The texts that the function's file has had, the likeliest first."""
    filename = function.__code__.co_filename
    yield _first.get(function, "")
    yield _read(filename, function.__globals__)
    yield from reversed(list(_texts.get(filename, ())))
    if filename in linecache.cache:  # a traceback or `inspect` may have read it earlier
        yield "".join(linecache.getlines(filename))


def all_texts() -> list[str]:
    return [text for seen in list(_texts.values()) for text in list(seen)]


def _read(filename: str, namespace: dict[str, Any]) -> str:
    try:
        with tokenize.open(filename) as file:
            text = file.read()
    except (OSError, SyntaxError, ValueError):  # a notebook's cell, or a module in an archive
        text = "".join(linecache.getlines(filename, namespace))
    seen = _texts.get(filename, {})
    remember(seen, text := seen.get(text, text), text, _MAX_TEXTS)
    remember(_texts, filename, seen, MAX_FILES)
    return text


def remember(table: dict[str, T], key: str, value: T, most: int) -> None:
    """Store the value as the newest, and drop the oldest above `most`."""
    table.pop(key, None)
    table[key] = value
    for old in list(table)[:-most] if len(table) > most else ():
        table.pop(old, None)


def _is_users(namespace: dict[str, Any]) -> bool:
    name = str(namespace.get("__name__"))
    package = name.partition(".")[0]
    return not (package == "lanewise" or package in sys.stdlib_module_names or is_library(name))


def _named_by(function: FunctionType) -> Iterator[FunctionType]:
    """The functions in its globals, its closure and its defaults, and in what those hold."""
    names = {name for code in nested(function.__code__) for name in code.co_names}
    pending = [*_values(function.__globals__, names), *(function.__defaults__ or ())]
    pending += (function.__kwdefaults__ or {}).values()
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # its variable has no value yet
            pending.append(cell.cell_contents)
    seen = {}
    while pending:
        if id(value := pending.pop()) not in seen:
            seen[id(value)] = value
            if type(value) is not FunctionType:
                with suppress(Exception):  # a proxy may raise anything, and that is no helper
                    pending += _held_by(value, names)
            elif _is_users(value.__globals__):
                yield value


def _held_by(value: Any, names: set[str]) -> Iterable[object]:
    """What a function that mentions `names` can reach through the value, with no call."""
    kind = type(value)
    if issubclass(kind, ModuleType):
        return _values(vars(value), names) if _is_users(vars(value)) else ()
    if issubclass(kind, type):
        bases = (base for base in value.__mro__ if _is_users({"__name__": base.__module__}))
        return [member for base in bases for member in vars(base).values()]
    if issubclass(kind, tuple | list | dict):
        items = value.values() if issubclass(kind, dict) else value
        return kind, *(items if len(items) <= _SEARCHED_ITEMS else ())
    if kind is MethodType:
        return value.__func__, value.__self__
    if kind in (staticmethod, classmethod, property):
        return [value.fget if kind is property else value.__func__]
    if kind is partial:
        return value.func, *value.args, *value.keywords.values()
    return kind, *_values(getattr(value, "__dict__", {}), names)


def _values(namespace: dict[str, Any], names: set[str]) -> list[Any]:
    return [namespace[name] for name in names if name in namespace]
