"""Arrays of a run-time size, from a heap of at most 1 GiB."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from conformance.oracle import check_kernel, failure_count
from time_limits import time_limit  # noqa: F401

pytestmark = pytest.mark.usefixtures("device")

MIB = 1 << 20


def heap_bytes():
    return min(1024 * MIB, lw.device().memory_info().total // 8) // 2048 * 2048


def test_an_array_from_malloc_works_as_any_other():
    def kernel(sizes, out):
        i = lw.index()
        table = lw.malloc((sizes[i], 3), np.int16)
        pairs = lw.malloc(2, np.dtype([("a", "u1"), ("b", "f4")], align=True))
        for row in range(len(table)):
            table[row] = row + i
        table[1:] = table[:-1]
        pairs[1]["b"] = table.size
        out[i] = pairs[-1]["b"] + sum(table.T[-1]) + table[1:].nbytes
        lw.free(table)
        lw.free(pairs)

    check_kernel(kernel, 70, np.arange(70) % 9, np.zeros(70, np.float32))


@lw.kernel
def churn(seed, steps, most_bits, wrong):
    """Keeps four blocks of random sizes, and counts the words that others have overwritten."""
    i = lw.index()
    a, b = lw.malloc(0, np.int32), lw.malloc(0, np.int32)
    c, d = lw.malloc(0, np.int32), lw.malloc(0, np.int32)
    for step in range(steps):
        for word in a:
            wrong[i] += word != i + seed
        lw.free(a)
        bits = lw.random.integers(seed, (i, step, 0), 0, most_bits)
        a, b, c, d = b, c, d, lw.malloc(lw.random.integers(seed, (i, step, 1), 0, 2 << bits), "i4")
        d.fill(i + seed)


def test_live_blocks_never_overlap_within_a_launch_or_between_streams():
    results = [lw.zeros(1000, np.int32) for _ in range(3)]
    streams = [lw.Stream() for _ in results]
    for launch in range(6):
        churn.over(1000, streams[launch % 3])(1000 * launch, 24, 11, results[launch % 3])
    for wrong in results:
        assert not wrong.numpy().any()


@lw.kernel
def take(size, times, frees, done):
    for _ in range(times):
        block = lw.malloc(size, np.uint8)
        block[-1] = 1
        lw.atomic.add(done, 0, block[-1])
        if frees:
            lw.free(block)


@pytest.mark.parametrize(("items", "size", "times"), [(1_000_000, 1000, 3), (4, 8 * MIB, 40)])
def test_freed_memory_is_reused(items, size, times):
    done = np.zeros(1, np.int32)
    take.over(items)(size, times, True, done)
    assert done[0] == items * times


def test_what_a_launch_leaves_is_reclaimed_also_in_a_graph_and_after_a_failure():
    done = lw.zeros(1, np.int32)
    with lw.capture() as graph:
        take.over(16)(8 * MIB, 1, False, done)
    for _ in range(10):
        graph.launch()
        take.over(100_000)(1000, 1, False, done)
    assert done[0] == 10 * 100_016

    counts = []
    for _ in range(2):
        done.fill(0)
        with pytest.raises(MemoryError, match=r"shape \(2097152,\).*LANEWISE_HEAP_BYTES") as caught:
            take.over(1000)(2 * MIB, 1, False, done)
            lw.synchronize()
        counts.append(done[0])
        assert failure_count(caught.value) == 1000 - done[0]
    assert 64 <= counts[0] <= 512 and counts[1] >= 0.9 * counts[0]


def test_small_blocks_that_were_freed_make_room_for_a_large_one():
    @lw.kernel
    def kernel(count, size, out):
        for k in range(count):
            lw.free(lw.malloc(1 + k % 3000, np.uint8))
        out[0] = len(lw.malloc(size, np.uint8))

    out = np.zeros(1, np.int64)
    kernel.over(1)(5000, heap_bytes(), out)
    assert out[0] == heap_bytes()


@lw.kernel
def keep(sizes, taken):
    taken[lw.index()] = len(lw.malloc(sizes[lw.index()], np.uint8))


@pytest.mark.parametrize("most", [1 << 14, 1 << 22])
def test_blocks_of_all_sizes_can_fill_most_of_the_heap_and_then_it_runs_out(most):
    sizes = np.random.default_rng(0).integers(1, most, 3 * heap_bytes() // most)
    taken = np.zeros_like(sizes)
    with pytest.raises(MemoryError):
        keep.over(sizes.size)(sizes, taken)
    fitting = np.searchsorted(sizes.cumsum(), 0.7 * heap_bytes())
    keep.over(fitting)(sizes, taken)
    assert_array_equal(taken[:fitting], sizes[:fitting])


def test_a_large_block_is_found_between_others_or_refused():
    @lw.kernel
    def kernel(tenth, size, out):
        first = lw.malloc(3 * tenth, np.uint8)
        lw.malloc(4096, np.uint8)
        lw.free(first)
        out[0] = len(lw.malloc(size * tenth, np.uint8))

    out, tenth = np.zeros(1, np.int64), heap_bytes() // 10
    kernel.over(1)(tenth, 6, out)
    assert out[0] == 6 * tenth
    with pytest.raises(MemoryError):
        kernel.over(1)(tenth, 8, out)


@pytest.mark.parametrize("checks", [True, False])
@pytest.mark.parametrize(
    ("rows", "columns", "error", "problem"),
    [
        (3, -1, ValueError, r"negative size: \(3, -1\)"),
        (2**40, 1, MemoryError, "no room"),
        (2**32, 2**32, MemoryError, "no room"),
        (2**61, 4, MemoryError, "no room"),
    ],
)
def test_a_bad_size_raises(rows, columns, error, problem, checks):
    kernel = lw.kernel(checks=checks)(lambda n, m: lw.malloc((n, m), np.float32))
    with pytest.raises(error, match=problem):
        kernel.over(5000)(rows, columns)
        lw.synchronize()


def test_indices_are_checked():
    @lw.kernel
    def kernel(n):
        lw.malloc(n, np.float32)[n] = 1

    with pytest.raises(IndexError, match=r"index 5 .* shape \(5,\)"):
        kernel.over(1)(5)
        lw.synchronize()


@pytest.mark.parametrize("size", [1, 100, 10_000])
@pytest.mark.parametrize(
    ("mistake", "problem"), [(0, "double free"), (1, "a part of one"), (2, "that lw.malloc")]
)
def test_a_bad_free_raises(size, mistake, problem):
    out = np.zeros(2, np.int32)
    with pytest.raises(ValueError, match=problem):
        misuse.over(1)(size, mistake, out)
    misuse.over(1)(size, 3, out)
    assert_array_equal(out, [2, 1])


@pytest.mark.parametrize("size", [128, 1024, 4096])
@pytest.mark.parametrize("is_stale", [True, False])
def test_a_bad_free_never_frees_another_block(size, is_stale):
    """A block that was handed out again, or an empty view at the start of the next one."""

    @lw.kernel
    def kernel(size, is_stale, out):
        block = lw.malloc(size, np.uint8)
        if is_stale:
            lw.free(block)
        for _ in range(64):
            lw.malloc(size, np.uint8)
        lw.free(block if is_stale else block[size:])
        out[0] = 1

    out = np.zeros(1, np.int32)
    with pytest.raises(ValueError, match=r"double free.*part of one") as caught:
        kernel.over(40)(size, is_stale, out)
    assert (failure_count(caught.value), out[0]) == (40, 0)


def test_an_array_that_grows_in_a_loop_is_freed_through_a_helper_and_a_view():
    def grown(old, is_own):
        new = lw.malloc(2 * len(old), old.dtype)
        new[: len(old)], new[len(old) :] = old, 1
        if is_own:
            lw.free(old.reshape(-1, 1).T[0])
        return new

    def kernel(x, out):
        items = x
        for iteration in range(lw.index()):
            items = grown(items, iteration > 0)
        out[lw.index()] = sum(items)

    check_kernel(kernel, 9, np.arange(3), np.zeros(9, np.int64))


@lw.kernel
def misuse(size, mistake, out):
    block = lw.malloc(size, np.int32)
    out[0] += 1
    if mistake == 0:
        lw.free(block)
    lw.free(block[1:] if mistake == 1 else out if mistake == 2 else block)
    out[1] += 1


@pytest.mark.parametrize(
    ("kernel", "problem"),
    [
        (lambda x: lw.free(x), "that lw.malloc"),
        (lambda x: lw.free(lw.private(3, np.int32)), "that lw.malloc"),
        (lambda x: lw.free(3), "must be an array"),
        (lambda x: lw.malloc(x[0], np.int32), "must be an integer"),
    ],
)
def test_a_plain_mistake_is_a_compile_error(kernel, problem):
    with pytest.raises(lw.CompileError, match=problem):
        lw.kernel(kernel).over(1)(np.zeros(3, np.float32))
