"""Finds a function's syntax tree, and makes sure that it is the one that Python runs."""

from __future__ import annotations

import ast
import hashlib
import linecache
import warnings
import weakref
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import NamedTuple, TypeAlias

from lanewise import _ipython
from lanewise.compiler.source import bytecode, generated, prompts, snapshots, unparsing

Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_CLOUDPICKLED = "<dynamic-code>"
_declared: weakref.WeakValueDictionary[str, _Declared] = weakref.WeakValueDictionary()
_declarers: weakref.WeakKeyDictionary[FunctionType, _Declared] = weakref.WeakKeyDictionary()
_compiled: dict[str, str] = {}
"""For each file, the text in which a function was last found."""
_found: weakref.WeakKeyDictionary[FunctionType, tuple[CodeType, str, Definition]]
_found = weakref.WeakKeyDictionary()


class NoSourceError(Exception):
    """The function's source is unavailable. The message says why."""


class _Index(NamedTuple):
    """What a text defines, by name and then by first line."""

    tree: ast.Module
    definitions: dict[str, dict[int, list[Definition]]]
    statements: dict[Definition, ast.stmt]
    """The top-level statement that holds each."""


class _Declared:
    """A generated text, which is in `linecache` for as long as a function of it lives."""

    def __init__(self, filename: str, text: str) -> None:
        self.filename, self.text = filename, text
        lines = [f"{each}\n" for each in text.split("\n")]
        linecache.cache[filename] = len(text), None, lines, filename  # with no mtime, it stays
        weakref.finalize(self, linecache.cache.pop, filename, None).atexit = False


def declare(function: FunctionType, text: str, filename: str = "") -> None:
    """Register the text of generated code, under a file name that no other text has."""
    filename = filename or function.__code__.co_filename
    declared = _declared.get(filename) or _Declared(filename, text)
    _declared[filename] = _declarers[function] = declared


def filename_of(function: FunctionType) -> str:
    """The name under which `line_of` has the text of a function that has been located."""
    declared = _declarers.get(function)
    return declared.filename if declared else function.__code__.co_filename


def definition(function: FunctionType) -> Definition:
    return located(function)[1]


def located(function: FunctionType) -> tuple[str, Definition]:
    """The text of its file or its cell, and its definition in there."""
    code = function.__code__
    known = _found.get(function)
    if known is None or known[0] is not code:
        if (found := _find(function)) is None:
            raise NoSourceError(_why_no_source(function))
        known = _found[function] = code, *found
    if not code.co_filename.startswith("<") and function not in _declarers:  # else it is shared
        snapshots.remember(_compiled, code.co_filename, known[1], snapshots.MAX_FILES)
    return known[1:]


def line_of(filename: str, number: int) -> str:
    """A line of the text that is being compiled, which its file may no longer have."""
    if filename not in _compiled:
        return linecache.getline(filename, number)
    return "".join(_compiled[filename].split("\n")[number - 1 : number])


def is_generated(function: object) -> bool:
    """Whether `dataclass` or `namedtuple` wrote it."""
    return isinstance(function, FunctionType) and (
        function.__code__.co_qualname.startswith("__create_fn__.")
        or str(function.__globals__.get("__name__")).startswith("namedtuple_")
        or (function.__code__.co_filename == prompts.COMMAND and not _find(function))
    )


def _find(function: FunctionType) -> tuple[str, Definition] | None:
    code, loader = function.__code__, function.__globals__.get("__loader__")
    if declared := _declared.get(code.co_filename):
        _declarers[function] = declared  # which an unpickled function may have made
        return declared.text, _definition_of(code, declared.text)
    _declarers.pop(function, None)
    for text, line in _candidates(function):
        if same := _code_in(text, line, code, loader):
            return text, _definition_of(same, text)
    for source in generated.sources(code):
        if isinstance(source, str):
            same = _code_in(text := source, code.co_firstlineno, code, loader)
        else:
            text, same = unparsing.text_of(source, code) or ("", None)
        if same:
            digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
            declare(function, text, f"{code.co_filename} (generated {digest})")
            return text, _definition_of(same, text)
    return None


def _code_in(text: str, line: int | None, code: CodeType, loader: object) -> CodeType | None:
    """What the text's definition at that line compiles to, if that is the same as `code`."""
    if code.co_name.strip("<>") not in text:
        return None
    index = _index(text)
    by_line = index.definitions.get(code.co_name, {})
    nodes = (node for at in by_line if line in (at, None) for node in by_line[at])
    if not (statements := list(dict.fromkeys(index.statements[node] for node in nodes))):
        return None
    same = bytecode.recompiled(code, text, index.tree, statements, loader)
    return same if same and same.co_firstlineno in by_line else None


def _candidates(function: FunctionType) -> Iterator[tuple[str, int | None]]:
    """The texts that may define it, each with the line, or with `None` for any line."""
    code = function.__code__
    line = code.co_firstlineno
    yield from ((text, line) for text in snapshots.texts(function))
    if code.co_filename == _ipython.TIMED:
        yield from ((text, line) for text in _ipython.timed_cells())
    if _is_cloudpickled(function):
        yield from ((text, line) for text in _texts_of_sender(function))
    yield from ((text, line) for text in prompts.texts(function))
    # An edit elsewhere in the file may have moved it.
    yield from ((text, None) for text in snapshots.texts(function))


def _why_no_source(function: FunctionType) -> str:
    name, filename = function.__name__, function.__code__.co_filename
    if _is_cloudpickled(function):
        return (
            f"{name} has no source, as cloudpickle has sent only its bytecode. Name it in "
            "a kernel that is made before it is sent, or define it in a module that can be imported"
        )
    if filename.startswith("<frozen "):
        return f"{name} has no source, as it is built into Python. Call it outside the kernel"
    if not any(snapshots.texts(function)):
        return (
            f"{name} has no source: Python kept no text for {filename}. "
            "Define it in a file or a notebook's cell. If exec() makes it, import lanewise first"
        )
    return (
        f"the source of {name} is not in {filename}: Python runs other code than the text there. "
        "If the file has changed, reload its module or restart Python. If that doesn't help, "
        "delete the __pycache__ beside it"
    )


def _is_cloudpickled(function: FunctionType) -> bool:
    """Whether cloudpickle made it.

    Up to 3.1.2 cloudpickle keeps the file's name, so the only sign is globals that no module owns.
    """
    filename, namespace = function.__code__.co_filename, function.__globals__
    is_stray = namespace.get("__file__") == filename and "__spec__" not in namespace
    return is_stray or filename == _CLOUDPICKLED


def _texts_of_sender(function: FunctionType) -> list[str]:
    """The texts that may define a cloudpickled function: its script, and all that we have seen."""
    script = function.__globals__.get("__file__")
    texts = ["".join(linecache.getlines(script))] if isinstance(script, str) else []
    cells = (entry for entry in list(linecache.cache.values()) if entry[1:2] == (None,))
    return texts + snapshots.all_texts() + ["".join(each[2]) for each in cells if len(each) > 2]


@lru_cache(maxsize=64)
def _index(text: str) -> _Index:
    try:
        with warnings.catch_warnings(action="ignore"):
            index = _Index(ast.parse(text), {}, {})
    except (SyntaxError, ValueError):
        index = _Index(ast.Module([], []), {}, {})
    for statement in index.tree.body:
        for node in ast.walk(statement):
            if isinstance(node, ast.Lambda):
                name, line = "<lambda>", node.lineno
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                name, line = node.name, min(part.lineno for part in (node, *node.decorator_list))
            else:
                continue
            index.definitions.setdefault(name, {}).setdefault(line, []).append(node)
            index.statements[node] = statement
    return index


def _definition_of(code: CodeType, text: str) -> Definition:
    return _innermost(_index(text).definitions[code.co_name][code.co_firstlineno], code)


def _innermost(candidates: list[Definition], code: CodeType) -> Definition:
    """Among the lambdas of one line, the one whose body spans the code's instructions."""
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    for node in reversed(candidates):
        if not isinstance(node, ast.Lambda) or len(candidates) == 1:
            return node
        body = node.body
        start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        if spans and all(start <= first and last <= end for first, last in spans):
            return node
        # Python 3.12.3 keeps no columns for a lambda that gives a constant.
        if not spans and _compiles_to(node, code):
            return node
    raise NoSourceError("the lambdas on one line can't be told apart. Give each its own line")


def _compiles_to(node: ast.Lambda, code: CodeType) -> bool:
    with warnings.catch_warnings(action="ignore"):
        expression = compile(ast.Expression(node), "", "eval", dont_inherit=True)
    # Any before the last are lambdas among its defaults.
    *_, own = (each for each in expression.co_consts if isinstance(each, CodeType))
    return bytecode.fingerprint(own) == bytecode.fingerprint(code)
