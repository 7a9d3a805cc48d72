"""The CUDA driver's calls and its errors, against a stand-in for NVIDIA's library."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = """
import ctypes, os
import numpy as np
import lanewise as lw

@lw.kernel
def in_groups(x):
    x[lw.global_id()] = 1

@lw.kernel
def over(x):
    x[lw.index()] = 1

def attempt(act):
    try:
        act()
    except lw.Error as error:
        print(type(error).__name__, error)
"""


@pytest.fixture(scope="module")
def run(cuda_include, tmp_path_factory):
    """Runs a program with the stand-in, and gives its standard output and error."""
    folder = tmp_path_factory.mktemp("fake-cuda")
    source = Path(__file__).with_name("fake_cuda.cpp")
    command = ["c++", "-std=c++17", "-shared", "-fPIC", f"-I{cuda_include}", source]
    subprocess.run([*command, "-o", folder / "libcuda.so.1"], check=True)

    def run(program, **settings):
        (folder / "program.py").write_text(PRELUDE + textwrap.dedent(program))
        settings |= {"LD_LIBRARY_PATH": str(folder), "LANEWISE_DEVICE": ""}
        command = [sys.executable, "-uW", "ignore::DeprecationWarning", folder / "program.py"]
        done = subprocess.run(
            command, env=os.environ | settings, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout, done.stderr

    return run


def test_the_gpu_is_the_default_and_the_caller_s_context_is_left_alone(run):
    assert run("""
        def current():
            context = ctypes.c_void_p()
            ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
            return context.value

        with lw.elapsed() as timer:
            x = lw.asarray(np.arange(4, dtype=np.int16))
            x[2:] = 7
        print(x.device, x.device.name, x.copy().numpy(), timer.seconds, current())
        ctypes.CDLL("libcuda.so.1").cuCtxPushCurrent_v2(ctypes.c_void_p(4096))
        in_groups[2, 32](lw.ones(64, np.float32))
        print(current())
    """) == ("cuda:0 Fake GPU [0 1 7 7] 0.25 None\n2x1x1/32x1x1\n4096\n", "")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"FAKE_VERSION": "11080"}, "CUDA 11.8, and 12.0 or later"),
        ({"FAKE_CHIP": "52"}, "sm_52, and sm_60 or later"),
        ({"FAKE_FAIL": "cuInit 803"}, "didn't start: FAKE_ERROR (as asked)"),
        ({"FAKE_FAIL": "cuDevicePrimaryCtxRetain 46"}, "cuDevicePrimaryCtxRetain failed"),
    ],
)
def test_an_unusable_gpu_gives_one_warning_and_the_cpu_takes_over(run, settings, cause):
    program = """
        import warnings
        warnings.simplefilter("always")
        print(lw.ones(1)[0], lw.zeros(1).device)
        attempt(lambda: lw.zeros(1, device="cuda"))
    """
    output, errors = run(program, **settings)
    assert output.startswith("1.0 cpu:0\n") and cause in output
    assert errors.count("RuntimeWarning: ") == 1 and cause in errors
    assert "print(lw.ones(1)[0]" in errors


def test_a_driver_with_no_gpu_gives_no_warning(run):
    assert run("print(*lw.devices())", FAKE_FAIL="cuInit 100") == ("cpu:0\n", "")


@pytest.mark.parametrize(
    ("settings", "maps"),
    [
        ({"FAKE_PEERS": "1"}, True),
        ({}, False),
        ({"FAKE_PEERS": "1", "FAKE_FAIL": "cuCtxEnablePeerAccess 704"}, False),
        ({"FAKE_PEERS": "1", "FAKE_FAIL": "cuCtxEnablePeerAccess 711"}, False),
    ],
    ids=["peers", "no peers", "enabled by another library", "too many peers"],
)
def test_peer_access_is_enabled_once_by_the_first_copy_that_gains_by_it(run, settings, maps):
    program = """
        x = lw.asarray(np.arange(4, dtype="i4"), device="cuda:0")
        y = lw.zeros(4, "i4", device="cuda:1")
        y[...] = lw.ones(4, "i4", device="cuda:0", memory="host")
        print(x.copy().to("cpu").to("cuda:1").numpy(), y.numpy())
        for _ in range(2):
            y[...] = x
            print(y.numpy())
        print(y.to("cuda:0").numpy())
    """
    there, back = ("1 maps 0\n", "0 maps 1\n") if maps else ("", "")
    expected = f"[0 1 2 3] [1 1 1 1]\n{there}[0 1 2 3]\n[0 1 2 3]\n{back}[0 1 2 3]\n"
    assert run(program, FAKE_GPUS="2", **settings) == (expected, "")


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_an_array_is_exported_with_its_own_gpu_as_its_library_s_current_one(run, library):
    program = f"""
        import contextlib, sys
        from types import SimpleNamespace as Names

        current = [0]

        @contextlib.contextmanager
        def on(number):
            current.append(number)
            yield
            current.pop()

        class Theirs:
            is_cuda, device = True, property(lambda _: on(1))
            is_conj = is_neg = lambda _: False
            get_device, __dlpack_device__ = lambda _: 1, lambda _: (2, 1)

            def __dlpack__(self, **request):
                if current[-1] != 1:
                    raise BufferError("it isn't on the current device")
                return ours.__dlpack__(stream=-1)

        stream = lambda *_: Names(cuda_stream=0, ptr=0, is_capturing=bool)
        cuda = Names(device=on, current_stream=stream, get_current_stream=stream)
        cuda.is_initialized = bool
        autograd = Names(graph=Names(increment_version=id))
        module = Names(Tensor=Theirs, ndarray=Theirs, cuda=cuda, autograd=autograd, _C=None)
        sys.modules["{library}"] = module
        ours = lw.full(2, 7, "i4", device="cuda:1")
        imported = lw.from_dlpack(Theirs())
        print(imported.device, imported.numpy(), current)
        with lw.device("cuda:1"):
            in_groups[1, 2](Theirs())
    """
    assert run(program, FAKE_GPUS="2") == ("cuda:1 [7 7] [0]\n1x1x1/2x1x1\n", "")


def test_an_index_space_is_covered_by_grids_that_fit(run):
    output, _ = run("over.over((13, 200))(lw.empty((13, 200)))")
    assert output.split() == [f"{grid}x1/64x4x1" for grid in ("3x3", "1x3", "3x1", "1x1")]


def test_a_kernel_s_own_group_limit_is_named(run):
    output, _ = run("attempt(lambda: in_groups[1, 1024](lw.empty(1024)))")
    assert "1024 work-items, but needs so many registers that cuda:0 can run 512" in output


def test_the_pool_gives_back_its_memory_before_it_gives_up(run):
    output, _ = run("""
        lw.zeros(40 << 20, np.uint8)
        kept = lw.zeros(32 << 20, np.uint8)
        attempt(lambda: lw.zeros(40 << 20, np.uint8))
        print(lw.ones(1, np.uint8)[0])
    """)
    assert output.startswith(f"OutOfMemoryError cuda:0 has no room for {40 << 20:,} bytes")
    assert output.endswith("\n1\n")


EVERYTHING = """
    import gc
    fake = ctypes.CDLL("libcuda.so.1")
    fake.fake_fail_call.restype = ctypes.c_char_p

    def work():
        stream, pool = lw.Stream(), lw.Pool()
        x = lw.full(8, 5, np.int32, pool=pool)
        pinned = lw.asarray(np.arange(8, dtype=np.int32), memory="host")
        with lw.elapsed():
            lw.copy(x, pinned, stream)
            in_groups[1, 8](lw.zeros(8, np.int32, memory="shared"))
        with lw.capture() as graph:
            in_groups[1, 8](x)
        graph.launch()
        assert x.to("cpu").numpy().tolist() == x.numpy().tolist() == list(range(8))
        lw.Pool().trim()
        lw.load_module(b".version 7.0 .entry other").kernel("other").launch_config()

    with lw.Context(["cuda", "cpu"]):
        work()  # loads the kernels, which all contexts share
    lw.synchronize()
    shared = fake.fake_objects()
"""


def test_each_call_fails_in_turn_and_nothing_leaks_and_the_next_one_works(run):
    output, errors = run(
        EVERYTHING
        + """
    import itertools
    for number in itertools.count(1):
        before = fake.fake_objects()
        with lw.Context(["cuda", "cpu"]):
            fake.fake_fail_call(number)
            try:
                work()
                outcome = "unnoticed"
            except lw.DriverError as error:
                outcome = "clear" if "failed on Fake GPU: FAKE_ERROR" in str(error) else error
            failed = fake.fake_fail_call(0).decode()
            work()
        gc.collect()
        lw.synchronize()
        if not failed:
            break
        print("call", failed, outcome, fake.fake_objects() - before)
    """
    )
    calls = [line.split()[1:] for line in output.splitlines() if line.startswith("call")]
    assert len({name for name, _, _ in calls}) >= 25 and errors == ""
    for name, outcome, leaked in calls:  # what the driver refuses to destroy stays
        assert (outcome, leaked) == ("clear", "0") or "Destroy" in name, name


def test_a_release_that_fails_does_not_stop_the_others(run):
    output, _ = run(
        EVERYTHING
        + """
    os.environ["FAKE_FAIL"] = "cuModuleUnload 1"
    def use():
        with lw.Context(["cuda", "cpu"]):
            work()
            lw.synchronize()
    attempt(use)
    print(fake.fake_objects() - shared)
    """
    )
    assert "DriverError cuModuleUnload failed" in output and output.endswith("\n1\n")


def test_borrowed_handles_are_used_and_never_destroyed(run):
    output, errors = run("""
        fake = ctypes.CDLL("libcuda.so.1")
        with lw.Context.from_native(32, ["cuda"]):
            with lw.Stream.from_native(48) as stream:
                print(lw.ones(2, np.int32).numpy(), stream.__cuda_stream__())
            del stream
        print(fake.fake_objects())
        attempt(lambda: lw.Context.from_native(64, ["cuda"]))
    """)
    assert output.startswith("[1 1] (0, 48)\n0\nError the context 0x40 is another GPU's")
    assert errors == ""


def test_a_graph_is_built_once_and_launched_as_one(run):
    output, _ = run("""
        x = lw.zeros(8)
        with lw.capture() as graph:
            in_groups[1, 8](x)
            in_groups[2, 4](x)
        for _ in range(3):
            graph.launch()
        print(in_groups.compile(x).launch_config(), in_groups.compile(x).launch_config(0, 64))
    """)
    assert output == "1x1x1/8x1x1\n2x1x1/4x1x1\n" + "graph\n" * 3 + "(6, 512) (6, 64)\n"


def test_exported_memory_is_not_reused_until_the_whole_device_has_been_waited_for(run):
    output, _ = run("""
        x = lw.zeros(8)
        address = x.ptr
        x.__dlpack__(stream=48)
        del x
        print(lw.zeros(8).ptr == address)
        lw.default_pool().trim()
        print(lw.default_pool().stats().cached)
    """)
    assert output.split() == ["False", "synchronized", "0"]


def test_no_pool_waits_for_the_device_while_the_current_stream_is_captured(run):
    output, _ = run("""
        pool = lw.Pool()
        lw.empty(32 << 20, "u1", pool=pool).__dlpack__(stream=-1)
        with lw.Stream.from_native(48):
            os.environ["FAKE_CAPTURING"] = "1"
            kept = [lw.empty(3 << 20, "u1", pool=pool)]
            pool.trim()
            print(pool.stats().cached >= 32 << 20)
            os.environ["FAKE_CAPTURING"] = "0"
            kept.append(lw.empty(32 << 20, "u1", pool=pool))
        print(pool.stats().driver_allocations)
    """)
    assert output.split() == ["True", "synchronized", "2"]


def test_another_vendor_s_unusable_gpu_gives_no_warning_beside_a_usable_one(run):
    output, errors = run("""
        from lanewise.drivers import gpu, hip

        hip.discover = lambda: gpu.no_driver("there is no ROCm")
        print(lw.zeros(1).device)
        attempt(lambda: lw.device("hip"))
    """)
    assert output.startswith("cuda:0\n") and "there is no ROCm" in output and errors == ""


def test_an_array_with_cuda_s_interface_passes_with_no_copy(run):
    output, errors = run("""
        memory = np.arange(4, dtype=np.int32)

        class Other:
            __cuda_array_interface__ = {**memory.__array_interface__, "stream": 48}

        in_groups[1, 4](Other())
        os.environ["FAKE_CAPTURING"] = "1"
        in_groups[2, 2](Other())
        with lw.Stream():
            attempt(lambda: in_groups[2, 2](Other()))
        del os.environ["FAKE_CAPTURING"]
        x = lw.asarray(Other())
        print(x.device, x.numpy(), x.__cuda_array_interface__["data"][0] == memory.ctypes.data)
    """)
    first, second, refused, shared = output.splitlines()
    assert (first, second) == ("1x1x1/4x1x1", "2x1x1/2x1x1") and "is capturing" in refused
    assert (shared, errors) == ("cuda:0 [0 1 2 3] True", "")


def test_no_wait_disturbs_a_capture_on_another_stream(run):
    assert run("""
        x = lw.zeros(4, "i4")
        os.environ["FAKE_CAPTURE_ELSEWHERE"] = "1"
        lw.synchronize()
        x.fill(1)
        lw.current_stream().call(lambda: print("called"))
        lw.current_stream().record().synchronize()
        x.fill(2)
        while not lw.current_stream().done:  # the call's thread may still hold the fill
            pass
        print(x.numpy())
        mode = ctypes.c_int(0)
        ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
        print(mode.value)
    """) == ("called\n[2 2 2 2]\n0\n", "")


@pytest.mark.parametrize(("concurrent", "managed"), [("0", False), ("1", True)])
def test_shared_memory_is_managed_only_where_the_host_may_touch_that(run, concurrent, managed):
    program = """
        lw.ones(1).numpy()
        free = lw.device().memory_info().free
        with lw.Context("cuda"):
            x = lw.full(2 << 20, 7, "i4", memory="shared")
            print(x[5], lw.device().memory_info().free <= free - x.nbytes)
            del x
        lw.synchronize()
        print(lw.device().memory_info().free == free)
    """
    assert run(program, FAKE_CONCURRENT=concurrent) == (f"7 {managed}\nTrue\n", "")


def test_a_queue_that_the_host_has_no_memory_for_says_so(run):
    output, _ = run("""
        from lanewise._native import EXHAUSTED
        attempt(lambda: lw.device()._impl.driver.raise_status("queued work", EXHAUSTED))
    """)
    assert output.startswith("OutOfMemoryError queued work failed on Fake GPU")


@pytest.mark.parametrize("status", [226, 700, 810])
def test_a_lost_context_is_named_by_every_later_call(run, status):
    output, errors = run(f"""
        x = lw.zeros(4)
        os.environ["FAKE_FAIL"] = "cuStreamQuery {status}"
        attempt(lw.synchronize)
        del os.environ["FAKE_FAIL"]
        for act in (lambda: lw.empty(4), x.numpy, lw.Stream, lw.synchronize, x.copy):
            attempt(act)
    """)
    first, *later = output.splitlines()
    assert later == [first] * 5 and "queued work failed" in first and "lost its context" in first
    assert errors == ""


def test_a_forked_child_is_told_that_the_fork_is_the_cause(run):
    output, errors = run("""
        x = lw.zeros(4)
        if os.fork():
            os.wait()
        else:
            for act in (x.numpy, lambda: x.fill(0), lambda: lw.empty(99), lambda: over.over(1)(x)):
                attempt(act)
    """)
    assert (output.count("DriverError this process was forked"), errors) == (4, "")


def test_mlir_s_launches_and_registrations_reach_the_driver(run):
    program = f"""
        import sys
        sys.path.append({str(Path(__file__).parents[1])!r})
        from mgpu.abi import mgpu, pointers

        ptx = b".version 7.0 .entry k(.param .u8 a, .param .u32 b) {{ vprintf }}"
        k = mgpu.ModuleGetFunction(mgpu.ModuleLoadJIT(ptx, 2), b"k")
        rest = 32, 1, 4, 16, None, pointers(np.uint8(1), np.int32(77)), None
        mgpu.LaunchKernel(k, 2, 1, 3, *rest, 2)
        mgpu.LaunchKernelCooperative(k, 2, 1, 3, 0, 0, 0, *rest)
        mgpu.LaunchKernelCooperative(k, 2, 1, 3, 1, 1, 3, *rest)
        mgpu.LaunchClusterKernel(k, 2, 1, 1, 2, 1, 3, *rest)
        mgpu.LaunchClusterKernel(k, 2, 1, 1, 3, 1, 3, *rest)
        attempt(lw.mlir.check)
        mgpu.StreamSynchronize(None)
        x = np.zeros(100, np.uint8)
        mgpu.MemHostRegister(x.ctypes.data, 60)
        mgpu.MemHostRegister(x.ctypes.data + 50, 50)
        mgpu.MemHostUnregister(x.ctypes.data)
        mgpu.MemHostUnregister(x.ctypes.data + 50)
    """
    assert run(program, FAKE_CHIP="90")[0].splitlines() == [
        "2x1x3/32x1x4",
        "together 2/32: 77",
        "2x3/32x4 with 16 in 1x1x3 together: 77",
        "2x3/32x4 with 16 in 2x1x1: 77",
        "LaunchError mgpuLaunchClusterKernel: k was launched with (3, 1, 3) groups, "
        "which don't make whole clusters of (2, 1, 1)",
        "flushed",
        *(line for size in (60, 100) for line in (f"registered {size}", "unregistered")),
    ]


def test_a_process_whose_kernels_are_cached_loads_no_llvm_and_no_other_back_end(run, tmp_path):
    program = """
        import math, re, sys

        @lw.kernel
        def wave(x):
            x[lw.index()] = math.sin(x[0])

        wave.over(4)(lw.asarray(np.ones(4, np.float32)))
        others = re.compile(r"lanewise\\.(drivers|compiler\\.targets)\\.(hip|level|amd|spirv|cpu)")
        print("libllvmlite" in open("/proc/self/maps").read(), any(map(others.match, sys.modules)))
    """
    outputs = [run(program, LANEWISE_CACHE_DIR=str(tmp_path))[0] for _ in range(2)]
    assert [each.splitlines()[-1] for each in outputs] == ["True False", "False False"]


def test_a_stream_that_goes_just_before_a_look_at_it_is_not_asked(run):
    assert run("""
        import sys

        with lw.Context(["cuda"]) as context:
            context.on_close(lambda: print("released"))
            kept = [lw.ones(4, np.int32)]

        def release(frame, event, _):
            if frame.f_code.co_name == "_number_if_finished" and kept:
                kept.clear()
                lw.synchronize()
                print("asking")

        sys.setprofile(release)
        lw.device().synchronize(timeout=30)
    """) == ("released\nasking\n", "")


def test_an_event_is_done_once_its_stream_has_been_waited_for(run):
    program = """
        import sys

        def as_another_thread_might(frame, event, _):
            if frame.f_code.co_qualname == "WaitableStream.record":
                sys.setprofile(None)
                stream.synchronize()

        stream = lw.Stream()
        sys.setprofile(as_another_thread_might)
        event = stream.record()
        stream.synchronize(timeout=10)
        print(event.done)
        event.synchronize(timeout=0)
    """
    assert run(program, FAKE_FAIL="cuEventQuery 600") == ("True\n", "")  # that is, not ready


TENSOR_MAP = f"""
    import sys
    sys.path.append({str(Path(__file__).parents[1])!r})
    from mgpu.abi import download, mgpu
    from mgpu.test_tensor_maps import memref_map

    x, layout = mgpu.MemAlloc(1 << 16, None, 0), dict(swizzle=3, l2=2, fill=1)
    for _ in range(2):
        if found := memref_map(x, (5, 40, 72), (3200, 80, 1), (2, 16, 32), **layout):
            print(download(found, 128, None, np.uint8) == [7] * 128)
    attempt(lw.mlir.check)
"""


def test_a_memref_s_tensor_map_is_encoded_once_and_put_on_the_gpu(run):
    assert run(TENSOR_MAP, FAKE_CHIP="90")[0].splitlines() == [
        "map 7 0321, 32/1 of 72 by 0, 16/1 of 40 by 320, 2/1 of 5 by 12800",
        *["True"] * 2,
    ]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"FAKE_CHIP": "89"}, "need an NVIDIA GPU from sm_90, and cuda:0 is Fake GPU"),
        ({"FAKE_CHIP": "90", "FAKE_FAIL": "cuTensorMapEncodeTiled 1"}, "Tiled failed on Fake GPU"),
    ],
)
def test_a_tensor_map_that_can_t_be_made_is_an_error(run, settings, cause):
    assert cause in run(TENSOR_MAP, **settings)[0]
