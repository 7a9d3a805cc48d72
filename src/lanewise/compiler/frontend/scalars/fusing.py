"""Marks the products that a sum of products adds up, which alone may fuse by default."""

from __future__ import annotations

import ast

from lanewise.compiler import ir
from lanewise.compiler.frontend.core.context import Context
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.values import Value
from lanewise.compiler.ir import ops


def term_of(statement: ast.stmt) -> ast.expr | None:
    """The product in `t += a * b`, `t = t - a * b` and their like."""
    match statement:
        case ast.AugAssign(op=ast.Add() | ast.Sub(), value=ast.BinOp(op=ast.Mult())):
            return statement.value
        case ast.Assign([target], ast.BinOp(left, ast.Add() | ast.Sub() as sign, right)):
            for total, term in [(left, right), (right, left)][: 1 + isinstance(sign, ast.Add)]:
                is_product = isinstance(term, ast.BinOp) and isinstance(term.op, ast.Mult)
                if is_product and ast.unparse(total) == ast.unparse(target):
                    return term
    return None


def mark(cx: Context, value: Value, kind: ir.Flag) -> None:
    """If it is a product of floats that has just been made."""
    if cx.options.fuse is not None or cx.options.fast_math or not isinstance(value, Number):
        return
    op = value.value
    if (
        isinstance(op, ir.Op)
        and cx.b.body[-1:] == [op]
        and op.code is ops.MUL
        and value.kind == "f"
        and op.type.bits > 16
    ):
        op.attr = op.attr or kind
