"""Lists, strings, buffers, pandas' columns, record scalars and `self`."""

import array
import copy
import ctypes
import dataclasses
import datetime

import numpy as np
import pytest

import lanewise as lw

pytestmark = pytest.mark.usefixtures("any_device")


@lw.kernel
def double(x):
    x[lw.index()] *= 2


@lw.kernel
def gather(x, out):
    out[lw.index()] = x[lw.index()]


def test_a_list_of_arrays_takes_run_time_indices_and_loops():
    @lw.kernel
    def count(bins, which, sizes):
        i = lw.index()
        bins[which[i]][-1] += 1
        if i == 0:
            sizes[0] = sum(len(each) for each in bins) + 100 * isinstance(bins, list)

    which, sizes = lw.asarray(np.arange(3000) % 3), lw.zeros(1, int)
    bins = [lw.zeros(n, np.int32) for n in (1, 2, 3)]
    for _ in range(3):
        count.over(3000)(bins, which, sizes)
    bins[1] = np.zeros(8, np.int32)[::2]
    count.over(3000)(bins, which, sizes)
    assert [int(each[-1]) for each in bins] == [4000, 1000, 4000] and sizes[0] == 108
    count.over(2)(tuple(bins), which, sizes)
    assert sizes[0] == 8
    with pytest.raises(IndexError, match="list index 2 is out of range"):
        count.over(3)(bins[:2], which, sizes)
        lw.synchronize()


def test_a_short_list_of_numbers_is_passed_and_a_long_one_is_refused():
    out = lw.zeros(2, np.float32)
    for values in ([1.5, 2.5], [3.5, 4.5]):
        gather.over(2)(values, out)
        assert out.numpy().tolist() == values
    with pytest.raises(lw.LaunchError, match=r"list of 1,000 numbers.*lw\.asarray"):
        gather.over(2)([0.5] * 1000, out)


def test_a_str_is_a_constant():
    @lw.kernel
    def pad(out, mode):
        if mode not in ("edge", "wrap"):
            raise ValueError(f"no mode {mode!r}")
        out[0] = len(mode) + (10 if mode == "edge" else 20)

    out = lw.zeros(1, int)
    for mode, expected in [("edge", 14), ("wrap", 24), ("EDGE".lower(), 14)] * 2:
        pad.over(1)(out, mode)
        assert out[0] == expected
    with pytest.raises(ValueError, match=r"""no mode '"\{}'"""):
        pad.over(1)(out, '"{}')
        lw.synchronize()


def describe_bytes(data, other, out):
    results = (
        *(len(data), data[0] << 8 | data[-1], sum(data), data[1:][0], b"0123"[data[0] & 3]),
        *(data == other, data < other, data >= b"\xf0b", data[:2] == b"\xf0b", 98 in data),
        *(other in data, b"bc" in data, data.startswith(other), data.endswith((b"x", b"c"))),
    )
    for k, result in enumerate(results):
        out[k] = result


def test_bytes_are_passed_at_run_time_and_behave_as_python_s():
    launch = lw.kernel(describe_bytes).over(1)
    for data in (b"\xf0bc", b"\xf0\xff", b"ab\0"):
        for other in (b"", b"\xf0bc", b"\xf0", b"ab"):
            out, expected = np.zeros(14, int), np.zeros(14, int)
            launch(data, other, out)
            describe_bytes(data, other, expected)
            assert out.tolist() == expected.tolist(), (data, other)


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray([1, 2, 100]),
        lambda: memoryview(bytearray([1, 0, 2, 0, 100]))[::2],
        lambda: memoryview(np.int32([1, 2, 100])),
        lambda: array.array("h", [1, 2, 100]),
        lambda: (ctypes.c_int16 * 3)(1, 2, 100),
    ],
)
def test_a_buffer_is_written_in_place_and_gives_python_s_numbers(make):
    @lw.kernel
    def update(x, out):
        out[lw.index()] = x[2] * 2**32
        x[lw.index() % 2] += 1

    x, out = make(), np.zeros(200, int)
    update.over(200)(x, out)
    assert list(x) == [101, 102, 100] and (out == 100 * 2**32).all()


def test_a_buffer_refuses_what_python_does():
    @lw.kernel
    def through_numpy(x):
        np.frombuffer(x, np.uint16)[0] += np.asarray(x)[2]

    through_numpy.over(1)(x := bytearray([255, 0, 200, 0]))
    assert list(x) == [199, 1, 200, 0]
    with pytest.raises(ValueError, match="398 doesn't fit"):
        double.over(1)(x)
    with pytest.raises(lw.LaunchError, match="read-only"):
        double.over(1)(memoryview(b"a"))
    with pytest.raises(lw.CompileError, match="can't assign the items of bytes"):
        double.over(1)(b"a")
    with pytest.raises(lw.LaunchError, match=r"np\.datetime64"):
        double.over(1)(datetime.date(2020, 1, 1))


def test_a_series_is_what_numpy_sees():
    pandas = pytest.importorskip("pandas")
    series = pandas.Series([1, 2, 3], index=[7, 5, 0])
    stamps = pandas.date_range("2020-01-01", periods=3)
    for column in (series, series.index, series.astype("Int64"), pandas.Series(stamps)):
        gather.over(3)(column, out := np.zeros(3, np.asarray(column).dtype))
        assert (out == np.asarray(column)).all()
    written = [series] if np.asarray(series).flags.writeable else []
    for column in (series, series.index, series.astype("Int64"), series.astype("category")):
        before = column.tolist()
        if any(column is each for each in written):
            double.over(3)(column)
            assert column.tolist() == [2 * n for n in before]
        else:
            with pytest.raises(lw.LaunchError, match="read-only, as pandas"):
                double.over(3)(column)
            assert column.tolist() == before
    with pytest.raises(lw.LaunchError, match=r"np\.asarray"):
        double.over(3)(series.to_frame())


def test_a_record_scalar_is_written_in_its_array():
    @lw.kernel
    def hit(record, damage):
        record["hits"] += 1
        record.place.x = damage
        record.tail[1] = 7

    rows = np.zeros(3, [("hits", "i4"), ("place", [("x", "f4")]), ("tail", "u1", 2)])
    expected = copy.deepcopy(rows)
    expected[1] = 2000, (2.5,), (0, 7)
    hit.over(1000).compile(rows[1], 1.5)(rows[1], 1.5)
    hit.over(1000)(rows[1], 2.5)
    assert rows.tobytes() == expected.tobytes()
    with pytest.raises(lw.LaunchError, match="read-only"):
        hit.over(1)(lw.asarray(rows)[1], 2.5)


def test_a_record_scalar_may_have_fields_of_any_dtype():
    @lw.kernel
    def read(record, out):
        out[0] = record.x

    rows = np.array([("a", None, 1), ("b", [], 2)], [("name", "U2"), ("tag", "O"), ("x", "i4")])
    read.over(1)(rows[1], out := np.zeros(1, int))
    assert out[0] == 2


class Particles:
    def __init__(self, make, dt):
        self.x, self.dt = make(np.zeros(4, np.float32)), dt

    def moved(self, x, v):
        return x + self.dt * v

    @lw.kernel
    def step(self, v):
        i = lw.index()
        self.x[i] = self.moved(self.x[i], v[i])

    @lw.kernel
    def reset(self):
        self.x[lw.global_id()] = 0

    doubled = double


@pytest.mark.parametrize("make", [lw.asarray, np.asarray])
def test_a_kernel_is_a_method(make):
    first, second, v = Particles(make, 1.0), Particles(make, 100.0), lw.ones(4, np.float32)
    for first.dt in (1.0, 2.0, 3.0, 4.0):
        first.step.over(4)(v)
        second.step.over(4)(v=v)
    Particles.step.over(4)(first, v)
    first.reset[1, 2]()
    first.doubled.over(4)(second.x)  # its first parameter isn't `self`
    assert np.asarray(first.x).tolist() == [0, 0, 14, 14]
    assert np.asarray(second.x).tolist() == [800] * 4
    assert first.step.over(4).compile(v, target="sm_90").target == "sm_90"


def test_a_dataclass_s_method_takes_its_fields_as_arguments():
    @dataclasses.dataclass
    class Scaler:
        x: np.ndarray
        factor: int

        @lw.kernel
        def scale(self):
            self.x[lw.index()] *= self.factor

    x = np.ones(2, int)
    for factor in range(1, 20):
        Scaler(x, factor % 2 + 1).scale.over(2)()
    assert x.tolist() == [2**10] * 2
