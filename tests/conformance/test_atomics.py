"""Every atomic, on global and on shared memory."""

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import assert_same, check_kernel, quietly
from conformance.values import COMPLEXES, FLOATS, INTEGERS, letter, name, pairs
from lanewise import atomic

pytestmark = pytest.mark.usefixtures("device")

RNG = np.random.default_rng(8)

ARITHMETIC = atomic.add, atomic.sub, atomic.min, atomic.max
BITWISE = atomic.and_, atomic.or_, atomic.xor


def swap_if_one(array, index, value):
    return atomic.compare_exchange(array, index, 1, value)


def load_then_store(array, index, value):
    old = atomic.load(array, index)
    atomic.store(array, index, value)
    return old


def operations_for(kind):
    if letter(kind) == "c":
        return atomic.add, atomic.sub
    others = atomic.exchange, swap_if_one, load_then_store
    return *ARITHMETIC, *others, *(BITWISE if letter(kind) in "iu" else ())


def apply_each(operations, cells, values, olds, i):
    for slot, operation in enumerate(operations):
        olds[slot, i] = operation(cells, (slot, i), values[i])


@lw.kernel
def alone(operations, cells, values, olds):
    """Each work-item has its own cells: `cells[0]` in place, and `cells[1]` in shared memory."""
    i, me = lw.global_id(), lw.local_id()
    tile = lw.shared((len(operations), 64), cells.dtype)
    if i < len(values):
        apply_each(operations, cells[0], values, olds[0], i)
        first = i - me
        tile[:, me] = cells[1, :, i]
        apply_each(operations, tile, values[first:], olds[1, :, first:], me)
        cells[1, :, i] = tile[:, me]


@pytest.mark.parametrize("kind", [*INTEGERS, *FLOATS, *COMPLEXES], ids=name)
def test_each_returns_the_old_value_and_stores_the_new(kind):
    operations = operations_for(kind)
    starts, values = (np.array(column, kind) for column in pairs(kind, kind).values())
    if kind is np.float32:  # a GPU's atomic add may flush these
        for column in (starts, values):
            column[column == np.finfo(kind).smallest_subnormal] = np.finfo(kind).smallest_normal
    cells = np.tile(starts, (2, len(operations), 1))
    olds, expected, expected_olds = np.zeros_like(cells), cells[0].copy(), cells[0].copy()
    with quietly():
        for i in range(len(values)):
            apply_each(operations, expected, values, expected_olds, i)

    alone[len(values) // 64 + 1, 64](operations, cells, values, olds)
    for memory in range(2):
        assert_same(olds[memory], expected_olds)
        assert_same(cells[memory], expected)


@lw.kernel
def contend(operations, slots, values, cells, shared_cells):
    i, me = lw.global_id(), lw.local_id()
    tile = lw.shared((len(operations), 3), cells.dtype)
    if me == 0:
        tile[...] = shared_cells[lw.group_id()]
    lw.barrier()
    if slots[i] >= 0:
        for row, operation in enumerate(operations):
            operation(cells[row], slots[i], values[i])
            operation(tile[row], slots[i], values[i])
    lw.barrier()
    if me == 0:
        shared_cells[lw.group_id()] = tile


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "u8", "f2", "f4", "f8", "c8"])
def test_no_update_is_lost(dtype):
    ufuncs = {atomic.add: np.add, atomic.sub: np.subtract}
    if dtype != "c8":
        ufuncs |= {atomic.min: np.minimum, atomic.max: np.maximum}
    if dtype[0] in "iu":
        ufuncs |= dict(zip(BITWISE, (np.bitwise_and, np.bitwise_or, np.bitwise_xor), strict=True))
    groups = 8 if dtype == "f2" else 300  # the sums must be exact in any order
    slots, values = RNG.integers(-1, 3, (groups, 100)), RNG.integers(1, 8, (groups, 100))
    values = (values * (1 + 2j) if dtype == "c8" else values).astype(dtype)
    cells = np.full((len(ufuncs), 3), 5, dtype)
    shared_cells = np.tile(cells, (groups, 1, 1))
    expected, expected_shared = cells.copy(), shared_cells.copy()

    contend[groups, 100](tuple(ufuncs), slots.ravel(), values.ravel(), cells, shared_cells)
    on = slots >= 0
    for row, ufunc in enumerate(ufuncs.values()):
        ufunc.at(expected[row], slots[on], values[on])
        ufunc.at(expected_shared[:, row], (np.nonzero(on)[0], slots[on]), values[on])
    assert_same(cells, expected)
    assert_same(shared_cells, expected_shared)


def test_a_counter_hands_out_each_ticket_once():
    @lw.kernel
    def compact(x, count, out):
        if x[lw.index()] % 3:
            out[atomic.add(count, 0, 1)] = x[lw.index()]

    x, count, out = RNG.permutation(50_000), np.zeros(1, np.int32), np.zeros(50_000, np.int64)
    compact.over(len(x))(x, count, out)
    np.testing.assert_array_equal(np.sort(out[: count[0]]), np.sort(x[x % 3 > 0]))


def test_exchanges_form_one_chain():
    @lw.kernel
    def link(head, following):
        following[lw.index()] = atomic.exchange(head, 0, lw.index())

    head, following = np.int32([-1]), np.zeros(20_000, np.int32)
    link.over(len(following))(head, following)
    np.testing.assert_array_equal(np.sort([*head, *following]), np.arange(-1, 20_000))


def test_a_loop_of_compare_exchange():
    @lw.kernel
    def multiply(factors, product):
        seen = atomic.load(product, 0)
        while True:
            old = atomic.compare_exchange(product, 0, seen, seen * factors[lw.index()])
            if old == seen:
                break
            seen = old

    factors, product = RNG.integers(0, 999, 1500, np.uint32) * 2 + 1, np.ones(1, np.uint32)
    multiply.over(len(factors))(factors, product)
    assert product[0] == factors.prod(dtype=np.uint32)


def test_atomics_take_negative_indices_strides_and_fields():
    def count(x, records):
        i = lw.index()
        atomic.add(x, (-1 - i % 2, i % 3), 1.5)
        atomic.max(x.T[4], 0, i)
        atomic.add(records["hits"], i % 2, True)
        atomic.sub(records[0]["sums"], -1, i)

    records = np.zeros(2, np.dtype([("tag", "u1"), ("hits", "i4"), ("sums", "f8", 2)], align=True))
    check_kernel(count, 100, np.zeros((8, 10), np.float32)[::2, ::-2], records)


def test_a_fence_publishes_a_group_s_result_to_the_last_group():
    @lw.kernel
    def add_up(x, partial, done, out):
        if lw.local_id() == 0:
            atomic.store(partial, lw.group_id(), sum(x[lw.group_id()]))
            lw.fence()
            if atomic.add(done, 0, 1) == lw.num_groups() - 1:
                lw.fence()
                out[0] = sum(atomic.load(partial, k) for k in range(len(partial)))

    x, out = RNG.integers(0, 99, (500, 20)), np.zeros(1, np.int64)
    add_up[500, 32](x, np.zeros(500, np.int64), np.zeros(1, np.int32), out)
    assert out[0] == x.sum()
