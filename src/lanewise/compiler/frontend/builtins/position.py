"""Where a work-item is, and which kind of launch each question needs."""

from __future__ import annotations

from functools import partial

from lanewise import language
from lanewise.compiler import ir
from lanewise.compiler.code import Source
from lanewise.compiler.frontend.core.context import Context
from lanewise.compiler.frontend.core.errors import Refusal
from lanewise.compiler.frontend.core.registry import builtin
from lanewise.compiler.frontend.core.values import Number, Tuple, Value, integer
from lanewise.compiler.frontend.operations import subscripts
from lanewise.compiler.ir import ops

_QUESTIONS = ("global_id", "local_id", "group_id", "group_size", "num_groups", "global_size")


def require_groups(cx: Context, function: str) -> None:
    if cx.kernel.rank is not None:
        name = cx.options.name
        raise Refusal(
            TypeError,
            f"lw.{function}() needs groups, but {name} was launched with .over()",
            f"Launch it as {name}[groups, group_size](...), and use lw.global_id() for lw.index().",
        )


def index_along(cx: Context, axis: int) -> ir.Value:
    """The index along one axis of `over`'s shape. The launch has all but the last two as one."""
    b, rank = cx.b, cx.kernel.rank
    assert rank
    if axis >= rank - 2:
        return cx.input(ops.INDEX, rank - 1 - axis)
    rest: ir.Value = cx.input(ops.INDEX, 2)
    for inner in range(rank - 3, axis, -1):
        rest = b.binary(ops.FLOORDIV, rest, cx.parameter(Source.EXTENT, axis=inner))
    return b.binary(ops.MOD, rest, cx.parameter(Source.EXTENT, axis=axis)) if axis else rest


@builtin(language.index)
def _index(cx: Context) -> Value:
    name, rank = cx.options.name, cx.kernel.rank
    if rank is None:
        raise Refusal(
            TypeError,
            f"lw.index() needs .over(), but {name} was launched in groups",
            f"Launch it as {name}.over(shape)(...), or use lw.global_id() for lw.index().",
        )
    indices = tuple(integer(index_along(cx, axis)) for axis in range(rank))
    return indices[0] if rank == 1 else Tuple(indices)


def _along(cx: Context, question: str, axis: int) -> Number:
    b, size = cx.b, cx.input(ops.GROUP_SIZE, axis)
    if question == "global_id":
        return integer(
            b.add(b.mul(cx.input(ops.GROUP_ID, axis), size), cx.input(ops.LOCAL_ID, axis))
        )
    if question == "global_size":
        return integer(b.mul(cx.input(ops.NUM_GROUPS, axis), size))
    return integer(cx.input(ops.TABLE[question], axis))


def _ask(question: str, cx: Context, axis: Value | None = None) -> Value:
    require_groups(cx, question)
    axis = axis or integer(0)
    if isinstance(axis, Number) and axis.known is not None:
        if axis.known not in (0, 1, 2) or axis.kind not in "iu":
            raise Refusal(ValueError, f"the axis of lw.{question}() is 0, 1 or 2, not {axis.known}")
        return _along(cx, question, axis.known)
    return subscripts.get(cx, Tuple(tuple(_along(cx, question, k) for k in range(3))), axis)


for _question in _QUESTIONS:
    builtin(getattr(language, _question))(partial(_ask, _question))
