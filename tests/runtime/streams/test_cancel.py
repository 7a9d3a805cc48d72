"""`stream.cancel()` and Ctrl-C. The compiler's tests have the kinds of loop that must stop."""

import asyncio
import json
import random
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import lanewise as lw
from runtime.failing import count_below
from runtime.moments import before
from time_limits import time_limit  # noqa: F401

STEPS = 1_000_000_000
"""Some seconds' worth, so that a fault can't hang a GPU."""


@lw.kernel
def spin(x, started, steps):
    lw.atomic.store(started, 0, 1)
    value = x[0]
    for _ in range(steps):
        value = value * 0.5 + 1
    x[0] = value


@pytest.fixture
def start(any_device):
    """Launches a long kernel on the current stream, and gives its output once it is running."""

    def start():
        x, flag = lw.zeros(1), lw.zeros(1, np.int32, memory="host")
        seen = flag.host_view()
        spin.over(1)(x, flag, STEPS)
        while not seen[0]:
            pass
        return x

    spin.over(0)(lw.zeros(1), lw.zeros(1, np.int32, memory="host"), 0)
    count_below.over(0)(lw.zeros(1), 0)
    return start


def scheduled():
    return lw.Scheduler(lw.policies.Priority()).stream()


@pytest.mark.parametrize("make", [lw.Stream, lw.default_stream, scheduled])
def test_cancel_stops_the_kernel_drops_the_rest_and_leaves_the_stream_usable(start, make):
    calls = []
    with make() as stream:
        earlier, queued, filled = lw.zeros(4), lw.zeros(4), lw.zeros(4)
        count_below.over(4)(earlier, 4)
        x = start()
        count_below.over(4)(queued, 4)
        stream.call(lambda: calls.append("dropped"))
        filled.fill(0)
        stream.cancel()
        after = lw.zeros(4)
        count_below.over(4)(after, 4)
        stream.call(lambda: calls.append("later"))
        assert earlier.numpy().sum() == after.numpy().sum() == 4
        for array in (x, queued, filled):
            with ThreadPoolExecutor(1) as other, pytest.raises(lw.CancelledError, match="cancel"):
                other.submit(array.numpy).result()
        with pytest.raises(lw.CancelledError):
            stream.synchronize()
        stream.synchronize()
        for array in (queued, filled):
            with pytest.raises(lw.CancelledError):
                array.numpy()
    assert (x[0], queued.numpy().sum(), calls) == (0, 0, ["later"])


def test_cancel_touches_no_other_stream_but_through_its_data(start, hold):
    own, other = lw.Stream(), lw.Stream()
    with own:
        x = start()
    with other:
        go_on, beside = hold(other), lw.zeros(4)
        count_below.over(4)(beside, 4)
        copy = x.copy()
    own.cancel()
    go_on()
    assert beside.numpy().sum() == 4
    with pytest.raises(lw.CancelledError):
        copy.numpy()


def test_cancel_does_nothing_to_work_that_has_ended(any_device):
    x = lw.zeros(4)
    with lw.Stream() as stream:
        stream.cancel()
        count_below.over(4)(x, 4)
        count_below.over(4)(failed := lw.zeros(4), 3)
        assert stream._impl._queue.wait()  # which the runtime doesn't hear of
        stream.cancel()
        assert x.numpy().sum() == 4
        with pytest.raises(ValueError, match="past 3"):
            failed.numpy()
        stream.synchronize()


def test_a_thread_that_waits_for_its_work_learns_of_a_cancel(start):
    with lw.Stream() as stream:
        start()
        threading.Timer(0.05, stream.cancel).start()
        with pytest.raises(lw.CancelledError):
            stream.synchronize()


def test_a_cancelled_launch_with_numpy_arguments_raises_and_spoils_nothing(start):
    x = np.arange(4.0)
    count_below.over(0)(x, 0)
    with lw.Stream() as stream:
        start()
        threading.Timer(0.05, stream.cancel).start()
        with pytest.raises(lw.CancelledError):
            count_below.over(4)(x, 4)
        stream.synchronize()
    assert x.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("size", [4, 1 << 21])
def test_a_cancelled_copy_to_the_host_raises(start, size):
    source, destination = lw.ones(size), np.zeros(size)
    source.numpy()
    with lw.Stream() as stream:
        start()
        threading.Timer(0.05, stream.cancel).start()
        try:
            lw.copy(destination, source)
        except lw.CancelledError:
            assert set(np.unique(destination)) <= {0, 1}
        else:
            assert destination.all()
        with suppress(lw.CancelledError):
            stream.synchronize()


def test_a_suspended_stream_drops_its_work(any_device):
    x, stream = lw.zeros(4), scheduled()
    stream.suspend()
    count_below.over(4, stream)(x, 4)
    stream.cancel()
    with pytest.raises(lw.CancelledError):
        x.numpy()
    count_below.over(4, stream)(x, 4)
    assert not stream.done
    stream.resume()
    assert x.numpy().sum() == 4


def test_a_graph_is_cancelled_and_launches_again(start):
    x = lw.zeros(4)
    with lw.capture() as graph:
        count_below.over(4)(x, 4)
    with lw.Stream() as stream:
        for done in (1, 2, 3):
            graph.launch()
            start()
            graph.launch()
            stream.cancel()
            with pytest.raises(lw.CancelledError):
                x.numpy()
            assert x[0] == done


def test_a_graph_that_is_queued_as_a_cancel_comes_runs_or_raises(start):
    x = lw.zeros(4)
    with lw.capture() as graph:
        count_below.over(4)(x, 4)
    with lw.Stream() as stream:
        graph.launch()
        start()
        with before("StreamImpl._make_room", stream.cancel):
            stream._impl._limit = stream._impl.submitted
            graph.launch()
        with pytest.raises(lw.CancelledError):
            x.numpy()
        with suppress(lw.CancelledError):
            stream.synchronize()


def test_a_buffer_that_a_cancelled_launch_only_read_keeps_its_values(any_device):
    buffer, stream = lw.Buffer(np.arange(4.0)), scheduled()
    stream.suspend()
    copy_of.over(4, stream)(lw.empty(4), buffer)
    stream.cancel()
    copy_of.over(4)(x := lw.empty(4), buffer)
    assert x.numpy().tolist() == buffer.numpy().tolist() == [0, 1, 2, 3]
    with pytest.raises(lw.CancelledError):
        stream.synchronize()


@lw.kernel
def copy_of(destination, source):
    destination[lw.index()] = source[lw.index()]


def test_cancels_that_no_wait_follows_do_not_pile_up(any_device):
    stream, x = scheduled(), lw.zeros(4)
    stream.suspend()
    for _ in range(50):
        x.fill(0)
        count_below.over(4, stream)(x, 4)
        stream.cancel()
    assert len(stream._impl._due) <= 2
    with pytest.raises(lw.CancelledError):
        stream.synchronize()
    stream.synchronize()


def test_another_compiler_s_kernel_is_named_and_holds_up_neither_a_fork_nor_exit(python, tmp_path):
    (source := tmp_path / "endless.c").write_text(
        "void endless(volatile long **words) { for (**words = 1;;) {} }"
    )
    subprocess.run(["cc", "-c", "-fPIC", source, "-o", tmp_path / "endless.o"], check=True)
    run = python(
        f"""
        import os
        flag = lw.zeros(1, np.int64)
        started = flag.host_view()
        lw.load_module("{tmp_path}/endless.o").kernel("endless")[1, 1](flag)
        while not started[0]:
            pass
        lw.current_stream().cancel()
        if not os.fork():
            os._exit(0)
        """,
        LANEWISE_DEVICE="cpu",
    )
    assert run.returncode == 0 and run.stderr.count("endless can't be stopped") == 1


def test_cancelled_work_shows_in_a_trace(start, hold, tmp_path):
    with lw.trace(tmp_path / "trace.json"), lw.Stream() as stream:
        start()
        stream.call(int)
        count_below.over(4)(x := lw.zeros(4), 4)
        stream.cancel()
        with pytest.raises(lw.CancelledError):
            x.numpy()
    assert "count_below" in json.dumps(json.loads((tmp_path / "trace.json").read_text()))


def test_a_timeout_cancels_nothing(any_device, hold):
    async def wait(stream):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(stream, 0.01)

    with lw.Stream() as stream:
        go_on = hold(stream)
        count_below.over(4)(x := lw.zeros(4), 4)
        with pytest.raises(TimeoutError):
            stream.synchronize(timeout=0.01)
        asyncio.run(wait(stream))
        go_on()
    assert x.numpy().sum() == 4


@pytest.fixture
def ctrl_c():
    """Sends it once this thread is in a wait."""
    main = threading.get_ident()

    def send():
        while True:
            frames = traceback.walk_stack(sys._current_frames()[main])
            if any(frame.f_code.co_name in ("_wait", "select") for frame, _ in frames):
                time.sleep(0.05)
                return signal.pthread_kill(main, signal.SIGINT)
            time.sleep(0.01)

    return threading.Thread(target=send, daemon=True).start


async def wait_for(waiter):
    await waiter


WAITS = {
    "read": lambda x: x.numpy(),
    "thread": lambda x: lw.synchronize(),
    "stream": lambda x: lw.current_stream().synchronize(),
    "event": lambda x: lw.current_stream().record().synchronize(),
    "device": lambda x: x.device.synchronize(),
    "await": lambda x: asyncio.run(wait_for(lw.current_stream())),
    "another stream": lambda x: (lw.copy(lw.empty(1), x, s := lw.Stream()), s.synchronize()),
    "room": lambda x: [x.fill(0) for _ in range(10_000)],
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_ctrl_c_cancels_the_work_that_it_waited_for(start, ctrl_c, wait):
    x = start()
    with pytest.raises(KeyboardInterrupt):
        ctrl_c()
        wait(x)
    lw.synchronize()
    with pytest.raises(lw.CancelledError, match="Ctrl-C"):
        x.numpy()
    assert x[0] == 0


@pytest.mark.parametrize("call", ["load", "free"])
def test_ctrl_c_ends_a_driver_s_wait_for_a_running_kernel(start, any_device, monkeypatch, call):
    if "host_memory" in any_device.features:
        pytest.skip("the CPU's driver waits for nothing")
    driver, queue, pool = any_device._impl.driver, lw.current_stream()._impl._queue, lw.Pool()
    real, main, constant = getattr(driver, call), threading.get_ident(), random.random()
    ctrl_c = threading.Timer(0.05, signal.pthread_kill, [main, signal.SIGINT])

    def waiting(*arguments):
        if not ctrl_c.ident:  # a launch may load more than one variant
            ctrl_c.start()
        if any_device.backend != "cuda":  # which does wait
            queue.wait()
        return real(*arguments)

    def store(y):
        y[0] = constant

    lw.empty(4, pool=pool)
    x = start()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(driver, call, waiting)
        pool.trim() if call == "free" else lw.kernel(store).over(1)(x)
        lw.synchronize()
    with pytest.raises(lw.CancelledError):
        x.numpy()


def test_a_cancel_calls_no_driver_that_is_waiting_for_kernels(start, any_device, monkeypatch):
    if "host_memory" in any_device.features:
        pytest.skip("the CPU's driver waits for nothing")
    driver, pool, streams = any_device._impl.driver, lw.Pool(), [lw.Stream(), lw.Stream()]
    free, queue, is_waiting = driver.free, driver.queue, threading.Event()

    def waiting(*arguments):
        is_waiting.set()
        for stream in streams:
            stream._impl._queue.wait()
        is_waiting.clear()
        return free(*arguments)

    def blocked(handle):
        assert not is_waiting.is_set(), "NVIDIA's driver would block here until all kernels end"
        return queue(handle)

    lw.empty(4, pool=pool)
    outputs = []
    for stream in streams:
        with stream:
            outputs.append(start())
    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as other:
        patch.setattr(driver, "free", waiting), patch.setattr(driver, "queue", blocked)
        trimmed = other.submit(pool.trim)
        assert is_waiting.wait(30)
        for stream in streams:
            stream.cancel()
        trimmed.result()
    for x in outputs:
        with pytest.raises(lw.CancelledError):
            x.numpy()


def test_ctrl_c_cancels_no_work_that_it_did_not_wait_for(start, ctrl_c, hold):
    with lw.Stream() as other:
        go_on = hold(other)
        count_below.over(4)(beside := lw.zeros(4), 4)
    x, later = start(), lw.zeros(4)
    count_below.over(4)(later, 4)
    with pytest.raises(KeyboardInterrupt):
        ctrl_c()
        x.numpy()
    go_on()
    assert beside.numpy().sum() == later.numpy().sum() == 4


@lw.kernel
def keep_writing(x, steps):
    for _ in range(steps):
        lw.atomic.add(x, lw.index(), 1)


def test_after_ctrl_c_no_kernel_writes_a_numpy_array(any_device, ctrl_c):
    x = np.zeros(1000, np.int64)
    keep_writing.over(x.size)(x, 0)
    with pytest.raises(KeyboardInterrupt):
        ctrl_c()
        keep_writing.over(x.size)(x, STEPS // 20)
    x[:] = 0
    any_device.synchronize()
    assert not x.any()


def test_ctrl_c_waits_for_a_work_item_that_is_in_a_host_function(ctrl_c):
    returned = threading.Event()

    @lw.host_function
    def slow() -> int:
        returned.wait(0.6)
        returned.set()
        return 1

    @lw.kernel
    def store(x):
        x[0] = slow()

    store.over(0, device="cpu")(x := np.zeros(1))
    with pytest.raises(KeyboardInterrupt):
        ctrl_c()
        store.over(1, device="cpu")(x)
    assert returned.is_set()


def test_on_the_cpu_long_launches_starve_no_other_stream():
    with lw.device("cpu"):
        flag, streams = lw.zeros(1, np.int32), [lw.Stream(priority=k) for k in (0, 0, 1)]
        for stream in streams:
            spin.over(1 << 16, stream)(lw.zeros(1), lw.zeros_like(flag), STEPS)
        x = lw.zeros(4)
        for _ in range(20):
            count_below.over(4)(x, 4)
            lw.synchronize(timeout=30)
        assert x[0] == 20 and not any(stream.done for stream in streams)
        for stream in streams:
            stream.cancel()
        with pytest.raises(lw.CancelledError):
            lw.device().synchronize()


def test_dropped_streams_give_their_memory_back(python, device):
    run = python(
        """
        import os

        def resident():
            with open("/proc/self/statm") as statm:
                return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

        def use(count):
            streams = [lw.Stream() for _ in range(count)]
            for stream in streams:
                lw.copy(x, y, stream)
                stream.synchronize()
            return resident()

        x, y = lw.zeros(4), lw.ones(4)
        use(100)
        lw.synchronize()
        before, peak = resident(), use(1000)
        lw.synchronize()
        print(resident() - before < (peak - before) / 5, use(10) and x[0])
        """,
        LANEWISE_DEVICE=str(device),
    )
    assert (run.stdout, run.stderr) == ("True 1.0\n", "")
