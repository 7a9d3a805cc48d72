"""Each rule of the test driver, broken. They run with no layer, which would refuse some first."""

import ctypes
import os
import signal
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from lanewise.drivers.level_zero import binding
from lanewise.drivers.level_zero.binding import Handle
from vendors.level_zero import foreign
from vendors.level_zero.raw import COMPUTE_ENGINE, COPY_ENGINE, FOREVER, Raw

WITH_RIG = Path(__file__).with_name("with-rig")
RULES = {}
"""What breaks a rule, and the driver's words for it."""

pytestmark = pytest.mark.skipif(
    "ZE_ENABLE_VALIDATION_LAYER" in os.environ, reason="these need RIG_LAYER=0"
)


def breaks(words):
    return lambda function: RULES.setdefault(function, words)


def shift(raw, address):
    kernel = raw.kernel(raw.module(foreign.spirv()), "shift")
    for index, value in enumerate([b"\1", struct.pack("Q", address), bytes(4)]):
        raw.calls("zeKernelSetArgumentValue", kernel, index, len(value), value)
    raw.calls("zeKernelSetGroupSize", kernel, 1, 1, 1)
    return kernel


def blocked(raw, ordinal=COMPUTE_ENGINE):
    gate = raw.event()
    raw.block(commands := raw.immediate(ordinal), gate)
    return commands, gate


def running(raw):
    """A regular list, its queue and its fence, where the list can't finish."""
    gate, commands, fence = raw.event(), raw.regular(), raw.fence(queue := raw.queue())
    raw.callback(raw.FenceHostSynchronize, fence, FOREVER)
    raw.block(commands, gate)
    assert not raw.CommandListClose(commands) and not raw.execute(queue, commands, fence)
    return commands, queue, fence


def closed(raw, ordinal=COMPUTE_ENGINE):
    raw.calls("zeCommandListClose", commands := raw.regular(ordinal))
    return commands


@breaks("an event's index is in use")
def reused_index(raw):
    raw.event(pool := raw.pool(), 1)
    return raw.EventCreate(pool, binding.EventDesc(index=1), Handle())


@breaks("an event's index is past its pool")
def index_past_the_pool(raw):
    return raw.EventCreate(raw.pool(), binding.EventDesc(index=2), Handle())


@breaks("an event is reset while someone waits on it")
def reset_with_a_waiter(raw):
    return raw.EventHostReset(blocked(raw)[1])


@breaks("an event is reset before its signal")
def reset_before_the_signal(raw):
    event = raw.event()
    raw.CommandListAppendBarrier(blocked(raw)[0], event, 0, None)
    return raw.EventHostReset(event)


@breaks("an event is signalled again with no reset")
def second_signal(raw):
    raw.EventHostSignal(event := raw.event())
    return raw.CommandListAppendBarrier(raw.immediate(), event, 0, None)


@breaks("the host asks about an event that isn't visible to it")
def no_host_scope(raw):
    return raw.EventHostSynchronize(raw.event(scope=0), 0)


@breaks("an event is used in another context")
def foreign_event(raw):
    event = raw.enter_context(Raw()).event()
    return raw.CommandListAppendBarrier(raw.immediate(), event, 0, None)


@breaks("a barrier with events doesn't wait for the commands before it")
def barrier_with_events(raw):
    event = raw.event()
    return raw.CommandListAppendBarrier(raw.immediate(), None, 1, Handle(event))


@breaks("a regular list waits for an event that has become a count")
def counting_event(raw):
    event, commands = raw.event(), raw.regular()
    raw.CommandListAppendBarrier(raw.immediate(), event, 0, None)
    raw.CommandListAppendWaitOnEvents(commands, 1, Handle(event))
    raw.CommandListClose(commands)
    return raw.execute(raw.queue(), commands)


@breaks("an argument has the wrong size")
def wide_argument(raw):
    return raw.KernelSetArgumentValue(shift(raw, 0), 2, 8, bytes(8))


@breaks("an argument has the wrong size")
def no_local_memory(raw):
    return raw.KernelSetArgumentValue(
        raw.kernel(raw.module(foreign.spirv()), "reverse"), 1, 0, None
    )


@breaks("a kernel has no such argument")
def fourth_argument(raw):
    return raw.KernelSetArgumentValue(shift(raw, 0), 3, 8, bytes(8))


@breaks("a kernel is launched with no group size")
def no_group_size(raw):
    return raw.launch(raw.regular(), raw.kernel(raw.module(foreign.spirv()), "shift"))


@breaks("a kernel is launched with an argument that isn't set")
def unset_argument(raw):
    raw.KernelSetGroupSize(kernel := raw.kernel(raw.module(foreign.spirv()), "shift"), 1, 1, 1)
    return raw.launch(raw.regular(), kernel)


@breaks("a group has a size that the kernel can't have")
def huge_group(raw):
    return raw.KernelSetGroupSize(shift(raw, 0), 64, 64, 1)


@breaks("a launch has no groups, or too many")
def no_groups(raw):
    return raw.CommandListAppendLaunchKernel(raw.regular(), shift(raw, 0), bytes(12), None, 0, None)


@breaks("a launch has too much local memory")
def huge_local_memory(raw):
    raw.KernelSetGroupSize(kernel := raw.kernel(raw.module(foreign.spirv()), "reverse"), 1, 1, 1)
    raw.KernelSetArgumentValue(kernel, 0, 8, None)
    raw.KernelSetArgumentValue(kernel, 1, 1 << 20, None)
    return raw.launch(raw.regular(), kernel)


@breaks("an argument was set before its memory was freed")
def stale_pointer(raw):
    with Raw(raw.context) as brief:
        kernel = shift(raw, address := brief.memory())
    assert raw.memory() == address
    return raw.launch(raw.regular(), kernel)


@breaks("a kernel reaches memory through a value, with no indirect access")
def hidden_pointer(raw):
    raw.KernelSetGroupSize(kernel := raw.kernel(raw.module(foreign.spirv()), "hidden"), 1, 1, 1)
    raw.KernelSetArgumentValue(kernel, 0, 8, struct.pack("Q", raw.memory()))
    return raw.launch(raw.regular(), kernel)


@breaks("a kernel is launched in another context or on another device than its own")
def foreign_kernel(raw):
    return raw.launch(raw.regular(), shift(raw.enter_context(Raw()), 0))


@breaks("a kernel is on the wrong queue group")
def kernel_on_the_copy_engine(raw):
    return raw.launch(raw.immediate(COPY_ENGINE), shift(raw, 0))


@breaks("a list is on the wrong queue group")
def list_on_the_wrong_group(raw):
    return raw.execute(raw.queue(COPY_ENGINE), closed(raw, COMPUTE_ENGINE))


@breaks("there is no such queue group")
def third_group(raw):
    description, handle = binding.CommandListDesc(commandQueueGroupOrdinal=2), Handle()
    raw.callback(raw.CommandListDestroy, handle)
    return raw.CommandListCreate(raw.context, raw.device, description, handle)


@breaks("a list is executed that isn't closed")
def open_list(raw):
    return raw.execute(raw.queue(), raw.regular())


@breaks("a command is appended to a closed list")
def closed_list(raw):
    return raw.CommandListAppendBarrier(closed(raw), None, 0, None)


@breaks("a list is executed while it runs")
def list_executed_twice(raw):
    commands, queue, _ = running(raw)
    return raw.execute(queue, commands)


@breaks("a list is reset while it runs")
def list_reset_early(raw):
    return raw.CommandListReset(running(raw)[0])


@breaks("a list is executed after an object in it was destroyed")
def list_with_freed_memory(raw):
    commands = raw.regular()
    with Raw(raw.context) as brief:
        raw.fill(commands, brief.memory(), b"\0")
    raw.CommandListClose(commands)
    return raw.execute(raw.queue(), commands)


@breaks("the host waits for a regular list")
def wait_for_a_regular_list(raw):
    return raw.CommandListHostSynchronize(raw.regular(), 0)


@breaks("a fence is used with another queue")
def foreign_fence(raw):
    return raw.execute(raw.queue(), closed(raw), raw.fence(raw.queue()))


@breaks("a fence is used again with no reset")
def fence_used_twice(raw):
    _, queue, fence = running(raw)
    return raw.execute(queue, closed(raw), fence)


@breaks("a fence is reset before its signal")
def fence_reset_early(raw):
    return raw.FenceReset(running(raw)[2])


@breaks("a fill's pattern is too wide for its queue group")
def wide_pattern(raw):
    address = raw.memory()
    assert not raw.fill(raw.immediate(COMPUTE_ENGINE), address, bytes(2))
    return raw.fill(raw.immediate(COPY_ENGINE), address, bytes(2))


@breaks("a fill isn't of whole patterns")
def crooked_fill(raw):
    return raw.fill(raw.regular(), raw.memory() + 2, bytes(4), 8)


@breaks("a command overruns its memory")
def long_fill(raw):
    return raw.fill(raw.regular(), raw.memory(256), b"\0", 257)


@breaks("a command covers no bytes")
def empty_fill(raw):
    return raw.fill(raw.regular(), raw.memory(), b"\0", 0)


@breaks("a copy's two ranges overlap")
def overlapping_copy(raw):
    address = raw.memory()
    return raw.CommandListAppendMemoryCopy(raw.regular(), address + 7, address, 8, None, 0, None)


@breaks("device memory is used that is free")
def freed_memory(raw):
    with Raw(raw.context) as brief:
        address = brief.memory()
    return raw.fill(raw.regular(), address, b"\0")


@breaks("memory is used in another context than its own")
def foreign_memory(raw):
    return raw.fill(raw.regular(), raw.enter_context(Raw()).memory(), b"\0")


@breaks("memory is freed that isn't an allocation of that context")
def inner_address_freed(raw):
    return raw.MemFree(raw.context, raw.memory() + 8)


@breaks("no bytes are allocated")
def empty_allocation(raw):
    return raw.MemAllocHost(raw.context, binding.HostMemAllocDesc(), 0, 64, Handle())


@breaks("an object is destroyed while in use")
def memory_freed_in_use(raw):
    address = raw.memory()
    raw.fill(blocked(raw)[0], address, b"\0")
    return raw.MemFree(raw.context, address)


@breaks("an object is destroyed while in use")
def kernel_destroyed_in_use(raw):
    kernel = shift(raw, raw.memory())
    raw.launch(blocked(raw)[0], kernel)
    return raw.KernelDestroy(kernel)


@breaks("an object is destroyed while in use")
def list_destroyed_in_use(raw):
    return raw.CommandListDestroy(blocked(raw)[0])


@breaks("an object is destroyed while in use")
def event_destroyed_in_use(raw):
    return raw.EventDestroy(blocked(raw)[1])


@breaks("an object is destroyed before its children")
def module_before_its_kernel(raw):
    raw.kernel(module := raw.module(foreign.spirv()), "shift")
    return raw.ModuleDestroy(module)


@breaks("an object is destroyed before its children")
def pool_before_its_event(raw):
    raw.event(pool := raw.pool())
    return raw.EventPoolDestroy(pool)


@breaks("an object is destroyed before its children")
def context_before_its_memory(raw):
    raw.memory()
    return raw.ContextDestroy(raw.context)


@breaks("a handle is used that is destroyed, or of another kind")
def destroyed_twice(raw):
    with Raw(raw.context) as brief:
        commands = brief.regular()
    return raw.CommandListDestroy(commands)


@breaks("a struct has the wrong stype")
def no_stype(raw):
    return raw.ContextCreate(raw.driver, binding.ContextDesc(stype=0), Handle())


@breaks("a flag is newer than the driver")
def in_order_on_an_old_driver(raw):
    os.environ["RIG_API"], handle = "6", Handle()
    raw.callback(os.environ.pop, "RIG_API")
    raw.callback(raw.CommandListDestroy, handle)
    return raw.CommandListCreateImmediate(*raw.queue_desc(COMPUTE_ENGINE), handle)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.__name__)
def test_a_broken_rule_is_refused_and_logged(rule, tmp_path, monkeypatch):
    (log := tmp_path / "log").touch()
    monkeypatch.setenv("RIG_LOG", str(log))
    with Raw() as raw:
        assert rule(raw)
    assert log.read_text() == f"Violation: {RULES[rule]}\n"


def test_the_rules_of_several_devices(on_rig):
    program = """
        import os
        from lanewise.drivers.level_zero import binding
        from vendors.level_zero.raw import Handle, Raw

        os.environ["RIG_LOG"] = "log"
        with Raw() as raw:
            address, pool = raw.memory(), binding.EventPoolDesc(count=1)
            event = raw.event(raw.make("EventPool", raw.context, pool, 1, Handle(raw.device)))
            raw.device = raw.calls.each("zeDeviceGet", raw.driver)[1]
            raw.fill(raw.regular(), address, b"0")
            raw.CommandListAppendBarrier(raw.regular(), event, 0, None)
            stranger = raw.calls.each("zeDeviceGet", raw.calls.each("zeDriverGet")[1])[0]
            raw.MemAllocDevice(raw.context, binding.DeviceMemAllocDesc(), 8, 8, stranger, Handle())
        print(open("log").read())
    """
    assert on_rig(program, devices="2,1", peers=0, layer=0).split("\n")[:3] == [
        "Violation: memory is used on a device that can't reach it",
        "Violation: an event is used on a device that its pool wasn't made for",
        "Violation: a device is used in another driver's context",
    ]


def run(program, **settings):
    start = "import ctypes; from vendors.level_zero.raw import *; raw = Raw()\n"
    return subprocess.run(
        [WITH_RIG, sys.executable, "-c", start + program],
        env=os.environ | {"RIG_LAYER": "1"} | settings,
        cwd=WITH_RIG.parents[2],
        capture_output=True,
        text=True,
    )


def test_the_host_crashes_on_device_memory():
    program = "for each in True, False: print(ctypes.string_at(raw.memory(on_host=each), 1))"
    done = run(program, PYTHONUNBUFFERED="1")
    assert (done.returncode, done.stdout) == (128 + signal.SIGSEGV, "b'\\xa5'\n")


@pytest.mark.parametrize(
    ("program", "settings", "words"),
    [
        ("raw.pool()", {"ZEL_ENABLE_BASIC_LEAK_CHECKER": "1"}, "LEAK"),
        (
            "event, commands = raw.event(), raw.regular()\n"
            "for _ in 1, 2: raw.CommandListAppendBarrier(commands, event, 0, None)",
            {},
            "Warning:",
        ),
        ("raw.MemFree(raw.context, raw.memory() + 8)", {}, "Violation:"),
    ],
)
def test_a_command_that_succeeds_fails_on_the_rig_if_it_was_careless(program, settings, words):
    done = run(program, **settings)
    assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr


def test_two_threads_in_one_list_are_caught():
    program = """if True:
        import threading, time
        gate = raw.event()
        raw.block(commands := raw.immediate(), gate)
        threading.Thread(target=raw.CommandListHostSynchronize, args=(commands, FOREVER)).start()
        for _ in range(100):
            time.sleep(0.005)
            raw.CommandListAppendBarrier(commands, None, 0, None)
        raw.EventHostSignal(gate)
    """
    assert "two threads use one list or kernel at once" in run(program).stderr


@pytest.mark.parametrize("lists", ["two", "out of order", "in order"])
def test_a_missing_wait_shows(lists):
    with Raw() as raw:
        address = raw.memory(on_host=True)
        first = raw.immediate(in_order=lists != "out of order")
        second = raw.immediate() if lists == "two" else first
        results = set()
        for _ in range(400):
            for commands, pattern in ((first, b"1"), (second, b"2")):
                raw.fill(commands, address, pattern)
            for commands in (first, second):
                raw.CommandListHostSynchronize(commands, FOREVER)
            results.add(ctypes.string_at(address, 1))
    assert results == ({b"2"} if lists == "in order" else {b"1", b"2"})
