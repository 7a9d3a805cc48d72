"""Launches whose threads take several indices on a GPU, and those that break what it assumes."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

import lanewise as lw
from conformance.oracle import check_kernel, failure_count
from lanewise.api.launch import variants

pytestmark = pytest.mark.usefixtures("device")

LARGE = 2**18


@pytest.fixture
def all_wide(monkeypatch):
    """Small launches are coarsened too, so that plain Python can be the oracle."""
    monkeypatch.setattr(variants, "COARSENED_THREADS", 1)


def numbers(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(dtype)


@lw.kernel
def saxpy(a, x, y):
    i = lw.index()
    y[i] += a * x[i]


@lw.kernel
def twice(x, first, second):
    """It sees its own store through any argument that has the same elements."""
    i = lw.index()
    first[i] = x[i] + 1
    second[i] = x[i] * 2 + first[i]


def test_views_of_every_offset_and_odd_lengths():
    x, y = numbers(LARGE + 16), numbers(LARGE + 16, seed=1)
    ours_x, ours_y = lw.asarray(x), lw.asarray(y)
    for iteration, (a, b) in enumerate(np.ndindex(5, 5)):
        size = LARGE + iteration % 7
        saxpy.over(size)(2.0, ours_x[a : a + size], ours_y[b : b + size])
        y[b : b + size] += 2 * x[a : a + size]
        assert_array_equal(ours_y.numpy(), y)


@pytest.mark.parametrize("size", [100, LARGE + 3])
@pytest.mark.parametrize("make", [lw.asarray, np.array, lw.Buffer])
def test_the_same_array_twice(size, make):
    for _ in range(2):
        for places in (0, 1, 2), (0, 0, 1), (0, 1, 0), (0, 1, 1), (0, 0, 0):
            arrays = [numbers(size, seed=seed) for seed in range(3)]
            ours = list(map(make, arrays))
            twice.over(size)(*(ours[k] for k in places))
            x, first, second = (arrays[k] for k in places)
            first[:] = x + 1
            second[:] = x * 2 + first
            for actual, expected in zip(ours, arrays, strict=True):
                assert_array_equal(actual if make is np.array else actual.numpy(), expected)


@pytest.mark.parametrize("step", [1, -1])
def test_shifted_views_see_each_other_s_stores(step):
    @lw.kernel
    def relay(source, target):
        for k in range(len(source)):
            target[k] = source[k] + 1

    for shift in (40, 39, 4, 1, 40):  # from disjoint, through one element in common
        expected, ours = np.zeros(80, np.int32), lw.zeros(80, np.int32)
        relay.over(1)(ours[::step][:40], ours[::step][shift : shift + 40])
        for k in range(40):
            expected[::step][shift + k] = expected[::step][k] + 1
        assert_array_equal(ours.numpy(), expected)


def test_a_compiled_kernel_and_its_binary_take_any_arguments():
    disjoint = [lw.zeros(LARGE + 4, np.float32) for _ in range(3)]
    compiled = twice.over(LARGE).compile(*disjoint)
    for kernel in compiled, lw.load_module(compiled.binary).kernel("twice"):
        for size, offset in (LARGE, 0), (LARGE + 1, 1), (5, 0):
            x = numbers(LARGE + 4)
            ours, first, second = (lw.asarray(x)[offset:] for _ in range(3))
            kernel.over(size)(ours, first, second)
            assert_array_equal(second.numpy()[:size], 3 * x[offset:][:size] + 1)
            kernel.over(size)(ours, ours, second)
            assert_array_equal(second.numpy()[:size], 3 * x[offset:][:size] + 3)
        with pytest.raises((IndexError, RuntimeError), match=r"\b3 (in all|work-items)"):
            kernel.over(LARGE + 7)(*disjoint)
            lw.synchronize()


def test_a_graph_keeps_each_launch_s_own_variant():
    x, y, z = (lw.ones(LARGE + 3, np.float32) for _ in range(3))
    with lw.capture() as graph:
        twice.over(LARGE + 3)(x, y, z)
        twice.over(LARGE + 2)(x[1:], x[1:], z[1:])
    graph.launch()
    assert_array_equal(z.numpy(), [4] + [6] * (LARGE + 2))


def test_a_scheduler_s_slices_take_each_index_once():
    size = 16 * LARGE + 3
    x, y = lw.ones(size, np.float32), lw.zeros(size, np.float32)
    with lw.Scheduler(lw.policies.Priority()).stream():
        for iteration in range(3):
            saxpy.over(size)(float(iteration + 1), x, y)
        assert_array_equal(y.numpy(), 6)


@pytest.mark.parametrize("short", [1, 2, 3, 6])
def test_indices_past_the_end_fail_alone(short):
    x, y = lw.ones(LARGE + 8, np.float32), lw.zeros(LARGE + 8, np.float32)
    with pytest.raises(IndexError) as caught:
        saxpy.over(LARGE + 8)(1.0, x[:-short], y)
        lw.synchronize()
    assert failure_count(caught.value) == short
    assert_array_equal(y.numpy(), [1] * (LARGE + 8 - short) + [0] * short)


@pytest.mark.parametrize("bad", [[0], [5], [1022], [LARGE - 1], [8, 9, 11, 4099]])
def test_one_of_a_thread_s_indices_fails(bad):
    places = np.arange(LARGE, dtype=np.int32)[::-1].copy()
    table, expected = numbers(LARGE), np.full(LARGE, 100, np.float32)
    expected += table[places]
    places[bad], expected[bad] = LARGE + 7, 100
    out = lw.full(LARGE, 100, np.float32)
    which = "|".join(map(str, bad))
    with pytest.raises(
        IndexError, match=rf"index {LARGE + 7} is out .* \(work-item ({which}) "
    ) as e:
        gather.over(LARGE)(lw.asarray(table), lw.asarray(places), out)
        lw.synchronize()
    assert failure_count(e.value) == len(bad)
    assert_array_equal(out.numpy(), expected)


@lw.kernel
def gather(table, places, out):
    i = lw.index()
    out[i] += table[places[i]]


def test_a_failure_after_a_store_keeps_that_store():
    @lw.kernel
    def count(first, second):
        i = lw.index()
        first[i] += 1
        second[i] += 1

    first, second = lw.zeros(LARGE, np.int32), lw.zeros(LARGE - 2, np.int32)
    with pytest.raises(IndexError, match="2 in all"):
        count.over(LARGE)(first, second)
        lw.synchronize()
    assert_array_equal(first.numpy(), 1)
    assert_array_equal(second.numpy(), 1)


@pytest.mark.parametrize(
    ("source", "target"),
    [("u1", "u1"), ("?", "f4"), ("i2", "i8"), ("f2", bfloat16), ("c8", "c8"), ("c16", "c16")],
)
def test_dtypes(all_wide, source, target):
    def convert(x, y):
        i = lw.index()
        y[i] = x[i] * x[i] + y[i]

    check_kernel(convert, 275, numbers(280, source), numbers(280, target, seed=1))


def interior(x, y):
    i, j = lw.index()
    y[i + 1, j + 1] += x[i, j + 1] + x[i + 1, j] * 2 + x[i + 1, j + 2] * 3 + x[i + 2, j + 1]


def guarded(x, y):
    i, j = lw.index()
    if j == 0 or j >= x.shape[1] - 9:
        y[i, j] = 77
        return
    y[i, j] += x[i, j - 1] - x[i, j + 6]


def wrapped(x, y):
    i, j = lw.index()
    y[i, j] += x[i - 1, j - 3] + x[i, x.shape[1] - 1 - j] * x[i, 0]


def by_the_data(x, y):
    i, j = lw.index()
    value = x[i, j] if x[i, j] > 0 else 0
    if value > 5:
        y[i, j] = 1
    elif j % 3:
        y[i, j] = value * x[i, j]
    else:
        y[i, j] = -value


def only_some(x, y):
    i, j = lw.index()
    if x[i, j] > 0:
        y[i, j] += 1


@pytest.mark.parametrize("function", [interior, guarded, wrapped, by_the_data, only_some])
def test_rows_with_edges_and_branches(all_wide, function):
    for columns, width in (264, 262), (264, 260), (264, 257), (263, 261):
        check_kernel(function, (2, width), numbers((4, columns)), numbers((4, columns), seed=1))


def test_records_and_many_axes(all_wide):
    def move(points, speeds):
        a, b, c, d = lw.index()
        point = points[a, b, c, d]
        point["x"] += speeds[b, d] * a
        point["z"] = point["y"] + c

    points = numbers((2, 3, 2, 3 * 36)).view([("x", "f4"), ("y", "f4"), ("z", "f4")])
    check_kernel(move, (2, 3, 2, 35), points, numbers((3, 36)))


def test_spans_past_32_bits(device):
    if "host_memory" in device.features or device.memory_info().free < 2**35:
        pytest.skip("needs a device with 32 GiB of its own")

    @lw.kernel
    def mark(x):
        i = lw.index()
        x[i] += np.uint8(i >> 28) + np.uint8(1)

    @lw.kernel
    def mark_rows(x):
        i, j = lw.index()
        x[i, j] += np.uint8(100 + i)

    size = 2**32 + 2**21 + 5
    x = lw.zeros(size, np.uint8)
    mark.over(size)(x)
    for middle in (2**31, 2**32, size - 40):
        expected = (np.arange(middle - 40, middle + 40) >> 28) + 1
        assert_array_equal(x[middle - 40 : middle + 40].numpy(), expected)
    rows = x[: 2**32 + 2**21].reshape(2, -1)[:, -(2**20) :]
    mark_rows.over(rows.shape)(rows)
    assert_array_equal(rows.numpy(), np.repeat([[109], [118]], 2**20, axis=1))
