"""The driver's calls that the runtime's work turns into."""

import ctypes
import gc

import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise._native import Command, ForeignFunction, ZeQueue
from lanewise.drivers.level_zero.binding import Handle
from vendors.level_zero import foreign
from vendors.level_zero.raw import FOREVER, Raw

LAUNCH, SET = "zeCommandListAppendLaunchKernel", "zeKernelSetArgumentValue"
WAIT, BARRIER = "zeCommandListAppendWaitOnEvents", "zeCommandListAppendBarrier"
EXECUTE = "zeCommandQueueExecuteCommandLists"


@lw.kernel(checks=False)
def add(x, step):
    x[lw.global_id()] += step


@lw.kernel
def checked_add(x, step):
    assert step >= 0  # the index alone would need no check
    x[lw.global_id()] += step


@pytest.fixture
def raw(gpu):
    """Another library in our context. Its gates stop our streams on the device."""
    context = Handle()
    with Raw() as first:
        first.CommandListGetContextHandle(lw.current_stream()._impl.handle, context)
    with Raw(context.value) as raw:
        yield raw


@pytest.fixture
def stream(gpu):
    with lw.Context([gpu]), lw.Stream() as stream:
        yield stream


def test_a_steady_launch_sets_what_changed_and_nothing_else(stream, calls_in):
    x, y = lw.zeros(8), lw.zeros(8)
    for kernel in (checked_add, add):
        kernel[1, 8](x, 0.0)
    # Each launch has a state and a number of its own.
    assert calls_in(lambda: [add[1, 8](x, 0.0) for _ in range(100)]) == {LAUNCH: 100, SET: 200}
    assert calls_in(lambda: add[1, 8](x, 1.0)) == {LAUNCH: 1, SET: 3}
    assert calls_in(lambda: add[1, 8](y, 2.0)) == {LAUNCH: 1, SET: 4}
    assert calls_in(lambda: add[2, 4](y, 2.0)) == {LAUNCH: 1, SET: 2, "zeKernelSetGroupSize": 1}
    assert calls_in(lambda: checked_add[1, 8](x, 0.0)) == {LAUNCH: 1, SET: 2}
    assert (x[7], y[7]) == (1, 4)


def test_a_pointer_is_set_again_when_its_address_is_another_allocation_s(stream):
    pool, addresses = lw.Pool(), []
    for _ in range(3):
        x = lw.zeros(8, pool=pool)
        add[1, 8](x, 1.0)
        assert x[0] == 1
        addresses.append(x.ptr)
        del x
        pool.trim()
    assert addresses[1] == addresses[2] and pool.stats().driver_allocations == 3


def test_a_cooperative_launch_takes_its_own_call(stream, calls_in):
    kernel, x = lw.load_module(foreign.spirv()).kernel("sixteen"), lw.zeros(1, "i4")
    function = ForeignFunction(kernel._loaded.handle, [(0, 8)], (0, 0, 0), True)
    command = Command.launch(function, [x.ptr], (1, 1, 1), (16, 1, 1), 0)
    calls = calls_in(lambda: stream._impl.submit(command, [], [x]))
    assert "zeCommandListAppendLaunchCooperativeKernel" in calls and x[0] == 16
    assert stream._impl.driver.launches_cooperatively


def test_copies_and_narrow_fills_take_the_copy_engine(stream, raw, calls_in):
    x, y = lw.zeros(8, "i4"), lw.zeros(8, "i4")
    add[1, 8](x, 1)
    gate = raw.event()

    def passes_the_compute_engine(work):
        lw.copy(y, x)
        stream.synchronize()
        raw.EventHostReset(gate)
        raw.block(stream._impl.handle, gate)
        work()
        try:
            stream.synchronize(timeout=0.3)
        except TimeoutError:
            return False
        finally:
            raw.open(gate)
            raw.CommandListHostSynchronize(stream._impl.handle, FOREVER)
        return True

    assert passes_the_compute_engine(lambda: lw.copy(y, x))
    assert passes_the_compute_engine(lambda: y.fill(-1))
    assert not passes_the_compute_engine(lambda: y.fill(1))
    assert not passes_the_compute_engine(lambda: add[1, 8](x, 1))


def test_a_stream_waits_for_another_on_the_device(stream, raw, calls_in):
    x, y, other = lw.zeros(8), lw.zeros(8), lw.Stream()
    add[1, 8](x, 0.0)
    stream.synchronize()
    raw.block(stream._impl.handle, gate := raw.event())
    add[1, 8](x, 1.0)
    calls = calls_in(lambda: lw.copy(y, x, other))
    assert (calls[BARRIER], calls["zeCommandListAppendMemoryCopy"]) >= (1, 1) and WAIT in calls
    assert not other.done
    raw.open(gate)
    assert_array_equal(y.numpy(), 1)


def test_event_pools_grow_while_the_device_is_stopped_and_are_then_reused(stream, raw, calls_in):
    other = lw.Stream()

    def burst():
        gate = raw.event()
        raw.block(stream._impl.handle, gate)
        for _ in range(300):
            other.wait(stream.record(timing=True))
        raw.open(gate)
        for each in (other, stream):
            each.record(timing=True).synchronize()
            each.record(timing=True).synchronize()

    assert calls_in(burst)["zeEventPoolCreate"] > 1
    assert calls_in(burst)["zeEventPoolCreate"] == 1  # the gate's


def test_a_graph_is_one_submission_and_its_lists_and_fences_are_reused(stream, calls_in):
    x = lw.zeros(8)

    def replay():
        with lw.capture() as graph:
            for _ in range(10):
                add[1, 8](x, 1.0)
        for _ in range(20):
            graph.launch()
            lw.synchronize()
        del graph
        lw.synchronize()

    add[1, 8](x, 0.0)
    for _ in range(5):
        calls = calls_in(replay)
        assert calls[EXECUTE] == 20 and calls[LAUNCH] <= 40
    lists = calls_in(lambda: [replay() for _ in range(10)]).get("zeCommandListCreate", 0)
    assert lists <= 4 and x[0] == 3000


def test_a_graph_that_is_running_is_launched_again_with_no_wait(stream, raw, calls_in):
    x, y = lw.zeros(8), lw.zeros(8)
    with lw.capture() as graph:
        add[1, 8](x, 1.0)
        lw.copy(y, x)
    graph.launch()
    add[1, 8](x, 0.0)
    raw.block(stream._impl.handle, gate := raw.event())
    calls = calls_in(lambda: [graph.launch() for _ in range(50)])
    raw.open(gate)
    assert 3 <= calls[EXECUTE] <= 4 and y[0] == 51


def test_the_lists_of_a_closed_context_are_reused(gpu, calls_in):
    def visit():
        with lw.Context([gpu]):
            assert lw.ones(4).numpy().all()

    lw.ones(1)
    visit()
    assert not {"zeCommandListCreateImmediate", "zeContextCreate"} & calls_in(visit).keys()


def test_work_on_our_stream_s_handle_is_in_order_with_its_copies(stream, raw):
    x, y = lw.zeros(256, "u1"), lw.zeros(256, "u1")
    for value in range(1, 60):
        x.fill(0)
        raw.fill(stream.native, x.ptr, bytes([value]))
        lw.copy(y, x)
        assert y[255] == value


@pytest.mark.parametrize("in_order", [True, False])
def test_a_borrowed_context_and_list_are_used_and_left(gpu, in_order, calls_in):
    with Raw() as raw:
        address, commands = raw.memory(on_host=True), raw.immediate(in_order=in_order)

        def visit():
            with lw.Context.from_native(raw.context, [gpu]), lw.Stream.from_native(commands):
                x = lw.empty(256, "u1")
                for value in range(60):
                    raw.fill(commands, x.ptr, bytes([value]))
                    add[1, 256](x, 1)
                    with lw.capture() as graph:
                        add[1, 256](x, 1)
                    graph.launch()
                    raw.CommandListAppendMemoryCopy(commands, address, x.ptr, 256, None, 0, None)
                    raw.CommandListHostSynchronize(commands, FOREVER)
                    assert ctypes.string_at(address, 256) == bytes([value + 2]) * 256
                del x, graph
            gc.collect()
            lw.synchronize()

        calls = calls_in(visit)
        assert "zeContextDestroy" not in calls and calls["zeEventDestroy"] == calls["zeEventCreate"]
    # Had we left an object in it, the context would have refused to go.


def test_a_list_that_cannot_be_a_stream_is_refused(gpu, raw):
    with Raw() as stranger:
        for handle, words in [
            (0, "no Level Zero command list"),
            (raw.regular(), "a regular command list"),
            (stranger.immediate(), "another context"),
        ]:
            with pytest.raises(ValueError, match=words):
                lw.Stream.from_native(handle)
    with pytest.raises(TypeError, match="no CUDA stream"):
        lw.current_stream().__cuda_stream__()


def test_a_million_events_and_launches_use_few_native_objects(on_rig, request):
    program = f"""
        from vendors.level_zero.conftest import driver_calls
        from vendors.level_zero.test_streams import checked_add

        x, first, second = lw.zeros(8), lw.Stream(), lw.Stream()
        for step in range({request.config.getoption("--repeats")}):
            checked_add[1, 8, first](x, 1.0)
            second.wait(first.record(timing=step % 2))
        calls = driver_calls()
        print(calls["{LAUNCH}"], calls["zeEventCreate"])
        print(sum(n for name, n in calls.items() if "Create" in name or "Alloc" in name))
    """
    launches, events, objects = map(int, on_rig(program, layer=0, execute=0, delay=0).split())
    assert launches == request.config.getoption("--repeats")
    assert events <= 2 * 4096 and objects <= events + 100


def test_no_kernel_passes_a_timed_event_in_a_list_that_is_not_in_order(on_rig):
    program = """
        from runtime.delays import mix

        x, steps, times = lw.ones(4, "i4"), 1_000_000, []
        mix.over(4)(x, x, steps)
        for _ in range(30):
            mix.over(4)(x, x, steps)  # so that the next commands pile up behind it
            with lw.elapsed() as timer:
                mix.over(4)(x, x, steps)
            times.append(timer.seconds)
        print(min(times) > steps * 1e-10)  # no step takes under 0.1 ns
    """
    assert on_rig(program, api=3, delay=0).strip() == "True"


def test_a_graph_whose_release_ctrl_c_cut_short_is_not_replayed_for_the_next(stream, monkeypatch):
    def ctrl_c(*_):
        raise KeyboardInterrupt

    arrays = [lw.zeros(8) for _ in range(20)]
    monkeypatch.setattr(ZeQueue, "forget", ctrl_c)
    for x in arrays:
        with lw.capture() as graph:
            add[1, 8](x, 1.0)
        graph.launch()
        stream.synchronize()
        del graph
        with pytest.raises(KeyboardInterrupt):
            lw.synchronize()
        lw.synchronize()
    assert [x[0] for x in arrays] == [1] * 20


def test_ctrl_c_as_a_stream_is_made_frees_nothing_that_is_being_cleared(on_rig):
    program = """
        import signal
        from lanewise._native import Queue

        def ctrl_c_once(*arguments, **named):
            Queue.wait = wait
            signal.raise_signal(signal.SIGINT)
            return wait(*arguments, **named)

        wait, interrupts, kept = Queue.wait, 0, []
        for _ in range(40):
            Queue.wait = ctrl_c_once
            try:
                lw.Stream()
            except KeyboardInterrupt:
                interrupts += 1
            kept.append(lw.Stream())  # the interrupted one, which the next try would reuse
        print(interrupts)
    """
    assert on_rig(program, delay=20_000).strip() == "40"
