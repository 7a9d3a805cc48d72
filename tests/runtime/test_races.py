"""Ill-timed threads, each forced at the place where the stress run met it."""

import gc
import sys
import threading
from bisect import bisect_right
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise._native import Lock
from lanewise.drivers import cpu_linker
from lanewise.runtime.memory.allocator import segment_at
from runtime.moments import before
from stress.kernels import PlannedError, adder, ask_host


def test_each_thread_gets_its_own_host_function_s_exception(device):
    def fail(tag):
        with lw.Stream(device) as stream, pytest.raises(PlannedError, match=f"tag {tag}"):
            ask_host.over(1)(lw.full(1, -tag, np.int32, device=device))
            stream.synchronize()

    with (
        ThreadPoolExecutor(1) as other,
        before("HostcallPlan.explain", lambda: other.submit(fail, 2).result()),
    ):
        fail(1)


def test_unloaded_code_takes_its_linkers_with_it_and_other_code_stays():
    x, add = np.zeros(4, np.int32), adder(5).over(4, device="cpu")
    add(x)
    binary, linkers = add.compile(x).binary, len(cpu_linker._linkers)
    for _ in range(5 * cpu_linker.LINKS):
        lw.load_module(binary, "cpu")
    add(x)
    assert x.tolist() == [10] * 4
    assert len(cpu_linker._linkers) <= linkers + 2


def test_a_pool_that_is_trimmed_during_a_look_for_an_address_does_not_mislead_it(device):
    pools = [lw.Pool() for _ in range(3)]
    arrays = sorted((lw.empty(1, pool=pool) for pool in pools), key=lambda array: array.ptr)
    trimmer = threading.Thread(target=lw.allocation_info(arrays[0].ptr).pool.trim)
    del arrays[0]

    def after_the_search(_, event, function):
        if event == "c_return" and function is bisect_right and not trimmer.ident:
            trimmer.start()
            trimmer.join(0.2)  # it should have to wait for us

    sys.setprofile(after_the_search)
    try:
        found = segment_at(arrays[0].ptr)
    finally:
        sys.setprofile(None)
    trimmer.join()
    assert found.address == arrays[0].ptr


def test_a_lock_is_released_although_a_search_for_leaks_has_seen_it_held():
    lock = Lock()
    with lock:
        everything = gc.get_objects()
    with ThreadPoolExecutor(1) as other:
        other.submit(lock.acquire).result(30)
    del everything
