"""Kernels that their receiver can't import travel with their source and all that they read."""

import copy
import copyreg
import dataclasses
import enum
import functools
import gc
import math
import os.path
import pickle
import pickletools
import sys
import threading
import traceback
import types
import weakref
from dataclasses import InitVar, dataclass, field
from typing import ClassVar, NamedTuple

import cloudpickle
import numpy as np
import pytest

import lanewise as lw
from lanewise.atomic import add
from runtime import delays

OFFSET = 100


def sent(thing):
    return pickle.loads(pickle.dumps(thing))


def result(kernel, *args, size=4):
    out = np.zeros(size, np.int64)
    kernel.over(size)(out, *args)
    return out.tolist()


def scaler(factor):
    @lw.kernel
    def scale(out):
        """Its docstring."""
        out[lw.index()] = factor * lw.index() + OFFSET

    return scale


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("pickler", [pickle, cloudpickle], ids=["pickle", "cloudpickle"])
def test_a_closure_takes_the_values_of_that_moment(device, monkeypatch, pickler, protocol):
    data = pickler.dumps([scaler(2), scaler(3)], protocol)
    monkeypatch.setitem(globals(), "OFFSET", 0)
    twice, thrice = pickle.loads(data)
    assert (result(twice), result(thrice)) == ([100, 102, 104, 106], [100, 103, 106, 109])
    assert type(twice) is lw.Kernel and (twice.__name__, twice.__doc__) == (
        "scale",
        "Its docstring.",
    )


def test_the_same_bytes_give_the_same_kernel_and_a_copy_pickles_again():
    kernel = scaler(5)
    first = sent(kernel)
    assert first is not kernel and sent(kernel) is first
    assert result(sent(first)) == [100, 105, 110, 115]
    assert copy.copy(kernel) is kernel is copy.deepcopy(kernel)


def test_a_large_one_isn_t_kept():
    table = np.ones(1 << 18)

    @lw.host_function
    def ask() -> int:
        return int(table.sum())

    data = pickle.dumps(lw.kernel(lambda out: add(out, 0, ask())))
    copied = pickle.loads(data)
    assert result(copied)[0] == 4 * len(table)
    watch = weakref.ref(copied)
    del copied
    gc.collect()
    assert watch() is None


def test_options_defaults_and_constants_are_kept(device):
    @lw.kernel(wraparound=False, name="other name")
    def fill(out, length: lw.Const[int], step: "lw.Const[int]" = 2, *, back=0):
        scratch = lw.private(length * step, np.int64)
        out[lw.index() - back] = len(scratch)

    kernel = sent(fill)
    assert result(kernel, 3) == [6] * 4 and repr(kernel) == "<lanewise.Kernel other name>"
    with pytest.raises(IndexError):
        kernel.over(4)(np.zeros(4, int), 3, back=1)


def test_helpers_of_every_form_come_along(device):
    def plus_one(function):
        @functools.wraps(function)
        def wrapper(*args):
            return function(*args) + 1

        return wrapper

    @plus_one
    def square(x, power=lambda x: x * x):
        text = """a string
that starts a line"""
        return power(x) + len(text)

    def line(slope, x):
        return slope * x

    both = (lambda x: x + 10, lambda x: (lambda y: 20 * y)(x))
    thrice, table, names = functools.partial(line, 3), np.int64([5, 6, 7, 8]), {"key": 1000}

    @lw.kernel
    def compute(out):
        i = lw.index()
        total = square(i) + both[0](i) + both[1](i) + thrice(i) + table[i] + names["key"]
        add(out, i, total + math.floor(2.5) + lw.random.integers(1, i, 9) + delays.delay(i, 1))

    assert result(sent(compute)) == result(compute)
    assert result(sent(lw.kernel(lambda out: add(out, 0, table[1]))))[0] == 24


def classes():
    class Mode(enum.IntEnum):
        UP = 1
        DOWN = -1

        def signed(self, x):
            return x * self.value

    class Planet(enum.Enum):
        EARTH = (6, 3)
        HOME = EARTH

        def __init__(self, mass, radius):
            self.density = mass // radius

    class Pair(NamedTuple):
        low: int
        high: "int" = 7

        @property
        def span(self):
            return self.high - self.low

    @dataclass
    class Base:
        x: int
        unit: ClassVar[int] = 1000
        __secret = 5

        def secret(self):
            return self.__secret

    @dataclass
    class Vector(Base):
        y: int = field(default_factory=lambda: 20)

        def __post_init__(self):
            assert self.x >= 0, "negative"

        def __add__(self, other):
            return Vector(self.x + other.x, self.y + other.y)

        @classmethod
        def level(cls, x):
            return cls(x, x)

        @staticmethod
        def three():
            return 3

    @dataclass(frozen=True, slots=True, kw_only=True)
    class Settings:
        mode: Mode
        pair: Pair = Pair(1)  # noqa: RUF009

    return Mode, Planet, Pair, Vector, Settings


@pytest.mark.parametrize("touched", [False, True])
def test_classes_come_along(device, touched):
    Mode, Planet, Pair, Vector, Settings = classes()
    if touched:  # as Dask does for its tokens, which gives the classes methods with no file
        pickle.loads(cloudpickle.dumps([Mode, Pair, Vector, Settings]))
    settings, origin = Settings(mode=Mode.DOWN), Vector(1, 2)
    by_mode = {Mode.UP: 1}

    @lw.kernel
    def compute(out, start):
        v = Vector(start + lw.index()) + origin + Vector.level(2)
        total = v.x + v.y + v.unit + v.three() + v.secret() + Planet.EARTH.density
        total += settings.pair.span + Pair(lw.index()).span + by_mode[Mode.UP]
        out[lw.index()] = settings.mode.signed(total) * (Planet.HOME is Planet.EARTH)

    kernel = sent(compute)
    assert result(kernel, 0) == result(compute, 0) == [-1051] * 4
    with pytest.raises(AssertionError, match="negative"):
        result(kernel, -1)


@pytest.mark.parametrize("carry", [lambda value: value, cloudpickle.dumps], ids=["own", "sent"])
def test_arguments_match_the_classes_that_came_with_it(device, carry):
    Mode, _, Pair, _, Settings = classes()

    @lw.kernel
    def choose(out, mode, both, kind):
        settings, pair = both
        tests = mode is Mode.DOWN, isinstance(settings, Settings), settings.mode is Mode.UP
        for i, test in enumerate((*tests, kind is Pair and pair.span == 5)):
            out[i] = test

    arguments = carry((Mode.DOWN, (Settings(mode=Mode.UP), Pair(2)), Pair))
    arguments = pickle.loads(arguments) if isinstance(arguments, bytes) else arguments
    kernel = sent(choose)
    assert result(kernel, *arguments) == result(kernel, *arguments) == [1, 1, 1, 1]
    assert result(kernel, Mode.UP, *arguments[1:]) == [0, 1, 1, 1]
    assert result(lw.kernel(kernel, checks=False), *arguments) == [1, 1, 1, 1]
    assert result(kernel.over(4).compile(np.zeros(4, int), *arguments), *arguments) == [1, 1, 1, 1]


def test_a_constant_matches_them_and_may_change(device):
    Mode, *_ = classes()

    @dataclass
    class Config:
        mode: Mode

    @lw.kernel
    def choose(out, config: lw.Const[Config]):
        out[0] = isinstance(config, Config) + 2 * (config.mode is Mode.UP)

    kernel, config, out = sent(choose), Config(Mode.UP), lw.zeros(1, int)
    for config.mode, expected in [(Mode.UP, 3), (Mode.UP, 3), (Mode.DOWN, 1)]:
        kernel.over(1)(out, config)
        assert out[0] == expected


def test_the_receiver_s_adapters_apply(device):
    Mode, *_ = classes()

    @dataclass
    class Image:
        pixels: list

    @lw.adapt.register(Image)
    def _(image):
        return len(image.pixels), Mode.UP

    @lw.kernel
    def measure(out, image: Image):
        out[lw.index()] = image[0] * (image[1] is Mode.UP)

    assert result(sent(measure), Image([1, 2, 3])) == [3] * 4


def test_a_cached_function_and_a_kernel_may_refer_to_themselves(device):
    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    @lw.host_function
    def ask(n: int) -> int:
        return fibonacci(n) + len(count.__name__)

    @lw.kernel
    def count(out, size: lw.Const[int], start=80):
        out[0] = ask(start) + len(lw.private(size, int))

    assert result(sent(count), 2, size=1) == [23_416_728_348_467_685 + 5 + 2]


def test_host_functions_come_along_and_share_their_variables(device, capsys):
    Mode, _, Pair, *_ = classes()
    calls = 0

    @dataclass
    class Counter:
        start: InitVar[int]
        count: int = 0

        def __post_init__(self, start):
            self.count = start

    class Asker:
        __slots__ = ("weight",)

        def __init__(self):
            self.weight = 10

        def __call__(self, i: np.int32) -> tuple[int, Mode]:
            nonlocal calls
            calls += 1
            return self.weight * i + dataclasses.replace(Counter(3), start=4).count, Mode.DOWN

    ask = lw.host_function(Asker())

    @lw.host_function
    def tell(pair: Pair) -> "int":
        return calls + pair.span + len(os.path.basename("a/bc")) + (talk is not None)

    @lw.kernel(name=f"talk on {device}")  # so that each device's test opens a copy of its own
    def talk(out):
        number, mode = ask(1)
        print(mode.name, tell(Pair(0, 100)))
        out[0] = number

    assert result(sent(talk), size=1) == [14]
    assert (capsys.readouterr().out, calls) == ("DOWN 104\n", 0)
    assert result(sent(talk), size=1) == [14]  # the same bytes, so the same copy and variables
    assert (capsys.readouterr().out, calls) == ("DOWN 105\n", 0)


class Importable(Exception):
    pass


def test_a_failure_shows_the_source_and_its_line(device):
    class Local(ValueError):
        def __init__(self, i):
            super().__init__(f"at {i}")

    def check(i, kind):
        if i == 2:
            raise kind(i)  # the line

    @lw.kernel
    def fail(out, local: lw.Const[bool]):
        check(lw.index(), Local if local else Importable)

    with pytest.raises(Importable):
        result(sent(fail), False)
    with pytest.raises(ValueError, match="at 2") as caught:
        result(sent(fail), True)
    frame = traceback.extract_tb(caught.tb)[-1]
    assert (frame.line, frame.lineno) == (
        "raise kind(i)  # the line",
        check.__code__.co_firstlineno + 2,
    )
    assert frame.filename.startswith(__file__)


def test_a_module_that_can_t_be_imported_sends_what_is_read(device, monkeypatch):
    config = types.ModuleType("config")
    config.size, config.lock = 7, threading.Lock()
    monkeypatch.setitem(sys.modules, "config", config)

    @lw.kernel
    def fill(out):
        out[lw.index()] = config.size

    data = pickle.dumps(fill)
    monkeypatch.delitem(sys.modules, "config")
    assert result(pickle.loads(data)) == [7] * 4


def test_cloudpickle_s_choice_of_modules_is_followed(device):
    assert sent(delays.mix) is delays.mix
    cloudpickle.register_pickle_by_value(delays)
    try:
        data = cloudpickle.dumps(delays.mix)
    finally:
        cloudpickle.unregister_pickle_by_value(delays)
    assert b"state ^= state << 13" in data
    assert result(pickle.loads(data), np.arange(4), 1) == [0, 1, 2, 3]


def test_it_holds_no_bytecode_and_names_none_of_our_modules():
    Mode, Planet, Pair, Vector, Settings = classes()
    ask = lw.host_function(lambda: Vector)

    @lw.kernel
    def all_kinds(out):
        add(out, 0, lw.subgroup.size() + ask() + Mode + Planet + Pair + Settings)

    _, (_, data) = copyreg.dispatch_table[lw.Kernel](all_kinds)
    texts = {arg for _, arg, _ in pickletools.genops(data) if isinstance(arg, str)}
    assert "lw.atomic.add" in texts and "CodeType" not in texts
    assert {text for text in texts if text.startswith("lanewise")} == {"lanewise"}


def test_what_can_t_be_pickled_is_named():
    lock, namespace = threading.Lock(), {}
    exec("def sourceless(): return 1", namespace)
    sourceless = namespace["sourceless"]
    sourceless.__code__ = sourceless.__code__.replace(co_consts=(None, 2))

    def fine():
        return OFFSET

    held = [fine, lock]

    @lw.host_function
    def locked() -> int:
        return len(held)

    refused = {
        r"locked reads `held`, and cannot pickle '_thread\.lock'": lw.kernel(lambda: locked()),
        "sourceless has no source": lw.kernel(lambda: sourceless()),
        "pickle the kernel": scaler(1).over(4).compile(np.zeros(4)),
        "launch can't be pickled": scaler(1).over(4),
    }
    for message, thing in refused.items():
        with pytest.raises(TypeError, match=message) as caught:
            pickle.dumps(thing)
        assert isinstance(caught.value, lw.Error)


def test_what_can_t_be_opened_is_explained():
    load, (version, data) = copyreg.dispatch_table[lw.Kernel](lw.kernel(lambda: os))
    for bad, kind, message in [
        (data.replace(b"\x8c\x02os", b"\x8c\x02o_"), ImportError, "No module named 'o_'"),
        (data[:-9], ValueError, "can't be opened"),
        (pickle.dumps(5), ValueError, "can't be opened"),
    ]:
        with pytest.raises(kind, match=message) as caught:
            load(version, bad)
        assert isinstance(caught.value, lw.Error)


SCRIPT = """
import enum, pickle, sys
from dataclasses import dataclass

class Mode(enum.Enum):
    A, B = 1, 2

class Stop(Exception):
    pass

@dataclass
class Line:
    slope: int

    def at(self, x):
        return self.slope * x + SHIFT

SHIFT = 1

@lw.kernel
def plot(out, line: Line, mode):
    if mode is Mode.B:
        raise Stop
    out[lw.index()] = line.at(lw.index())
"""


def test_a_script_s_kernel_runs_where_the_script_is_gone(python, tmp_path):
    store = repr(str(tmp_path / "stored"))
    wrote = python(
        SCRIPT
        + f"""
import cloudpickle
with open({store}, "wb") as file:
    pickle.dump(plot, file)
    cloudpickle.dump((lw.zeros(3, int), Line(5), Mode.A), file)
"""
    )
    read = python(  # in place of that script
        f"""
import pickle, sys

class Stop(Exception):
    pass

@lw.kernel
def plot(out, line, mode):
    pass

with open({store}, "rb") as file:
    plot = pickle.load(file)
    print("llvmlite" in sys.modules)
    out, line, mode = pickle.load(file)
plot.over(3)(out, line, mode)
print(out.numpy())
try:
    plot.over(3)(out, line, type(mode).B)
    lw.synchronize()
except Stop:
    print("stopped")
"""
    )
    assert (wrote.stderr, read.stderr, read.stdout) == ("", "", "False\n[ 1  6 11]\nstopped\n")


def test_a_script_s_kernel_follows_its_pickler_s_rule_for_functions(python):
    """`pickle` gave the worker's own kernel before copies were sent, and programs rely on that."""
    done = python(
        """
        import cloudpickle, multiprocessing, pickle
        SCALE = 1

        @lw.kernel
        def fill(out):
            assert LIMIT
            out[0] = SCALE

        def prepare():
            global SCALE, LIMIT
            SCALE = LIMIT = 2

        def run(kernel):
            kernel = pickle.loads(kernel) if isinstance(kernel, bytes) else kernel
            kernel.over(1)(out := np.zeros(1, int))
            return int(out[0]), kernel is fill

        if __name__ == "__main__":
            SCALE = LIMIT = 3
            with multiprocessing.get_context("spawn").Pool(1, prepare) as pool:
                print(pool.map(run, [fill, cloudpickle.dumps(fill)]))
        """,
        PYTHONOPTIMIZE="1",  # with which the bytecode doesn't name LIMIT
    )
    assert (done.stdout, done.stderr) == ("[(2, True), (3, False)]\n", "")


def test_a_task_from_cloudpickle_finds_its_source_in_the_script(python):
    done = python(
        """
        import cloudpickle, os, subprocess, sys

        def task():
            @lw.kernel
            def count(out):
                out[lw.index()] = lw.index()

            count.over(3)(out := np.zeros(3, int))
            return out

        data = cloudpickle.dumps(task)
        work = "import pickle, sys; print(pickle.load(sys.stdin.buffer)())"
        worker = [sys.executable, "-c", work]
        subprocess.run(worker, input=data)
        with open(__file__) as file:
            edited = file.read().replace("= lw.index()", "= -lw.index()")
        with open(__file__, "w") as file:
            file.write(edited)
        os.utime(__file__, (0, 0))
        subprocess.run(worker, input=data)
        """
    )
    assert done.stdout == "[0 1 2]\n"
    assert "count has no source, as cloudpickle" in done.stderr


def test_a_script_s_kernel_goes_by_its_name_if_it_can_t_go_whole(python):
    done = python(
        """
        import pickle, threading
        LOCK = threading.Lock()

        @lw.host_function
        def ask() -> bool:
            return LOCK.locked()

        @lw.kernel
        def talk():
            ask()

        print(pickle.loads(pickle.dumps(talk)) is talk)
        """
    )
    assert done.stdout == "True\n"
    assert "RuntimeWarning: talk can't be pickled: ask reads `LOCK`" in done.stderr
