"""Contexts: what they own, and when and how they go."""

import contextvars
import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw


@lw.kernel
def add(destination, source):
    i = lw.index()
    destination[i] += source[i]


def test_with_makes_a_context_current_and_then_closes_it(device, other_device):
    default, log = lw.current_context(), []
    with lw.Context([other_device, device]) as context:
        context.on_close(lambda: log.append(1))
        context.on_close(lambda: log.append(2))
        assert lw.current_context() is context and context.devices == [other_device, device]
        assert lw.ones(2).to(other_device)[0] == 1 and lw.device() is device
        assert lw.default_pool().stats().driver_allocations == 1
    context.close()
    assert (log, context.closed, lw.current_context()) == ([1, 2], True, default)
    with lw.Context([other_device]):
        assert lw.zeros(1).device is other_device


@pytest.mark.parametrize(
    "make",
    [
        lambda: lw.zeros(4)[1:],
        lambda: lw.zeros(4, memory="host").host_view(),
        lambda: lw.zeros(4).__dlpack__(),
        lambda: lw.Stream().record(),
        lambda: lw.Buffer.empty(4),
        lambda: lw.load_module(add.over(1).compile(lw.zeros(1), lw.zeros(1)).binary),
        lw.Stream,
        lw.default_stream,
        lw.Pool,
    ],
)
def test_a_closed_context_goes_with_its_last_object(any_device, make):
    log = []
    with lw.Context([any_device]) as context:
        context.on_close(lambda: log.append("gone"))
        last = make()
    lw.synchronize()
    assert log == []
    del last
    assert log == []  # a finaliser only queues
    lw.synchronize()
    assert log == ["gone"]


def test_a_closed_context_can_be_read_and_waited_for_and_takes_no_work(any_device, hold):
    with lw.Context([any_device]) as context:
        x, stream = lw.ones((600, 600)), lw.Stream()
        add.over(600)(x[0], x[1])
        with lw.capture() as graph:
            x.fill(9)
        go_on = hold(stream)
        add.over(600, stream)(x[0], x[1])
        lw.empty(3)
    for act in (
        lambda: add.over(600)(x[0], x[1]),
        lambda: x.fill(0),
        lambda: lw.copy(x[0], np.zeros(600)),
        lambda: lw.sum(x),
        x.copy,
        stream.record,
        graph.launch,
        context.__enter__,
    ):
        with pytest.raises(lw.Error, match="closed"):
            act()
    go_on()
    stream.synchronize()
    assert_array_equal(x[:, 0].numpy(), [3] + [1] * 599)


def test_nothing_is_made_in_a_context_that_was_closed_while_current(device):
    with lw.Context([device]) as context:
        lw.empty(4)
        context.close()
        for act in (lambda: lw.empty(4), lw.Stream, lw.Pool, lambda: lw.Buffer.empty(1)):
            with pytest.raises(lw.Error, match="closed"):
                act()


def test_two_contexts_do_not_mix(device):
    outer, stream = lw.ones(4), lw.Stream()
    with lw.Context([device]):
        inner = lw.ones(4)
        for act in (
            lambda: add.over(4)(inner, outer),
            lambda: add.over(4)(outer, lw.Buffer(np.ones(4))),
            lambda: add.over(4, stream)(inner, inner),
            lambda: lw.copy(inner, outer),
            lambda: lw.copy(inner, np.zeros(4), stream),
        ):
            add.over(0)(inner, inner)
            with pytest.raises(lw.Error, match="another context"):
                act()
        assert lw.sum(outer).item() == 4  # work runs where its arrays are
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(lambda: lw.sum(inner).item()).result() == 4


def test_a_failing_callback_stops_nothing(device):
    log = []
    with pytest.raises(ZeroDivisionError), lw.Context([device]) as context:
        context.on_close(lambda: 1 / 0)
        context.on_close(lambda: log.append(lw.ones(1)[0]))  # no lock is held
        address, pool = lw.zeros(4).ptr, lw.default_pool()
    assert log == [1] and pool.stats().cached == 0
    with pytest.raises(LookupError):
        lw.allocation_info(address)


def test_closing_raises_a_failure_that_nobody_saw(device):
    with pytest.raises(IndexError), lw.Context([device]):
        add.over(5)(lw.zeros(4), lw.zeros(4))


def test_a_context_is_freed_whether_it_was_closed_or_dropped(device):
    log, dropped = [], lw.Context([device])
    dropped.on_close(lambda: log.append(1))
    with lw.Context([device]) as closed:
        add.over(4)(lw.zeros(4), lw.asarray(np.ones(4)))
        lw.Stream().record()
    alive = [weakref.ref(closed), weakref.ref(dropped)]
    del closed, dropped
    for _ in range(2):
        gc.collect()
        lw.synchronize()
    assert log == [1] and [each() for each in alive] == [None, None]


def test_exit_with_live_objects_is_silent_and_runs_the_callbacks(python, device):
    run = python(
        """
        import time
        context = lw.Context([lw.device()]).__enter__()
        context.on_close(lambda: print("closed"))
        stream, pool = lw.Stream(), lw.Pool()
        stream.call(lambda: (time.sleep(0.2), print("called")))
        with stream:
            x = lw.ones(1000, np.float32, pool=pool)
        with lw.capture() as graph:
            x.fill(2)
        graph.launch()
        kept = stream.record(), x.__dlpack__(stream=-1), lw.Buffer(x)
        """,
        LANEWISE_DEVICE=str(device),
    )
    assert (run.returncode, run.stdout, run.stderr) == (0, "called\nclosed\n", "")


def test_a_child_that_was_forked_beside_a_held_stream_says_so_at_once(python):
    run = python(
        """
        import os, sys, threading
        x, stream, gate = lw.zeros(4), lw.Stream(), threading.Event()
        stream.call(gate.wait)
        lw.copy(x, lw.ones(4), stream)
        event = stream.record()
        if not os.fork():
            for act in (x.numpy, stream.synchronize, event.synchronize, lambda: x.fill(2)):
                try:
                    act()
                except lw.DriverError as error:
                    print("forked" in str(error))
            with lw.Stream():
                print(lw.ones(4)[0])
            sys.exit()
        os.wait()
        gate.set()
        """,
        LANEWISE_DEVICE="cpu",
    )
    assert (run.stdout.split(), run.stderr) == (["True"] * 4 + ["1.0"], "")


@pytest.mark.parametrize(
    ("act", "kind", "words"),
    [
        (lambda other: lw.Context([]), ValueError, "needs devices"),
        (lambda other: lw.Context(["cpu", "cpu:0"]), ValueError, "each once"),
        (lambda other: lw.Context(3), TypeError, "not 3"),
        (lambda other: lw.Context.from_native(16, ["cpu"]), ValueError, "no native contexts"),
        (lambda other: lw.Context.from_native(None, ["cpu"]), TypeError, "None"),
        (lambda other: lw.current_context().on_close(3), TypeError, "not 3"),
        (lambda other: lw.zeros(1, device=other), ValueError, "isn't among"),
    ],
)
def test_bad_input_is_refused(other_device, act, kind, words):
    with lw.Context(["cpu"]), pytest.raises(kind, match=words) as caught:
        act(other_device)
    assert isinstance(caught.value, lw.Error)


def test_the_default_context_stays():
    with pytest.raises(lw.Error, match="default context"):
        lw.current_context().close()


def test_a_callback_that_exits_does_not_stop_the_others():
    context, ran = lw.Context(["cpu"]), []
    context.on_close(sys.exit)
    context.on_close(lambda: ran.append(True))
    with pytest.raises(SystemExit):
        context.close()
    assert ran == [True]


def test_only_the_outermost_block_closes_a_context(device):
    with lw.Context([device]) as context:
        with context:
            pass
        assert lw.ones(1)[0] == 1 and not context.closed
    assert context.closed


@pytest.mark.parametrize("close", [False, True])
def test_nothing_stays_of_a_context_that_had_streams(any_device, close):
    def use():
        context = lw.Context([any_device]).__enter__()
        context.on_close(lambda: log.append("gone"))
        x, stream = lw.ones(4), lw.Stream()
        add.over(4, stream)(x, lw.ones(4))
        add.over(4)(x, x)
        parts.extend(map(weakref.ref, [stream._impl, lw.default_stream()._impl, x._devctx]))
        if close:
            context.close()
        return x

    log, parts = [], []
    x = contextvars.Context().run(use)
    gc.collect()
    assert (x if close else x.copy())[0] == 4 and log == []
    del x
    for _ in range(2):
        any_device.synchronize()
        gc.collect()
    assert log == ["gone"] and [part() for part in parts] == [None] * 3


def test_an_allocation_does_not_wait_for_a_closed_context_that_has_a_failure(device, hold):
    gone = []
    with lw.Context([device]) as context:
        context.on_close(lambda: gone.append(True))
        stream = lw.current_stream()
        stream.call(lambda: 1 / 0)
        failed, go_on = stream.record(), hold(stream)
        while not failed.done:
            pass
    del stream, failed
    lw.empty(1)
    assert not gone
    go_on()
    with pytest.raises(ZeroDivisionError):
        lw.synchronize()
    lw.synchronize()
    assert gone
