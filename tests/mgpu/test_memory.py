"""Memory, copies, fills, streams and events, on every device."""

import ctypes
import threading

import numpy as np
import pytest

import lanewise as lw
from lanewise.mlir import check
from mgpu.abi import download, load, memref, mgpu, upload


@pytest.fixture
def stream(device):
    yield (handle := mgpu.StreamCreate())
    mgpu.StreamDestroy(handle)


@pytest.mark.parametrize("count", [0, 1, 1000, 3_000_000])
def test_a_copy_goes_each_way_and_its_source_may_be_reused_at_once(stream, count):
    source, middle, result = np.arange(count, dtype="i4"), *np.zeros((2, count), "i4")
    first, second = (mgpu.MemAlloc(4 * count, None, shared) for shared in (0, 1))
    mgpu.Memcpy(first, source.ctypes.data, 4 * count, stream)
    source[:] = -1
    mgpu.Memcpy(second, first, 4 * count, stream)
    mgpu.MemFree(first, stream)
    mgpu.Memcpy(middle.ctypes.data, second, 4 * count, stream)
    mgpu.Memcpy(result.ctypes.data, middle.ctypes.data, 4 * count, stream)
    mgpu.MemFree(second, None)
    mgpu.StreamSynchronize(stream)
    assert np.array_equal(result, np.arange(count))


def test_fills_count_elements(stream):
    x, host = upload([0] * 4, stream), np.zeros(8, np.int16)
    for address in (x, host.ctypes.data):
        mgpu.Memset32(address + 4, -70_000, 2, stream)
        mgpu.Memset16(address + 2, -2, 2, stream)
        mgpu.Memset16(address, 9, 0, stream)
    assert download(x, 8, stream, np.int16) == host.tolist() == [0, -2, -2, -2, -4464, -2, 0, 0]


def test_memory_comes_from_the_device_s_pools_and_goes_back(device, stream):
    pool = lw.default_pool()
    before = pool.stats().live
    x, shared = mgpu.MemAlloc(1000, stream, 0), mgpu.MemAlloc(8, stream, 1)
    assert lw.allocation_info(x + 999) == (x, 1000, "device", device, pool)
    assert lw.allocation_info(shared).memory == "shared"
    mgpu.Memset32(shared, 7, 2, stream)
    mgpu.StreamSynchronize(stream)
    assert (ctypes.c_int32 * 2).from_address(shared)[:] == [7, 7]
    mgpu.MemFree(x, stream)
    mgpu.MemFree(None, stream)
    assert pool.stats().live <= before


def test_lanewise_s_arrays_and_streams_are_shared_and_kept_in_order(stream):
    gate, own, x = threading.Event(), lw.Stream(), lw.zeros(4, np.int32)
    own.call(gate.wait)
    with own:
        x.fill(3)
        mgpu.Memset32(x.ptr, 4, 3, None)
    mgpu.Memset32(x.ptr, 5, 2, stream)
    gate.set()
    mgpu.Memset32(x.ptr, 6, 1, own.native)
    assert x.numpy().tolist() == [6, 5, 4, 3]


@pytest.mark.parametrize("token", ["event", "stream", "destroyed event", "destroyed stream"])
@pytest.mark.parametrize("waiter", ["stream", "host"])
def test_a_token_of_any_kind_is_waited_for(stream, token, waiter):
    gate, own, x = threading.Event(), lw.Stream(), lw.zeros(1, np.int32)
    own.call(gate.wait)
    with own:
        x.fill(1)
    handle = producer = mgpu.StreamCreate()
    mgpu.Memset32(x.ptr, 2, 1, producer)
    if "event" in token:
        mgpu.EventRecord(handle := mgpu.EventCreate(), producer)
    for _ in range(2 * ("destroyed" in token)):
        mgpu.EventDestroy(handle)
        mgpu.StreamDestroy(handle)
    if waiter == "stream":
        mgpu.StreamWaitEvent(stream, handle)
        mgpu.EventDestroy(handle)
    threading.Timer(0.02, gate.set).start()
    mgpu.EventSynchronize(handle) if waiter == "host" else mgpu.StreamSynchronize(stream)
    assert gate.is_set()


def test_streams_that_are_never_destroyed_stay_usable_and_share_a_few_of_the_driver_s(device):
    def count():
        return sum(each.device is device for each in lw.runtime.streams.registry.streams())

    before, x = count(), mgpu.MemAlloc(4 * 100, None, 0)
    streams = [mgpu.StreamCreate() for _ in range(100)]
    for number, each in enumerate(streams):
        mgpu.Memset32(x + 4 * number, number, 1, each)
    for each in streams[1:]:
        mgpu.EventRecord(event := mgpu.EventCreate(), each)
        mgpu.StreamWaitEvent(streams[0], event)
        mgpu.EventDestroy(event)
    assert download(x, 100, streams[0]) == list(range(100))
    assert count() - before <= 33
    mgpu.StreamDestroy(streams[1])
    mgpu.Memset32(x, 0, 1, streams[1])
    with pytest.raises(lw.Error, match="handle of no stream"):
        check()


def test_threads_work_at_once_with_or_without_the_gil(device):
    results = {}

    def work(number, calls):
        with device:
            for _ in range(10):
                x = upload([number], stream := calls.StreamCreate())
                calls.StreamWaitEvent(other := calls.StreamCreate(), stream)
                results.setdefault(number, []).extend(download(x, 1, other))
                calls.MemFree(x, other)
                calls.StreamDestroy(other)

    ways = mgpu, load(ctypes.PyDLL)
    threads = [threading.Thread(target=work, args=(n, ways[n % 2])) for n in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert results == {number: [number] * 10 for number in range(4)}


def test_copies_reach_registered_memory_wholly_or_in_part(stream):
    host, x = np.arange(8, dtype=np.int32), upload([0] * 8, stream)
    mgpu.MemHostRegisterMemRef(*memref(host[:4]))
    mgpu.Memset32(host.ctypes.data, 9, 2, stream)
    mgpu.Memcpy(x, host.ctypes.data, 32, stream)
    mgpu.Memcpy(host.ctypes.data, x + 16, 16, stream)
    assert download(x, 8, stream) == [9, 9, 2, 3, 4, 5, 6, 7]
    mgpu.MemHostUnregisterMemRef(*memref(host[:4]))
    assert host.tolist() == [4, 5, 6, 7] * 2


BAD = [
    (lambda x, s: mgpu.MemAlloc(1 << 60, s, 0), MemoryError, "mgpuMemAlloc: .* has no room for"),
    (lambda x, s: mgpu.MemAlloc(-1, None, 1), MemoryError, "mgpuMemAlloc: .* has no room for"),
    (lambda x, s: mgpu.MemAlloc(8, 12345, 0), ValueError, "mgpuMemAlloc: .* handle of no stream"),
    (lambda x, s: mgpu.MemFree(x + 4, s), ValueError, "mgpuMemFree: .* wasn't given"),
    (lambda x, s: mgpu.Memset32(x, 0, 3, s), ValueError, "mgpuMemset32: .* has 8 bytes .* 12"),
    (lambda x, s: mgpu.Memset32(x + 2, 0, 1, s), ValueError, "mgpuMemset32: .* isn't aligned"),
    (lambda x, s: mgpu.Memset16(x, 0, -1, s), ValueError, "mgpuMemset16: the size is negative"),
    (lambda x, s: mgpu.Memcpy(x, None, 4, s), ValueError, "mgpuMemcpy: the source, 4 bytes at 0x0"),
    (lambda x, s: mgpu.Memcpy(8, x, 4, s), ValueError, "mgpuMemcpy: the destination, 4 bytes"),
    (lambda x, s: mgpu.EventRecord(77, s), ValueError, "mgpuEventRecord: .* handle of no event"),
    (lambda x, s: mgpu.SetDefaultDevice(99), IndexError, "mgpuSetDefaultDevice: .* device .*:99"),
    (lambda x, s: mgpu.SetDefaultDevice(-1), IndexError, "mgpuSetDefaultDevice: .* device .*:-1"),
    (lambda x, s: mgpu.MemHostRegister(8, 8), ValueError, "mgpuMemHostRegister: the range"),
    (lambda x, s: mgpu.MemHostRegisterMemRef(1, 0, 4), ValueError, "MemRef: .* descriptor"),
    (lambda x, s: mgpu.MemHostRegisterMemRef(-1, 0, 4), ValueError, "MemRef: .* the rank -1"),
]


@pytest.mark.parametrize(("call", "kind", "words"), BAD, ids=[words for *_, words in BAD])
def test_the_first_error_is_kept_and_work_is_skipped_until_the_check(stream, call, kind, words):
    x = upload([1, 2], stream)
    assert not call(x, stream)
    mgpu.Memset32(x, 0, 2, stream)
    mgpu.MemFree(1, None)
    with pytest.raises(kind, match=words) as caught:
        check()
    assert isinstance(caught.value, lw.Error) and "\n" not in str(caught.value)
    assert download(x, 2, stream) == [1, 2]


def test_memory_that_is_freed_is_refused(stream):
    mgpu.MemFree(x := mgpu.MemAlloc(8, stream, 0), stream)
    for call in (lambda: mgpu.MemFree(x, stream), lambda: mgpu.Memset32(x, 0, 1, stream)):
        call()
        with pytest.raises(lw.Error, match="has been freed"):
            check()
