"""Checks the IR against the table of operations, and that each use is in its definition's scope."""

from __future__ import annotations

from collections.abc import Set
from functools import cache
from typing import get_type_hints

from lanewise.compiler import ir
from lanewise.compiler.code import Parameter, Source
from lanewise.compiler.ir import ops

_CLASSES = {
    "int": "iu",
    "float": "f",
    "number": "iuf",
    "bits": "biu",
    "scalar": "biuf",
    "pointer": "p",
    "any": "biufp",
}
_VALUES: dict[object, int] = {ops.LOAD: 0, ops.COMPARE_EXCHANGE: 2}
"""The atomics that don't take just one value."""
_ATTRIBUTES = get_type_hints(ir.Node)


class InvalidIr(Exception):
    pass


def verify(kernel: ir.Kernel, lowered: Set[ops.Opcode | ir.Type], when: str) -> None:
    """`lowered` has the operations and the types that must be gone."""
    scope: dict[object, None] = {}
    seen: set[ir.Statement] = set()

    def visit(unit: ir.Kernel, statement: ir.Statement) -> None:
        if statement in seen or (problem := _problem(unit, statement, scope.keys(), lowered)):
            line = f" from line {statement.location.line}" if statement.location else ""
            problem = "stands in two places" if statement in seen else problem
            raise InvalidIr(f"{when}, `{statement.code}`{line} {problem}")
        seen.add(statement)
        scope.update(dict.fromkeys(statement.live_out if isinstance(statement, ir.Region) else ()))
        scope[statement.variable if statement.code is ops.DECLARE else statement] = None
        outer = len(scope)
        for body in statement.bodies:
            if isinstance(statement, ir.For) and body is statement.bodies[0]:
                scope[statement.index] = None
            for inner in body:
                visit(unit, inner)
            while len(scope) > outer:
                scope.popitem()
        if statement.bodies:
            del scope[statement]

    for unit in (*kernel.units, *filter(None, [kernel.coarsened])):
        scope.clear()
        outer = [unit.done] if isinstance(unit, ir.Coarsened) else kernel.functions
        scope.update(dict.fromkeys(outer))
        visit(unit, unit.root)


def _problem(
    unit: ir.Kernel, op: ir.Statement, scope: Set[object], lowered: Set[ops.Opcode | ir.Type]
) -> str | None:
    result = op.type if isinstance(op, ir.Op) else ir.VOID
    types = tuple([arg.type for arg in op.args])
    if op.code in lowered or result in lowered or not lowered.isdisjoint(types):
        return f"should have been lowered: {types} -> {result}"
    if not _has_signature(op.code, types, result):
        return f"has the types {types} -> {result}, which `{op.code.signature}` doesn't allow"
    for node in (op, *[arg for arg in op.args if isinstance(arg, ir.Input)]):
        if not isinstance(node.attr, _ATTRIBUTES[node.code.attribute]):
            return f"has {node.attr!r} as a {node.code.attribute}"
    used: list[object] = [arg for arg in op.args if isinstance(arg, ir.Op)]
    if op.code is not ops.DECLARE and op.code.attribute in ("variable", "callee"):
        used.append(op.attr)
    if not scope >= {*used, *filter(None, [ir.target_of(op)])}:
        return "uses a value, a variable or a block outside its scope"
    if op.code in (ops.GET, ops.SET, ops.DEFINE) and op.variable.type is not (*types, result)[0]:
        return f"has another type than its variable's {op.variable.type}"
    if op.code is ops.CALL and types != tuple(given.type for given in op.callee.arguments):
        return f"passes {types}, which its function doesn't take"
    if op.code is ops.RETURN and (not isinstance(unit, ir.Function) or list(types) != unit.results):
        return f"gives {types}, which aren't its function's results"
    if types[:1] == (ir.ARRAY,):
        indices = types[1 : 1 + ir.rank_of(op.args[0])]
        if indices != (ir.I64,) * ir.rank_of(op.args[0]):
            return "lacks an i64 index for an axis of its array"
    if op.code is ops.RESULT and op.args[0].callee.results[op.number] is not result:
        return "has another type than its function's result"
    if op.code is ops.ATOMIC and types[2:] != (result,) * _VALUES.get(op.access.operation, 1):
        return f"has the values {types[2:]}, which don't suit a {op.access.operation} of {result}"
    if op.code.attribute == "access":
        word = ir.pointer_of(op).attr
        is_argument = isinstance(word, Parameter) and word.source is Source.POINTER
        if is_argument and ir.pointer_of(op).parameter.leaf not in op.access.leaves:
            return "doesn't name the leaf that it accesses"
        kinds = ops.ATOMIC_KINDS if ops.LOWERED.get(op.code, op.code) is ops.ATOMIC else (None,)
        return None if op.access.operation in kinds else f"can't be a {op.access.operation}"
    return None


@cache
def _has_signature(opcode: ops.Opcode, types: tuple[ir.Type, ...], result: ir.Type) -> bool:
    wanted = list(opcode.operands)
    if wanted and wanted[-1].endswith("..."):
        rest = wanted.pop()[:-3]
        wanted += [f"{rest}'{n}" for n in range(len(types) - len(wanted))]
    bound: dict[str, ir.Type] = {}
    pairs = zip((*wanted, opcode.result), (*types, result), strict=False)
    return len(wanted) == len(types) and all(
        type is bound.setdefault(name, type) and _is_a(type, name.partition("'")[0])
        for name, type in pairs
    )


def _is_a(type: ir.Type, name: str) -> bool:
    return type.name == name or type.kind in _CLASSES.get(name, "")
