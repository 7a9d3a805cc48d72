"""DLPack with a SYCL library, which has queues that we can only wait for."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise._native import to_capsule
from runtime.delays import mix
from vendors.level_zero.raw import Raw


class Theirs:
    """As dpnp's array. Its queue's work is a fill that happens only when it is waited for."""

    def __init__(self, array, value=None):
        self.array, self.value, self.sycl_queue = array, value, self
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, *, stream=None, max_version=None):
        assert stream is None
        return self.array.__dlpack__(stream=-1, max_version=max_version)

    def wait(self):
        if self.value is not None:
            self.array.fill(self.value)
        self.value = None


def test_an_import_follows_its_producer_s_queue_and_shares_the_memory(gpu):
    x = lw.zeros(4, "i4")
    twin = lw.from_dlpack(Theirs(x, 5))
    assert (x.__dlpack_device__(), twin.ptr, twin.device) == ((14, 0), x.ptr, gpu)
    assert_array_equal(twin.numpy(), 5)


def test_a_launch_on_their_array_follows_their_queue_and_returns_when_it_is_done(gpu):
    x, one = lw.zeros(4, "i4"), lw.ones(4, "i4")
    for _ in range(3):  # C++ knows the later launches
        mix.over(4)(Theirs(x, 2), one, 3_000_000)
        assert lw.current_stream().done and x[0] == 7


def test_their_pointer_is_set_again_when_its_address_is_another_allocation_s(gpu):
    def launch_on_new_memory(context, one):
        with Raw(context) as owner:
            theirs, address = Theirs(one), owner.memory()
            theirs.__dlpack__ = lambda **_: to_capsule(
                owner, address, (14, 0), (0, 32), [4], [1], 0
            )
            mix.over(4)(theirs, one, 1)
        return address

    with Raw() as raw:
        with lw.Context.from_native(raw.context, [gpu]):
            one = lw.ones(4, "i4")
            addresses = [launch_on_new_memory(raw.context, one) for _ in range(4)]
        one = None
        gc.collect()
        lw.synchronize()
    assert addresses[-2] == addresses[-1]


@pytest.mark.parametrize("stream", [None, 1, "a SYCL queue"])
def test_an_export_waits_for_our_work(gpu, stream):
    x = lw.ones(4, "i4")
    mix.over(4)(x, x, 3_000_000)
    x.__dlpack__(stream=stream)
    assert lw.current_stream().done


def test_it_is_no_cuda_array(gpu):
    assert not hasattr(lw.ones(1), "__cuda_array_interface__")


def test_memory_that_our_context_does_not_know_is_refused(gpu):
    with Raw() as raw:
        with lw.Context.from_native(raw.context, [gpu]):
            theirs = Theirs(lw.ones(4))
        with pytest.raises(BufferError, match="from_native"):
            lw.from_dlpack(theirs)
        del theirs
        gc.collect()
        lw.synchronize()
    ordinary = Theirs(np.ones(4))
    ordinary.__dlpack_device__, ordinary.__dlpack__ = lambda: (14, 0), np.ones(4).__dlpack__
    with pytest.raises(BufferError, match="from_native"):
        lw.from_dlpack(ordinary)
