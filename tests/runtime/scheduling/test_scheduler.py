"""Scheduled streams are ordinary streams that can be suspended, and that lose no work."""

import asyncio
import gc
import pickle
import threading
import time
import warnings

import numpy as np
import pytest

import lanewise as lw
from runtime.delays import mix

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@lw.kernel
def bump(x):
    x[lw.index()] += 1


@pytest.fixture
def scheduler(any_device):
    scheduler = lw.Scheduler(lw.policies.Priority())
    yield scheduler
    for stream in scheduler.streams:
        stream.resume()


@pytest.fixture
def stream(scheduler):
    stream = scheduler.stream(name="batch")
    yield stream
    stream.resume()


def test_it_is_a_stream_with_what_it_was_given(scheduler, any_device):
    stream = scheduler.stream(priority=3, share=2, name="serve")
    assert isinstance(stream, lw.Stream) and stream.done and not stream.suspended
    assert (stream.priority, stream.share, stream.name) == (3, 2.0, "serve")
    assert (stream.device, stream.scheduler, scheduler.streams) == (any_device, scheduler, [stream])
    with stream:
        assert lw.current_stream() is stream


def test_every_kind_of_command_runs_in_order(stream):
    values, seen = np.arange(3_000_000, dtype=np.int32), []
    with stream:
        x = lw.asarray(values)
        start = stream.record(timing=True)
        y = lw.full(x.shape, 5, np.int32)
        mix.over(x.size)(y, x, 0)
        bump.over(x.size)(x)
        end = stream.record(timing=True)
        stream.call(lambda: seen.append(end.done))
        with lw.capture() as graph:
            bump.over(x.size)(y)
            lw.copy(x[:10], y[:10])
        graph.launch()
        bump.over(7)(host := np.zeros(7))
        lw.synchronize()
        assert stream.done and seen == [True] and end.seconds_since(start) > 0
        np.testing.assert_array_equal(y.numpy(), values + 16)
        assert x[9] == 25 and x[10] == 11 and host.sum() == 7


def test_a_failure_is_raised_once_by_a_wait_or_a_later_launch(stream):
    x = lw.zeros(4, np.int32)
    bump.over(5, stream)(x)
    with pytest.raises(IndexError):
        stream.synchronize()
    bump.over(5, stream)(x)
    while not stream.done:
        time.sleep(0.001)
    with pytest.raises(IndexError):
        bump.over(4, stream)(x)
    stream.call(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        stream.synchronize()
    assert x.numpy().tolist() == [2] * 4


def test_a_suspended_stream_holds_its_commands_and_those_that_depend_on_them(scheduler, stream):
    x, called = lw.zeros(4, np.int32, memory="host"), []
    raw = x.host_view()
    stream.suspend()
    bump.over(4, stream)(x)
    stream.call(lambda: called.append(1))
    followers = scheduler.stream(priority=1), lw.Stream()
    for follower in followers:
        bump.over(4, follower)(x)
    with scheduler.stream():
        assert lw.sum(lw.ones(9, np.int32)).item() == 9
    time.sleep(0.02)
    assert not (raw.any() or called or any(each.done for each in (stream, *followers)))
    stream.resume()
    assert x.numpy().tolist() == [3] * 4


def test_work_from_before_a_suspension_can_be_waited_for(stream):
    x, y = lw.zeros(4, np.int32), lw.zeros(4, np.int32)
    bump.over(4, stream)(x)
    while stream.stats().queued:
        time.sleep(0.001)
    stream.suspend()
    bump.over(4, stream)(y)
    bump.over(4)(x)
    assert x.numpy().tolist() == [2] * 4 and not stream.done


def test_a_suspended_stream_with_no_work_is_done(stream):
    lw.zeros(4, np.int32).to(stream.device)
    stream.record().synchronize()
    stream.suspend()
    stream.synchronize(timeout=30)
    assert stream.done


@pytest.mark.parametrize("wait", ["stream", "event", "device", "follower", "await", "array"])
def test_a_wait_that_only_a_resume_can_end_warns_once_and_answers_its_timeout(stream, wait):
    x, follower = lw.zeros(4, np.int32), lw.Stream()
    stream.suspend()
    bump.over(4, stream)(x)
    event = stream.record()
    follower.wait(event)

    async def awaiting():
        await asyncio.wait_for(stream, 0.02)

    with pytest.warns(RuntimeWarning, match="'batch'.*suspended") as caught:
        for _ in range(2):
            if wait == "array":
                threading.Timer(0.3, stream.resume).start()
                assert x[0] == 1
                break
            with pytest.raises(TimeoutError):
                if wait == "await":
                    asyncio.run(awaiting())
                waited = {"stream": stream, "event": event, "device": x.device}.get(wait, follower)
                waited.synchronize(timeout=0.02)
    assert len(caught) == 1
    stream.resume()
    assert x.numpy().tolist() == [1] * 4


def test_a_full_queue_makes_the_caller_wait(stream):
    x = lw.zeros(1, np.int32)
    for _ in range(7000):  # of which the host hasn't heard that they have finished
        bump.over(1, stream)(x)
    while stream.stats().queued:
        time.sleep(0.001)
    stream.suspend()
    held = []

    def on_warning(message, *details):
        held.append(stream.stats().queued)
        stream.resume()

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = on_warning
        for _ in range(9000):
            bump.over(1, stream)(x)
    assert len(held) == 1 and 4096 <= held[0] <= 8192
    assert x.item() == 16000


def test_memory_is_not_reused_under_held_work_and_nobody_waits_for_it(stream):
    pool, total = lw.Pool(), lw.zeros(1 << 20, np.int32)
    stream.suspend()
    for _ in range(20):
        ones = lw.full(total.shape, 1, np.int32, pool=pool)
        with stream:
            lw.copy(total, ones)
        del ones
        assert lw.full(total.shape, 7, np.int32, pool=pool)[-1] == 7
    del pool
    lw.synchronize()
    stream.resume()
    assert (total.numpy() == 1).all()


def test_the_figures_count_commands_and_times(stream):
    x = lw.ones(100, np.int32)
    y = x.copy()
    lw.synchronize()
    assert stream.stats() == (0, 0, 0)
    stream.suspend()
    start = time.perf_counter()
    for _ in range(3):
        mix.over(100, stream)(x, y, 1000)
    time.sleep(0.02)
    held = stream.stats()
    assert held.queued == 3 and held.waiting_seconds >= 0.02 and held.device_seconds == 0
    stream.resume()
    stream.synchronize()
    queued, waiting, running = stream.stats()
    assert queued == 0 and running > 0
    assert held.waiting_seconds <= waiting <= time.perf_counter() - start - running


def test_commands_go_on_while_python_keeps_the_gil(python):
    run = python("""
        import ctypes
        @lw.kernel
        def bump(x):
            x[lw.index()] += 1
        x = lw.zeros(1, np.int32, memory="host")
        raw = x.host_view()
        stream = lw.Scheduler(lw.policies.Priority()).stream()
        stream.suspend()
        for _ in range(200):
            bump.over(1, stream)(x)
        import sys, time
        sys.setswitchinterval(100)
        stream.resume()
        end = time.monotonic() + 60
        while raw[0] < 200 and time.monotonic() < end:
            ctypes.PyDLL(None).usleep(1000)
        print(raw[0])
    """)
    assert run.stdout == "200\n", run.stderr


def test_dropping_a_stream_and_its_scheduler_loses_no_work(any_device):
    x, threads = lw.zeros(4, np.int32), set(threading.enumerate())
    for _ in range(20):
        stream = lw.Scheduler(lw.policies.Share()).stream()
        stream.suspend()
        bump.over(4, stream)(x)
        stream.call(int)
        del stream
    assert x.numpy().tolist() == [20] * 4
    for thread in set(threading.enumerate()) - threads:
        thread.join(30)
        assert not thread.is_alive()


def test_a_suspended_stream_that_only_a_cycle_keeps_holds_up_no_wait(scheduler):
    x, cycle = lw.zeros(4, np.int32), [scheduler.stream()]
    cycle[0].suspend()
    bump.over(4, cycle[0])(x)
    done = cycle[0].record()
    cycle.append(cycle)
    gc.collect()  # which makes the cycle old
    del cycle
    with pytest.warns(RuntimeWarning, match="suspended"):
        done.synchronize(timeout=10)
    assert x.numpy().tolist() == [1] * 4


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_a_scheduler_goes_on_after_its_thread_failed_to_start(scheduler, monkeypatch, error):
    def start(thread):
        raise error

    x = lw.zeros(4, np.int32)
    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(threading.Thread, "start", start)
        scheduler.stream()
    stream = scheduler.stream()
    bump.over(4, stream)(x)
    stream.synchronize(timeout=30)
    assert x.numpy().tolist() == [1] * 4 and scheduler.streams == [stream]


def test_closing_the_context_loses_no_work_and_lets_it_go(device):
    gone = []
    with lw.Context(device) as context:
        context.on_close(lambda: gone.append(1))
        scheduler = lw.Scheduler(lw.policies.Priority())
        streams, x = [scheduler.stream(), scheduler.stream()], lw.zeros(4, np.int32)
        for stream in streams:
            stream.suspend()
            bump.over(4, stream)(x)
    assert x.numpy().tolist() == [2] * 4
    for refused in (stream.suspend, scheduler.stream):
        with pytest.raises(RuntimeError, match="no new work"):
            refused()
    del scheduler, streams, stream, x, refused
    lw.synchronize()
    assert gone == [1]


HELD = """
    import os, signal, threading, warnings
    @lw.kernel
    def say(x):
        x[0] += 1
        print(x[0])
    x = lw.zeros(1, np.int32)
    stream = lw.Scheduler(lw.policies.Priority()).stream(name="batch")
    stream.suspend()
    say.over(1, stream)(x)
"""


def test_exit_finishes_held_work(python):
    run = python(HELD + "    stream.call(lambda: print('called'))")
    assert (run.returncode, run.stdout, run.stderr) == (0, "1\ncalled\n", "")


@pytest.mark.parametrize("wait", ["x.numpy()", "[x.fill(0) for _ in iter(int, 1)]"])
def test_ctrl_c_ends_a_wait_for_a_resume(python, wait):
    program = f"""
    def interrupt(message, *details):
        print(message)
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    warnings.showwarning = interrupt
    with stream:
        {wait}
    """
    run = python(HELD + program)
    assert "'batch'" in run.stdout and run.stderr.endswith("KeyboardInterrupt\n"), run.stderr


def test_a_forked_child_goes_on_with_its_scheduler_and_is_told_of_held_work(python):
    program = """
    running, y = stream.scheduler.stream(), lw.zeros(1, np.int32)
    @lw.kernel
    def bump(y):
        y[0] += 1
    for _ in range(100):
        bump.over(1, running)(y)
    if not (child := os.fork()):
        bump.over(1, running)(y)
        print(y.item(), running.stats().queued, flush=True)
        try:
            x.item()
        except lw.DriverError as error:
            print("forked" in str(error), flush=True)
        os._exit(0)
    os.waitpid(child, 0)
    """
    run = python(HELD + program, LANEWISE_DEVICE="cpu")
    assert (run.returncode, run.stdout, run.stderr) == (0, "101 0\nTrue\n1\n", "")


@pytest.mark.parametrize("share", [0, -1, float("nan"), float("inf"), 10**400, "1", 1j])
def test_a_share_that_is_not_a_positive_number_is_refused(share):
    scheduler = lw.Scheduler(lw.policies.Share())
    stream = scheduler.stream(share=2)
    for refused in (scheduler.stream, lambda share: scheduler.update(stream, 5, share)):
        with pytest.raises(TypeError if isinstance(share, str | complex) else ValueError) as error:
            refused(share=share)
        assert isinstance(error.value, lw.Error) and "share" in str(error.value)
    assert (scheduler.streams, stream.priority, stream.share) == ([stream], 0, 2)


def test_a_stream_of_another_device_or_scheduler_is_refused(device, other_device):
    scheduler, elsewhere = (lw.Scheduler(lw.policies.Share(), d) for d in (device, other_device))
    for stream in (elsewhere.stream(), lw.Stream()):
        with pytest.raises(ValueError, match="is no stream of"):
            scheduler.update(stream, share=2)
    with pytest.raises(lw.LaunchError, match="discrete"):
        bump.over(4, elsewhere.stream())(lw.zeros(4, np.int32))


@pytest.mark.parametrize(
    "answer", [[(0, 1)], [(0, 1), 5], [(0, 1), (0.5, 1)], [(0, 0)] * 2, [(0, 1), (0, None)], None]
)
def test_a_bad_answer_from_a_policy_is_refused_and_changes_nothing(answer):
    class Faulty(lw.policies.Policy):
        def assign(self, streams):
            return [(10**30, None)] if len(streams) == 1 else answer

    scheduler = lw.Scheduler(Faulty())
    with scheduler.stream() as stream:
        with pytest.raises(lw.Error, match=r"Faulty\(\)"):
            scheduler.stream()
        assert scheduler.streams == [stream] and lw.ones(3, np.int32)[2] == 1


def test_other_misuse_is_refused():
    scheduler = lw.Scheduler(lw.policies.Priority())
    for misuse in (
        lambda: lw.Scheduler(lw.policies.Priority),
        lambda: lw.Scheduler("priority"),
        lambda: scheduler.stream(priority=0.5),
        lambda: scheduler.stream(name=3),
        lambda: scheduler.update(None),
        lambda: pickle.dumps(scheduler),
        lw.ScheduledStream,
    ):
        with pytest.raises(TypeError) as error:
            misuse()
        assert isinstance(error.value, lw.Error)
