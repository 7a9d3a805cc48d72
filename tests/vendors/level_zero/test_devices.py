"""Start-up, and devices and drivers of other kinds than the rig's usual one."""

import os
import subprocess
import sys

import pytest

SAXPY = """
    @lw.kernel
    def saxpy(a, x, y):
        i = lw.index()
        y[i] += a * x[i]

    def works(device=None):
        x = lw.asarray(np.arange(1000, dtype="f4"), device=device)
        y = lw.ones_like(x)
        with lw.capture() as graph:
            saxpy.over(x.size)(2.0, x, y)
        with lw.elapsed(x.device) as timer:
            saxpy.over(x.size)(2.0, x, y)
            graph.launch()
        return timer.seconds >= 0 and (y.copy().numpy() == 4 * np.arange(1000) + 1).all()

    def error(function):
        try:
            function()
        except lw.Error as found:
            return str(found)
"""


@pytest.mark.parametrize(
    ("settings", "used", "unused"),
    [
        ({}, "zeInitDrivers", "zeInit"),
        ({"api": 3}, "zeInit", "zeCommandListHostSynchronize"),
        ({"api": 1}, "zeInit", "zeCommandListHostSynchronize"),
        ({"old_loader": 1}, "zeInit", "zeInitDrivers"),
    ],
)
def test_each_start_up(on_rig, settings, used, unused):
    program = f"""{SAXPY}
    from vendors.level_zero.conftest import driver_calls
    print(lw.device(), works(), lw.current_stream().done)
    print(driver_calls()["{used}"] > 0, driver_calls()["{unused}"])
    """
    assert on_rig(program, **settings) == "level_zero:0 True True\nTrue 0\n"


def test_no_device_is_no_warning_and_is_explained_to_whoever_asks(on_rig):
    program = f'{SAXPY}\n    print(lw.device(), error(lambda: lw.device("level_zero")))'
    said = on_rig(program, devices=0)
    assert said.startswith("cpu:0 there is no device") and "libze_intel_gpu.so.1" in said


def test_no_loader(tmp_path):
    (tmp_path / "libze_loader.so.1").write_text("no library")
    program = 'import lanewise as lw; print(lw.devices("level_zero")); lw.device("level_zero")'
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-Werror", "-c", program], env=environment, capture_output=True, text=True
    )
    assert done.stdout == "[]\n" and "Level Zero's loader can't be loaded" in done.stderr


@pytest.mark.parametrize(
    ("settings", "words"), [({"spirv": 0}, "takes SPIR-V 1.0"), ({"subgroups": 4}, "no subgroups")]
)
def test_a_device_that_we_cannot_use_is_warned_of(on_rig, settings, words):
    program = """
        import warnings
        with warnings.catch_warnings(record=True) as caught:
            print(lw.device(), *(each.message for each in caught))
    """
    said = on_rig(program, **settings)
    assert said.startswith("cpu:0") and words in said


def test_the_usual_device_lacks_nothing_for_which_a_test_is_skipped(gpu):
    assert gpu.features >= {"float64", "atomic64"} and gpu.limits.max_group_size == 1024


def test_a_device_with_small_groups(on_rig):
    program = f"""{SAXPY}
    print(works(), error(lambda: lw.kernel(lambda: None)[1, 513]()))
    """
    said = on_rig(program, group_size=512)
    assert said.startswith("True") and said.endswith("limit is 512\n")


def test_a_device_without_float64(on_rig):
    program = f"""{SAXPY}
    x = lw.ones(4, "f8")
    print(sorted(lw.device().features), lw.device()._impl.driver.target, works())
    print(error(lambda: saxpy.over(4)(2.0, x, x)).splitlines()[0])
    print(error(lambda: lw.load_module(saxpy.over(4).compile(2.0, x, x, target="spirv").binary)))
    """
    facts, launch, load = on_rig(program, float64=0, atomic64=0, subgroups=32).splitlines()
    assert facts == "['host_atomics'] spirv-nofp64-noatomic64-sg32 True"
    assert "float64" in launch and load == "the module uses float64, and Test GPU 0 has none"


@pytest.mark.parametrize("peers", [0, 1])
def test_several_drivers_and_devices(on_rig, peers):
    program = f"""{SAXPY}
    import itertools
    gpus = lw.devices("level_zero")
    print(*(each.name[-1] for each in gpus), all(map(works, gpus)))
    for first, second in itertools.permutations(gpus, 2):
        for memory in ("device", "host", "shared"):
            x = lw.ones(8, "f4", device=first, memory=memory)
            saxpy.over(8)(2.0, x, x)
            assert (x[::2].to(second).numpy() == 3).all() and (x.to(second).numpy() == 3).all()
    x = lw.ones(8, "f4", device=gpus[0], memory="host")
    print(*(error(lambda: saxpy.over(8, device=each)(1.0, x, x)) for each in gpus), x[0], sep="|")
    """
    names, launches = on_rig(program, devices="2,1", peers=peers).splitlines()
    *near, far, value = launches.split("|")
    assert names == "0 1 2 True" and (near, value) == (["None", "None"], "4.0")
    assert "level_zero:2 can't reach" in far


def test_a_device_that_neither_shares_nor_has_atomics_on_the_host_s_memory(on_rig):
    program = f"""{SAXPY}
    from vendors.level_zero.conftest import driver_calls
    x = lw.ones(4, "f4", memory="shared")
    with lw.capture() as graph:
        saxpy.over(7)(1.0, x, x)
    for _ in range(2):
        try:
            graph.launch()
            lw.synchronize()
        except IndexError as failure:
            print("2 more" in str(failure) + str(getattr(failure, "__notes__", "")), end=" ")
    [replay] = graph._version.replays.values()
    print(lw.allocation_info(replay.table.address).memory, "host_atomics" in lw.device().features)
    print(x.host_view()[0], driver_calls()["zeMemAllocShared"])
    """
    assert on_rig(program, concurrent=0) == "True True device False\n4.0 0\n"


def test_such_a_device_refuses_atomics_on_any_memory_that_is_the_host_s(on_rig):
    program = f"""{SAXPY}
    import gc
    from lanewise._native import to_capsule
    from vendors.level_zero.raw import Raw

    @lw.kernel
    def count(counts):
        counts[lw.index() % 2] += 1

    class Theirs:
        def __init__(self, address):
            parts = self, address, (14, 0), (0, 32), [2], [1], 0
            self.__dlpack__ = lambda **_: to_capsule(*parts)
            self.__dlpack_device__ = lambda: (14, 0)

    def launch_on_each_kind(raw):
        ours = [lw.zeros(2, "i4", memory=memory) for memory in ("device", "host", "shared")]
        theirs = [Theirs(raw.memory(on_host=on_host)) for on_host in (False, True)]
        for array in *ours, *theirs, lw.asarray(theirs[1], memory="device"):
            print(error(lambda: count.over(8)(array)))

    with Raw() as raw:
        with lw.Context.from_native(raw.context, [lw.device()]):
            launch_on_each_kind(raw)
        gc.collect()
        lw.synchronize()
    """
    device, host, shared, lent, lent_host, copy = on_rig(program, concurrent=0).splitlines()
    assert device == lent == copy == "None"
    assert "pinned host memory, where level_zero:0 has no atomics" in host and lent_host == host
    assert "shared memory that stays with the host" in shared


@pytest.mark.parametrize("relaxed", [0, 1])
def test_allocations_past_the_device_s_limit(on_rig, relaxed):
    program = f"""{SAXPY}
    for memory in ("device", "shared", "host"):
        print(error(lambda: lw.empty(100 << 20, "u1", memory=memory)) is None, end=" ")
    print(error(lambda: lw.empty(2 << 30, "u1")) is None)
    """
    said = on_rig(program, max_allocation=64 << 20, memory=1 << 30, relaxed_limits=relaxed)
    assert said.split() == [str(bool(relaxed))] * 3 + ["False"]


def test_an_index_space_of_more_groups_than_a_launch_may_have(on_rig):
    assert on_rig(f"{SAXPY}\n    print(works())", max_groups=1) == "True\n"


@pytest.mark.parametrize("api", [1, 14])
def test_a_clock_that_wraps(on_rig, api):
    program = """
        import time
        stream = lw.current_stream()
        times = [time.monotonic()]
        for pause in (2.0, 0):
            stream.record(timing=True).synchronize()
            times.append(stream.record(timing=True))
            time.sleep(pause)
        begin, start, end = times
        seconds = end.seconds_since(start)
        print(1.9 < seconds < time.monotonic() - begin, start.seconds_since(end) == -seconds)
    """
    assert on_rig(program, clock_bits=24, api=api) == "True True\n"  # it wraps each 0.87 s


def test_a_lost_device_is_an_error_and_the_process_lives_on(on_rig):
    program = f"""{SAXPY}
    from vendors.level_zero import foreign
    x = lw.ones(4)
    lw.load_module(foreign.spirv()).kernel("hidden", ["u8"])[1, 1](8)
    print("DEVICE_LOST" in error(lw.synchronize), "can't use the GPU again" in error(x.numpy))
    print(works("cpu"))
    """
    assert on_rig(program) == "True True\nTrue\n"


@pytest.mark.parametrize("chip", ["tgllp", "dg2"])
def test_intel_s_own_driver_accepts_our_calls(on_rig, chip):
    """It has no hardware, so nothing runs. It is of 2022, and takes each of our fallbacks."""
    program = f"""{SAXPY}
    from vendors.level_zero import foreign
    from vendors.level_zero.conftest import driver_calls
    with lw.Context(["level_zero"]):
        works()
        other = lw.Stream(priority=1)
        for memory in ("device", "shared", "host"):
            for dtype in ("u1", "i2", "f4", "i8"):
                x = lw.full(64, 3, dtype, memory=memory)
            x = lw.zeros(64, "f4", memory=memory)
            saxpy.over(64, other)(1.0, x[::-1], x)
            saxpy.over(1, lw.Stream(priority=-1))(1.0, x[64:], lw.empty(0, "f4"))
        stripped = "--format", "zebin", "-exclude_ir"
        zebin, _ = foreign.built(*stripped, device="{chip}")
        for binary in (zebin, *foreign.built(device="{chip}")):
            module = lw.load_module(binary)
            module.kernel("shift", ["u1", None, "f4"])[1, 64](1, x, 1)
            module.kernel("reverse")[1, 64, None, 256](x)
            assert min(module.kernel("shift").launch_config()) > 1
        zebin, _ = foreign.built(*stripped, device="pvc")
        print(error(lambda: lw.load_module(zebin)).splitlines()[-1])
        lw.device().synchronize()
        print(lw.device().name.startswith("Intel"), lw.device()._impl.driver.target)
    print(driver_calls()["zeInit"], driver_calls()["zeCommandListHostSynchronize"])
    """
    assert on_rig(program, gpu=chip).splitlines() == [
        "A native binary runs only on the kind of GPU that it was built for.",
        "True spirv-nofp64",
        "1 0",
    ]


def test_a_module_on_which_intel_s_compiler_crashes_is_an_error(on_rig):
    program = f"""{SAXPY}
    from vendors.level_zero import foreign
    words = np.frombuffer(foreign.spirv(), np.uint32).copy()
    words[np.flatnonzero(words == 5 << 16 | 62)[0] + 2] = 99_999  # a store of an unknown value
    print(error(lambda: lw.load_module(words.tobytes())).partition(" (")[0])
    print(lw.load_module(foreign.spirv()).kernel("shift").launch_config()[1] > 1)
    """
    assert on_rig(program, gpu="tgllp").splitlines() == [
        "the module is damaged, or too much for Intel's driver, which crashes on it",
        "True",
    ]
