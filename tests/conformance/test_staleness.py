"""A launch never runs code that was compiled for another constant, or for an earlier value.

Each launch is made twice, so that C++ has its turn at finding the code.
"""

import collections
import ctypes
import dataclasses
import enum
import functools
import math
import pickle
import threading
import warnings
from dataclasses import dataclass, field
from types import MappingProxyType, SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import lanewise as lw

pytestmark = pytest.mark.usefixtures("device")


def launched(kernel, *arguments):
    out = lw.zeros(2, np.float32)
    for place in range(2):
        kernel.over(1)(out, place, *arguments)
    first, second = out.numpy().tolist()
    assert first == second
    return first


def reader(read):
    @lw.kernel
    def kernel(out, place, bytes_, setting: lw.Const[object]):
        out[place] = read(setting, bytes_[0])

    return kernel


@dataclass(frozen=True)
class Config:
    value: object


@dataclass(frozen=True, slots=True)
class Slotted:
    value: object


@dataclass(frozen=True)
class Uncompared:
    value: object = field(compare=False)


@dataclass(frozen=True)
class Derived:
    seed: dataclasses.InitVar[object]

    def __post_init__(self, seed):
        object.__setattr__(self, "value", seed)


@dataclass(unsafe_hash=True)
class Hashed:
    value: object


class Pair(NamedTuple):
    value: object


class Tagged(collections.namedtuple("Bare", "size")):
    value = 1


def tagged(value):
    made = Tagged(0)
    made.value = value
    return made


class AllEqual:
    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return True

    def __hash__(self):
        return 0

    def __call__(self):
        return self.value


def member(value):
    return enum.Enum("Choice", {"ONLY": value}).ONLY


def same(value):
    return value


def attribute(holder):
    return holder.value


def called(holder):
    return holder()


HOLDERS = {
    "bare": (same, same),
    **{kind.__name__: (kind, attribute) for kind in (Config, Slotted, Uncompared, Derived, Hashed)},
    **{make.__name__: (make, attribute) for make in (Pair, tagged, AllEqual, member)},
    "callable": (AllEqual, called),
    "method": (lambda value: AllEqual(value).__call__, called),
    "partial": (lambda value: functools.partial(same, value), called),
    "frozenset": (lambda value: frozenset([value]), lambda holder: max(holder)),
    "nested": (lambda value: (Config(Pair(Config(value))),), lambda t: t[0].value.value.value),
}


@pytest.mark.parametrize(("make", "get"), HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize("carry", [same, lambda k: pickle.loads(pickle.dumps(k))])
def test_equal_constants_of_other_types_have_their_own_code(make, get, carry):
    def read(holder, byte):
        return math.copysign(get(holder) * byte + byte, get(holder))

    kernel, bytes_ = carry(reader(read)), np.array([200], np.uint8)
    holders = [make(value) for value in (1, 1.0, np.int32(1), np.uint8(1), 0.0, -0.0, 2)]
    for holder in holders * 2:
        with np.errstate(over="ignore"):
            assert launched(kernel, lw.asarray(bytes_), holder) == read(holder, bytes_[0])


@pytest.mark.parametrize(
    ("read", "settings"),
    [
        (lambda c, _: isinstance(c.value, bool), [Config(1), Config(True)]),
        (lambda c, _: math.copysign(1, c.value), [Config(math.nan), Config(-math.nan)]),
        (lambda c, _: math.copysign(1, c.value.imag), [Config(0j), Config(complex(0, -0.0))]),
        (lambda r, _: r.start + r.step, [range(0), range(5, 5), range(1), range(0, 1, 7)]),
        (lambda d, _: d.alignment, [np.dtype("i4,i4"), np.dtype("i4,i4", align=True)]),
    ],
)
def test_constants_differ_in_what_equality_ignores(read, settings):
    kernel = reader(read)
    for setting in settings * 2:
        assert launched(kernel, lw.zeros(1, int), setting) == read(setting, 0)


def test_a_callable_argument_is_not_taken_for_an_equal_one():
    @lw.kernel
    def call(out, place, functions):
        out[place] = functions[0]()

    for value in (1, 2):
        assert launched(call, (AllEqual(value),)) == value


@pytest.mark.parametrize("kind", [Config, Slotted, Hashed, AllEqual, tagged])
def test_a_change_to_the_second_of_two_equal_constants_is_seen(kind):
    kernel, x = reader(lambda holder, _: holder.value), lw.zeros(1, int)
    first, second = kind(1), kind(1)
    assert launched(kernel, x, first) == launched(kernel, x, second) == 1
    object.__setattr__(second, "value", 5)
    assert (launched(kernel, x, second), launched(kernel, x, first)) == (5, 1)


@pytest.mark.parametrize(("kind", "expected"), [(Config, 0), (Pair, 0), (AllEqual, 1)])
def test_only_a_value_that_can_t_change_may_be_made_anew(kind, expected):
    kernel = reader(lambda holder, _: 1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(20):
            launched(kernel, lw.zeros(1, int), kind((float("nan"), frozenset("ab"), np.int8(3))))
    assert len(caught) == expected


def test_compiled_code_takes_the_same_constant_and_no_other():
    @dataclass(frozen=True)
    class Lazy:
        value: int

        @functools.cached_property
        def twice(self):
            return 2 * self.value

    x, first = lw.zeros(1, int), Lazy(2)
    compiled = reader(lambda c, _: c.twice).over(1).compile(lw.zeros(2, np.float32), 0, x, first)
    assert launched(compiled, x, first) == launched(compiled, x, Lazy(2)) == 4
    with pytest.raises(lw.LaunchError, match=r"value=2\), but got .*value=2.0"):
        launched(compiled, x, Lazy(2.0))


def test_paths_that_hold_equal_objects_do_not_merge_them():
    one, two = AllEqual(1), AllEqual(2)
    with pytest.raises(lw.CompileError, match="a different one"):
        launched(reader(lambda _, k: (one if k else two).value), lw.zeros(1, int), None)


def check_change(read, thing, change):
    """As a closure's variable and as a `Const`, against plain Python before and after."""
    x, kernels = lw.ones(1, int), [reader(read), reader(lambda _, k: read(thing, k))]
    before = read(thing, 1)
    assert [launched(kernels[0], x, thing), launched(kernels[1], x, None)] == [before] * 2
    change(thing)
    assert (after := read(thing, 1)) != before
    assert [launched(kernels[0], x, thing), launched(kernels[1], x, None)] == [after] * 2


def setter(name, value):
    return lambda thing: object.__setattr__(thing, name, value)


class Plain(np.ndarray):
    pass


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", [np.ndarray, Plain])
@pytest.mark.parametrize(
    ("name", "value"), [("shape", (3, 2)), ("dtype", np.int16), ("strides", (4, 8))]
)
def test_a_table_s_layout_is_set_in_place(kind, name, value):
    table = np.arange(6, dtype=np.int32).reshape(2, 3).view(kind)
    check_change(lambda t, k: t[k, 1] + t.shape[1], table, setter(name, value))


def test_a_record_s_fields_are_renamed_in_place():
    def records():
        return np.array([(1, 2), (3, 4)], [("a", "i4"), ("b", "i4")])

    def rename(array):
        array.dtype.names = "b", "a"

    check_change(lambda t, k: t[k]["a"], records(), rename)

    @lw.kernel
    def first(out, array):
        out[0] = array[0]["a"]

    out, array = np.zeros(1, int), records()
    for expected in (1, 2):
        first.over(1)(out, array)
        assert out[0] == expected
        rename(array)


def instances():
    """Of new classes, which a test may change."""

    class Object:
        gain = 1

        def method(self):
            return 1

    @dataclass
    class Data(Object):
        size: int = 0

    @dataclass(frozen=True)
    class Frozen(Object):
        size: int = 0

    class Named(collections.namedtuple("Named", "size"), Object):
        pass

    return Object(), Data(), Frozen(), Named(0)


def change_class(thing):
    object.__setattr__(thing, "__class__", type("Other", (type(thing),), {"gain": 5}))


@pytest.mark.parametrize("which", range(4))
@pytest.mark.parametrize(
    "change",
    [
        setter("gain", 5),
        setter("method", lambda: 5),
        setter("extra", 5),
        setter("__dict__", {"size": 0, "gain": 5}),
        change_class,
    ],
)
def test_an_instance_comes_to_differ_from_its_class(which, change):
    def read(thing, _):
        return thing.gain + thing.method() + getattr(thing, "extra", 0)

    check_change(read, instances()[which], change)


@pytest.mark.parametrize("which", [1, 2, 3])
@pytest.mark.parametrize("at_first", [{}, {"gain": 1}])
def test_an_argument_that_comes_to_hide_a_class_attribute_is_refused(which, at_first):
    @lw.kernel
    def gain(out, place, things):
        out[place] = things[0].gain

    thing = instances()[which]
    vars(thing).update(at_first)
    assert launched(gain, (thing,)) == 1
    vars(thing)["gain"] = 5
    with pytest.raises(lw.LaunchError, match="its own 'gain'"):
        launched(gain, (thing,))


def test_an_argument_s_attribute_that_is_no_field_is_not_taken_for_missing():
    @lw.kernel
    def extra(out, place, thing):
        out[place] = getattr(thing, "extra", 1)

    thing = instances()[1]
    thing.unread = "anything"
    assert launched(extra, thing) == 1
    thing.extra = 5
    with pytest.raises(lw.CompileError, match="its own 'extra'"):
        launched(extra, thing)


def test_an_argument_s_cached_property_is_not_computed_again_from_changed_fields():
    @dataclass
    class Square:
        side: int

        @functools.cached_property
        def area(self):
            return self.side**2

    @lw.kernel
    def area(out, place, square):
        out[place] = square.area

    square = Square(3)
    assert launched(area, square) == square.area
    square.side = 4
    with pytest.raises(lw.CompileError, match=r"its own 'area'(?s:.*)@property"):
        launched(area, square)


def test_an_instance_that_is_picked_at_run_time_may_not_hide_a_class_attribute():
    first = instances()[1]
    both, x = (first, type(first)()), lw.ones(1, int)
    kernel = reader(lambda _, k: both[k].gain)
    assert launched(kernel, x, None) == 1
    both[1].gain = 5
    with pytest.raises(lw.CompileError, match="its own 'gain'"):
        launched(kernel, x, None)


def test_a_class_gains_a_property():
    thing = instances()[0]
    thing.gain = 2
    five = property(lambda _: 5)
    check_change(lambda t, _: t.gain, thing, lambda t: setattr(type(t), "gain", five))


class Doubled:
    def __get__(self, instance, kind):
        return instance.value * 2.0


class Described:
    value = 1
    doubled = Doubled()
    shifted = functools.partialmethod(lambda self, by: self.value + by, 10)


class Sparse:
    __slots__ = ("value",)


class Forwarding:
    def __getattr__(self, name):
        return getattr(vars(self).get("inner"), name)


def local(value):
    made = threading.local()
    made.value = value
    return made


def give_keyword(function):
    function.keywords["gain"] = 5


@pytest.mark.parametrize(
    ("read", "make", "change"),
    [
        (lambda t, _: t.value, lambda: ctypes.c_float(1.5), lambda t: setattr(t, "value", 2.5)),
        (lambda t, _: t.value, lambda: local(1), lambda t: setattr(t, "value", 5)),
        (lambda t, _: t.doubled, Described, setter("value", 5)),
        (lambda t, _: t.shifted(), Described, setter("value", 5)),
        (lambda t, _: getattr(t, "value", 1), Sparse, setter("value", 5)),
        (lambda t, _: getattr(t, "value", 1), Forwarding, setter("inner", Config(5))),
        (lambda t, _: 5 if t else 1, collections.deque, lambda t: t.append(0)),
        (lambda t, _: 3 in t, collections.deque, lambda t: t.append(3)),
        (lambda t, _: len(f"{t}"), SimpleNamespace, setter("value", 5)),
        (lambda f, _: f(), lambda: functools.partial(lambda gain=1: gain), give_keyword),
        (lambda f, _: f(), lambda: lambda gain=1: gain, setter("__defaults__", (5,))),
        (
            lambda f, _: f(),
            lambda: lambda *, gain=1: gain,
            lambda f: f.__kwdefaults__.update(gain=5),
        ),
        (lambda f, _: f(), lambda: lambda: 1, setter("__code__", (lambda: 5).__code__)),
        (
            lambda kind, _: kind().value,
            lambda: collections.namedtuple("Named", "value", defaults=[1]),
            lambda kind: setattr(kind.__new__, "__defaults__", (5,)),
        ),
    ],
)
def test_what_is_computed_from_an_object_follows_it(read, make, change):
    check_change(read, make(), change)


def test_a_view_of_a_dictionary_and_a_sort_key_follow_it():
    ranks = {"a": 0}
    check_change(lambda t, _: "b" in t, MappingProxyType(ranks), lambda _: ranks.update(b=1))

    def first(key, _):
        return ord(sorted(("a", "b"), key=key)[0])

    check_change(first, lambda name: ranks[name], lambda _: ranks.update(a=2))


def test_an_attribute_that_is_always_a_new_object_is_refused():
    class Fresh:
        def __get__(self, instance, kind):
            return SimpleNamespace(value=1)

    class Holder:
        part = Fresh()

    with pytest.raises(lw.CompileError, match=r"Holder\.part gives another object each time"):
        launched(reader(lambda t, _: t.part.value), lw.ones(1, int), Holder())


class Shifted(np.ndarray):
    def __getitem__(self, key):
        return super().__getitem__(key - 1)


class Cyclic(list):
    def __getitem__(self, key):
        return super().__getitem__(key % len(self))


class Decibels(float):
    def __add__(self, other):
        return 10 * math.log10(10 ** (self / 10) + 10 ** (other / 10))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: np.ma.array([1, 2], mask=[0, 1]), r"masked array(?s:.*)\.filled"),
        (lambda: np.ma.masked, "masked array"),
        (lambda: np.matrix([[1, 2], [3, 4]]), r"matrix: its own __getitem__(?s:.*)np\.asarray"),
        (lambda: np.arange(2).view(Shifted), "Shifted: its own __getitem__"),
        (lambda: Cyclic([1, 2]), "Cyclic: its own __getitem__"),
        (lambda: Decibels(3), "Decibels: its own __add__"),
    ],
)
def test_a_subclass_with_its_own_behaviour_is_refused(make, message):
    thing, x = make(), lw.ones(1, int)

    def default(_, k, table=thing):
        return table[k]

    for read, setting in [(lambda t, k: t[k], thing), (lambda _, k: thing[k], 0), (default, 0)]:
        with pytest.raises(lw.CompileError, match=message):
            launched(reader(read), x, setting)


def test_a_subclass_that_only_holds_its_elements_is_a_table(tmp_path):
    mapped = np.memmap(tmp_path / "table", np.int32, "w+", shape=2)
    check_change(lambda t, k: t[k], mapped, lambda t: t.fill(5))
    records = np.rec.array([(1,), (2,)], [("a", "i4")])
    check_change(lambda t, k: t.a[k], records, lambda t: t.a.fill(5))
