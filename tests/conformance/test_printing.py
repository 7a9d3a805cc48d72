"""A kernel prints what the same function prints in plain Python."""

import contextlib
import dataclasses
import enum
import io
import sys
import traceback
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from ml_dtypes import bfloat16

import lanewise as lw
from time_limits import time_limit  # noqa: F401

pytestmark = pytest.mark.usefixtures("device")


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Point(NamedTuple):
    x: float
    y: int


@dataclasses.dataclass
class Span:
    start: int
    stop: int


@contextlib.contextmanager
def printed():
    with contextlib.redirect_stdout(io.StringIO()) as text:
        yield text


def check(function, *arguments):
    with printed() as expected, mock.patch.object(lw, "index", lambda: 0):
        function(*arguments)
    with printed() as actual:
        lw.kernel(function).over(1)(*arguments)
        lw.synchronize()
    assert actual.getvalue() == expected.getvalue() != ""


def show_each(x):
    for value in x:
        print(value, (value,), f"{value} {value!r} {value=}")


@pytest.mark.parametrize(
    "x",
    [
        np.array([True, False]),
        np.array([-128, 127], np.int8),
        np.array([0, 65535], np.uint16),
        np.array([-(2**31), 7], np.int32),
        np.array([-(2**63), 2**63 - 1], np.int64),
        np.array([2**64 - 1, 2**32], np.uint64),
        np.array([0.1, -65504, np.inf], np.float16),
        np.array([0.1, -3e38], bfloat16),
        np.array([0.1, 1e-45, -0.0, np.nan, 1e16], np.float32),
        np.array([0.1, 5e-324, -np.inf, 1e16], np.float64),
        np.array([0.1 - 2j, 1j], np.complex64),
        np.array([0.1 - 2j, complex(np.nan, -0.0)], np.complex128),
    ],
    ids=lambda x: x.dtype.name,
)
def test_numbers_of_each_type(x):
    check(show_each, x)


def test_many_lines_with_numbers_of_mixed_widths():
    def kernel(x, y, z):
        for k in range(len(x)):
            print(x[k], k, y[k] > 0, y[k], f"{z[k]:x} {y[k]!r}" if k % 3 else f"{k % 2 == 0}", z[k])

    random = np.random.default_rng(0)
    x, y = random.integers(-128, 128, 5000, np.int8), random.standard_normal(5000, np.float32)
    check(kernel, x, y, random.integers(0, 2**64, 5000, np.uint64))


def test_python_s_numbers_tuples_and_objects():
    def kernel(x, n, f, z, flag):
        colour = Colour.RED if x[0] > 1 else Colour.BLUE
        print(n, f, z, flag, n > 3, x[0] > 1, None, np.float32)
        print((n, (f, x[0]), flag), [n, x[1]], (), x.shape, range(n))
        print(colour, (colour,), f"{colour!r}", Point(f, n), Span(n, 2 * n))
        print()

    check(kernel, np.array([0.1, 2], np.float32), -5, 0.25, 1 - 2j, True)


def test_format_specs_sep_and_end():
    def kernel(x, n, width):
        print(f"{x[0]:.3f}|{x[1]:>{width}.{n}e}|{n:#06x}|{n:+,}|{n=:03}|{x[0]!s:^9}|{'é'!a}")
        print("%5.2f and %d" % (x[0], n), "{1}{0:4}".format(n, width), hex(n))  # noqa: UP030, UP031, UP032
        print("{cx} {b:.1f}".format(cx=n, b=x[0]))  # noqa: UP032
        print(f"{x[0]:.2f}".rjust(width), str(n).zfill(4), ("a" if n else "b").upper(), chr(n))
        print(n, x[0], n, sep="", end="")
        print(n, n, sep=None, end=None)
        print(*x.shape, n, sep=f"<{n}>", end=f"{width}\n", flush=True)

    check(kernel, np.array([0.1, 1234.5], np.float32), 3, 12)


def sign_of(n):
    if n < 0:
        return f"minus {-n}"
    return "" if n == 0 else "plus %d" % n  # noqa: UP031


def test_strings_are_picked_at_run_time():
    def kernel(x):
        last = "start"
        for k, n in enumerate(x):
            colour = Colour.RED if n > 1 else Colour.BLUE
            print("yes" if n else "no", ("a", "b", "a")[k % 3], end="\n" if k % 2 else ", ")
            print(f"{colour.name:>6} {'item' if n == 1 else 'items'!r}", sign_of(n), (last, n))
            print(f"{range(0, 9, n)} {x[0] / 8}" if n else f"{sign_of(k) + last}!")
            print(last == "odd", last > "even", last in ("odd", ""), last in "an odd", last or "-")
            if n % 2:
                last = "odd"
            elif k:
                last = "even" if n else ""

    check(kernel, np.array([2, -3, 0, 1, 4, 0], np.int16))


def test_each_work_item_picks_its_own_string_also_for_an_exception(capsys):
    @lw.kernel
    def kernel():
        print(sign_of(lw.index() - 20))
        assert lw.index() != 7, sign_of(lw.index() - 20)

    with pytest.raises(AssertionError, match="minus 13 "):
        kernel.over(50)()
        lw.synchronize()
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(map(sign_of, range(-20, 30)))


def growing(x):
    text = ""
    for value in x:
        text += f"{value}"
    print(text)


def test_text_stays_text():
    def kernel(n):
        print("100% {} {0} %s %n \\ \"'\0é\ud800", n, f"{{{n}}}\0%d", sep="{%\0}", end="}{\n")

    check(kernel, 4)


def test_small_arrays_and_records():
    def kernel(records):
        own = lw.private((2, 2), np.float32)
        own[:] = records[0]["mass"]
        print(own, (own[0],), records[1])
        print(f"{own} {own[1]!r} {records[0]}", str(own[0]), "%s" % (own,))  # noqa: UP031

    check(kernel, np.array([(0.1, 2), (2.5, -3)], [("mass", "f4"), ("id", "i2")]))


@lw.kernel
def count(times):
    for k in range(times):
        if (lw.index() + k) % 3:
            print(lw.index(), k)
        else:
            print(f"{lw.index()} {k:d}")


@pytest.mark.parametrize(("items", "times"), [(1, 100_000), (1000, 100), (100_000, 1)])
def test_all_lines_arrive_by_the_next_wait_in_order_for_each_work_item(items, times):
    with printed() as text:
        count.over(items)(times)
        lw.synchronize()
    lines = np.array(text.getvalue().split(), int).reshape(-1, 2)
    by_item = lines[np.argsort(lines[:, 0], kind="stable")]
    np.testing.assert_array_equal(by_item, np.argwhere(np.ones((items, times))))


def test_lines_go_to_the_stdout_of_the_moment_or_to_their_file(capsys):
    @lw.kernel
    def kernel(n):
        for k in range(n):
            print("out", k)
            print("err", k, file=sys.stderr)

    with printed() as first:
        kernel.over(1)(2)
        lw.synchronize()
    kernel.over(1)(1)
    lw.synchronize()
    assert first.getvalue() == "out 0\nout 1\n"
    assert capsys.readouterr() == ("out 0\n", "err 0\nerr 1\nerr 0\n")


def test_lines_arrive_around_barriers_and_before_a_failure(capsys):
    @lw.kernel
    def kernel():
        print("before")
        assert lw.local_id() != 5
        lw.barrier()
        print("after")

    with pytest.raises(AssertionError, match="work-item 5 "):
        kernel[1, 40]()
        lw.synchronize()
    assert capsys.readouterr().out == "before\n" * 40 + "after\n" * 39


def test_a_line_that_can_t_be_made_raises_at_the_next_wait_and_the_others_arrive(capsys):
    @lw.kernel
    def kernel(codes):
        for code in codes:
            print(f"{code:c}")

    with pytest.raises(OverflowError) as caught:
        kernel.over(1)(np.array([65, -1, 66]))
    assert traceback.extract_tb(caught.value.__traceback__)[-1].line == 'print(f"{code:c}")'
    kernel.over(1)(np.array([67]))
    assert capsys.readouterr().out == "A\nB\nC\n"


def test_a_file_that_fails_raises_at_the_next_wait():
    with printed() as text, pytest.raises(ValueError, match="closed file"):
        text.close()
        count.over(3)(2)
        lw.synchronize()


@pytest.mark.parametrize(
    ("kernel", "problem"),
    [
        (lambda x: print(x[: int(x[0])]), "small constant"),
        (lambda x: print(1, sep=x[0]), "sep must be None or a string"),
        (growing, "can't leave"),
        (lambda x: print("-" * int(x[0]) or "none"), "only the host knows"),
        (lambda x: print(1, file=3), "has no write"),
        (lambda x: print(1, ending=""), "ending"),
        (lambda x: print(*(x[0],) * 161), "limit is 160"),
    ],
)
def test_what_can_t_be_printed_is_refused(kernel, problem):
    with pytest.raises(lw.CompileError, match=problem):
        lw.kernel(kernel).over(1)(np.zeros(3, np.float32))
