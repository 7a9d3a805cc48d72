"""Operations across the lanes of a subgroup, whatever its size on the device."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import lanewise as lw
from conformance.oracle import assert_same
from lanewise import subgroup

pytestmark = pytest.mark.usefixtures("device")

RNG = np.random.default_rng(7)
GROUPS = 3
GROUP_SIZES = [(1, 1, 1), (5, 1, 1), (64, 1, 1), (75, 1, 1), (32, 3, 1), (6, 7, 1), (3, 5, 4)]


@pytest.fixture
def lanes(device):
    return device.limits.subgroup_size


def place():
    """The group, and the work-item's place in it, with axis 0 fastest."""
    row = lw.local_id(2) * lw.group_size(1) + lw.local_id(1)
    return lw.group_id(), row * lw.group_size(0) + lw.local_id(0)


def subgroups(active, lanes):
    """For each subgroup with active lanes: its group, their places in that, and their numbers."""
    for group, row in enumerate(active):
        for first in range(0, len(row), lanes):
            if len(here := np.flatnonzero(row[first : first + lanes])):
                yield group, first + here, here


@lw.kernel
def describe(out):
    out[place()] = subgroup.size(), subgroup.count(), subgroup.id(), subgroup.lane()


@pytest.mark.parametrize("size", GROUP_SIZES, ids=str)
def test_a_subgroup_is_a_run_of_consecutive_work_items(size, lanes):
    count = np.prod(size)
    out = np.zeros((GROUPS, count, 4), np.int64)
    describe[GROUPS, size](out)
    expected = [[lanes, -(-count // lanes), k // lanes, k % lanes] for k in range(count)]
    assert out.tolist() == [expected] * GROUPS


def test_the_size_is_a_constant(lanes):
    @lw.kernel
    def measure(out):
        out[0] = len(lw.shared(2 * subgroup.size(), np.int8))

    out = np.zeros(1)
    measure[1, 1](out)
    assert out[0] == 2 * lanes


@lw.kernel
def collect(x, active, out, votes):
    at = place()
    if active[at]:
        value = x[at]
        out[at] = (
            subgroup.sum(value),
            subgroup.min(value),
            subgroup.max(value),
            subgroup.cumsum(value),
        )
        odd = value % 2 == 1
        votes[at][:3] = subgroup.any(value > 3), subgroup.all(value > 0), subgroup.ballot(odd)
        votes[at][3:] = subgroup.sum(odd), subgroup.cumsum(odd), subgroup.sum(1)


def check_collect(x, active, size, lanes):
    out, votes = np.zeros((*x.shape, 4), x.dtype), np.zeros((*x.shape, 6), np.uint64)
    expected, expected_votes = out.copy(), votes.copy()
    collect[GROUPS, size](x, active, out, votes)
    for group, places, numbers in subgroups(active, lanes):
        values = x[group, places]
        odd = values % 2 == 1
        for slot, result in enumerate((values.sum(), values.min(), values.max(), values.cumsum())):
            expected[group, places, slot] = np.asarray(result).astype(x.dtype)
        ballot = sum(1 << int(lane) for lane in numbers[odd])
        results = (values > 3).any(), (values > 0).all(), ballot, odd.sum(), odd.cumsum(), len(odd)
        for slot, result in enumerate(results):
            expected_votes[group, places, slot] = result
    assert_same(out, expected)
    assert_same(votes, expected_votes)


@pytest.mark.parametrize("share", [1, 0.6, 0.1], ids="{:.0%} active".format)
@pytest.mark.parametrize("size", GROUP_SIZES, ids=str)
def test_reductions_and_votes_cover_the_lanes_that_reach_them(size, share, lanes):
    shape = GROUPS, np.prod(size)
    check_collect(RNG.integers(-2, 9, shape, np.int32), RNG.random(shape) < share, size, lanes)


@pytest.mark.parametrize("dtype", ["i1", "u2", "i8", "u8", "f2", bfloat16, "f4", "f8"], ids=str)
def test_reductions_of_each_type(dtype, lanes):
    x = RNG.integers(0, 8, (GROUPS, 75)).astype(dtype)
    if x.dtype.kind in "iu":
        x *= np.iinfo(dtype).max // 7
    check_collect(x, RNG.random(x.shape) < 0.8, 75, lanes)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_one_nan_spoils_a_minimum_and_a_maximum(lanes):
    x = np.ones((GROUPS, 40), np.float32)
    x[:, 3] = np.nan
    active = np.ones(x.shape, bool)
    active[0, 3] = False
    check_collect(x, active, 40, lanes)


@lw.kernel
def shuffle(x, active, sources, out):
    at = place()
    if active[at]:
        value, source = x[at], sources[at]
        out[at][:2] = subgroup.shuffle(value, source), subgroup.shuffle(value, 2)
        out[at][2:4] = subgroup.shuffle_up(value, 1), subgroup.shuffle_up(value, source)
        out[at][4:6] = subgroup.shuffle_down(value, 3), subgroup.shuffle_down(value, source)
        out[at][6:] = subgroup.shuffle_xor(value, 5), subgroup.shuffle_xor(value, source)


@pytest.mark.parametrize(
    ("dtype", "size"),
    [("i4", size) for size in GROUP_SIZES] + [(t, (75,)) for t in ("?", "i1", "f2", "f8", "c16")],
    ids=str,
)
def test_shuffles_give_the_caller_s_own_value_for_a_lane_that_is_not_there(dtype, size, lanes):
    shape = GROUPS, np.prod(size)
    x = (RNG.integers(-1, 3 if dtype == "?" else 99, shape) * 1.1).astype(dtype)
    x = x * (1 + 2j) if dtype == "c16" else x
    active, sources = RNG.random(shape) < [[1], [0.7], [0.3]], RNG.integers(0, lanes + 9, shape)
    out = np.zeros((*shape, 8), dtype)
    expected = out.copy()
    shuffle[GROUPS, size](x, active, sources, out)

    for group, places, numbers in subgroups(active, lanes):
        values = dict(zip(numbers, x[group, places], strict=True))
        for at, lane in zip(places, numbers, strict=True):
            k = sources[group, at]
            wanted = k % lanes, 2, lane - 1, lane - k, lane + 3, lane + k, lane ^ 5, lane ^ k
            expected[group, at] = [values.get(source, values[lane]) for source in wanted]
    assert_same(out, expected)


def test_both_sides_of_a_branch_and_each_iteration_of_a_loop_have_their_own_lanes(lanes):
    @lw.kernel
    def diverge(iterations, out):
        at = place()
        if iterations[at] == 0:
            return
        if iterations[at] % 2:
            out[at][0] = subgroup.sum(1)
        else:
            out[at][0] = -subgroup.sum(1)
        for iteration in range(iterations[at]):
            if iteration == 1 and iterations[at] == 3:
                continue
            out[at][2 + iteration] = subgroup.sum(1)
        out[at][1] = subgroup.sum(1)

    iterations = RNG.integers(0, 5, (GROUPS, 75))
    out = np.zeros((*iterations.shape, 6), np.int64)
    expected = out.copy()
    diverge[GROUPS, 75](iterations, out)
    for group, places, _ in subgroups(iterations > 0, lanes):
        mine = iterations[group, places]
        odd = mine % 2 == 1
        expected[group, places, 0] = np.where(odd, odd.sum(), -(~odd).sum())
        expected[group, places, 1] = len(mine)
        for iteration in range(4):
            here = (mine > iteration) & ((iteration != 1) | (mine != 3))
            expected[group, places, 2 + iteration] = here * here.sum()
    np.testing.assert_array_equal(out, expected)


def test_a_reduction_of_subgroups_through_shared_memory():
    @lw.kernel
    def add_up(x, out):
        partial = lw.shared(128, x.dtype)
        total = subgroup.sum(x[place()])
        if subgroup.lane() == 0:
            partial[subgroup.id()] = total
        lw.barrier()
        if subgroup.id() == 0:
            total = sum(partial[subgroup.lane() : subgroup.count() : subgroup.size()])
            out[lw.group_id()] = subgroup.sum(total)

    size = lw.device().limits.max_group_size - 24
    x, out = RNG.integers(0, 99, (GROUPS, size)) * (1 - 2j), np.zeros(GROUPS, complex)
    add_up[GROUPS, size](x, out)
    np.testing.assert_array_equal(out, x.sum(axis=1))


def test_a_loop_that_runs_until_no_lane_has_work(lanes):
    @lw.kernel
    def halve(x, out):
        value, iterations = x[place()], 0
        while subgroup.any(value > 0):
            value //= 2
            iterations += 1
        out[place()] = iterations

    x = 2 ** RNG.integers(0, 60, (GROUPS, 75))
    out = np.zeros_like(x)
    halve[GROUPS, 75](x, out)
    for group, places, _ in subgroups(x > 0, lanes):
        np.testing.assert_array_equal(out[group, places], int(x[group, places].max()).bit_length())
