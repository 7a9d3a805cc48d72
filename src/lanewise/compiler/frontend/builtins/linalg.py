"""`np.linalg`. The algorithms are in `prelude/`, and these handlers give them their arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.compiler.frontend.builtins.stacks import for_each, moved_last
from lanewise.compiler.frontend.builtins.stand_ins import (
    allocate_like,
    rehearse,
    result_dtype,
    sized,
)
from lanewise.compiler.frontend.core import Context, Value, builtin
from lanewise.compiler.frontend.core.errors import unsupported
from lanewise.compiler.frontend.core.numbers import boolean
from lanewise.compiler.frontend.core.values import NONE, Array, Static, Tuple
from lanewise.compiler.frontend.operations import broadcasting, elementwise, operators
from lanewise.compiler.frontend.prelude import decompositions, elimination, loops, norms
from lanewise.compiler.frontend.scalars.constants import lift, python_value
from lanewise.compiler.ir.builder import integer

_YES, _NO, _LOWER = boolean(True), boolean(False), Static("L")


def _apply(
    cx: Context,
    algorithm: Callable[..., Any],
    results: Sequence[Any],
    inputs: Sequence[Array],
    *options: Value,
) -> list[Value]:
    """Run it on each matrix of a stack. `results` has a stand-in for each output, or `None`."""
    outputs = [NONE if x is None else allocate_like(cx, x, *inputs) for x in results]
    arrays = [x for x in (*outputs, *inputs) if isinstance(x, Array)]
    dtype = np.result_type(*[x.dtype for x in arrays if x.dtype.kind in "fc"])
    copies = [elementwise.new_array(cx, array, dtype) for array in inputs]
    is_unrolled = all(vars(n)["value"] <= loops.UNROLLED for x in copies for n in x.shape)
    if not (cx.needs_retry and is_unrolled):  # it would infer nothing for the next attempt
        for_each(cx, algorithm, len(inputs[0].shape) - 2, [*outputs, *copies], *options)
    return [x.as_number(cx) or x for x in outputs]


def _named(result: Any, items: Sequence[Value]) -> Value:
    return Tuple(tuple(items), type(result), result._fields)


@builtin(np.linalg.det)
def _det(cx: Context, a: Value) -> Value:
    a = sized(cx, a)
    return _apply(cx, elimination.det, [rehearse(np.linalg.det, a)], [a])[0]


@builtin(np.linalg.slogdet)
def _slogdet(cx: Context, a: Value) -> Value:
    a = sized(cx, a)
    result = rehearse(np.linalg.slogdet, a)
    return _named(result, _apply(cx, elimination.slogdet, result, [a]))


@builtin(np.linalg.inv)
def _inv(cx: Context, a: Value) -> Value:
    a = sized(cx, a)
    return _apply(cx, elimination.inv, [rehearse(np.linalg.inv, a)], [a])[0]


@builtin(np.linalg.solve)
def _solve(cx: Context, a: Value, b: Value) -> Value:
    a, b = sized(cx, a), sized(cx, b)
    result = rehearse(np.linalg.solve, a, b)
    batch = tuple(map(integer, result.shape[: -len(b.shape[-2:])]))
    inputs = [broadcasting.stretched(cx, x, (*batch, *x.shape[-2:])) for x in (a, b)]
    return _apply(cx, elimination.solve, [result], inputs)[0]


@builtin(np.linalg.cholesky)
def _cholesky(cx: Context, a: Value, /, *, upper: Value = _NO) -> Value:
    a = sized(cx, a)
    result = rehearse(np.linalg.cholesky, a, upper=upper)
    return _apply(cx, elimination.cholesky, [result], [a], upper)[0]


@builtin(np.linalg.qr)
def _qr(cx: Context, a: Value, mode: Value = Static("reduced")) -> Value:  # noqa: B008
    a, name = sized(cx, a), python_value(mode, "`mode`")
    result = rehearse(np.linalg.qr, a, mode=mode)
    if name == "r":
        return _apply(cx, decompositions.qr, [None, result], [a])[1]
    if name not in ("reduced", "complete"):
        raise unsupported(f"the mode {name!r} of qr()", "Use 'reduced', 'complete' or 'r'.")
    return _named(result, _apply(cx, decompositions.qr, result, [a]))


@builtin(np.linalg.eigh)
def _eigh(cx: Context, a: Value, UPLO: Value = _LOWER) -> Value:
    a = sized(cx, a)
    result = rehearse(np.linalg.eigh, a, UPLO=UPLO)
    return _named(result, _apply(cx, decompositions.eigh, result, [a], _is_upper(UPLO)))


@builtin(np.linalg.eigvalsh)
def _eigvalsh(cx: Context, a: Value, UPLO: Value = _LOWER) -> Value:
    a = sized(cx, a)
    result = rehearse(np.linalg.eigvalsh, a, UPLO=UPLO)
    return _apply(cx, decompositions.eigh, [result, None], [a], _is_upper(UPLO))[0]


def _is_upper(triangle: Value) -> Value:
    return boolean(python_value(triangle, "`UPLO`").upper() == "U")


@builtin(np.linalg.svd)
def _svd(
    cx: Context,
    a: Value,
    full_matrices: Value = _YES,
    compute_uv: Value = _YES,
    hermitian: Value = _NO,
) -> Value:
    a = sized(cx, a)
    result = rehearse(np.linalg.svd, a, full_matrices, compute_uv, hermitian)
    if isinstance(result, tuple):
        return _named(result, _apply(cx, decompositions.svd, result, [a], hermitian))
    return _apply(cx, decompositions.svd, [None, result, None], [a], hermitian)[1]


@builtin(np.linalg.svdvals)
def _svdvals(cx: Context, x: Value, /) -> Value:
    return _svd(cx, x, compute_uv=_NO)


@builtin(np.linalg.norm)
@elementwise.takes_expressions
def _norm(
    cx: Context, x: Value, ord: Value = NONE, axis: Value = NONE, keepdims: Value = _NO
) -> Value:
    x = elementwise.operand(cx, x)
    result = rehearse(np.linalg.norm, x, ord=ord, axis=axis, keepdims=keepdims)
    rank, given = len(x.shape), python_value(axis, "`axis`")
    axes = tuple(int(k) % rank for k in (range(rank) if given is None else np.ravel(given)))
    if x.dtype.kind not in "fc":
        dtype = Static(result_dtype(cx, result.dtype, x))
        x = cx.call(operators.get_attribute(cx, x, "astype"), dtype)
    order = python_value(ord, "`ord`")
    if order in (None, "fro", "f") or (order == 2 and len(axes) == 1):
        return cx.call(norms.euclidean, x, axis if given is None else lift(cx, axes), keepdims)
    if len(axes) == 1:
        return cx.call(norms.of_vectors, x, ord, lift(cx, axes[0]), keepdims)
    matrices = moved_last(sized(cx, x), *axes)
    return cx.call(norms.of_matrices, matrices, ord, lift(cx, result.shape))
