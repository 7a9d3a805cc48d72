"""C++ makes an array in a block that was just dropped. Python's pool defines what must result."""

import random

import numpy as np
import pytest

import lanewise as lw
from lanewise.arrays import array, creation
from lanewise.runtime.memory.allocator import Allocator

KIB = 1 << 10


@pytest.fixture
def misses(monkeypatch):
    """The sizes of the requests that reach Python's pool."""
    sizes, storage = [], Allocator.allocate

    def counted(allocator, devctx, size, *rest, **named):
        sizes.append(size)
        return storage(allocator, devctx, size, *rest, **named)

    monkeypatch.setattr(Allocator, "allocate", counted)
    return sizes


@pytest.mark.parametrize("make", [lw.empty, lw.zeros, lambda n: lw.empty_like(np.empty(n))])
def test_a_loop_over_several_sizes_settles_on_its_own_blocks(device, misses, make):
    def iteration():
        return [make(size).ptr for size in (100, 5 * KIB, 40 * KIB, 7, 64 * KIB)]

    with lw.Context(device):
        for _ in range(3):
            iteration()
        misses.clear()
        assert iteration() == iteration() and misses == []
        assert lw.default_pool().stats()[::2] == (0, 512 * KIB)


def test_blocks_that_a_loop_may_want_again_never_make_a_pool_grow(device):
    with lw.Context(device):
        lw.empty(4 << 20, "u1")
        for size in (1 << 20, 2 << 20, 3 << 20, 4 << 20) * 3:
            lw.empty(size, "u1")
        assert lw.default_pool().stats() == (0, 4 << 20, 4 << 20, 1)


@pytest.mark.parametrize("seed", range(8))
def test_the_figures_are_those_of_the_live_arrays_and_none_overlap(device, seed):
    chance, live, peak = random.Random(seed), [], 0
    with lw.Context(device):
        for step in range(400):
            if live and chance.random() < len(live) / 5:
                live.pop(chance.randrange(len(live)))
            else:
                live.append(lw.empty(chance.choice([1, 3, 20, 300, 500]) * KIB, "u1"))
            peak = max(peak, total := sum(each.size for each in live))
            bounds = [n for each in sorted((a.ptr, a.ptr + a.size) for a in live) for n in each]
            assert bounds == sorted(bounds)
            if step % 100 == 99:  # seldom, as asking turns every dropped block into a gap
                assert lw.default_pool().stats()[::2] == (total, peak)


def test_the_peak_counts_blocks_that_were_first_used_in_turn_and_then_together(device):
    sizes = KIB, 2 * KIB, 4 * KIB
    with lw.Context(device):
        for size in sizes * 3:
            lw.empty(size, "u1")
        together = [lw.empty(size, "u1") for size in sizes]
        del together
        assert lw.default_pool().stats().peak == sum(sizes)


@pytest.mark.parametrize("seed", range(4))
def test_the_fast_path_gives_the_arrays_and_the_errors_that_python_gives(
    device, misses, monkeypatch, seed
):
    def outcome(shape, dtype):
        try:
            x = lw.empty(shape, dtype)
        except lw.Error as error:
            return str(error)
        info = x.size and lw.allocation_info(x.ptr)
        return x.shape, x.strides, x.dtype, x.flags, x.ptr % 256, info and (info.size, info.memory)

    chance, hits = random.Random(seed), 0
    sizes = [1, 1, 2, 3, 5] * 4 + [0, -1, True, 2.0, np.int8(2), None, 2**61, 2**64]
    with lw.Context(device):
        for _ in range(500):
            shape = [chance.choice(sizes) for _ in range(chance.choice([0, 1, 1, 2, 3, 8, 9]))]
            shape = chance.choice([tuple(shape)] * 4 + [shape, chance.choice(sizes)])
            dtype = chance.choice(["u1", np.float32, "complex128", "i2,f8", ">f4"])
            with monkeypatch.context() as patch:
                for module in array, creation:
                    patch.setattr(module, "fast_alloc", lambda *_: None)
                expected = outcome(shape, dtype)
            outcome(shape, dtype), misses.clear()  # which leaves a block of that size
            assert outcome(shape, dtype) == expected, (shape, dtype)
            hits += not misses and not isinstance(expected, str)
    assert hits > 50
