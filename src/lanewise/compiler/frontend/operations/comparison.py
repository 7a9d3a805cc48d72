"""Compares numbers. Integers of any two types compare by their values."""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.frontend.core.context import Context
from lanewise.compiler.frontend.core.dtypes import FLOAT, INT, WIDE
from lanewise.compiler.frontend.core.int_ranges import ANY
from lanewise.compiler.frontend.core.numbers import Number, boolean
from lanewise.compiler.frontend.core.symbols import MIRRORED, mismatch, python_operator
from lanewise.compiler.frontend.scalars import ints
from lanewise.compiler.frontend.scalars.conversion import cast, python_int
from lanewise.compiler.ir import ops


def compare(cx: Context, name: str, x: Number, y: Number) -> Number:
    weak = x.type.weak and y.type.weak
    if "c" in (x.kind, y.kind) and name not in ("eq", "ne"):
        raise mismatch(name, x.describe(), y.describe(), fix="Compare their abs() or their .real.")
    if weak and x.known is not None and y.known is not None:
        return boolean(python_operator(name)(x.known, y.known))
    if name in ("gt", "ge"):
        name, x, y = MIRRORED[name], y, x
    if x.kind in "biu" and y.kind in "biu":
        return boolean(_integers(cx, name, x, y), weak)
    if weak and {x.kind, y.kind} == {"i", "f"}:
        return boolean(_exactly(cx, name, x, y))
    type = cx.rules.promote(x.type, y.type)
    pairs = zip(cast(cx, x, type).parts, cast(cx, y, type).parts, strict=True)
    result, *imaginary = (cx.b.binary(ops.TABLE[name], p, q) for p, q in pairs)
    if imaginary:
        result = cx.b.binary(ops.AND if name == "eq" else ops.OR, result, imaginary[0])
    return boolean(result, weak)


def _exactly(cx: Context, name: str, x: Number, y: Number) -> ir.Value:
    """Python compares its int with its float as they are, though the int may round to the float."""
    b, (p, q) = cx.b, (cast(cx, n, FLOAT).value for n in (x, y))
    rounded, holds = b.binary(ops.TABLE[name], p, q), python_operator(name)
    whole = x if x.is_python_int else y
    exact_below = 2**53 if cx.has_float64 else 2**24
    if any(n.known is not None and not abs(n.known) >= exact_below for n in (x, y)):
        return rounded
    if whole.known is not None and cx.has_float64:
        pair = whole.known, float(whole.known)
        return b.select(b.eq(p, q), holds(*(pair if whole is x else pair[::-1])), rounded)
    type, limit = (WIDE, 2.0**64) if ints.is_wide(whole) else (INT, 2.0**63)
    exact = _integers(cx, name, *[n if n is whole else cast(cx, n, type) for n in (x, y)])
    beyond = holds(*((0, 1) if whole is x else (1, 0)))
    return b.select(b.eq(p, q), b.select(b.eq(p, limit), beyond, exact), rounded)


def _wide_integers(cx: Context, name: str, x: Number, y: Number) -> ir.Value:
    """Those above every int64 are in the order of their low bits, as the others are."""
    b = cx.b
    if not all(cx.ranges.of(n).within(ANY) for n in (x, y)):
        return ir.Const(ir.BOOL, python_operator(name)(x.known or 0, y.known or 0))
    first, second = (b.cast(ints.is_large(cx, n), ir.U8) for n in (x, y))
    alike = b.binary(ops.TABLE[name], ints.low_bits(x), ints.low_bits(y))
    return b.select(b.eq(first, second), alike, b.binary(ops.TABLE[name], first, second))


def _integers(cx: Context, name: str, x: Number, y: Number) -> ir.Value:
    b, holds = cx.b, python_operator(name)
    if x.known is not None and y.known is not None:
        return ir.Const(ir.BOOL, holds(x.known, y.known))
    cx.demanded.use((*x.parts, *y.parts))
    if WIDE in (x.type, y.type):
        return _wide_integers(cx, name, python_int(cx, x), python_int(cx, y))
    p, q = (b.cast(n.value, ir.U8) if n.kind == "b" else n.value for n in (x, y))
    for known, other, flipped in ((x.known, q, False), (y.known, p, True)):
        if known is not None:
            least, greatest = other.type.bounds
            if not least <= known <= greatest:
                return ir.Const(ir.BOOL, holds(0, known) if flipped else holds(known, 0))
            return (
                b.binary(ops.TABLE[name], other, known)
                if flipped
                else b.binary(ops.TABLE[name], known, other)
            )
    least = min(p.type.bounds[0], q.type.bounds[0])
    greatest = max(p.type.bounds[1], q.type.bounds[1])
    for type in ir.NUMBERS.values():
        if type.is_integer and type.bounds[0] <= least and greatest <= type.bounds[1]:
            return b.binary(ops.TABLE[name], b.cast(p, type), b.cast(q, type))
    # One is a uint64 and the other is signed.
    signed, if_negative = (p, holds(-1, 0)) if p.type.kind == "i" else (q, holds(0, -1))
    unsigned = b.binary(ops.TABLE[name], b.cast(p, ir.U64), b.cast(q, ir.U64))
    return b.select(b.lt(signed, 0), if_negative, unsigned)
