"""What may be passed to a kernel. Most launches are made twice, as C++ takes over the second."""

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw


@lw.kernel
def store(out, value):
    out[lw.index()] = value


@lw.kernel
def copy(out, source):
    i = lw.index()
    out[i] = source[i]


def stored(kernel, dtype, *args, **kwargs):
    """What the kernel puts in its first argument, which must be the same both times."""
    results = []
    for _ in range(2):
        out = lw.zeros(1, dtype)
        kernel.over(1)(out, *args, **kwargs)
        results.append(out[0])
    assert results[0] == results[1]
    return results[0]


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLqQefdFD", ml_dtypes.bfloat16])
def test_numpy_scalars_keep_their_bits(device, dtype):
    for number in (1, -3.25 + 2j, 0):
        value = np.array(number if np.dtype(dtype).kind == "c" else np.real(number))
        value = (value.astype(int) if np.dtype(dtype).kind in "iu" else value).astype(dtype)[()]
        assert stored(store, dtype, value) == value


@pytest.mark.parametrize("value", [True, -(2**63), 2**63 - 1, 0.1, 0.1 - 3j])
def test_python_scalars(device, value):
    assert stored(store, type(value), value) == value


def test_a_python_float_is_weak_and_numpy_s_is_strong(device):
    @lw.kernel
    def scale(out, x, factor):
        out[0] = x * factor

    x = np.float32(3)
    for factor in (0.1, np.float64(0.1), 0.1):
        assert stored(scale, np.float64, x, factor) == float(x * factor)


def test_subclasses_pass_as_their_base(device, tmp_path):
    class Metres(float):
        pass

    assert stored(store, float, Metres(1.5)) == 1.5
    assert stored(store, float, Metres(2.5)) == 2.5
    mapped = np.memmap(tmp_path / "data", np.float32, "w+", shape=4)
    for value in (1, 2):
        store.over(4)(mapped, value)
        assert_array_equal(mapped, [value] * 4)


class Pair(NamedTuple):
    first: Any
    second: Any


@dataclass
class Body:
    mass: Any
    velocity: Any


def test_tuples_and_dataclasses_hold_scalars_and_arrays(any_device):
    @lw.kernel
    def momentum(out, pair, body):
        out[0] = pair.first[0] + pair.first[1][1] + pair.second + body.mass * body.velocity[2]

    x = np.arange(3.0)
    body = Body(2, lw.asarray(x))
    assert stored(momentum, float, Pair((100, x), 20), body) == 125
    body.mass = 3
    assert stored(momentum, float, Pair((100, x), 20), body) == 127
    body.mass, body.velocity = 0.25, x[::-1] + 8
    assert stored(momentum, float, Pair((100, x), 20), body) == 123


def test_a_record_scalar(any_device):
    @lw.kernel
    def total(out, record):
        out[0] = record["a"] + record["inner"]["b"] + record["v"][1]

    records = np.zeros(1, [("a", "i1"), ("inner", [("b", "f8")]), ("v", "f4", 2)])
    for scale in (1, 2):
        records[0] = (scale, (0.5 * scale,), [0, 10 * scale])
        assert stored(total, float, records[0]) == 11.5 * scale


@pytest.mark.parametrize("offset", [0, 1, 4])
@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("first", ["f8", "u1"])
def test_records_at_any_address(any_device, first, align, offset):
    @lw.kernel
    def add(records):
        record = records[lw.index()]
        record["b"] += record["a"]

    dtype = np.dtype([("a", first), ("b", "f8")], align=align)
    records = np.zeros(offset + 40 * dtype.itemsize, np.uint8)[offset:].view(dtype)
    records["a"] = range(40)
    add.over(40)(records)
    add.over(40)(records)
    assert_array_equal(records["b"], 2 * np.arange(40))


class Mode(enum.IntEnum):
    DOUBLE = 1
    NEGATE = 2


def test_none_enums_functions_and_dtypes_are_constants(device):
    @lw.kernel
    def apply(out, x, function, mode=None, dtype=np.float64):
        y = function(dtype(x))
        if mode is not None:
            y = 2 * y if mode is Mode.DOUBLE else -y
        out[0] = y

    assert stored(apply, float, -2.5, abs) == 2.5
    assert stored(apply, float, -2.5, lambda x: x + 1) == -1.5
    assert stored(apply, float, -2.5, abs, Mode.DOUBLE) == 5
    assert stored(apply, float, -2.5, abs, Mode.NEGATE) == -2.5
    assert stored(apply, float, -2.5, abs, None, np.int32) == 2


def test_each_const_value_has_its_own_code(device):
    @lw.kernel
    def last(out, size: lw.Const[int], signs: lw.Const[tuple], name: lw.Const[str]):
        values = lw.private(size, np.float64)
        values[-1] = len(values) / signs[0] if name == "ratio" else 7
        out[0] = values[size - 1]

    assert stored(last, float, 3, (2,), "ratio") == 1.5
    assert stored(last, float, 5, (2,), "ratio") == 2.5
    assert stored(last, float, 5, (0.0,), "ratio") == np.inf
    assert stored(last, float, 5, (-0.0,), "ratio") == -np.inf
    assert stored(last, float, 5, (2,), "other") == 7


def test_keywords_and_defaults(device):
    @lw.kernel
    def digits(out, a, /, b=2, *, c=3):
        out[0] = 100 * a + 10 * b + c

    assert stored(digits, int, 1) == 123
    assert stored(digits, int, 4, 5) == 453
    assert stored(digits, int, 4, c=6, b=7) == 476
    with pytest.raises(lw.LaunchError, match="positional"):
        stored(digits, int, 4, 5, 6)


def test_any_number_of_arguments(device):
    @lw.kernel
    def total(out, *arrays):
        for array in arrays:
            out[0] += array[0]

    for count in (0, 1, 100):
        arrays = [lw.full(1, number + 1) for number in range(count)]
        assert stored(total, int, *arrays) == sum(range(count + 1))


def test_an_adapter_serves_a_class_and_its_subclasses(device):
    class Interval:
        def __init__(self, low, high):
            self.low, self.high = low, high

    class Unit(Interval):
        pass

    @lw.kernel
    def width(out, intervals):
        out[0] = intervals[0][1] - intervals[0][0]

    with pytest.raises(lw.LaunchError, match=r"intervals\[0\].*adapt.register\(Interval\)"):
        stored(width, int, (Interval(2, 7),))
    lw.adapt.register(Interval)(lambda interval: (interval.low, interval.high))
    interval = Unit(0, 1)
    assert stored(width, int, (interval,)) == 1
    interval.high = 4
    assert stored(width, int, (interval,)) == 4


def test_a_late_adapter_takes_effect(device):
    @dataclass
    class Length:
        value: int

    @lw.kernel
    def read(out, length):
        out[0] = length.value

    class Plain(NamedTuple):
        value: int

    assert stored(read, int, Length(3)) == 3
    lw.adapt.register(Length)(lambda length: Plain(100 * length.value))
    assert stored(read, int, Length(3)) == 300


LAYOUTS = {
    "c": lambda a: a[:6, :4],
    "whole": lambda a: a,
    "transposed": lambda a: a.T,
    "stepped": lambda a: a[::2, ::3],
    "reversed": lambda a: a[::-1, ::-1],
    "column": lambda a: a[:, 3:4],
    "empty": lambda a: a[:0],
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("place", [np.array, lw.asarray], ids=["numpy", "ours"])
def test_any_strides_are_read_and_written(any_device, place, layout):
    values, expected = np.arange(108.0).reshape(12, 9), np.full((12, 9), -1.0)
    source, out = place(values), place(expected)
    layout(expected)[...] = layout(values)
    for _ in range(2):
        copy.over(layout(values).shape)(layout(out), layout(source))
        assert_array_equal(np.asarray(out), expected)


def test_a_broadcast_array_is_read(any_device):
    source, out = np.broadcast_to(np.arange(8.0)[::2], (3, 4)), np.zeros((3, 4))
    copy.over(out.shape)(out, source)
    assert_array_equal(out, source)


def test_numpy_arguments_that_overlap_see_each_other(any_device):
    @lw.kernel
    def relay(first, second, third):
        first[2] = 5
        second[1] = second[0] + 1
        first[0] = third[0] * 10

    memory = np.zeros(5, np.int16)
    relay.over(1)(memory[:3], memory[2:], memory[3::-1])
    assert_array_equal(memory, [60, 0, 5, 6, 0])


def test_numpy_arguments_that_interleave_are_both_written(any_device):
    @lw.kernel
    def both(even, odd):
        even[lw.index()] = 1
        odd[lw.index()] = 2

    memory = np.zeros(8)
    both.over(4)(memory[::2], memory[1::2])
    assert_array_equal(memory, [1, 2] * 4)


def test_an_array_that_is_only_measured(any_device):
    @lw.kernel
    def measure(out, array):
        out[0] = array.size

    assert stored(measure, int, np.broadcast_to(0.0, (2**20, 2**20))) == 2**40


def test_a_read_only_array_is_never_written(any_device, tmp_path):
    np.arange(4.0).tofile(tmp_path / "data")
    protected = np.asarray(np.memmap(tmp_path / "data", float, "r"))  # a write would be a crash
    out = np.zeros(4)
    copy.over(4)(out, protected)
    assert_array_equal(out, range(4))
    with pytest.raises(lw.LaunchError, match=r"copy writes to its argument out, .* read-only"):
        copy.over(4)(protected, out)


def nested(depth):
    return (nested(depth - 1),) if depth else 1


@pytest.mark.parametrize(
    ("value", "kind", "words"),
    [
        ([1.0] * 300, TypeError, "list.*lw.asarray"),
        (np.array(["text"]), TypeError, "<U4"),
        ({"a": 1}, TypeError, "dict"),
        (2**63, OverflowError, f"{2**63}.*np.uint64"),
        (-(10**5000), OverflowError, "bits"),
        (np.longdouble(1), TypeError, "float128"),
        (np.zeros(2, object), TypeError, "object"),
        (np.zeros(2, ">f4"), TypeError, "byte order"),
        (np.ma.zeros(2), TypeError, "masked"),
        (Body(1, Pair(2, {3})), TypeError, r"value\.velocity\.second .* set"),
        (nested(100), ValueError, "32 deep"),
        ((0,) * 20_000, ValueError, "16384 values"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_no_argument_is_refused_by_name(value, kind, words):
    assert stored(store, float, 1.5) == 1.5
    with pytest.raises(lw.LaunchError, match=f"argument (?=value).*{words}") as caught:
        stored(store, float, value)
    assert isinstance(caught.value, kind)
    assert stored(store, float, 2.5) == 2.5


def test_an_attribute_that_hides_the_class_s_is_refused(device):
    @dataclass
    class Settings:
        steps: int = 1
        dt = 0.1

        @cached_property
        def twice(self):
            return 2 * self.steps

    @lw.kernel
    def read(out, settings):
        out[lw.index()] = settings.dt

    hiding, caching = Settings(), Settings(steps=3)
    hiding.dt = 0.5
    with pytest.raises(lw.LaunchError, match="settings of read has its own 'dt'"):
        read.over(1)(lw.zeros(1), hiding)
    assert caching.twice == 6
    assert stored(read, np.float64, caching) == 0.1
