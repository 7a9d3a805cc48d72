"""C++ repeats a launch of another compiler's kernel. `mlir/launches.py` defines the result."""

import random

import numpy as np
import pytest

import lanewise as lw
from lanewise._native import Command
from lanewise.mlir import check, launches
from mgpu.abi import download, mgpu, pointers


@pytest.mark.parametrize("seed", range(3))
def test_both_paths_pass_the_same_arguments_and_give_the_same_errors(kernels, monkeypatch, seed):
    chance, stream, built = random.Random(seed), mgpu.StreamCreate(), []

    class Spy:
        """Only Python builds a command through this name."""

        @staticmethod
        def launch(*parts):
            built.append(parts)
            return Command.launch(*parts)

    monkeypatch.setattr(launches, "Command", Spy)
    own, array, paths = mgpu.MemAlloc(80, None, 0), lw.zeros(5, np.int64), set()
    for _ in range(200):
        out = chance.choice([own, own, own, own + 40, array.ptr])
        a, b, c, e = (chance.randrange(2**bits) for bits in (8, 16, 32, 32))
        d = chance.choice([0, 7, 7, 7, 1 << 40, -1])
        values = np.uint8(a), out, np.uint16(b), np.uint32([0, c]), np.int64(d), np.uint32(e)
        arguments, is_null = pointers(*values), chance.random() < 0.1
        if is_null:
            arguments[chance.randrange(len(values))] = None
        built.clear()
        mgpu.LaunchKernel(kernels.keep, *[1] * 6, 0, stream, arguments, None, len(values))
        if is_null:
            with pytest.raises(ValueError, match="null pointer"):
                check()
        else:
            assert download(out, 5, stream, np.int64) == [a, b, c, d, e]
            assert built or out == own  # C++ knows only the starts of the program's allocations
            paths.add(bool(built))
    assert paths == {False, True}
