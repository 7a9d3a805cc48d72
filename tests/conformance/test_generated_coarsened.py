"""Random elementwise kernels, which a GPU coarsens, compared with plain Python.

LANEWISE_TEST_KERNELS sets how many run, and LANEWISE_TEST_SEED which ones.
"""

import os
from random import Random

import numpy as np
import pytest

import lanewise as lw
from conformance import elementwise
from conformance.oracle import failure_count
from lanewise.api.launch import variants

COUNT = int(os.environ.get("LANEWISE_TEST_KERNELS", "6"))
SEED = int(os.environ.get("LANEWISE_TEST_SEED", "0"))


@pytest.mark.parametrize("number", range(COUNT))
def test_elementwise_kernels(device, monkeypatch, number):
    monkeypatch.setattr(variants, "COARSENED_THREADS", 1)
    case = elementwise.Case(Random(f"{SEED} {number}"), columns=256)
    print(case.source)
    kernel = lw.kernel(case.function)
    for shape, (*arrays, n), expected, failures in case.launches():
        ours, failed = list(map(lw.asarray, arrays)), 0
        try:
            kernel.over(shape)(*ours, n)
            lw.synchronize()
        except elementwise.FAILURES as error:
            failed = failure_count(error)
        assert failed == len(failures)
        np.testing.assert_equal((*(array.numpy() for array in ours), n), expected)
