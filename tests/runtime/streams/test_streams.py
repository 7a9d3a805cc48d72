"""Streams and events, and the waits between them."""

import asyncio
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw


@lw.kernel
def add(destination, source):
    i = lw.index()
    destination[i] += source[i]


@pytest.fixture
def arrays(any_device):
    x, y, z = (lw.full(4, value, np.int32) for value in (1, 0, 0))
    add.over(0)(y, x)
    lw.synchronize()
    return x, y, z


def test_with_makes_a_stream_current_for_its_device_alone(device, other_device):
    first, second, elsewhere = (
        lw.Stream(name="first"),
        lw.Stream(priority=5),
        lw.Stream(other_device),
    )
    assert (first.device, second.priority, first.name) == (device, 5, "first")
    with first, elsewhere:
        with second:
            assert lw.current_stream() is second
        assert (lw.current_stream(), lw.current_stream(other_device)) == (first, elsewhere)
    assert lw.current_stream() is lw.default_stream()


def test_each_task_has_its_own_current_stream(device):
    async def current(stream):
        with stream:
            await asyncio.sleep(0)
            return lw.current_stream()

    async def both():
        return await asyncio.gather(*map(current, streams))

    streams = [lw.Stream(), lw.Stream()]
    assert asyncio.run(both()) == streams


def test_work_goes_to_the_current_stream_and_nothing_blocks_the_caller(arrays, hold):
    (x, y, z), stream = arrays, lw.Stream()
    go_on = hold(stream)
    with stream:
        y[:] = np.arange(4)
        add.over(4)(y, x)
        add.over(4)(y, x)
    lw.synchronize()
    add.over(4)(z, y)
    assert not stream.done and not lw.default_stream().done
    go_on()
    assert_array_equal(z.numpy(), [2, 3, 4, 5])


def test_readers_overlap_and_a_writer_waits_for_them_all(arrays, hold):
    (x, y, z), slow, quick = arrays, lw.Stream(), lw.Stream()
    go_on = hold(slow)
    add.over(4, slow)(y, x)
    add.over(4, quick)(z, x)
    quick.synchronize()
    with quick:
        x.fill(7)
    assert not quick.done
    go_on()
    assert_array_equal([y.numpy(), x.numpy()], [[1] * 4, [7] * 4])


def test_a_read_does_not_wait_for_a_call_that_came_after_the_write(arrays, hold):
    (x, y, z), stream = arrays, lw.Stream()
    add.over(4, stream)(y, x)
    hold(stream)
    add.over(4)(z, y)
    assert_array_equal(z.numpy(), [1] * 4)


@pytest.mark.parametrize("by_event", [True, False])
def test_a_stream_waits_for_one_on_any_device(any_device, other_device, hold, by_event):
    first, second, log = lw.Stream(), lw.Stream(other_device), []
    go_on = hold(first)
    first.call(lambda: log.append(1))
    event = first.record()
    second.wait(event if by_event else first)
    second.call(lambda: log.append(2))
    assert not (event.done or second.done or log)
    go_on()
    second.synchronize()
    assert event.done and log == [1, 2]


def test_an_event_covers_only_what_came_before_it(any_device, hold):
    stream = lw.Stream()
    event = stream.record()
    hold(stream)
    event.synchronize()
    lw.default_stream().wait(event)
    lw.synchronize()
    assert event.done and not stream.done


def test_events_tell_the_time_between_them(any_device):
    stream, began = lw.Stream(), time.perf_counter()
    start = stream.record(timing=True)
    stream.call(lambda: time.sleep(0.02))
    seconds = stream.record(timing=True).seconds_since(start)
    assert 0.015 < seconds < time.perf_counter() - began


def test_events_have_no_cap_and_are_reused(device):
    stream = lw.Stream()
    events = [stream.record() for _ in range(20_000)]
    events[-1].synchronize()
    assert all(event.done for event in events)
    del events
    made = len(stream._impl.devctx.events.made)
    for _ in range(20_000):
        stream.record()
    assert len(stream._impl.devctx.events.made) == made


def test_a_dropped_stream_finishes_its_work_and_is_then_reused(arrays, hold):
    (x, y, _), stream = arrays, lw.Stream(priority=7)
    earlier = set(threading.enumerate())
    handle, go_on = stream.native, hold(stream)
    (server,) = set(threading.enumerate()) - earlier
    add.over(4, stream)(y, x)
    del stream
    other = lw.Stream(priority=7)
    assert other.native != handle
    go_on()
    x.device.synchronize()
    server.join()  # it may still be leaving
    assert y[0] == 1 and lw.Stream(priority=7).native == handle
    assert lw.Stream.from_native(other.native) is other


def test_a_chain_of_writes_on_many_streams_takes_one_wait_each(arrays, hold):
    (x, y, _), streams = arrays, [lw.Stream() for _ in range(30)]
    go_on, before = hold(streams[0]), len(x._devctx.events.made) - len(x._devctx.events.idle)
    for stream in streams:
        add.over(4, stream)(y, x)
    assert len(x._devctx.events.made) - len(x._devctx.events.idle) - before <= 2 * len(streams)
    go_on()
    assert y[0] == 30


def test_a_call_runs_between_the_work_before_it_and_after_it(any_device):
    x, y, seen = lw.ones(4, np.int32), lw.zeros(4, np.int32, memory="host"), []
    view = y.host_view()
    for _ in range(50):
        add.over(4)(y, x)
        lw.current_stream().call(lambda: seen.append((view[0], threading.get_ident())))
    lw.synchronize()
    assert [value for value, _ in seen] == list(range(1, 51))
    assert threading.get_ident() not in {thread for _, thread in seen}


@pytest.mark.parametrize(
    "act",
    [
        lambda x, s: add.over(4)(x, x),
        lambda x, s: x.fill(3),
        lambda x, s: x.numpy(),
        lambda x, s: s.synchronize(),
        lambda x, s: s.record(),
        lambda x, s: s.call(print),
        lambda x, s: lw.synchronize(),
        lambda x, s: x.device.synchronize(),
    ],
)
def test_a_call_that_submits_or_waits_gets_an_error_which_is_raised_once(arrays, act):
    (x, _, _), stream = arrays, lw.Stream()
    stream.call(lambda: act(x, stream))
    with pytest.raises(lw.Error, match=r"stream\.call"):
        stream.synchronize()
    stream.synchronize()
    assert x[0] == 1


def test_an_event_raises_only_the_failures_before_it(arrays):
    (x, y, _), stream = arrays, lw.Stream()
    before = stream.record()
    add.over(5, stream)(y, x)
    before.synchronize()
    with pytest.raises(IndexError):
        stream.record().synchronize()
    stream.synchronize()


def test_a_held_stream_takes_more_work_than_its_queue_holds(arrays):
    (x, y, _), stream = arrays, lw.Stream()
    with stream:
        stream.call(lambda: time.sleep(0.05))
        for _ in range(20_000):
            add.over(4)(y, x)
    assert y[0] == 20_000


@pytest.mark.parametrize(
    ("act", "kind", "words"),
    [
        (lambda s: s.record().seconds_since(s.record(True)), ValueError, "end .*timing=True"),
        (lambda s: s.record(True).seconds_since(s.record()), ValueError, "start .*timing=True"),
        (lambda s: s.record(True).seconds_since(0), TypeError, "Event"),
        (lambda s: s.wait(3), TypeError, "not 3"),
        (lambda s: s.call("print"), TypeError, "'print'"),
        (lambda s: lw.Stream(priority="high"), TypeError, "'high'"),
        (lambda s: lw.Stream("cpu:99"), ValueError, "cpu:99"),
        (lambda s: lw.Stream.from_native(12, "cpu"), ValueError, "0xc"),
        (lambda s: lw.Stream.from_native(-1), ValueError, "-1"),
        (lambda s: lw.Event(), TypeError, "record"),
    ],
)
def test_bad_input_is_refused(device, act, kind, words):
    with pytest.raises(kind, match=words) as caught:
        act(lw.Stream())
    assert isinstance(caught.value, lw.Error)


@pytest.mark.parametrize("size", [4, 1 << 20])
def test_a_copy_with_numpy_keeps_its_place_among_the_calls(device, size):
    pinned, stream, seen = lw.zeros(size, memory="host"), lw.Stream(), []
    view, out = pinned.host_view(), np.zeros(size)
    stream.call(lambda: (time.sleep(0.1), view.fill(7)))
    lw.copy(out, pinned, stream)
    assert (out == 7).all()
    stream.call(lambda: (time.sleep(0.1), seen.append(view[-1])))
    lw.copy(pinned, np.ones(size), stream)
    stream.synchronize()
    assert (seen, view[-1]) == ([7], 1)


def test_a_coroutine_that_nothing_would_run_is_refused(device):
    async def later():
        pass

    stream = lw.Stream()
    for take in (stream.call, lw.Context([device]).on_close):
        with pytest.raises(TypeError, match=r"later.* coroutine"):
            take(later)
    stream.call(lambda: later())
    with pytest.raises(TypeError, match="coroutine"):
        stream.synchronize()
