"""Arithmetic on Python's ints, which have 64 bits in a kernel but never wrap silently.

Each result has the right low 64 bits, and an overflow test. `core/int_ranges.py` proves most tests
needless, and `core/demanded_bits.py` drops those of results whose high bits are never used.
"""

from __future__ import annotations

from operator import contains
from typing import NamedTuple

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError
from lanewise.compiler.frontend.core.demanded_bits import IntStep
from lanewise.compiler.frontend.core.dtypes import WIDE
from lanewise.compiler.frontend.core.host_numbers import (
    call,
    holds,
    is_within,
    needs_constant,
    on_host,
)
from lanewise.compiler.frontend.core.int_ranges import ANY, INT64, IntRange, exact_range
from lanewise.compiler.frontend.core.numbers import Number, integer, wide_integer
from lanewise.compiler.frontend.core.symbols import OPCODES, SYMBOLS
from lanewise.compiler.ir import I64, U64, ops
from lanewise.compiler.ir.builder import FALSE, TRUE, Builder
from lanewise.compiler.ir.folding import constant

_TESTS = {opcode: test for test, opcode in ops.FITS.items()}
_POWERS_OF_2 = frozenset(2**k for k in range(64))
_OVERFLOW = (
    "{{}} {} {{}} is too large for a Python int, which has 64 bits in a kernel. If only the low "
    "bits matter, mask the result, as in `& 0xFFFFFFFFFFFFFFFF`. Else divide sooner, or compute "
    "with floats; pow(a, b, modulus) never overflows"
)


class _Result(NamedTuple):
    low: ir.Value
    is_exact: ir.Value = TRUE
    is_negative: ir.Value | None = None
    """The sign, for a result that may be outside the int64 range."""


def low_bits(x: Number) -> ir.Value:
    if x.varies and is_wide(x):
        return on_host(np.int64, call(np.uint64, x)).value
    return x.value if x.fixed is None else constant(I64, x.fixed)


def is_wide(x: Number) -> bool:
    is_static = x.is_python_int and (x.varies or x.fixed is not None)
    return x.type == WIDE or (is_static and not is_within(x, INT64.low, INT64.high))


def at_run_time(cx: Context, x: Number) -> Number:
    """A varying number as an ordinary run-time one, where the constant would give the same."""
    if not x.varies:
        return x
    if not x.is_python_int:
        return Number(x.type, tuple(map(cx.b.copy, x.parts)))
    bounds, low = cx.ranges.of(x), cx.b.copy(low_bits(x))
    number = integer(low) if bounds.within(INT64) else wide_integer(low, FALSE)
    cx.ranges.note(number, bounds)
    return number


def is_negative(cx: Context, x: Number) -> ir.Value:
    bounds = cx.ranges.of(x)
    if bounds.low >= 0 or bounds.high < 0:
        return ir.Const(ir.BOOL, bounds.high < 0)
    return x.parts[1] if x.type == WIDE else cx.b.lt(x.value, 0)


def is_large(cx: Context, x: Number) -> ir.Value:
    """Whether it is above the int64 range."""
    if not is_wide(x):
        return FALSE
    return cx.b.and_(cx.b.lt(low_bits(x), 0), cx.b.invert(is_negative(cx, x)))


def magnitude(cx: Context, x: Number) -> ir.Value:
    """The absolute value, as a uint64."""
    b, low = cx.b, low_bits(x)
    return b.cast(b.select(is_negative(cx, x), b.unary(ops.NEG, low), low), U64)


def widened(cx: Context, x: Number) -> tuple[ir.Value, ...]:
    """Its parts as a `WIDE`."""
    if x.type == WIDE:
        return x.parts
    start = len(cx.b.body)
    parts = low_bits(x), is_negative(cx, x)
    return _recorded(cx, IntStep((x.parts,)), parts, start)


def absolute(cx: Context, x: Number) -> Number:
    b, bounds = cx.b, cx.ranges.of(x)
    cx.demanded.use(x.parts)
    if x.type == WIDE:
        return wide_integer(b.cast(magnitude(cx, x), I64), FALSE)
    if bounds.low == INT64.low:
        cx.check(b.lt(INT64.low, x.value), OverflowError, _OVERFLOW.format("-"), integer(0), x)
    return integer(b.unary(ops.ABS, x.value))


def as_operands(cx: Context, name: str, x: Number, y: Number) -> tuple[Number, Number]:
    """A varying int beside a run-time one stays a constant if that spares an overflow."""
    if x.varies and name == "lshift" and is_within(x, 1, 1):
        needs_constant(x)
    if y.varies and name == "sub" and x.value in cx.ranges.exponents:
        needs_constant(y)
    for value, mask in ((x, y), (y, x))[: 1 + (name == "and")]:
        if mask.varies and _may_have_wrapped(cx, value):
            is_divisor = name in ("floordiv", "mod")
            if name in ("and", "rshift") or (is_divisor and holds(contains, _POWERS_OF_2, mask)):
                needs_constant(mask)
    return at_run_time(cx, x), at_run_time(cx, y)


def binary(cx: Context, name: str, x: Number, y: Number) -> Number:
    """The caller has checked that a divisor isn't 0, and that a shift count is a natural int64."""
    b, code, symbol, shown = cx.b, OPCODES[name], SYMBOLS[name], (x, y)
    step = _step(cx, code, x, y)
    if step.operands and code in (ops.FLOORDIV, ops.MOD) and (is_wide(x) or is_wide(y)):
        y = integer(step.shift if code is ops.FLOORDIV else y.known - 1)
        code = ops.SHR if code is ops.FLOORDIV else ops.AND
    bounds, start = _range_of_result(cx, code, x, y), len(b.body)
    grows = bounds.low >= 0 and bounds.is_bits and not bounds.within(INT64)
    limits = ANY if grows or is_wide(x) or is_wide(y) else INT64
    if code is ops.SUB and y.known == 1 and (count := cx.ranges.exponents.get(x.value)):
        # A mask of 64 bits fits, though the power of 2 above it doesn't.
        symbol, shown = "<<", (integer(1), integer(count))
        step.mask_bits, bounds, limits = 64, IntRange(0, ANY.high, True), ANY
        low, is_exact, sign = _Result(b.sub(x.value, 1), b.le(count, 64), FALSE)
    elif limits is ANY:
        low, is_exact, sign = _wide(cx, code, x, y, is_tested=not bounds.within(ANY))
    else:
        low, is_exact, sign = _narrow(b, code, x.value, y.value, is_tested=not bounds.within(INT64))
    if code is ops.AND and x.known is None and y.known is None and _may_have_wrapped(cx, x, y):
        is_exact = _is_masked(cx, step, x, y)

    if cx.rules.checks(OverflowError) and not (isinstance(is_exact, ir.Const) and is_exact.value):
        step.test = b.copy(is_exact)
        copies = [_copied(b, n) for n in shown]
        cx.check(step.test, OverflowError, _OVERFLOW.format(symbol), *copies)
        if limits is INT64 and isinstance(low, ir.Op) and low in b.body[start:]:
            # After the check, the passes know that the operation doesn't wrap.
            b.body.append(b.body.pop(b.body.index(low, start)))
    if sign is None or bounds.within(INT64):
        number = integer(*_recorded(cx, step, (low,), start))
    else:
        parts = low, FALSE if bounds.low >= 0 else sign
        number = wide_integer(*_recorded(cx, step, parts, start))
    if number.value is not x.value and number.value is not y.value:
        cx.ranges.note(number, bounds.clamped(limits))
    if code is ops.SHL and x.known == 1 and not bounds.within(ANY):
        cx.ranges.exponents[number.value] = y.value
    return number


def _step(cx: Context, code: ops.Opcode, x: Number, y: Number) -> IntStep:
    """How the operation passes on a demand for its low bits."""
    if code in (ops.FLOORDIV, ops.MOD) and (y.known or 0) > 0 and y.known.bit_count() == 1:
        bits = y.known.bit_length() - 1
        return (
            IntStep((x.parts,), mask_bits=bits)
            if code is ops.MOD
            else IntStep((x.parts,), shift=bits)
        )
    for value, mask in ((x, y), (y, x)) if code is ops.AND else ():
        if mask.known is not None and mask.known >= 0:
            return IntStep((value.parts,), mask_bits=mask.known.bit_length())
    if code in (ops.FLOORDIV, ops.MOD, ops.SHR):
        require_64_bits(cx, x, y)
    if code is ops.SHL or (code is ops.SHR and y.known is not None):
        cx.demanded.use(y.parts)
        return IntStep((x.parts,), shift=y.known if code is ops.SHR else 0)
    if code in (ops.FLOORDIV, ops.MOD, ops.SHR):
        cx.demanded.use((*x.parts, *y.parts))
        return IntStep()
    return IntStep((x.parts, y.parts))


def _range_of_result(cx: Context, code: ops.Opcode, x: Number, y: Number) -> IntRange:
    ranges = cx.ranges.of(x), cx.ranges.of(y)
    bounds = exact_range(code, *ranges)
    if code is ops.AND and bounds.low >= 0 and _may_have_wrapped(cx, x, y):
        # An operand that was allowed to wrap may be outside its range, so only a mask's counts.
        masks = [n.known for n in (x, y) if n.known is not None and n.known >= 0]
        return IntRange(0, max(masks or [each.high for each in ranges]), True)
    return bounds


def require_64_bits(cx: Context, *numbers: Number) -> None:
    for number in numbers:
        if not cx.ranges.of(number).within(ANY):
            problem = f"the constant {number.known} is too large: a Python int has 64 bits here"
            raise SourceError(OverflowError, problem)


def _narrow(b: Builder, code: ops.Opcode, x: ir.Value, y: ir.Value, is_tested: bool) -> _Result:
    if code is ops.SHR:
        return _Result(b.shr(x, b.binary(ops.MIN, y, 63)))
    if code is ops.SHL:
        is_short = b.lt(y, 64)
        fits = b.select(is_short, b.binary(ops.SHL_FITS, x, y), b.eq(x, 0)) if is_tested else TRUE
        return _Result(b.select(is_short, b.shl(x, y), 0), fits)
    fits = TRUE
    if is_tested and code is ops.FLOORDIV:
        fits = b.or_(b.lt(INT64.low, x), b.ne(y, -1))
    elif is_tested:
        fits = b.binary(_TESTS[code], x, y)
    return _Result(b.binary(code, x, y), fits)


def _wide(cx: Context, code: ops.Opcode, x: Number, y: Number, is_tested: bool) -> _Result:
    b, (p, q) = cx.b, map(low_bits, (x, y))
    sign, other_sign = is_negative(cx, x), is_negative(cx, y)
    if code in (ops.ADD, ops.SUB):
        result = _sum(cx, code, x, y)
    elif code in (ops.AND, ops.OR, ops.XOR):
        low, negative = b.binary(code, p, q), b.binary(code, sign, other_sign)
        result = _Result(low, b.or_(b.invert(negative), b.lt(low, 0)), negative)
    elif code is ops.SHR:
        natural = b.select(b.lt(q, 64), b.cast(b.shr(b.cast(p, U64), b.cast(q, U64)), I64), 0)
        result = _Result(b.select(sign, _narrow(b, code, p, q, False).low, natural), TRUE, sign)
    elif code is ops.SHL:
        size = magnitude(cx, x)
        fits = b.select(b.lt(q, 64), b.binary(ops.SHL_FITS, size, b.cast(q, U64)), b.eq(size, 0))
        result = _signed(b, _narrow(b, code, p, q, False).low, fits, sign)
    elif code is ops.MUL:
        fits = b.binary(ops.MUL_FITS, magnitude(cx, x), magnitude(cx, y))
        result = _signed(b, b.mul(p, q), fits, b.binary(ops.XOR, sign, other_sign))
    else:
        result = _divided(cx, code, x, y)
    if not is_tested:
        return result._replace(is_exact=TRUE)
    are_64_bits = all(cx.ranges.of(n).within(ANY) for n in (x, y))
    return result if are_64_bits or code in (ops.ADD, ops.SUB) else result._replace(is_exact=FALSE)


def _sum(cx: Context, code: ops.Opcode, x: Number, y: Number) -> _Result:
    """Add or subtract in 128 bits, as a constant may have more than 64, as in `h - 2**64`."""
    b, (p, q) = cx.b, map(low_bits, (x, y))
    low = b.binary(code, p, q)
    fits = b.binary(_TESTS[code], b.cast(p, U64), b.cast(q, U64))
    words = [
        b.unary(ops.NEG, b.cast(is_negative(cx, n), I64))
        if n.known is None
        else constant(I64, max(-4, min(n.known >> 64, 4)))
        for n in (x, y)
    ]
    if code is ops.ADD and all(isinstance(word, ir.Const) and not word.value for word in words):
        return _Result(low, fits, FALSE)
    high = b.binary(code, b.binary(code, *words), b.cast(b.invert(fits), I64))
    return _Result(low, b.or_(b.eq(high, 0), b.and_(b.eq(high, -1), b.lt(low, 0))), b.lt(high, 0))


def _signed(b: Builder, low: ir.Value, fits: ir.Value, sign: ir.Value) -> _Result:
    """`fits` says whether the result's magnitude is a uint64."""
    is_exact = b.and_(fits, b.or_(b.invert(sign), b.le(low, 0)))
    return _Result(low, is_exact, b.and_(sign, b.ne(low, 0)))


def _divided(cx: Context, code: ops.Opcode, x: Number, y: Number) -> _Result:
    b, size, divisor = cx.b, magnitude(cx, x), magnitude(cx, y)
    differ = b.binary(ops.XOR, is_negative(cx, x), is_negative(cx, y))
    rest = b.binary(ops.MOD, size, divisor)
    rounds_down = b.and_(differ, b.ne(rest, 0))
    if code is ops.MOD:
        result, sign = b.select(rounds_down, b.sub(divisor, rest), rest), is_negative(cx, y)
    else:
        quotient = b.binary(ops.FLOORDIV, size, divisor)
        result, sign = b.add(quotient, b.cast(rounds_down, U64)), differ
    low = b.cast(result, I64)
    return _signed(b, b.select(sign, b.unary(ops.NEG, low), low), TRUE, sign)


def _may_have_wrapped(cx: Context, *numbers: Number) -> bool:
    return any(cx.demanded.may_have_wrapped(number.value) for number in numbers)


def _is_masked(cx: Context, step: IntStep, x: Number, y: Number) -> ir.Value:
    """Whether `x & y` is exact, where an overflow on the way to either only sets a flag."""
    b = cx.b
    step.flags = b.copy(FALSE), b.copy(FALSE)
    x_holds, y_holds = map(b.invert, step.flags)
    x_masks, y_masks = (b.invert(is_negative(cx, n)) for n in (x, y))
    return b.or_(b.and_(x_holds, b.or_(y_holds, x_masks)), b.and_(y_holds, y_masks))


def _copied(b: Builder, x: Number) -> Number:
    """A message's copy of an operand, which demands none of its bits."""
    return x if x.known is not None else Number(x.type, tuple(map(b.copy, x.parts)))


def _recorded(
    cx: Context, step: IntStep, parts: tuple[ir.Value, ...], start: int
) -> tuple[ir.Value, ...]:
    """Record the step that was built from `start` on, unless nothing can have wrapped."""
    b, sources = cx.b, [part for operand in step.operands for part in operand]
    if not (step.test or any(map(cx.demanded.may_have_wrapped, sources))):
        return parts
    if not step.test and all(isinstance(part, ir.Const) for part in parts):
        cx.demanded.use(sources if step.shift else ())
        return parts
    parts = b.copy(parts[0]), *[p if isinstance(p, ir.Const) else b.copy(p) for p in parts[1:]]
    cx.demanded.add(step, [p for p in parts if isinstance(p, ir.Op)], b.body[start:])
    return parts
