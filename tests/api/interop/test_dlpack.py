"""DLPack both ways, with NumPy as the other library."""

import random
import sys
import time
import weakref
from types import ModuleType

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import _native


@lw.kernel
def add(destination, source):
    i = lw.index()
    destination[i] += source[i]


class Other:
    """Another library's array, of which only DLPack is known."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Older(Other):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)


@pytest.fixture
def cpu():
    with lw.device("cpu") as device:
        yield device
        device.synchronize()


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f2", "f4", "c16"])
def test_memory_is_shared_both_ways(cpu, dtype):
    values = np.arange(24).reshape(4, 6).astype(dtype)[::-1, 1::2]
    for producer in (values, Older(values)):
        ours = lw.from_dlpack(producer)
        back = np.from_dlpack(ours)
        assert_array_equal(back, values, strict=True)
        assert (back.ctypes.data, back.strides) == (values.ctypes.data, values.strides)


def test_a_consumer_sees_what_a_launch_has_just_written(any_device):
    x, stream = lw.ones(4), lw.Stream()
    stream.call(lambda: time.sleep(0.05))
    add.over(4, stream)(x, x)
    assert_array_equal(np.from_dlpack(x, device="cpu"), 2)


@pytest.mark.parametrize("dtype", ["bfloat16", "f4"])
def test_our_own_array_comes_back_and_stays_in_order(device, hold, dtype):
    x, stream = lw.ones(4, dtype), lw.Stream()
    twin = lw.from_dlpack(Other(x[1:]))
    go_on = hold(stream)
    add.over(4, stream)(x, x)
    result = twin.copy()
    del x
    go_on()
    assert (twin.dtype.name, result.numpy().tolist()) == (np.dtype(dtype).name, [2] * 3)


def test_an_imported_array_lives_until_the_work_on_it_is_done(cpu, hold):
    values, out, stream = np.ones(4), lw.zeros(4), lw.Stream()
    alive, go_on = weakref.ref(values), hold(stream)
    add.over(4, stream)(out, lw.from_dlpack(values))
    del values
    assert alive() is not None
    go_on()
    stream.synchronize()
    assert alive() is None and out[0] == 1


def test_two_imports_of_one_array_are_ordered(cpu, hold):
    values, stream = np.ones(4), lw.Stream()
    first, second, go_on = lw.from_dlpack(values), lw.from_dlpack(values), hold(stream)
    add.over(4, stream)(first, first)
    result = second.copy()
    go_on()
    assert_array_equal(result.numpy(), 2)


def test_exported_memory_lives_as_long_as_its_consumer(cpu):
    theirs = np.from_dlpack(lw.ones(4))
    lw.zeros(4).numpy()
    address = theirs.ctypes.data
    assert_array_equal(theirs, 1)
    del theirs
    with pytest.raises(LookupError):
        lw.allocation_info(address)


def test_another_library_s_host_array_is_passed_as_numpy_s_is(any_device):
    values = np.ones(4)
    add.over(4)(Other(values), lw.asarray(Other(np.arange(4.0))))
    assert_array_equal(values, [1, 2, 3, 4])


def test_a_copy_of_another_library_s_host_array_waits_for_no_queued_work(any_device, hold):
    with lw.Stream() as stream:
        go_on = hold(stream)
        total = lw.sum(Other(np.ones(4, "f4")))
        assert not stream.done
    go_on()
    assert total.item() == 4


def test_a_read_only_array_stays_so(cpu):
    values = np.ones(4)
    values.flags.writeable = False
    ours, out = lw.from_dlpack(values), lw.zeros(4)
    add.over(4)(out, ours)
    for act in (lambda: add.over(4)(ours, out), lambda: ours[1:].fill(0), ours.__dlpack__):
        with pytest.raises(lw.Error, match="read-only"):
            act()
    assert not np.from_dlpack(ours).flags.writeable and not ours.host_view().flags.writeable
    assert_array_equal(values, 1)


def test_bad_input_is_refused(cpu):
    broken, elsewhere = Other(np.ones(1)), Other(np.ones(1))
    broken.__dlpack__ = lambda **_: "capsule"
    elsewhere.__dlpack_device__ = lambda: (8, 0)
    for act, words in [
        (lambda: lw.from_dlpack([1]), "list"),
        (lambda: lw.from_dlpack(broken), "'capsule'"),
        (lambda: lw.from_dlpack(elsewhere), "none of the devices"),
        (lambda: lw.zeros(2, "i4,f4").__dlpack__(), "records"),
        (lambda: lw.zeros(2, "i1,f4")["f1"].__dlpack__(), "strides"),
        (lambda: lw.zeros(2).__dlpack__(dl_device=(2, 7)), r"\(2, 7\)"),
    ]:
        with pytest.raises(lw.Error, match=words):
            act()
    assert not hasattr(lw.zeros(1), "__cuda_array_interface__")


def _launch(values):
    out = lw.zeros(4)
    add.over(4)(out, values)
    return out.numpy()


def _copy(values):
    lw.copy(out := np.zeros(4), values)
    return out


@pytest.mark.parametrize(
    "read",
    [
        _launch,
        _copy,
        lambda values: _launch(Other(values)),
        lambda values: lw.asarray(values, np.float32).numpy(),
        lambda values: lw.full(4, values).numpy(),
        lambda values: lw.Buffer(values).numpy(),
    ],
)
@pytest.mark.parametrize("lent", [False, True])
def test_our_memory_is_in_order_when_it_comes_back_as_numpy_s(any_device, read, lent):
    x = lw.from_dlpack(values := np.ones(4)) if lent else lw.ones(4, memory="host")
    values, stream = values if lent else x.host_view(), lw.Stream(x.device)
    for expected in (2, 4):  # the second time, C++ knows the launch
        stream.call(lambda: time.sleep(0.03))
        add.over(4, stream)(x, x)
        assert_array_equal(read(values), expected)


@pytest.mark.parametrize("write", [lambda v: add.over(4)(v, v), lambda v: lw.copy(v, lw.zeros(4))])
def test_a_write_to_it_follows_the_readers(any_device, write):
    x, seen, stream = lw.ones(4, memory="host"), lw.zeros(4), lw.Stream()
    write(np.ones(4))
    values = x.host_view()
    stream.call(lambda: time.sleep(0.05))
    add.over(4, stream)(seen, x)
    write(values)
    assert_array_equal(seen.numpy(), 1)


def test_memory_is_in_order_across_cpu_devices_and_contexts(python):
    program = """
        import time

        def later(array, value):
            with lw.Stream(array.device) as stream:
                stream.call(lambda: time.sleep(0.05))
                array.fill(value)

        x, values = lw.zeros(4, device="cpu:1"), np.zeros(4)
        shared = np.from_dlpack(x)
        twin, first = lw.from_dlpack(shared), lw.from_dlpack(values)
        with lw.device("cpu:1"):
            second = lw.from_dlpack(values)
        later(x, 1)
        later(first, 2)
        print(twin.device, twin.copy()[0], second.copy()[0])
        later(x, 3)
        with lw.Context(["cpu:0"]):
            print(lw.from_dlpack(shared).copy()[0])
    """
    run = python(program, LANEWISE_CPU_DEVICES="2", LANEWISE_DEVICE="cpu")
    assert (run.stdout, run.stderr) == ("cpu:1 1.0 2.0\n3.0\n", "")


@pytest.mark.parametrize("look", ["done", "next import"])
def test_a_dropped_import_is_let_go_with_no_wait(cpu, look):
    values, stream = np.ones(4), lw.Stream()
    alive = weakref.ref(values)
    add.over(4, stream)(lw.zeros(4), lw.from_dlpack(values))
    del values
    for _ in range(2000):
        if (stream.done if look == "done" else lw.from_dlpack(np.ones(1)).size) and alive() is None:
            break
        time.sleep(0.005)
    assert alive() is None


def test_a_launch_works_while_another_thread_imports_pytorch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", ModuleType("torch"))
    total = np.ones(3)
    add.over(3, device="cpu")(total, source=np.arange(3.0))
    assert_array_equal(total, [1, 2, 3])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("version", [None, (1, 0)])
def test_our_capsules_say_what_numpy_s_say_and_each_reads_the_other_s(cpu, seed, version):
    chance = random.Random(seed)
    for _ in range(100):
        shape = [chance.randrange(1, 5) for _ in range(chance.randrange(5))]
        ours = lw.empty(shape, chance.choice("?bhilBHILefdFD"))
        steps = [slice(None, None, chance.choice([1, 2, -1])) for _ in shape]
        ours = ours[(*steps, ...)].transpose(chance.sample(range(len(shape)), len(shape)))
        numpy = ours.host_view()
        said = [_native.from_capsule(x.__dlpack__(max_version=version))[1:] for x in (ours, numpy)]
        for address, element, sizes, strides, flags in said:
            assert (address, element, flags) == (ours.ptr, said[1][1], 0)
            assert tuple(sizes) == ours.shape
            assert not strides or tuple(np.multiply(strides, ours.itemsize)) == ours.strides
        shared = np.from_dlpack(ours)
        assert shared.__array_interface__ == numpy.__array_interface__
        assert lw.from_dlpack(numpy).host_view().tobytes() == numpy.tobytes()
