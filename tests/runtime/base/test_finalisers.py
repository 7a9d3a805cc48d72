"""Dropping an object runs no bytecode, in which a Ctrl-C would be printed and lost."""

import gc
import sys

import numpy as np
import pytest

import lanewise as lw
from lanewise.runtime.base.finalisers import WeakSet


def graph():
    x = lw.zeros(4)
    with lw.capture() as made:
        x.fill(1)
    made.launch()
    return made


def context_with_an_event():
    with lw.Context([lw.device()]):
        return lw.Stream().record()


MAKERS = {
    "array": lambda: lw.zeros(4),
    "buffer": lambda: lw.Buffer(np.zeros(4)),
    "context": lambda: lw.Context([lw.device()]),
    "closed context": context_with_an_event,
    "event": lambda: lw.current_stream().record(),
    "graph": graph,
    "pool": lambda: lw.zeros(4, pool=lw.Pool()),
    "scheduled stream": lambda: lw.Scheduler(lw.policies.Priority()).stream(),
    "stream": lw.Stream,
}


@pytest.mark.parametrize("name", MAKERS)
def test_dropping_an_object_runs_no_bytecode(device, name):
    others, gc.callbacks[:] = gc.callbacks[:], []  # Hypothesis and JAX each have one
    while gc.collect():  # the weak caches of earlier tests' functions let go one link at a time
        pass
    made, calls = MAKERS[name](), []
    device.synchronize()
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    try:
        del made
        gc.collect()
    finally:
        sys.setprofile(None)
        gc.callbacks[:] = others
    assert calls == []


def test_a_weak_set_may_change_while_it_is_read():
    kernels, items = WeakSet(), [lambda: None for _ in range(3)]
    kernels.add(items[0])
    kernels.add(items[1])
    for _ in kernels:
        kernels.add(items[2])
    del _, items[0]
    assert set(kernels) == set(items)
