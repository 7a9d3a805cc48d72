"""Copies a body, with values, variables and blocks of its own."""

from __future__ import annotations

import copy
from typing import Any

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op, Statement, ops


def clone(body: Body, copies: dict[Any, Any]) -> Body:
    """`copies` maps what the body uses to what the copy uses, and gains all that is copied."""
    return [_clone(statement, copies) for statement in body]


def _clone(statement: Statement, copies: dict[Any, Any]) -> Statement:
    new = copies[statement] = copy.copy(statement)
    new.args = tuple(copies.get(arg, arg) for arg in statement.args)
    if isinstance(new, Op):
        if new.code is ops.DECLARE:
            copies[new.attr] = ir.Variable(new.variable.type)
        if isinstance(new.attr, ir.Failure):
            new.attr = new.attr._replace(block=copies.get(new.failure.block, new.failure.block))
        elif isinstance(new.attr, ir.Variable | ir.Block):
            new.attr = copies.get(new.attr, new.attr)
    elif isinstance(new, ir.For):
        copies[new.index] = new.index = copy.copy(new.index)
    new.bodies = tuple([clone(inner, copies) for inner in statement.bodies])
    return new
