"""A launch under `over` on a scheduled stream is cut into slices, and its result is the same."""

import time

import numpy as np
import pytest

import lanewise as lw
from runtime.delays import delay

STREAMS = []


@pytest.fixture
def stream(device, tune):
    """Its slices are as small as they can be, and of no round size."""
    tune(slice=1e-9, wave=7, min_slice=7)
    with lw.Scheduler(lw.policies.Priority()).stream() as stream:
        yield stream


@pytest.fixture
def width(device):
    return 7 * device.limits.compute_units


@lw.kernel
def add_own(out, numbers):
    at = lw.index()
    out[at] += numbers[at]


@pytest.mark.parametrize("shape", [(), (1,), (40,), (3, 5), (45, 0.3), (2, 7, 0.4), (5, 3, 2, 0.1)])
def test_each_work_item_runs_once(stream, width, shape):
    shape = (*shape[:-1], int(shape[-1] * width) + 1) if shape else ()
    numbers = np.arange(1, np.prod(shape) + 1, dtype=np.int32).reshape(shape)
    out, on_device = lw.zeros(shape, np.int32), lw.asarray(numbers)
    add_own.over(shape)(out, on_device)
    with lw.capture() as graph:
        add_own.over(shape)(out, on_device)
    graph.launch()
    graph.launch()
    np.testing.assert_array_equal(out.numpy(), 3 * numbers)


def test_a_launch_reports_one_failure_with_the_whole_count(stream, width):
    @lw.kernel
    def some_fail(out, first):
        i = lw.index()
        assert i < first or i % 3, "a third"
        out[i] = 1

    size, first = 30 * width, 6 * width
    out = lw.zeros(size, np.int32)
    with lw.Stream(), pytest.raises(AssertionError) as whole:
        some_fail.over(size)(out, first)
        lw.synchronize()
    out.fill(0)
    some_fail.over(size)(out, first)
    with pytest.raises(AssertionError, match="a third") as sliced:
        stream.synchronize()
    for error in (whole, sliced):
        assert f"{8 * width - 1} " in str(error.value).replace(",", "")
    assert not getattr(sliced.value, "__notes__", None)
    assert out.numpy().sum() == size - 8 * width
    stream.synchronize()


def test_every_slice_prints(stream, width, capsys):
    @lw.kernel
    def count():
        print(lw.index())

    count.over(5 * width)()
    stream.synchronize()
    assert sorted(map(int, capsys.readouterr().out.split())) == list(range(5 * width))


@lw.host_function
def suspend() -> None:
    STREAMS.pop().suspend()


@lw.kernel
def long(out, steps):
    i = lw.index()
    if i == 0 and steps:
        suspend()
    out[i] += delay(i, steps)


@pytest.mark.parametrize("in_graph", [False, True])
def test_a_long_launch_gives_way_though_it_was_brief_with_other_arguments(device, in_graph):
    scheduler = lw.Scheduler(lw.policies.Priority())
    background, urgent = scheduler.stream(), scheduler.stream(priority=1)
    size = device.limits.compute_units * 2**14
    out = lw.zeros(size, np.int32, memory="host")
    so_far = out.host_view()
    for _ in range(3):
        long.over(size, background)(out, 0)
    STREAMS.append(background)
    if in_graph:
        with lw.capture() as graph:
            long.over(size)(out, 200)
        graph.launch(background)
    else:
        long.over(size, background)(out, 200)
    while not background.suspended:
        time.sleep(0.001)
    with urgent:
        assert lw.sum(lw.ones(100, np.int32)).item() == 100
    assert so_far[-1] == 3 and background.stats().queued == 1
    background.resume()
    assert (out.numpy() == 4).all()
