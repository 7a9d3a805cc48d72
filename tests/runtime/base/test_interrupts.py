"""Ctrl-C: a wait or a compile answers it, and the runtime works wherever it came."""

import contextvars
import gc
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise._native import Lock, critical_section
from lanewise.api.launch.launcher import Launcher
from lanewise.runtime.base.process import bookkeeping
from lanewise.runtime.memory.allocator import segment_at
from runtime.failing import count_below
from runtime.moments import before
from stress.kernels import gather


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def test_ctrl_c_as_a_failure_is_explained_does_not_lose_it(any_device):
    x = lw.zeros(4, np.int32)
    count_below.over(4)(x, 1)
    with pytest.raises(KeyboardInterrupt), before("States.settle", ctrl_c):
        lw.synchronize()
    with pytest.raises(ValueError, match=r"past 1 .*3 in all"):
        x.numpy()
    count_below.over(4)(x, 2)
    with pytest.raises(ValueError, match="past 2") as caught:
        lw.synchronize()
    assert not hasattr(caught.value, "__notes__")


def test_streams_whose_failures_ctrl_c_met_are_used_again(any_device):
    with lw.Context([lw.device()]):
        x, streams = lw.zeros(4, np.int32), [lw.Stream() for _ in range(8)]
        handles = {stream._impl.handle for stream in streams}
        for stream in streams:
            count_below.over(4, stream)(x, 1)
            with pytest.raises(KeyboardInterrupt), before("States.settle", ctrl_c):
                stream.synchronize()
            with pytest.raises(ValueError, match="past 1"):
                x.numpy()
        del stream, streams
        gc.collect()
        assert {lw.Stream()._impl.handle for _ in range(100)} <= handles


def test_memory_that_was_freed_as_ctrl_c_came_is_not_used_again(device, monkeypatch):
    pool, free = lw.Pool(), device._impl.driver.free
    lw.empty(4, pool=pool)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(device._impl.driver, "free", lambda *args: (free(*args), ctrl_c()))
        pool.trim()
    assert pool.stats().cached == 0


def test_ctrl_c_at_any_point_in_a_context_s_pool_leaves_other_pools_whole(python):
    program = """
        import contextvars, gc, itertools, signal, sys

        POOL = "allocator.py", "free_list.py"

        def use_a_context(left):
            def watch(frame, event, _):
                is_pool = frame.f_code.co_filename.endswith(POOL)
                if is_pool and event in ("call", "c_return") and next(left) == 0:
                    signal.raise_signal(signal.SIGINT)

            sys.setprofile(watch)
            with lw.Context([lw.device("cpu")]):
                lw.empty(4)
                lw.empty(1 << 20)

        gc.freeze()
        others = []
        for point in itertools.count():
            others.append(lw.empty(1, device="cpu", pool=lw.Pool("cpu")))
            try:
                contextvars.copy_context().run(use_a_context, left := itertools.count(point, -1))
            except KeyboardInterrupt:
                pass
            sys.setprofile(None)
            gc.collect()
            lw.synchronize()
            assert all(lw.allocation_info(each.ptr) for each in others)
            if next(left) >= 0:
                break
        print(point > 100)
    """
    run = python(program)
    assert (run.returncode, run.stdout, run.stderr) == (0, "True\n", "")


def test_a_context_is_released_although_ctrl_c_came_halfway(device, monkeypatch):
    context, free = lw.Context([device]), device._impl.driver.free
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt), context:
        addresses = [lw.empty(1, memory=memory).ptr for memory in ("device", "host")]
        gc.collect()
        lw.synchronize()
        patch.setattr(device._impl.driver, "free", lambda *args: (free(*args), ctrl_c()))
        assert all(map(segment_at, addresses))
    assert not any(map(segment_at, addresses))


@pytest.mark.parametrize(
    ("name", "moment"),
    [("Condition._release_save", "return"), ("Condition._acquire_restore", "call")],
)
def test_ctrl_c_as_a_thread_of_ours_starts_is_not_taken_for_a_lack_of_threads(device, name, moment):
    scheduler, interval = lw.Scheduler(lw.policies.Priority()), sys.getswitchinterval()
    sys.setswitchinterval(10)  # so that the thread has to be waited for
    try:
        with pytest.raises(KeyboardInterrupt), before(name, ctrl_c, moment):
            scheduler.stream()
    finally:
        sys.setswitchinterval(interval)
    with scheduler.stream():
        assert lw.ones(1).item() == 1


def test_a_lack_of_threads_is_not_taken_for_a_ctrl_c_that_is_being_handled(device, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    scheduler = lw.Scheduler(lw.policies.Priority())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    try:
        ctrl_c()
    except KeyboardInterrupt:
        with pytest.raises((lw.Error, KeyboardInterrupt), match="has no thread"):
            scheduler.stream()


def test_ctrl_c_in_a_wait_for_a_suspended_stream_is_not_taken_for_exit(python):
    program = """
        import contextlib, itertools, signal, sys, threading, warnings

        def watch(frame, event, _):
            if frame.f_code.co_filename == threading.__file__ and next(left) == 0:
                signal.raise_signal(signal.SIGINT)

        warnings.simplefilter("ignore")
        stream = lw.Scheduler(lw.policies.Priority(), "cpu").stream()
        stream.suspend()
        with stream:
            lw.zeros(4, device="cpu")
        for point in range(20):
            left = itertools.count(point, -1)
            with contextlib.suppress(KeyboardInterrupt, TimeoutError):
                sys.setprofile(watch)
                stream.synchronize(timeout=0)
            sys.setprofile(None)
        print(stream.suspended, threading.main_thread().is_alive())
    """
    run = python(program)
    assert (run.returncode, run.stdout) == (0, "True True\n"), run.stderr


def test_a_variant_that_was_linked_as_ctrl_c_came_stays_alive(device, monkeypatch):
    kernel, link = lw.kernel(gather.__wrapped__).over(4), Launcher._variant
    x, source = lw.zeros(4, np.int64), lw.asarray(np.arange(8))
    kernel(x, source, 1, 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Launcher, "_variant", lambda *args: (link(*args), ctrl_c()))
        kernel(x, source, 1, -2)
    gc.collect()
    kernel(x, source, 1, -2)
    assert x.numpy().tolist() == [6, 7, 0, 1]


def test_a_capture_that_ctrl_c_left_open_ends_no_other_block():
    block = lw.capture()
    contextvars.Context().run(block.__enter__)
    with lw.Stream() as stream:
        del block
        assert lw.current_stream() is stream


@pytest.mark.parametrize("target", ["sm_90", "cpu"])
def test_ctrl_c_after_any_call_of_llvm_leaves_the_process_whole(python, target):
    program = f"""
        import gc, itertools, math, signal, sys

        def compile_anew(constant):
            @lw.kernel
            def wave(x):
                x[lw.global_id()] = math.exp(x[0]) + constant

            wave.compile(np.ones(1, np.float32), target={target!r})

        def ctrl_c_at(left):
            def watch(frame, event, _):
                if event == "return" and frame.f_code.co_qualname == "_lib_fn_wrapper.__call__":
                    if next(left) == 0:
                        signal.raise_signal(signal.SIGINT)

            return watch

        compile_anew(-1)
        gc.freeze()
        for calls in itertools.count():
            sys.setprofile(ctrl_c_at(left := itertools.count(calls, -1)))
            try:
                compile_anew(calls)
            except KeyboardInterrupt:
                pass
            sys.setprofile(None)
            gc.collect()
            if next(left) >= 0:
                break
        print(calls > 10)
    """
    run = python(program)
    assert (run.returncode, run.stdout) == (0, "True\n"), run.stderr


@pytest.mark.parametrize(
    "work",
    [
        "lw.allocation_info(array.ptr)",
        "add.over(4)(*buffers)",
        "lw.Stream().call(int)",
        "os.fork()",
    ],
)
def test_ctrl_c_anywhere_leaves_no_lock_held(python, work):
    """A signal is heard as a Python function starts, and as one in C returns."""
    program = f"""
        import functools, itertools, os, signal, sys, threading

        os.register_at_fork(after_in_child=functools.partial(os._exit, 0))

        @lw.kernel
        def add(x, y):
            x[lw.index()] += y[lw.index()]

        def use():
            {work}

        def ctrl_c_at(left):
            def watch(_, event, function):
                if event in ("call", "c_return") and next(left) == 0:
                    signal.raise_signal(signal.SIGINT)

            return watch

        array, buffers = lw.empty(4), [lw.Buffer(np.ones(4)) for _ in range(2)]
        use()
        for calls in itertools.count():
            lw.device().synchronize()
            try:
                sys.setprofile(ctrl_c_at(left := itertools.count(calls, -1)))
                use()
                sys.setprofile(None)
            except KeyboardInterrupt:
                pass
            other = threading.Thread(target=use, daemon=True)
            other.start()
            other.join(30)
            assert not other.is_alive(), f"it hangs after Ctrl-C at call {{calls}}"
            if next(left) >= 0:
                break
        print(calls > 5)
    """
    run = python(program, LANEWISE_DEVICE="cpu")
    assert (run.returncode, run.stdout) == (0, "True\n"), run.stderr


def test_ctrl_c_in_a_loop_leaves_no_lock_held(python):
    """Python 3.13 and 3.14 would, with a lock of their own."""
    program = """
        import itertools, signal, threading
        from lanewise._native import Lock, interruptible

        def spin():
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            for number in itertools.count():
                if number < 0:
                    print(number)

        lock = Lock()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            with lock:
                interruptible(spin)
        except KeyboardInterrupt:
            threading.Thread(target=lambda: print(lock.acquire() is None)).start()
    """
    run = python(program)
    assert (run.stdout, run.stderr) == ("True\n", "")


@pytest.mark.parametrize(
    ("after", "place"),
    [
        ("call compile_kernel", "_LLVMLock.__exit__"),
        ("call Linked.__init__", "_LLVMLock.__exit__"),
        ("return compile_kernel.<locals>.whole", ""),
    ],
)
def test_other_threads_compile_after_ctrl_c_in_a_compile(python, tmp_path, after, place):
    """The exception is kept meanwhile, as it is at a prompt."""
    program = f"""
        import gc, signal, sys, threading

        def run_anew(constant):
            @lw.kernel
            def put(x):
                x[lw.index()] = constant

            put.over(1)(x := np.zeros(1))
            print(x)

        def watch(frame, event, _):
            name = frame.f_code.co_qualname
            if {after!r} in seen and event == "call" and name.endswith({place!r}):
                signal.raise_signal(signal.SIGINT)
            seen.add(f"{{event}} {{name}}")

        seen = set()
        gc.disable()
        run_anew(1)
        try:
            sys.setprofile(watch)
            run_anew(2)
        except KeyboardInterrupt:
            other = threading.Thread(target=run_anew, args=[3], daemon=True)
            other.start()
            other.join(30)
    """
    run = python(program, LANEWISE_DEVICE="cpu", LANEWISE_CACHE_DIR=str(tmp_path / "cache"))
    assert (run.stdout, run.stderr) == ("[1.]\n[3.]\n", "")


def test_a_signal_s_handler_may_compile_in_the_midst_of_a_call_of_llvm(device):
    from llvmlite.binding import ffi

    x = np.zeros(1)
    with ffi.lib._lock:
        lw.kernel(lambda x: x.fill(5)).over(1)(x)
    assert x[0] == 5


@pytest.fixture
def handle():
    """Sets a signal's handler for the test."""
    earlier = {}

    def handle(number, handler):
        earlier.setdefault(number, signal.signal(number, handler))
        time.sleep(0.02)  # a new handler is noticed within a tick of the clock

    yield handle
    for number, handler in earlier.items():
        signal.signal(number, handler)
    time.sleep(0.02)


def from_another_thread(number):
    with ThreadPoolExecutor(1) as other:
        other.submit(signal.raise_signal, number).result()


@pytest.mark.parametrize("send", [signal.raise_signal, from_another_thread])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGRTMAX])
def test_a_user_s_handler_runs_once_as_the_outermost_section_ends(handle, number, send):
    steps = []
    for name in "first", "second":
        handle(number, handler := lambda *_, name=name: steps.append(name))
        with Lock():
            with critical_section:
                send(number)
            steps.append("end")
        assert signal.getsignal(number) is handler
        send(number)
    assert steps == ["end", "first", "first", "end", "second", "second"]


def test_another_thread_s_section_defers_nothing():
    lock = Lock()
    with ThreadPoolExecutor(1) as other:
        other.submit(lock.__enter__).result()
        with pytest.raises(KeyboardInterrupt):
            ctrl_c()
        other.submit(lock.__exit__).result()


def test_a_wait_for_a_lock_answers_ctrl_c_inside_a_section():
    lock, steps = Lock(), []
    with ThreadPoolExecutor(1) as other:
        other.submit(lock.acquire).result()
        with pytest.raises(KeyboardInterrupt), critical_section:
            ctrl_c()
            steps.append("deferred")
            with lock:
                steps.append("locked")
        other.submit(lock.release).result()
    assert steps == ["deferred"]


def test_a_pool_that_waits_for_another_thread_as_ctrl_c_comes_loses_nothing(device, monkeypatch):
    pool, allocate = lw.Pool(limit=1 << 20), device._impl.driver.allocate
    lw.zeros(1).numpy()

    def contended(*arguments):
        other.submit(bookkeeping.acquire).result()
        other.submit(time.sleep, 0.2)
        other.submit(bookkeeping.release)
        ctrl_c()
        return allocate(*arguments)

    with ThreadPoolExecutor(1) as other, monkeypatch.context() as patch:
        patch.setattr(device._impl.driver, "allocate", contended)
        with pytest.raises(KeyboardInterrupt):
            lw.empty(1 << 20, np.uint8, pool=pool)
    assert lw.empty(1 << 20, np.uint8, pool=pool).size == 1 << 20


@pytest.mark.parametrize("is_dropped", [False, True])
def test_a_handler_s_error_in_a_context_s_last_wait_frees_nothing(device, handle, hold, is_dropped):
    def time_out(*_):
        raise TimeoutError("the alarm")

    context = lw.Context([device]).__enter__()
    address, kept = lw.empty(4).ptr, [lw.Stream()]
    go_on = hold(kept[0])
    handle(signal.SIGUSR1, time_out)
    if not is_dropped:
        kept.clear()
    alarm = before("SyncPoint._try_wait", lambda: signal.raise_signal(signal.SIGUSR1))
    with pytest.raises(TimeoutError, match="the alarm"), alarm:
        context.__exit__(None)
        kept.clear()
        lw.synchronize()
    assert segment_at(address)
    go_on()
    lw.synchronize()
    assert not segment_at(address)


def test_a_launch_that_waits_under_its_buffer_s_lock_answers_ctrl_c(device, hold):
    buffer, x = lw.Buffer(np.arange(8)), np.zeros(4, np.int64)
    gather.over(4)(x, buffer, 1, 0)
    go_on = hold(lw.current_stream(), until_held=True)
    with pytest.raises(KeyboardInterrupt), before("WaitableStream.wait_for", ctrl_c):
        gather.over(4)(np.zeros(4, np.int64), buffer, 1, 0)
    assert not lw.current_stream().done
    go_on()
    gather.over(4)(x, buffer, 1, 2)
    assert x.tolist() == [2, 3, 4, 5]


def test_a_compile_answers_ctrl_c_before_it_reaches_llvm(device):
    kernel, x, calls = lw.kernel(lambda x: x.fill(7)), np.zeros(1), []

    def watch(frame, event, _):
        calls.append(name := frame.f_code.co_name)
        if name == "translate":
            ctrl_c()

    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(watch)
        kernel.over(1)(x)
    sys.setprofile(None)
    assert calls[-1] == "translate"
    kernel.over(1)(x)
    assert x[0] == 7


def test_asyncio_s_handler_gets_a_deferred_ctrl_c(python):
    program = """
        import asyncio, signal
        from lanewise._native import critical_section

        async def main():
            with critical_section:
                signal.raise_signal(signal.SIGINT)
                print(asyncio.current_task().cancelling())
            print(asyncio.current_task().cancelling())
            await asyncio.sleep(100)

        asyncio.run(main())
    """
    run = python(program)
    assert (run.returncode, run.stdout) == (-signal.SIGINT, "0\n1\n")


def test_signals_stay_as_they_were_after_the_import_and_a_c_library_s_handler_stays():
    program = """
        import ctypes, faulthandler, signal

        def handlers():
            get = ctypes.pythonapi.PyOS_getsig
            get.restype = ctypes.c_void_p
            return {each: (get(each), signal.getsignal(each)) for each in range(1, 32)}

        signal.signal(signal.SIGUSR1, print)
        faulthandler.register(signal.SIGUSR1, chain=True)
        before = handlers()
        import lanewise as lw
        assert handlers() == before
        lw.zeros(1).numpy()
        after = handlers()
        assert {each for each in before if after[each] != before[each]} == {signal.SIGINT}
        assert after[signal.SIGINT][1] is signal.default_int_handler
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=True, timeout=120)


def test_a_forked_child_takes_over_a_lock_whose_owner_is_gone(python):
    program = """
        import os, threading
        from lanewise._native import Lock

        lock = Lock()
        (owner := threading.Thread(target=lock.acquire)).start()
        owner.join()
        if not os.fork():
            with lock:
                os._exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert python(program).stdout == "7\n"
