"""Computes with a joined number in the type that Python has on the path that was taken.

After `j = 50000 if c else int32s[0]`, `j` is held as an int32. But `j * 100000` wraps only if `c`
is false. If it is true, the product is a Python int, and joining that with an int32 raises.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import messages
from lanewise.compiler.frontend.core.context import Context
from lanewise.compiler.frontend.core.dtypes import kind_of, strong
from lanewise.compiler.frontend.core.errors import SourceError
from lanewise.compiler.frontend.core.numbers import Number, PathType
from lanewise.compiler.frontend.core.values import Static, Value
from lanewise.compiler.frontend.flow import number_joins
from lanewise.compiler.frontend.flow.joins import JoinPoint
from lanewise.compiler.frontend.scalars.conversion import cast, literal
from lanewise.compiler.ir.builder import TRUE
from lanewise.compiler.signature import ScalarType

Case: TypeAlias = tuple[PathType | None, ...]
"""For each operand, the origin that holds, if any."""

_SUMS = "add", "sub", "neg", "pos", "abs"
_MASK = strong(np.bool_)
"""Its sum with a Python int has 64 bits, which would widen a float on the other paths too."""

_SMALL = 2**8
"""Every float type has the integers up to here."""


def on_each_path(cx: Context, name: str, compute: Callable[..., Value], *numbers: Number) -> Value:
    """`name` is the operation's, or "compare", "ufunc", or "elementary" for a ufunc of floats."""
    if not any(number.path_types for number in numbers):
        return compute(*numbers)

    def in_case(case: Case) -> Value:
        try:
            return compute(*map(partial(_as_path_type, cx), numbers, case))
        except SourceError as error:  # which is no reason to refuse the other paths
            cx.fail(messages.applied(error.builtin, Static(error.message)))

    def first_of(cases: list[Case]) -> Value:
        if not cases:
            return compute(*[_as_path_type(cx, number, None) for number in numbers])
        holds: ir.Value = TRUE
        for path, number in zip(cases[0], numbers, strict=True):
            holds = cx.b.and_(holds, path.holds if path else number_joins.is_plain(cx, number))
        sides = partial(in_case, cases[0]), partial(first_of, cases[1:])
        return JoinPoint(cx).branch(holds, *sides)

    cases = itertools.product(*[[*number.path_types, None] for number in numbers])
    return first_of([case for case in cases if _differs(cx, name, numbers, case)])


def _as_path_type(cx: Context, number: Number, path: PathType | None) -> Number:
    if path is None:
        return Number(number.type, number.parts)
    return cast(cx, number, path.type) if path.known is None else literal(path.type, path.known)


def _differs(cx: Context, name: str, numbers: tuple[Number, ...], case: Case) -> bool:
    """Whether computing in the joined types could give another answer."""
    operands = [path or number for path, number in zip(case, numbers, strict=True)]
    types = [operand.type for operand in operands]
    if _common(cx, types) in (_common(cx, [number.type for number in numbers]), None):
        return False
    if any(path and kind_of(path.type.dtype) == "f" for path in case):
        return True
    are_integers = all(kind_of(type.dtype) in "biu" for type in types)
    if are_integers and name == "truediv":
        return False
    in_floats = [path for path, n in zip(case, numbers, strict=True) if path and n.kind == "f"]
    if not in_floats:
        return not (are_integers and name == "compare")
    if name == "elementary" or not are_integers:
        return not any(path.type.weak for path in in_floats)
    if name == "compare":
        return not any(x.known is not None and abs(x.known) <= _SMALL for x in operands)
    # A clamp's end stands for a float. But a total that starts at a constant may go on counting.
    is_constant = any(path.known is not None for path in in_floats)
    return not is_constant or (name in _SUMS and _MASK not in types)


def _common(cx: Context, types: list[ScalarType]) -> ScalarType | None:
    try:
        return reduce(cx.rules.promote, types)
    except SourceError:
        return None
