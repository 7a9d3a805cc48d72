"""Random kernels, compared bit for bit with plain Python.

LANEWISE_TEST_KERNELS sets how many run for each kind of launch, and LANEWISE_TEST_SEED which ones.
"""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, given, note, reject, seed, settings
from hypothesis import strategies as st

import lanewise as lw
from conformance import lockstep
from conformance.array_generator import ArrayWriter
from conformance.generator import COLLIDING, SLOTS, Writer
from conformance.oracle import failure_count
from conformance.sources import define
from conformance.values import computed_as, edges, letter


def column(kind, size, rng):
    """Half edge values, half small ones."""
    kind = computed_as(kind)
    special = np.array(edges(kind), kind)[rng.integers(len(edges(kind)), size=size)]
    small = rng.integers(-9, 10, size) / (4 if letter(kind) == "f" else 1)
    small = small if letter(kind) == "f" else small.astype(np.int64)
    return np.where(rng.random(size) < 0.5, special, small.astype(kind))


def check_generated(random, in_groups, device, show=note, kind=Writer):
    writer = kind(random, in_groups)
    source = writer.source()
    show(source)
    if "lw.atomic" in source and "atomic64" not in device.features:
        reject()  # rather than skip the test, as augmented assignments must work there too
    groups, (width, height) = 2, writer.shape
    count = groups * width * height
    rng = np.random.default_rng(random.randrange(1000))
    inputs = tuple(column(kind, count, rng) for kind in writer.kinds)
    iterations = random.randint(2, 3)
    expected = [np.zeros((count + 3, SLOTS), dtype) for dtype in (np.int64, computed_as(float))]
    expected[0][-1 - COLLIDING.index("*")] = 1
    outputs = [lw.asarray(array.copy()) for array in expected]
    lanes = device.limits.subgroup_size
    failures = lockstep.run(source, groups, writer.shape, lanes, (inputs, iterations, *expected))

    kernel = lw.kernel(define(source).generated, fuse=False)
    shape = (groups * height, width) if height > 1 else count
    launch = kernel[groups, writer.shape] if in_groups else kernel.over(shape)
    raised = None
    try:
        launch(tuple(map(lw.asarray, inputs)), iterations, *outputs)
        lw.synchronize()
    except lw.CompileError as error:
        if isinstance(error, OverflowError):  # such as `x ^ x` and more, folded to a constant
            reject()
        if "assign into it" in str(error):  # a copy at a join would show
            reject()
        raise
    except lockstep.FAILURES as error:
        raised = error
    assert (failure_count(raised) if raised else 0) == len(failures), (raised, failures)
    assert not raised or type(raised) in map(type, failures)
    for output, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_array_equal(output.numpy(), wanted)
        np.testing.assert_array_equal(
            *[np.signbit(x[wanted == 0]) for x in (output.numpy(), wanted)]
        )


@pytest.mark.parametrize("in_groups", [False, True], ids=["over", "groups"])
@pytest.mark.parametrize("kind", [Writer, ArrayWriter], ids=["scalars", "small arrays"])
@pytest.mark.filterwarnings("ignore")
def test_a_random_kernel_computes_what_python_does(device, in_groups, kind):
    @seed(int(os.environ.get("LANEWISE_TEST_SEED", "0")))
    @settings(
        max_examples=int(os.environ.get("LANEWISE_TEST_KERNELS", 12 if kind is Writer else 5)),
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True))
    def check(random):
        check_generated(random, in_groups, device, kind=kind)

    check()
