"""Lowers arrays and their indices to pointers and offsets in bytes.

    a = array p 0 rows columns s 4          o = add (mul i s) (mul j 4)
    x = array_load a i j              ->    x = load p o

The accesses to one element share their offset, so later passes see at once that they alias.
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op, Value, ops
from lanewise.compiler.ir.builder import Builder


def lower_arrays(kernel: ir.Kernel) -> None:
    _lower(kernel.body, {}, {})


def _lower(body: Body, new: dict[Value, Value], offsets: dict[tuple[Value, ...], Value]) -> None:
    """`offsets` has those computed on the way here, by the array and the indices."""
    b, outer = Builder([]), len(offsets)
    for statement in body:
        if not new.keys().isdisjoint(statement.args):
            statement.args = tuple([new.get(arg, arg) for arg in statement.args])
        for inner in statement.bodies:
            _lower(inner, new, offsets)
        if statement.code is ops.OFFSET or statement.code in ops.LOWERED:
            assert isinstance(statement, Op)
            b.location, array = statement.location, statement.args[0]
            count = 1 + ir.rank_of(array)
            if (element := statement.args[:count]) not in offsets:
                offsets[element] = _offset(b, *element)
            if statement.code is ops.OFFSET:
                new[statement] = offsets[element]
                continue
            offset, access = offsets[element], statement.access
            if access.displacement:
                offset = b.add(offset, access.displacement)
                statement.attr = access._replace(displacement=0)
            statement.code = ops.LOWERED[statement.code]
            statement.args = array.args[0], offset, *statement.args[count:]
        if statement.code is not ops.ARRAY:
            b.body.append(statement)
    body[:] = b.body
    while len(offsets) > outer:
        offsets.popitem()


def _offset(b: Builder, array: Value, *indices: Value) -> Value:
    offset = array.args[1]
    for index, stride in zip(indices, array.args[2 + len(indices) :], strict=True):
        offset = b.add(offset, b.mul(index, stride))
    return offset
