"""Modules and launches, and each habit that MLIR's programs have."""

import ctypes
import mmap
import struct
import threading

import numpy as np
import pytest

import lanewise as lw
from api.binaries.test_binaries import build
from lanewise.drivers.binaries import SPIRV
from lanewise.mlir import check
from mgpu.abi import download, launch, memref, mgpu, pointers, upload

SLOWLY, AT_ONCE = np.uint32(100_000), np.uint32(0)


def add(kernels, stream, x, by, steps=SLOWLY, **sizes):
    launch(kernels.add, stream, x, np.int32(by), steps, **sizes)


def synchronously(module, x):
    kernel, stream = mgpu.ModuleGetFunction(module, b"add"), mgpu.StreamCreate()
    launch(kernel, stream, x, np.int32(1), AT_ONCE)
    mgpu.StreamSynchronize(stream)
    mgpu.StreamDestroy(stream)
    return kernel


def test_synchronous_launches_reuse_one_kernel_and_one_of_the_driver_s_streams(gpu, ptx):
    module, x = mgpu.ModuleLoad(ptx, len(ptx)), upload([0], None)
    first, streams = synchronously(module, x), len(lw.runtime.streams.registry.streams())
    assert {synchronously(module, x) for _ in range(100)} == {first}
    assert len(lw.runtime.streams.registry.streams()) == streams
    assert download(x, 1, None) == [101]


def test_arguments_have_the_sizes_that_the_module_declares(kernels):
    out, pair = mgpu.MemAlloc(40, None, 0), np.array([1, 3], np.uint32)
    stream = mgpu.StreamCreate()
    for wide in (4, 1 << 40, 1 << 40, -1):
        launch(
            kernels.keep, stream, np.uint8(1), out, np.uint16(2), pair, np.int64(wide), np.uint32(5)
        )
        assert download(out, 5, stream, np.int64) == [1, 2, 3, wide, 5]


@pytest.mark.skipif(not lw.devices("cuda"), reason="needs NVIDIA's driver")
@pytest.mark.parametrize("kind", ["cubin", "fatbin"])
def test_nvidia_s_binaries_tell_their_parameters_too(kind, tmp_path):
    with lw.device("cuda") as gpu:
        binary = build(kind, gpu._impl.driver.target, tmp_path).read_bytes()
        kernel = mgpu.ModuleGetFunction(mgpu.ModuleLoad(binary, len(binary)), b"shift")
        x = upload([0, 0], None)
        launch(kernel, None, np.uint8(3), x, np.float32(0.5), group=(2, 1, 1))
        assert download(x, 2, None, np.float32) == [1.5, 1.5]


def test_a_module_is_copied_as_it_loads_and_built_once_where_it_is_launched(stand_in, ptx):
    text, here, there = ctypes.create_string_buffer(ptx + b"// other"), stand_in(), stand_in()
    with here:
        module = mgpu.ModuleLoadJIT(text, 0)
    ctypes.memset(text, 0, len(text))
    with there:
        x, stream = upload([0], None), mgpu.StreamCreate()
        for _ in range(3):  # as MLIR 19 does it
            launch(mgpu.ModuleGetFunction(module, b"add"), stream, x, np.int32(1), SLOWLY)
            mgpu.ModuleUnload(module)
            module = mgpu.ModuleLoadJIT(ptx + b"// other", 0)
        assert download(x, 1, stream) == [3]
    assert not here._impl.driver.loads and there._impl.driver.loads.count(ptx + b"// other") == 1


def test_other_modules_are_built_before_a_launch_that_others_may_overtake(stand_in, ptx):
    with stand_in() as gpu:
        first, second = (mgpu.ModuleLoadJIT(ptx + end, 0) for end in (b"// 1", b"// 2"))
        synchronously(first, x := upload([0], None))
        assert gpu._impl.driver.loads == [ptx + b"// 1"]
        stream = mgpu.StreamCreate()
        for module in (first, second):
            launch(mgpu.ModuleGetFunction(module, b"add"), stream, x, np.int32(1), AT_ONCE)
            assert gpu._impl.driver.loads.count(ptx + b"// 2") == 1
            mgpu.ModuleUnload(module)
        assert download(x, 1, stream) == [3]


def test_a_repeated_launch_takes_its_own_arguments_sizes_and_checks(kernels):
    stream, array = mgpu.StreamCreate(), lw.zeros(1, np.int32)
    x, y = upload([0], stream), upload([0], stream)
    for address, by, groups in [(x, 1, 1), (y, 2, 1), (x, 4, 1), (y, 8, 2), (array.ptr, 5, 2)]:
        mgpu.StreamSynchronize(stream)
        add(kernels, stream, address, by, groups=(groups, 1, 1))
    assert (array.item(), download(x, 1, stream), download(y, 1, stream)) == (10, [5], [18])
    add(kernels, stream, x, 1)
    mgpu.MemFree(1, None)
    add(kernels, stream, x, 1)
    with pytest.raises(lw.Error, match="mgpuMemFree"):
        check()
    assert download(x, 1, stream) == [6]


def test_an_event_may_be_destroyed_as_soon_as_a_stream_waits_for_it(kernels):
    first, second = mgpu.StreamCreate(), mgpu.StreamCreate()
    add(kernels, first, x := upload([1], first), 2)
    mgpu.EventRecord(event := mgpu.EventCreate(), first)
    mgpu.StreamWaitEvent(second, event)
    mgpu.EventDestroy(event)
    mgpu.EventRecord(mgpu.EventCreate(), mgpu.StreamCreate())
    assert download(x, 1, second) == [3]


def test_a_launch_waits_for_another_stream_s_copy(kernels):
    first, second = mgpu.StreamCreate(), mgpu.StreamCreate()
    x, ten = upload([0], first), upload([10], first)
    add(kernels, first, ten, 0)
    mgpu.Memcpy(x, ten, 4, first)
    add(kernels, second, x, 1, AT_ONCE)
    mgpu.StreamSynchronize(second)
    assert download(x, 1, first) == [11]


@pytest.mark.parametrize("second_does", ["launch", "fill"])
def test_nothing_waits_for_another_stream_s_launch(kernels, second_does):
    first, second = mgpu.StreamCreate(), mgpu.StreamCreate()
    add(kernels, first, flags := upload([0, 0], first), 0)
    mgpu.Memset32(flags, 0, 2, first)
    launch(kernels.meet, first, flags, flags + 4)
    if second_does == "launch":
        launch(kernels.meet, second, flags + 4, flags)
    else:
        mgpu.Memset32(flags + 4, 2, 1, second)
    mgpu.StreamSynchronize(second)
    assert download(flags, 2, first) == [2, 2]


def test_memory_that_is_freed_early_isn_t_reused_early(kernels):
    first, second = mgpu.StreamCreate(), mgpu.StreamCreate()
    x = upload([0], first)
    mgpu.StreamSynchronize(first)
    add(kernels, first, x, 1)
    mgpu.MemFree(x, second)
    fresh = [lw.zeros(1, np.int32) for _ in range(3)]
    mgpu.StreamSynchronize(first)
    assert [each.item() for each in fresh] == [0, 0, 0]


def test_a_launch_on_lanewise_s_array_is_ordered_as_its_writer(kernels):
    x = lw.full(2, 5, np.int32)
    add(kernels, mgpu.StreamCreate(), x.ptr + 4, 2)
    assert x.numpy().tolist() == [5, 7]


def test_a_copy_reaches_lanewise_s_array_on_the_cpu_after_its_writer(gpu):
    gate, x = threading.Event(), mgpu.MemAlloc(4, None, 0)
    source = lw.zeros(1, np.int32, device="cpu")
    lw.current_stream("cpu").call(gate.wait)
    source.fill(8)
    threading.Timer(0.02, gate.set).start()
    mgpu.Memcpy(x, source.ptr, 4, None)
    assert download(x, 1, None) == [8]


def test_kernels_use_registered_memory_however_it_overlaps(kernels):
    host, scalar, stream = np.zeros(4096, np.int32), np.zeros((), np.int32), mgpu.StreamCreate()
    parts = [memref(host[:8]), memref(host[2000:4:-2], host), memref(host.reshape(2, -1))]
    parts += [memref(host[:8]), memref(scalar), memref(host[:0])]
    for part in parts:
        mgpu.MemHostRegisterMemRef(*part)
        add(kernels, stream, host.ctypes.data, 1)
    add(kernels, stream, scalar.ctypes.data, 3)
    mapped = mgpu.MemGetDeviceMemRef1dInt32(None, host.ctypes.data, 5, 6, 7)
    add(kernels, stream, mapped.aligned + 4 * 4095, 4)
    for part in parts[:3]:
        mgpu.MemHostUnregisterMemRef(*part)
        add(kernels, stream, host.ctypes.data + 4, 1)
    for part in parts[3:] * 2:
        mgpu.MemHostUnregisterMemRef(*part)
    assert (host[0], host[1], host[-1], scalar) == (6, 3, 4, 3)
    assert (mapped.offset, mapped.size, mapped.stride) == (5, 6, 7)


def test_a_range_that_was_freed_while_registered_can_be_registered_again(kernels):
    for value in range(3):
        with mmap.mmap(-1, 1 << 20) as memory:
            address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            mgpu.MemHostRegister(address, len(memory))
            add(kernels, None, address, value, AT_ONCE)
            mgpu.StreamSynchronize(None)
            assert memory[0] == value
            if value == 2:
                for _ in range(3):
                    mgpu.MemHostUnregister(address)


def test_groups_run_together_where_the_device_can_promise_it(kernels, gpu):
    x, driver = upload([0], None), gpu._impl.driver
    rest = 1, 1, 1, 0, None, pointers(x, np.int32(1), AT_ONCE), None
    add(kernels, None, x, 1, groups=(0, 1, 1))
    mgpu.LaunchClusterKernel(kernels.add, 1, 1, 1, 2, 1, 1, *rest)
    mgpu.LaunchKernelCooperative(kernels.add, 1, 1, 1, 0, 0, 0, *rest)
    assert download(x, 1, None) == [3]
    for can, function, axes in [
        (driver.launches_clusters, mgpu.LaunchClusterKernel, (2, 1, 1, 4, 1, 1)),
        (driver.launches_cooperatively, mgpu.LaunchKernelCooperative, (4, 1, 1, 0, 0, 0)),
        (driver.launches_clusters, mgpu.LaunchKernelCooperative, (4, 1, 1, 2, 1, 1)),
    ]:
        mgpu.Memset32(x, 0, 1, None)
        function(kernels.add, *axes, *rest)
        if not can:
            with pytest.raises(lw.LaunchError, match=r"which .* doesn't"):
                check()
        assert download(x, 1, None) == [4 * can]


def test_a_bad_launch_names_its_call_and_its_cause(kernels, ptx):
    def refused(words, kind=ValueError):
        with pytest.raises(kind, match=f"^mgpu{words}") as caught:
            check()
        assert isinstance(caught.value, lw.Error)

    x, module = upload([0], None), mgpu.ModuleLoadJIT(ptx + b"// gone", 0)
    mgpu.StreamDestroy(stream := mgpu.StreamCreate())
    add(kernels, stream, x, 1)
    refused("LaunchKernel: .* handle of no stream")
    add(kernels, None, x, 1, group=(2048, 1, 1))
    refused("LaunchKernel: add was launched with groups of 2048 work-items")
    add(kernels, None, x, 1, groups=(1, -1, 1))
    refused(r"LaunchKernel: add was launched with \(1, -1, 1\) groups")
    add(kernels, None, x, 1, shared=1 << 30)
    refused("LaunchKernel: .* dynamic shared memory")
    launch(kernels.add, None, x)
    refused("LaunchKernel: add was launched with 1 arguments, but has 3", TypeError)
    mgpu.LaunchKernel(kernels.add, *[1] * 6, 0, None, None, None, 3)
    refused("LaunchKernel: .* null pointer")
    launch(mgpu.ModuleGetFunction(module, b"sub"), None)
    refused(r"\w+: the module has no kernel 'sub'; it has add, keep, meet", LookupError)
    mgpu.ModuleGetFunction(module, None)
    refused("ModuleGetFunction: the kernel's name is null")
    kernel = mgpu.ModuleGetFunction(module, b"add")
    for _ in range(2):
        mgpu.ModuleUnload(module)
    launch(kernel, None, x, np.int32(1), AT_ONCE)
    refused("LaunchKernel: .* handle of no kernel")
    mgpu.ModuleGetFunction(module, b"add")
    refused("ModuleGetFunction: .* handle of no module")
    elsewhere = lw.zeros(1, np.int32, device="cpu")
    add(kernels, None, elsewhere.ptr, 1)
    refused("LaunchKernel: an argument of add is on cpu:0")
    assert download(x, 1, None) == [0]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: mgpu.ModuleLoad(b"nonsense", 8), "is no PTX, .* starts with b'nonsense'"),
        (lambda: mgpu.ModuleLoad(b"\x7fELF", 4), "is no PTX"),
        (lambda: mgpu.ModuleLoad(b"x", 0), "can't have 0 bytes"),
        (lambda: mgpu.ModuleLoad(None, 8), "isn't memory that the host can read"),
        (lambda: mgpu.ModuleLoadJIT(None, 0), "isn't memory that the host can read"),
        (lambda: mgpu.ModuleLoadJIT(b"", 0), "is no PTX"),
    ],
)
def test_what_is_no_module_is_refused(call, words):
    assert call() is None
    with pytest.raises(ValueError, match=f"^mgpuModuleLoad.*{words}"):
        check()


def elf(machine):
    return b"\x7fELF\2\1" + bytes(12) + struct.pack("<H", machine) + bytes(44)


@pytest.mark.parametrize(
    ("binary", "words"),
    [
        (elf(190), "a cubin, for a cuda"),
        (b"\x50\xed\x55\xba" + bytes(12), "a fatbin, for a cuda"),
        (elf(224), "an AMD code object, for a hip"),
        (elf(205), "an Intel GPU's binary, for a level_zero"),
        (SPIRV + bytes(16), "SPIR-V, for a level_zero"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_module_s_vendor_is_told_by_its_content(binary, words):
    with lw.device("cpu"):
        launch(mgpu.ModuleGetFunction(module := mgpu.ModuleLoad(binary, len(binary)), b"k"), None)
        mgpu.ModuleUnload(module)
    with pytest.raises(lw.LaunchError, match=f"the module is {words} device, .* cpu:0"):
        check()


@pytest.mark.parametrize("padding", [0, 1011, 1012, 1013, 5000])
@pytest.mark.parametrize("after", [None, b"\0" * 8, b"\1\0\2\0" * 4])
def test_spirv_of_no_given_size_ends_with_its_last_function(padding, after):
    function = struct.pack("<6I", 5 << 16 | 54, 1, 2, 0, 3, 1 << 16 | 56)
    binary = SPIRV + bytes(16) + struct.pack("<I", 1 << 16) * padding + function * 2
    data, size = binary + (after or b""), 8 * mmap.PAGESIZE
    with mmap.mmap(-1, size + mmap.PAGESIZE) as memory:
        memory[size - len(data) : size] = data
        end = ctypes.addressof(ctypes.c_char.from_buffer(memory)) + size
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(end), mmap.PAGESIZE, 0) == 0
        modules = mgpu.ModuleLoadJIT(end - len(data), 0), mgpu.ModuleLoad(binary, len(binary))
    assert len({mgpu.ModuleGetFunction(module, b"k") for module in modules}) == 1
    for module in modules:
        mgpu.ModuleUnload(module)
