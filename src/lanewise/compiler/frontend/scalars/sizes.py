"""Specialises a kernel on the sizes of its arguments, where it needs them as constants.

Asking for a size records it in `Inferred.sizes`. The next attempt sees it as a constant from the
start, and a launch with another size gets another variant of the code.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TypeAlias

from lanewise.compiler import ir, limits
from lanewise.compiler.code import Parameter, Source
from lanewise.compiler.frontend.core import Context, SourceError
from lanewise.compiler.frontend.core.context import Window
from lanewise.compiler.frontend.core.values import Array
from lanewise.compiler.frontend.core.varying import is_static, pinned
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import FALSE, integer
from lanewise.compiler.ir.folding import fold

Shape: TypeAlias = tuple[ir.Value, ...]

_SHORT = 4
"""A loop over a row of at most this length costs more than compiling for the length does."""

_TRAILING = 16
"""The longest trailing axis that is specialised on a first guess."""


def known(shape: Sequence[ir.Value]) -> tuple[int, ...] | None:
    """The sizes, if all are constants."""
    return tuple(vars(pinned(n))["value"] for n in shape) if all(map(is_static, shape)) else None


def specialise(
    cx: Context, shape: Sequence[ir.Value], most: float = math.inf, first_axis: int = 0
) -> tuple[int, ...] | None:
    """Make constants of the sizes, if they follow from the arguments' axes from `first_axis` on.

    Their product must be at most `most`.
    """
    found: dict[Parameter, int] = {}
    sizes = _evaluate(cx, shape, found)
    if sizes is None or math.prod(sizes) > most or any(word.axis < first_axis for word in found):
        return None
    _record(cx, found)
    return sizes


def require(cx: Context, shape: Sequence[ir.Value], role: str) -> tuple[int, ...]:
    """As `specialise`, for the shape of an array that a work-item holds. `role` names the array."""
    found: dict[Parameter, int] = {}
    windows: set[Window] = set()
    if (sizes := _evaluate(cx, shape, found, windows)) is None:
        if not _guess(cx, cx.arguments, _TRAILING):  # longer sizes are more often unrelated
            _guess(cx, cx.arguments, limits.ARRAY_ELEMENTS)
        problem = f"the shape of {role} must be known while compiling, and this one varies"
        raise SourceError(TypeError, problem, _fix_for(shape, role))
    _record(cx, found)
    cx.inferred.windows |= windows
    cx.needs_retry |= bool(windows)
    if any(size < 0 for size in sizes):
        raise SourceError(ValueError, f"negative dimensions are not allowed: {sizes}")
    if max([math.prod(sizes), *sizes]) > limits.ARRAY_ELEMENTS:
        problem = f"{role} has the shape {sizes}, above the limit of {limits.ARRAY_ELEMENTS:,}"
        fix = "Loop over its parts, or keep it in lw.private(...) or in an argument."
        raise SourceError(ValueError, f"{problem} elements for an array in a work-item", fix)
    return sizes


def _fix_for(shape: Sequence[ir.Value], role: str) -> str:
    @cache
    def is_from_launch(value: ir.Value) -> bool:
        if value.code is ops.PARAMETER:
            return value.parameter.source in (Source.VALUE, Source.SHAPE)
        is_computed = value.code.is_pure and bool(value.args)
        return is_static(value) or (is_computed and all(map(is_from_launch, value.args)))

    fix = "Make it of constants and of the arguments' shapes."
    if all(map(is_from_launch, shape)):
        fix = "If a size is an argument, annotate it with lw.Const[int], to compile for each value."
    is_from_launch.cache_clear()
    if role == "a new array":
        return fix
    return (
        f"{fix} Or loop over the rows, as in `for row in p[a:b]`. One row of any length can be "
        "assigned or reduced where it is computed, as in out[i, :n] = a[i, :n] * 2."
    )


def if_short(cx: Context, array: Array) -> Shape:
    """The array's shape, with a constant for each size that is worth specialising on."""
    return tuple(_if_short(cx, size, array.leaves) for size in array.shape)


def _if_short(cx: Context, size: ir.Value, leaves: Iterable[int]) -> ir.Value:
    if is_static(size) or cx.is_general:
        return pinned(size)
    found: dict[Parameter, int] = {}
    if (sizes := _evaluate(cx, [size], found)) is None:
        _guess(cx, leaves, _SHORT)
    elif sizes[0] <= _SHORT and all(word.axis and n <= _TRAILING for word, n in found.items()):
        _record(cx, found)
        return integer(sizes[0])
    return size


def is_one(cx: Context, size: ir.Value) -> ir.Value:
    """Whether broadcasting stretches the axis. A trailing axis is assumed to stay longer."""
    word = size.parameter if size.code is ops.PARAMETER and cx.may_assume else None
    if word and word.source is Source.SHAPE and word.axis and (cx.size_in_launch(word) or 0) > 1:
        cx.assumptions[(1, (word,)), (-2, ())] = None
        return FALSE
    return cx.b.eq(size, 1)


def is_one_in_launch(cx: Context, size: ir.Value) -> bool:
    """Whether it follows from the arguments' shapes, and is 1 for those being compiled for."""
    return not is_static(size) and _evaluate(cx, [size], {}) == (1,)


def _guess(cx: Context, leaves: Iterable[int], most: int) -> bool:
    """A size that came through a loop or a branch may be any trailing size of these arguments.

    Returns whether the next attempt has more constants for it.
    """
    ranks = {leaf: len(array.shape) for leaf, array in cx.arguments.items() if leaf in leaves}
    words = [Parameter(Source.SHAPE, k, axis) for k in ranks for axis in range(1, ranks[k])]
    found = {word: n for word in words if (n := cx.size_in_launch(word)) is not None and n <= most}
    _record(cx, found)
    return not all(is_static(cx.arguments[word.leaf].shape[word.axis]) for word in found)


def _record(cx: Context, found: dict[Parameter, int]) -> None:
    cx.needs_retry |= not found.keys() <= cx.inferred.sizes.keys()
    cx.inferred.sizes.update(found)


def _evaluate(
    cx: Context,
    shape: Sequence[ir.Value],
    found: dict[Parameter, int],
    windows: set[Window] | None = None,
) -> tuple[int, ...] | None:
    """The sizes in this launch. `found` gains the arguments' sizes that they follow from.

    With `windows`, a slice such as `k : k + 3` is taken to be whole, and is added to that.
    """

    @cache
    def constant(value: ir.Value) -> ir.Value | None:
        if is_static(value):
            return pinned(value)
        if windows is not None and (window := cx.windows.get(value)):
            windows.add(window)
            return integer(window[1])
        if value.code is ops.PARAMETER and value.parameter.source is Source.SHAPE:
            if (size := cx.size_in_launch(value.parameter)) is None:
                return None
            return integer(found.setdefault(value.parameter, size))
        args = tuple(filter(None, map(constant, value.args))) if value.code.is_pure else ()
        return fold(value.code, value.type, args) if 0 < len(args) == len(value.args) else None

    sizes = tuple(size.value for size in map(constant, shape) if isinstance(size, ir.Const))
    constant.cache_clear()
    return sizes if len(sizes) == len(shape) else None
