"""What reaches the GPU's queue when one of our kernels is launched."""

import ctypes
import itertools
import math
import struct
import sys

import numpy as np
import pytest

import lanewise as lw
from lanewise.compiler.code import HIDDEN, Area


@lw.kernel(checks=False, atomic_updates=False)  # so that every grid gets the same code
def saxpy(a, x, y):
    i = lw.global_id()
    y[i] += a * x[i]


@lw.kernel(checks=False)
def mark(x):
    x[0] = lw.index()[0] + lw.index()[1] + lw.index()[2]


@lw.kernel
def through_shared(x):
    fixed, sized = lw.shared(100, np.float32), lw.dynamic_shared(np.float32)
    i = lw.local_id()
    fixed[i] = sized[i] = x[i]
    lw.barrier()
    x[i] = fixed[99 - i] + sized[63 - i]


def parameters(compiled):
    return [(each.source.name, each.leaf, each.axis) for each in compiled._compiled.parameters]


def named(compiled, launch):
    return dict(zip(parameters(compiled), launch.words, strict=False))


def python_calls(act):
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        act()
    finally:
        sys.setprofile(None)
    return calls[1:]


def test_a_first_launch_and_a_cached_one_bring_the_code_the_grid_and_the_arguments(queued):
    x, y, z = (lw.zeros(600, "f4") for _ in range(3))
    saxpy[(5, 3, 2), (10, 4, 3)](np.float32(2.5), x, y)
    minus_one = np.float32(-1)
    assert python_calls(lambda: saxpy[7, 64](minus_one, z, x)) == []
    first, second = queued()

    compiled = saxpy.compile(minus_one, x, y)
    assert len(first.code) > 50 and first.code == second.code and first.code in compiled.binary
    assert (first.groups, first.group) == ((5, 3, 2), (10, 4, 3))
    assert (second.global_size, second.group) == ((448, 1, 1), (64, 1, 1))
    for launch, a, reads, writes in [(first, 2.5, x, y), (second, -1, z, x)]:
        bits = int(np.float32(a).view("u4"))
        expected = {
            ("VALUE", 0, 0): bits,
            ("POINTER", 1, 0): reads.ptr,
            ("POINTER", 2, 0): writes.ptr,
        }
        words = named(compiled, launch)
        hidden = [words.pop((source.name, 0, 0)) for source in HIDDEN]
        assert words == expected and all(hidden)
        assert struct.unpack_from("<3I3H", launch.arguments, 48) == (*launch.groups, *launch.group)
        assert (launch.shared_bytes, launch.private_bytes) == (0, 0)


def test_each_kind_of_argument_arrives_in_its_word(queued):
    @lw.kernel
    def takes(table, flag, small, half, whole, real, pair):
        table[small, whole] = flag + half + real + pair.imag

    table = lw.zeros((6, 8))[::-2, 1::3]
    arguments = table, True, np.uint8(200), np.float16(1.5), -7, 0.1, np.complex64(1 - 2j)
    takes[1, 1](*arguments)
    words = named(takes.compile(*arguments), *queued())

    def low(leaf, dtype, axis=0):
        return np.array([words["VALUE", leaf, axis]], "u8").view(dtype)[0]

    assert words["POINTER", 0, 0] == table.ptr
    assert [words["SHAPE", 0, axis] for axis in (0, 1)] == [3, 3]
    assert [words["STRIDE", 0, axis] for axis in (0, 1)] == [2**64 - 128, 24]
    values = low(1, "?"), low(2, "u1"), low(3, "f2"), low(4, "i8"), low(5, "f8"), low(6, "f4", 1)
    assert values == (True, 200, 1.5, -7, 0.1, -2)


def test_a_kernel_with_no_arguments(queued):
    @lw.kernel
    def idle():
        pass

    idle[2, 3]()
    assert [launch.global_size for launch in queued()] == [(6, 1, 1)]


def test_shared_memory_is_the_static_and_the_dynamic_together(queued):
    x, most = lw.zeros(64, "f4"), lw.device().limits.shared_bytes
    for dynamic in (256, 1000, most - 400):
        through_shared[1, 64, None, dynamic](x)
    assert [launch.shared_bytes for launch in queued()] == [656, 1400, most]
    with pytest.raises(lw.LaunchError, match=f"beside 400 of static, .* {most} in all"):
        through_shared[1, 64, None, most - 399](x)


@pytest.mark.parametrize(
    "shape", [(3, 5, 1000), (1, 1, 2**33 + 5), (1, 2**25, 3), (2**23, 2, 1), (1, 2**19, 2**32)]
)
def test_an_index_space_is_covered_once_by_grids_that_hip_can_count(queued, shape):
    x = lw.zeros(1, "i8")
    mark.over(shape)(x)
    compiled, boxes = mark.over(shape).compile(x), []
    for launch in queued():
        words = named(compiled, launch)
        boxes.append([range(words["START", 0, axis], words["STOP", 0, axis]) for axis in range(3)])
        for span, size, group in zip(boxes[-1], launch.global_size, launch.group, strict=True):
            assert len(span) <= size < len(span) + group and size % group == 0

    cuts = [sorted({box[axis] for box in boxes}, key=lambda span: span.start) for axis in range(3)]
    for spans, size in zip(cuts, shape[::-1], strict=True):
        assert [0, *(span.stop for span in spans)] == [*(span.start for span in spans), size]
    assert len(boxes) == math.prod(map(len, cuts))
    assert set(map(tuple, boxes)) == set(itertools.product(*cuts))


def test_each_launch_gets_the_variant_and_the_width_that_it_allows(queued):
    @lw.kernel
    def add(x, y):
        y[lw.index()] += x[lw.index()]

    size = 2**20
    x, y = lw.zeros(size + 4, "f4"), lw.zeros(size + 4, "f4")
    calls = [(256, x, y), (size, x, y), (size, x[1:], y), (size, x[4:], y), (size, y, y)]

    def launch_all():
        for count, source, target in calls:
            add.over(count)(source, target)

    launch_all()
    assert python_calls(launch_all) == []
    launches = queued()[len(calls) :]
    threads = [launch.global_size[0] for launch in launches]
    assert threads == [256, size // 4, size, size // 4, size // 4]
    small, wide, misaligned = (launch.code for launch in launches[:3])
    assert small != wide == misaligned
    assert "global_load_b128" in add.over(size).compile(x, y, target="gfx1100").assembly


def test_the_largest_grids_arrive_whole_and_larger_ones_are_refused(queued):
    x, limits = lw.zeros(1, "f4"), lw.device().limits
    arguments, rows = (np.float32(1), x, x), limits.max_groups[1]
    largest = [((2**32 - 1) // 3, 3), (2**22 - 1, 1024), ((1, rows), (1, 1024)), (2**31 - 1, 1)]
    for sizes in largest:
        saxpy[sizes](*arguments)
    with pytest.raises(lw.LaunchError, match=r"4194304 x 1024 = .* 4294967295\. Use a second axis"):
        saxpy[2**22, 1024](*arguments)
    with pytest.raises(lw.LaunchError, match=f"along axis 1, .* limit is {rows}"):
        saxpy[(1, rows + 1), 1](*arguments)
    expected = [2**32 - 1, 2**32 - 1024, rows * 1024, 2**31 - 1]
    assert [math.prod(launch.global_size) for launch in queued()] == expected


def test_a_graph_repeats_its_launches_copies_and_fills_in_order(queued):
    x, y = lw.asarray(np.arange(6, dtype="f4")), lw.zeros(6, "f4")
    pinned, counts = lw.zeros(6, "f4", memory="host"), lw.zeros(1, "i8")
    shape = 1, 1, 2**32 + 1

    def work():
        saxpy[2, 3](np.float32(4), x, y)
        lw.copy(y, x)
        y[4:] = 9
        lw.copy(pinned, y)
        mark.over(shape)(counts)

    def launches():
        """With those arguments that are the same on any stream."""
        found = queued()
        codes = [saxpy.compile(np.float32(4), x, y), *[mark.over(shape).compile(counts)] * 2]
        hidden = {(source.name, 0, 0) for source in HIDDEN}
        return [
            each._replace(queue=0, arguments={k: v for k, v in words.items() if k not in hidden})
            for each, words in zip(found, map(named, codes, found), strict=True)
        ]

    work()
    direct = launches()
    with lw.capture() as graph:
        work()
    assert queued() == [] and len(direct) == 3
    for stream in (None, None, lw.Stream()):
        x[0] = x[0] + 1
        graph.launch(stream)
        assert pinned.numpy().tolist() == [x[0], 1, 2, 3, 9, 9]
        assert launches() == direct


def test_a_graph_that_is_gone_gives_its_memory_back(queued):
    x = lw.zeros(6, "f4")

    def allocated():
        for _ in range(20):
            with lw.capture() as graph:
                saxpy[2, 3](np.float32(4), x, x)
            graph.launch()
            del graph
            lw.synchronize()
        return ctypes.CDLL(None).hip_rig_allocated_mebibytes()

    assert allocated() + 2 >= allocated()


def test_a_launch_s_state_points_to_a_report_that_is_coherent_and_mapped(queued, hip):
    @lw.kernel
    def may_fail(x):
        assert x[lw.global_id()] == 0

    x, state = lw.zeros(64, "f4"), (ctypes.c_uint64 * 2)()
    may_fail[1, 64](x)
    with lw.capture() as graph:
        may_fail[1, 64](x)
    graph.launch()
    for launch in queued():
        address = named(may_fail.compile(x), launch)["STATE", 0, 0]
        assert hip("hipMemcpy", state, address, 16, 4) == 0
        assert state[0] == 0 and is_coherent(state[1])
        flags = ctypes.c_uint()
        assert hip("hipHostGetFlags", ctypes.byref(flags), state[1]) == 0
        assert flags.value & 0x4000_0002 == 0x4000_0002
    assert is_coherent(address)  # a graph's states are the host's
    assert is_coherent(lw.empty(1, memory="host").ptr) and not is_coherent(x.ptr)


def test_a_kernel_that_calls_the_host_gets_mailboxes_that_are_coherent(queued):
    @lw.kernel
    def greet():
        print("hello")

    greet[1, 1]()
    buffer = named(greet.compile(), queued()[0])["AREA", 0, Area.HOSTCALL]
    assert is_coherent(buffer)


def is_coherent(address):
    return ctypes.CDLL(None).hip_rig_is_coherent(ctypes.c_uint64(address)) & 1


@pytest.mark.parametrize("most", [0, 1, 20, 100, 256])
def test_launch_config_keeps_to_its_limit(most):
    x = lw.zeros(1, "f4")
    groups, size = saxpy.compile(np.float32(1), x, x).launch_config(max_group_size=most)
    assert groups >= lw.device().limits.compute_units
    assert size == {0: 1024, 100: 96}.get(most, most)
