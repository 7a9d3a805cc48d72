"""A global number that keeps changing causes no more compiles, and acts just as a constant would.

The oracle is a new kernel of the same function, for which the number is a constant. Each case
takes a sample of its numbers; `LANEWISE_TEST_KERNELS=50` takes them all.
"""

import cmath
import math
import os
import random
import types
from collections import namedtuple

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw

pytestmark = pytest.mark.usefixtures("device")

COUNT = int(os.environ.get("LANEWISE_TEST_KERNELS", "3"))
SEED = int(os.environ.get("LANEWISE_TEST_SEED", "0"))

INTS = [3, 7, 0, 1, -1, 2, -5, 64, 300, 2**31, 2**53 + 1, -(2**63), 2**63 + 5, 2**70]
FLOATS = [0.3, 2.0, -0.0, 0.0, -1.0, 1.5, 1e-50, 1e300, math.nan, -math.inf, 3.0]
MIXED = [5, 2.5, True, False, None, np.float32(0.1), np.int8(-7), np.uint64(2**63), np.True_, 1j]
SINGLES = [np.float32(x) for x in (0.3, 7, -0.0, -1, 3e38, math.nan)]
HALVES = [np.float16(0.3), np.float16(6e4), *map(ml_dtypes.bfloat16, (0.3, -3, math.inf))]
NARROW = [*map(np.int8, (5, 0, -1, -128, 127)), *map(np.uint32, (7, 2**32 - 1)), np.int64(-3)]
COMPLEX = [1.1 + 0.3j, 0j, complex(0.1, math.inf), np.complex64(0.7 - 3.3j)]


def large(g, t):
    """Enough to be outlined, when it is called many times."""
    for k in (1, 2, 3, 4, 5, 6):
        t = (t * g + k * g - t // 3) % 1000 + (np.int8(1) if g > 2 else 300)
    return t, g + 1


def outlined(g, t):
    for _ in (1, 2, 3, 4, 5, 6, 7, 8):
        t, h = large(g, int(t))
    return t, (1, 2.5)[h > 4]


def total(g, d):
    t = g
    for k in range(d.n):
        t += d.f * k
    return t * 3


def counted(g, d):
    t = 0
    for k in range(d.n, g % 50, 1 + g % 3):
        t += k
    return t


def stored(g, dtype):
    cell = lw.private(1, dtype)
    cell[0] = g
    cell[0] += g
    return cell[0]


def early(g, d):
    if d.n > 100:
        raise ValueError(f"{g} is too much")
    return g * 2 + 1


WHOLE, REAL = INTS + NARROW, FLOATS + SINGLES

CASES = {
    "itself": (lambda g, d: (g, f"{g}!"), INTS + FLOATS + MIXED + HALVES + COMPLEX),
    "weak": (lambda g, d: (g * d.f, d.n + g, d.f / g), FLOATS + MIXED + INTS),
    "narrow": (lambda g, d: d.u8 + g, INTS + MIXED),
    "folded ints": (lambda g, d: (g * g * g % 1000, -g // 7, ~g, abs(g) >> 2, g / 3), INTS),
    "folded narrow": (lambda g, d: (g * g * g % 100, -g // 7, ~g, g >> 2, g // -g), NARROW),
    "folded floats": (lambda g, d: (g * g + g * 0.1, 1 / g, g // 0.7, 5 % g, -g), REAL),
    "folded halves": (lambda g, d: (g * g + g, 1 / g, g % 2, g**3, np.sqrt(g), g > 1), HALVES),
    "folded complex": (lambda g, d: (g * g, g / 3j, d.f / g, abs(g), g.imag, g**2), COMPLEX),
    "divisor": (lambda g, d: (d.n // g, d.n % g, d.n / g), INTS),
    "folded divisor": (lambda g, d: (100 // g, 100 % g), INTS),
    "dividend": (lambda g, d: (g // d.n, g % d.f), INTS + FLOATS[:5]),
    "hash": (lambda g, d: int(d.u32) * g ^ g, [*INTS, 2**32 - 1]),
    "mask": (lambda g, d: d.n * 2**62 * 77 & g, INTS[:6]),
    "modulus": (lambda g, d: d.n * 2**62 % g, INTS[:8]),
    "shift": (lambda g, d: (int(d.u8) << g, d.n >> g), INTS),
    "shifted": (lambda g, d: g << d.n, INTS),
    "folded shift": (lambda g, d: (1 << g) % 1000, INTS),
    "exponent": (lambda g, d: (d.f**g, (-d.f) ** g, d.x**g), [*FLOATS, 0.5, -2.5, 4, 5, 2.2]),
    "int exponent": (lambda g, d: d.n**g, INTS[:6]),
    "folded exponent": (lambda g, d: (2**g, 0.9**g), INTS[:7]),
    "base": (lambda g, d: (g**d.f, g**d.n, g**3, g**-1, g**0.5), FLOATS + INTS[:5]),
    "math": (lambda g, d: (math.sin(g), np.exp(g), math.hypot(g, 2), math.log(g)), REAL),
    "classes": (lambda g, d: 1 if math.isnan(g) else np.int8(2) if np.isinf(g) else 0.5, FLOATS),
    "cmath": (lambda g, d: cmath.isfinite(g * 1j), FLOATS),
    "to int": (lambda g, d: (int(g), round(g), math.floor(g), round(g, 1)), FLOATS + MIXED),
    "casts": (lambda g, d: (np.float32(g), np.float16(g), bool(g)), FLOATS + INTS),
    "checked cast": (lambda g, d: np.int16(g), FLOATS + INTS),
    "wrapped": (lambda g, d: (np.uint64(g).astype(np.int8), int(np.uint64(g))), INTS),
    "stores": (lambda g, d: (stored(g, np.float32), stored(g, np.int16)), WHOLE + FLOATS),
    "compare": (lambda g, d: (d.n < g, g == d.f, d.u8 >= g, g > d.x, g != 3), WHOLE + FLOATS),
    "range of a type": (lambda g, d: d.f if d.u8 < g else d.n * 2**53 + 1, INTS),
    "choice of type": (lambda g, d: d.f if g > 1 else d.i32 if g else None, INTS[:5] + MIXED),
    "dead code": (lambda g, d: d.absent if g % 7 == 0 else g, WHOLE),
    "logic": (lambda g, d: (g and d.f, g or 5, not g, g is None), MIXED + FLOATS[:5]),
    "join": (lambda g, d: (g if d.n > 2 else d.u8, d.f if d.n > 9 else g), INTS + MIXED),
    "equal paths": (lambda g, d: (g if d.n > 2 else 3) or d.u8, INTS[:5]),
    "equal zeros": (lambda g, d: (0.0 if d.n > 9 else g, np.where(d.n > 9, 0.0, g)), FLOATS[:5]),
    "extremes": (lambda g, d: (min(g, 2), max(d.f, g) * 3, min(d.u8, g)), INTS + FLOATS),
    "ufuncs": (lambda g, d: (np.clip(d.f, -g, g), np.where(g > 1, g, d.n), np.sign(g)), REAL),
    "carried": (total, WHOLE + FLOATS[:5]),
    "range": (counted, INTS + MIXED),
    "list": (lambda g, d: [k * d.n for k in range(g % 4)], INTS[:6]),
    "zip": (lambda g, d: [v for _, v in zip(range(g % 4), (1, 2.5, d.f), strict=False)], INTS[:6]),
    "tuple index": (lambda g, d: ((10, 20, 30, 2**70)[g], (d.n, 1 + d.n, -d.n, d.n)[g]), WHOLE),
    "mixed tuple": (lambda g, d: (1, "two", d.f)[g], INTS[:7] + MIXED),
    "index": (lambda g, d: d.row[g], WHOLE),
    "slice": (lambda g, d: (len(d.row[g:]), len(d.row[::g])), INTS),
    "shape": (lambda g, d: lw.private(g % 5 + 1, np.int8).shape, INTS[:6] + MIXED),
    "integers": (lambda g, d: (pow(g, 5, 7), math.gcd(g, d.n), g.bit_length()), INTS),
    "text": (lambda g, d: ("ab" * (g % 3), len("ab" * (g % 3)), str(g) == "7"), INTS[:3]),
    "helper": (lambda g, d: lw.private(early(g % 3, d), np.int8).size, INTS[:4]),
    "outlined": (lambda g, d: outlined(g, d.n), [3, 1]),
    "random": (lambda g, d: lw.random.uniform(g, d.n), INTS),
}

Given = namedtuple("Given", "row n x f u8 i32 u32")


def shower(function, settings):
    def show(row, n, x, f, u8, i32, u32):
        print(repr(function(settings.number, Given(row, n, x, f, u8, i32, u32))))

    return show


def outcome(kernel, capsys):
    row = lw.asarray(np.arange(8, dtype=np.int16))
    scalars = 5, 1.7, np.float32(1.3), np.uint8(200), np.int32(-9), np.uint32(2**32 - 3)
    try:
        kernel.over(1)(row, *scalars)
        lw.synchronize()
    except Exception as error:
        return type(error).__mro__[:-1], str(error), capsys.readouterr().out
    return capsys.readouterr().out


@pytest.mark.parametrize("case", CASES)
def test_it_acts_as_the_constant_does(case, capsys):
    (function, numbers), settings = CASES[case], types.SimpleNamespace()
    others = random.Random(f"{case} {SEED}").sample(numbers[1:], min(COUNT, len(numbers) - 1))
    numbers = [numbers[0], *others]
    kernel = lw.kernel(show := shower(function, settings))
    for settings.number in (11, 12, 13):
        outcome(kernel, capsys)
    expected, wrong = [], []
    for settings.number in numbers:
        expected += [outcome(lw.kernel(show), capsys)]
    for settings.number, right in [*zip(numbers, expected, strict=True)] * 2:
        if (got := outcome(kernel, capsys)) != right:
            wrong.append((settings.number, got, right))
    assert not wrong
    assert any(isinstance(each, str) for each in expected)
    is_needed = case in ("int exponent", "mask", "mixed tuple", "text")
    assert any(plan.code.prologue.steps for plan in kernel._plans.plans()) != is_needed
