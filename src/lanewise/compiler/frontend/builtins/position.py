"""A work-item's indices and the launch's sizes. Each query needs one kind of launch."""

from __future__ import annotations

from functools import partial

from lanewise import language
from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin
from lanewise.compiler.frontend.core.numbers import Number, integer
from lanewise.compiler.frontend.core.values import Tuple
from lanewise.compiler.frontend.operations import operators
from lanewise.compiler.ir import ops

_QUERIES = ("global_id", "local_id", "group_id", "group_size", "num_groups", "global_size")


def require_groups(cx: Context, function: str) -> None:
    if cx.kernel.rank is not None:
        name = cx.options.name
        raise SourceError(
            TypeError,
            f"lw.{function}() needs groups, but {name} was launched with .over()",
            f"Launch it as {name}[groups, group_size](...), and use lw.global_id() for lw.index().",
        )


@builtin(language.index)
def _index(cx: Context) -> Value:
    name, rank = cx.options.name, cx.kernel.rank
    if rank is None:
        problem = f"lw.index() needs .over(), but {name} was launched in groups"
        fix = f"Launch it as {name}.over(shape)(...), or use lw.global_id() for lw.index()."
        raise SourceError(TypeError, problem, fix)
    indices = tuple(integer(cx.b.index(axis)) for axis in range(rank))
    return indices[0] if rank == 1 else Tuple(indices)


def _along(cx: Context, query: str, axis: int) -> Number:
    b, size = cx.b, cx.b.input(ops.GROUP_SIZE, axis)
    if query == "global_id":
        return integer(b.add(b.mul(b.input(ops.GROUP_ID, axis), size), b.input(ops.LOCAL_ID, axis)))
    if query == "global_size":
        return integer(b.mul(cx.b.input(ops.NUM_GROUPS, axis), size))
    return integer(cx.b.input(ops.TABLE[query], axis))


def _query_axis(query: str, cx: Context, axis: Value | None = None) -> Value:
    require_groups(cx, query)
    axis = axis or integer(0)
    if isinstance(axis, Number) and axis.known is not None:
        if axis.known not in (0, 1, 2) or axis.kind not in "iu":
            problem = f"the axis of lw.{query}() is 0, 1 or 2, not {axis.known}"
            raise SourceError(ValueError, problem)
        return _along(cx, query, axis.known)
    return operators.get_item(cx, Tuple(tuple(_along(cx, query, k) for k in range(3))), axis)


for _query in _QUERIES:
    builtin(getattr(language, _query))(partial(_query_axis, _query))
