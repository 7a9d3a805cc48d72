"""Functions by their source, and the globals and closure values that they read."""

from __future__ import annotations
import __future__

import ast
import builtins
import dis
import hashlib
import re
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from lanewise.api.pickling import hints, names
from lanewise.compiler.source import bytecode, trees
from lanewise.compiler.source.annotations import constant_parameters
from lanewise.language import Const

_GLOBAL_READS = "LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"
_ATTRIBUTES = "__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__"


class Excerpt(NamedTuple):
    """A function's text, without its decorators, and where that was."""

    filename: str
    line: int
    text: str
    qualname: str


def describe(function: FunctionType, namespace: dict[str, Any]) -> tuple[tuple[Any, ...], Any]:
    """The arguments of `make`, and the state for `fill`. Only the latter may lead back here."""
    excerpt = _excerpt(function)
    # The receiver's code decides what is needed. It reads nothing for annotations.
    code = _compile(excerpt, function.__code__.co_freevars)
    cells = {name: cell for name, cell in _cells(function).items() if name in code.co_freevars}
    captured = {name: value for name, cell in cells.items() for value in _contents(cell)}
    home = function.__globals__
    values = {name: home[name] for name in _globals_read(code) if name in home}
    mentioned = sorted({name for each in bytecode.nested(code) for name in each.co_names})
    reached = [*values.values(), *captured.values()]
    attributes = {name: getattr(function, name) for name in _ATTRIBUTES} | vars(function)
    state = {
        "attributes": attributes,
        "annotations": hints.needed(function),
        "globals": values,
        "captured": captured,
        "modules": list(_parts(reached, mentioned)),
    }
    return (*excerpt, namespace, cells, sorted(constant_parameters(function))), state


def make(
    filename: str,
    line: int,
    text: str,
    qualname: str,
    namespace: dict[str, Any],
    cells: dict[str, CellType],
    constants: list[str],
) -> FunctionType:
    """All that a kernel is made from, as one that refers to itself is made before `fill`."""
    code = _compile(Excerpt(filename, line, text, qualname), tuple(cells))
    namespace.setdefault("__builtins__", vars(builtins))
    closure = tuple(cells.get(name, CellType()) for name in code.co_freevars)
    function = FunctionType(code, namespace, None, None, closure)
    trees.declare(function, _in_place(line, text))
    function.__annotations__ = dict.fromkeys(constants, Const)
    return function


def fill(function: FunctionType, state: dict[str, Any]) -> None:
    for name, value in state["attributes"].items():
        setattr(function, name, value)
    for name, kind in state["annotations"].items():
        is_constant = name in function.__annotations__
        function.__annotations__[name] = Const[kind] if is_constant else kind  # type: ignore[misc, valid-type]
    function.__globals__.update(state["globals"])
    for name, cell in _cells(function).items():
        if name in state["captured"]:
            cell.cell_contents = state["captured"][name]
    for module, name, value in state["modules"]:
        vars(module).setdefault(name, value)


def _excerpt(function: FunctionType) -> Excerpt:
    whole, node = trees.located(function)
    if isinstance(node, ast.Lambda):
        text = f"({ast.get_source_segment(whole, node)})"  # which may have several lines
    else:
        text = "\n".join(re.split(r"\r\n?|\n", whole)[node.lineno - 1 : node.end_lineno])
    code = function.__code__
    filename = re.sub(r" \(pickled \w{8}\)$", "", code.co_filename)
    return Excerpt(filename, node.lineno, text, code.co_qualname)


def _in_place(line: int, text: str) -> str:
    """A module that has nothing but the text, at its own line and column."""
    opening = "if True:" if text[0].isspace() else ""
    return opening + "\n" * (line - 1) + text


@lru_cache(maxsize=256)
def _compile(excerpt: Excerpt, captured: tuple[str, ...]) -> CodeType:
    """Compile it inside a function that has its closure's names, and inside its class."""
    filename, line, text, qualname = excerpt
    # A class mangles `__private` names by its own name, whose leading underscores don't count.
    # These keep it from hiding a global.
    holder = f"________{_enclosing_class(qualname)}"
    tree: Any = ast.parse(f"def outer({', '.join(captured)}):\n class {holder}: pass")
    digest = hashlib.sha256(repr((line, text)).encode()).hexdigest()[:8]
    with warnings.catch_warnings(action="ignore"):
        walk = ast.walk(ast.parse(_in_place(line, text)))
        node = next(each for each in walk if isinstance(each, trees.Definition))
        _drop_outer_parts(node)
        tree.body[0].body[0].body = [ast.Expr(node) if isinstance(node, ast.Lambda) else node]
        code: CodeType = compile(
            ast.fix_missing_locations(tree),
            f"{filename} (pickled {digest})",
            "exec",
            __future__.annotations.compiler_flag,
            dont_inherit=True,
            optimize=0,  # a kernel's `assert` needs its globals, also under `python -O`
        )
    for name in ("outer", holder, getattr(node, "name", "<lambda>")):
        code = next(each for each in code.co_consts if getattr(each, "co_name", None) == name)
    return code.replace(co_qualname=qualname)


def _enclosing_class(qualname: str) -> str:
    """The innermost, as `B` in `A.f.<locals>.B.g.<locals>.h`, or an empty name."""
    scopes = qualname.replace(".<locals>", "()").split(".")[:-1]
    return next((scope for scope in reversed(scopes) if scope.isidentifier()), "")


def _drop_outer_parts(node: trees.Definition) -> None:
    """What `def` itself evaluates travels as values."""
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for parameter in ast.walk(node.args):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None
    vars(node).update(returns=None, type_params=[])


def _globals_read(code: CodeType) -> list[str]:
    steps = (step for each in bytecode.nested(code) for step in dis.get_instructions(each))
    return sorted({step.argval for step in steps if step.opname in _GLOBAL_READS})


def _cells(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _contents(cell: CellType) -> list[object]:
    try:
        return [cell.cell_contents]
    except ValueError:  # its variable has no value yet
        return []


def _parts(values: list[object], mentioned: list[str]) -> Iterator[tuple[ModuleType, str, object]]:
    """The attributes that a module may lack after its import: submodules, or all if it has none."""
    modules = [value for value in values if isinstance(value, ModuleType)]
    for module in modules:
        is_copied = not names.has_importable_home(module.__name__)
        for name in mentioned:
            if name not in vars(module):
                continue
            part = vars(module)[name]
            is_module = isinstance(part, ModuleType)
            if is_copied or (is_module and part is sys.modules.get(f"{module.__name__}.{name}")):
                yield module, name, part
                if is_module and part not in modules:
                    modules.append(part)
