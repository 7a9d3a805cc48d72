"""A number that keeps changing is passed at run time, wherever a kernel reads it from.

`conformance/test_varying.py` compares its results with a constant's.
"""

import dataclasses
import gc
import math
import pickle
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import lanewise as lw

pytestmark = pytest.mark.usefixtures("device")

FEW = 3
TIME = 0.0
MODULE = sys.modules[__name__]


class Plain:
    time = 0.0

    @property
    def later(self):
        return self.time + 0


@dataclasses.dataclass
class Fields:
    time: float = 0.0
    unused: float = 0.0


@dataclasses.dataclass(slots=True)
class Slots:
    time: float = 0.0


def by_global():
    return lambda: TIME, lambda t: setattr(MODULE, "TIME", t)


def by_module():
    return lambda: MODULE.TIME, lambda t: setattr(MODULE, "TIME", t)


def by_closure():
    def change(t):
        nonlocal time
        time = t

    time = 0.0
    return lambda: time, change


def by_attribute(owner):
    nested = types.SimpleNamespace(owner=owner)
    return lambda: nested.owner.time, lambda t: setattr(owner, "time", t)


def by_property():
    owner = Plain()
    return lambda: owner.later, lambda t: setattr(owner, "time", t)


def by_class():
    @dataclasses.dataclass
    class Shared:
        time = 0.0

    return lambda: Shared().time + 0 * Shared.time, lambda t: setattr(Shared, "time", t)


def by_fields():
    owner = Fields()
    return lambda: owner.time, lambda t: vars(owner).update(time=t, unused=-t)


def by_item(table, key):
    return lambda: table[key], lambda t: table.__setitem__(key, t)


def by_get():
    table = {}
    return lambda: table.get("time", 0), lambda t: table.update(time=t)


def reader(read):
    @lw.kernel
    def kernel(out):
        out[lw.index()] = read() * out[0]

    return kernel


@pytest.mark.parametrize(
    "place",
    [
        *(by_global, by_module, by_closure, by_property, by_class, by_fields, by_get),
        lambda: by_attribute(Plain()),
        lambda: by_attribute(Slots()),
        lambda: by_attribute(types.SimpleNamespace()),
        lambda: by_attribute(threading.local()),
        lambda: by_item({}, "time"),
        lambda: by_item([1, 0.0, 2], 1),
    ],
)
def test_a_changing_number_stops_causing_compiles(place, compiles, slow):
    read, change = place()
    kernel, out = reader(read), lw.empty(1, np.float32)
    for step in range(20):
        change(step / 4), out.fill(2)
        kernel.over(1)(out)
        assert out.item() == step / 2
    assert len(compiles) == len(slow) == FEW


def carried(t, x):
    for _ in range(int(x)):
        t += x
    return t


def looped(n, x):
    return sum(k for k in range(n, 2 * n))


USES = [
    (float, lambda t, x: x + 0.5 * t * t - math.sin(2 * math.pi * t) / (1 + t)),
    (float, lambda t, x: x ** (t / 40 + 0.01) + t**x / 1000 + x % t),
    (float, lambda t, x: min(x, t) + np.clip(x, -t, t) + (t if x > t else -t) + int(t)),
    (float, carried),
    (np.float32, lambda t, x: np.sqrt(t) * x - t / 3 if t > 0 else 0),
    (np.float64, lambda t, x: x * np.exp(-t)),
    (complex, lambda z, x: abs(z * z * x + 1 / z)),
    (int, lambda n, x: (int(x) + n) % (n + 1000) + (n >> 1) + max(x, n) + 0.99**n),
    (int, lambda n, x: (1.5, 2.5, 3.5)[n % 3] + (x, -x)[n & 1]),
    (int, looped),
    (int, carried),
    (np.int64, lambda n, x: x * n + n // 3),
    (np.uint8, lambda n, x: x + (n ^ 5)),
]


@pytest.mark.parametrize(("kind", "use"), USES)
def test_ordinary_uses_need_no_constant(kind, use, compiles, slow):
    @lw.kernel
    def kernel(out, x):
        out[0] = use(number, x[0])

    out, x = lw.empty(1, np.float32), lw.asarray(np.float32([3]))
    for step in range(33, 63):
        number = kind(step)
        kernel.over(1)(out, x)
        assert out.item() == pytest.approx(use(number, np.float32(3)), rel=1e-5)
    assert len(compiles) == len(slow) == FEW


def test_seeds_of_any_size_need_few_compiles(compiles):
    @lw.kernel
    def draw(out):
        out[lw.index()] = lw.random.bits(seed, lw.index())

    out = lw.empty(2, np.uint32)
    for seed in np.random.default_rng(0).integers(2**64, size=40, dtype=np.uint64).tolist():
        draw.over(2)(out)
        assert out.numpy().tolist() == [lw.random.bits(seed, k) for k in range(2)]
    assert len(compiles) <= FEW + 2


def test_a_condition_and_a_shape_need_one_compile_for_each_outcome(compiles, slow):
    @lw.kernel
    def kernel(out):
        tile = lw.shared(1 + step // 20, np.int32)
        out[0] = len(tile) * 1000 + step if step % 2 else -step

    out = lw.empty(1, np.int64)
    for step in range(40):
        kernel[1, 1](out)
        assert out.item() == ((1 + step // 20) * 1000 + step if step % 2 else -step)
    assert len(compiles) == len(slow) == 2 + 4


def test_a_flag_and_an_equal_number_need_no_further_compiles(compiles, slow):
    @lw.kernel
    def kernel(out):
        out[0] = gain if flag else size

    out = lw.empty(1, np.int64)
    for step in range(10):
        flag, gain, size = step % 2 == 0, np.float32(7), int("1000")
        kernel.over(1)(out)
        assert out.item() == (7 if flag else 1000)
    assert len(compiles) == len(slow) == 2


def test_checks_that_were_assumed_away_come_back(compiles):
    @lw.kernel
    def shift(out, x):
        out[lw.index()] = x[lw.index() + offset]

    out, x = lw.empty(4, np.int64), lw.asarray(np.arange(20))
    for offset in [*range(17), -2]:
        shift.over(4)(out, x)
        assert out.numpy().tolist() == [(k + offset) % 20 for k in range(4)]
    assert len(compiles) <= FEW + 1
    offset = 17
    with pytest.raises(IndexError, match="index 20 is out of bounds"):
        shift.over(4)(out, x), lw.synchronize()


def test_a_negative_index_counts_from_the_end_as_a_constant_does():
    @lw.kernel(wraparound=False)
    def read(out, x):
        out[0] = x[index]

    out, x = np.empty(1, np.int64), np.arange(10)
    for index in (1, 2, 3, 4, -1, -4):
        read.over(1)(out, x)
        assert out[0] == x[index]


def test_queued_launches_have_the_values_of_their_time(hold):
    @lw.kernel
    def note(out, place):
        out[place] = time

    out, stream = lw.empty(10, np.int64), lw.Stream()
    release = hold(stream)
    for time in range(10):
        note.over(1, stream)(out, time)
    release()
    assert out.numpy().tolist() == list(range(10))


def test_a_name_that_is_deleted_or_is_no_number_any_more(monkeypatch):
    read, change = by_global()
    kernel, out = reader(read), lw.ones(1, np.float32)
    for step in range(5):
        change(step + 1.0), kernel.over(1)(out)
    change("late")
    with pytest.raises(lw.CompileError):
        kernel.over(1)(out)
    monkeypatch.delattr(MODULE, "TIME")
    with pytest.raises(NameError, match="TIME"):
        kernel.over(1)(out)
    change(0.5), kernel.over(1)(out)
    assert out.item() == 60


def test_a_graph_reads_it_at_each_launch(compiles):
    read, change = by_closure()
    kernel, out = reader(read), lw.empty(1, np.float32)
    with lw.capture() as graph:
        out.fill(2), kernel.over(1)(out), kernel.over(1)(out)
    for time in (1.0, 2.0, 3.0, 3.0, 4.0, 0.0, 3.0, 5.0):
        change(time), graph.launch()
        assert out.item() == 2 * time * time
    assert len(compiles) == FEW


def test_it_still_may_not_change_inside_a_capture():
    read, change = by_closure()
    kernel, out = reader(read), lw.ones(1, np.float32)
    for step in range(5):
        change(step + 1.0), kernel.over(1)(out)
    with pytest.raises(RuntimeError, match=r"changed inside lw\.capture"), lw.capture():
        kernel.over(1)(out), change(9.0), kernel.over(1)(out)


def test_compiled_code_follows_it_and_a_binary_keeps_its_value(compiles):
    read, change = by_closure()
    kernel, out = reader(read), lw.empty(1, np.float32)
    for step in range(5):
        change(step + 1.0), kernel.over(1)(out)
    compiled = kernel.over(1).compile(out)
    compiles.clear()
    for step in range(10, 20):
        change(float(step)), out.fill(1), compiled(out)
        assert out.item() == step
    assert len(compiles) == FEW
    out.fill(1), lw.load_module(compiled.binary).kernel("kernel").over(1)(out)
    assert out.item() == 5


def test_a_pickle_has_the_value_of_its_time():
    read, change = by_closure()
    kernel, out = reader(read), lw.ones(1, np.float32)
    for step in range(5):
        change(step + 1.0), kernel.over(1)(out)
    data = pickle.dumps(kernel)
    change(0.0), pickle.loads(data).over(1)(out)
    assert out.item() == 120 * 5


def test_it_is_printed_raised_and_passed_to_the_host(compiles, capsys):
    @lw.host_function
    def double(x: float) -> float:
        return 2 * x

    @lw.kernel
    def tell(out):
        print(f"at {time:.2f}", time)
        if double(time) > out[0]:
            raise ValueError(f"{time} is late")

    out = lw.full(1, 2, np.float32)
    for time in (times := [step / 8 for step in range(9)]):  # noqa: B007
        tell.over(1)(out), lw.synchronize()
    assert capsys.readouterr().out == "".join(f"at {t:.2f} {t}\n" for t in times)
    time = 1.25
    with pytest.raises(ValueError, match=r"1\.25 is late"):
        tell.over(1)(out), lw.synchronize()
    assert compiles.count("tell") == FEW


def test_each_thread_gets_its_own_value():
    local, results, device = threading.local(), {}, lw.device()
    kernel = reader(lambda: local.time if local.time % 2 else -local.time)

    def work(first):
        lw.set_device(device)
        for local.time in range(first, first + 50):
            kernel.over(1)(out := np.ones(1, np.float32))
            kernel.over(1)(array := lw.ones(1, np.float32))
            results[local.time] = out[0], array.item()

    threads = [threading.Thread(target=work, args=[first]) for first in (0, 50, 100)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert results == {t: (t if t % 2 else -t,) * 2 for t in range(150)}


def test_the_owner_of_a_changing_attribute_is_not_kept_alive(compiles):
    class Clock:
        def read(self):
            return self.time

    @lw.kernel
    def note(out, read):
        out[0] = read()

    clock, out = Clock(), lw.empty(1, np.int64)
    for clock.time in range(10):
        note.over(1)(out, clock.read)
        assert out.item() == clock.time
    held = weakref.ref(clock)
    del clock
    gc.collect()
    assert held() is None and len(compiles) == FEW
