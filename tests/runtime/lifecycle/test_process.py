"""Import, exit, Ctrl-C and fork, each in a process of its own."""

import signal
import subprocess
import sys
import textwrap

import pytest

KERNELS = """
@lw.kernel
def increment(x):
    x[lw.index()] += 1

@lw.kernel
def spin(x, steps):
    for _ in range(steps):
        x[0] = x[0] * 0.5 + 1
"""


@pytest.fixture
def program(python, device):
    return lambda text: python(KERNELS + textwrap.dedent(text), LANEWISE_DEVICE=str(device))


def test_import_and_kernel_start_nothing(python):
    run = python(
        KERNELS
        + textwrap.dedent("""
        import sys
        increment.over(4)
        print([name for name in sys.modules if "llvmlite" in name or "drivers.c" in name])
        lw.ones(4, np.float32, device="cpu").numpy()
        print([name for name in sys.modules if "llvmlite" in name or "drivers.cuda" in name])
        """)
    )
    assert run.stdout == "[]\n[]\n", run.stderr


def test_exit_frees_no_queue_or_event_that_a_worker_may_still_read(python):
    run = python("""
        import functools, os
        from lanewise import _native

        for name in ("CpuQueue", "CpuEvent"):
            tell = staticmethod(functools.partial(os.write, 2, name.encode()))
            setattr(_native, name, type(name, (getattr(_native, name),), {"__del__": tell}))
        _native.CpuEvent()

        with lw.Context([lw.device("cpu")]):
            lw.zeros(4)
            lw.current_stream().record()
        os.write(2, b", and then none")
    """)
    assert (run.returncode, run.stderr) == (0, "CpuEvent, and then none")


def test_exit_with_queued_work_is_silent(program):
    run = program("""
        import threading
        x = lw.zeros(1 << 20)
        for _ in range(200):
            increment.over(x.size)(x)

        def forever(wait):
            y = np.zeros(10) if wait else lw.zeros(10)
            while True:
                increment.over(10)(y)
                increment.over(10)(x=y)

        for wait in (False, True):
            threading.Thread(target=forever, args=[wait], daemon=True).start()
        spin.over(1)(x, 1000)
    """)
    assert (run.returncode, run.stderr) == (0, "")


def test_exit_reports_a_failure_that_nobody_saw(program):
    run = program("increment.over(5)(lw.zeros(4))")
    assert run.returncode == 1 and "nobody waited" in run.stderr
    assert "x[lw.index()] += 1" in run.stderr
    assert run.stderr.count("IndexError") == 1


def test_ctrl_c_ends_a_wait_and_exit_does_not_wait_again(program):
    run = program("""
        import signal
        spin.over(1)(lw.zeros(1), 2**60)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        lw.synchronize()
    """)
    assert run.returncode == -signal.SIGINT
    assert run.stderr.endswith("KeyboardInterrupt\n")


@pytest.mark.parametrize(
    "wait",
    [
        "lw.synchronize()",
        "x.numpy()",
        "with lw.elapsed(): pass",
        "while True: increment.over(1)(x)",
    ],
)
def test_exit_does_not_wait_after_a_ctrl_c_that_was_caught(program, wait):
    run = program(f"""
        import signal, sys, threading, time
        x = lw.zeros(1)
        increment.over(1)(x)
        spin.over(1)(x, 2**60)
        main = threading.get_ident()
        waits = "synchronize", "WaitableStream.wait_for", "SyncPoint._wait"

        def interrupt():
            while sys._current_frames()[main].f_code.co_qualname not in waits:
                time.sleep(0.01)
            time.sleep(0.05)
            signal.raise_signal(signal.SIGALRM)

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        threading.Thread(target=interrupt).start()
        try:
            {wait}
        except KeyboardInterrupt:
            sys.exit(130)
    """)
    assert (run.returncode, run.stderr) == (130, "")


def test_exit_finishes_work_that_was_queued_after_ctrl_c(program):
    run = program("""
        import signal
        x = lw.zeros(1)
        increment.over(1)(x)
        spin.over(1)(x, 0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            while True:
                spin.over(1)(x, 5_000_000)
                lw.synchronize()
        except KeyboardInterrupt:
            x.fill(0)
            spin.over(1)(x, 5_000_000)
            increment.over(2)(x)
    """)
    assert run.stderr.count("IndexError") == 1


def test_exit_reports_the_failure_of_an_earlier_exit_handler(tmp_path):
    path = tmp_path / "program.py"
    path.write_text(
        "import atexit\n"
        "atexit.register(lambda: increment.over(5)(lw.zeros(4)))\n"
        f"import lanewise as lw\n{KERNELS}\n"
        "increment.over(4)(lw.zeros(4))\n"
    )
    run = subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=120)
    assert run.stderr.count("nobody waited") == run.stderr.count("IndexError") == 1


def test_an_exit_handler_that_waits_for_a_suspended_stream_resumes_it(program):
    run = program("""
        import atexit
        x, stream = lw.zeros(1), lw.Scheduler(lw.policies.Priority()).stream()
        stream.suspend()
        increment.over(1, stream)(x)
        atexit.register(lambda: print(x[0]))
    """)
    assert (run.stdout, run.stderr) == ("1.0\n", "")


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize(("ending", "status"), [("pass", 1), ("sys.exit()", 1), ("sys.exit(3)", 3)])
def test_a_child_of_multiprocessing_reports_a_failure_that_nobody_saw(
    python, method, ending, status
):
    text = f"""
        import multiprocessing, sys

        def fail():
            increment.over(5)(lw.zeros(4))
            {ending}

        if __name__ == "__main__":
            (child := multiprocessing.get_context("{method}").Process(target=fail)).start()
            child.join()
            print(child.exitcode)
    """
    run = python(KERNELS + textwrap.dedent(text), LANEWISE_DEVICE="cpu")
    assert run.stderr.count("nobody waited") == run.stderr.count("IndexError") == 1
    assert (run.returncode, run.stdout) == (0, f"{status}\n")


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_pool_s_worker_reports_a_failure_as_it_is_terminated(python, method):
    text = f"""
        import multiprocessing, time

        def fail(keeps_busy):
            global x
            increment.over(5)(x := lw.zeros(4))
            if keeps_busy:
                print(flush=True)
                time.sleep(60)

        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                pool.apply(fail, [False])
                pool.apply_async(fail, [True]).wait(0.5)
    """
    run = python(KERNELS + textwrap.dedent(text), LANEWISE_DEVICE="cpu")
    assert "nobody waited" in run.stderr and "x[lw.index()] += 1" in run.stderr


def test_a_worker_that_keeps_the_gil_is_still_terminated(python):
    text = """
        import itertools, multiprocessing

        def work(started):
            increment.over(4)(lw.zeros(4))
            started.send(1)
            sum(itertools.repeat(0))

        ours, theirs = multiprocessing.Pipe()
        child = multiprocessing.get_context("fork").Process(target=work, args=[theirs], daemon=True)
        child.start()
        ours.recv()
        child.terminate()
        child.join(30)
        print(child.exitcode)
        child.kill()
    """
    run = python(KERNELS + textwrap.dedent(text), LANEWISE_DEVICE="cpu")
    assert (run.stdout, run.stderr) == (f"{-signal.SIGTERM}\n", "")


@pytest.mark.parametrize(
    ("ending", "status"), [("sys.exit()", 1), ("sys.exit(3)", 3), ("1 / 0", 1)]
)
def test_a_failure_that_nobody_saw_changes_only_a_status_of_0(program, ending, status):
    run = program(f"import sys; increment.over(5)(lw.zeros(4)); print('out'); {ending}")
    assert (run.returncode, run.stdout, run.stderr.count("IndexError")) == (status, "out\n", 1)


def test_a_failure_that_nobody_can_see_any_more_is_printed_before_exit(program):
    run = program("""
        import sys, threading
        (thread := threading.Thread(target=lambda: increment.over(5)(lw.zeros(4)))).start()
        thread.join()
        lw.device().synchronize()
        print("the end", file=sys.stderr)
    """)
    assert run.returncode == 1 and run.stderr.count("IndexError") == 1
    assert run.stderr.endswith("the end\n")


TIMED_OUT = """
        try:
            {}
        except TimeoutError:
            sys.exit(3)"""


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("1 / 0", 1),
        (
            TIMED_OUT.format("lw.synchronize(0.01)").replace(
                "sys.exit(3)", "spin.over(1)(x, 2**60)"
            ),
            0,
        ),
        (TIMED_OUT.format("lw.synchronize(timeout=0.01)"), 3),
        (TIMED_OUT.format("asyncio.run(asyncio.wait_for(wait(), 0.01))"), 3),
        (TIMED_OUT.format("s = lw.Stream(); increment.over(1, s)(x); s.synchronize(0.01)"), 3),
    ],
)
def test_exit_cancels_an_endless_kernel(program, ending, status):
    run = program(f"""
        import asyncio, sys

        async def wait():
            await lw.current_stream()

        increment.over(1)(x := lw.zeros(1))  # as loading code would wait for the next
        spin.over(1)(x, 2**60)
        lw.current_stream().call(lambda: print("too late"))
        increment.over(1)(x)
        {ending}
    """)
    assert (run.returncode, run.stdout) == (status, "")
    assert "CancelledError" not in run.stderr


def test_an_exception_leaves_a_context_whose_kernel_is_endless(program):
    run = program("with lw.Context([lw.device()]): spin.over(1)(lw.zeros(1), 2**60), 1 / 0")
    assert run.returncode == 1 and run.stderr.endswith("ZeroDivisionError: division by zero\n")


def test_an_exception_that_a_console_showed_cancels_nothing_at_exit(program):
    run = program("""
        import code, time
        code.InteractiveInterpreter().runsource("1 / 0")
        lw.current_stream().call(lambda: time.sleep(0.5))
        lw.current_stream().call(lambda: print("saved"))
    """)
    assert (run.returncode, run.stdout) == (0, "saved\n")


def test_a_failure_from_before_a_fork_is_raised_in_the_parent_alone(python):
    text = """
        import os, sys
        x = lw.zeros(4)
        increment.over(5)(x)
        if not os.fork():
            increment.over(4)(x)
            print(x[0])
            sys.exit()
        os.wait()
        try:
            lw.synchronize()
        except IndexError:
            print("parent")
    """
    run = python(KERNELS + textwrap.dedent(text), LANEWISE_DEVICE="cpu")
    assert (run.stdout, run.stderr) == ("2.0\nparent\n", "")


def test_done_does_not_wait_for_a_thread_whose_queue_is_full(python):
    text = """
        import os, sys, threading, time
        x, stream = lw.zeros(1), lw.default_stream()
        main = threading.get_ident()

        def poll():
            while sys._current_frames()[main].f_code.co_qualname != "SyncPoint._wait":
                time.sleep(0.01)
            print(stream.done, flush=True)
            os._exit(0)

        threading.Thread(target=poll).start()
        spin.over(1)(x, 2**60)
        while True:
            increment.over(1)(x)
    """
    run = python(KERNELS + textwrap.dedent(text), LANEWISE_DEVICE="cpu")
    assert (run.stdout, run.stderr) == ("False\n", "")


def test_every_worker_joins_a_long_launch_that_follows_brief_ones(python):
    text = """
        import time
        from pathlib import Path

        @lw.kernel
        def count(counts, steps):
            i = lw.group_id()
            for _ in range(steps):
                lw.atomic.add(counts, i, 1)

        counts = lw.zeros(64, np.int64)
        for _ in range(50):
            count[64, 1](counts, 0)
            lw.synchronize()
        time.sleep(0.05)  # the workers go to sleep
        count[64, 1](counts, 2_000_000)
        while not lw.default_stream().done:
            time.sleep(0.01)
        tasks = Path("/proc/self/task").iterdir()
        stats = [(task / "stat").read_text().split() for task in tasks]
        ticks = [int(stat[13]) for stat in stats if stat[1] == "(lanewise)"]
        print(len(ticks), min(ticks) > 1)
    """
    run = python(text, LANEWISE_DEVICE="cpu", LANEWISE_CPU_THREADS="2")
    assert run.stdout == "2 True\n", run.stderr


def test_the_runtime_works_after_ctrl_c(program):
    run = program("""
        import signal
        x = lw.zeros(1)
        spin.over(1)(x, 0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            while True:
                spin.over(1)(x, 5_000_000)
                x.numpy()
        except KeyboardInterrupt:
            x.fill(0)
            spin.over(1)(x, 100)
            increment.over(1)(x)
            print(x[0])
    """)
    assert (run.stdout, run.stderr) == ("3.0\n", "")


def test_a_forked_child_works_on_the_cpu_and_says_why_not_elsewhere(program, device):
    run = program("""
        import os, sys
        x = lw.zeros(1 << 20)
        for _ in range(50):
            increment.over(x.size)(x)
        if not os.fork():
            for act in (lambda: increment.over(1)(x), lambda: spin.over(1)(x, 0), x.numpy):
                try:
                    act()
                except lw.DriverError as error:
                    print("fork" if "forked" in str(error) else error)
            print(lw.ones(1, device="cpu")[0], x.device.backend != "cpu" or x[0])
            sys.exit()
        print(os.wait()[1], x[0])
    """)
    child = ["1.0", "51.0"] if device.backend == "cpu" else ["fork"] * 3 + ["1.0", "True"]
    assert (run.stdout.split(), run.stderr) == ([*child, "0", "50.0"], "")


def test_a_fork_beside_busy_threads_never_hangs(python):
    run = python(
        KERNELS
        + textwrap.dedent("""
        import os, threading
        x, stop = lw.zeros(1000), threading.Event()

        def work():
            while not stop.is_set():
                increment.over(x.size)(x)
                x[0]

        thread = threading.Thread(target=work)
        thread.start()
        for _ in range(30):
            if not os.fork():
                try:
                    increment.over(x.size)(x)
                    os._exit(int(x[0] < 1))
                except lw.DriverError as error:
                    os._exit("forked" not in str(error))
            assert os.wait()[1] == 0
        stop.set()
        """),
        LANEWISE_DEVICE="cpu",
    )
    assert (run.returncode, run.stderr) == (0, "")


def test_a_million_launches_with_no_wait_take_no_more_memory(program):
    run = program("""
        import os

        def resident_after(launches):
            for _ in range(launches):
                increment.over(4)(x)
            with open("/proc/self/statm") as statm:
                return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

        x = lw.zeros(4)
        before = resident_after(20_000)
        print(resident_after(1_000_000) - before < 10e6, x[0])
    """)
    assert run.stdout == "True 1020000.0\n", run.stderr
