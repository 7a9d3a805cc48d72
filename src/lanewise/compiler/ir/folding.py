"""Works out, while compiling, the pure operations whose results are known."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.ir import BF16, BOOL, F64, Const, Op, Type, Value, ops
from lanewise.compiler.ir.ops import Opcode

_EXACT: dict[Opcode, Callable[..., Any]] = {
    ops.ADD: operator.add,
    ops.SUB: operator.sub,
    ops.MUL: operator.mul,
    ops.NEG: operator.neg,
    ops.ABS: abs,
    ops.MIN: min,
    ops.MAX: max,
    ops.AND: operator.and_,
    ops.OR: operator.or_,
    ops.XOR: operator.xor,
    ops.EQ: operator.eq,
    ops.NE: operator.ne,
    ops.LT: operator.lt,
    ops.LE: operator.le,
    ops.FLOORDIV: lambda a, b: a // b if b else 0,
    ops.MOD: lambda a, b: a % b if b else 0,
    ops.BELOW: lambda i, n: 0 <= i < n,
    ops.WRAP: lambda i, n: i + n if i < 0 else i,
}
_RIGHT_IDENTITIES = dict.fromkeys((ops.ADD, ops.SUB, ops.OR, ops.XOR, ops.SHL, ops.SHR), 0)
_RIGHT_IDENTITIES |= {ops.MUL: 1, ops.FLOORDIV: 1}


def constant(type: Type, value: Any) -> Const:
    """`value` converted to `type`, as a cast would."""
    if type is BOOL:
        return Const(type, bool(value))
    if type.kind == "f":
        with np.errstate(all="ignore"):
            return Const(type, float(value if type is F64 else _dtype(type).type(value)))
    if isinstance(value, float):
        least, greatest = type.bounds
        return Const(type, 0 if math.isnan(value) else int(min(max(value, least), greatest)))
    return Const(type, type.wrap(int(value)))


def fold(opcode: Opcode, type: Type, args: tuple[Value, ...]) -> Value | None:
    """The operation's result, if it is a constant or a value that exists already."""
    values = [arg.value for arg in args if isinstance(arg, Const)]
    if len(values) == len(args) and (result := _evaluate(opcode, type, args[0].type, values)):
        return result
    if opcode is ops.SELECT:
        return _fold_select(*args)
    if opcode in (ops.CAST, ops.BITCAST):
        return _fold_cast(opcode, type, args[0])
    if opcode is ops.ABS and type.kind == "u":
        return args[0]  # the targets' own `abs` takes the top bit for a sign
    if len(args) == 2 and args[0].type.kind in "biu":
        return _fold_integers(opcode, type, *args)
    return None


def _evaluate(opcode: Opcode, type: Type, source: Type, values: list[Any]) -> Const | None:
    if opcode in _EXACT:
        return constant(type, _EXACT[opcode](*values))
    if opcode in ops.FITS:
        a, b = values
        result = a << b % source.bits if opcode is ops.SHL_FITS else _EXACT[ops.FITS[opcode]](a, b)
        return Const(BOOL, source.wrap(result) == result)
    if opcode in (ops.SHL, ops.SHR):
        shift = operator.lshift if opcode is ops.SHL else operator.rshift
        return constant(type, shift(values[0], values[1] % type.bits))
    with np.errstate(all="ignore"):
        if opcode is ops.DIV:
            return constant(type, np.float64(values[0]) / values[1])
        if opcode is ops.CAST:
            number = np.array(values[0], _dtype(source))
            number = number.astype(np.float32) if BF16 in (source, type) else number
            return constant(type, number.astype(_dtype(type)) if type.kind == "f" else values[0])
        if opcode is ops.BITCAST:
            result = np.array(values[0], _dtype(source)).view(_dtype(type)).item()
            # Going through a Python float could change a NaN's bits.
            return None if math.isnan(result) else Const(type, result)
        if opcode is ops.TO_HALF:
            return Const(type, int(np.float16(values[0]).view(np.uint16)))
        if opcode is ops.FROM_HALF and values[0] & 0x7FFF <= 0x7C00:
            return Const(type, float(np.uint16(values[0]).view(np.float16)))
    return None


@cache
def _dtype(type: Type) -> np.dtype[Any]:
    if type is BF16:
        import ml_dtypes  # which few programs need

        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return dtype
    return np.dtype(f"{type.kind}{type.size}")


def _fold_select(condition: Value, chosen: Value, other: Value) -> Value | None:
    if isinstance(condition, Const):
        return chosen if condition.value else other
    match chosen, other:
        case Const(type=ir.BOOL, value=1), Const(value=0):
            return condition
    return chosen if same(chosen, other) else None


def _fold_cast(opcode: Opcode, type: Type, value: Value) -> Value | None:
    if value.type is type:
        return value
    if isinstance(value, Op) and value.code == opcode and value.args[0].type is type:
        widened = value.type.bits >= type.bits and value.type.is_integer and type.kind in "biu"
        is_exact = type.kind == value.type.kind == "f" and type.bits < value.type.bits
        if opcode is ops.BITCAST or widened or is_exact:
            return value.args[0]
    return None


def _fold_integers(opcode: Opcode, type: Type, a: Value, b: Value) -> Value | None:
    if opcode in (ops.ADD, ops.MUL, ops.AND, ops.OR, ops.XOR) and isinstance(a, Const):
        a, b = b, a
    if a is b and opcode in (ops.EQ, ops.NE, ops.LT, ops.LE):
        return Const(BOOL, opcode in (ops.EQ, ops.LE))
    if not isinstance(b, Const):
        return None
    ones = a.type.wrap(-1)
    if b.value == (ones if opcode is ops.AND else _RIGHT_IDENTITIES.get(opcode)):
        return a
    if b.value == {ops.MUL: 0, ops.AND: 0, ops.OR: ones}.get(opcode):
        return b
    if opcode is ops.XOR and a.code is ops.XOR and same(a.args[1], b):
        return a.args[0]
    return None


def displaced(offset: Value) -> tuple[Value, int]:
    """An integer as a value and the constant that is added to it."""
    if isinstance(offset, Const):
        return Const(offset.type, 0), offset.value
    if offset.code is ops.ADD and isinstance(step := offset.args[1], Const):
        base, constant = displaced(offset.args[0])
        return base, constant + step.value
    return offset, 0


def distance(start: Value, stop: Value) -> int | None:
    """`stop - start` if it looks constant, as from `i - 1` to `i + 2`, or `k[0]` to `k[0] + 3`.

    An overflow or a store between two loads may belie it, so the caller checks it at run time.
    """
    (first, scale, low), (second, other_scale, high) = _affine(start), _affine(stop)
    are_loads = first.code is second.code is ops.ARRAY_LOAD
    pairs = zip(first.args, second.args, strict=False) if are_loads else [(first, second)]
    return high - low if scale == other_scale and all(are_equal(*x) for x in pairs) else None


def _affine(value: Value) -> tuple[Value, int, int]:
    """An integer as `base * scale + constant`."""
    if isinstance(value, Const):
        return Const(value.type, 0), 0, value.value
    if value.code is ops.CAST and value.args[0].type is value.type:
        return _affine(value.args[0])
    if value.code in (ops.ADD, ops.SUB, ops.MUL):
        x, y = value.args
        x, y = (y, x) if isinstance(x, Const) and value.code is not ops.SUB else (x, y)
        if isinstance(y, Const):
            base, scale, constant = _affine(x)
            if value.code is ops.MUL:
                return base, scale * y.value, constant * y.value
            return base, scale, constant + (y.value if value.code is ops.ADD else -y.value)
    return value, 1, 0


def identity(value: Value) -> Hashable:
    """A key that constants with the same bits share."""
    return (value.type, repr(value.value)) if isinstance(value, Const) else value


def same(a: Value, b: Value) -> bool:
    return identity(a) == identity(b)


def are_equal(a: Value, b: Value, depth: int = 6) -> bool:
    """As `same`, and also for the same pure operations on equal operands, to some depth."""
    if same(a, b) or not (depth and isinstance(a, Op) and a.code.is_pure and a.args):
        return same(a, b)
    is_alike = (a.code, a.type, a.attr, len(a.args)) == (b.code, b.type, b.attr, len(b.args))
    return is_alike and all(are_equal(x, y, depth - 1) for x, y in zip(a.args, b.args, strict=True))
