"""Kernels that LLVM's usual pipeline turns into SPIR-V that is wrong, or that ends a compiler."""

import math
import re
from typing import NamedTuple

import numpy as np
import pytest
from ml_dtypes import bfloat16

import lanewise as lw
from conformance.oracle import check_kernel

pytestmark = pytest.mark.usefixtures("device")

LARGEST_TABLE = np.random.default_rng(0).integers(0, 256, 2**16, np.uint8)


class Particle(NamedTuple):
    tag: np.int8
    mass: np.float32
    places: np.ndarray


def closed_form_sum(x, out):
    i = lw.index()
    total = 0
    for k in range(x[i]):
        total += k
    out[i] = total


def membership(x, out):
    i = lw.index()
    v = x[i]
    if v in (1, 4, 9, 11):
        out[i] = 5
    elif v == 2 or v == 3 or v == 17:
        out[i] = v // 2


def odd_widths(x, out):
    i = lw.index()
    flags = (x[i] & 1 != 0), (x[i] & 2 != 0), (x[i] & 4 != 0)
    out[i] = (3, 1, 4, 1, 5, 9, 2, 6)[flags[0] + 2 * flags[1] + 4 * flags[2]] + (
        x[i] & 0xFFFFFF
    ) % 7


def chosen_aggregates(x, out):
    i = lw.index()
    pair = (x[i], np.complex64(1j)) if x[i] % 3 else (-x[i], np.complex64(2))
    row = (x if x[i] % 2 else x[::-1])[1:]
    out[i] = pair[0] + int(pair[1].real) + row[0]


def reversed_by_hand(x, out):
    i = lw.index()
    v = np.uint8(x[i])
    v = (v & 0xF0) >> 4 | (v & 0x0F) << 4
    v = (v & 0xCC) >> 2 | (v & 0x33) << 2
    out[i] = ((v & 0xAA) >> 1 | (v & 0x55) << 1) + np.int64(lw.reverse_bits(np.uint16(x[i])))


def overflow_test(x, out):
    i = lw.index()
    total = int(np.int8(x[i] * 3)) + int(np.int8(x[i] * 2))
    out[i] = int(np.int8(total)) if -128 <= total < 128 else 999


def scaling(x, out):
    i = lw.index()
    out[i] = math.ldexp(np.float32(1.5), int(x[i])) + np.exp2(np.float32(x[i] % 2))


def brain_floats(x, out):
    i = lw.index()
    out[i] = int(bfloat16(np.float32(x[i] * 37)) * bfloat16(3))


def largest_table(x, out):
    i = lw.index()
    out[i] = LARGEST_TABLE[-1 - x[i] * 1000]


def assert_plain(compiled):
    """The module holds nothing of what the back end or Intel's compiler is known to get wrong."""
    assembly = compiled.assembly
    assert set(re.findall(r"OpTypeInt (\d+)", assembly)) <= {"8", "16", "32", "64"}
    assert not re.search("OpSwitch|OpBitReverse|OpIAddCarry|OpTypeStruct|OpExtension", assembly)
    assert not re.search(r"bfloat|with\.overflow|llvm\.ldexp", compiled.llvm)


@pytest.mark.parametrize(
    "function",
    [
        *(closed_form_sum, membership, odd_widths, chosen_aggregates, reversed_by_hand),
        *(overflow_test, scaling, brain_floats, largest_table),
    ],
)
def test_what_an_optimiser_rewrites(function):
    x, out = np.arange(40), np.zeros(40, np.int64)
    if function is scaling:
        x %= 20
    check_kernel(function, x.size, x, out)
    assert_plain(lw.kernel(function).over(x.size).compile(x, out, target="spirv"))


def test_a_word_that_is_narrowed_and_then_widened():
    def widen(brain, small, out):
        out[:] = brain, np.uint32(small), np.int32(np.int8(small)), np.uint16(np.uint8(small))

    arguments = bfloat16(-2.5), np.uint16(0x1FE), np.zeros(4, np.float32)
    launch = lw.kernel(widen).over(1)
    launch(*arguments)
    assert arguments[2].tolist() == [-2.5, 0x1FE, -2, 0xFE]
    assembly = launch.compile(*arguments, target="spirv").assembly
    types = dict(re.findall(r"(%\d+) = Op\w+ (%\d+)", assembly))
    assert all(types[x] == kind for kind, x in re.findall(r"OpBitwiseAnd (%\d+) (%\d+)", assembly))


def test_a_struct_as_an_argument():
    def weigh(particle):
        particle.places[lw.index()] = particle.mass * particle.tag

    particle = Particle(np.int8(-3), np.float32(1.5), np.zeros(5, np.float32))
    check_kernel(weigh, 5, particle)
    assert_plain(lw.kernel(weigh).over(5).compile(particle, target="spirv"))


@pytest.mark.parametrize("make", [lw.shared, lw.private, None], ids=["shared", "private", "table"])
def test_arrays_that_change_places_keep_their_sizes(make):
    first, second = np.arange(24, dtype=np.int32), -np.arange(40, dtype=np.int32)

    @lw.kernel
    def swap(out):
        if make is None:
            a, b = first, second
        else:
            a, b = make(24, np.int32), make(40, np.int32)
            a[:], b[:] = first, second
        for k in range(len(out)):
            out[k] = a[k]
            a, b = b, a

    out = np.zeros(24, np.int32)
    swap[1, 1](out)
    np.testing.assert_array_equal(out, np.where(first % 2, second[:24], first))
    assembly = swap.compile(out, target="spirv").assembly
    arrays = "|".join(re.findall(r"(%\d+) = OpTypeArray", assembly))
    for pointer in re.findall(r"OpVariable (%\d+) (?!Input)", assembly):
        assert re.search(rf"{pointer} = OpTypePointer \w+ ({arrays})\n", assembly)


def test_a_barrier_at_a_loop_s_head():
    @lw.kernel(checks=False)
    def total(x, out):
        own, partial = lw.local_id(), lw.dynamic_shared(np.float32)
        partial[own] = x[lw.global_id()]
        lw.barrier()
        step = lw.group_size() // 2
        while step:
            if own < step:
                partial[own] += partial[own + step]
            lw.barrier()
            step //= 2
        if own == 0:
            out[lw.group_id()] = partial[0]

    x, out = np.arange(128, dtype=np.float32), np.zeros(2, np.float32)
    total[2, 64, None, 256](x, out)
    np.testing.assert_array_equal(out, x.reshape(2, 64).sum(axis=1))
    # The third is the vote after a poll.
    assert total.compile(x, out, target="spirv").assembly.count("OpControlBarrier") == 3


def test_atomic_loads_and_stores_stay_atomic_and_a_fence_orders_memory():
    @lw.kernel(checks=False)
    def relay(x):
        value = lw.atomic.load(x, 0)
        lw.fence()
        lw.atomic.store(x, 1, value)

    x = np.int32([7, 0])
    relay.over(1)(x)
    assert x.tolist() == [7, 7]
    assembly = relay.over(1).compile(x, target="spirv").assembly
    assert re.search(r"OpAtomicLoad.*OpMemoryBarrier.*OpAtomicStore", assembly, re.DOTALL)
    semantics = re.search(r"OpMemoryBarrier \S+ (\S+)", assembly)[1]
    assert int(re.search(rf"{semantics} = OpConstant \S+ (\d+)", assembly)[1]) & 0x300 == 0x300
