"""Computes with a joined number in the type that Python has on the path that was taken.

After `j = 50000 if c else int32s[0]`, `j` is held as an int32. But `j * 100000` wraps only if `c`
is false. If it is true, the product is a Python int, and joining that with an int32 raises.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial, reduce

from lanewise.compiler import ir
from lanewise.compiler.builder import TRUE
from lanewise.compiler.frontend import number_joins
from lanewise.compiler.frontend.context import Context
from lanewise.compiler.frontend.conversion import cast
from lanewise.compiler.frontend.junctions import STATELESS, Junction
from lanewise.compiler.frontend.promotion import kind_of, promote
from lanewise.compiler.frontend.refusals import Refusal
from lanewise.compiler.frontend.values import Number, Origin, Value
from lanewise.compiler.signature import ScalarType


def on_each_path(cx: Context, compute: Callable[..., Value], *numbers: Number) -> Value:
    if not any(number.origins for number in numbers):
        return compute(*numbers)
    usual = _common([number.type for number in numbers])
    choices = [[*number.origins, None] for number in numbers]

    def differs(case: tuple[Origin | None, ...]) -> bool:
        types = [(origin or n).type for origin, n in zip(case, numbers, strict=True)]
        return all(kind_of(t.dtype) in "biu" for t in types) and _common(types) not in (usual, None)

    def in_case(case: tuple[Origin | None, ...]) -> Value:
        return compute(*map(partial(_as_origin, cx), numbers, case))

    def first_of(cases: list[tuple[Origin | None, ...]]) -> Value:
        if not cases:
            return in_case((None,) * len(numbers))
        holds: ir.Value = TRUE
        for origin, number in zip(cases[0], numbers, strict=True):
            holds = cx.b.and_(holds, origin.holds if origin else number_joins.is_plain(cx, number))
        sides = partial(in_case, cases[0]), partial(first_of, cases[1:])
        return Junction(cx, STATELESS).branch(holds, *sides)

    return first_of(list(filter(differs, itertools.product(*choices))))


def _common(types: list[ScalarType]) -> ScalarType | None:
    try:
        return reduce(promote, types)
    except Refusal:
        return None


def _as_origin(cx: Context, number: Number, origin: Origin | None) -> Number:
    return cast(cx, number, origin.type) if origin else Number(number.type, number.parts)
