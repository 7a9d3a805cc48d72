"""What a kernel accepts beside arrays, and the same kinds of value as locals."""

import enum
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_function, check_kernel, record, recorded
from conformance.sources import define
from conformance.values import TYPES, edges

pytestmark = pytest.mark.usefixtures("device")

X, Y = np.random.default_rng(3).integers(-9, 10, (2, 70)).astype(np.float32)


def test_scalars_arrive_with_their_type_and_value():
    @lw.kernel
    def keep(scalars, results):
        for slot, value in enumerate(scalars):
            record(results, slot, lw.index(), value)

    for place in (1, -1, -4):
        scalars = tuple(edges(kind)[place % len(edges(kind))] for kind in TYPES)
        results = tuple(np.zeros((len(TYPES), 1), dtype) for dtype in ("i1", "i8", "f8", "f8"))
        keep.over(1)(scalars, results)
        assert [repr(recorded(results, slot, 0)) for slot in range(len(TYPES))] == [
            repr(value) for value in scalars
        ]


def test_one_kernel_serves_each_set_of_types():
    @lw.kernel
    def add(a, x, out):
        i = lw.index()
        out[i] = a + x[i]

    x = np.int8([100, 120])
    for a in (20, 20.5, np.int16(20), True, np.float32(0.1), 20):
        out = np.zeros(2)
        add.over(2)(a, x, out)
        np.testing.assert_array_equal(out, a + x)


def test_defaults_and_keywords_of_a_kernel():
    @lw.kernel
    def ramp(out, start=1, *, step=2):
        out[lw.index()] = start + step * lw.index()

    out = np.zeros((3, 3))
    ramp.over(3)(out[0])
    ramp.over(3)(out[1], step=-1)
    ramp.over(3)(start=5, out=out[2])
    assert out.tolist() == [[1, 3, 5], [1, 0, -1], [5, 7, 9]]


def test_a_long_list_of_arguments():
    names = [f"a{k}" for k in range(120)]
    terms = [f"{a}[i]" if k % 2 else a for k, a in enumerate(names)]
    source = f"def long({', '.join(names)}, out):\n i = lw.index()\n out[i] = {' - '.join(terms)}"
    arguments = [np.arange(40)[::2] * k if k % 2 else k * k for k in range(120)]
    check_kernel(define(source).long, 20, *arguments, np.zeros(20, np.int64))


class Point(NamedTuple):
    x: float
    y: float = 1.0

    @property
    def length_squared(self):
        return self.x * self.x + self.y * self.y

    def scaled(self, factor):
        return Point(self.x * factor, y=self.y * factor)


@dataclass(frozen=True)
class Dual:
    value: float
    slope: float = 0.0

    def __add__(self, other):
        return Dual(self.value + other.value, self.slope + other.slope)

    def __mul__(self, other):
        return Dual(self.value * other.value, self.value * other.slope + self.slope * other.value)

    def __rmul__(self, factor):
        return Dual(factor * self.value, factor * self.slope)

    def __neg__(self):
        return Dual(-self.value, -self.slope)

    def __lt__(self, other):
        return self.value < other.value

    @staticmethod
    def variable(value):
        return Dual(value, 1.0)

    @classmethod
    def constant(cls, value):
        return cls(value)


@dataclass
class Grid:
    cells: np.ndarray
    origin: Point
    spacing: tuple[float, float] = (1.0, 2.0)
    mask: np.ndarray | None = field(default=None)

    def __getitem__(self, i):
        return self.cells[i] * self.spacing[1]


def test_named_tuples_as_locals():
    def use(x, y):
        p = Point(x)
        for _ in range(int(y) % 3):
            p = p.scaled(2)
        if x > y:
            p = p._replace(y=y)
        a, b = p
        return a, b, p.length_squared, p[0], len(p), p == Point(x, 1)

    check_function(use, X, Y)


def test_dataclasses_with_operators():
    def differentiate(x, y):
        t = Dual.variable(x)
        f = Dual.constant(y)
        for _ in range(int(y) % 4):
            f = f * t + 2 * t
        f += t
        if f < t:
            f = replace(-f, slope=f.slope + 1)
        return f.value, f.slope, f == t

    check_function(differentiate, X, Y)


@dataclass
class Tally:
    count: int = 0
    total: float = 0.0


def test_fields_of_a_function_s_own_dataclass_may_be_assigned():
    def tally(x, y):
        result = Tally()
        for k in range(int(x)):
            if k > y:
                result.count += 1
                result.total = result.total + y
        return result.count, result.total

    check_function(tally, X, Y)


def test_nested_arguments_that_hold_arrays():
    def sample(grid, pair, dual):
        i = lw.index()
        (scale, out), shift = pair
        if grid.mask is None or grid.mask[i]:
            out[i] = grid[i] * scale + grid.origin.length_squared + shift + dual.slope
            grid.cells[i] = grid.origin.x

    for mask in (None, Y > 0):
        grid = Grid(X.copy(), Point(np.float32(2), 3.0), mask=mask)
        check_kernel(sample, len(X), grid, ((2, np.zeros_like(X)), 0.5), Dual(1.0, 4.0))


def test_none_removes_the_branch_that_needs_a_value():
    def weighted(x, weights, bias, out):
        i = lw.index()
        value = x[i] if weights is None else x[i] * weights[i]
        if bias is not None and bias > 0:
            value += bias
        out[i] = value

    for weights, bias in ((None, None), (Y, None), (None, 2.0)):
        check_kernel(weighted, len(X), X, weights, bias, np.zeros_like(X))


class Edge(enum.Enum):
    CLAMP = enum.auto()
    WRAP = enum.auto()


def test_an_enum_as_an_argument():
    @lw.kernel
    def shift(x, edge, out):
        i = lw.index()
        out[i] = x[min(i + 1, len(x) - 1) if edge is Edge.CLAMP else (i + 1) % len(x)]

    for edge, expected in ((Edge.CLAMP, [1, 2, 2]), (Edge.WRAP, [1, 2, 0])):
        out = np.zeros(3)
        shift.over(3)(np.arange(3), edge, out)
        assert out.tolist() == expected


def test_a_const_sizes_an_array_and_picks_a_branch():
    @lw.kernel
    def window(x, width: lw.Const[int], mode: lw.Const[str], out):
        i = lw.index()
        values = lw.private(width, x.dtype)
        for k in range(width):
            values[k] = x[i + k]
        out[i] = max(values) if mode == "max" else sum(values)

    for width, mode in ((2, "max"), (5, "max"), (5, "sum"), (2, "max")):
        windows = np.lib.stride_tricks.sliding_window_view(X, width)
        out = np.zeros(len(windows))
        window.over(len(out))(X, width, mode, out)
        np.testing.assert_array_equal(out, getattr(windows, mode)(axis=1))


def test_a_dtype_as_an_argument():
    @lw.kernel
    def narrowed(x, dtype, out):
        i = lw.index()
        out[i] = x[i].astype(dtype)

    x = np.arange(5) * 1001
    for dtype in (np.int8, np.dtype(np.uint8), np.float16):
        out = np.zeros(5)
        narrowed.over(5)(x, dtype, out)
        np.testing.assert_array_equal(out, x.astype(dtype))


def test_an_adapted_type():
    class Polynomial:
        def __init__(self, *coefficients):
            self.coefficients = np.array(coefficients)

    @lw.adapt.register(Polynomial)
    def _(polynomial):
        return polynomial.coefficients

    @lw.kernel
    def evaluate(polynomials, x, out):
        i = lw.index()
        for polynomial in polynomials:
            value = 0.0
            for coefficient in polynomial:
                value = value * x[i] + coefficient
            out[i] += value

    out = np.zeros(len(X))
    evaluate.over(len(X))((Polynomial(2.0, 0, 1), Polynomial(1.0, 5)), X, out)
    np.testing.assert_array_equal(out, 2 * X * X + 1 + X + 5)
