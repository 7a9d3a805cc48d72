"""An `lw.Array`, or a large table, that a kernel reads from outside."""

import dataclasses
import gc
import pickle
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import lanewise as lw
from conformance.sources import define

pytestmark = pytest.mark.usefixtures("any_device")

LOOK_UP = """
def value(k):
    return TABLE[k]

@lw.kernel
def look_up(indices, out):
    out[lw.index()] = value(indices[lw.index()])

@lw.kernel
def step():
    NEW[lw.index()] = OLD[lw.index() - 1] + 1
"""


def program(**names):
    made = define(LOOK_UP, **names)
    return made, made.value.__globals__


def looked_up(made, *indices):
    out = lw.zeros(len(indices), np.float32)
    made.look_up.over(len(indices))(lw.asarray(indices), out)
    return out.numpy().tolist()


@pytest.mark.parametrize("make", [np.asarray, lw.asarray])
def test_a_large_table_is_read_at_each_launch(make):
    made, names = program(TABLE=(table := make(np.arange(100_000, dtype=np.float32))))
    for value in range(3):
        table[-1] = value
        assert looked_up(made, 70_000, -1) == [70_000, value]
    for other in (table[::-2], make(np.arange(50_000, dtype=np.int16)), np.arange(3), table):
        names["TABLE"] = other
        assert looked_up(made, 1, 2) == looked_up(made, 1, 2) == [other[1], other[2]]
    with pytest.raises(IndexError, match="100000"):
        looked_up(made, 100_000)


def test_a_long_list_or_tuple_is_a_table_of_python_s_numbers():
    made, names = program(TABLE=(table := list(range(20_000))))
    assert looked_up(made, 19_999, 5) == [19_999, 5]
    table[5] = 7
    assert looked_up(made, 19_999, 5) == [19_999, 7]
    names["TABLE"] = (0.5, 1.5) * 10_000
    assert looked_up(made, -1, 0) == [1.5, 0.5]
    names["TABLE"] = bytes(range(200)) * 1000
    assert looked_up(made, -1, 3) == [199, 3]
    names["TABLE"] = (0.5, 1) * 10_000
    with pytest.raises(lw.CompileError, match="20,000 items"):
        looked_up(made, 0)


def test_rebinding_compiles_nothing_and_runs_no_bytecode():
    made, names = program(OLD=lw.zeros(5, np.int32), NEW=lw.zeros(5, np.int32))
    launch, calls = made.step.over(5), []
    launch()
    for _ in range(9):
        names.update(OLD=names["NEW"], NEW=lw.empty(5, np.int32))
        sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
        launch()
        sys.setprofile(None)
    assert names["NEW"].numpy().tolist() == [10] * 5
    assert not [code for code in calls if "launch" in code.co_filename]


def test_closures_attributes_containers_and_defaults():
    @dataclasses.dataclass(frozen=True)
    class Mesh:
        weights: lw.Array

    a, b, c, d, e, f = (lw.full(2, 10**n, np.int32) for n in range(6))
    state, mesh, pair, table = SimpleNamespace(b=b), Mesh(c), [d, a], {"e": e}

    def helper(i, default=f):
        return default[i]

    @lw.kernel
    def add_up(out):
        i = lw.index()
        out[i] = a[i] + state.b[i] + mesh.weights[i] + pair[i][0] + table["e"][i] + helper(i)

    for _ in range(2):
        add_up.over(2)(out := lw.zeros(2, np.int32))
        assert out.numpy().tolist() == [111_111, 110_112]
    a, state.b, mesh, pair[0], table["e"] = (lw.zeros(2, np.int32),) * 2 + (Mesh(f), f, f)
    add_up.over(2)(out)
    assert out.numpy().tolist() == [400_000, 300_001]


def test_a_global_may_be_an_argument_too_and_loses_no_update():
    counts = lw.zeros(2, np.int32)

    @lw.kernel
    def count(other):
        counts[0] += 1
        if lw.index() == 0:
            other[1] = 5
            counts[1] *= 2
            other[1] += 1

    count.over(5000)(lw.zeros(2, np.int32))
    count.over(5000)(counts)
    assert counts.numpy().tolist() == [10_000, 11]


def test_a_small_numpy_array_that_is_written_is_passed_too():
    made, names = program(OLD=np.arange(3), NEW=np.zeros(3, int))
    for _ in range(2):
        made.step.over(3)()
        names["OLD"][0] = 5
    assert names["NEW"].tolist() == [3, 6, 2]
    names["NEW"].flags.writeable = False
    with pytest.raises(lw.LaunchError, match="writes the array 'NEW', which is read-only"):
        made.step.over(3)()


def test_a_small_view_sees_what_is_written_to_a_large_numpy_array():
    field = np.zeros(20_000)
    edge = field[:4]

    @lw.kernel
    def step():
        field[0] += 3
        field[1] = edge[0] + 1

    for count in (1, 2):
        step.over(1)()
        assert edge.tolist() == [3 * count, 3 * count + 1, 0, 0]


def test_rows_of_a_global_are_small_arrays_of_its_present_shape():
    @lw.kernel
    def spread():
        row = points[lw.index()].copy()
        points[lw.index()] = np.outer(row, row).sum(axis=0)

    for width in (2, 3, 2, 5):
        points = lw.ones((4, width), np.float32)
        spread.over(4)()
        assert (points.numpy() == width).all()


def test_a_global_record_is_written_in_its_array():
    rows = np.zeros(2, [("x", "i4"), ("y", "i4")])
    last = rows[1]

    @lw.kernel
    def count():
        last.x += 1

    count.over(9)()
    rows.dtype.names = "y", "x"
    count.over(2)()
    assert rows.tolist() == [(0, 0), (9, 2)]


def test_streams_are_ordered_and_a_queued_launch_keeps_its_array(hold):
    made, names = program(TABLE=lw.zeros(4, np.float32))
    indices, out, writer, reader = (
        lw.asarray([3]),
        lw.zeros(1, np.float32),
        lw.Stream(),
        lw.Stream(),
    )
    made.look_up.over(1)(indices, out)
    release = hold(writer)
    with writer:
        names["TABLE"].fill(7)
    with reader:
        made.look_up.over(1)(indices, out)
    names["TABLE"] = lw.full(4, 9, np.float32)
    others = [lw.full(4, 8, np.float32) for _ in range(3)]
    release()
    assert out[0] == 7 and others[0][3] == 8


def test_a_kernel_keeps_no_array_alive():
    made, names = program(TABLE=np.ones(100_000, np.float32))
    assert looked_up(made, 0) == looked_up(made, 1) == [1]
    table = weakref.ref(names["TABLE"])
    names["TABLE"] = made.TABLE = None
    gc.collect()
    assert table() is None


def test_a_failure_follows_the_array():
    made, names = program(OLD=lw.zeros(2, np.int32), NEW=lw.zeros(4, np.int32))
    with lw.Stream():
        made.step.over(4)()
    with pytest.raises(IndexError, match="index 2"):
        names["NEW"].numpy()


def test_a_graph_sees_rebinding_and_refuses_it_during_capture():
    made, names = program(OLD=lw.zeros(3, np.int32), NEW=lw.zeros(3, np.int32))
    with lw.capture() as graph:
        made.step.over(3)()
    for _ in range(5):
        graph.launch()
        names.update(OLD=names["NEW"], NEW=names["OLD"])
    assert names["OLD"].numpy().tolist() == [5] * 3
    names["OLD"] = lw.full(3, 1.5, np.float32)
    graph.launch()
    assert names["NEW"].numpy().tolist() == [2] * 3
    with pytest.raises(RuntimeError, match="changed inside"), lw.capture():
        made.step.over(3)()
        names["NEW"] = lw.zeros(3, np.int32)
    names["OLD"] = np.zeros(100_000, np.int32)
    with pytest.raises(RuntimeError, match="'OLD', which is NumPy's"):
        graph.launch()


def test_an_array_of_another_device_is_refused(any_device, other_device):
    made, names = program(TABLE=lw.ones(2, np.float32))
    assert looked_up(made, 0) == looked_up(made, 0) == [1]
    names["TABLE"] = names["TABLE"].to("cpu" if any_device is other_device else other_device)
    with pytest.raises(lw.LaunchError, match="uses the array 'TABLE', which is on"):
        looked_up(made, 0)


def test_compiled_code_and_pickles():
    made, names = program(TABLE=lw.asarray(np.float32([1, 2])))
    indices, out = lw.asarray([1]), lw.zeros(1, np.float32)
    pickle.loads(pickle.dumps(made.look_up)).over(1)(indices, out)
    assert out[0] == 2
    compiled = made.look_up.over(1).compile(indices, out)
    names["TABLE"] = lw.asarray([3, 4])
    compiled(indices, out)
    assert out[0] == 4 and compiled.assembly
    with pytest.raises(TypeError, match="can't hold the array 'TABLE'"):
        compiled.binary  # noqa: B018


def test_a_small_global_that_is_written_through_an_argument_is_read_as_it_is_then(any_device):
    table = np.zeros(8, np.float32)

    @lw.kernel
    def store(x, value):
        x[0] = value
        x[1] = table[0]

    other = np.zeros(8, np.float32)
    for value in (5, 6, 7):
        for _ in range(2):  # the second from the cache
            store.over(1)(other, -1)
        assert other[:2].tolist() == [-1, table[0]]
        store.over(1)(table, value)
        assert table[:2].tolist() == [value, value]


def test_a_constant_table_that_is_written_through_an_argument_is_refused(device):
    tables = (np.zeros(8, np.float32),)

    @lw.kernel
    def store(x):
        x[0] = 5
        x[1] = tables[0][0]

    with pytest.raises(lw.LaunchError, match="also reads as a constant"):
        store.over(1)(tables[0])
