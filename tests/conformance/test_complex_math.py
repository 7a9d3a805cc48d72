"""Complex functions at zeros, infinities, NaN and the ends of the range, part by part."""

import cmath
import itertools
import math
from decimal import Decimal, localcontext

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_expressions, quietly
from conformance.sources import MODULES, define
from conformance.values import COMPLEXES, computed_as, name, spread

pytestmark = pytest.mark.usefixtures("device")

each_kind = pytest.mark.parametrize("kind", COMPLEXES, ids=name)

ULPS = 32
"""Of each part by itself. A part is made of several real functions, each off by a few."""

NUMPY_NAMES = {
    **{f: f for f in ("exp", "log", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{f}": f"arc{f}" for f in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}


def parts(kind):
    info = np.finfo(computed_as(kind))
    top, tiny = float(info.max), float(info.smallest_subnormal)
    small = 0, tiny, 77 * tiny, float(info.tiny), math.sqrt(tiny) / 9, 1e-10, 1e-4
    ordinary = 0.3, 0.6, 0.8, 1 - info.epsneg, 1, 1 + info.eps, math.pi / 2, 2, math.pi, 4, 19, 21
    overflowing_exp = [math.log(top) + more for more in (-2, 0.5, 9, -math.log(tiny) - 1)]
    large = 1e10, math.sqrt(top) / 5, math.sqrt(top) * 2, top / 3, top, math.inf
    sizes = *small, *ordinary, *overflowing_exp, *large
    return np.array([*sizes, *(-size for size in sizes), math.nan], info.dtype)


def grid(kind, parts):
    return np.array([complex(x, y) for x in parts for y in parts], computed_as(kind))


def few_parts(kind):
    top = np.finfo(computed_as(kind)).max
    return 0.0, -0.0, 1.0, -2.5, top / 8, math.inf, -math.inf, math.nan


def run(expression, *columns, kind=None):
    """The kernel's values, with `a` and `b` from the columns. `complex` makes them Python's."""
    load = "complex(column[i])" if kind is complex else "column[i]"
    source = f"""
        def each(columns, out):
            i = lw.index()
            {", ".join("ab"[: len(columns)])}, = [{load} for column in columns]
            out[i] = {expression}
    """
    out = np.zeros(len(columns[0]), np.result_type(columns[0], 1j))
    lw.kernel(define(source).each).over(len(out))(columns, out)
    return out


def on_host(expression, *columns, kind=np.complex128):
    """Plain Python's values with operands of that kind, and None where it raises."""
    code, values = compile(expression, "<expression>", "eval"), []
    for row in zip(*columns, strict=True):
        try:
            with quietly():
                values.append(eval(code, MODULES | dict(zip("ab", map(kind, row), strict=False))))
        except (ValueError, OverflowError):
            values.append(None)
    return values


def part_agrees(actual, expected, is_sign_free):
    info = np.finfo(actual.dtype)
    with quietly():
        expected = type(actual)(expected)
    if np.isnan(actual) or np.isnan(expected):
        return np.isnan(actual) and np.isnan(expected)
    if np.signbit(actual) != np.signbit(expected) and not is_sign_free:
        return False
    ours, theirs = (int(abs(x).view(f"i{info.bits // 8}")) for x in (actual, expected))
    return abs(ours - theirs) <= (ULPS if np.isfinite(expected) else 0)


def assert_agrees(expression, operands, actual, *references, free_signs=lambda z: (False, False)):
    """Each result must be that of one of the references."""
    wrong = [
        f"{expression} of {z} gave {w}, not {' or '.join(map(str, options))}"
        for z, w, *options in zip(operands, actual, *references, strict=True)
        if not any(
            all(map(part_agrees, (w.real, w.imag), (option.real, option.imag), free_signs(z)))
            for option in options
            if option is not None
        )
    ]
    assert not wrong, f"{len(wrong)} are wrong:\n" + "\n".join(wrong[:12])


def unspecified_signs(function, z):
    """Whether Annex G of the C standard leaves open the sign of the real and the imaginary part."""
    if function in ("sin", "tan", "asin", "atan"):
        return unspecified_signs(f"{function}h", complex(z.imag, z.real))[::-1]
    if function == "cos":
        return unspecified_signs("cosh", complex(z.imag, z.real))
    no_angle, nan_x, nan_y = not math.isfinite(z.imag), math.isnan(z.real), math.isnan(z.imag)
    return {
        "exp": (no_angle, no_angle),
        "sinh": (no_angle, False),
        "cosh": (math.isinf(z.imag), no_angle or nan_x),
        "tanh": (False, no_angle),
        **dict.fromkeys(("sqrt", "acos", "acosh"), (False, nan_y)),
        **dict.fromkeys(("asinh", "atanh"), (nan_x, False)),
    }.get(function, (False, False))


@pytest.mark.parametrize("function", NUMPY_NAMES)
@pytest.mark.parametrize("kind", [*COMPLEXES, complex], ids=name)
def test_functions_of_cmath_and_numpy(kind, function):
    """NumPy stands in where Python raises, and where Python before 3.14 follows an older C."""
    z = grid(kind, parts(kind))
    python, numpy = f"cmath.{function}(a)", f"np.{NUMPY_NAMES[function]}(a)"
    expression, others = (numpy, []) if kind is np.complex128 else (python, [on_host(python, z)])
    assert_agrees(
        expression,
        z,
        run(expression, z, kind=kind),
        on_host(numpy, z),
        *others,
        free_signs=lambda z: unspecified_signs(function, z),
    )


@each_kind
@pytest.mark.parametrize(
    "expression",
    [
        *("np.log2(a)", "np.abs(a)", "np.angle(a)", "np.conj(a)", "np.negative(a)", "np.rint(a)"),
        *("np.isnan(a)", "np.isinf(a)", "np.isfinite(a)", "np.logical_not(a)"),
    ],
)
def test_other_ufuncs(kind, expression):
    z = grid(kind, parts(kind))
    assert_agrees(expression, z, run(expression, z), on_host(expression, z))


@each_kind
@pytest.mark.parametrize("function", ["exp2", "expm1", "log1p", "sign", "reciprocal"])
def test_ufuncs_that_c_lacks_at_special_values(kind, function):
    z, expression = grid(kind, few_parts(kind)), f"np.{function}(a)"
    z = z[~(np.isfinite(z) & (z.real > 1e30))] if function == "expm1" else z
    assert_agrees(
        expression,
        z,
        run(expression, z),
        on_host(expression, z, kind=z.dtype.type),
        free_signs=lambda z: unspecified_signs("exp" if function == "exp2" else function, z),
    )


@each_kind
def test_ufuncs_keep_their_digits_where_numpy_s_formulas_lose_them(kind):
    z = grid(kind, parts(kind))
    z = z[np.isfinite(z) & (z != 0) & (z != -1)]
    with localcontext(prec=1500):
        exact = [(Decimal(float(w.real)), Decimal(float(w.imag))) for w in z]
        norms = [(x + 1) ** 2 + y * y for x, y in exact]
    with localcontext(prec=40):
        angles = [math.atan2(w.imag, float(w.real) + 1) for w in z]
        logs = list(map(complex, [float(norm.ln() / 2) for norm in norms], angles))
        signs = [complex(*(float(p / (x * x + y * y).sqrt()) for p in (x, y))) for x, y in exact]
    assert_agrees("np.log1p(a)", z, run("np.log1p(a)", z), logs)
    assert_agrees("np.sign(a)", z, run("np.sign(a)", z), signs)
    large = z[z.real > 80]
    assert_agrees("np.expm1(a)", large, run("np.expm1(a)", large), on_host("np.exp(a)", large))


@each_kind
def test_a_logarithm_keeps_its_real_part_near_the_unit_circle(kind):
    z = np.exp(1j * np.array(spread(float, -3, 3, count=301))).astype(kind)
    with localcontext(prec=250):
        norms = [Decimal(float(w.real)) ** 2 + Decimal(float(w.imag)) ** 2 for w in z]
        expected = [math.log1p(norm - 1) / 2 for norm in norms]
    assert_agrees("np.log(a).real", z, run("np.log(a).real", z), expected)


@each_kind
def test_polar_coordinates(kind):
    z = grid(kind, parts(kind))
    for expression, numpy in {
        "cmath.phase(a)": "np.angle(a)",
        "complex(*cmath.polar(a))": "complex(np.abs(a), np.angle(a))",
    }.items():
        assert_agrees(expression, z, run(expression, z), on_host(expression, z), on_host(numpy, z))
    rect = "cmath.rect(a.real, a.imag)"
    expected = [
        complex(math.inf if math.isinf(w.real) else math.nan, math.nan) if value is None else value
        for w, value in zip(z, on_host(rect, z), strict=True)
    ]
    assert_agrees(rect, z, run(rect, z), expected, free_signs=lambda z: (False, math.isnan(z.real)))


def all_pairs(values):
    return tuple(
        np.array(column) for column in zip(*itertools.product(values, values), strict=True)
    )


@each_kind
def test_a_logarithm_with_a_base_at_special_values(kind):
    a, b = all_pairs(grid(kind, (0.0, -0.0, 1.0, -2.5, math.inf, -math.inf, math.nan)))
    is_special = ~(np.isfinite(a) & np.isfinite(b)) | (a == 0) | (b == 0) | (b == 1)
    a, b = a[is_special], b[is_special]
    references = [on_host(text, a, b) for text in ("cmath.log(a, b)", "np.log(a) / np.log(b)")]
    actual = run("cmath.log(a, b)", a, b)
    assert_agrees("cmath.log(a, b)", list(zip(a, b, strict=True)), actual, *references)


def test_a_narrow_base_costs_a_wide_logarithm_no_digits():
    operands = {"a": spread(np.complex128, -3, 3), "b": spread(np.float32, 2, 9)}
    check_expressions(["cmath.log(a, b)", "cmath.log(b, a)"], operands, ulps=32)


@each_kind
def test_closeness(kind):
    a, b = all_pairs(grid(kind, few_parts(kind)))
    calls = "cmath.isclose(a, b)", "cmath.isclose(a, b, rel_tol=0.9)", "np.isclose(a, b, 0.9)"
    calls += "cmath.isclose(a, b, rel_tol=0, abs_tol=2)", "np.isclose(a, b, equal_nan=True)"
    for call in calls:
        assert run(call, a, b).tolist() == on_host(call, a, b), call


def test_a_size_that_overflows_complex64_is_not_close_to_everything():
    values = [np.complex64(z) for z in (3e38 + 3e38j, 3e38 + 2.9e38j, -3e38 + 3e38j, 1)]
    a, b = map(list, all_pairs(values))
    check_expressions(["cmath.isclose(a, b, rel_tol=0.1)"], {"a": a, "b": b})


def test_halves_are_compared_in_float32():
    operands = {"a": list(np.float16([6e-8, 1000, 6e4])), "b": list(np.float16([0, 999, -6e4]))}
    calls = [f"math.isclose(a, b, rel_tol={tolerance})" for tolerance in (0.0009999, 0.6, 1.5)]
    check_expressions(calls, operands)


def test_a_negative_tolerance_raises():
    modules, tolerances = (math, cmath), ("rel_tol", "abs_tol")
    calls = [f"{m.__name__}.isclose(a, 1, {key}=a)" for m in modules for key in tolerances]
    check_expressions(calls, {"a": [0.5, -0.5, 0.0]})
