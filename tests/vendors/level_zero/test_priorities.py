"""Most of Intel's GPUs tell only low priority from the rest, so urgent work must be above that."""

import numpy as np
import pytest

import lanewise as lw
from vendors.level_zero.conftest import launches_in


@lw.kernel
def double_and_add(x, step):
    x[lw.index()] = 2 * x[lw.index()] + step


def priority_of(launch):
    [name] = launches_in(launch)
    return name


@pytest.mark.parametrize("settings", [{}, {"api": 3}, {"copy_engine": 0}])
def test_ordinary_streams_yield_while_an_urgent_one_exists_and_stay_in_order(on_rig, settings):
    program = """
    from vendors.level_zero.test_priorities import double_and_add, priority_of

    def report(*streams, array=None):
        array = x if array is None else array
        print(*(priority_of(lambda: double_and_add.over(64, s)(array, 1)) for s in streams))

    with lw.Context(["level_zero"]) as outer:
        x, ordinary = lw.zeros(64, "i4"), lw.current_stream()
        with lw.capture() as graph:
            double_and_add.over(64)(x, 1)
        report(ordinary, lw.Stream(priority=-1))
        print(priority_of(graph.launch))
        with lw.Context(["level_zero"]):
            report(lw.Stream(priority=1), lw.Stream(), array=lw.zeros(64, "i4"))
            with outer:
                report(ordinary)
        with lw.elapsed() as timer:
            report(ordinary)
        print(timer.seconds >= 0, set(x.numpy().tolist()))
    """
    lines = on_rig(program, **settings).splitlines()
    assert lines == ["normal low", "normal", "high low", "low", "normal", "True {31}"]


def test_graphs_yield_too_and_a_list_that_others_use_does_not(gpu):
    with lw.Context([gpu]):
        x, exposed = lw.zeros(64, np.int32), lw.Stream()
        with lw.capture() as graph:
            double_and_add.over(64)(x, 1)
        urgent = lw.Stream(priority=1)
        assert priority_of(graph.launch) == "low"
        assert priority_of(lambda: double_and_add.over(64, exposed)(x, 2)) == "low"
        assert exposed.native
        assert priority_of(lambda: double_and_add.over(64, exposed)(x, 3)) == "normal"
        assert priority_of(lambda: double_and_add.over(64, urgent)(x, 4)) == "high"
        assert x.numpy().tolist() == [((1 * 2 + 2) * 2 + 3) * 2 + 4] * 64
