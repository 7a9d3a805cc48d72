"""A kernel keeps no constant alive, and only so much code. What is in use stays usable."""

import dataclasses
import functools
import gc
import linecache
import threading
import types
import weakref

import cloudpickle
import numpy as np
import pytest

import lanewise as lw
from lanewise.api.launch import plan_cache
from lanewise.api.pickling import format as pickle_format
from lanewise.compiler.source import snapshots
from lanewise.runtime.code import modules
from lanewise.runtime.contexts.context import devctx_of

pytestmark = [
    pytest.mark.usefixtures("device"),
    pytest.mark.filterwarnings("ignore:.*keeps being a new object"),
]


class Model:
    def __init__(self, gain, size=1):
        self.gain, self.weights, self.table = gain, np.empty(size, np.uint8), np.array([gain])

    def __call__(self, x):
        return self.gain * x

    def looked_up(self, x):
        return self.table[0] * x

    def if_there(self, x):
        return self.gain * x if self else 0


@dataclasses.dataclass
class Slotted:
    __slots__ = ("model",)
    model: Model

    def apply(self, x):
        return self.model(x)


@dataclasses.dataclass(frozen=True)
class Frozen:
    model: object
    shape: tuple = (1, 1)

    def apply(self, x):
        return self.model(x) * self.shape[0]


def applier():
    @lw.kernel
    def apply(out, function: lw.Const[object]):
        out[0] = function(2)

    return apply


def run(kernel, *arguments):
    """Twice, so that C++ has its turn."""
    out = lw.zeros(1, np.int64)
    kernel.over(1)(out, *arguments)
    first = out.item()
    out.fill(0)
    kernel.over(1)(out, *arguments)
    assert out.item() == first
    return first


def test_forty_large_objects_that_are_passed_as_bound_methods_are_freed():
    apply = applier()
    for gain in range(40):
        model = Model(gain, 40_000_000)
        weights = weakref.ref(model.weights)
        assert run(apply, model.looked_up) == 2 * gain
        del model
        assert weights() is None


def hosted(model):
    def call(x: int) -> int:
        return model(x)

    return lw.host_function(call)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: model.__call__,
        lambda model: model.if_there,
        lambda model: lambda x: model(x),
        lambda model: lambda x, own=model: own.gain * x,
        lambda model: functools.partial(Model.__call__, model),
        lambda model: Frozen(model).apply,
    ],
)
def test_a_constant_is_freed_as_it_is_dropped(wrap):
    apply = applier()
    for gain in range(3):
        function = wrap(model := Model(gain))
        weights = weakref.ref(model.weights)
        assert run(apply, function) == 2 * gain
        del model, function
        assert weights() is None


def in_a_cycle(model):
    model.inner = inner = Model(model.gain)
    inner.outer, model.step = model, lambda x: model.inner(x)
    return model.step


def reader_of(container, read):
    return lambda x: read(container)(x)


@pytest.mark.parametrize(
    "wrap",
    [
        in_a_cycle,
        hosted,
        lambda model: Slotted(model).apply,
        lambda model: functools.partial(lambda x, own: own(x), own=model),
        lambda model: reader_of([(model,)], lambda items: items[0][0]),
        lambda model: reader_of({"a": model}, lambda items: items["a"]),
        lambda model: reader_of(types.SimpleNamespace(a=model), lambda space: space.a),
    ],
)
def test_a_constant_in_a_cycle_or_a_container_is_freed_by_the_collector(wrap):
    apply = applier()
    for gain in range(3):
        function = wrap(model := Model(gain))
        weights = weakref.ref(model.weights)
        assert run(apply, function) == 2 * gain
        del model, function
        lw.synchronize(), gc.collect()
        assert weights() is None


def test_dictionaries_in_turn_are_freed_by_the_next_compile():
    @lw.kernel
    def read(out, settings: lw.Const[dict]):
        out[0] = settings["model"].gain

    earlier = []
    for gain in range(5):
        settings = {"model": Model(gain)}
        assert run(read, settings) == gain and not any(each() for each in earlier)
        earlier.append(weakref.ref(settings["model"]))


MODEL = TABLE = None


def test_a_global_is_freed_when_it_is_rebound(monkeypatch):
    global MODEL, TABLE

    @lw.kernel
    def read(out):
        out[0] = MODEL(TABLE[0])

    MODEL, TABLE = Model(3), np.arange(1000)[5:7]
    held = [weakref.ref(each) for each in (MODEL, TABLE.base)]
    assert run(read) == 15
    MODEL, TABLE = None, None
    assert not any(each() for each in held)
    MODEL, TABLE = Model(4), np.arange(2, 4)
    assert run(read) == 8


def test_a_kernel_that_a_loop_makes_is_freed_with_its_closure():
    def make(model):
        @lw.kernel
        def read(out):
            out[0] = model.gain

        return read

    for gain in range(3):
        kernel = make(model := Model(gain))
        held = [weakref.ref(each) for each in (kernel, model)]
        assert run(kernel) == gain
        kernel[1, 1](lw.zeros(1, np.int64))
        del kernel, model
        assert not any(each() for each in held)


def test_a_launch_keeps_its_kernel():
    launch, out = applier().over(1), lw.zeros(1, np.int64)
    gc.collect()
    launch(out, Model(4))
    assert out.item() == 8


def test_an_object_at_the_address_of_a_freed_one_gets_its_own_code():
    apply, addresses = applier(), []
    for gain in range(12):
        model = Model(gain)
        addresses.append(id(model))
        assert run(apply, model) == 2 * gain
        del model
    assert len(set(addresses)) < len(addresses)


def test_equal_constants_share_code_after_the_first_is_freed(compiles):
    apply, model = applier(), Model(3)
    for _ in range(4):
        assert run(apply, Frozen(model, tuple([5, 1])).apply) == 30  # noqa: C409
        gc.collect()
    assert compiles == ["apply"]


def test_a_bound_method_takes_the_fast_path(slow):
    apply, models = applier(), [Model(1), Model(2)]
    assert [run(apply, model.looked_up) for model in models * 2] == [2, 4] * 2
    assert slow == ["_launch"] * 2


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr(plan_cache, "MAX_PLANS", 4)
    monkeypatch.setattr(plan_cache, "MAX_VERSIONS", 3)
    loaded = devctx_of(None).kernels
    monkeypatch.setattr(loaded, "shared", functools.lru_cache(2)(loaded.load))
    return loaded


def storer():
    @lw.kernel
    def store(out, number: lw.Const[int]):
        out[0] = number

    return store


def test_code_for_ever_new_constants_is_unloaded(little_room, compiles):
    store = storer()
    before = len(little_room.loaded)
    assert [run(store, number) for number in range(30)] == list(range(30))
    assert len(store._plans.plans()) == 4 and len(little_room.loaded) <= before + 4 + 2
    compiles.clear()
    assert [run(store, number) for number in (29, 26, 0)] == [29, 26, 0]
    assert compiles == ["store"]


def test_cycling_through_many_constants_compiles_each_once(compiles):
    store, numbers = storer(), list(range(modules.RECENT + 10))
    assert [run(store, number) for number in numbers * 2] == numbers * 2
    assert len(compiles) == len(numbers)


def test_cycling_through_globals_compiles_for_each_once(compiles, slow):
    @lw.kernel
    def read(out):
        out[0] = model.gain

    models = [Model(gain) for gain in range(5)]
    for model in models * 3:
        assert run(read) == model.gain
    assert len(compiles) == len(slow) == 5


def test_versions_for_globals_are_bounded(little_room):
    @lw.kernel
    def read(out):
        out[0] = len(lw.private(size, np.int8))

    for size in range(1, 9):
        assert run(read) == size
    assert len(read._plans.plans()) == 3


def test_evicted_code_still_runs_in_a_graph_and_behind_other_work(little_room, hold):
    store, apply, stream = storer(), applier(), lw.Stream()
    recorded, queued = lw.zeros(2, np.int64), lw.zeros(2, np.int64)
    with lw.capture() as graph:
        store.over(1)(recorded, 100)
        apply.over(1)(recorded[1:], Model(7).looked_up)
    lw.synchronize()
    release = hold(stream)
    store.over(1, stream)(queued, 200)
    apply.over(1, stream)(queued[1:], Model(8).looked_up)
    for number in range(10):
        store.over(0)(lw.empty(1, np.int64), number)
    gc.collect(), release(), graph.launch()
    assert (recorded.numpy().tolist(), queued.numpy().tolist()) == ([100, 14], [200, 16])


def test_threads_launch_while_others_free_and_evict(little_room):
    apply, results, device = applier(), {}, lw.device()

    def work(first):
        lw.set_device(device)
        for gain in range(first, first + 12):
            results[gain] = run(apply, Model(gain).looked_up), run(apply, kept[gain % 6])

    kept = [Model(gain) for gain in range(6)]
    threads = [threading.Thread(target=work, args=[first]) for first in (0, 12, 24)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert results == {gain: (2 * gain, 2 * (gain % 6)) for gain in range(36)}


def test_only_so_many_source_texts_are_kept(monkeypatch, tmp_path):
    monkeypatch.setattr(snapshots, "MAX_FILES", 3)
    monkeypatch.setattr(snapshots, "_texts", {})
    kernels = []
    for number in range(6):
        (path := tmp_path / f"{number}.py").write_text(f"def f(out):\n    out[0] = {number}\n")
        exec(compile(path.read_text(), path, "exec"), namespace := {})
        kernels.append(lw.kernel(namespace["f"]))
        path.unlink()
    assert len(snapshots.all_texts()) == 3
    assert [run(kernel) for kernel in kernels] == list(range(6))


def test_the_text_of_an_unpickled_kernel_goes_with_it():
    @lw.kernel
    def unpickled(out):
        out[0] = 5

    copy = cloudpickle.loads(cloudpickle.dumps(unpickled))
    filename = copy.__wrapped__.__code__.co_filename
    assert run(copy) == 5 and filename in linecache.cache
    del copy
    pickle_format._open_once.cache_clear(), gc.collect(), gc.collect()
    assert filename not in linecache.cache
