"""Each assignment has its own type, and a join where paths meet changes no integer."""

import math
import re

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_expressions, check_kernel
from conformance.sources import define

pytestmark = pytest.mark.usefixtures("device")

KEY = 1_700_000_000_000_000_000


def test_a_later_assignment_leaves_an_earlier_value_alone():
    def reuse(int32s, out):
        j = int(int32s[1])
        out[0] = j * 100000
        j = int32s[0]
        out[1] = j * 100000

    check_kernel(reuse, 1, np.int32([50000, 50000]), np.zeros(2, np.int64))


def test_one_name_swaps_keys_and_then_values():
    def swap(keys, values):
        tmp = keys[0]
        keys[0] = keys[1]
        keys[1] = tmp
        tmp = values[0]
        values[0] = values[1]
        values[1] = tmp

    check_kernel(swap, 1, np.int64([KEY + 1, KEY + 3]), np.float32([0.1, 0.2]))


def test_a_name_is_an_index_and_later_a_float():
    def reuse(x):
        for j in range(len(x)):
            x[j] += j
        j = 1.5
        for tmp in (x[0], 7, np.int8(100)):
            item = tmp + tmp
            x[1] += item * j

    check_kernel(reuse, 1, np.float32([1, 2, 3]))


MINIMA = [
    "for v in x: best = min(best, v)",
    "for v in x: best = v if v < best else best",
    "for j in range(len(x)):\n        if x[j] < best: best = x[j]",
    "best = min((v for v in x), default=best)",
    "best = (best, x.min())[int(x[0] > 0)]",
]


@pytest.mark.parametrize("search", MINIMA)
@pytest.mark.parametrize("values", [[KEY + 3, KEY + 1], [KEY, KEY - 1]], ids=["odd", "round"])
def test_a_minimum_that_starts_at_infinity_is_right_or_shows_the_fix(search, values):
    source = f"def least(x, out):\n    best = math.inf\n    {search}\n    out[0] = best"
    launch, out = lw.kernel(define(source).least).over(1), np.zeros(1, np.int64)
    launch(np.int64([9, 4, 7]), out)
    assert out[0] == 4
    with pytest.raises(OverflowError, match=r"int64 1\d+ would change as float64.*np\.iinfo"):
        launch(np.int64(values), out)


def test_only_the_path_that_is_taken_must_fit():
    operands = {"a": [2**24 + 1, 2**24 + 2, 3], "x": list(np.float32([0.5] * 3))}
    expressions = ["a if a % 2 == 0 else x", "min(a, x)", "(a, x)[a & 1]", "a > 3 and x or 1"]
    check_expressions({text: f"np.float32({text})" for text in expressions}, operands)
    with pytest.raises(OverflowError, match="16777217 would change as float32"):
        lw.kernel(lambda x, n: x.fill(max(n, x[0]))).over(1)(np.float32([1]), 2**24 + 1)


@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.int32, np.uint32, np.int64])
@pytest.mark.parametrize(
    "text",
    ["j * 100", "j - 101", "-j", "j * j", "j << n", "j + np.int8(n * 9)", "np.add(j, 100)", "~j"],
)
def test_a_python_int_joined_with_numpy_s_keeps_its_answer_or_raises(kind, text):
    source = f"""
    def compute(x, picks, n, out):
        i = lw.index()
        j = n * 10 if picks[i] else x[i]
        out[i] = ({text}), 1
    """
    x, picks = np.array([100, 100, np.iinfo(kind).max], kind), np.bool_([True, False, False])
    out = np.zeros((3, 2), np.int64)
    with np.errstate(all="ignore"):
        expected = [[int(eval(text, {"j": j, "n": 10, "np": np})), 1] for j in (100, *x[1:])]
    try:
        lw.kernel(define(source).compute).over(3)(x, picks, 10, out)
    except OverflowError as error:
        assert "work-item 0" in str(error)
        assert not np.iinfo(kind).min <= expected[0][0] <= np.iinfo(kind).max
        expected[0] = [0, 0]
    assert out.tolist() == expected


def test_integers_of_two_widths_each_wrap_in_their_own():
    def double(narrow, wide, out):
        i = lw.index()
        j = narrow[i] if i % 2 else wide[i]
        out[i] = j + j

    check_kernel(double, 4, np.int8([100] * 4), np.int32([100] * 4), np.zeros(4, np.int64))


def test_a_python_int_is_stored_as_one_after_a_join():
    @lw.kernel
    def store(x, out):
        i = lw.index()
        out[i] = -1 if i else x[0]

    out = np.zeros(2, np.uint8)
    with pytest.raises(OverflowError, match=r"-1 out of bounds for uint8 \(work-item 1 "):
        store.over(2)(np.int32([-1]), out)
    assert out.tolist() == [255, 0]


@pytest.mark.filterwarnings("ignore:.*starts as a Python")
@pytest.mark.parametrize("kind", [np.uint8, np.int32, np.uint64, np.float16, np.float32])
def test_the_usual_idioms_still_work(kind):
    def idioms(x, out):
        i = lw.index()
        total, count, best, y = 0, 0, 0, 0.0
        for j in range(i):
            total += x[j]
            count += x[j] > 50
            best = max(best, x[j])
            y = y * 0.5 + np.float32(x[j])
        out[i] = total, count * 2, best // 2 + 1, y

    x = np.array([100, 3, 90, 80, 7], kind)
    check_kernel(idioms, 6, x, np.zeros((6, 4), np.float32))


def test_a_python_float_joined_with_float32_becomes_float32():
    expressions = {"(0.1 if a else x) * 3": "np.float32(0.1 if a else x) * 3"}
    check_expressions(expressions, {"a": [0, 1], "x": list(np.float32([math.pi] * 2))})


def joined(lines, *arguments):
    body = "\n    ".join(lines.split("\n"))
    return define(f"def join(out, x, n):\n    {body}").join, 1, np.full(1, 0.5), *arguments


@pytest.mark.parametrize(
    "lines",
    [
        "out[0] = max(0, x[0]) + n",
        "out[0] = (0, n - 1, x[0])[n % 2] + 1",
        "out[0] = min(max(x[0], 1), 255) - 1 + n",
        "out[0] = (2 if n < 0 else n // 2 if n else x[0]) * 2 + 1",
        "t = 0\nfor k in range(2): t += x[0] if k > 5 else n // 2 + k\nout[0] = t",
        "t = 0\nfor k in range(2):\n    t += n * k\n    if k > 5: t *= x[0]\nout[0] = t",
    ],
)
def test_an_int_that_starts_small_beside_a_float_stays_exact_or_raises(lines):
    check_kernel(*joined(lines, np.float32([-1]), 2**24 - 1))
    function, shape, *arguments = joined(lines, np.float32([-1]), 2**24 + 1)
    with pytest.raises(OverflowError, match="16777217 would change as float32"):
        lw.kernel(function).over(shape)(*arguments)


@pytest.mark.parametrize(
    ("lines", "x"),
    [
        ("out[0] = int(min(x[0], np.int32(n)) * 10)", np.float32([0.7])),
        ("out[0] = (x[0] if n else np.float32(n)) / 3 > 0.1", np.float16([0.3])),
        ("f = 0\nfor v in x: f = v > n\nout[0] = ~f", np.uint8([1, 9])),
        ("v = x[0]\nfor k in range(n): v = v * 0.5\nout[0] = v * 1000", np.uint8([200])),
        ("j = 101 if n else x[0]\nout[0] = np.where(n, j, j) * 3", np.uint8([9])),
        ("j = 101 if n else x[0]\nout[0] = np.dot((j, j), (j, j))", np.uint8([9])),
        ("best = -1\nfor v in x: best = max(best, v)\nout[0] = best + 100", np.uint8([200, 3])),
        ("best = -1\nfor v in x[n:]: best = max(best, v)\nout[0] = best * 9", np.uint8([200])),
        ("best = 2**63 - 1\nfor v in x: best = min(best, v)\nout[0] = best", np.int32([9, 5])),
        ("m = -1\nfor v in x: m = max(m, v)\nout[0] = int(m * np.float32(0.7))", np.uint8([100])),
        ("m = -1\nfor v in x: m = max(m, v)\nout[0] = lw.leading_zeros(m)", np.uint8([100])),
        ("out[0] = max(x[0], 2) ** -n", np.float32([1])),
        ("out[0] = math.atan2(-max(x[0], 0), -n) > 0", np.float32([-1])),
    ],
)
@pytest.mark.filterwarnings("ignore:.*starts as a Python")
def test_each_path_computes_in_its_own_type(lines, x):
    check_kernel(*joined(lines, x, 5))


def test_a_constant_that_python_would_refuse_fails_only_on_that_path():
    function, _, *arguments = joined("out[0] = (x[0] if n else 0.5) * 1000", np.uint8([9]))
    check_kernel(function, 1, *arguments, 0)
    with pytest.raises(OverflowError, match="1000 out of bounds for uint8"):
        lw.kernel(function).over(1)(*arguments, 1)


@pytest.mark.parametrize(
    "lines",
    [
        "v = min(max(x[0], 0), 1)\nout[0] = np.sqrt(1 - v**2) * 100 + v * (x[0] > 0.5) - v",
        "a, b = (min(max(x[k], 0), 255) for k in (0, 1))\nout[0] = np.sqrt(a * a + b * b)",
        "out[0] = np.exp(-min(x[1], 1000)) + np.rint(max(x[0], 273) ** 4 * n)",
        "t = 0\nfor v in x: t += max(v, 0)\nout[0] = np.log(t + len(x))",
        "t = 0\nfor k in range(n % 3): t += max(x[k], 0)\nout[0] = np.exp(t / 2**12)",
    ],
)
def test_a_clamp_by_ints_stays_float32(lines):
    function, shape, _, *arguments = joined(lines, np.float32([-1, 3000]), 100_001)
    arguments = np.zeros(1, np.float32), *arguments
    check_kernel(function, shape, *arguments, rtol=1e-6)
    assembly = lw.kernel(function).over(1).compile(*arguments, target="sm_90").assembly
    assert not re.search(r"(add|mul|fma|sqrt)\S*\.f64", assembly)
