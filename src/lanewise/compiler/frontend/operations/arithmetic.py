"""Python's operators on numbers. Integers of any two types compare by their values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.compiler import ir, limits
from lanewise.compiler.frontend import prelude
from lanewise.compiler.frontend.core import Context, SourceError, Value, dtypes
from lanewise.compiler.frontend.core.dtypes import BOOL, FLOAT, INT, PYTHON_INTS, WIDE, strong
from lanewise.compiler.frontend.core.host_numbers import (
    call,
    holds,
    is_within,
    needs_constant,
    on_host,
    vary,
)
from lanewise.compiler.frontend.core.int_ranges import ANY
from lanewise.compiler.frontend.core.numbers import Number, boolean, integer
from lanewise.compiler.frontend.core.symbols import (
    MIRRORED,
    OPCODES,
    SYMBOLS,
    mismatch,
    python_operator,
)
from lanewise.compiler.frontend.core.varying import quietly
from lanewise.compiler.frontend.flow import number_joins
from lanewise.compiler.frontend.flow.joins import JoinPoint
from lanewise.compiler.frontend.scalars import ints, precision
from lanewise.compiler.frontend.scalars.conversion import cast, convert, literal, python_int
from lanewise.compiler.frontend.scalars.operands import number
from lanewise.compiler.ir import ops
from lanewise.compiler.signature import ScalarType

_MULTIPLIED_OUT = 4
"""The highest constant power of a float that is as accurate by multiplying as by `pow`."""

_HOST_EXPONENT = 1024
"""The host raises a varying int to no higher power, as that could take any time and memory."""

_EXPONENTS = frozenset([-1, *range(_MULTIPLIED_OUT + 1), -2.5, -1.5, -0.5, 0.5, 1.5, 2.5])
_FAST_EXPONENTS = _EXPONENTS | frozenset(range(101))
_BASES = frozenset([10, *(2.0**k for k in range(-64, 65))])
"""A power has its own formula for such a constant exponent, and in LLVM for such a base."""


def binary(cx: Context, name: str, x: Number, y: Number) -> Number:
    if x.type.weak and y.type.weak and (known := _fold(name, x.fixed, y.fixed)) is not None:
        return known
    if vary(x, y) and {x.type, y.type} <= {BOOL, INT}:
        if name in ("pow", "lshift") and y.varies and holds(operator.gt, y, _HOST_EXPONENT):
            needs_constant(y)
        return on_host(python_operator(name), x, y)
    folds = cx.rules.narrows_floats and precision.are_constants(x, y)
    type = (cx.rules.with_numpy_types() if folds else cx.rules).operand_type(name, x.type, y.type)
    if name == "pow":
        return _power(cx, x, y, type)
    if type.weak and type != BOOL and x.kind in "bi" and y.kind in "bi":
        return _python_ints(cx, name, python_int(cx, x), python_int(cx, y))
    x, y = convert(cx, x, type), convert(cx, y, type)
    if x.kind == "c":
        return _complex(cx, name, x, y)
    if x.kind == "f":
        return _floating(cx, name, x, y)
    if name in ("lshift", "rshift"):
        return _shift(cx, name, x, y)
    _check_divisor(cx, name, x, y)
    opcode = ops.AND if x.kind == "b" and name == "mul" else OPCODES[name]
    return Number(type, (cx.b.binary(opcode, x.value, y.value),))


def unary(cx: Context, name: str, x: Number) -> Number:
    if x.type == BOOL:
        x = cast(cx, x, INT)
    if x.type == INT and x.varies:
        return on_host(python_operator(name), x)
    if x.type == INT and x.known is not None:
        return integer(python_operator(name)(x.known))
    if x.is_python_int and name != "pos":
        if name == "invert" and not ints.is_wide(x):
            return ints.binary(cx, "xor", x, integer(-1))
        return ints.binary(cx, "sub", integer(0 if name == "neg" else -1), x)
    if x.kind in ("fc" if name == "invert" else "b"):
        fix = "Use `not`, or convert it with int()." if x.kind == "b" else ""
        raise mismatch(name, x.describe(), fix=fix)
    if name == "invert":
        return Number(x.type, (cx.b.invert(x.value),))
    return x if name == "pos" else Number(x.type, tuple(cx.b.unary(ops.NEG, p) for p in x.parts))


def mark_term(cx: Context, value: Value, flag: ir.Flag) -> None:
    """Flag a float multiply that was just built as a sum's term. By default only those fuse."""
    if cx.options.fuse is None and not cx.options.fast_math and isinstance(value, Number):
        op, may_fuse = value.value, value.kind == "f" and value.dtype.itemsize > 2
        if isinstance(op, ir.Op) and op.code is ops.MUL and may_fuse and cx.b.body[-1:] == [op]:
            op.attr = op.attr or flag


def call_prelude(cx: Context, function: Callable[..., Any], *operands: Number) -> Number:
    """Call a function of the prelude. The result has the type of the first operand."""
    type, dtype = operands[0].type, operands[0].dtype
    wide = strong(np.float32) if dtypes.is_half(dtype) else precision.computed_as(cx, dtype)
    asked = cx.kernel.asks_for_float64  # the prelude's casts aren't the user's
    result = cx.call(function, *[cast(cx, x, wide) if x.type == type else x for x in operands])
    cx.kernel.asks_for_float64 = asked
    return cast(cx, number(cx, result, "it"), type)


def _fold(name: str, x: Any, y: Any) -> Number | None:
    """Python's own result for two constant ints, which may have more than 64 bits."""
    if not (isinstance(x, int) and isinstance(y, int)) or name == "matmul":
        return None
    growth = {"pow": (x.bit_length() - 1) * y, "lshift": y if x else 0}.get(name, 0)
    if max(growth, x.bit_length(), y.bit_length()) > limits.CONSTANT_BITS:
        problem = f"the constant is above the limit of {limits.CONSTANT_BITS} bits"
        raise SourceError(OverflowError, problem)
    try:
        result = python_operator(name)(x, y)
    except (ArithmeticError, ValueError):
        return None
    return literal({bool: BOOL, int: INT, float: FLOAT}[type(result)], result)


def _check_divisor(cx: Context, name: str, x: Number, y: Number) -> None:
    if name in ("truediv", "floordiv", "mod"):
        kind = "" if name == "truediv" else "integer "
        problem = f"{kind}division by zero: {{}} {SYMBOLS[name]} 0"
        is_zero = ir.Const(ir.BOOL, not y.fixed) if y.fixed is not None else cx.b.eq(y.value, 0)
        cx.check(cx.b.invert(is_zero), ZeroDivisionError, problem, x)


def _python_ints(cx: Context, name: str, x: Number, y: Number) -> Number:
    if name in ("lshift", "rshift"):
        y = convert(cx, y, INT)
    x, y = ints.as_operands(cx, name, x, y)
    _check_divisor(cx, name, x, y)
    if name == "truediv":
        return _quotient(cx, x, y)
    if name in ("lshift", "rshift"):
        cx.check(cx.b.le(0, y.value), ValueError, "negative shift count: {}", y)
    return ints.binary(cx, name, x, y)


def _quotient(cx: Context, x: Number, y: Number) -> Number:
    """Python rounds the exact quotient, also of ints that no float holds."""
    b, type = cx.b, cx.rules.float_type(FLOAT)

    def of_floats() -> Number:
        return _floating(cx, "truediv", cast(cx, x, type), cast(cx, y, type))

    def exactly() -> Number:
        sizes = [Number(strong(np.uint64), (ints.magnitude(cx, n),)) for n in (x, y)]
        size = number(cx, cx.call(prelude.quotient, *sizes), "it")
        differ = b.binary(ops.XOR, ints.is_negative(cx, x), ints.is_negative(cx, y))
        return Number(FLOAT, (b.select(differ, b.unary(ops.NEG, size.value), size.value),))

    if not precision.has_doubles(cx) or not all(cx.ranges.of(n).within(ANY) for n in (x, y)):
        return of_floats()
    are_exact = b.and_(*[number_joins.is_exact(cx, n, FLOAT) for n in (x, y)])
    return number(cx, JoinPoint(cx).branch(are_exact, of_floats, exactly), "it")


def _floating(cx: Context, name: str, x: Number, y: Number) -> Number:
    if name in ("floordiv", "mod"):
        if vary(x, y):
            return _by_numpy(cx, name, x, y)
        x, y = ints.at_run_time(cx, x), ints.at_run_time(cx, y)
        if x.known is not None and y.known is not None:
            with np.errstate(all="ignore"):
                known = python_operator(name)(x.dtype.type(x.known), x.dtype.type(y.known))
            return literal(x.type, known)
        return call_prelude(cx, prelude.floor_divide if name == "floordiv" else prelude.mod, x, y)
    return Number(x.type, (cx.b.binary(OPCODES[name], x.value, y.value),))


def _by_numpy(cx: Context, name: str, x: Number, y: Number) -> Number:
    """On the host, for varying floats."""
    typed = [cast(cx, number, strong(x.dtype)) for number in (x, y)]
    return cast(cx, on_host(quietly(python_operator(name)), *typed), x.type)


def _complex(cx: Context, name: str, x: Number, y: Number) -> Number:
    b = cx.b
    if name == "truediv":
        divide = prelude.python_complex_divide if x.type.weak else prelude.numpy_complex_divide
        return call_prelude(cx, divide, x, y)
    (p, q), (r, s) = x.parts, y.parts
    if name == "mul":
        return Number(x.type, (b.sub(b.mul(p, r), b.mul(q, s)), b.add(b.mul(p, s), b.mul(q, r))))
    return Number(x.type, (b.binary(OPCODES[name], p, r), b.binary(OPCODES[name], q, s)))


def _shift(cx: Context, name: str, x: Number, y: Number) -> Number:
    b, value, count = cx.b, x.value, y.value
    bits = value.type.bits
    within = b.binary(ops.BELOW, count, bits)
    if name == "rshift" and x.kind == "i":
        return Number(x.type, (b.shr(value, b.select(within, count, bits - 1)),))
    shifted = b.shl(value, count) if name == "lshift" else b.shr(value, count)
    return Number(x.type, (b.select(within, shifted, 0),))


def _power(cx: Context, x: Number, y: Number, type: ScalarType) -> Number:
    if type in PYTHON_INTS and y.known is not None and y.known < 0:
        type = precision.result_type(cx, FLOAT, x, y)
    if type in PYTHON_INTS:
        x, y = python_int(cx, x), convert(cx, y, INT)
    else:
        x, y = convert(cx, x, type), convert(cx, y, type)
    if x.kind == "f" and vary(x, y):
        is_inverse = holds(operator.eq, y, -1) if y.varies else y.fixed == -1
        if not is_inverse:
            return _by_numpy(cx, "pow", x, y)
        return binary(cx, "truediv", literal(type, 1), x)
    if x.kind == "f" and y.varies:
        if holds(operator.contains, _FAST_EXPONENTS if cx.options.fast_math else _EXPONENTS, y):
            needs_constant(y)
        y = ints.at_run_time(cx, y)
    if x.kind != "c" and x.varies and y.known is None:
        if holds(operator.contains, _BASES, x):
            needs_constant(x)
        x = ints.at_run_time(cx, x)
    exponent = y.known
    if x.kind in "iu":
        problem = "integers to negative integer powers are not allowed: {} ** {}"
        if exponent is None:
            cx.check(cx.b.le(0, y.value), ValueError, problem, x, y)
            return _integer_power(cx, x, y)
        if exponent < 0:
            fix = "Convert the base to a float."
            raise SourceError(ValueError, problem.format(x.describe(), exponent), fix)
        return _multiply_out(cx, x, exponent)
    wide = cast(cx, x, strong(np.float32)) if dtypes.is_half(x.dtype) else x
    most = 100 if x.kind == "c" or cx.options.fast_math else _MULTIPLIED_OUT
    if exponent is not None and exponent in range(most + 1) and not x.varies and x.known is None:
        return cast(cx, _multiply_out(cx, wide, int(exponent.real)), type)
    if x.kind == "c":
        return call_prelude(cx, prelude.complex_power, x, y)
    if exponent == -1:
        return binary(cx, "truediv", literal(type, 1), x)
    if x.known is not None and exponent is not None:
        with np.errstate(all="ignore"):
            return literal(type, x.dtype.type(x.known) ** x.dtype.type(exponent))
    b = cx.b
    if exponent is not None and abs(exponent) < _MULTIPLIED_OUT - 1 and exponent % 1 == 0.5:
        return cast(cx, _by_root(cx, wide, exponent), type)
    if cx.options.fast_math or (exponent is not None and not prelude.may_be_exact(exponent)):
        return Number(type, (b.binary(ops.POW, x.value, y.value),))
    return call_prelude(cx, prelude.power, x, y)


def _by_root(cx: Context, x: Number, exponent: float) -> Number:
    """`x ** exponent` for an exponent that ends in .5. As in C, -0.0 and -inf lose their sign."""
    b = cx.b
    root = b.select(
        b.eq(x.value, -math.inf), math.inf, b.unary(ops.ABS, b.unary(ops.SQRT, x.value))
    )
    size, half = Number(x.type, (b.unary(ops.ABS, x.value),)), Number(x.type, (root,))
    if exponent == 0.5:
        return half
    base = size if exponent > 0 else binary(cx, "truediv", literal(x.type, 1), size)
    whole = _multiply_out(cx, base, int(abs(exponent)))
    return binary(cx, "mul" if exponent > 0 else "truediv", whole, half)


def _integer_power(cx: Context, x: Number, y: Number) -> Number:
    if not x.is_python_int:
        return call_prelude(cx, prelude.integer_power, x, y)
    if x.known == 2:
        return ints.binary(cx, "lshift", integer(1), y)
    if cx.ranges.of(x).coarse():  # its powers may grow into a uint64
        x = Number(WIDE, tuple(map(cx.b.copy, ints.widened(cx, x))))
    return number(cx, cx.call(prelude.integer_power, x, y), "it")


def _multiply_out(cx: Context, x: Number, exponent: int) -> Number:
    if exponent < 2:
        return x if exponent else literal(x.type, 1)
    half = _multiply_out(cx, x, exponent // 2)
    square = binary(cx, "mul", half, half)
    return binary(cx, "mul", square, x) if exponent % 2 else square


def compare(cx: Context, name: str, x: Number, y: Number) -> Number:
    weak = x.type.weak and y.type.weak
    if "c" in (x.kind, y.kind) and name not in ("eq", "ne"):
        raise mismatch(name, x.describe(), y.describe(), fix="Compare their abs() or their .real.")
    if weak and vary(x, y):
        return on_host(python_operator(name), x, y)
    if weak and x.fixed is not None and y.fixed is not None:
        return boolean(python_operator(name)(x.fixed, y.fixed))
    if name in ("gt", "ge"):
        name, x, y = MIRRORED[name], y, x
    if x.kind in "biu" and y.kind in "biu":
        return boolean(_integers(cx, name, x, y), weak)
    if weak and {x.kind, y.kind} == {"i", "f"}:
        return boolean(_exactly(cx, name, ints.at_run_time(cx, x), ints.at_run_time(cx, y)))
    type = cx.rules.promote(x.type, y.type)
    pairs = zip(cast(cx, x, type).parts, cast(cx, y, type).parts, strict=True)
    result, *imaginary = (cx.b.binary(OPCODES[name], p, q) for p, q in pairs)
    if imaginary:
        result = cx.b.binary(ops.AND if name == "eq" else ops.OR, result, imaginary[0])
    return boolean(result, weak)


def _exactly(cx: Context, name: str, x: Number, y: Number) -> ir.Value:
    """Python compares an int with a float exactly, though the int may round to that float."""
    b, (p, q) = cx.b, (cast(cx, n, cx.rules.float_type(FLOAT)).value for n in (x, y))
    rounded, holds = b.binary(OPCODES[name], p, q), python_operator(name)
    whole = x if x.is_python_int else y
    exact_below = 2**53 if precision.has_doubles(cx) else 2**24
    if any(n.known is not None and not abs(n.known) >= exact_below for n in (x, y)):
        return rounded
    if whole.known is not None and precision.has_doubles(cx):
        pair = whole.known, float(whole.known)
        return b.select(b.eq(p, q), holds(*(pair if whole is x else pair[::-1])), rounded)
    type, limit = (WIDE, 2.0**64) if ints.is_wide(whole) else (INT, 2.0**63)
    exact = _integers(cx, name, *[n if n is whole else cast(cx, n, type) for n in (x, y)])
    beyond = holds(*((0, 1) if whole is x else (1, 0)))
    return b.select(b.eq(p, q), b.select(b.eq(p, limit), beyond, exact), rounded)


def _wide_integers(cx: Context, name: str, x: Number, y: Number) -> ir.Value:
    """Ints above the int64 range are ordered by their low bits, as those within it are."""
    b = cx.b
    if not all(cx.ranges.of(n).within(ANY) for n in (x, y)):
        return ir.Const(ir.BOOL, python_operator(name)(x.known or 0, y.known or 0))
    first, second = (b.cast(ints.is_large(cx, n), ir.U8) for n in (x, y))
    alike = b.binary(OPCODES[name], ints.low_bits(x), ints.low_bits(y))
    return b.select(b.eq(first, second), alike, b.binary(OPCODES[name], first, second))


def _comparable(cx: Context, number: Number, other: Number) -> Number:
    """A varying integer in the other's type, or else a constant on the same side of that type."""
    if not number.varies:
        return number
    type = strong(np.uint8) if other.kind == "b" else other.type
    least, greatest = ANY[:2] if type == WIDE else dtypes.register_type(type.dtype).bounds
    if is_within(number, least, greatest):
        return ints.at_run_time(cx, cast(cx, number, type))
    return integer(least - 1 if holds(operator.lt, call(int, number), 0) else greatest + 1)


def _integers(cx: Context, name: str, x: Number, y: Number) -> ir.Value:
    b, holds = cx.b, python_operator(name)
    if vary(x, y):
        return on_host(holds, *[python_int(cx, number) for number in (x, y)]).value
    x, y = _comparable(cx, x, y), _comparable(cx, y, x)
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
            first, second = (other, known) if flipped else (known, other)
            return b.binary(OPCODES[name], first, second)
    least = min(p.type.bounds[0], q.type.bounds[0])
    greatest = max(p.type.bounds[1], q.type.bounds[1])
    for type in ir.NUMBERS.values():
        if type.is_integer and type.bounds[0] <= least and greatest <= type.bounds[1]:
            return b.binary(OPCODES[name], b.cast(p, type), b.cast(q, type))
    # One is a uint64 and the other is signed.
    signed, if_negative = (p, holds(-1, 0)) if p.type.kind == "i" else (q, holds(0, -1))
    unsigned = b.binary(OPCODES[name], b.cast(p, ir.U64), b.cast(q, ir.U64))
    return b.select(b.lt(signed, 0), if_negative, unsigned)
