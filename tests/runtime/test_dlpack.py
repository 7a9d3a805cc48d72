"""DLPack both ways, with NumPy as the other library."""

import time
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw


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


def test_a_lent_array_lives_until_the_work_on_it_is_done(cpu, hold):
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
