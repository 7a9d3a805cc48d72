"""Built-ins for the services' device code. Users' kernels can't call them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise._contract import CANCEL_HOST
from lanewise.compiler import ir
from lanewise.compiler.code import MAX_EXTENT, Area, Setting, Source
from lanewise.compiler.failures import LATE_SITE
from lanewise.compiler.frontend.core import Context, Value
from lanewise.compiler.frontend.core.numbers import integer
from lanewise.compiler.frontend.core.registry import primitive
from lanewise.compiler.frontend.core.values import Array, Tuple
from lanewise.compiler.frontend.scalars import operands
from lanewise.compiler.frontend.scalars.constants import contiguous, python_value
from lanewise.compiler.ir import ops

_SHARED_WITH_HOST = ir.Access(frozenset(), 8, is_system=True)


def run(cx: Context, function: Callable[..., Any], *arguments: Value) -> Value:
    """Call the device's side of a service. Its indices are in range, so it gets no checks."""
    body, start = cx.b.body, len(cx.b.body)
    with cx.under(replace(cx.rules, unchecked=(Exception,), wraparound=False)):
        result = cx.call(function, *arguments)
    ir.make_critical(body[start:])
    return result


def pointer_to(cx: Context, which: Area) -> ir.Value:
    return cx.b.parameter(Source.AREA, axis=int(which), type=ir.GLOBAL)


@primitive
def area(cx: Context, which: Value, item_bytes: Value | None = None) -> Value:
    """An area of the device's memory, as words or as smaller integers."""
    pointer = pointer_to(cx, python_value(which, "an area"))
    size = python_value(item_bytes, "a size") if item_bytes else 8
    shape, strides = contiguous((MAX_EXTENT,), size)
    return Array(np.dtype(f"i{size}"), pointer, integer(0).value, shape, strides, size)


@primitive
def setting(cx: Context, which: Value) -> Value:
    return integer(cx.b.parameter(Source.SETTING, axis=Setting(python_value(which, "it")).value))


@primitive
def state_address(cx: Context) -> Value:
    """The address of the launch's state: unique among running launches, and a multiple of 16."""
    return integer(cx.b.op(ops.ADDRESS, ir.I64, cx.b.parameter(Source.STATE, type=ir.GLOBAL)))


@primitive
def never_stop(cx: Context) -> None:
    """Make this kernel run to its end even if its launch is cancelled."""
    cx.kernel.is_critical = True


@primitive
def cancel_words(cx: Context) -> Value:
    """The address of the host's own cancel word, and the launch's number."""
    b, access = cx.b, ir.Access(frozenset(), 8)
    words = b.parameter(Source.CANCEL, type=ir.GLOBAL)
    address = b.op(ops.LOAD, ir.I64, words, integer(8 * CANCEL_HOST).value, attr=access)
    return Tuple((integer(address), integer(b.parameter(Source.NUMBER))))


@primitive
def read_buffer(cx: Context, index: Value) -> Value:
    return integer(cx.b.cast(_in_buffer(cx, ops.LOAD, index), ir.I64))


@primitive
def write_buffer(cx: Context, index: Value, word: Value) -> None:
    _in_buffer(cx, ops.STORE, index, cx.b.cast(operands.int64(cx, word, "a word"), ir.U64))


def _in_buffer(cx: Context, operation: ops.Opcode, index: Value, *word: ir.Value) -> ir.Value:
    offset = cx.b.mul(operands.int64(cx, index, "an index"), 8)
    access = _SHARED_WITH_HOST._replace(operation=operation)
    return cx.b.op(ops.ATOMIC, ir.U64, pointer_to(cx, Area.HOSTCALL), offset, *word, attr=access)


@primitive
def system_fence(cx: Context) -> None:
    cx.b.effect(ops.FENCE, attr=ir.Flag.SYSTEM)


@primitive
def pause(cx: Context, attempts: Value) -> None:
    cx.b.effect(ops.PAUSE, operands.int64(cx, attempts, "a count"))


@primitive
def fail_late(cx: Context, number: Value) -> None:
    """Unless the number is 0, report it as a failure of the launch before this epilogue."""
    value = operands.int64(cx, number, "a number")
    cx.b.effect(ops.CHECK, cx.b.eq(value, 0), value, attr=ir.Failure(LATE_SITE, cx.kernel.root))
