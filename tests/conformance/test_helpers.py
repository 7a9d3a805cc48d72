"""Plain functions that kernels call."""

import functools
import operator
import traceback
from dataclasses import dataclass

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_function, check_kernel
from conformance.sources import define

pytestmark = pytest.mark.usefixtures("device")

A, B = np.random.default_rng(2).integers(-9, 10, (2, 101))


def affine(x, /, scale=2, *, offset=0.5):
    """A docstring is no statement."""
    return x * scale + offset


def test_defaults_and_keywords():
    def calls(a, b):
        return affine(a), affine(a, b), affine(a, offset=b), affine(b, offset=1, scale=a)

    check_function(calls, A, B)


def test_starred_arguments():
    def weighted(first, *rest):
        for weight, value in enumerate(rest, 2):
            first += weight * value
        return first

    def calls(a, b):
        pair = a, b
        return weighted(a), weighted(*pair), weighted(1, *pair, *pair), affine(*pair)

    check_function(calls, A, B)


def test_one_helper_serves_several_types():
    def halve(x):
        return x // 2 if isinstance(x, np.integer) else x / 2

    def calls(a):
        return halve(a), halve(np.float32(a)), halve(np.uint8(a & 15)), halve(float(a))

    check_function(calls, A)


def test_tuple_results_from_several_returns():
    def order(a, b):
        if a < b:
            return (a, b), True
        if a == b:
            return (0, 0.5), False
        return (b, a), False

    def calls(a, b):
        (low, high), kept = order(a, b)
        return low, high, kept

    check_function(calls, A, B)


def test_a_return_in_a_helper_s_loop_leaves_only_the_helper():
    def first_multiple(start, of):
        for k in range(start, start + 4):
            if k % of == 0:
                return k
        return -1

    def calls(a, b):
        total = 0
        for of in range(2, b):
            total += first_multiple(a, of)
        return total

    check_function(calls, A, B)


def test_a_helper_writes_arrays_but_not_its_caller_s_variables():
    def push(row, count, value):
        if value < 0:
            return
        row[count] = value
        count += 1

    def fill(a, out):
        i = lw.index()
        count = 0
        push(out[i], count, a[i])
        push(out[i], count + 1, -a[i])
        out[i, 2] = count

    check_kernel(fill, len(A), A, np.full((len(A), 3), -1))


def test_nested_functions_and_lambdas_see_the_present_value_of_a_variable():
    def outer(a, b):
        def shifted(x, by=a):
            return x + by + b

        def twice(function, x):
            return function(function(x))

        first = shifted(1)
        a, b = a + 100, b + 10
        return first, shifted(1), twice(lambda x: x * b, 2), twice(shifted, 0), (lambda: a)()

    check_function(outer, A, B)


def test_factories():
    def power(n):
        return lambda x: x**n

    def compose(f, g):
        def composed(x):
            return f(g(x))

        return composed

    square, cube = power(2), power(3)
    both = compose(square, cube)
    add_one, add_two = (lambda x: x + 1), (lambda x: x + 2)

    def calls(a):
        return square(a), cube(a), both(a), compose(add_one, power(2))(a), add_two(a)

    check_function(calls, A)


def test_partials_decorated_functions_and_the_operator_module():
    def doubled(function):
        @functools.wraps(function)
        def wrapper(x):
            return 2 * function(x)

        return wrapper

    @doubled
    def successor(x):
        return x + 1

    tripled = functools.partial(affine, scale=3)

    def calls(a, b):
        return successor(a), tripled(a), operator.mul(a, b), operator.lt(a, b), operator.neg(a)

    check_function(calls, A, B)


def test_functions_as_arguments():
    def apply(function, x, out):
        i = lw.index()
        out[i] = function(x[i])

    kernel = lw.kernel(apply)
    for function in (affine, abs, np.square, lambda x: x - 1, np.float32):
        out = np.zeros(len(A))
        kernel.over(len(A))(function, A, out)
        np.testing.assert_array_equal(out, function(A))


def test_a_helper_may_ask_where_it_is():
    def mine(array):
        return array[lw.index()]

    def copy(x, out):
        out[lw.index()] = mine(x)

    check_kernel(copy, len(A), A, np.zeros_like(A))


LEVEL = """
def level{k}(x, a):
    if a & 2:
        return level{below}(x, (a * 5 + {k}) % 1009)
    return level{below}(x, a // 2 + int(x[{k}]))
"""


def test_helpers_with_too_many_paths_of_calls_to_inline():
    levels = "".join(LEVEL.format(k=k + 1, below=k) for k in range(24))
    top = define("def level0(x, a):\n    return a, 1000 // (a % 7)\n" + levels).level24

    def descend(x, starts, out):
        i = lw.index()
        out[i] = top(x, int(starts[i]))

    def fails(start):
        try:
            top(x, start)
        except ZeroDivisionError as error:
            return path_of(error)

    def path_of(error):
        frames = traceback.extract_tb(error.__traceback__)
        return [(frame.name, frame.lineno) for frame in frames if frame.name.startswith("level")]

    x, out = np.arange(25) * 13, np.zeros((70, 2), np.int64)
    starts = np.array([start for start in range(200) if not fails(start)][:70])
    check_kernel(descend, 70, x, starts, out)

    starts[33] = next(filter(fails, range(99)))
    with pytest.raises(ZeroDivisionError, match="work-item 33") as caught:
        lw.kernel(descend).over(70)(x, starts, out)
    assert path_of(caught.value) == fails(int(starts[33]))


def test_a_helper_with_many_paths_narrows_a_float64_parameter():
    level = "def f{0}(a):\n    return f{1}(a + 1) if np.float32(a) < 9 else f{1}(a / 2)\n"
    levels = "".join(level.format(k + 1, k) for k in range(12))
    check_function(define("def f0(a):\n    return a\n" + levels).f12, A / 4)


@dataclass(frozen=True)
class Twin:
    first: object
    second: object

    def __add__(self, other):
        return Twin(self.first + other.first, self.second + other.second)


def flattened(value):
    if isinstance(value, Twin):
        yield from flattened(value.first)
        yield from flattened(value.second)
    else:
        yield value


def test_a_helper_may_call_itself_on_other_types():
    def double(x):
        matrix = Twin(Twin(x, x + 1), Twin(Twin(2, -x), 0.5))
        return tuple(flattened(matrix + matrix))

    check_function(double, np.float32([1, -2.5, 7]))


def test_a_helper_may_call_itself_on_other_constants():
    def power(x, n):
        return 1 if n == 0 else power(x * x, n // 2) * (x if n % 2 else 1)

    def chebyshev(n, x):
        return (1, x)[n] if n < 2 else 2 * x * chebyshev(n - 1, x) - chebyshev(n - 2, x)

    def total(items):
        return items[0] + total(items[1:]) if items else 0

    check_function(
        lambda x: (power(x, 5), chebyshev(16, x), total((x, 2, x))), np.int32([1, -1, 0])
    )


@pytest.mark.parametrize(
    ("body", "how"),
    [
        ("return down(n - 1, depth) if n else 0", "same types"),
        ("return down(n // 2, depth + 1) + down(n // 3, depth + 1) if n else 1", "64 levels"),
        ("return down(n, (depth,)) if n else 0", "64 levels"),
        ("return (yield from down(n - 1, depth))", "same types"),
    ],
)
def test_recursion_that_constants_do_not_end_is_refused(body, how):
    made = define(f"def down(n, depth):\n    {body}\ndef run(x):\n    x[0] = sum(down(x[0], 0))")
    with pytest.raises(lw.CompileError, match=f"down calls down, .*{how}"):
        lw.kernel(made.run).over(1)(np.arange(2))
