"""Ill-timed threads and interrupts, each forced at the place where the stress run met it."""

import contextvars
import gc
import sys
import threading
from bisect import bisect_right
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import lanewise as lw
from lanewise._locks import RLock
from lanewise.api.launch.launcher import Launcher
from lanewise.drivers import cpu_linker
from lanewise.runtime.memory.allocator import segment_at
from runtime.failing import count_below
from stress.kernels import PlannedError, adder, ask_host, gather


@contextmanager
def before(name, act, moment="call"):
    """Runs `act` once, at this thread's call of, or "return" from, the function of that name."""
    acted = []

    def watch(frame, event, _):
        if event == moment and frame.f_code.co_qualname == name and not acted:
            acted.append(True)
            act()

    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)
        assert acted


def ctrl_c():
    raise KeyboardInterrupt


def test_each_thread_gets_its_own_host_function_s_exception(device):
    def fail(tag):
        with lw.Stream(device) as stream, pytest.raises(PlannedError, match=f"tag {tag}"):
            ask_host.over(1)(lw.full(1, -tag, np.int32, device=device))
            stream.synchronize()

    with (
        ThreadPoolExecutor(1) as other,
        before("HostcallPlan.explain", lambda: other.submit(fail, 2).result()),
    ):
        fail(1)


def test_ctrl_c_as_a_failure_is_taken_leaves_nothing_for_the_next(any_device):
    x = lw.zeros(4, np.int32)
    count_below.over(4)(x, 1)
    with pytest.raises(KeyboardInterrupt), before("_counts", ctrl_c):
        lw.synchronize()
    count_below.over(4)(x, 2)
    with pytest.raises(ValueError, match="past 2") as caught:
        lw.synchronize()
    assert not hasattr(caught.value, "__notes__")


def test_streams_whose_failures_ctrl_c_took_are_used_again(any_device):
    with lw.Context([lw.device()]):
        x, streams = lw.zeros(4, np.int32), [lw.Stream() for _ in range(8)]
        handles = {stream._impl.handle for stream in streams}
        for stream in streams:
            count_below.over(4, stream)(x, 1)
            with pytest.raises(KeyboardInterrupt), before("_counts", ctrl_c):
                stream.synchronize()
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
        import contextvars, gc, itertools, sys

        POOL = "allocator.py", "free_list.py", "segments.py"

        def use_a_context(left):
            def watch(frame, event, _):
                is_pool = frame.f_code.co_filename.endswith(POOL)
                if is_pool and event in ("call", "c_return") and next(left) == 0:
                    raise KeyboardInterrupt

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


def test_a_context_whose_release_ctrl_c_cut_short_is_released_later(device, monkeypatch):
    context, free = lw.Context([device]), device._impl.driver.free
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt), context:
        addresses = [lw.empty(1, memory=memory).ptr for memory in ("device", "host")]
        gc.collect()
        lw.synchronize()
        patch.setattr(device._impl.driver, "free", lambda *args: (free(*args), ctrl_c()))
    assert any(map(segment_at, addresses))
    lw.synchronize()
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
        import contextlib, itertools, sys, threading, warnings

        def watch(frame, event, _):
            if frame.f_code.co_filename == threading.__file__ and next(left) == 0:
                raise KeyboardInterrupt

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


def test_unloaded_code_takes_its_linkers_with_it_and_other_code_stays():
    x, add = np.zeros(4, np.int32), adder(5).over(4, device="cpu")
    add(x)
    binary, linkers = add.compile(x).binary, len(cpu_linker._linkers)
    for _ in range(5 * cpu_linker.LINKS):
        lw.load_module(binary, "cpu")
    add(x)
    assert x.tolist() == [10] * 4
    assert len(cpu_linker._linkers) <= linkers + 2


def test_a_pool_that_is_trimmed_during_a_look_for_an_address_does_not_mislead_it(device):
    pools = [lw.Pool() for _ in range(3)]
    arrays = sorted((lw.empty(1, pool=pool) for pool in pools), key=lambda array: array.ptr)
    trimmer = threading.Thread(target=lw.allocation_info(arrays[0].ptr).pool.trim)
    del arrays[0]

    def after_the_search(_, event, function):
        if event == "c_return" and function is bisect_right and not trimmer.ident:
            trimmer.start()
            trimmer.join(0.2)  # it should have to wait for us

    sys.setprofile(after_the_search)
    try:
        found = segment_at(arrays[0].ptr)
    finally:
        sys.setprofile(None)
    trimmer.join()
    assert found.address == arrays[0].ptr


@pytest.mark.parametrize("target", ["sm_90", "cpu"])
def test_ctrl_c_after_any_call_of_llvm_leaves_the_process_whole(python, target):
    program = f"""
        import gc, itertools, math, sys

        def compile_anew(constant):
            @lw.kernel
            def wave(x):
                x[lw.global_id()] = math.exp(x[0]) + constant

            wave.compile(np.ones(1, np.float32), target={target!r})

        def ctrl_c_at(left):
            def watch(frame, event, _):
                if event == "return" and frame.f_code.co_qualname == "_lib_fn_wrapper.__call__":
                    if next(left) == 0:
                        raise KeyboardInterrupt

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
        import functools, itertools, os, sys, threading

        os.register_at_fork(after_in_child=functools.partial(os._exit, 0))

        @lw.kernel
        def add(x, y):
            x[lw.index()] += y[lw.index()]

        def use():
            {work}

        def ctrl_c_at(left):
            def watch(_, event, function):
                if sys.version_info >= (3, 15) and getattr(function, "__name__", "") == "__enter__":
                    return  # but not there, any more
                if event in ("call", "c_return") and next(left) == 0:
                    raise KeyboardInterrupt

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


@pytest.mark.parametrize("kind", ["Lock", "RLock"])
def test_ctrl_c_in_a_loop_leaves_no_lock_held(python, kind):
    """Python 3.13 and 3.14 would, with a lock of their own."""
    program = f"""
        import itertools, signal, threading
        from lanewise._locks import {kind}

        def spin():
            with lock:
                signal.setitimer(signal.ITIMER_REAL, 0.01)
                for number in itertools.count():
                    if number < 0:
                        print(number)

        lock = {kind}()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            spin()
        except KeyboardInterrupt:
            threading.Thread(target=lambda: print(lock.acquire(blocking=False))).start()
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
        import gc, sys, threading

        def run_anew(constant):
            @lw.kernel
            def put(x):
                x[lw.index()] = constant

            put.over(1)(x := np.zeros(1))
            print(x)

        def watch(frame, event, _):
            name = frame.f_code.co_qualname
            if {after!r} in seen and event == "call" and name.endswith({place!r}):
                raise KeyboardInterrupt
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


def test_a_lock_is_released_although_a_search_for_leaks_has_seen_it_held():
    lock = RLock()
    with lock:
        everything = gc.get_objects()
    with ThreadPoolExecutor(1) as other:
        assert other.submit(lock.acquire, blocking=False).result()
    del everything
