"""A device that has no atomics on host memory refuses a launch that needs them there.

Each device pretends to be such a one. `tests/vendors` has those whose driver says so.
"""

import numpy as np
import pytest

import lanewise as lw
from conformance.sources import define

MESSAGE = (
    r"argument counts atomically.* pinned host memory.*memory=\"device\".*updates=False.* plain"
)


@pytest.fixture(autouse=True)
def _no_host_atomics(device, monkeypatch):
    monkeypatch.setattr(device, "features", device.features - {"host_atomics"})


def kernel(line="counts[places[i]] += 1", **options):
    source = f"def count(places, counts):\n    i = lw.index()\n    {line}"
    return lw.kernel(define(source).count, **options)


def zeros(memory, dtype="i4"):
    return lw.zeros(8, dtype, memory=memory)


@pytest.mark.parametrize(
    ("line", "dtype"),
    [
        ("counts[places[i]] += 1", "i4"),
        ("counts[places[i]] *= 3", "f4"),
        ("(counts if i else counts[1:])[places[i]] |= 1", "u1"),
        ("lw.atomic.max(counts, i, 1)", "i4"),
        ("lw.atomic.exchange(counts, i, 1)", "i4"),
        ("lw.atomic.store(counts, i, 1)", "i1"),
    ],
)
def test_atomics_on_host_memory_are_refused_at_a_first_launch_and_at_a_repeated_one(line, dtype):
    launch, places, counts = kernel(line).over(8), zeros("host"), zeros("host", dtype)
    for _ in range(2):
        for array in counts, counts[:]:
            with pytest.raises(lw.LaunchError, match=MESSAGE):
                launch(places, array)
        launch(places, zeros("device", dtype))
    assert not counts.numpy().any()


def test_a_launch_on_device_memory_is_still_repeated_by_the_fast_path():
    launch, arguments = kernel().over(8), (zeros("device"), zeros("device"))
    launch(*arguments)
    assert launch._launch_cached(arguments) and arguments[1][0] == 16


@pytest.mark.parametrize(
    "line", ["counts[i] += 1", "lw.atomic.store(counts, i, lw.atomic.load(counts, i) + 1)"]
)
def test_plain_updates_and_atomic_loads_and_stores_are_allowed(line):
    launch, counts = kernel(line).over(8), zeros("host")
    for _ in range(2):
        launch(zeros("host"), counts)
    assert counts.numpy().tolist() == [2] * 8


def test_an_empty_launch_and_a_numpy_array_are_allowed():
    count, counts = kernel(), np.zeros(8, "i4")
    count.over(0)(zeros("host"), zeros("host"))
    count.over(8)(zeros("host"), counts)
    assert counts[0] == 8


def test_the_user_may_vouch_for_updates_but_not_for_explicit_atomics():
    places, counts = lw.asarray(np.arange(8, dtype="i4")), zeros("host")
    kernel(atomic_updates=False).over(8)(places, counts)
    with pytest.raises(lw.LaunchError, match=r'memory="device"\)\.$'):
        kernel("lw.atomic.add(counts, i, 1)", atomic_updates=False).over(8)(places, counts)
    assert counts.numpy().tolist() == [1] * 8


def test_only_the_variant_that_has_atomics_is_refused():
    @lw.kernel
    def count(counts, n):
        i, j = lw.index()
        counts[i * n + j] += 1

    counts = zeros("host")
    for _ in range(2):
        count.over((2, 4))(counts, 4)
        with pytest.raises(lw.LaunchError, match=MESSAGE):
            count.over((2, 4))(counts, 1)
    assert counts.numpy().tolist() == [2] * 8


def test_a_graph_refuses_at_its_capture_and_when_a_global_brings_atomics():
    places, counts, shift = zeros("device"), zeros("host"), 0
    with pytest.raises(lw.LaunchError, match=MESSAGE), lw.capture():
        kernel().over(8)(places, counts)

    @lw.kernel
    def count(counts):
        counts[lw.index() >> shift] += 1

    with lw.capture() as graph:
        count.over(8)(counts)
    graph.launch()
    shift = 1
    with pytest.raises(lw.LaunchError, match=MESSAGE):
        graph.launch()
    assert counts.numpy().tolist() == [1] * 8


def test_compiled_code_and_its_binary_refuse():
    places, counts = zeros("device"), zeros("host")
    compiled = kernel().over(8).compile(places, counts)
    for launch in compiled, lw.load_module(compiled.binary).kernel("count").over(8):
        launch(places, zeros("device"))
        with pytest.raises(lw.LaunchError, match=r"argument (counts|args\[1\]) atomically"):
            launch(places, counts)


def test_a_manifest_from_before_it_listed_atomics_opens_and_a_wrong_list_does_not():
    places, counts = zeros("device"), zeros("device")
    binary, field = kernel().over(8).compile(places, counts).binary, b', "rmw": [1]'
    assert field in binary
    lw.load_module(binary.replace(field, b" " * len(field))).kernel("count").over(8)(places, counts)
    assert counts[0] == 8
    with pytest.raises(lw.Error, match="damaged"):
        lw.load_module(binary.replace(field, b', "rmw": [2]'))
