"""A work-item that fails stops, and its exception arrives on the host."""

import traceback

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import failure_count
from conformance.sources import define

pytestmark = pytest.mark.usefixtures("device")


def user_frames(error):
    frames = traceback.extract_tb(error.__traceback__)
    return [(frame.name, frame.line) for frame in frames if frame.filename == __file__][1:]


def element(x, k):
    return x[1, k]


@lw.kernel
def gather(x, indices, out):
    i = lw.index()
    out[i] = element(x, indices[i])


@pytest.mark.parametrize("bad", [23, -24, 2**32, 2**62, -(2**63)])
def test_a_bad_index_shows_the_index_the_shape_the_work_item_and_the_lines(bad):
    x, indices, out = np.ones((2, 23)), np.zeros(50, np.int64), np.zeros(50)
    indices[41] = bad
    with pytest.raises(IndexError) as caught:
        gather.over(50)(x, indices, out)
    for fact in (str(bad), "(2, 23)", "work-item 41 of gather"):
        assert fact in str(caught.value)
    assert user_frames(caught.value) == [
        ("gather", "out[i] = element(x, indices[i])"),
        ("element", "return x[1, k]"),
    ]

    gather.over(41)(x, indices, out)
    np.testing.assert_array_equal(out[:41], 1)


STATEMENTS = [
    # In each, `k` is 1 where all is well, and 0 in the work-item that fails.
    (IndexError, "x[5 - k] = 0"),
    (IndexError, "x[k - 6] += 0"),
    (IndexError, "x[np.uint64(k) - 1]"),
    (IndexError, "grid[0, 3 - k]"),
    (IndexError, "grid[2 - k][0]"),
    (IndexError, "grid[2 - k, :]"),
    (IndexError, "x[1:3][2 - k]"),
    (IndexError, "x[:k][0]"),
    (IndexError, "lw.private(4, np.int8)[4 - k] = 0"),
    (IndexError, "lw.atomic.add(x, 5 - k, 0)"),
    (IndexError, "(k, 2.5)[2 - k]"),
    (IndexError, "for j in range(6 - k): out[i] += x[j]"),
    (IndexError, "for j in range(4, k - 7, -1): out[i] += x[j]"),
    (ZeroDivisionError, "7 // k"),
    (ZeroDivisionError, "7 / k"),
    (ZeroDivisionError, "np.uint8(7) % np.uint8(k)"),
    (ZeroDivisionError, "divmod(7, k)"),
    (OverflowError, "np.int8(1) + (128 - k)"),
    (OverflowError, "np.uint64(1) * (k - 1)"),
    (OverflowError, "np.int32(1) if k > 5 else 2**31 - k"),
    (ValueError, "2 ** (k - 1)"),
    (ValueError, "1 << (k - 1)"),
    (ValueError, "for j in range(0, 3, k): pass"),
    (ValueError, "x[::k]"),
    (ValueError, "x[:3] = grid[0, : 2 + k]"),
    (ValueError, "a, b = x[: 1 + k]"),
    (ValueError, "max(x[:k])"),
    (ValueError, "for a, b in zip(x[:1], x[:k], strict=True): pass"),
    (ValueError, "math.isqrt(k - 1)"),
    (AssertionError, "assert k"),
    (UnboundLocalError, "out[i] = (unset := 1) if k else 0; out[i] = unset"),
    (TypeError, "out[i] = sometimes(k) + 1"),
]

TEMPLATE = """
def sometimes(k):
    if k:
        return k

@lw.kernel
def failing(choice, flags, x, grid, out):
    i = lw.index()
    k = int(flags[i])
"""


@pytest.fixture(scope="module")
def failing():
    branches = [
        f"    if choice == {number}:\n        {statement}\n"
        for number, (_, statement) in enumerate(STATEMENTS)
    ]
    return define(TEMPLATE + "".join(branches)).failing


@pytest.mark.parametrize("number", range(len(STATEMENTS)), ids=[text for _, text in STATEMENTS])
def test_implicit_checks(failing, number):
    error, statement = STATEMENTS[number]
    flags = np.ones(40, np.int8)
    arguments = number, flags, np.zeros(5, "i4"), np.zeros((2, 3), "i4"), np.zeros(40, "f4")
    failing.over(40)(*arguments)

    flags[21] = 0
    with pytest.raises(error, match="work-item 21 of failing") as caught:
        failing.over(40)(*arguments)
    assert failure_count(caught.value) == 1
    assert statement in [frame.line for frame in traceback.extract_tb(caught.tb)]


def test_a_launch_past_the_end_of_an_array_writes_only_inside_it():
    @lw.kernel
    def fill(out):
        out[lw.index()] = 1

    whole = lw.zeros(100, np.int32)
    with pytest.raises(IndexError) as caught:
        fill.over(90)(whole[:45])
        lw.synchronize()
    assert failure_count(caught.value) == 45
    np.testing.assert_array_equal(whole.numpy(), np.arange(100) < 45)


def test_shared_memory_is_checked():
    @lw.kernel
    def fill(dynamic):
        tile = lw.dynamic_shared(np.int32) if dynamic[0] else lw.shared(30, np.int32)
        tile[lw.local_id()] = 1

    for dynamic, count in ((False, 2), (True, 7)):
        with pytest.raises(IndexError) as caught:
            fill[1, 32, None, 100](np.array([dynamic]))
        assert failure_count(caught.value) == count


def test_a_work_item_writes_until_it_fails_and_the_others_go_on():
    @lw.kernel
    def prefix(x, lengths, out):
        i = lw.index()
        for j in range(lengths[i]):
            out[i, j] = 1
            out[i, j] += x[j]
        out[i, -1] = 9

    lengths, out = np.arange(70) % 8, lw.zeros((70, 9), np.int32)
    with pytest.raises(IndexError) as caught:
        prefix.over(70)(lw.ones(4, np.int32), lw.asarray(lengths), out)
        lw.synchronize()
    assert failure_count(caught.value) == (lengths > 4).sum()
    rows = [
        [2, 2, 2, 2, 1, 0, 0, 0, 0] if n > 4 else [2] * n + [0] * (8 - n) + [9] for n in lengths
    ]
    assert out.numpy().tolist() == rows


def test_a_million_failures_are_one_exception_with_a_count():
    @lw.kernel
    def weigh(masses):
        if masses[lw.index()] < 0:
            raise ValueError("negative mass")

    masses = lw.full(1_000_000, -1, np.float32)
    with pytest.raises(ValueError, match="negative mass") as caught:
        weigh.over(masses.size)(masses)
        lw.synchronize()
    assert failure_count(caught.value) == 1_000_000

    masses.fill(1)
    weigh.over(masses.size)(masses)
    lw.synchronize()


def test_a_message_is_formatted_with_the_work_item_s_values():
    def message(x, n, z):
        return f"{x} {x:.2f} {n:>5} {n:#x} {z} {n > 0} {(n, 1.5)} {float(x)!r} {'text'} {{}}"

    @lw.kernel
    def complain(x, n, z):
        i = lw.index()
        if i == 1:
            raise RuntimeError(message(x[i], int(n[i]), z[i]))

    x, n, z = np.float32([0, 0.1]), np.int16([0, -300]), np.complex64([0, 1 - 2j])
    with pytest.raises(RuntimeError) as caught:
        complain.over(2)(x, n, z)
    assert str(caught.value).startswith(message(x[1], int(n[1]), z[1]))


class Diverged(ArithmeticError):
    def __init__(self, step, residual):
        super().__init__(step, residual)
        self.step, self.residual = step, residual


def test_exceptions_of_the_user_s_own():
    @lw.kernel
    def solve(choice, x):
        if choice == 0:
            raise Diverged(lw.index() + 7, residual=x[0])
        if choice == 1:
            raise NotImplementedError
        assert x[0] < 0, f"{x[0]} is positive"

    x = np.float32([2.5])
    with pytest.raises(Diverged) as caught:
        solve.over(1)(0, x)
    assert (caught.value.step, caught.value.residual) == (7, 2.5)
    with pytest.raises(NotImplementedError, match="work-item 0"):
        solve.over(1)(1, x)
    with pytest.raises(AssertionError, match=r"2\.5 is positive"):
        solve.over(1)(2, x)


@pytest.mark.parametrize("at", [(2, 17), (1, 2, 3), (1, 0, 2, 1, 4)], ids=str)
def test_the_work_item_is_named_by_its_index(at):
    @lw.kernel
    def divide(x):
        x[lw.index()] //= x[lw.index()]

    x = np.ones([k + 2 for k in at], np.int32)
    x[at] = 0
    with pytest.raises(ZeroDivisionError) as caught:
        divide.over(x.shape)(x)
    assert f"work-item {at}" in str(caught.value)


def test_the_work_item_of_a_group_is_named_by_its_global_ids():
    @lw.kernel
    def fail():
        if (lw.global_id(0), lw.global_id(1)) == (9, 4):
            raise ValueError("here")

    with pytest.raises(ValueError, match=r"work-item \(9, 4\)"):
        fail[(2, 2), (5, 3)]()
        lw.synchronize()


def test_reading_what_a_failed_launch_wrote_raises_once():
    out = lw.zeros(2)
    with pytest.raises(IndexError):
        gather.over(2)(lw.ones((2, 2)), lw.asarray(np.array([0, 2])), out)
        out.numpy()
    assert out.numpy().tolist() == [1, 0]


def test_an_overlap_that_no_order_of_copying_serves_is_right_or_refused():
    @lw.kernel
    def reverse(x):
        x[:] = x[::-1]

    x = np.arange(5)
    try:
        reverse.over(1)(x)
    except ValueError as error:
        assert "overlap" in str(error)
    else:
        assert x.tolist() == [4, 3, 2, 1, 0]
