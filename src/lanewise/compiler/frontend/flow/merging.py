"""Finds one type for the values that different paths give to a variable or an expression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import starmap

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError, Value
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.protocol import Atom, unify
from lanewise.compiler.frontend.core.values import UNASSIGNED
from lanewise.compiler.frontend.core.varying import pinned
from lanewise.compiler.frontend.scalars import operands
from lanewise.compiler.ir.builder import FALSE, TRUE
from lanewise.compiler.ir.folding import constant


@dataclass(eq=False)
class MaybeUnbound(Value):
    """What a variable holds where only some paths have assigned it."""

    assigned: ir.Value
    value: Value

    def coerce(self, cx: Context, value: Value) -> list[ir.Value]:
        if value is UNASSIGNED:
            return [FALSE, *[constant(part.type, 0) for part in self.value.split()]]
        if isinstance(value, MaybeUnbound):
            return [value.assigned, *self.value.coerce(cx, value.value)]
        return [TRUE, *self.value.coerce(cx, value)]


@dataclass(eq=False)
class Conflict(Atom):
    """What a variable holds where paths disagree on its type. Only reading it is an error."""

    error: SourceError

    def error_for(self, role: str) -> SourceError:
        error = self.error
        separator = " " if error.message.startswith("is ") else " must have one type, but "
        return SourceError(error.builtin, role + separator + error.message, error.fix)


def join(cx: Context, a: Value, b: Value) -> Value:
    """As `unify`, for a variable, which may be unbound. A failure gives a `Conflict`."""
    if isinstance(a, Conflict) or (a is b and isinstance(a, Atom | MaybeUnbound)):
        return a
    if isinstance(b, Conflict):
        return b
    bound = [v.value if isinstance(v, MaybeUnbound) else v for v in (a, b) if v is not UNASSIGNED]
    try:
        joined = unify(cx, *bound) if len(bound) == 2 else bound[0]
    except SourceError as error:
        return Conflict(error)
    if isinstance(a, MaybeUnbound) and joined is a.value:
        return a
    return joined if bound == [a, b] else MaybeUnbound(FALSE, joined)


def join_all(cx: Context, values: Sequence[Value]) -> Value:
    """It takes two passes, as how a constant joins depends on the type that the others give."""
    return reduce(partial(join, cx), values if len(values) <= 2 else [*values, *values])


def pick(cx: Context, index: ir.Value, options: Sequence[Value], role: str) -> Value:
    """`options[index]`, for an index that is in range. `role` names the result in an error."""
    if isinstance(index := pinned(index), ir.Const):
        return options[int(index.value)]
    joined = join_all(cx, [options[0], *options])
    if isinstance(joined, Conflict):
        raise joined.error_for(role)

    def row(position: int, option: Value) -> list[ir.Value]:
        if isinstance(option, Number) and isinstance(joined, Number) and option.type == joined.type:
            return joined.coerce(cx, option)
        with cx.checking_if(cx.b.eq(index, position)):
            return joined.coerce(cx, option)

    columns = zip(*starmap(row, enumerate(options)), strict=True)
    return joined.rebuild(operands.pick(cx, index, column) for column in columns)
