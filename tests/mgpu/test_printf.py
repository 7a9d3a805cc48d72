"""What a foreign kernel prints is out by the end of a wait. NVIDIA's driver must be asked."""

import asyncio
import time

import numpy as np
import pytest

import lanewise as lw
from mgpu.abi import mgpu


async def awaited(stream):
    await stream


def after_a_look(stream):
    while not stream.done:
        time.sleep(0.001)
    stream.synchronize(timeout=0)


WAITS = {
    "thread": lambda _: lw.synchronize(),
    "stream": lambda stream: stream.synchronize(),
    "device": lambda stream: stream.device.synchronize(),
    "event": lambda stream: stream.record().synchronize(),
    "await": lambda stream: asyncio.run(awaited(stream)),
    "after a look": after_a_look,
    "mgpu": lambda _: mgpu.StreamSynchronize(None),
}


@pytest.fixture
def flushes(stand_in, monkeypatch):
    """The stand-in's, which is made current."""
    with stand_in() as device:
        monkeypatch.setattr(device._impl.driver, "flush_output", (events := []).append)
        monkeypatch.setattr("lanewise.runtime.base.process.printing", printing := {})
        monkeypatch.setattr("lanewise.runtime.code.modules.printing", printing)
        yield events


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize("prints", [False, True])
def test_each_wait_asks_once_for_a_module_s_output(flushes, ptx, wait, prints):
    add = lw.load_module(ptx + b"// vprintf" * prints).kernel("add")
    add[1, 1](lw.zeros(1, np.int32), np.int32(1), np.uint32(0))
    WAITS[wait](lw.current_stream())
    assert len(flushes) == prints
    lw.synchronize()
    assert len(flushes) == prints
