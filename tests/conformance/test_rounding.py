"""Arithmetic rounds as Python's does. Only sums of products fuse by default."""

import math
import os
import pickle
from fractions import Fraction

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_expressions, quietly
from conformance.sources import define
from conformance.values import COMPLEXES, FLOATS, computed_as, edges, has_float64, name, spread

pytestmark = pytest.mark.usefixtures("device")

REALS = [np.float32, np.float64, float]


@pytest.mark.parametrize("kind", REALS, ids=name)
def test_cancellation_is_exact(kind):
    expressions = ["np.sqrt(abs(a * a - b * b))", "math.floor(a * 10 - 7)", "(p := a * b) - p"]
    operands = {key: [kind(0.1), kind(0.7), *spread(kind, -3, 3)] for key in "ab"}
    check_expressions([*expressions, "a * b + a / 3 - b * 0.3", "1 / np.sqrt(abs(a))"], operands)


@pytest.mark.parametrize("kind", [*COMPLEXES, complex], ids=name)
def test_complex_products_and_quotients_have_python_s_bits(kind):
    if computed_as(kind) is not kind:
        pytest.skip("the device has no float64")
    operands = {"a": spread(kind, -2, 2), "b": spread(kind, -2, 2, seed=1)}
    check_expressions(["a * b", "a / b", "a * a.conjugate()"], operands)


FUSING = """
def fusing(a, b, c, n, out):
    i = lw.index()
    t = out[i] = c[i]
    {}
"""
SUMS = [
    "for k in range(n): t += a[k] * b[k]\n    out[i] = t",
    "for k in range(n): t -= -a[k] * b[k]\n    out[i] = t",
    "for k in range(n): t = t + a[k] * b[k]\n    out[i] = t",
    "while n: n -= 1; t += a[n] * b[n]\n    out[i] = t",
    "for k in range(n): out[i] += a[k] * b[k]",
    "for k in range(n):\n        for j in range(i, n): out[i] += a[k] * b[j]",
    "out[i] = sum((a[k] * b[k] for k in range(n)), t)",
    "out[i] = np.dot((t, a[0]), (np.float32(1), b[0]))",
]
OTHERS = [
    "out[i] = t + a[i] * b[i]",
    "t += a[i] * b[i]; out[i] = t",
    "out[i] += a[i] * b[i]",
    "for k in range(n): t = c[k]; t += a[k] * b[k]; out[i] = t",
    "for k in range(n): out[i] = c[k]; out[i] += a[k] * b[k]",
    "for k in range(n): out[k] += a[k] * b[k]",
    "for k in range(n): t = c[0]; t += a[k] * b[k]; out[i] = t",
    "for k in range(n): t = t * a[k] * -b[k] / a[k] * a[k] + c[k]; out[i] = c[k] + a[k] * b[k]",
]


def is_fused(lines, **options):
    """The product's last bit survives only if it isn't rounded before the sum."""
    a, out = np.float32([1 + 2**-12]), np.ones(1, np.float32)
    kernel = lw.kernel(define(FUSING.format(lines)).fusing, **options)
    kernel.over(1)(a, a, -a * a, 1, out)
    assert out[0] in (0, 2**-24)
    return bool(out[0])


def can_fuse():
    return lw.device().backend != "cpu" or os.environ.get("LANEWISE_CPU_TARGET") != "x86-64"


@pytest.mark.parametrize("lines", SUMS)
def test_a_sum_of_products_fuses_unless_that_is_turned_off(lines):
    assert is_fused(lines) == can_fuse()
    assert not is_fused(lines, fuse=False)


@pytest.mark.parametrize("lines", OTHERS)
def test_nothing_else_fuses_by_default(lines):
    assert not is_fused(lines)


@pytest.mark.parametrize("options", [{"fuse": True}, {"fast_math": True}])
@pytest.mark.parametrize("target", ["sm_90", "x86-64-v3"])
def test_options_fuse_everything(options, target):
    x = np.zeros(1, np.float32)
    kernel = lw.kernel(define(FUSING.format(OTHERS[0])).fusing, **options)
    assert "fma" in kernel.over(1).compile(x, x, x, 1, x, target=target).assembly


def test_fast_math_can_not_keep_from_fusing():
    with pytest.raises(ValueError, match="fuse=False"):
        lw.kernel(fast_math=True, fuse=False)


def test_a_pickled_kernel_keeps_its_options():
    a, out = np.float32([1 + 2**-12]), np.ones(1, np.float32)
    kernel = lw.kernel(define(FUSING.format(SUMS[0])).fusing, fuse=False)
    pickle.loads(pickle.dumps(kernel)).over(1)(a, a, -a * a, 1, out)
    assert out[0] == 0


@pytest.mark.parametrize("kind", [*FLOATS, float], ids=name)
def test_fma_rounds_once(kind):
    a, b = spread(kind, -9, 9, 300), spread(kind, -9, 9, 300, seed=1)
    c = [*[-x * y for x, y in zip(a[:100], b, strict=False)], *spread(kind, -1e-4, 1e-4, 200)]
    ends = edges(kind)
    operands = {"a": a + ends, "b": b + ends[::-1], "c": c + ends[1:] + ends[:1]}
    if computed_as(kind) is not kind:
        pytest.skip("the device has no float64")
    check_expressions(["lw.fma(a, b, c)", "lw.fma(a, 3, c)"], operands, options={"fuse": False})
    for x, y, z in zip(a[:100], b, c, strict=False):
        exact = Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z))
        assert lw.fma(x, y, z) == kind(float(exact))


@pytest.mark.parametrize("kind", REALS, ids=name)
def test_a_power_that_is_a_float_is_exact(kind):
    held = computed_as(kind)
    rows = [(x, n, x**n) for x in range(-21, 100) for n in range(35)]
    rows += [
        (x ** (2**k), n / 2**k, x**n) for x in range(1, 40) for k in (1, 2, 3) for n in (1, 3, 5)
    ]
    rows += [
        (2.0**e, y, 2.0 ** (e * y)) for e in (-64, -8, 8, 32) for y in (-3, -1.5, -0.125, 0.75)
    ]
    rows += [(0.75, 7, 0.75**7), (2, -149, 2.0**-149), (-2, -3, -0.125), (2.0**-127, -1, 2.0**127)]
    with quietly():
        rows = [row for row in rows if all(float(held(n)) == n for n in row)]
    operands = {"a": [kind(x) for x, _, _ in rows], "b": [kind(y) for _, y, _ in rows]}
    operands["c"] = [kind(z) for _, _, z in rows]
    texts = "a ** b", "math.pow(a, b)", "pow(a, b)", "np.power(a, b)"
    check_expressions({f"bool({text} == c)": "True" for text in texts}, operands)
    constants = {
        f"bool({text})": "True" for text in ("math.pow(a, 2.0) == a * a", "a**5 == a**4 * a")
    }
    check_expressions(constants, {"a": [kind(x) for x in range(1, 24)]})


def test_a_python_float_rounds_to_decimals_as_python_s_does():
    if not has_float64():
        pytest.skip("the device has no float64")
    values = [2.675, 0.285, 1.005, 0.125, 2.5, -0.001, 1e22, 1250.0, 5e-324, math.inf, 0.15, 1.45]
    values += [n / 1000 for n in range(5, 3000, 10)] + spread(float, -1e6, 1e6)
    expressions = [f"round(a, {n})" for n in (0, 1, 2, 10, 17, -2, 400, -400)]
    check_expressions([*expressions, "round(a, n)"], {"a": values, "n": [2] * len(values)})


def test_a_python_int_becomes_a_float32_by_way_of_a_float64():
    if not has_float64():
        pytest.skip("the device has no float64")
    operands = {"a": [2**60 + 2**36 + 1, 3], "x": list(np.float32([1, 1]))}
    check_expressions(["np.float32(a)", "a * x"], operands)
