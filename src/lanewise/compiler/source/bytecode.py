"""Tells whether a text is the source of a code object, by compiling the text as Python did."""

from __future__ import annotations
import __future__

import ast
import copy
import inspect
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from types import CodeType
from typing import Any

from lanewise.compiler.constant_keys import constant_key

FUTURE = __future__.annotations.compiler_flag
_KIND_FLAGS = (
    inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
    | inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
)
"""The other flags depend only on a function's surroundings."""


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def fingerprint(code: CodeType) -> object:
    """Everything that decides what the code does, with no line numbers or file name."""
    constants = tuple(
        fingerprint(each) if isinstance(each, CodeType) else constant_key(each)
        for each in code.co_consts
    )
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    flags = code.co_flags & _KIND_FLAGS
    return code.co_code, code.co_exceptiontable, constants, counts, names, flags


def recompiled(
    code: CodeType, text: str, tree: ast.Module, statements: Sequence[ast.stmt], loader: Any
) -> CodeType | None:
    """Compile these top-level statements of the text, and find the code object that equals `code`.

    `loader` is the loader of the code's module.
    """
    wanted, positions = fingerprint(code), list(code.co_positions())
    for module in _compilations(code, text, tree, statements, loader):
        namesakes = (each for each in nested(module) if each.co_name == code.co_name)
        if found := [each for each in namesakes if fingerprint(each) == wanted]:
            return min(found, key=lambda each: list(each.co_positions()) != positions)
    return None


def _compilations(
    code: CodeType, text: str, tree: ast.Module, statements: Sequence[ast.stmt], loader: Any
) -> Iterator[CodeType]:
    """Each way in which the statements may have been compiled, the likeliest first."""
    # `a.f()` compiles differently if the same unit imports `a`. A notebook's unit is a statement.
    for imports in (_imports(tree), ()):
        unit = ast.Module([*imports, *statements], [])
        if any("@pytest_ar" in each.co_names for each in nested(code)):
            unit = _as_pytest_rewrites(unit, text, code.co_filename, loader)
        for level in dict.fromkeys((sys.flags.optimize, 0)):
            yield from _compiled(unit, code.co_flags & FUTURE, level)
    yield from _as_loaded(text, code.co_filename, loader)


def _compiled(unit: ast.Module, future: int, level: int) -> list[CodeType]:
    flags = future | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    with (
        suppress(SyntaxError, ValueError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        return [compile(unit, "", "exec", flags, dont_inherit=True, optimize=level)]
    return []


def _as_loaded(text: str, filename: str, loader: Any) -> list[CodeType]:
    """An import hook may instrument the code, as run-time type checkers do."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return [loader.source_to_code(text.encode(), filename)]
    return []


def _as_pytest_rewrites(unit: ast.Module, text: str, filename: str, loader: Any) -> ast.Module:
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        rewrite = sys.modules["_pytest.assertion.rewrite"].rewrite_asserts
        unit = copy.deepcopy(unit)
        rewrite(unit, text.encode(), filename, getattr(loader, "config", None))
    return unit


@lru_cache(maxsize=64)
def _imports(tree: ast.Module) -> tuple[ast.stmt, ...]:
    """The imports that bind a global. `__future__` is passed as a flag instead."""

    def within(node: ast.AST) -> Iterator[ast.stmt]:
        if isinstance(node, ast.Import | ast.ImportFrom):
            if getattr(node, "module", None) != "__future__":
                yield node
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
            for child in ast.iter_child_nodes(node):
                yield from within(child)

    return tuple(within(tree))
