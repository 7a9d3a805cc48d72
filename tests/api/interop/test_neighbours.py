"""PyTorch, CuPy and JAX on a GPU. Each test is skipped where either is missing."""

import ctypes
import operator
import os
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from runtime.delays import delay

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

SLOW = 2_000_000
CYCLES = 50_000_000


@lw.kernel
def add(destination, source, steps):
    i = lw.index()
    if delay(i, steps):
        destination[i] += source[i]


def on_a_gpu(name):
    @pytest.fixture(name=name)
    def library():
        if not (gpus := lw.devices("cuda") or lw.devices("hip")):
            pytest.skip("there is no GPU of NVIDIA's or AMD's")
        module = pytest.importorskip(name)
        with gpus[0] as device:
            add.over(4)(lw.zeros(4, "f4"), lw.zeros(4, "f4"), 0)
            yield module
            device.synchronize()

    return library


_torch, _cupy, _jax = map(on_a_gpu, ["torch", "cupy", "jax"])


@pytest.mark.parametrize("on_side", [False, True])
@pytest.mark.parametrize("named", [False, True])
def test_a_launch_is_ordered_with_pytorch_s_work_both_ways(torch, on_side, named):
    with torch.cuda.stream(torch.cuda.Stream() if on_side else None):
        for _ in range(2):  # the first round loads PyTorch's kernels, which waits
            x, y = torch.zeros(4, device="cuda"), torch.zeros(4, device="cuda", requires_grad=True)
            torch.cuda._sleep(CYCLES)
            x += 3
            add.over(4, lw.Stream() if named else None)(y, x, SLOW)
            assert (y * 2).tolist() == [6] * 4


def test_a_tensor_lives_until_the_work_is_done_and_no_longer(torch):
    out, stream = lw.zeros(1 << 20, "f4"), lw.Stream()
    before = torch.cuda.memory_allocated()
    add.over(4, stream)(out, torch.ones(1 << 20, device="cuda"), SLOW)
    assert torch.cuda.memory_allocated() > before
    stream.synchronize()
    assert torch.cuda.memory_allocated() == before and out[0] == 1
    for _ in range(50):
        add.over(4)(out, torch.ones(1 << 20, device="cuda"), 0)
        torch.cuda.synchronize()
    assert torch.cuda.memory_allocated() - before < 20 << 20


def test_pytorch_captures_a_launch(torch):
    @lw.kernel
    def new(destination, source, at):
        destination[lw.index()] += source[at[0]]

    y, at = torch.zeros(4, device="cuda"), torch.zeros(1, dtype=torch.int32, device="cuda")
    ours, graph = lw.ones(4, "f4"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y *= 2
        new.over(4)(y, ours, at)
    for _ in range(3):
        graph.replay()
    assert y.tolist() == [7] * 4
    at += 9
    graph.replay()
    torch.cuda.synchronize()
    with pytest.raises(IndexError, match="of new"):
        lw.synchronize()


def test_our_graph_is_ordered_with_pytorch_s_work(torch):
    x, y = torch.zeros(4, device="cuda"), torch.zeros(4, device="cuda")
    with lw.capture() as graph:
        add.over(4)(y, x, SLOW)
    for stream in (None, lw.Stream()):
        torch.cuda._sleep(CYCLES)
        x += 1
        graph.launch(stream)
    assert y.tolist() == [3] * 4


def test_pytorch_and_we_share_arrays_and_streams(torch):
    side = torch.cuda.Stream()
    for dtype in ("f4", "bfloat16"):
        with torch.cuda.stream(side):
            x = lw.ones(4, dtype)
            add.over(4)(x, x, SLOW)
            theirs = torch.from_dlpack(x)
            assert theirs.data_ptr() == x.ptr and theirs.tolist() == [2] * 4
            torch.cuda._sleep(CYCLES)
            result = theirs + 1
            del x, theirs
            lw.zeros(4, dtype)
            assert lw.from_dlpack(result).numpy().tolist() == [3] * 4
    with lw.Stream.from_native(side.cuda_stream), torch.cuda.stream(side):
        result = torch.zeros(4, device="cuda")
        ours = lw.from_dlpack(result)
        add.over(4)(ours, lw.ones(4, "f4"), SLOW)
        assert result.tolist() == [1] * 4
    stream = lw.Stream()
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.native)):
        torch.cuda._sleep(CYCLES)
        done = torch.cuda.current_stream().record_event()
    stream.synchronize()
    assert done.query()


def test_a_tensor_on_the_cpu_is_copied_there_and_back(torch):
    y = torch.ones(4)
    add.over(4)(y, lw.ones(4, "f4"), 0)
    assert y.tolist() == [2] * 4


@pytest.mark.parametrize("named", [False, True])
def test_cupy_on_a_stream_that_it_then_destroys(cupy, named):
    ours = lw.ones(4, "f4")
    with cupy.cuda.Stream(non_blocking=True) as side:
        y = cupy.zeros(8, "f4")[::-2]
        add.over(4, lw.Stream() if named else None)(y, ours, SLOW)
        assert (y + 1).tolist() == [2] * 4
        add.over(4, side)(ours, y, SLOW)
        assert cupy.from_dlpack(ours).tolist() == [2] * 4
        add.over(4)(ours, ours, SLOW)
        assert cupy.asarray(ours[1:]).tolist() == [4] * 3
        add.over(4)(ours, y, SLOW)
    gone = weakref.ref(side)
    del side
    lw.synchronize()
    assert gone() is None
    assert_array_equal(ours.numpy(), 5)


def test_a_context_that_the_caller_made_is_borrowed_and_left_as_it_was(cupy):
    if not lw.devices("cuda"):
        pytest.skip("only CUDA lets a caller make a context")
    driver, made, current = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuCtxCreate_v2(ctypes.byref(made), 0, 0) == 0
    with lw.Context.from_native(made.value, ["cuda:0"]):
        values = np.ones(4, "f4")
        add.over(4)(values, lw.ones(4, "f4"), 0)
    assert lw.ones(1, "f4")[0] == 1 and values[0] == 2
    driver.cuCtxGetCurrent(ctypes.byref(current))
    assert current.value == made.value and driver.cuCtxDestroy_v2(made) == 0


def test_an_object_with_only_cuda_s_interface(cupy):
    class Other:
        def __init__(self, array):
            self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__

    y = cupy.zeros(4, "f4")
    add.over(4)(Other(y), Other(cupy.ones(4, "f4")), SLOW)
    assert y.tolist() == lw.asarray(Other(y)).numpy().tolist() == [1] * 4


@pytest.mark.parametrize("protocol", ["DLPack", "interface"])
def test_an_owner_that_names_no_stream_reads_after_our_launch(cupy, protocol):
    y, one = cupy.zeros(4, "f4"), lw.ones(4, "f4")
    if protocol == "DLPack":
        other = SimpleNamespace(__dlpack__=y.__dlpack__, __dlpack_device__=y.__dlpack_device__)
    else:  # as Numba's arrays on its default stream
        interface = y.__cuda_array_interface__ | {"stream": None}
        other = SimpleNamespace(__cuda_array_interface__=interface)
    for expected in (1, 2):
        add.over(4)(other, one, SLOW)
        assert y.tolist() == [expected] * 4


def test_jax_s_arrays_are_read_only_and_it_reads_ours(jax):
    big = jax.numpy.ones((4096, 4096))
    theirs, ours = (big @ big)[0, :4], lw.zeros(4, "f4")
    add.over(4, lw.Stream())(ours, theirs, SLOW)
    assert (jax.numpy.from_dlpack(ours) + 1).tolist() == [4097] * 4
    with pytest.raises(lw.LaunchError, match="read-only"):
        add.over(4)(theirs, ours, 0)


def test_tensors_of_any_layout_and_kind_pass_launch_after_launch(torch):
    y = torch.nn.Parameter(torch.zeros(8, device="cuda"))
    for dtype in (torch.float32, torch.bfloat16, torch.int16, torch.bool):
        for source in (torch.ones(9, device="cuda")[1::2], torch.ones(1, device="cuda").expand(4)):
            for _ in range(2):
                add.over(4)(y[::2], source.to(dtype), 0)
    add.over(1)(y, lw.ones(1, "f4"), 0)
    assert y.tolist() == [17, 0] + [16, 0] * 3


@pytest.mark.parametrize(
    "read",
    [
        lambda x: lw.sum(x),
        lambda x: lw.max(x),
        lambda x: lw.cumsum(x),
        lambda x: lw.full(1, x, "f4"),
        lambda x: lw.asarray(x, "i4"),
        lambda x: lw.Buffer(x),
        lambda x: operator.iadd(lw.zeros(1, "f4"), x),
    ],
)
def test_pytorch_s_later_write_waits_for_our_read(torch, read):
    busy = lw.zeros(4, "f4")
    for _ in range(2):  # the first round compiles and loads, which waits
        x = torch.full((1,), 3.0, device="cuda")
        add.over(4)(busy, busy, SLOW)
        result = read(x)
        x.zero_()
        assert result.numpy().item() == 3


def test_a_graph_s_copy_follows_pytorch_s_work(torch):
    x, ours = torch.zeros(4, device="cuda"), lw.zeros(4, "f4")
    with lw.capture() as graph:
        ours[...] = x
    for expected in (1, 2):
        torch.cuda._sleep(CYCLES)
        x += 1
        graph.launch()
        assert ours.numpy().tolist() == [expected] * 4


def test_an_import_that_no_work_uses_is_let_go_at_once(torch):
    before = torch.cuda.memory_allocated()
    lw.from_dlpack(torch.ones(1 << 20, device="cuda"))
    assert torch.cuda.memory_allocated() == before
