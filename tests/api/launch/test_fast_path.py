"""Each check of the C++ launch path, against the Python that defines it, on seeded inputs."""

import collections
import dataclasses
import enum
import itertools
import math
import random
import types

import numpy as np
import pytest

import lanewise as lw
from lanewise import _native
from lanewise._contract import MAX_DEPTH, MAX_EXTENT, Source, Variant
from lanewise.api.launch import variants
from lanewise.api.launch.launcher import Launcher, Program
from lanewise.api.launch.parameters import Parameters
from lanewise.compiler import guards
from lanewise.compiler.code import Parameter


@pytest.fixture(params=range(4))
def chance(request):
    return random.Random(request.param)


def outcome(act, *args):
    try:
        return act(*args)
    except lw.Error as error:
        return type(error).__mro__, str(error)


class Subarray(lw.Array):
    __slots__ = ()


class NumpySubarray(np.ndarray):
    pass


class Real(float):
    pass


class Colour(enum.IntEnum):
    RED = 1
    BLUE = 2


@dataclasses.dataclass
class Box:
    item: object
    gain = 2


Pair = collections.namedtuple("Pair", "left right")


def as_subarray(array):
    array = array[...]
    array.__class__ = Subarray
    return array


def some_view(chance, array):
    steps = (slice(chance.randrange(2), None, chance.choice([1, 1, 2, -1])) for _ in array.shape)
    view = array[(*steps, ...)]
    return view.T if chance.random() < 0.3 else view


def some_array(chance):
    shape = [chance.choice([0, 1, 2, 3]) for _ in range(chance.randrange(3))]
    dtype = np.dtype(chance.choice(["i1", "i8", "q", "f4", "c8", "i2,f4"]))
    start, make = chance.choice([0, 0, 1]), chance.choice([lw.empty, np.empty])
    memory = make(start + math.prod(shape) * dtype.itemsize, "u1")[start:]
    array = some_view(chance, memory.view(dtype).reshape(shape))
    if chance.random() < 0.2:
        return as_subarray(array) if make is lw.empty else array.view(NumpySubarray)
    return array


SCALARS = [True, 0, -(2**63), 1.5, -0.0, 2j, np.bool_(1), np.int8(3), np.longlong(3), np.int64(3)]
SCALARS += [np.uint64(2**63), np.float16(1), np.float64(1), np.complex64(1j), Real(1)]
CONSTANTS = [None, Colour.RED, Colour.BLUE, math.sin, np.dtype("f4"), np.float32]
BAD = [2**63, -(2**63) - 1, "text", [1], np.longdouble(1), np.zeros(1, ">f4"), np.ma.zeros(1)]
BAD += [np.zeros(1, object), np.datetime64(1, "s"), object()]


def some_value(chance, depth=0):
    kind = chance.choice("aaaassscb" + "tpd" * (depth < 2))
    if kind in "scb":
        return chance.choice({"s": SCALARS, "c": CONSTANTS, "b": BAD}[kind])
    if kind == "a":
        return some_array(chance)
    if kind == "d":
        box = Box(some_value(chance, depth + 1))
        vars(box).update(chance.choice([{}, {}, {"gain": 2}, {"gain": 3}, {"note": 0}]))
        return box
    items = [
        some_value(chance, depth + 1) for _ in range(2 if kind == "p" else chance.randrange(3))
    ]
    return Pair(*items) if kind == "p" else tuple(items)


def nested(depth):
    return (nested(depth - 1),) if depth else 1


def test_equal_cache_keys_mean_equal_types_and_no_bad_argument_has_a_good_key(device, chance):
    kernel = lw.kernel(lambda value: None)
    kernel._dataclasses[Box] = ("item",)
    launch, describe = kernel.over(1), kernel._program.parameters.describe
    values = [some_value(chance) for _ in range(1500)]
    values += [nested(MAX_DEPTH + more) for more in (-1, 0, 1)]
    cached, uncached, alive = {}, [], []
    for value in values:
        arguments = outcome(describe, (value,))
        if isinstance(arguments, tuple) or not arguments.cacheable:
            uncached.append(value)
            continue
        key, objects = launch._key((value,), len(arguments.leaves))  # C++ finds as many leaves
        alive.append(objects)
        assert cached.setdefault(key, arguments.types) == arguments.types, value
    for value, leaves in itertools.product(uncached, range(5)):
        key, _ = launch._key((value,), leaves) or (None, None)
        assert key not in cached, value
    assert len(uncached) > 100 and len(alive) - len(cached) > 100  # there were misses and hits


def test_a_buffer_has_the_type_that_cpp_gives_its_array(device, chance):
    describe = lw.kernel(lambda value: None)._program.parameters.describe
    for _ in range(50):
        shape = [chance.choice([1, 1, 2, 3]) for _ in range(chance.randrange(4))]
        assert describe((lw.Buffer.empty(shape),)).types == describe((lw.empty(shape),)).types


def test_a_subclass_of_array_takes_both_paths_as_an_array(device, slow):
    @lw.kernel
    def bump(x):
        x[lw.index()] += 1

    x = lw.zeros(3, np.int32)
    for _ in range(3):
        bump.over(3)(as_subarray(x))
    assert x.numpy().tolist() == [3] * 3 and slow == ["_launch"]


def test_a_subclass_with_an_adapter_does_not_hit_its_base_s_plan(device):
    class Tail(lw.Array):
        __slots__ = ()

    @lw.kernel
    def bump(x):
        x[0] += 1

    lw.adapt.register(Tail)(lambda array: array[1:])
    x = lw.zeros(2, np.int32)
    (tail := x[...]).__class__ = Tail
    for array in (x, x, tail):
        bump.over(1)(array)
    assert x.numpy().tolist() == [2, 1]


def some_size(chance):
    if chance.random() < 0.85:
        return chance.choice([0, 1, 1, 2, 7, np.int8(3), np.uint64(5), 2**20, 2**30, MAX_EXTENT])
    return chance.choice(
        [-1, np.int8(-1), True, 2.0, None, MAX_EXTENT + 1, 2**64, np.uint64(2**63)]
    )


def some_shape(chance):
    if chance.random() < 0.3:
        return some_size(chance)
    if chance.random() < 0.05:
        return (1,) * chance.choice([64, 65])
    return chance.choice([tuple] * 5 + [list])(
        some_size(chance) for _ in range(chance.randrange(5))
    )


def test_sizes_are_read_alike(chance, slow):
    kernel, paths = lw.kernel(lambda: None), collections.Counter()

    def sizes(make, *args):
        return (launch := make(*args))._rank, launch._sizes

    for _ in range(1500):
        shape = some_shape(chance)
        key = shape, some_shape(chance), chance.choice([None, 0, 0, 1, False]), some_size(chance)
        key = (*key, 0)[: chance.choice([1, 2, 2, 2, 3, 4, 4, 5])]
        for fast, python, *args in [
            (lambda shape, *_: kernel.over(shape), kernel._over, shape, None, None),
            (kernel.__getitem__, kernel._in_groups, key),
        ]:
            slow.clear()
            found = outcome(sizes, fast, *args)
            paths[python.__name__, bool(slow), isinstance(found[1], str)] += 1
            assert found == outcome(sizes, python, *args), args
            if python == kernel._over and not isinstance(found[1], str):
                *others, y, x = 1, 1, *map(int, np.atleast_1d(np.array(shape, object)))
                assert found[1][0] == [x, y, math.prod(others)]
    assert min(paths["spy", *path] for path in [(0, 0), (1, 0), (1, 1)]) > 50


def test_cpp_launches_just_what_python_allows(device, chance, slow, monkeypatch):
    small = {"max_group_size": 12, "max_group_shape": (8, 4, 2), "max_groups": (5, 4, 3)}
    driver = device._impl.driver
    limits = dataclasses.replace(driver.limits, **small, max_global_size=24, shared_bytes=256)
    monkeypatch.setattr(driver, "limits", limits)

    @lw.kernel
    def count(out):
        tile = lw.shared(16, np.int32)
        tile[lw.local_id()] = 1
        lw.atomic.add(out, 0, tile[lw.local_id()])

    out, verdicts = lw.zeros(1, np.int32), collections.Counter()
    read_only = lw.zeros(1, np.int32).imag
    count[1, 1](out)
    expected = 1
    for _ in range(600):
        groups = tuple(chance.choice([1, 1, 1, 1, 0, most, most + 1]) for most in (5, 4, 3))
        group = tuple(chance.choice([1, 1, 1, 1, 2, most, most + 1]) for most in (8, 4, 2))
        shared, array = chance.choice([0, 0, 192, 193]), chance.choice([out] * 9 + [read_only])
        slow.clear()
        is_allowed = outcome(count[groups, group, None, shared], array) is None
        assert is_allowed == (not slow), (groups, group, shared)
        verdicts[is_allowed] += 1
        expected += is_allowed * math.prod(groups) * math.prod(group)
    assert out.item() == expected and min(verdicts[True], verdicts[False]) > 50


def guarded_things():
    """Each kind of guard, with changes that may break it, mend it, or leave it as it is."""
    one, two, cell = object(), object(), types.CellType()
    space, items, table = {"a": one, "b": two}, [one, two], np.arange(6)
    thing, cell.cell_contents = Box(one), one
    function, strided = (lambda: 1), table[::2]
    closure = types.FunctionType((lambda: one).__code__, {}, closure=(cell,))
    code, other_class = function.__code__, type("Other", (Box,), {})
    read = lambda key: [len(space), key in space]  # noqa: E731
    every = [
        guards.Lookup(space, "a", one),
        guards.Lookup(space, "c", guards.MISSING),
        guards.Lookup(vars(thing), "item", one),
        guards.Own(thing, "item", one),
        guards.Own(thing, "note", guards.MISSING),
        guards.Entries(space),
        guards.Attribute(thing, "item", one),
        guards.Attribute(thing, "note", guards.MISSING),
        guards.Cell(closure, 0, one),
        guards.Attribute(function, "__code__", code),
        guards.Class(thing),
        guards.Items(items),
        guards.Items(items, [1]),
        guards.Contents(table),
        guards.Contents(strided),
        guards.Result(read, ("a",), read("a")),
        guards.Result(space.__contains__, ("b",), True),
    ]

    def change(chance):
        value, is_restored = chance.choice([one, two]), chance.random() < 0.5
        match chance.randrange(9):
            case 0 if is_restored:
                space.clear(), space.update(a=one, b=two)
            case 0:
                space[chance.choice("abc")] = value
            case 1:
                space.pop(chance.choice("abc"), None)
            case 2:
                name = chance.choice(["item", "note"])
                setattr(thing, name, value), is_restored or delattr(thing, name)
            case 3:
                cell.cell_contents = value
                if not is_restored:
                    del cell.cell_contents
            case 4:
                function.__code__ = code if is_restored else code.replace()
            case 5:
                thing.__class__ = Box if is_restored else other_class
            case 6:
                items[:] = [one, value, two][: chance.choice([1, 2, 2, 3])]
            case 7:
                table[...] = np.arange(6)
                table[chance.randrange(6)] += not is_restored

    return every, change, (closure, strided)


def test_guards_hold_alike(chance):
    every, change, _subjects = guarded_things()
    kinds = {
        kind for name, kind in vars(guards).items() if isinstance(kind, type) and name[0] != "_"
    }
    assert {guards.Guard, *map(type, every)} == {k for k in kinds if issubclass(k, guards.Guard)}
    natives, seen = [_native.Guards([guard], guards.MISSING) for guard in every], set()
    for _ in range(1000):
        for number, (guard, native) in enumerate(zip(every, natives, strict=True)):
            assert native.hold() == guard.holds(), guard
            seen.add((number, guard.holds()))
        change(chance)
    assert len(seen) == 2 * len(every)


def with_code(kernel, **changes):
    """A launcher of the kernel whose first code has these changes, and the variants asked for."""
    asked = []

    def compile(signature, target):
        asked.append(signature.variant)
        general = dataclasses.replace(signature, variant=Variant.GENERAL | Variant.OVERLAPPING)
        code = kernel._program.compile(general, target)
        return dataclasses.replace(code, **changes) if len(asked) == 1 else code

    return Launcher(Program(kernel._program.options, kernel._program.parameters, compile)), asked


def holds(assumption, words):
    total, fits = 0, lambda number: -(2**63) <= number < 2**63
    for product, factors in assumption:
        for factor in factors:
            if not fits(product := product * words(factor)):
                return False
        if not fits(total := total + product):
            return False
    return total >= 0


def test_assumptions_are_evaluated_on_the_words_that_the_compiler_saw(device, chance):
    kernel = lw.kernel(lambda x, n, k: None)
    inputs = [
        Parameter(source, 0, axis) for source in (Source.SHAPE, Source.STRIDE) for axis in (0, 1)
    ]
    inputs += [
        Parameter(Source.VALUE, 1),
        Parameter(Source.VALUE, 2),
        Parameter(Source.EXTENT, 0, 1),
    ]
    x, verdicts = lw.empty((5, 6), np.int8), collections.Counter()
    for _ in range(20):
        assumption = tuple(
            (
                chance.choice([-3, -1, 1, 2, 2**40]),
                tuple(chance.sample(inputs, chance.randrange(3))),
            )
            for _ in range(3)
        )
        launcher, asked = with_code(kernel, assumptions=(assumption,))
        launcher.over((0, 0))(x, 0, np.int8(0))  # an empty launch needs no variant
        [plan] = launcher._plans.plans()
        for _ in range(20):
            n = chance.choice([-(2**63), -4, 0, 3, 2**23, 2**62])
            values = x[chance.randrange(5) :: chance.choice([1, -2])], n, np.int8(n % 5 - 2)
            launch = launcher.over((1, chance.randrange(1, 9)))
            expected = holds(assumption, variants.words_of(launch, values))
            needed = launch._run(plan, lw.current_stream()._impl, values)
            assert needed == (0 if expected else Variant.GENERAL), (assumption, values)
            verdicts[expected] += 1
        assert asked == [Variant.USUAL]
    assert min(verdicts[True], verdicts[False]) > 30


def test_arrays_count_as_disjoint_only_if_numpy_finds_no_overlap(device, chance):
    kernel, verdicts = lw.kernel(lambda x, y: None), collections.Counter()
    launcher, _ = with_code(kernel, no_alias=True, reads=frozenset([1]), writes=frozenset([0]))
    memory = lw.empty((6, 8), np.int16, memory="host")
    launcher.over(0)(memory, memory)
    [plan] = launcher._plans.plans()

    def some_key():
        return tuple(
            slice(chance.randrange(n), chance.choice([None, 3]), chance.choice([1, 2, 4, -1]))
            for n in memory.shape
        )

    for _ in range(500):
        x, y = memory[some_key()], memory[some_key()]
        is_disjoint = not launcher.over(1)._run(plan, lw.current_stream()._impl, (x, y))
        x, y = x.host_view(), y.host_view()
        assert not np.shares_memory(x, y) if is_disjoint else np.may_share_memory(x, y)
        verdicts[is_disjoint, np.may_share_memory(x, y)] += 1
    assert min(verdicts[each] for each in [(1, 0), (1, 1), (0, 1)]) > 5


@lw.kernel
def echo(out, x, n, k, z, weak):
    if lw.global_id(0) + lw.global_id(1) + lw.global_id(2) == 0:
        sizes = [(lw.num_groups(axis), lw.group_size(axis)) for axis in (0, 1, 2)]
        bits = lw.bitcast(z.real, np.int32), lw.bitcast(z.imag, np.int32)
        narrowed = lw.bitcast(np.float32(1) * weak, np.int32)
        dynamic = len(lw.dynamic_shared(np.uint8))
        values = *x.shape, *x.strides, n, k, *sizes[0], *sizes[1], *sizes[2], dynamic
        for place, value in enumerate((*values, x[0, 0], *bits, narrowed)):
            out[place] = value


def test_a_kernel_gets_the_words_that_python_predicts_on_both_paths(device, chance, slow):
    memory, out = lw.asarray(np.arange(48, dtype=np.int32).reshape(6, 8)), lw.zeros(17, np.int64)
    parameters = [
        Parameter(each, 1, axis) for each in (Source.SHAPE, Source.STRIDE) for axis in (0, 1)
    ]
    parameters += [Parameter(Source.VALUE, 2), Parameter(Source.VALUE, 3)]
    parameters += [
        Parameter(each, 0, k) for k in range(3) for each in (Source.GROUPS, Source.GROUP_SIZE)
    ]
    for _ in range(20):
        x = memory[chance.randrange(4) :: chance.choice([1, 2, -1]), chance.randrange(6) :]
        n, k = chance.randrange(-(2**63), 2**63), np.uint16(chance.randrange(2**16))
        z, weak = np.complex64(complex(chance.random(), -chance.random())), chance.random()
        groups, group = ([chance.randrange(1, 4) for _ in range(3)] for _ in range(2))
        launch = echo[tuple(groups), tuple(group), None, chance.randrange(64)]
        words = variants.words_of(launch, values := (out, x, n, k, z, weak))
        expected = [*map(words, [*parameters, Parameter(Source.SHARED_BYTES)]), x[0, 0]]
        expected += np.float32([z.real, z.imag, weak]).view(np.int32).tolist()
        echo._clear_cache()
        for path in ["_launch"], []:
            out.fill(0), slow.clear()
            launch(*values)
            assert slow == path and out.numpy().tolist() == expected


def test_a_program_needs_no_source_text_of_its_own(device, slow):
    @lw.kernel
    def fill(x, value):
        x[lw.index()] = value

    parameters = Parameters(eval("lambda target, value=5: None"), "built")
    launcher = Launcher(Program(fill._program.options, parameters, fill._program.compile))
    launcher.over(2)(x := lw.zeros(3, np.int32), value=4)
    launcher.over(1)(x)
    assert x.numpy().tolist() == [5, 4, 0] and slow == ["_launch"]
