"""Loop nests, loop-variant values and alias queries."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op, Statement, Value, Variable, ops


def with_loops(body: Body, around: tuple[Statement, ...] = ()) -> Iterator[tuple[Op, Body]]:
    """Each operation, with the loops that repeat it, from the outermost in."""
    for statement in body:
        if isinstance(statement, Op):
            yield statement, list(around)
        for position, inner in enumerate(statement.bodies):
            repeats = isinstance(statement, ir.For | ir.Loop) and not position
            yield from with_loops(inner, (*around, statement) if repeats else around)


def assignments(body: Body) -> defaultdict[Variable, list[Op]]:
    """Each variable's `set`s, in their order."""
    found: defaultdict[Variable, list[Op]] = defaultdict(list)
    for op in ir.operations(body, ops.SET):
        found[op.variable].append(op)
    return found


def arrays_of(access: ir.Node) -> frozenset[Hashable]:
    """The arrays that an access may be to. `None` stands for any in its address space."""
    pointer = ir.pointer_of(access)
    if access.access.leaves:
        return access.access.leaves
    if isinstance(pointer, ir.Input) and pointer.code is not ops.ARGUMENT:
        return frozenset({(pointer.code, pointer.attr)})
    return frozenset({None})


def may_alias(a: ir.Node, b: ir.Node) -> bool:
    """Whether two accesses may be to one array, given that no arguments overlap."""
    first, second = arrays_of(a), arrays_of(b)
    is_unknown = None in first | second and not (a.access.leaves or b.access.leaves)
    is_same_space = ir.pointer_of(a).type is ir.pointer_of(b).type
    return is_same_space and (is_unknown or not first.isdisjoint(second))


def varying(loop: Statement, with_inner_loops: bool) -> set[Value]:
    """The values that may differ between a loop's iterations, or also those of its inner loops."""
    inside = list(ir.walk(loop.bodies[0]))
    inner = [op for op in inside if isinstance(op, Op)]
    changed = {op.variable for op in inner if op.code is ops.SET}
    stores = (op for op in inner if op.code in (ops.STORE, ops.ATOMIC))
    writes = list({(arrays_of(op), op.args[0].type): op for op in stores}.values())
    found: set[Value] = {loop.index} if isinstance(loop, ir.For) else set()
    for statement in inside:
        depends = not found.isdisjoint(statement.args)
        if isinstance(statement, ir.For) and (depends or with_inner_loops):
            found.add(statement.index)
        elif isinstance(statement, Op):
            if statement.code is ops.LOAD:
                depends |= any(may_alias(statement, write) for write in writes)
            elif not statement.code.is_pure:
                depends |= statement.code is not ops.GET or statement.variable in changed
            if depends:
                found.add(statement)
    return found
