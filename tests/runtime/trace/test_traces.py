"""Timelines: what they show, and that recording one changes nothing else."""

import csv
import errno
import io
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from collections import Counter, defaultdict

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise.runtime.handles import tracing
from lanewise.runtime.streams import events
from lanewise.runtime.trace import recording
from runtime.delays import mix
from runtime.failing import count_below


@lw.kernel
def bump(x):
    x[lw.index()] += 1


BUMP = "@lw.kernel\ndef bump(x):\n    x[lw.index()] += 1\n"


class Timeline:
    """Reads a file, and checks what holds for every one."""

    def __init__(self, path):
        events = json.loads(path.read_bytes().decode())["traceEvents"]
        titles = {
            each["tid"]: each["args"]["name"]
            for each in events
            if each["name"] == "thread_name" and each["ph"] == "M"
        }
        self.events = sorted((each for each in events if each["ph"] != "M"), key=lambda e: e["ts"])
        ends, owners, open_spans = {}, {}, defaultdict(list)
        for each in self.events:
            each["track"] = titles[key := each["tid"]]
            assert owners.setdefault(key, each["pid"]) == each["pid"]
            if each["ph"] == "X":
                each["end"] = each["ts"] + each["dur"]
                assert each["dur"] >= 0
                if "device" in each["args"]:  # a stream does one thing at a time
                    assert each["ts"] >= ends.get(key, 0)
                    ends[key] = each["end"]
                around = open_spans[key] = [end for end in open_spans[key] if end > each["ts"]]
                assert all(each["end"] <= end for end in around)  # Perfetto needs them to nest
                around.append(each["end"])

    def of(self, category, track=None):
        return [e for e in self.events if e["cat"] == category and track in (None, e["track"])]

    def names(self, category, track=None):
        return [each["name"] for each in self.of(category, track)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


def test_each_command_is_on_its_stream_s_track(any_device, path):
    early = lw.Stream(name="early")
    x, y = lw.zeros(1000, np.int32), lw.empty(1000, np.int32)
    bump.over(1000)(x)
    with lw.trace(path):
        late = lw.Stream(name="late")
        with early:
            x.fill(7)
            bump.over(1000)(x)
            lw.copy(y, x)
        bump.over(1000, late)(y)
        bump.over(1000)(y)
    bump.over(1000)(y)

    assert (y.numpy() == 11).all()
    timeline = Timeline(path)
    work = [each for each in timeline.events if each["cat"] in ("fill", "launch", "copy")]
    assert [(each["name"], each["track"], each["args"].get("bytes")) for each in work] == [
        ("fill", "early", 4000),
        ("bump", "early", None),
        ("copy", "early", 4000),
        ("bump", "late", None),
        ("bump", f"default stream of MainThread on {any_device}", None),
    ]
    assert {each["args"]["device"] for each in work} == {str(any_device)}


def test_times_are_the_device_s_and_on_the_host_s_clock(any_device, path):
    x, y = lw.zeros(64, np.int32), lw.zeros(64, np.int32)
    first, second = lw.Stream(name="first"), lw.Stream(name="second")
    mix.over(64)(x, y, 1)
    lw.synchronize()
    with lw.trace(path):
        began = time.monotonic()
        start = first.record(timing=True)
        mix.over(64, first)(x, y, 2_000_000)
        end = first.record(timing=True)
        mix.over(64, second)(y, x, 1)
        second.synchronize()
        ended = time.monotonic()

    timeline = Timeline(path)
    (long,), (short,) = timeline.of("launch", "first"), timeline.of("launch", "second")
    doubt = 1e6 * events.TIMEOUT
    # No processor takes 6 steps that depend on each other in less than half a nanosecond.
    assert 1000 < long["dur"] <= 1e6 * end.seconds_since(start) + 2
    assert 1e6 * began <= long["ts"] and long["end"] <= short["ts"] + doubt
    assert short["end"] <= 1e6 * ended + doubt
    assert all(each["args"]["on"] == "first" for each in timeline.of("wait", "second"))


def test_waits_and_calls_are_shown(any_device, other_device, path):
    first, second = lw.Stream(name="first"), lw.Stream(name="second")
    foreign = lw.Stream("cpu" if any_device is other_device else other_device, name="foreign")
    gate = threading.Event()

    def nap():
        gate.wait(30)
        time.sleep(0.02)

    with lw.trace(path):
        first.call(nap)
        second.wait(first)
        foreign.wait(first)
        with pytest.raises(TimeoutError):
            second.synchronize(timeout=0.01)
        gate.set()

    timeline = Timeline(path)
    [call] = timeline.of("call", "first")
    assert call["name"] == "nap" and call["dur"] >= 20_000
    for track in ("second", "foreign"):
        [wait] = timeline.of("wait", track)
        assert wait["args"]["on"] == "first"
        assert wait["end"] >= call["end"] - 1e6 * events.TIMEOUT
    [wait] = timeline.of("synchronize")
    assert (wait["track"], wait["args"]["on"]) == ("MainThread", "second") and wait["dur"] > 5000


def test_compiles_transfers_and_host_functions_are_shown(any_device, path, capsys):
    @lw.host_function
    def ask(i: int) -> int:
        return 2 * i

    @lw.kernel(name="talk")
    def kernel(x):
        x[lw.index()] += ask(lw.index())
        print("said")

    with lw.trace(path):
        x = lw.asarray(np.arange(3))
        kernel.over(3)(x)
        kernel.over(3)(x)
        assert_array_equal(x.numpy(), [0, 5, 10])

    timeline = Timeline(path)
    assert timeline.names("compile", "MainThread").count("compile talk") == 1
    assert timeline.names("launch") == ["talk", "talk"]
    assert [each["args"]["bytes"] for each in timeline.of("copy")] == [24, 24]
    calls = timeline.of("call", "host functions")
    assert [each["name"] for each in calls].count("ask") == 6
    assert sum(each["args"].get("lines", 0) for each in calls) == 6
    assert capsys.readouterr().out == "said\n" * 6


@pytest.mark.parametrize("kind", ["plain", "held", "scheduled"])
def test_a_graph_is_one_span_for_each_launch_of_it(any_device, path, hold, kind):
    stream = lw.Scheduler(lw.policies.Share()).stream() if kind == "scheduled" else lw.Stream()
    x = lw.zeros(100, np.int32)
    with lw.trace(path):
        with lw.capture() as graph:
            x.fill(0)
            bump.over(100)(x)
            bump.over(100)(x)
        release = hold(stream) if kind == "held" else lambda: None
        for _ in range(3):
            graph.launch(stream)
        release()
    graph.launch(stream)

    assert (x.numpy() == 2).all()
    timeline = Timeline(path)
    spans = timeline.of("graph")
    assert [each["args"]["commands"] for each in spans] == ["1 x fill, 2 x bump"] * 3
    assert all(0 < each["dur"] < 60e6 for each in spans) and not timeline.of("launch")


def test_a_binary_s_launch_has_its_name(device, path):
    x = lw.zeros(4, np.int32)
    loaded = lw.load_module(bump.over(4).compile(x).binary).kernel("bump")
    with lw.trace(path):
        loaded.over(4)(x)
    assert Timeline(path).names("launch") == ["bump"]


def test_held_time_is_apart_from_device_time(any_device, path, tune):
    tune(slice=1e-7)
    stream = lw.Scheduler(lw.policies.Priority()).stream(name="batch")
    x = lw.zeros(1 << 20, np.int32)
    bump.over(1)(x)
    lw.synchronize()
    with lw.trace(path):
        stream.suspend()
        bump.over(x.size, stream)(x)  # in slices
        time.sleep(0.03)
        resumed = time.monotonic()
        stream.resume()

    assert x.numpy().sum() == x.size + 1
    timeline = Timeline(path)
    [launch], held = timeline.of("launch", "batch"), timeline.of("held", "batch (held)")
    assert launch["ts"] >= 1e6 * (resumed - events.TIMEOUT)
    assert launch["args"]["queued_us"] >= 25_000
    assert min(each["dur"] for each in held) > 9  # not each step from one slice to the next
    assert 25_000 <= sum(each["dur"] for each in held) <= 1e6 * stream.stats().waiting_seconds + 99


@pytest.mark.filterwarnings("error")
def test_the_end_doesn_t_wait_for_a_suspended_stream(any_device, path):
    stream, x = lw.Scheduler(lw.policies.Priority()).stream(name="batch"), lw.zeros(4, np.int32)
    with lw.trace(path):
        stream.suspend()
        bump.over(4, stream)(x)
        bump.over(4)(x)
    stream.resume()

    assert (x.numpy() == 2).all()
    timeline = Timeline(path)
    assert [each["args"]["unfinished"] for each in timeline.of("launch")] == [True, True]
    assert timeline.of("held")


def test_a_failure_stays_for_the_next_wait(any_device, path):
    x = lw.zeros(8, np.int32)
    with lw.trace(path):
        count_below.over(8)(x, 5)
    with pytest.raises(ValueError, match="past 5"):
        lw.synchronize()
    with lw.trace(path), pytest.raises(ValueError, match="past 6"):
        count_below.over(8)(x, 6)
        x.numpy()
    assert_array_equal(x.numpy(), [2, 2, 2, 2, 2, 1, 0, 0])
    assert Timeline(path).names("launch") == ["count_below"]


def test_traces_nest_and_outlast_an_exception(any_device, path, tmp_path):
    x = lw.zeros(4, np.int32)
    with pytest.raises(ZeroDivisionError), lw.trace(path):
        bump.over(4)(x)
        with lw.trace(str(tmp_path / "inner.json")):
            count_below.over(4)(x, 4)
        with pytest.raises(ValueError, match="already"), lw.trace(path):
            pass
        bump.over(4)(x)
        raise ZeroDivisionError
    assert Timeline(path).names("launch") == ["bump", "count_below", "bump"]
    assert Timeline(tmp_path / "inner.json").names("launch") == ["count_below"]


def test_ctrl_c_ends_it_with_no_wait(any_device, path, hold):
    stream, x = lw.Stream(), lw.zeros(4, np.int32)
    release = hold(stream)
    with pytest.raises(KeyboardInterrupt), lw.trace(path):
        bump.over(4, stream)(x)
        raise KeyboardInterrupt
    release()
    assert [each["ph"] for each in Timeline(path).of("launch")] == ["i"]
    assert (x.numpy() == 1).all()


def test_ctrl_c_at_any_call_leaves_no_trace_running(device, path):
    x = lw.zeros(4, np.int32)
    bump.over(4)(x)

    modules = recording.__name__, tracing.__name__

    def is_interrupted_at(place):
        calls = itertools.count()

        def interrupt(frame, event, _):
            is_ours = frame.f_globals["__name__"] in modules and frame.f_code.co_name != "trace"
            if is_ours and event in ("call", "return") and next(calls) == place:
                signal.raise_signal(signal.SIGINT)

        try:
            sys.setprofile(interrupt)
            with lw.trace(path):
                bump.over(4)(x)
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        return False

    place = 0
    while is_interrupted_at(place):  # the next would be refused if this one were still running
        place += 1
    assert place > 10 and Timeline(path).names("launch") == ["bump"]


def test_sys_exit_ends_it_as_any_exception_does(any_device, path):
    stream, x = lw.Stream(), lw.zeros(4, np.int32)
    with pytest.raises(SystemExit), lw.trace(path):
        stream.call(lambda: time.sleep(0.05))
        bump.over(4, stream)(x)
        sys.exit(0)
    assert [each["ph"] for each in Timeline(path).of("launch")] == ["X"]


def test_it_may_end_where_nothing_may_wait(any_device, path, hold):
    stream, x = lw.Stream(), lw.zeros(4, np.int32)
    release = hold(stream)

    def steps():
        with lw.trace(path):
            bump.over(4, stream)(x)
            yield

    next(running := steps())
    with lw.capture():
        next(running, None)
    release()
    stream.synchronize()
    assert [each["ph"] for each in Timeline(path).of("launch")] == ["i"]


def test_other_threads_and_closed_contexts_are_traced(device, path):
    shared, total = lw.Stream(name="shared"), lw.zeros(4, np.int32)
    together = threading.Barrier(3)

    def work():
        with lw.Context([device]):
            x = lw.zeros(4, np.int32)
            together.wait()
            for _ in range(100):
                count_below.over(4)(x, 4)
                bump.over(4, shared)(total)
            del x

    with lw.trace(path):
        threads = [threading.Thread(target=work, name=f"worker {n}") for n in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        lw.synchronize()

    assert (total.numpy() == 300).all()
    assert Counter(each["track"] for each in Timeline(path).of("launch")) == {"shared": 300} | {
        f"default stream of worker {n} on {device}": 100 for n in range(3)
    }


def test_the_end_keeps_a_context_that_another_thread_drops(device, path):
    steps, gate = [], threading.Event()
    with lw.Context([device]) as context:
        context.on_close(lambda: steps.append("released"))
        held = [lw.Stream()]
        block = lw.trace(path)
        block.__enter__()
        held[0].call(lambda: gate.wait(30))
    del context

    def drop_it_and_release(frame, event, _):
        if event == "call" and frame.f_code.co_name == "point_after" and held:
            gate.set()
            held.pop().synchronize()
            lw.synchronize()
            steps.append("waiting")

    sys.setprofile(drop_it_and_release)  # as if that thread ran just as the end begins to wait
    try:
        block.__exit__(None, None, None)
    finally:
        sys.setprofile(None)
    lw.synchronize()
    assert steps == ["waiting", "released"]
    assert [each["ph"] for each in Timeline(path).of("call")] == ["X"]


def test_the_end_waits_for_a_context_that_was_dropped(device, path):
    with lw.trace(path), lw.Context([device]):
        mix.over(64)(lw.zeros(64, np.int32), lw.zeros(64, np.int32), 2_000_000)
    assert [each["ph"] for each in Timeline(path).of("launch")] == ["X"]


def test_a_reused_native_stream_gets_a_new_track(any_device, path):
    x = lw.zeros(4, np.int32)
    with lw.trace(path):
        for name in "abc":
            stream = lw.Stream(name=name)
            bump.over(4, stream)(x)
            stream.synchronize()
            del stream
    assert [each["track"] for each in Timeline(path).of("launch")] == ["a", "b", "c"]


def test_a_wait_names_a_stream_that_has_been_dropped(device, path, hold):
    first, second, x = lw.Stream(name="first"), lw.Stream(name="second"), lw.zeros(4, np.int32)
    lw.synchronize()
    with lw.trace(path):
        release = hold(first)
        bump.over(4, first)(x)
        del first
        bump.over(4, second)(x)
        release()
    assert [each["args"]["on"] for each in Timeline(path).of("wait", "second")] == ["first"]


def test_a_long_trace_takes_no_more_memory(device, path):
    x = lw.zeros(4, np.int32)

    def work(count):
        for _ in range(count // 100):
            for _ in range(100):
                bump.over(4)(x)
            lw.synchronize()

    with lw.trace(path):
        work(500)
        tracemalloc.start()
        try:
            work(3000)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        written = len(Timeline(path).of("launch"))
        for _ in range(9000):  # more than a stream holds, with no wait
            bump.over(4)(x)
        assert len(Timeline(path).of("launch")) > written + 200

    assert peak < 600_000 and written > 2900
    assert len(Timeline(path).of("launch")) == x[0] == 12_500


ODD = 'a"b\\c\n]},{\x00é😀'


def odd_trace(path):
    x = lw.zeros(4, np.int32)
    with lw.trace(path):
        lw.kernel(bump, name=ODD).over(4, lw.Stream(name=ODD + "\udc80"))(x)
        x.numpy()


def test_names_stay_text(device, path):
    odd_trace(path)
    [launch] = Timeline(path).of("launch")
    assert (launch["name"], launch["track"]) == (ODD, ODD + "?")


@pytest.mark.skipif(not shutil.which("trace_processor_shell"), reason="Perfetto isn't on PATH")
def test_perfetto_reads_it(device, path, tmp_path):
    def ask(query):
        (tmp_path / "query.sql").write_text(query)
        command = ["trace_processor_shell", "-q", tmp_path / "query.sql", path]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return [row for row in csv.reader(io.StringIO(text)) if row][1:]

    odd_trace(path)
    assert ask("select name from stats where value > 0 and severity != 'info'") == []
    assert ask("select count(*) from slice") == [[str(len(Timeline(path).events))]]
    with lw.trace(path):
        bump.over(4, lw.Stream(name="ours"))(lw.empty(4, np.int32))
    assert ask(
        "select slice.name, thread.name from slice join thread_track on track_id = thread_track.id "
        "join thread using (utid) where category = 'launch'"
    ) == [["bump", "ours"]]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("missing/trace.json", FileNotFoundError),
        (".", IsADirectoryError),
        ("pipe", OSError),
        ("a\0b", ValueError),
        (None, TypeError),
        (1, TypeError),
    ],
)
def test_a_bad_path_is_refused_at_once(tmp_path, name, kind):
    os.mkfifo(tmp_path / "pipe")
    given = f"{tmp_path}/{name}" if isinstance(name, str) else name
    with pytest.raises(kind, match="trace") as caught, lw.trace(given):
        pytest.fail("the block ran")
    assert isinstance(caught.value, lw.Error)


def test_it_can_t_begin_where_nothing_may_wait(path):
    with lw.capture(), pytest.raises(RuntimeError, match="capture"), lw.trace(path):
        pass
    assert not path.exists()


def test_with_no_trace_a_launch_runs_no_python_again(device, path):
    x, calls = lw.zeros(4, np.int32), []
    with lw.trace(path):
        bump.over(4)(x)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        bump.over(4)(x)
    finally:
        sys.setprofile(None)
    assert calls == []


def test_a_full_disk_ends_the_trace_and_not_the_work(python, path):
    done = python(
        BUMP
        + f"""
import resource
x = lw.zeros(4, np.int32)
bump.over(4)(x)
resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))
try:
    with lw.trace({str(path)!r}):
        for _ in range(2000):
            bump.over(4)(x)
except OSError as error:
    print(isinstance(error, lw.Error), error.errno, x[0])
"""
    )
    assert (done.stdout, done.stderr) == (f"True {errno.EFBIG} 2001\n", "")
    assert 400 < len(Timeline(path).of("launch")) < 2000


def test_the_variable_traces_a_program_and_its_children(python, path):
    path.write_text("an earlier run")
    done = python(
        BUMP
        + """
import multiprocessing, os

def work(count):
    x = lw.zeros(4, np.int32)
    for _ in range(count):
        bump.over(4)(x)
    return x

def poll(count):
    work(count)
    while not lw.current_stream().done:
        pass

def answer(count):
    return work(count).numpy()

if __name__ == "__main__":
    work(1)
    with lw.trace(os.environ["LANEWISE_TRACE"] + ".inner"):
        child = multiprocessing.get_context("fork").Process(target=poll, args=[600])
        child.start()
        work(700)
        child.join()
    with multiprocessing.get_context("spawn").Pool(1) as pool:  # which it ends by a signal
        pool.map(answer, [5])
    work(1)
""",
        LANEWISE_TRACE=str(path),
        LANEWISE_DEVICE="cpu",
    )
    assert (done.returncode, done.stderr) == (0, "")
    counts = Counter(each["pid"] for each in Timeline(path).of("launch"))
    assert sorted(counts.values()) == [5, 600, 702]
    assert len(Timeline(path.with_suffix(".json.inner")).of("launch")) == 700


def test_a_child_that_drops_its_parent_s_exit_handlers_is_still_traced(python, path):
    done = python(
        BUMP
        + """
import atexit, os

if not os.fork():
    atexit._clear()  # as multiprocessing does in newer Pythons
    bump.over(4)(x := lw.zeros(4, np.int32))
    x.numpy()
    os._exit(0)
os.wait()
""",
        LANEWISE_TRACE=str(path),
        LANEWISE_DEVICE="cpu",
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert Timeline(path).names("launch") == ["bump"]


def test_exit_finishes_a_trace(python, path):
    done = python(
        BUMP
        + """
stream = lw.Scheduler(lw.policies.Priority()).stream()
stream.suspend()
bump.over(4, stream)(lw.zeros(4, np.int32))
raise SystemExit(3)
""",
        LANEWISE_TRACE=str(path),
    )
    assert (done.returncode, done.stderr) == (3, "")
    assert [each["ph"] for each in Timeline(path).of("launch")] == ["X"]


def test_a_bad_variable_is_raised_at_the_first_use(python, tmp_path):
    done = python('print("imported")\nlw.zeros(4)', LANEWISE_TRACE=f"{tmp_path}/no/trace.json")
    assert done.stdout == "imported\n"
    assert "lanewise.Error: LANEWISE_TRACE is set, but" in done.stderr
    assert "No such file or directory" in done.stderr
