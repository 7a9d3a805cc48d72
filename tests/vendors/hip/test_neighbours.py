"""Other libraries on the same GPU. PyTorch and CuPy for ROCm can't run here, so they are played by
objects that make HIP's calls as they do.
"""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import lanewise as lw
from lanewise.api.interop import pytorch
from lanewise.compiler.code import Source

ROCM, ROCM_HOST = 10, 11
PER_THREAD_STREAM = 2


@lw.kernel(checks=False)
def double(x):
    x[lw.global_id()] *= 2


def doubled(launch):
    """The address of the array that a launch of `double` was given."""
    sources = [word.source for word in double.compile(np.zeros(1, "f4"))._compiled.parameters]
    return launch.words[sources.index(Source.POINTER)]


class Tensor:
    """Lends one of our arrays, and notes the streams that it is asked to hand it to."""

    device = nullcontext()

    def __init__(self, array, device=(ROCM, 0)):
        self.array, self.streams = array, []
        self.__dlpack_device__ = lambda: device

    def __dlpack__(self, stream=None, max_version=None):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=-1 if stream is not None else None)


class TorchTensor(Tensor):
    """With what a launch reads of PyTorch's own, in place of DLPack."""

    is_cuda, is_nested, layout, dtype, shape = True, False, "strided", "torch.int32", (4,)

    def __init__(self, array):
        super().__init__(array)
        self.data_ptr, self.untyped_storage = lambda: array.ptr, lambda: array
        self.stride = lambda: (1,)
        self.get_device = self.is_conj = self.is_neg = lambda: 0
        self.version = 0


def increment_version(tensor):
    tensor.version += 1


@pytest.fixture
def new(hip):
    def new(function, *arguments):
        handle = ctypes.c_void_p()
        assert hip(function, ctypes.byref(handle), *arguments) == 0
        return handle.value

    return new


@pytest.fixture(params=["torch", "cupy"])
def library(request, monkeypatch, hip):
    """One of its arrays, the streams that DLPack should be asked for, and its current stream."""

    def is_capturing():
        status = ctypes.c_int()
        assert hip("hipStreamIsCapturing", stream.ptr, ctypes.byref(status)) == 0
        return status.value != 0

    stream = SimpleNamespace(cuda_stream=0, ptr=0, is_capturing=is_capturing)
    cuda = SimpleNamespace(current_stream=lambda _: stream, get_current_stream=lambda *_: stream)
    cuda.is_initialized, cuda.is_current_stream_capturing = lambda: True, is_capturing
    cuda.device = nullcontext
    module = SimpleNamespace(cuda=cuda, ndarray=Tensor, Tensor=TorchTensor, strided="strided")
    module.nn = module.version = module._C = SimpleNamespace(Parameter=None, hip="6.3")
    module.autograd = SimpleNamespace(graph=SimpleNamespace(increment_version=increment_version))
    monkeypatch.setitem(sys.modules, request.param, module)
    pytorch.current_stream.cache_clear()  # or it would ask an earlier test's PyTorch
    kind, asked = (TorchTensor, []) if request.param == "torch" else (Tensor, [-1, -1])
    return kind(lw.zeros(4, "i4")), asked, stream


@pytest.mark.parametrize("handle", [None, 0, 1, "made"])
def test_a_consumer_s_stream_waits_for_our_work(hip, new, handle):
    handle = new("hipStreamCreateWithFlags", 1) if handle == "made" else handle
    theirs, result = handle if handle != 1 else 0, lw.zeros(1, "i4", memory="host")
    x, ours = lw.zeros(1 << 24, "i4"), lw.Stream(priority=1)  # which has a queue of its own
    lw.synchronize()
    with ours:
        for value in range(1, 21):
            x.fill(value)
    assert x.__dlpack_device__() == (ROCM, 0)
    x.__dlpack__(stream=handle)
    assert hip("hipMemcpyAsync", result.ptr, x.ptr, 4, 4, theirs) == 0
    assert hip("hipStreamSynchronize", theirs) == 0
    assert result[0] == 20


def test_a_producer_is_told_our_stream_in_rocm_s_numbers():
    tensor = Tensor(lw.full(4, 3, "i4"))
    assert lw.from_dlpack(tensor).ptr == tensor.array.ptr
    with lw.Stream.from_native(0):
        assert lw.from_dlpack(tensor).numpy().tolist() == [3] * 4
    assert tensor.streams == [lw.current_stream().native, 0]


def test_rocm_s_pinned_memory_is_the_host_s():
    tensor = Tensor(lw.full(4, 3, "i4", memory="host"), (ROCM_HOST, 0))
    assert lw.from_dlpack(tensor).device.backend == "cpu" and tensor.streams == [None]


def test_without_host_atomics_their_pinned_memory_takes_no_atomics(hip, new, queued, monkeypatch):
    @lw.kernel(checks=False)
    def count(counts):
        counts[lw.global_id() % 2] += 1

    def lent(address):
        interface = {"shape": (2,), "typestr": "<i4", "data": (address, False), "version": 3}
        return SimpleNamespace(__cuda_array_interface__=interface)

    monkeypatch.setattr(lw.device(), "features", lw.device().features - {"host_atomics"})
    device, host, ordinary = new("hipMalloc", 8), new("hipHostMalloc", 8, 0), np.zeros(2, "i4")
    assert hip("hipHostRegister", ordinary.ctypes.data, 8, 0) == 0
    count[1, 4](lent(device))
    ours = lw.zeros(2, "i4", memory="host")
    for array in lent(host), lent(ordinary.ctypes.data), ours, lent(ours.ptr):
        with pytest.raises(lw.LaunchError, match="pinned host memory, where hip:0 has no atomics"):
            count[1, 4](array)
    assert [doubled(launch) for launch in queued()] == [device]
    assert hip("hipHostUnregister", ordinary.ctypes.data) == 0
    assert hip("hipFree", device) == hip("hipHostFree", host) == 0


def test_a_launch_goes_on_the_library_s_current_stream_which_can_capture_it(
    library, hip, new, queued
):
    (tensor, asked, current), graph = library, ctypes.c_void_p()
    double[1, 4](tensor)
    assert [doubled(launch) for launch in queued()] == [tensor.array.ptr]

    side = current.cuda_stream = current.ptr = new("hipStreamCreateWithFlags", 1)
    assert hip("hipStreamBeginCapture", side, 0) == 0
    double[2, 2](tensor)
    assert lw.empty(50 << 20, "u1").size  # which would end a capture in the strict mode
    assert hip("hipStreamEndCapture", side, ctypes.byref(graph)) == 0
    assert queued() == [] and tensor.streams == asked
    assert hip("hipGraphLaunch", new("hipGraphInstantiateWithFlags", graph, 0), side) == 0
    assert hip("hipStreamSynchronize", side) == 0
    assert [(each.groups[0], doubled(each)) for each in queued()] == [(2, tensor.array.ptr)]


def copy_it(tensor, result):
    result[...] = tensor


def keep_it(tensor, result):
    lw.copy(result, lw.asarray(tensor, memory="host"))


@pytest.mark.parametrize("read", [copy_it, keep_it])
@pytest.mark.parametrize("named", ["by the library", "by its interface", "not at all"])
def test_a_library_s_later_write_waits_for_our_copy(library, hip, new, read, named):
    tensor, _, current = library
    theirs = current.cuda_stream = current.ptr = new("hipStreamCreateWithFlags", 1)
    array, big, result = tensor.array, lw.zeros(1 << 24, "i4"), lw.zeros(4, "i4")
    array.fill(7)
    if named == "by its interface":
        interface = array.__cuda_array_interface__ | {"stream": theirs}
        tensor = SimpleNamespace(__cuda_array_interface__=interface)
    elif named == "not at all":
        tensor = SimpleNamespace(
            __dlpack__=tensor.__dlpack__, __dlpack_device__=tensor.__dlpack_device__
        )
    lw.synchronize()
    with lw.Stream(priority=1):  # which has a queue of its own
        for value in range(1, 21):
            big.fill(value)
        read(tensor, result)
    assert hip("hipMemsetAsync", array.ptr, 0, 16, theirs) == 0
    assert hip("hipStreamSynchronize", theirs) == 0
    assert result.numpy().tolist() == [7] * 4


@pytest.mark.parametrize("protocol", ["DLPack", "interface"])
def test_an_owner_that_names_no_stream_reads_after_our_launch(hip, queued, protocol):
    array, big = lw.zeros(4, "i4"), lw.zeros(1 << 24, "i4")
    interface = SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__)
    double[1, 4](array)
    queued()
    with lw.Stream(priority=1) as ours:
        for value in range(1, 21):
            big.fill(value)
        double[1, 4](Tensor(array) if protocol == "DLPack" else interface)
    assert hip("hipStreamSynchronize", 0) == 0
    assert ours.done


@pytest.mark.parametrize("library", ["torch"], indirect=True)
def test_a_tensor_s_version_counts_our_writes_and_no_reads(library, hip, new):
    (tensor, _, current), graph, ours = library, ctypes.c_void_p(), lw.zeros(4, "i4")
    capsules = [tensor.array.__dlpack__(stream=-1) for _ in range(6)]  # a capture refuses exports
    tensor.__dlpack__ = lambda **_: capsules.pop()
    with lw.capture() as reads:
        ours[...] = tensor
        ours += lw.from_dlpack(tensor)
    reads.launch()
    ours[...] = tensor
    ours += tensor
    lw.sum(tensor)
    assert tensor.version == 0

    for count in (1, 2):  # C++ knows the second launch
        double[1, 4](tensor)
        assert tensor.version == count
    lw.from_dlpack(tensor).fill(1)
    assert tensor.version == 3
    lw.synchronize()
    side = current.cuda_stream = new("hipStreamCreateWithFlags", 1)
    assert hip("hipStreamBeginCapture", side, 0) == 0
    double[1, 4](tensor)
    assert hip("hipStreamEndCapture", side, ctypes.byref(graph)) == 0
    assert tensor.version == 4


def test_a_stream_that_has_just_run_a_launch_can_capture_the_next(hip, new):
    side, graph, x = new("hipStreamCreateWithFlags", 1), ctypes.c_void_p(), lw.zeros(4, "i4")
    stream = lw.Stream.from_native(side)
    lw.synchronize()
    double[1, 4, stream](x)
    earlier = stream.record()
    assert hip("hipStreamSynchronize", side) == hip("hipStreamBeginCapture", side, 0) == 0
    try:
        double[1, 4, stream](x)
        assert earlier.done
    finally:
        status = hip("hipStreamEndCapture", side, ctypes.byref(graph))
    assert status == 0


def test_work_and_waits_beside_a_capture_leave_it_whole(hip, new):
    side, graph, x = new("hipStreamCreateWithFlags", 1), ctypes.c_void_p(), lw.zeros(4, "i4")
    ours = lw.Stream()
    lw.synchronize()
    with lw.Stream.from_native(side):
        x.fill(3)
    assert hip("hipStreamSynchronize", side) == hip("hipStreamBeginCapture", side, 0) == 0
    try:
        with ours:
            y = x.copy()  # waits for an event of the captured stream
            lw.synchronize()
    finally:
        status = hip("hipStreamEndCapture", side, ctypes.byref(graph))
    assert (status, y.numpy().tolist()) == (0, [3] * 4)


def test_work_on_several_threads_own_streams_is_in_order():
    x, result = lw.zeros(1 << 24, "i4"), lw.zeros(1, "i4", memory="host")
    own = lw.Stream.from_native(PER_THREAD_STREAM)
    lw.synchronize()

    def fill():
        with own:
            for value in range(1, 21):
                x.fill(value)

    with ThreadPoolExecutor(1) as other:
        other.submit(fill).result()
        lw.copy(result, x[-1:], own)
        own.synchronize()
        assert result.host_view()[0] == 20


def test_exported_memory_stays_set_aside_until_a_capture_has_ended(library, hip, new):
    (_, _, current), graph, pool = library, ctypes.c_void_p(), lw.Pool()
    lw.empty(40 << 20, "u1", pool=pool).__dlpack__(stream=-1)
    current.ptr = new("hipStreamCreateWithFlags", 1)
    assert hip("hipStreamBeginCapture", current.ptr, 0) == 0
    try:
        kept = [lw.empty(40 << 20, "u1", pool=pool)]
    finally:
        status = hip("hipStreamEndCapture", current.ptr, ctypes.byref(graph))
    kept.append(lw.empty(40 << 20, "u1", pool=pool))
    assert (status, pool.stats()[:2]) == (0, (80 << 20, 0))


def test_a_wait_for_exported_memory_ends_no_capture_of_ours_on_another_thread():
    def make_graphs():
        x = lw.zeros(4, "i4")
        for value in range(1, 21):
            with lw.capture() as graph:
                for _ in range(50):
                    x.fill(value)
            graph.launch()
        return x[0]

    pool = lw.Pool()
    with ThreadPoolExecutor(1) as other:
        last = other.submit(make_graphs)
        while not last.done():
            lw.empty(1, pool=pool).__dlpack__(stream=-1)
            pool.trim()
    assert last.result() == 20


def test_an_address_from_the_array_interface_must_be_this_gpu_s(new, queued):
    def lent(address):
        interface = {"data": (address, False), "shape": (4,), "typestr": "<i4", "version": 2}
        return SimpleNamespace(__cuda_array_interface__=interface)

    address, ordinary = new("hipMalloc", 16), np.zeros(4, "i4")
    double[1, 4](lent(address))
    with pytest.raises(BufferError, match="none of the devices"):
        double[1, 4](lent(ordinary.ctypes.data))
    assert [doubled(launch) for launch in queued()] == [address]


def test_a_call_that_hip_refuses_leaves_no_error_for_others_to_find(hip):
    driver = lw.device()._impl.driver
    assert not driver.owns(id(driver)) and hip("hipPeekAtLastError") == 0


def test_only_the_device_s_own_context_can_be_borrowed(new):
    with lw.Context.from_native(new("hipDevicePrimaryCtxRetain", 0), "hip"):
        assert lw.full(2, 5, "i4").numpy().tolist() == [5, 5]
    with pytest.raises(ValueError, match="0x40 is not Stand-in GPU's"):
        lw.Context.from_native(64, "hip")
