"""Python's ints give Python's answer or raise `OverflowError`, and never wrap."""

import itertools
import math
import sys

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_expressions, check_kernel
from conformance.sources import define
from conformance.values import edges, has_float64

pytestmark = pytest.mark.usefixtures("device")

M32, M64 = 2**32 - 1, 2**64 - 1
KEYS = np.arange(1, 41)
SEEDS = np.int64([0, 1, -5, 2**62 + 3, -(2**63), 2**63 - 1, 123456789])

HASH = """
def digest(keys, mask, out):
    s = 0
    for k in keys:
        s = s * 31 + int(k)
    out[lw.index()] = {}
"""


def digest(result):
    return define(HASH.format(result)).digest


@pytest.mark.parametrize(
    "result",
    ["s % 1000003", "s >> 40 & 0xFFFFFFFF", "s > 0", "s < 2**70", "abs(s) & 7", "float(s) > 0"],
)
def test_an_int_whose_high_bits_are_used_overflows(result):
    with pytest.raises(OverflowError, match=r"\* 31 is too large.* mask the result"):
        lw.kernel(digest(result)).over(1)(KEYS, 0, np.zeros(1, np.uint64))


@pytest.mark.parametrize("checks", [True, False])
@pytest.mark.parametrize(
    "result",
    [
        *("s & 0xFFFFFFFF", "s & 0xFFFFFFFFFFFFFFFF", "0xFFFF0000FFFF0000 & s", "s % 2**64"),
        *("s % 2**32", "s >> 32 & 0xFFFFFFFF", "s // 256 % 256", "(s & 2**64 - 1) % 1000003"),
        *("(~s ^ s << 7) & 2**64 - 1", "-s & 2**64 - 1", "s & mask", "s & len(keys) - 9"),
        *("(s ** 3 + 2**70) & 2**64 - 1", "(s & 2**64 - 1) >> 11"),
    ],
)
def test_an_int_whose_low_bits_alone_are_used_gives_python_s_answer(result, checks):
    out, expected = np.zeros((2, 1), np.uint64)
    lw.kernel(digest(result), checks=checks).over(1)(KEYS, 2**40 - 1, out)
    s = sum(int(k) * 31**n for n, k in enumerate(KEYS[::-1]))
    expected[0] = eval(result, {"s": s, "mask": 2**40 - 1, "keys": KEYS})
    assert out == expected


def test_a_negative_mask_hides_no_overflow_and_causes_none():
    kernel, out = lw.kernel(digest("s & mask")).over(1), np.zeros(1, np.int64)
    kernel(KEYS[:3], -8, out)
    assert out[0] == (31 * 31 + 2 * 31 + 3) & -8
    with pytest.raises(OverflowError):
        kernel(KEYS, -8, out)


def splitmix(seed):
    z = (seed + 0x9E3779B97F4A7C15) & M64
    z = ((z ^ z >> 30) * 0xBF58476D1CE4E5B9) & M64
    z = ((z ^ z >> 27) * 0x94D049BB133111EB) & M64
    return z ^ z >> 31


def fnv(seed):
    h = 0xCBF29CE484222325
    for k in range(8):
        h = ((h ^ (seed >> 8 * k & 255)) * 0x100000001B3) % 2**64
    return h


def xorshift(state):
    for _ in range(5):
        state ^= state << 13 & M64
        state = (state & M64) ^ (state & M64) >> 7
        state = (state << 17 | state >> 47) & M64
    return state


def philox(seed):
    a, b = seed & M32, seed >> 32 & M32
    for _ in range(10):
        product = a * 0xD2511F53
        a, b = product >> 32 ^ b, product & M32
    return a << 32 | b


def bit_board(seed):
    board = 0
    for k in range(3):
        board |= 1 << (seed - k) % 64 if abs(seed >> 1) < 99 else 2 ** (63 - k)
    return board & ~(1 << 62)


def signed(seed):
    h = splitmix(seed)
    return abs((h - 2**64 if h >= 2**63 else h) // 3) + h // 2 % 1000


def mixed_many_times(seed):
    """Large enough to become a function of its own."""

    def mix(s):
        for k in (3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41):
            s = s * 6364136223846793005 + k ^ k << 40
        return s

    return mix(mix(mix(mix(mix(mix(mix(mix(mix(mix(seed)))))))))) & M64


@pytest.mark.parametrize(
    "function", [splitmix, fnv, xorshift, philox, bit_board, signed, mixed_many_times]
)
def test_hashes_as_people_write_them(function):
    def each(seeds, out):
        out[lw.index()] = function(int(seeds[lw.index()]))

    check_kernel(each, len(SEEDS), SEEDS, np.zeros(len(SEEDS), np.uint64))


def either(signed, unsigned, pick):
    return int(unsigned) if pick else int(signed)


@pytest.mark.parametrize("symbol", ["+", "-", "*", "//", "%", "&", "|", "^", "<", "<=", "==", "/"])
def test_every_int64_and_uint64_is_an_operand_and_a_result(symbol):
    """Each is exact or else raises, and it raises only if the result is no int64 or uint64."""
    if symbol == "/" and not has_float64():
        pytest.skip("the device has no float64")
    source = f"""
    def apply(signed, unsigned, picks, low, is_negative, reals):
        i = lw.index()
        a, b = [either(signed[i, k], unsigned[i, k], picks[i, k]) for k in range(2)]
        result = a {symbol} b
        if isinstance(result, float):
            reals[i] = result
        else:
            low[i], is_negative[i] = result & 2**64 - 1, result < 0
    """
    values = sorted({*edges(int), *map(int, edges(np.uint64)), 2**63, 2**32, 3**40})
    rows = list(itertools.product(values, repeat=2))
    parts = np.array([[n % 2**64 for n in row] for row in rows], np.uint64)
    low, is_negative = np.zeros(len(rows), np.uint64), np.full(len(rows), -1, np.int8)
    reals = np.full(len(rows), np.nan, float if symbol == "/" else np.float32)
    launch = lw.kernel(define(source, either=either).apply).over(len(rows))
    try:
        launch(parts.view(np.int64), parts, np.array(rows, object) >= 0, low, is_negative, reals)
    except (OverflowError, ZeroDivisionError):
        assert symbol in ("+", "-", "*", "//", "%", "^", "/")
    for i, (a, b) in enumerate(rows):
        expected = eval(f"a {symbol} b") if b or symbol not in ("//", "%", "/") else 2**99
        if isinstance(expected, float):
            assert repr(float(reals[i])) == repr(expected), (a, b)
        elif -(2**63) <= expected < 2**64:
            assert int(low[i]) - int(is_negative[i]) * 2**64 == expected, (a, b)
        else:
            assert is_negative[i] == -1, (a, b)


@pytest.mark.parametrize("text", ["a + b", "a - b", "a * b", "a << b % 70", "a // (b | 1)", "-a"])
def test_an_int64_overflows_exactly_at_its_ends(text):
    values = [*edges(int), 2**32, -(2**31), 3037000499, 3037000500, -3037000500, 2**62, -(2**62)]
    rows = list(itertools.product(values, repeat=2))
    operands = {"a": [a for a, _ in rows], "b": [b for _, b in rows]}
    kernel = define(f"""
    def apply(x, y, out):
        a, b = int(x[lw.index()]), int(y[lw.index()])
        out[lw.index()] = {text}, 1
    """).apply
    out = np.zeros((len(rows), 2), np.int64)
    with pytest.raises(OverflowError):
        lw.kernel(kernel).over(len(rows))(*map(np.int64, operands.values()), out)
    results = [eval(text, {"a": a, "b": b}) for a, b in rows]
    assert out.tolist() == [[n, 1] if -(2**63) <= n < 2**63 else [0, 0] for n in results]


def test_a_uint64_as_a_python_int_keeps_its_value_in_every_function():
    expressions = [
        *("int(a)", "a.item()", "float(int(a))", "int(a).bit_length()", "int(a).bit_count()"),
        *("math.gcd(a, 12)", "math.isqrt(int(a))", "pow(3, int(a), int(a) | 1)", "round(int(a))"),
        *("max(int(a), -3)", "min(int(a), 7)", "int(a) in range(-5, 5)", "int(a) > 1e19"),
        *("int(a) == 2.0**63", "np.uint64(int(a))", "np.int64(int(a))", "int(a).real"),
        *("(1, 2, 3)[int(a) % 3]", "len(TABLE[int(a):])", "len(range(a))", "bool(int(a))"),
    ]
    names = {"TABLE": np.arange(9)}
    check_expressions(expressions, {"a": [*edges(np.uint64), np.uint64(2**63)]}, names=names)


@pytest.mark.parametrize("index", ["int(x[0])", "x[0]"])
def test_an_index_above_every_int64_does_not_count_from_the_end(index):
    kernel = lw.kernel(define(f"def read(x): x[1] = x[{index}]").read)
    with pytest.raises(IndexError, match=str(M64)):
        kernel.over(1)(np.uint64([M64, 0]))


def test_functions_of_ints_overflow_too():
    expressions = ["math.factorial(a)", "math.comb(3 * a, a)", "math.perm(a, a)", "a ** a"]
    check_expressions([*expressions, "math.prod(range(1, a))"], {"a": [0, 5, 15, 20, 21, 30, 70]})


def test_python_s_ints_round_to_tens_exactly():
    expressions = [f"round(a, {digits})" for digits in (-1, -2, -18, -19, -25, 3)]
    check_expressions(expressions, {"a": [*edges(int), 25, 35, -25, 2**60 + 55]})


def test_a_subgroup_s_sum_of_python_ints_does_not_wrap():
    @lw.kernel
    def add_up(x, out):
        out[lw.local_id()] = lw.subgroup.sum(int(x[lw.local_id()]))

    out = np.zeros(4, np.int64)
    add_up[1, 4](np.int64([2**62, 2**62, -(2**62), 5]), out)
    assert out.tolist() == [2**62 + 5] * 4
    with pytest.raises(OverflowError, match="subgroup's sum"):
        add_up[1, 4](np.int64([2**62, 2**62, 0, 5]), out)


def test_a_range_may_be_longer_than_an_int64_can_count():
    def first(a, out):
        for count, value in enumerate(range(-a[0], sys.maxsize)):
            out[count] = value
            if count == 2:
                break
        for value in reversed(range(-a[0], sys.maxsize)):
            out[3] = value
            break

    check_kernel(first, 1, np.int64([5]), np.zeros(4, np.int64))
    with pytest.raises(OverflowError):
        lw.kernel(lambda a: a.fill(len(range(-a[0], sys.maxsize)))).over(1)(np.int64([5]))
    with pytest.raises(OverflowError):
        lw.kernel(lambda a: a.fill(max(k for k, _ in enumerate(a, sys.maxsize)))).over(1)(KEYS + 0)


def test_a_counter_and_an_index_need_no_overflow_check():
    @lw.kernel
    def count(x, n, out):
        i, j = lw.index()
        steps = 0
        while x[i * n + j] > math.ldexp(1, steps):
            steps += 1
        out[i, j] = steps

    compiled = count.over((4, 4)).compile(
        np.ones(16), 4, np.zeros((4, 4), np.int64), target="sm_90"
    )
    assert "fence.sc.sys" not in compiled.assembly  # which reporting a failure takes


@lw.kernel
def total(x, start, out):
    t = int(start)
    for k in range(len(x)):
        t += int(x[k])
    out[lw.index()] = t


@pytest.mark.parametrize(("dtype", "is_checked"), [(np.int32, False), (np.int64, True)])
def test_a_total_is_checked_only_if_its_terms_can_take_it_far_enough(dtype, is_checked):
    arguments = np.ones(9, dtype), np.int32(0), np.zeros(1, np.int64)
    assembly = total.over(1).compile(*arguments, target="sm_90").assembly
    assert ("fence.sc.sys" in assembly) == is_checked


def test_a_total_of_small_terms_overflows_from_a_large_start():
    out = np.zeros(1, np.int64)
    total.over(1)(np.ones(9, np.int32), 2**63 - 10, out)
    assert out[0] == 2**63 - 1
    with pytest.raises(OverflowError):
        total.over(1)(np.ones(10, np.int32), 2**63 - 10, out)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64])
def test_numpy_s_lcm_wraps_as_it_does_there(dtype):
    @lw.kernel
    def least_multiples(x, out):
        i, j = lw.index()
        out[i, j] = np.lcm(x[i], x[j])

    info = np.iinfo(dtype)
    x = np.array([info.min, info.min + 1, 0, 1, 6, 25, info.max - 1, info.max], dtype)
    out = np.zeros((8, 8), dtype)
    least_multiples.over(out.shape)(x, out)
    assert (out == np.lcm.outer(x, x)).all()


@pytest.mark.parametrize("mask", ["(1 << n) - 1", "2**n - 1"])
def test_a_mask_may_have_64_bits_at_run_time(mask):
    source = f"def low(n, out):\n    out[0] = (n + 1) ** 30 & {mask}"
    launch, out = lw.kernel(define(source).low).over(1), np.zeros(1, np.uint64)
    for bits in (0, 9, 63, 64):
        launch(bits, out)
        assert out[0] == (bits + 1) ** 30 % 2**bits
    with pytest.raises(OverflowError):
        launch(65, out)


@pytest.mark.parametrize("text", ["pow(n, 5, 2**64 + 13)", "pow(n, 5, 2**64)", "(2**64 + 5) ** n"])
def test_a_constant_above_64_bits_is_not_cut_short(text):
    source = f"def power(n, out):\n    out[0] = {text} % 1000"
    with pytest.raises(OverflowError, match=r"184467440737095516\d\d"):
        lw.kernel(define(source).power).over(1)(7, np.zeros(1, np.int64))
