"""Checks that are proved, assumed or tested ahead never change a result, nor a failure."""

import os
import random
import traceback
from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from conformance import indexer, reckoner
from conformance.oracle import check_kernel, failure_count
from conformance.sources import define
from lanewise.api.launch import compiling

pytestmark = pytest.mark.usefixtures("device")


@lw.kernel
def walk(x, bounds, out):
    """Each iteration leaves a trace, so `out` shows how far the loop came."""
    start, stop, shift = bounds[0], bounds[1], bounds[2]
    for k in range(start, stop):
        out[0] = out[0] * 3 + x[k + shift]
    for k in range(stop - 1, start - 1, -2):
        out[1] = out[1] * 3 + x[k + shift - 1]


def same_as_python(kernel, *arguments):
    """Launch one work-item, whose result is the last argument. Gives the message if it fails."""
    expected, message = arguments[-1].copy(), None
    try:
        with np.errstate(over="ignore"):
            kernel.__wrapped__(*arguments[:-1], expected)
    except IndexError as python:
        with pytest.raises(IndexError) as ours:
            kernel.over(1)(*arguments)
        message = str(ours.value)
        assert message.startswith(str(python).partition(" for axis")[0])
        lines = (traceback.extract_tb(e.__traceback__)[-1].lineno for e in (python, ours.value))
        assert next(lines) == next(lines)
    else:
        kernel.over(1)(*arguments)
    np.testing.assert_array_equal(arguments[-1], expected)
    return message


@pytest.mark.parametrize("step", [1, -2], ids=["adjacent", "reversed"])
def test_a_loop_fails_at_the_iteration_and_the_index_where_python_s_does(step):
    x = (np.arange(11 * abs(step)) % 7)[::step]
    for bounds, bad in [
        ((1, 11, 0), None),
        ((0, 12, 0), 11),
        ((11, 20, 0), 11),
        ((0, 11, 0), None),
        ((-10, 11, 0), None),
        ((-11, 0, 0), -12),
        ((-12, 5, 0), -12),
        ((50, 50, 0), None),
        ((2**63 - 1, -(2**63) + 1, 0), None),
        ((2**32, 2**32 + 9, 0), 2**32),
        ((2**40, 2**40 + 9, 1 - 2**40), None),
        ((2**63 - 10, 2**63 - 1, 5), 2**63 - 5),
    ]:
        message = same_as_python(walk, x, np.array(bounds), np.zeros(2, np.int64))
        assert message is None if bad is None else message.startswith(f"index {bad} "), bounds


@lw.kernel
def sparse_row(bounds, columns, x, out):
    for entry in range(bounds[0], bounds[1]):
        if x[columns[entry]] > 2:
            out[0] = out[0] * 3 + entry
        out[1] += 1


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_an_index_from_memory_fails_in_its_own_iteration_of_a_batch(dtype):
    x, bounds = np.arange(6), np.array([1, 12], dtype)
    for place in range(13):
        columns = np.arange(13, dtype=dtype) % 12 - 6
        columns[place:] = 6 + np.arange(13 - place) if place % 2 else np.iinfo(dtype).min
        message = same_as_python(sparse_row, bounds, columns, x, np.zeros(2, np.int64))
        assert (message is None) == (place == 12)


def test_a_loop_may_leave_or_skip_before_its_bad_index():
    @lw.kernel
    def until(x, stop, out):
        for k in range(stop[0]):
            if k % 3 == 2:
                continue
            if x[k] < 0:
                break
            out[0] += x[k]

    for x in ([1, 2, 3, 4, -1], [1, 2, -3, 4, 5]):
        for stop in (5, 6, 7, 2**62):
            same_as_python(until, np.array(x), np.array([stop]), np.zeros(1, np.int64))


def test_a_loop_reads_what_its_earlier_iteration_wrote():
    @lw.kernel
    def running(source, x):
        for k in range(1, len(x)):
            x[k] += source[k - 1]

    x = np.arange(20)
    running.over(1)(x.copy(), x.copy())
    running.over(1)(x, x)
    np.testing.assert_array_equal(x, np.arange(20).cumsum())


def test_each_launch_is_judged_by_its_own_sizes_and_numbers():
    @lw.kernel
    def shifted(x, shift, out):
        i = lw.index()
        out[i] = x[i + shift]

    x = np.arange(10)
    for count, shift in [(8, 2), (9, 2), (8, -3), (8, 2), (3, 2**32), (10, 0), (2, 2**63 - 2)] * 2:
        out = np.full(count, -1)
        good = [i for i in range(count) if -10 <= i + shift < 10]
        try:
            shifted.over(count)(x, shift, out)
        except IndexError as error:
            assert failure_count(error) == count - len(good)
        else:
            assert len(good) == count
        assert out.tolist() == [x[i + shift] if i in good else -1 for i in range(count)]


def test_launches_that_keep_breaking_assumptions_compile_four_times(monkeypatch):
    @lw.kernel
    def count_small(out, numbers):
        for number in numbers:
            out[0] += number < 9

    compiles = mock.Mock(wraps=compiling.compile_kernel)
    monkeypatch.setattr(compiling, "compile_kernel", compiles)
    for large in [*range(7)] * 2:
        out = np.zeros(1, np.int64)
        count_small.over(1)(out, (2**40,) * large + (3,) * (6 - large))
        assert out[0] == 6 - large
    assert compiles.call_count == 4


def test_larger_groups_than_the_first_launch_s_are_checked():
    @lw.kernel
    def staged(out):
        tile = lw.shared(8, np.int64)
        tile[lw.local_id()] = lw.global_id()
        lw.barrier()
        out[lw.global_id()] = tile[7 - lw.local_id()]

    out = np.zeros(16, np.int64)
    staged[2, 8](out)
    assert out.tolist() == [*range(7, -1, -1), *range(15, 7, -1)]
    for groups, size, count in ((1, 9, 1), (3, 8, 8)):
        with pytest.raises(IndexError) as caught:
            staged[groups, size](out)
        assert failure_count(caught.value) == count


def test_an_assumption_that_the_host_could_not_compute_is_not_made():
    @lw.kernel
    def sparse(x):
        x[(lw.local_id(0) + lw.local_id(1) + lw.local_id(2)) * 2**62 + 1] = 7

    x = np.zeros(2, np.int64)
    sparse.compile(x)[1, 1](x)
    assert x.tolist() == [0, 7]


def test_a_number_that_fits_32_bits_only_unsigned_is_its_own_magnitude():
    def magnitude(x, out):
        out[lw.index()] = abs(int(x[lw.index()]))

    x = np.array([5, 2**31 - 1, 2**31, 2**31 + 5, 2**32 - 1], np.uint32)
    check_kernel(magnitude, len(x), x, np.zeros(len(x), np.int64))


def test_sizes_past_32_bits_follow_small_ones():
    @lw.kernel
    def far_end(x, out):
        low, high = 0, len(x)
        while low < high:
            middle = (low + high) // 2
            low = middle + 1 + x[middle, 0]
        out[0] = low
        for k in range(len(x) - 9, len(x)):
            out[1] += k * x[k, 1]

    row = np.array([0, 3])
    for rows in (20, 2**30, 2**30 + 1, 2**31, 2**33 + 5):
        same_as_python(far_end, np.broadcast_to(row, (rows, 2)), np.zeros(2, np.int64))


def test_offsets_past_32_bits_come_from_small_factors(device):
    if device.backend != "cpu" and device.memory_info().free < 2**34:
        pytest.skip("needs 4 GiB to spare")

    @lw.kernel
    def ends(x, out):
        x[len(x) - 1, 1] = 7
        x[0, 1] = 5
        for k in range(len(x) - 1, len(x)):
            out[0] = x[k, 1]

    memory, out = lw.empty(2**32 + 2**20, np.uint8), np.zeros(1, np.uint8)
    for rows in (2**12 + 1, 3):
        ends.over(1)(memory.reshape(-1, 2**20)[:: 2**12 // (rows - 1)], out)
        assert (out[0], memory[1], memory[2**32 + 1]) == (7, 5, 7)
        memory[2**32 + 1] = 0


@pytest.mark.parametrize("writer", [indexer.Indexer, reckoner.Reckoner])
def test_a_random_kernel_fails_and_writes_as_python_does(writer):
    count = int(os.environ.get("LANEWISE_TEST_KERNELS", "5"))
    first, items = int(os.environ.get("LANEWISE_TEST_SEED", "0")) * count, 5
    for seed in range(first, first + count):
        case = indexer.Case(random.Random(seed), writer)
        function = define(case.source).indexing
        kernel = lw.kernel(function, checks=case.checks, wraparound=case.wraparound)
        for given, outcomes in case.launches(3, items):
            print(seed, case.source, given)
            out, failed = np.zeros((items, 4), np.int64), 0
            try:
                (kernel[1, items] if case.in_groups else kernel.over(items))(*given, out)
            except (ArithmeticError, LookupError, ValueError) as error:
                failed, line = failure_count(error), traceback.extract_tb(error.__traceback__)[-1]
                is_open = isinstance(error, OverflowError) and any(o.cut_short for o in outcomes)
                assert is_open or line.lineno in {each.line for each in outcomes}
            must = sum(each.line is not None for each in outcomes)
            assert must <= failed <= sum(bool(each.line or each.cut_short) for each in outcomes)
            for row, each in zip(out.tolist(), outcomes, strict=True):
                assert row in [each.row, *each.cut_short]
