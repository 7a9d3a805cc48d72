"""`np.einsum` with constant subscripts: one loop nest over all the labels."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.builtins.array_creation import given_dtype
from lanewise.compiler.frontend.builtins.stand_ins import rehearse, result_dtype, sized
from lanewise.compiler.frontend.core import Context, SourceError, Value, builtin
from lanewise.compiler.frontend.core.values import NONE, Array, Static, is_string
from lanewise.compiler.frontend.operations import elementwise
from lanewise.compiler.frontend.scalars import sizes
from lanewise.compiler.frontend.scalars.constants import lift, python_value
from lanewise.compiler.ir.builder import integer


@builtin(np.einsum)
def _einsum(
    cx: Context, subscripts: Value, /, *operands: Value, dtype: Value = NONE, optimize: Value = NONE
) -> Value:
    if not is_string(subscripts):
        raise SourceError(TypeError, "in a kernel, einsum()'s subscripts must be a constant string")
    arrays = [sized(cx, operand) for operand in operands]
    result = rehearse(np.einsum, subscripts, *arrays, dtype=dtype)
    element = given_dtype(cx, dtype, result_dtype(cx, result.dtype, *arrays))
    terms, kept = _parse(python_value(subscripts, ""), [len(array.shape) for array in arrays])
    lengths = dict.fromkeys(kept, 1)
    for term, array in zip(terms, arrays, strict=True):
        for label, size in zip(term, sizes.known(array.shape) or (), strict=True):
            lengths[label] = lengths.get(label, 1) if size == 1 else size
    views = [_spread(cx, *pair, lengths) for pair in zip(arrays, terms, strict=True)]
    if len(views) == 1 and len(lengths) == len(kept):
        return views[0].as_number(cx) or views[0]  # NumPy gives a view too

    def product(*factors: Value) -> Value:
        return reduce(partial(cx.call, np.multiply), [cx.call(element.type, x) for x in factors])

    if not lengths:
        return product(*views)
    summed = lift(cx, tuple(range(len(kept), len(lengths))))
    return cx.call(np.sum, elementwise.apply(cx, product, *views), summed, dtype=Static(element))


def _parse(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """The labels of each operand's axes and of the result's. NumPy has accepted the text."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    extra = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    unnamed = "".join(chr(0x100 + k) for k in range(max(extra)))
    if not arrow:
        once = [label for label, count in Counter(inputs).items() if count == 1 and label.isalpha()]
        output = "..." + "".join(sorted(once))
    terms = [
        t.replace("...", unnamed[len(unnamed) - n :]) for t, n in zip(terms, extra, strict=True)
    ]
    return terms, output.replace("...", unnamed)


def _spread(cx: Context, array: Array, term: str, lengths: dict[str, int]) -> Array:
    """The view that has an axis for each label. A label that it repeats takes a diagonal."""
    strides: dict[str, ir.Value] = dict.fromkeys(lengths, integer(0))
    for label, size, stride in zip(
        term, sizes.known(array.shape) or (), array.strides, strict=True
    ):
        if size != 1:
            strides[label] = cx.b.add(strides[label], stride)
    return replace(array, shape=tuple(map(integer, lengths.values())), strides=(*strides.values(),))
