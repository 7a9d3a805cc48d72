"""Timeouts, `await`, and what a wait doesn't wait for."""

import asyncio
import signal
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from runtime.failing import count_below


@lw.kernel
def until_told(flag):
    for _ in range(2_000_000_000):
        if lw.atomic.load(flag, 0):
            break
        lw.fence()


@pytest.fixture
def x(any_device):
    x = lw.zeros(4, np.int32)
    count_below.over(0)(x, 0)
    return x


@pytest.fixture(params=["call", "kernel"])
def block(request, any_device, hold):
    """Stops the current stream, on the host or on the device. Gives what lets it go on."""
    flag = lw.zeros(1, np.int32, memory="host")
    view = flag.host_view()
    until_told.over(0)(flag)

    def with_a_kernel():
        until_told.over(1)(flag)
        return lambda: view.fill(1)

    yield with_a_kernel if request.param == "kernel" else lambda: hold(lw.current_stream())
    view.fill(1)


WAITERS = {
    "stream": lw.current_stream,
    "event": lambda: lw.current_stream().record(),
    "device": lw.device,
    "thread": lambda: lw,
    "shared stream": lambda: lw.Stream.from_native(lw.current_stream().native),
}


@pytest.mark.parametrize("name", WAITERS)
def test_a_wait_times_out_and_can_be_repeated(x, block, name):
    with lw.Stream():
        early = WAITERS[name]()
        go_on = block()
        count_below.over(4)(x, 3)
        waiter = WAITERS[name]() if name == "event" else early
        for timeout in (0.03, *[0] * 2000):  # more than a driver's queue has places
            start = time.monotonic()
            with pytest.raises(TimeoutError, match=f"{x.device} .* {timeout} s") as caught:
                waiter.synchronize(timeout=timeout)
            assert time.monotonic() - start >= timeout and isinstance(caught.value, lw.Error)
        go_on()
        with pytest.raises(ValueError, match="past 3"):
            waiter.synchronize(timeout=60)
        waiter.synchronize(timeout=float("inf"))
    assert x.numpy().tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("name", WAITERS)
@pytest.mark.parametrize(
    ("timeout", "kind"), [(-1, ValueError), (float("nan"), ValueError), ("1", TypeError)]
)
def test_a_bad_timeout_is_refused(name, timeout, kind):
    with lw.Stream(), pytest.raises(kind, match=f"timeout .*{timeout}") as caught:
        WAITERS[name]().synchronize(timeout)
    assert isinstance(caught.value, lw.Error)


@pytest.mark.parametrize("name", ["stream", "event"])
def test_await_leaves_the_loop_free_and_raises_the_failure_to_its_task(x, block, name):
    async def main():
        go_on = block()
        count_below.over(4)(x, 3)
        waiter = WAITERS[name]()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(waiter, 0.01)
        asyncio.get_running_loop().call_later(0.01, go_on)
        others = asyncio.gather(*map(wait, [waiter] * 20))
        outcomes = await asyncio.gather(waiter, return_exceptions=True)
        assert waiter.done and await others == [None] * 20
        assert x.numpy().tolist() == [1, 1, 1, 0]
        return [type(outcome) for outcome in outcomes if outcome is not None]

    async def wait(waiter):
        return await waiter

    assert asyncio.run(main()) == [ValueError]


def test_await_covers_only_the_work_so_far(x, hold):
    async def main():
        stream = lw.current_stream()
        go_on = hold(stream)
        waiting = asyncio.ensure_future(stream)
        await asyncio.sleep(0)
        finish = hold(stream)
        go_on()
        await waiting
        assert not stream.done
        finish()

    asyncio.run(main())


@pytest.mark.parametrize("limit", [3, 4])
@pytest.mark.parametrize("read", [False, True])
def test_a_wait_does_not_wait_for_later_work_even_after_a_failure(x, block, limit, read):
    stream, later = lw.current_stream(), lw.zeros(4, np.int32)
    count_below.over(4)(x, limit)
    event = stream.record()
    go_on, raised = block(), []
    for _ in range(2):
        try:
            x.numpy() if read else event.synchronize()
        except ValueError as error:
            raised.append(error)
    assert len(raised) == 4 - limit and x.numpy().sum() == limit and not stream.done
    count_below.over(4)(later, 1)
    go_on()
    with pytest.raises(ValueError, match=r"past 1 .*3 in all"):
        stream.synchronize()


def test_a_read_does_not_wait_for_a_later_kernel_that_waits_for_the_host(device):
    gate = threading.Event()

    @lw.host_function
    def opened() -> bool:
        return gate.wait(20)

    @lw.kernel
    def ask(answer):
        answer[0] = opened()

    x, answer = lw.zeros(4, np.int32), lw.zeros(1, bool)
    ask.over(0)(answer)
    count_below.over(4)(x, 4)
    ask.over(1)(answer)
    assert x[0] == 1
    gate.set()
    assert answer[0]


def test_a_graph_s_failure_is_raised_for_each_launch_of_it(x, hold):
    with lw.capture() as graph:
        count_below.over(4)(x, 2)
    stream = lw.current_stream()
    first = hold(stream)
    before = stream.record()
    graph.launch()
    after, second = stream.record(), hold(stream)
    graph.launch()
    first()
    while not after.done:
        pass
    before.synchronize()
    with pytest.raises(ValueError, match="2 in all"):
        after.synchronize()
    second()
    with pytest.raises(ValueError, match="2 in all"):
        stream.synchronize()


def test_a_held_stream_takes_more_than_the_driver_s_queue_would(x, hold):
    go_on = hold(lw.current_stream())
    for _ in range(3000):
        count_below.over(4)(x, 4)
    go_on()
    assert x[0] == 3000


@pytest.mark.parametrize("name", ["stream", "device", "thread", "shared stream"])
def test_a_wait_for_finished_work_needs_no_time(x, name):
    with lw.Stream() as stream, ThreadPoolExecutor(1) as other:
        lw.device().synchronize()
        waiter = WAITERS[name]()
        for _ in range(20):
            other.submit(count_below.over(4, stream), x, 4).result()
            assert stream._impl._queue.wait()  # which the runtime doesn't hear of
            waiter.synchronize(timeout=0)


@pytest.mark.parametrize("room", range(4))
def test_a_call_that_finds_the_queue_full_runs(x, room):
    with lw.Stream() as stream:
        inner, outcomes = stream._impl, []
        count_below.over(4)(x, 3)
        while not stream.done:
            pass
        inner._limit = inner.submitted + room
        stream.call(lambda: outcomes.append("ran"))
        with pytest.raises(ValueError, match="past 3"):
            stream.synchronize()
        assert outcomes == ["ran"]


def test_a_dropped_pool_makes_no_wait_cover_another_stream(any_device, hold):
    with lw.Stream() as stream:
        go_on = hold(stream)
        lw.zeros(4, pool=lw.Pool())
    lw.synchronize()
    assert not stream.done
    go_on()


ENDLESS = """
import asyncio, os, signal, sys, threading, time

@lw.kernel
def spin(x, steps):
    for _ in range(steps):
        x[0] = x[0] * 0.5 + 1

async def wait(waiter):
    await waiter

def interrupt():
    global sent, used
    time.sleep(0.2)
    start = time.clock_gettime(clock)
    time.sleep(0.4)
    used, sent = time.clock_gettime(clock) - start, time.monotonic()
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
clock = time.pthread_getcpuclockid(threading.get_ident())
"""


@pytest.mark.parametrize(
    "wait",
    [
        "stream.synchronize(timeout=100)",
        "stream.call(print); stream.record().synchronize()",
        "asyncio.run(wait(stream))",
        "while True: spin.over(1)(x, 0); stream.record()",
    ],
)
def test_a_long_wait_sleeps_and_ctrl_c_ends_it_and_then_the_process(python, device, wait):
    text = f"""
        with lw.Context([lw.device()]):
            x, stream = lw.zeros(1), lw.current_stream()
            lw.zeros(1, pool=lw.Pool())
            spin.over(1)(x, 2**60)
            threading.Thread(target=interrupt).start()
            try:
                {wait}
            except KeyboardInterrupt:
                print(time.monotonic() - sent, used / 0.4)
            del x, stream
    """
    run = python(ENDLESS + textwrap.dedent(text), LANEWISE_DEVICE=str(device))
    assert (run.returncode, run.stderr) == (0, "")
    print("seconds to answer Ctrl-C, and the part of a core in use:", run.stdout)
    assert float(run.stdout.split()[1]) < 0.5


def test_the_work_that_ctrl_c_left_in_a_context_delays_no_other_wait(python):
    run = python(
        """
        import signal, threading
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        gate, opened = threading.Event(), []
        try:
            with lw.Context("cpu"), lw.Stream():
                lw.current_stream().call(lambda: opened.append(gate.wait(20)))
                lw.zeros(1, pool=lw.Pool())
                signal.setitimer(signal.ITIMER_REAL, 0.1)
                lw.synchronize()
        except KeyboardInterrupt:
            lw.synchronize()
            gate.set()
            lw.device("cpu").synchronize()
        print(opened)
        """
    )
    assert (run.stdout, run.stderr) == ("[True]\n", "")


@pytest.mark.parametrize("started", [False, True])
def test_a_stream_works_after_ctrl_c_as_a_call_starts_its_thread(x, monkeypatch, started):
    start, calls = threading.Thread.start, []

    def interrupted(thread):
        steps = [lambda: signal.raise_signal(signal.SIGINT), lambda: start(thread)]
        for step in reversed(steps) if started else steps:
            step()

    with lw.Stream() as stream:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(threading.Thread, "start", interrupted)
            stream.call(lambda: calls.append(1))
        stream.call(lambda: calls.append(2))
        stream.synchronize(timeout=30)
    assert calls == [1, 2]
