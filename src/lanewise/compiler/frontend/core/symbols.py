"""Python's operators. The front end names each by its special method, without the underscores."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

from lanewise.compiler.frontend.core.errors import SourceError
from lanewise.compiler.ir import ops

_OPERATORS: dict[type[ast.AST], tuple[str, str, str]] = {
    ast.Add: ("add", "+", "add"),
    ast.Sub: ("sub", "-", "subtract"),
    ast.Mult: ("mul", "*", "multiply"),
    ast.Div: ("truediv", "/", "divide"),
    ast.FloorDiv: ("floordiv", "//", "floor_divide"),
    ast.Mod: ("mod", "%", "remainder"),
    ast.Pow: ("pow", "**", "power"),
    ast.LShift: ("lshift", "<<", "left_shift"),
    ast.RShift: ("rshift", ">>", "right_shift"),
    ast.BitAnd: ("and", "&", "bitwise_and"),
    ast.BitOr: ("or", "|", "bitwise_or"),
    ast.BitXor: ("xor", "^", "bitwise_xor"),
    ast.MatMult: ("matmul", "@", "matmul"),
    ast.USub: ("neg", "-", "negative"),
    ast.UAdd: ("pos", "+", "positive"),
    ast.Invert: ("invert", "~", "invert"),
    ast.Eq: ("eq", "==", "equal"),
    ast.NotEq: ("ne", "!=", "not_equal"),
    ast.Lt: ("lt", "<", "less"),
    ast.LtE: ("le", "<=", "less_equal"),
    ast.Gt: ("gt", ">", "greater"),
    ast.GtE: ("ge", ">=", "greater_equal"),
}
NAMES = {node: name for node, (name, _, _) in _OPERATORS.items()}
SYMBOLS = {name: symbol for name, symbol, _ in _OPERATORS.values()}
UFUNCS = {name: ufunc for name, _, ufunc in _OPERATORS.values()}
OPCODES = {name: ops.TABLE[name] for name in SYMBOLS if name in ops.TABLE}
OPCODES |= {"truediv": ops.DIV, "lshift": ops.SHL, "rshift": ops.SHR}
UNARY = "neg", "pos", "invert"
MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
"""Each comparison, with its operands swapped."""


def python_operator(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(operator, f"__{name}__")
    return function


def mismatch(name: str, *described: str, fix: str = "") -> SourceError:
    return SourceError(TypeError, f"{SYMBOLS[name]} doesn't work on {' and '.join(described)}", fix)
