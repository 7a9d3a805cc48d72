"""Finding and choosing devices, and their memory."""

import asyncio
import os
import pickle

import numpy as np
import pytest

import lanewise as lw


def test_a_device_is_found_by_its_name(device):
    assert lw.device(f"{device.backend}:{device.index}") is lw.device(device) is lw.device()
    assert lw.device(device.backend) is lw.devices(device.backend)[0]
    assert pickle.loads(pickle.dumps(device)) is device
    assert lw.devices()[-1].backend == "cpu"


def test_limits_are_those_that_kernels_see(device):
    @lw.kernel
    def sizes(out):
        out[0] = lw.subgroup.size()
        out[1] = lw.group_size()

    out = np.zeros(2, int)
    sizes[1, device.limits.max_group_size](out)
    assert list(out) == [device.limits.subgroup_size, device.limits.max_group_size]
    if device.backend != "level_zero":  # Intel's vary
        assert out[1] == 1024 and "float64" in device.features
    assert 0 < device.memory_info().free <= device.memory_info().total


@pytest.mark.parametrize("spec", ["cpu:9", "cuda:99", "hip:99", "gpu", "cpu:", ""])
def test_a_device_that_is_not_there_is_refused_with_those_that_are(spec):
    with pytest.raises(lw.Error, match=f"no device '{spec}'.* cpu:0 ") as caught:
        lw.device(spec)
    assert isinstance(caught.value, ValueError)


def test_other_bad_names():
    with pytest.raises(TypeError, match="not 0"):
        lw.device(0)
    with pytest.raises(ValueError, match="'abacus'"):
        lw.devices("abacus")
    assert lw.devices("hip") == [each for each in lw.devices() if each.backend == "hip"]


def test_with_blocks_nest(device, other_device):
    with other_device:
        with device, other_device:
            lw.set_device(device)
        assert lw.zeros(1).device is other_device
    assert lw.zeros(1).device is device


def test_each_task_has_its_own_current_device(device, other_device):
    async def current(choice):
        with choice:
            await asyncio.sleep(0)
            return lw.device()

    async def both():
        return await asyncio.gather(current(other_device), current(device))

    assert asyncio.run(both()) == [other_device, device]


def test_the_environment_sets_up_the_cpu(python):
    run = python(
        """
        x = lw.ones(3)
        print(x.device, *lw.devices("cpu"), x.device.limits.compute_units, x.to("cpu:0")[0])
        """,
        LANEWISE_DEVICE="cpu:1",
        LANEWISE_CPU_DEVICES="2",
        LANEWISE_CPU_THREADS="5",
    )
    assert run.stdout.split() == ["cpu:1", "cpu:0", "cpu:1", "5", "1.0"], run.stderr


@pytest.mark.parametrize("name", ["LANEWISE_DEVICE", "LANEWISE_CPU_THREADS"])
def test_a_bad_setting_is_named(python, name):
    # Beside a GPU, the CPU's back end reads its settings only when it is asked for.
    run = python("lw.zeros(1).to('cpu')", **{name: "0"})
    assert f"lanewise.Error: {name} is '0'" in run.stderr


def test_the_cpu_device_keeps_to_the_process_s_cores(python):
    run = python(
        f"""
        import os
        os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])
        print(lw.device("cpu").limits.compute_units)
        """,
        LANEWISE_CPU_THREADS="",
    )
    assert run.stdout == "1\n", run.stderr


def test_memory_is_reused_only_when_its_last_view_is_gone(device):
    array = lw.empty(12_345)
    address, view = array.ptr, array[5:]
    del array
    other = lw.empty(12_345)
    assert other.ptr != address
    del view
    assert lw.empty(12_340).ptr == address


def test_the_pool_does_not_keep_every_size_that_it_has_seen(python):
    run = python(
        """
        import os
        for mebibytes in range(4, 100):
            lw.zeros(mebibytes << 20, np.uint8, device="cpu")[0]
            with open("/proc/self/statm") as statm:  # `ru_maxrss` would start at the parent's
                print(int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20)
        """
    )
    assert run.returncode == 0, run.stderr
    assert max(map(int, run.stdout.split())) < 700  # all its sizes come to 1,200 MiB


def test_threads_run_each_index_once_however_a_launch_is_dealt_out(python):
    run = python(
        """
        @lw.kernel
        def count(counts, turns):
            total = 0.0
            for _ in range(turns):  # long enough for the launch to be worth sharing
                total = total * 0.5 + 1
            lw.atomic.add(counts, lw.index(), int(total))

        for shape in (1, 447), (1, 449), (450, 1), (7, 65), (3, 1001), (129, 128), (1, 100_003):
            counts = lw.zeros(shape, np.int32)
            for _ in range(4):
                count.over(shape)(counts, 1000)
                lw.synchronize()
            print(*np.unique(counts.numpy()))
        """,
        LANEWISE_DEVICE="cpu",
        LANEWISE_CPU_THREADS="7",
    )
    assert run.stdout.split() == ["8"] * 7, run.stderr
