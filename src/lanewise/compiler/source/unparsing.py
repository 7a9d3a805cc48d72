"""Writes a syntax tree as text, for the compiler, errors and pickles, which all need lines."""

from __future__ import annotations

import ast
import warnings
from contextlib import suppress
from types import CodeType

from lanewise.compiler.source.bytecode import FUTURE, fingerprint, nested


def text_of(tree: ast.mod, code: CodeType) -> tuple[str, CodeType] | None:
    """If `code` was compiled from the tree: a text that means the same, and its code in there.

    The two may differ, as bytecode depends on which statements share a line. The tree is changed.
    """

    def compiled(unit: ast.mod) -> CodeType:
        flags = code.co_flags & FUTURE
        return compile(unit, "", "exec", flags, dont_inherit=True)  # type: ignore[call-overload, no-any-return]

    def namesakes(unit: ast.mod) -> dict[object, CodeType]:
        found = (each for each in nested(compiled(unit)) if each.co_name == code.co_name)
        return {fingerprint(each): each for each in found}

    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # any tree may come here
        if isinstance(tree, ast.Expression):
            tree = ast.Module([ast.copy_location(ast.Expr(tree.body), tree.body)], [])
        elif isinstance(tree, ast.Interactive):
            tree = ast.Module(tree.body, [])
        if fingerprint(code) not in (theirs := list(namesakes(tree))):
            return None
        meaning = fingerprint(compiled(_on_one_line(tree)))
        text = ast.unparse(_Signs().visit(tree)) + "\n"
        ours = list(namesakes(parsed := ast.parse(text)).values())
        if len(ours) == len(theirs) and fingerprint(compiled(_on_one_line(parsed))) == meaning:
            return text, ours[theirs.index(fingerprint(code))]
    return None


def _on_one_line(tree: ast.mod) -> ast.mod:
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            vars(node).update(lineno=1, end_lineno=1, col_offset=0, end_col_offset=0)
    return tree


class _Signs(ast.NodeTransformer):
    """`ast.unparse` leaves out the brackets of a negative constant, as in `(-2) ** n`."""

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        value = node.value
        if isinstance(value, int | float) and (value < 0 or str(value) == "-0.0"):
            return ast.UnaryOp(ast.USub(), ast.Constant(-value))
        return node
