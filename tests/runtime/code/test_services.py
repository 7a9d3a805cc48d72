"""The service thread goes on serving, whatever else the program does."""

import gc
import signal
import threading

import numpy as np
import pytest

import lanewise as lw
from time_limits import time_limit  # noqa: F401

PRELUDE = """
import os, signal, sys, threading, time

@lw.host_function
def twice(n: int) -> int:
    return 2 * n

@lw.kernel
def tell(n):
    for k in range(n):
        print(twice(k))
"""


@lw.host_function
def twice(n: int) -> int:
    return 2 * n


@lw.kernel
def tell(x):
    x[lw.index()] = twice(x[lw.index()])
    print(x[lw.index()])


@lw.kernel
def only_print(x):
    x[0] += 1
    for _ in range(3000):
        print(x[0])


@lw.kernel
def ask_until(is_over, out):
    while not is_over():
        out[0] += 1


def test_serving_goes_on_while_the_program_allocates_frees_compiles_and_collects(any_device):
    """A driver may make any of these wait for the kernel, which ends after so many calls."""
    calls = []

    @lw.host_function
    def is_over() -> bool:
        cycle = [garbage.pop()] if garbage else []
        cycle.append(cycle)
        del cycle
        if len(calls) % 2000 == 0:
            gc.collect()
        calls.append(None)
        return len(calls) % 10_000 == 0

    def in_a_context():
        with lw.Context([any_device]):
            lw.empty(100)

    def trim():
        lw.empty(1 << 22)
        lw.default_pool().trim()

    chores = [
        lambda: lw.empty(1 << 22, memory="host"),
        trim,
        lambda: lw.kernel(lambda x: x.fill(7)).over(1, lw.Stream())(lw.empty(3)),
        in_a_context,
        gc.collect,
    ]
    out = lw.zeros(1, np.int64)
    for chore in chores:
        garbage = [lw.empty(1 << 20), lw.Stream(), lw.Pool(), lw.Stream().record()]
        ask_until.over(1, lw.Stream())(is_over, out)
        chore()
        any_device.synchronize()
    assert out[0] == 9999 * len(chores)


def test_earlier_work_can_be_read_while_a_kernel_waits_for_the_host(any_device):
    gate, earlier = threading.Event(), lw.full(3, 7)

    @lw.host_function
    def is_over() -> bool:
        return gate.wait(30) or 1 / 0

    ask_until.over(1)(is_over, lw.zeros(1))
    assert earlier.numpy().tolist() == [7, 7, 7]
    with pytest.raises(TimeoutError):
        lw.current_stream().synchronize(timeout=0.01)
    gate.set()


@pytest.mark.parametrize("way", ["event", "done", "read", "call", "other stream"])
def test_every_kind_of_wait_finds_the_lines_written(any_device, way, capsys):
    x, stream, seen = lw.zeros(1, np.int32), lw.Stream(), []
    only_print.over(1, stream)(x)
    if way == "event":
        stream.record().synchronize()
    elif way == "done":
        while not stream.done:
            threading.Event().wait(0.001)
    elif way == "read":
        x.numpy()
    elif way == "call":
        stream.call(lambda: seen.append(capsys.readouterr().out))
        stream.synchronize()
    else:
        lw.current_stream().wait(stream)
        lw.synchronize()
    assert (seen or [capsys.readouterr().out]) == ["1\n" * 3000]


def test_a_graph_is_served_on_each_stream_and_after_being_held(any_device, hold, capsys):
    x, stream = lw.ones(1, np.int32), lw.Stream()
    with lw.capture() as graph:
        tell.over(1)(x)
    graph.launch()
    go_on = hold(stream)
    graph.launch(stream)
    tell.over(1, stream)(x)
    lw.synchronize()
    assert capsys.readouterr().out == "2\n"
    go_on()
    stream.synchronize()
    assert capsys.readouterr().out == "4\n8\n"


def test_threads_streams_and_contexts_are_served_at_once(any_device, capsys):
    results = {}

    def work(number):
        with lw.Context([any_device]) if number % 2 else any_device:
            x = lw.full(100, number, np.int64)
            for _ in range(20):
                tell.over(100)(x)
            results[number] = x.numpy().tolist()

    threads = [threading.Thread(target=work, args=[number]) for number in range(1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {number: [number << 20] * 100 for number in range(1, 5)}
    assert len(capsys.readouterr().out.split()) == 4 * 20 * 100


def test_a_launch_that_is_cut_into_several_grids_is_served_as_one(device, capsys):
    @lw.kernel
    def kernel(out):
        i, j, _ = lw.index()
        if j == 0 and i % 1_000_000 == 0:
            block = lw.malloc(1, np.int64)
            block[0] = twice(i)
            print(block[0])

    kernel.over((5_000_001, 1, 1))(0)
    lw.synchronize()
    assert sorted(map(int, capsys.readouterr().out.split())) == list(range(0, 10**7 + 1, 2 * 10**6))


def test_a_binary_can_allocate_but_not_print(device):
    @lw.kernel
    def sized(x):
        x[0] = len(lw.malloc(x[0] + 1, np.uint8))

    x = lw.ones(1, np.int32)
    lw.load_module(sized.over(1).compile(x).binary).kernel("sized").over(1)(x)
    assert x[0] == 2
    with pytest.raises(lw.LaunchError, match="from a binary"):
        lw.load_module(tell.over(1).compile(x).binary).kernel("tell").over(1)(x)


def test_pytorch_may_capture_and_replay_a_kernel_that_is_served(capsys):
    if not lw.devices("cuda"):
        pytest.skip("there is no NVIDIA GPU")
    torch = pytest.importorskip("torch")
    x, graph = torch.ones(1, dtype=torch.int64, device="cuda"), torch.cuda.CUDAGraph()
    with lw.Context(["cuda"]):
        with torch.cuda.graph(graph):
            tell.over(1)(x)
        for expected in ("2\n", "4\n", "8\n"):
            graph.replay()
            torch.cuda.synchronize()
            assert capsys.readouterr().out == expected


def test_the_thread_starts_when_it_is_needed_and_then_sleeps(python):
    done = python(
        PRELUDE
        + """
def wakings():
    for task in os.listdir("/proc/self/task"):
        if open(f"/proc/self/task/{task}/comm").read() == "lanewise-serve\\n":
            status = open(f"/proc/self/task/{task}/status").read().splitlines()
            return [line for line in status if "ctxt" in line or line.startswith("State")]

lw.kernel(lambda x: lw.malloc(3, "f4")).over(1)(np.zeros(1))
assert wakings() is None
tell.over(1)(2)
lw.synchronize()
deadline = time.monotonic() + 30
while "sleeping" not in (before := wakings())[0] or time.sleep(0.1) or wakings() != before:
    assert time.monotonic() < deadline
    time.sleep(0.01)
tell.over(1)(2)
"""
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "0\n2\n0\n2\n", "")


def test_exit_serves_queued_work_and_that_of_exit_handlers(python):
    done = python(PRELUDE + "import atexit\natexit.register(lambda: tell.over(1)(20_000))")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.split() == [str(2 * k) for k in range(20_000)]


def test_a_call_after_exit_fails_and_doesn_t_hang(python):
    done = python(
        PRELUDE
        + """
class Last:
    def __del__(self, launch=tell.over(1), wait=lw.synchronize, write=os.write):
        try:
            launch(1)
            wait()
        except BaseException:
            write(1, b"failed")

tell.over(1)(1)
sys.left_to_the_end = Last()
"""
    )
    assert (done.returncode, done.stdout) == (0, "0\nfailed")


def test_ctrl_c_ends_a_wait_and_then_the_program_while_a_kernel_prints_for_ever(python):
    done = python(
        PRELUDE
        + """
@lw.host_function
def interrupt(step: int) -> None:
    if step == 50:
        os.kill(os.getpid(), signal.SIGINT)

@lw.kernel
def endless():
    step = 0
    while True:
        print("again")
        interrupt(step := step + 1)

endless.over(1)()
lw.synchronize()
"""
    )
    assert done.returncode == -signal.SIGINT
    assert done.stderr.endswith("KeyboardInterrupt\n") and done.stdout.startswith("again\n" * 50)


def test_a_forked_child_is_served_on_the_cpu(python):
    done = python(
        PRELUDE
        + """
tell.over(1)(2)
lw.synchronize()
sys.stdout.flush()
if os.fork() == 0:
    tell.over(1)(3)
    sys.exit()
os.wait()
tell.over(1)(1)
""",
        LANEWISE_DEVICE="cpu",
    )
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, list("020240"), "")


@pytest.mark.parametrize(("size", "outcome"), [("65536", "65,536 bytes"), ("1k", "must be from")])
def test_the_heap_s_size_can_be_set(python, size, outcome):
    program = """
        kernel = lw.kernel(lambda n: lw.malloc(n[0], "u1"))
        kernel.over(1)(np.array([65536]))
        print("fits")
        kernel.over(1)(np.array([65537]))
    """
    done = python(program, LANEWISE_HEAP_BYTES=size)
    assert outcome in done.stderr and ("fits" in done.stdout) == size.isdecimal()
