"""The sizes of launches, where they run, what they refuse, and when they compile again."""

import functools
import gc
import pickle
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise.compiler import pipeline

STEP = 1


@lw.kernel
def visit(counts):
    """Count the visits to each element."""
    counts[lw.index()] += 1


@lw.kernel
def advance_in_groups(x):
    x[lw.global_id()] += 1


@lw.kernel
def visit_in_groups(counts):
    counts[lw.global_id(2), lw.global_id(1), lw.global_id(0)] += 1


def step():
    return STEP


@lw.kernel
def advance(x):
    x[lw.index()] += step()


@pytest.mark.parametrize(
    "shape",
    [
        *(0, 1, 63, 100_003, np.int64(5), (7,), (), (3, 0), [5, 67]),
        *((70_000, 1), (1_200_000, 1, 1), (3, 5, 7), (2, 3, 1, 4, 5), (2, 0, 3, 4)),
    ],
    ids=str,
)
def test_over_visits_each_index_once(device, shape):
    counts = lw.zeros(shape, np.uint8)
    visit.over(shape)(counts)
    visit.over(shape)(counts)
    assert_array_equal(counts.numpy(), np.full(shape, 2))


def test_shapes_that_differ_only_in_their_leading_axes_are_told_apart(device):
    for shape in ((2, 3, 1, 4), (3, 2, 1, 4), (6, 1, 4), (6, 1, 1, 4)):
        counts = lw.zeros(shape, np.uint8)
        visit.over(shape)(counts)
        assert_array_equal(counts.numpy(), np.ones(shape))


def test_over_is_cut_where_a_grid_is_too_small(device):
    shape = (65_536 * 256 + 3, 1)
    counts = lw.zeros(shape, np.uint8)
    visit.over(shape)(counts)
    assert (counts.numpy() == 1).all()


@pytest.mark.parametrize(
    ("groups", "group", "shape"),
    [
        (3, 33, (1, 1, 99)),
        ((2, 3), (5, 4), (1, 12, 10)),
        ([2, 1, 3], (np.int32(8), 2, 2), (6, 2, 16)),
        (0, 32, (1, 1, 0)),
    ],
)
def test_groups_visit_each_index_once(device, groups, group, shape):
    counts = lw.zeros(shape, np.int32)
    visit_in_groups[groups, group](counts)
    visit_in_groups[groups, group, None, 0](counts)
    visit_in_groups[groups, group, lw.default_stream()](counts)
    assert_array_equal(counts.numpy(), np.full(shape, 3))


def test_a_kernel_may_need_no_words_or_hundreds(device):
    @lw.kernel
    def nothing():
        pass

    @lw.kernel
    def total(out, values):
        for value in values:
            out[0] += value

    out, count = lw.zeros(1, int), min(device.limits.argument_bytes // 8 - 8, 600)
    for _ in range(2):
        nothing[1, 1]()
        total[1, 1](out, tuple(range(count)))
    assert out[0] == 2 * sum(range(count))


def test_all_of_the_shared_memory_can_be_had(device):
    @lw.kernel
    def last(out):
        memory = lw.dynamic_shared(np.int32)
        memory[len(memory) - 1] = len(memory)
        lw.barrier()
        out[0] = memory[-1]

    out, most = lw.zeros(1, int), device.limits.shared_bytes
    last[1, 1, None, most](out)
    assert out[0] == most // 4
    with pytest.raises(lw.LaunchError, match=f"{most + 4} bytes .* {most}"):
        last[1, 1, None, most + 4](out)


@pytest.mark.parametrize(
    "launch",
    [
        lambda x: advance.over(8)(x),
        lambda x: advance.over(x.size)(x),
        lambda x: advance.over((np.uint8(8),))(x),
        lambda x: advance_in_groups[np.int64(2), np.int32(4), 0, 0](x),
    ],
)
def test_a_cached_launch_runs_no_python(device, launch):
    x, calls = lw.zeros(8), []
    lw.synchronize()
    for _ in range(2):
        calls.clear()
        gc.disable()
        sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
        try:
            launch(x)
        finally:
            sys.setprofile(None)
            gc.enable()
    assert calls == [launch.__code__]
    assert_array_equal(x.numpy(), [2] * 8)


@pytest.mark.parametrize(
    ("act", "kind", "words"),
    [
        (lambda x: visit.over(1)(), TypeError, "missing .* 'counts'"),
        (lambda x: visit.over(1)(x, x), TypeError, r"visit\(counts\).* 2 arguments"),
        (lambda x: visit.over(1)(x, size=3), TypeError, "size"),
        (lambda x: visit(x), TypeError, r"visit.over\(shape\)"),
        (lambda x: visit.over(-1), ValueError, "-1.*negative"),
        (lambda x: visit.over((4, -2)), ValueError, r"\(4, -2\)"),
        (lambda x: visit.over(np.int8(-1)), ValueError, "-1.*negative"),
        (lambda x: visit.over(np.uint64(2**63)), ValueError, r"2\*\*60"),
        (lambda x: visit.over(np.timedelta64(1, "s")), TypeError, "timedelta"),
        (lambda x: visit_in_groups[1, 1, 7], TypeError, "stream .* not 7"),
        (lambda x: visit.over(2.0), TypeError, "2.0"),
        (lambda x: visit.over(None), TypeError, "None"),
        (lambda x: visit.over(2**70), ValueError, r"2\*\*60"),
        (lambda x: visit.over((1,) * 65), ValueError, "65 axes"),
        (lambda x: visit.over(1, stream="fast"), TypeError, "'fast'"),
        (lambda x: visit_in_groups[4], TypeError, "groups, group_size"),
        (lambda x: visit_in_groups[-4, 1], ValueError, "-4"),
        (lambda x: visit_in_groups[1, 0], ValueError, "size 0"),
        (lambda x: visit_in_groups[(1, 1, 1, 1), 1], ValueError, "4 axes"),
        (lambda x: visit_in_groups[1, 1, None, -8], ValueError, "-8"),
        (lambda x: visit_in_groups[1, 1, None, 2**62](x), ValueError, str(2**62)),
        (lambda x: visit_in_groups[(2**30, 2**30), 2], ValueError, r"2\*\*60"),
        (lambda x: visit_in_groups[1, 2048](x), ValueError, r"2048 work-items.* limit is \d"),
        (lambda x: visit_in_groups[1, (64, 32)](x), ValueError, "64 x 32 = 2048"),
        (lambda x: visit_in_groups[2**31, 1](x), ValueError, f"{2**31} groups along axis 0"),
    ],
)
def test_a_bad_launch_is_refused_before_anything_runs(device, act, kind, words):
    x = lw.zeros((1, 1, 1), np.int32)
    visit_in_groups[1, 1](x)
    with pytest.raises(lw.LaunchError, match=words) as caught:
        act(x)
    assert isinstance(caught.value, kind)
    visit_in_groups[1, 1](x)
    assert x.item() == 2


def test_a_launch_runs_where_its_arrays_are(device, other_device):
    @lw.kernel
    def add(x, y):
        x[lw.index()] += y[lw.index()]

    here, there = lw.ones(2), lw.ones(2, device=other_device)
    for array in (here, there, here, there):
        add.over(2)(array, array)
    with pytest.raises(
        lw.LaunchError, match=f"y of add is on {other_device}, but x is on {device}"
    ):
        add.over(2)(here, there)
    with pytest.raises(lw.LaunchError, match=f"x of add is on {device}, but the launch is on"):
        add.over(2, device=other_device)(here, here)
    with pytest.raises(lw.LaunchError, match=f"x of add is on {device}"):
        add.over(2, lw.default_stream(other_device))(here, here)
    with pytest.raises(lw.LaunchError, match=f"its stream is on {device}"):
        add.over(2, lw.default_stream(), other_device)
    assert here[0] == there[0] == 4


def test_a_rebound_global_or_helper_takes_effect_at_the_next_launch(device, monkeypatch):
    x, expected = lw.zeros(1), 0
    for name, value in (("STEP", 10), ("STEP", 100), ("STEP", 10), ("step", lambda: 0.5)):
        monkeypatch.setitem(globals(), name, value)
        for _ in range(2):
            advance.over(1)(x)
            expected += step()
            assert x[0] == expected


def test_a_global_that_is_deleted_and_defined_again_is_found(device, monkeypatch):
    x = lw.zeros(1)
    advance.over(1)(x)
    monkeypatch.delitem(globals(), "STEP")
    with pytest.raises(lw.CompileError, match="STEP"):
        advance.over(1)(x)
    monkeypatch.setitem(globals(), "STEP", 7)
    advance.over(1)(x)
    assert x[0] == 8


def test_a_changed_closure_or_table_takes_effect_at_the_next_launch(device):
    scale, listed, table = 1, [1, 2], np.array([10, 20])

    @lw.kernel
    def look_up(out, i):
        out[0] = scale * (listed[i] + table[i])

    def launched():
        out = lw.zeros(1, int)
        look_up.over(1)(out, 1)
        return out[0]

    assert launched() == launched() == 22
    scale = 2
    assert launched() == launched() == 44
    listed[1] = 3
    assert launched() == launched() == 46
    table[1] = 30
    assert launched() == launched() == 66


def test_eight_first_calls_compile_once(device, monkeypatch):
    @lw.kernel
    def fresh(x, value):
        x[lw.index()] = value

    compiles, real, together = [], pipeline.compile_kernel, threading.Barrier(8)
    monkeypatch.setattr(pipeline, "compile_kernel", lambda *a: compiles.append(a) or real(*a))

    def first_call(value):
        x = lw.empty(100, int, device=device)
        together.wait()
        fresh.over(100)(x, value)
        return x.numpy().tolist()

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(first_call, range(8))) == [[value] * 100 for value in range(8)]
    assert len(compiles) == 1


def test_a_kernel_that_is_dropped_is_freed_but_its_work_is_done(device):
    def make():
        @lw.kernel
        def short_lived(x):
            x[lw.index()] = 3

        return short_lived

    x, kernel = lw.zeros(1_000_000), make()
    kernel.over(x.size)(x)
    reference = weakref.ref(kernel)
    del kernel
    gc.collect()
    assert reference() is None
    assert (x.numpy() == 3).all()


def test_a_kernel_keeps_its_function_s_name_and_pickles_by_it():
    assert (visit.__name__, visit.__doc__) == ("visit", "Count the visits to each element.")
    assert pickle.loads(pickle.dumps(visit)) is visit


@pytest.mark.parametrize("value", [abs, "name", int, lambda **options: None])
def test_kernel_refuses_what_it_can_never_compile(value):
    with pytest.raises(lw.CompileError, match=r"written in Python|\*\*options"):
        lw.kernel(value)


def test_numpy_integers_size_a_launch_of_many_axes(device):
    counts = lw.zeros((2, 1, 3, 2), np.int32)
    for _ in range(2):
        visit.over(tuple(np.array(counts.shape)))(counts)
    assert (counts == 2).all()


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda n: lambda: 1, 1),
        (lambda n: functools.partial(abs, 1), 1),
        (lambda n: [1, 2], 1),
        (lambda n: (1, np.ones(2)), 1),
        (lambda n: (n, None, abs), 0),
        (lambda n: type(f"Class{n}", (), {}), 0),
    ],
)
def test_compiling_for_many_look_alike_objects_warns_once(make, expected):
    @lw.kernel
    def ignore(x, setting: lw.Const[object]):
        x[lw.index()] = 1

    x = lw.zeros(1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in range(20):
            ignore.over(1)(x, make(n))
    assert len(caught) == expected
    assert all("argument setting" in str(w.message) and w.filename == __file__ for w in caught)
