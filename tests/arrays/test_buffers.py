"""A buffer moves to the device that uses it, and only when it has to."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw


@lw.kernel
def add(destination, source):
    i = lw.index()
    destination[i] += source[i]


def test_readers_share_copies_and_a_writer_invalidates_the_others(device, other_device):
    values = np.arange(4.0)
    read, written = lw.Buffer(values), lw.Buffer(np.zeros(4))
    values[:] = 0
    assert read.locations == set()
    for count, each in enumerate([device, other_device, device], 1):
        add.over(4, device=each)(written, read)
        assert written.locations == {each}
        assert_array_equal(written.numpy(), count * np.arange(4))
    assert read.locations == {device, other_device}
    add.over(4)(read, lw.ones(4, device=other_device))
    assert read.locations == {other_device}
    assert_array_equal(pickle.loads(pickle.dumps(read)), [1, 2, 3, 4])


def test_a_valid_copy_is_not_moved_again(device, other_device, hold):
    buffer, out = lw.Buffer(lw.ones(4)), lw.zeros(4, device=other_device)
    add.over(4)(out, buffer)
    lw.synchronize()
    hold(lw.current_stream(device))  # which any further move would need
    add.over(4)(out, buffer)
    assert_array_equal(out.numpy(), [2] * 4)


def test_a_buffer_whose_elements_are_not_used_stays_where_it_is(device, other_device):
    @lw.kernel
    def measure(out, pair):
        out[0] = pair[0].shape[1] + pair[1]

    buffer, out = lw.Buffer(lw.ones((2, 3))), np.zeros(1)
    measure.over(1, device=other_device)(out, (buffer, 10))
    assert out[0] == 13 and buffer.locations == {device}


@pytest.mark.parametrize("shape", [(), (0,), (3, 1), (1, 1), (2, 3, 4)])
def test_an_empty_buffer_takes_any_shape(any_device, shape):
    @lw.kernel
    def count(x):
        x[lw.index()] = 7

    buffer = lw.Buffer.empty(shape, np.int16)
    count.over(shape)(buffer)
    assert_array_equal(buffer.numpy(), np.full(shape, 7, np.int16), strict=True)


def test_a_failure_is_raised_by_reading_the_buffer(any_device):
    buffer = lw.Buffer(np.zeros(4))
    add.over(5)(buffer, buffer)
    with pytest.raises(IndexError):
        buffer.numpy()


def test_the_cpu_s_devices_each_have_their_own_copy(python):
    run = python(
        """
        @lw.kernel
        def double(x):
            x[lw.index()] *= 2

        with lw.Context(lw.devices("cpu")) as context:
            buffer = lw.Buffer([1, 2])
            for device in context.devices:
                double.over(2, device=device)(buffer)
        print(buffer.numpy(), *buffer.locations)
        """,
        LANEWISE_CPU_DEVICES="3",
    )
    assert (run.stdout, run.stderr) == ("[ 8 16] cpu:2\n", "")


def test_bad_input_is_refused():
    for values, words in [(["a"], "U1"), (None, "None"), (np.ma.array([1]), "mask")]:
        with pytest.raises(lw.Error, match=words):
            lw.Buffer(values)
    with pytest.raises(lw.Error, match="-1"):
        lw.Buffer.empty(-1)


def test_a_failure_on_an_earlier_device_is_raised_by_a_read(device, other_device):
    buffer = lw.Buffer(np.zeros(4))
    add.over(4, device=device)(buffer, lw.ones(3))
    with pytest.raises(IndexError):
        add.over(4, device=other_device)(buffer, lw.ones(4, device=other_device))
        buffer.numpy()


def test_a_buffer_has_a_length():
    assert len(lw.Buffer.empty((3, 2))) == 3
    with pytest.raises(TypeError, match="no length"):
        len(lw.Buffer.empty(()))
