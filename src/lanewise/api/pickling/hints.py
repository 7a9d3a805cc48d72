"""The annotations that matter to a kernel. The rest may name what only a type checker has."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import sys
import typing
from contextlib import suppress
from typing import Any

import numpy as np


def needed(owner: Any) -> dict[str, Any]:
    """A function's or class's annotations that are numbers, tuples, enums or dataclasses."""
    home = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    namespace = getattr(owner, "__globals__", home)
    found = {}
    with suppress(Exception):
        for name, annotation in inspect.get_annotations(owner).items():
            with suppress(Exception):
                found[name] = _plain(annotation, namespace)
    return found


def _plain(annotation: Any, namespace: dict[str, Any]) -> Any:
    annotation = getattr(annotation, "__forward_arg__", annotation)
    origin, given = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, str):
        return _plain(eval(annotation, namespace), namespace)
    if origin is typing.Annotated:
        return _plain(given[0], namespace)
    if origin is tuple:
        return tuple.__class_getitem__(tuple(_plain(item, namespace) for item in given))
    if annotation is None or annotation is type(None):
        return None
    kinds = int, float, complex, tuple, enum.Enum, np.generic
    if dataclasses.is_dataclass(annotation) or issubclass(annotation, kinds):
        return annotation
    raise TypeError("no kernel reads it")
