"""A second `Rules` changes the language. Each test runs one function under both."""

import pickle

import numpy as np
import pytest

import lanewise as lw
from lanewise.compiler.frontend.core.dtypes import FLOAT, strong
from lanewise.compiler.frontend.core.rules import Rules
from lanewise.compiler.signature import Options

SCALE = 2
TABLE = np.array([10, 20])


class SingleLiterals(Rules):
    def scalar_type(self, weak):
        return strong(np.float32) if weak == FLOAT else weak


class Widening(Rules):
    """Python's numbers count as 64-bit types, and integers compute in 64 bits."""

    def promote(self, a, b):
        return super().promote(strong(a.dtype), strong(b.dtype))

    def operand_type(self, name, a, b):
        a, b = (strong(np.int64) if t.dtype.kind in "biu" else t for t in (a, b))
        return super().operand_type(name, a, b)

    def ufunc_types(self, ufunc, *types):
        return super().ufunc_types(ufunc, *[strong(t.dtype) for t in types])


def kernel(function, rules, **options):
    return lw.Kernel(function, Options(function.__name__, rules=rules, **options))


def run(kernel, *arguments, size=1):
    out = np.zeros(size)
    kernel.over(1)(out, *arguments)
    return out.tolist()


def doubles(out, x):
    out[0], out[1], out[2] = 0.1, x, np.pi


def test_the_rules_type_literals_arguments_and_globals():
    expected = [0.1, 0.7, np.pi]
    assert run(kernel(doubles, None), 0.7, size=3) == expected
    assert run(kernel(doubles, SingleLiterals()), 0.7, size=3) == np.float32(expected).tolist()


def mixed(out, small, single):
    out[0] = (small[0] + small[1]) / 2
    out[1] = (small[0] << 8) | small[1]
    out[2] = single[0] * 0.1
    out[3] = np.multiply(single[0], 0.1)
    out[4] = single[0] if small[0] < 0 else 0.1
    out[5] = np.where(small[0] < 0, single[0], 0.1)
    out[6] = np.float32(0.1) * single[0] == 0.1


def test_the_rules_promote_in_operators_ufuncs_comparisons_and_joins():
    arguments = np.uint8([200, 100]), np.float32([1])
    single = float(np.float32(0.1))
    assert run(kernel(mixed, None), *arguments, size=7) == [22, 100, *[single] * 4, 1]
    assert run(kernel(mixed, Widening()), *arguments, size=7) == [150, 51300, *[0.1] * 4, 0]


def test_our_own_helpers_keep_numpy_s_types_under_other_rules(capsys):
    def draw(out, seed):
        out[0], out[1] = lw.random.uniform(seed, 3), np.gcd(np.int8(seed), np.int8(21))
        print(seed, np.uint8(seed))

    expected = [lw.random.uniform(14, 3), 7]
    assert run(kernel(draw, Widening()), 14, size=2) == expected
    lw.synchronize()
    assert capsys.readouterr().out == "14 14\n"


def overflows(out, n):
    out[0] = n * 2**62 + 5


def divides(out, n):
    out[0] = 1 / (n - 4)


def unbound(out, n):
    if n < 0:
        value = n
    out[0] = value


@pytest.mark.parametrize(
    ("function", "exception", "result"),
    [
        (overflows, OverflowError, 5),
        (divides, ZeroDivisionError, np.inf),
        (unbound, UnboundLocalError, 0),
    ],
)
def test_the_rules_say_which_checks_are_made(function, exception, result):
    assert run(kernel(function, Rules(unchecked=(exception,))), 4) == [result]
    with pytest.raises(exception):
        run(kernel(function, Rules(unchecked=(IndexError,))), 4)


def indexes(out, k):
    out[k] = 1


def test_the_other_checks_stay():
    with pytest.raises(IndexError):
        run(kernel(indexes, Rules(unchecked=(ArithmeticError,))), 1)


@pytest.mark.parametrize(
    ("rules", "wraparound"), [(Rules(wraparound=False), True), (Rules(), False)]
)
def test_the_rules_and_the_options_can_each_turn_wraparound_off(rules, wraparound):
    assert run(kernel(indexes, Rules()), -1, size=2) == [0, 1]
    with pytest.raises(IndexError, match="wraparound is off"):
        run(kernel(indexes, rules, wraparound=wraparound), -1, size=2)


def test_the_rules_may_freeze_globals_and_closures(monkeypatch):
    monkeypatch.setitem(globals(), "TABLE", TABLE.copy())
    offset = 1

    def reads(out):
        out[0], out[1], out[2] = SCALE, TABLE[1], offset

    guarded, frozen = kernel(reads, None), kernel(reads, Rules(guards_globals=False))
    assert run(guarded, size=3) == run(frozen, size=3) == [2, 20, 1]
    monkeypatch.setitem(globals(), "SCALE", 3)
    TABLE[1], offset = 30, 4
    assert run(guarded, size=3) == [3, 30, 4]
    assert run(frozen, size=3) == [2, 20, 1]


def test_a_pickled_kernel_keeps_its_rules():
    copy = pickle.loads(pickle.dumps(kernel(overflows, Rules(unchecked=(OverflowError,)))))
    assert run(copy, 4) == [5]
    assert b"\x05rules" not in pickle.dumps(lw.kernel(overflows))  # the key, after its length
