"""Finds the parameters that are annotated `Const`."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from typing import Any

from lanewise.language.const import CONSTANT


def constant_parameters(function: Callable[..., Any]) -> frozenset[str]:
    """The names of the parameters that a kernel is specialised on."""
    return frozenset(
        name
        for name, annotation in inspect.get_annotations(function).items()
        if name != "return" and _is_const(annotation, function.__globals__)
    )


def _is_const(annotation: object, namespace: dict[str, Any]) -> bool:
    if not isinstance(annotation, str):
        return CONSTANT in getattr(annotation, "__metadata__", ())
    try:
        node = ast.parse(annotation.strip(), mode="eval").body
    except SyntaxError:
        return False
    # Only the outer name is looked up: the others may exist for type checkers alone.
    path = ast.unparse(node.value if isinstance(node, ast.Subscript) else node).split(".")
    if path[0] not in namespace:
        return path[-1] == "Const"  # imported inside a function, where we can't see it
    found = namespace[path[0]]
    for name in path[1:]:
        found = getattr(found, name, None)
    return not isinstance(found, str) and _is_const(found, namespace)
