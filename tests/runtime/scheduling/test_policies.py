"""The order in which a scheduler lets commands run. Each command tells the host when it does."""

import threading
import time
from itertools import groupby

import numpy as np
import pytest

import lanewise as lw

Policy, Priority, Share = lw.policies.Policy, lw.policies.Priority, lw.policies.Share

LOG = []
HOOKS = {}


@lw.host_function
def note(letter: int) -> int:
    LOG.append(chr(letter))
    HOOKS.get(chr(letter), int)()
    return 1


@lw.kernel
def tell(letter, out):
    out[0] += note(letter)


@pytest.fixture(autouse=True)
def clean(device, tune):
    tune(
        hostcall_timeout=60, callback_grace=60
    )  # a busy machine must not look like a kernel that is stuck
    LOG.clear()
    HOOKS.clear()


def ready():
    """An output whose fill is charged to no scheduled stream. On a busy GPU that can take long."""
    out = lw.zeros(1, np.int32)
    lw.synchronize()
    return out


def queue(stream, letters, out=None):
    with stream:
        out = lw.zeros(1, np.int32, device=stream.device) if out is None else out
        for letter in letters:
            tell.over(1)(ord(letter), out)
    return out


def start_together(scheduler, *streams):
    """Holds the streams until the function that this gives is called, which gives the order."""
    gate = scheduler.stream(priority=99)
    gate.suspend()
    event = gate.record()
    for stream in streams:
        stream.wait(event)

    def run():
        gate.resume()
        for stream in streams:
            stream.synchronize(timeout=60)
        return "".join(LOG)

    return run


def test_the_most_urgent_stream_runs_first():
    scheduler = lw.Scheduler(Priority())
    streams = [scheduler.stream(priority) for priority in (-5, 7, 0)]
    run = start_together(scheduler, *streams)
    for stream, letter in zip(streams, "lhm", strict=True):
        queue(stream, letter * 10)
    assert run() == "h" * 10 + "m" * 10 + "l" * 10


def test_urgent_work_overtakes_what_was_queued_before_it():
    scheduler = lw.Scheduler(Priority())
    background, running, queued = scheduler.stream(), threading.Event(), threading.Event()
    HOOKS["B"] = lambda: running.set() or queued.wait(30)
    urgent, out = scheduler.stream(priority=1), ready()
    queue(background, "bbbB" + "b" * 30)
    assert running.wait(30)
    queue(urgent, "u" * 5, out)
    queued.set()
    background.synchronize()
    assert "".join(LOG).rindex("u") <= 4 + 5  # one more may have been on the device


def test_equals_take_turns():
    scheduler = lw.Scheduler(Priority())
    streams = [scheduler.stream(share=share) for share in (1, 5, 25)]
    run = start_together(scheduler, *streams)
    for stream, letter in zip(streams, "abc", strict=True):
        queue(stream, letter * 20)
    order = run()
    start, stop = max(map(order.index, "abc")), min(map(order.rindex, "abc"))
    assert stop - start > 20
    assert all(len(set(order[at : at + 3])) == 3 for at in range(start, stop - 1)), order


def test_a_brief_call_keeps_the_device_for_its_stream():
    scheduler = lw.Scheduler(Priority())
    background, urgent = scheduler.stream(), scheduler.stream(priority=1)
    run = start_together(scheduler, background, urgent)
    queue(background, "bbb")
    for _ in range(3):
        urgent.call(lambda: LOG.append("."))
        queue(urgent, "u")
    assert run() == ".u.u.ubbb"


def test_a_long_call_gives_the_device_away(tune):
    tune(callback_grace=0.002)
    scheduler = lw.Scheduler(Priority())
    background, urgent, ran = scheduler.stream(), scheduler.stream(priority=1), threading.Event()
    HOOKS["b"] = ran.set
    run = start_together(scheduler, background, urgent)
    queue(background, "b")
    queue(urgent, "u")
    urgent.call(lambda: ran.wait(30))
    queue(urgent, "uuu")
    assert run() == "ubuuu"


@pytest.mark.parametrize("large", "ab")
def test_a_larger_share_gets_more_turns_and_a_smaller_is_not_starved(large):
    scheduler = lw.Scheduler(Share())
    streams = {each: scheduler.stream(share=30 if each == large else 1) for each in "ab"}
    idle = scheduler.stream(share=1e6)
    outs = {letter: ready() for letter in streams}
    run = start_together(scheduler, *streams.values())
    for letter, stream in streams.items():
        HOOKS[letter] = lambda: time.sleep(0.003)
        queue(stream, letter * 40, outs[letter])
    order = run()
    assert 1 <= order.rindex(large) + 1 - 40 < 20, order
    assert idle.stats().device_seconds == 0


def test_a_stream_saves_up_no_share_while_it_is_idle():
    scheduler = lw.Scheduler(Share())
    early, late = scheduler.stream(), scheduler.stream()
    run = start_together(scheduler, early, late)
    late.suspend()
    HOOKS.update(e=lambda: time.sleep(0.003), l=lambda: time.sleep(0.003), E=late.resume)
    queue(early, "e" * 60 + "E" + "e" * 40)
    queue(late, "l" * 40, ready())
    order = run().partition("E")[2]
    assert len(list(groupby(order))) > 3, order


def test_a_change_to_another_stream_leaves_the_shares_as_they_are():
    scheduler = lw.Scheduler(Share())
    large, small, other = scheduler.stream(share=1e6), scheduler.stream(), scheduler.stream()
    run = start_together(scheduler, large, small)
    HOOKS["l"] = lambda: scheduler.update(other, share=2)
    queue(large, "l" * 60)
    queue(small, "s" * 60)
    order = run()
    assert order.rindex("l") < 60 + 10, order


def test_the_work_that_a_large_share_needs_inherits_its_weight():
    scheduler = lw.Scheduler(Share())
    small, middle, large = (scheduler.stream(share=share) for share in (1e-6, 1, 1e6))
    run = start_together(scheduler, small, middle, large)
    large.suspend()
    HOOKS["M"] = large.resume  # by which time the small one has had more than its share
    queue(middle, "m" * 20 + "M" + "m" * 60)
    queue(large, "L", queue(small, "s" * 20))
    order = run()
    assert order.endswith("m" * 30), order


def test_an_update_applies_to_the_work_that_is_queued():
    scheduler = lw.Scheduler(Priority())
    first, second = scheduler.stream(priority=1), scheduler.stream()
    run = start_together(scheduler, first, second)
    queue(first, "aaa")
    queue(second, "bbb")
    scheduler.update(second, priority=2, share=0.5)
    assert (second.priority, second.share, run()) == (2, 0.5, "bbbaaa")


def test_a_policy_of_the_user_s_own():
    class ByName(Policy):
        def assign(self, streams):
            names = sorted(stream.name or "" for stream in streams)
            return [(-names.index(stream.name or ""), 1) for stream in streams]

    scheduler = lw.Scheduler(ByName())
    streams = [scheduler.stream(name=name) for name in "cab"]
    run = start_together(scheduler, *streams)
    for stream in streams:
        queue(stream, stream.name * 2)
    assert run() == "aabbcc"


@pytest.mark.parametrize("through", ["array", "event", "ordinary stream", "other device"])
def test_the_work_that_urgent_work_needs_inherits_its_priority(through, other_device):
    scheduler = lw.Scheduler(Priority())
    low, middle, high = (scheduler.stream(priority) for priority in range(3))
    run = start_together(scheduler, low, middle, high)
    queue(middle, "m" * 30)
    needed = queue(low, "n" * 5)
    event = low.record() if through != "array" else None
    queue(low, "l" * 5)
    if through in ("ordinary stream", "other device"):
        between = lw.Stream(other_device if through == "other device" else None)
        between.wait(event)
        event = between.record()
    if event:
        high.wait(event)
    queue(high, "hh", None if event else needed)
    order = run()
    assert order.replace("h", "") == "nnnnn" + "m" * 30 + "lllll"
    if through in ("array", "event"):  # a stream in between goes on in its own time
        assert order == "nnnnnhh" + "m" * 30 + "lllll"


def test_priority_is_inherited_along_a_chain():
    scheduler = lw.Scheduler(Priority())
    lowest, low, middle, high = (scheduler.stream(priority) for priority in range(4))
    run = start_together(scheduler, lowest, low, middle, high)
    queue(middle, "mmm")
    queue(high, "c", queue(low, "b", queue(lowest, "aa")))
    assert run() == "aabcmmm"


def test_a_host_function_may_wait_for_work_that_its_kernel_keeps_from_the_device(tune):
    tune(hostcall_timeout=0.01)
    scheduler = lw.Scheduler(Priority())
    background, urgent, filled = scheduler.stream(), scheduler.stream(priority=1), threading.Event()
    if scheduler.device.limits.compute_units == 1:
        pytest.skip("the kernel takes the device's only thread")
    answers = []
    HOOKS["U"] = lambda: answers.append(filled.wait(30))
    run = start_together(scheduler, background, urgent)
    queue(urgent, "Uuuuu")
    with background:
        lw.zeros(1000, np.int32)
    background.call(filled.set)
    assert (run(), answers) == ("Uuuuu", [True])
