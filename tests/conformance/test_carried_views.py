"""Views of arguments that a loop replaces with new arrays, and that are then assigned back."""

import textwrap

import numpy as np
import pytest

import lanewise as lw
from conformance.sources import define

COUNT = 3
STEPS = "for _ in range(i):\n    x, v = x + 1, v * 2\n"


def function_of(body):
    return define("def case(i, s, t):\n" + textwrap.indent(body, "    ") + "\n").case


def launch(body, *arrays):
    source = "def case(s, t):\n    i = lw.index()\n" + textwrap.indent(body, "    ") + "\n"
    lw.kernel(define(source, lw=lw).case).over(COUNT)(*arrays)
    lw.synchronize()


def numbers(*shape):
    return np.arange(COUNT * np.prod(shape), dtype=np.float32).reshape(COUNT, *shape) % 7


def check(body, data, views=lambda data: (data, numbers(1))):
    expected, function = data.copy(), function_of(body)
    for i in range(COUNT):
        function(i, *views(expected))
    launch(body, *views(data))
    np.testing.assert_array_equal(data, expected)


def states(size):
    return numbers(size + size * size).view([("x", "f4", size), ("P", "f4", (size, size))])[:, 0]


@pytest.mark.parametrize("size", [4, 5, 9])
def test_fields_as_two_arguments(size):
    body = f"x, v = s[i], t[i]\n{STEPS}t[i], s[i] = v, x\ns[i] += v[0]"
    check(body, states(size), lambda data: (data["x"], data["P"]))


@pytest.mark.parametrize("size", [2, 5])
def test_fields_of_a_record(size):
    check(f"r = s[i]\nx, v = r['x'], r['P']\n{STEPS}r['x'] = x\nr['P'] = v", states(size))


@pytest.mark.parametrize(
    ("x", "v", "width"),
    [(":3", "3:", 6), ("::2", "1::2", 6), ("20:", ":20", 40), ("1:4", "4:7", 8)],
)
def test_parts_of_a_row(x, v, width):
    body = f"x, v = s[i, {x}], s[i, {v}]\n{STEPS}s[i, {x}] = x\ns[i, {v}] = v"
    check(body, numbers(width))


@pytest.mark.parametrize("write", ["s[i, 6] = 9; s[i, :3] = x", "s[i, 6] += 1; s[i, :3] = x + v"])
def test_a_write_beside_the_views(write):
    check(f"x, v = s[i, :3], s[i][3:-1]\n{STEPS}{write}", numbers(7))


def test_a_long_array_is_read_before_it_is_written():
    check(f"x, v = s[i], t[i]\n{STEPS}s[i] = x.T", numbers(5, 5))


@pytest.mark.parametrize(
    ("views", "write", "width"),
    [
        ("s[i, :3], s[i, 2:]", "s[i, :3] = x", 6),
        ("s[i, :21], s[i, 20:]", "s[i, :21] = x", 40),
        ("s[i, :3], s[i, 3:]", "s[i, 5] = 1", 6),
        ("s[i, :3], s[i, 3:]", "s[i, i + 1] = 1", 6),
        ("s[i, :3], s[i, 3:]", "s[i, 3:] = x", 6),
        ("s[i, :3], s[i, 3:]", "s[i].view(np.uint8)[12] = 1", 6),
        ("s[i, :3], s[0, 3:]", "s[i, 3:] = x", 6),
        ("t[i], s[i]", "s[i] = v[::-1]", 20),
    ],
)
def test_a_write_that_may_show_is_refused_by_name_and_line(views, write, width):
    with pytest.raises(lw.CompileError, match=r"reads `v`.* line 6 may have written"):
        launch(f"x, v = {views}\n{STEPS}{write}\nt[i] = v[0]", numbers(width), numbers(1))


@pytest.mark.parametrize(("s", "t"), [(np.s_[:, :3], np.s_[:, 2:5]), (np.s_[:, 2:5], np.s_[:, :3])])
def test_arguments_whose_rows_overlap_raise(s, t):
    data = numbers(6)
    with pytest.raises(NotImplementedError, match="two arguments overlap"):
        launch(f"x, v = s[i], t[i]\n{STEPS}s[i] = x\nt[i] = v", data[s], data[t])
