"""Capturing work, and launching it again."""

import contextlib
import contextvars
import dataclasses
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw


@lw.kernel
def add(destination, source):
    i = lw.index()
    destination[i] += source[i]


def test_a_graph_runs_only_when_launched_and_keeps_its_arrays(any_device):
    total, side = lw.zeros(4), lw.Stream()
    with lw.capture() as graph:
        step = lw.full(8, 1.5)
        add.over(4, side)(step[::2], step[1::2].copy())
        add.over(4)(total, step[::2])
    del step
    litter = [lw.full(8, 100.0) for _ in range(4)]
    assert total[0] == 0
    for stream in (None, side, None):
        graph.launch(stream)
    assert_array_equal(total.numpy(), [9] * 4)
    assert all(each[0] == 100 for each in litter)


def test_a_graph_is_ordered_like_any_command(any_device, hold):
    x, y, stream = lw.ones(4), lw.zeros(4), lw.Stream()
    with lw.capture() as graph:
        add.over(4)(y, x)
    go_on = hold(stream)
    graph.launch(stream)
    x.fill(10)
    graph.launch()
    del graph
    go_on()
    assert_array_equal(y.numpy(), [11] * 4)


def test_a_graph_may_be_launched_within_a_capture(any_device):
    x = lw.ones(4)
    with lw.capture() as double:
        add.over(4)(x, x)
    with lw.capture() as twice:
        double.launch()
        double.launch()
        total = lw.sum(x)
    with lw.capture() as nothing:
        pass
    for graph in (twice, nothing, twice):
        graph.launch()
    assert total.item() == 64


def test_each_launch_of_a_graph_reports_its_own_failure(any_device):
    x = lw.ones(4)
    with lw.capture() as graph:
        x.fill(1)
        add.over(7)(x, x)
    for stream in (lw.current_stream(), lw.Stream(), lw.current_stream()):
        graph.launch(stream)
        with pytest.raises(IndexError, match=r"of add.*3 in all"):
            stream.synchronize()
    assert_array_equal(x.numpy(), [2] * 4)


@pytest.mark.parametrize(
    "act",
    [
        lambda x: add.over(4)(x, np.ones(4)),
        lambda x: add.over(4)(x, lw.Buffer.empty(4)),
        lambda x: lw.copy(x, np.ones(4)),
        lambda x: x.numpy(),
        lambda x: lw.synchronize(),
        lambda x: lw.current_stream().synchronize(),
        lambda x: lw.current_stream().record(),
        lambda x: lw.current_stream().call(print),
        lambda x: lw.capture().__enter__(),
    ],
)
def test_capture_refuses_numpy_arrays_and_waits(any_device, act):
    x = lw.zeros(4)
    add.over(4)(x, np.zeros(4))
    with pytest.raises(lw.Error, match="capture"), lw.capture() as graph:
        x.fill(5)
        act(x)
    with pytest.raises(lw.Error, match="ended with an error"):
        graph.launch()
    assert x[0] == 0


def test_a_graph_has_one_device(device, other_device):
    with lw.capture() as graph:
        lw.zeros(1)
        with pytest.raises(lw.Error, match="one device"):
            lw.zeros(1, device=other_device)
        with pytest.raises(lw.Error, match="hasn't ended"):
            graph.launch()
    with pytest.raises(lw.Error, match="stream is on discrete:0"):
        graph.launch(lw.Stream(other_device))


def test_a_dropped_graph_s_memory_is_reclaimed_with_no_wait(device):
    pool = lw.Pool(limit=4 << 20)
    array = lw.zeros(3 << 17, pool=pool)
    with lw.capture() as graph:
        add.over(4)(array, array)
    graph.launch()
    del array, graph
    for _ in range(200):  # until the device has run it
        with contextlib.suppress(lw.OutOfMemoryError):
            assert lw.empty(3 << 17, pool=pool).nbytes == 3 << 20
            return
        time.sleep(0.01)
    pytest.fail("the memory never came back")


def test_a_task_that_outlives_the_capture_is_refused(device):
    array = lw.ones(4)
    with lw.capture() as graph:
        task = contextvars.copy_context()
    with pytest.raises(RuntimeError, match="has ended"):
        task.run(add.over(4), array, array)
    graph.launch()
    assert_array_equal(array.numpy(), [1] * 4)


GAIN = 1


@lw.kernel
def amplify(destination, source, offset=0):
    i = lw.index()
    destination[i] += source[i] * GAIN + offset


def test_a_graph_sees_a_rebound_global_and_keeps_its_arguments(any_device, monkeypatch, hold):
    @dataclasses.dataclass
    class Work:
        destination: lw.Array
        offset: int

    @lw.kernel
    def shift(work):
        work.destination[lw.index()] += work.offset * GAIN

    x, total, side = lw.ones(4, int), lw.zeros(4, int), lw.Stream()
    work = Work(total, 100)
    amplify.over(4)(total, x, -1)  # so that C++ knows the launch
    with lw.capture() as inner:
        amplify.over(4)(total, x, 0)
    with lw.capture() as graph:
        inner.launch()
        shift.over(4)(work)
        add.over(4)(total, x)
    work.destination, work.offset = x, 0
    go_on, expected = hold(side), 0
    for gain in (2, 2, 3, 1):  # the earlier launches are still waiting
        monkeypatch.setitem(globals(), "GAIN", gain)
        if gain == 3:
            go_on()
        graph.launch(side)
        expected += 101 * gain + 1
    inner.launch()
    assert_array_equal(total.numpy(), [expected + 1] * 4)


def test_a_graph_is_ordered_by_what_its_new_code_writes(any_device, hold):
    @lw.kernel
    def mark(first, second):
        if is_second:
            second[0] = 1
        else:
            first[0] = 1

    is_second, first, second, side = False, lw.zeros(1), lw.zeros(1), lw.Stream()
    with lw.capture() as graph:
        mark.over(1)(first, second)
    is_second = True
    graph.launch()
    second.fill(0)
    go_on = hold(side)
    graph.launch(side)
    copied = second.copy()
    go_on()
    assert (first[0], copied[0]) == (0, 1)


def test_a_graph_whose_kernel_no_longer_compiles_runs_nothing(any_device, monkeypatch):
    x, total = lw.ones(4), lw.zeros(4)
    with lw.capture() as graph:
        add.over(4)(total, x)
        amplify.over(4)(total, x)
    with monkeypatch.context() as patch:
        patch.delitem(globals(), "GAIN")
        with pytest.raises(lw.CompileError, match="GAIN"):
            graph.launch()
    graph.launch()
    assert_array_equal(total.numpy(), [2] * 4)


def test_a_global_may_not_change_between_a_launch_and_the_end_of_its_capture(device, monkeypatch):
    x, total = lw.ones(4), lw.zeros(4)

    def captured(*gains):
        with lw.capture() as graph:
            for gain in gains:
                monkeypatch.setitem(globals(), "GAIN", float(gain))
                amplify.over(4)(total, x)
        return graph

    captured(2, 2).launch()
    assert_array_equal(total.numpy(), [4] * 4)
    with pytest.raises(lw.Error, match=r"amplify reads was changed inside.*as an argument"):
        captured(2, 3)
