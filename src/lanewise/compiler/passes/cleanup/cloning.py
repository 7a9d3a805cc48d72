"""Deep copies of a body, with values, variables and blocks of their own."""

from __future__ import annotations

import copy
from typing import Any

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Statement, ops


def clone(body: Body, copies: dict[Any, Any]) -> Body:
    """`copies` maps what the body uses to what the copy uses, and gains all that is copied."""
    return [_clone(statement, copies) for statement in body]


def _clone(statement: Statement, copies: dict[Any, Any]) -> Statement:
    new = copies[statement] = copy.copy(statement)
    new.args = tuple([copies.get(arg, arg) for arg in statement.args])
    if new.code is ops.DECLARE:
        copies[new.attr] = ir.Variable(new.variable.type)
    if new.code is ops.CHECK:
        new.attr = new.failure._replace(block=copies.get(new.failure.block, new.failure.block))
    elif new.code.attribute in ("variable", "block"):
        new.attr = copies.get(new.attr, new.attr)
    elif isinstance(new, ir.For):
        copies[new.index] = new.index = copy.copy(new.index)
    new.bodies = tuple([clone(inner, copies) for inner in statement.bodies])
    return new
