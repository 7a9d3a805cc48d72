"""`array += other` and its like, as kernels. NumPy's ufuncs choose the dtypes."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from lanewise._native import View
from lanewise.api.base import dtypes, subclasses
from lanewise.api.interop import importing
from lanewise.api.kernels import kernel
from lanewise.arrays import copies
from lanewise.errors import Error, error_of
from lanewise.language import index
from lanewise.runtime.base import layout
from lanewise.runtime.base.layout import Shape
from lanewise.runtime.handles.stream import wrap_stream
from lanewise.runtime.memory import transfer
from lanewise.runtime.streams.stream_impl import StreamImpl

_ON_BOOLS: dict[np.ufunc, np.ufunc] = {np.add: np.bitwise_or, np.multiply: np.bitwise_and}
_POWERS: dict[complex, np.ufunc] = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}
"""NumPy's own short cuts for a scalar exponent, which round correctly where `pow` may not."""


@kernel(checks=False, wraparound=False, name="lanewise.update")
def _update_elements(x: Any, y: Any, ufunc: Any, left: Any, right: Any) -> None:
    at = index()
    a = x[at].astype(left)
    if y is None:
        result = ufunc(a)
    else:
        b = (y[at] if y.ndim else y).astype(right)
        if left.kind in "iu" and (ufunc is np.floor_divide or ufunc is np.remainder):
            result = ufunc(a, b) if b != 0 else b  # NumPy's arrays give 0, where a kernel raises
        elif left.kind == "i" and ufunc is np.power and b < 0:
            raise ValueError("integers can't be raised to a negative power. Use floats")
        else:
            result = ufunc(a, b)
    x[at] = result.astype(x.dtype)


@kernel(checks=False, wraparound=False, name="lanewise.matmul")
def _multiply_matrices(out: Any, x: Any, y: Any) -> None:
    at = index()
    out[at] = np.dot(x[at[:-1]], y[at[:-2]][:, at[-1]]).astype(out.dtype)


def update(target: View, ufunc: np.ufunc, sign: str, other: Any) -> None:
    """`ufunc(target, other, out=target)`, queued on the current stream of the target's device."""
    copies.require_writable(target)
    importing.read(other, partial(_update, target, ufunc, sign))


def _update(target: View, ufunc: np.ufunc, sign: str, other: Any) -> None:
    if problem := subclasses.lost_behaviour(other):
        raise error_of(Error, TypeError, f"the right side of {sign} {problem}")
    is_weak = type(other) in (int, float, complex)
    if not (is_weak or isinstance(other, View)):
        other = copies.on_host(other, None)
    kind = type(other) if is_weak else other.dtype
    with dtypes.converting(f"an array of {target.dtype} can't take this {sign}"):
        left, right, _ = map(
            dtypes.supported, ufunc.resolve_dtypes((target.dtype, kind, target.dtype))
        )
        if not isinstance(other, View):
            other = np.asarray(other, right)
    stream = target._devctx.current_stream()
    if ufunc is np.matmul:
        return _matmul(stream, target, other, left)
    # Unlike an assignment, a ufunc drops no leading axes of length 1.
    if (
        len(other.shape) > len(target.shape)
        or layout.broadcast_strides(other, target.shape) is None
    ):
        message = f"{sign} can't broadcast the shape {other.shape} to the shape {target.shape}"
        raise error_of(Error, ValueError, message)
    if 0 not in target.shape:
        _elementwise(stream, target, ufunc, other, left, right)


def _elementwise(
    stream: StreamImpl,
    target: View,
    ufunc: np.ufunc,
    other: Any,
    left: dtypes.DType,
    right: dtypes.DType,
) -> None:
    if left.kind == "b":
        ufunc = _ON_BOOLS.get(ufunc, ufunc)
    elif ufunc is np.power and isinstance(other, np.ndarray):
        if left.kind == "i" and (other < 0).any():
            message = f"integers can't be raised to the negative power {other.min()}. Use floats"
            raise error_of(Error, ValueError, message)
        if left.kind in "fc" and other.ndim == 0:
            ufunc = _POWERS.get(other.item(), ufunc)

    # Where the target's own elements overlap, NumPy reads them all before it writes any.
    result = target if layout.is_one_to_one(target) else _copied(stream, target, target.dtype)
    y: Any
    if isinstance(other, np.ndarray) and other.size == 1:
        x, y = copies.simplified(result, result)[0], other.flat[0] if ufunc.nin == 2 else None
    else:
        x, y = copies.simplified(result, _repeated(_readable(stream, other, result), result.shape))
    _update_elements.over(x.shape, wrap_stream(stream))(x, y, ufunc, left, right)
    copies.copy_within(stream, target, result)


def _matmul(stream: StreamImpl, target: View, other: Any, dtype: dtypes.DType) -> None:
    shape = (*target.shape[:-2], *target.shape[-1:] * 2)
    if not target.shape or other.shape[-2:] != shape[-2:]:
        message = (
            f"@= must keep the shape {target.shape}, so its right side must be a square matrix "
            f"that fits the last axis, and not have the shape {other.shape}"
        )
        raise error_of(Error, ValueError, message)
    copies.broadcast(other, shape)
    if 0 in target.shape:
        return
    if len(target.shape) == 1:
        target = _repeated(target, (1, *target.shape))
    x, y = _copied(stream, target, dtype), _repeated(_copied(stream, other, dtype), shape)
    _multiply_matrices.over(target.shape, wrap_stream(stream))(target, x, y)


def _readable(stream: StreamImpl, other: Any, target: View) -> View:
    """The operand on the target's device, and where no work-item writes what another reads."""
    if not isinstance(other, View) or other._devctx is not target._devctx:
        return _copied(stream, other, other.dtype)
    if copies.overlap(target, other) and not copies.same_elements(target, other):
        return _copied(stream, other, other.dtype)
    return other


def _copied(stream: StreamImpl, values: layout.Strided, dtype: dtypes.DType) -> View:
    copy = transfer.allocate(stream, values.shape, dtype)
    copies.assign(copy, values, stream)
    return copy


def _repeated(view: View, shape: Shape) -> View:
    return View(view._storage, view.ptr, shape, copies.broadcast(view, shape), view.dtype)
