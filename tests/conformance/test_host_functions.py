"""A running kernel calls Python, and gets its answer."""

import enum
import threading
import traceback
from typing import NamedTuple

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

import lanewise as lw
from conformance.oracle import failure_count
from time_limits import time_limit  # noqa: F401

pytestmark = [
    pytest.mark.usefixtures("device"),
    pytest.mark.filterwarnings("ignore:apply has been"),
]


class Mode(enum.Enum):
    SLOW = "s"
    FAST = "f"


class Reading(NamedTuple):
    level: np.float32
    mode: Mode


@lw.host_function
def triple(n: int) -> int:
    return 3 * n


def annotated(function, **annotations):
    function.__annotations__ = {name.rstrip("_"): kind for name, kind in annotations.items()}
    return lw.host_function(function)


@lw.kernel
def apply(function, x, out):
    out[lw.index()] = function(x[lw.index()])


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (np.bool_, [True, False]),
        (np.int8, [-128, 127]),
        (np.uint32, [2**32 - 1, 1]),
        (np.int64, [-(2**63), 2**63 - 1]),
        (np.uint64, [2**64 - 1, 2**32]),
        (np.float16, [0.1, -np.inf]),
        (bfloat16, [0.1, -3e38]),
        (np.float32, [1e-45, np.nan]),
        (np.float64, [0.1, -1e300]),
        (np.complex64, [0.1 - 2j, 1j]),
        (bool, [True, False]),
        (int, [-(2**63), 2**40 + 1]),
        (float, [0.1, 5e-324]),
        (complex, [0.1 - 2j, 1j]),
    ],
)
def test_each_type_crosses_both_ways(kind, values):
    seen = []
    x = np.array(values, kind)
    out = np.zeros_like(x)
    apply.over(2)(annotated(lambda v: seen.append(v) or v, v=kind, return_=kind), x, out)
    assert out.tobytes() == x.tobytes()
    assert [type(value) for value in seen] == [kind, kind]


def test_tuples_enums_keywords_and_defaults():
    seen = []

    @lw.host_function
    def sense(at: tuple[int, tuple[float, bool]], *more: int, mode: Mode, gain: int = 2) -> Reading:
        seen.append((at, more, mode, gain))
        return Reading(at[0] * gain + 0.5, Mode.FAST if mode is Mode.SLOW else Mode.SLOW)

    @lw.kernel
    def kernel(out):
        first = sense((out[0], (1, True)), mode=Mode.SLOW)
        level, mode = sense((4, (first.level, False)), 7, out[0], gain=3, mode=first.mode)
        out[0], out[1] = 2 * level, mode is Mode.SLOW

    out = np.array([10, 0], np.int16)
    kernel.over(1)(out)
    assert out.tolist() == [25, 1]
    assert repr(seen) == repr(
        [((10, (1.0, True)), (), Mode.SLOW, 2), ((4, (20.5, False)), (7, 10), Mode.FAST, 3)]
    )


def test_a_million_work_items_call_at_once():
    x = np.arange(1_000_000)
    out = np.zeros_like(x)
    apply.over(x.size)(triple, x, out)
    assert_array_equal(out, 3 * x)


def test_lanes_call_together_and_alone_around_barriers():
    @lw.kernel
    def kernel(out):
        i, total = lw.global_id(), 0
        if i % 7 == 0:
            return
        for k in range(i % 4):
            if i % 2:
                total += triple(k)
            else:
                total -= triple(triple(i))
        lw.barrier()
        out[i] = total + lw.subgroup.any(triple(1) == 3)

    out, i = np.zeros(64 * 96, np.int64), np.arange(64 * 96)
    kernel[64, 96](out)
    expected = np.choose(i % 4, [0, 0, -18 * i, 9]) + 1
    assert_array_equal(out, np.where(i % 7, expected, 0))


def test_a_call_sees_earlier_lines_and_shares_the_host_s_memory(capsys):
    shared = lw.zeros(2, np.int64, memory="host")
    view = shared.host_view()

    @lw.host_function
    def exchange() -> None:
        print("host")
        view[1] = view[0] + 1

    @lw.kernel
    def kernel(shared):
        for _ in range(50):
            shared[0] = 2 * shared[1] % 1001
            print("kernel")
            exchange()

    kernel.over(1)(shared)
    assert shared[1] == (2**50 - 2) % 1001 + 1
    assert capsys.readouterr().out == "kernel\nhost\n" * 50


def look_up(n):
    return {}[n] if n % 100 == 41 else n


@lw.host_function
def picky(n: int) -> int:
    return look_up(n)


@pytest.mark.parametrize("size", [100, 50_000])
def test_an_exception_fails_its_work_item_and_has_both_tracebacks(size):
    x, out = lw.asarray(np.arange(size)), lw.full(size, -1)
    with pytest.raises(KeyError) as caught:
        apply.over(size)(picky, x, out)
        lw.synchronize()
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert [frame.name for frame in frames[-3:]] == ["apply", "picky", "look_up"]
    assert f"work-item {caught.value.args[0]} of apply" in caught.value.__notes__[0]
    assert ("500 in all" in caught.value.__notes__[0]) == (size > 100)
    assert_array_equal(out.numpy(), np.where(x.numpy() % 100 == 41, -1, x.numpy()))


@pytest.mark.parametrize("error", [ValueError, SystemExit, StopIteration])
def test_every_call_may_fail_launch_after_launch(error):
    @lw.host_function
    def broken(n: int) -> int:
        raise error("no")

    x = np.zeros(3000, np.int32)
    for _ in range(2):
        with pytest.raises(error, match="no") as caught:
            apply.over(x.size)(broken, x, x)
        assert failure_count(caught.value) == x.size


@pytest.mark.parametrize(
    ("kind", "result", "error", "problem"),
    [
        (int, 1.5, TypeError, "1.5 of type float, in place of int"),
        (int, None, TypeError, "None of type NoneType, in place of int"),
        (float, "1", TypeError, "in place of float"),
        (bool, 1, TypeError, "in place of bool"),
        (None, 1, TypeError, "in place of None"),
        (tuple[int, int], (1,), TypeError, r"in place of tuple\[int, int\]"),
        (Mode, "s", TypeError, "in place of Mode"),
        (int, 2**63, OverflowError, "doesn't fit int64"),
        (np.uint8, -1, OverflowError, "doesn't fit uint8"),
    ],
)
def test_a_result_of_the_wrong_type_raises(kind, result, error, problem):
    function = annotated(lambda: result, return_=kind)

    @lw.kernel(checks=False)
    def kernel():
        function()

    with pytest.raises(error, match=f"host function <lambda> returned .*{problem}") as caught:
        kernel.over(1)()
        lw.synchronize()
    assert isinstance(caught.value, lw.Error)


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (annotated(lambda n: n), "parameter n has no annotation"),
        (annotated(lambda: 0), "result has no annotation"),
        (annotated(lambda n: n, n=list[int], return_=int), r"list\[int\], which can't cross"),
        (annotated(lambda n: n, n=int, return_=str), "result is annotated str"),
        (annotated(lambda n: n, n=np.ndarray, return_=int), "can't cross"),
        (annotated(lambda n: n, n=np.floating, return_=int), "can't cross"),
        (annotated(lambda n: n, n=tuple[int, ...], return_=int), "can't cross"),
        (annotated(lambda n: n, n="Nowhere", return_=int), "Nowhere"),
        (annotated(lambda n: n, n=int, return_=int), "argument n must be int, not float32"),
        (annotated(lambda n, m: n, n=float, m=float, return_=int), "missing a required argument"),
    ],
)
def test_a_bad_declaration_or_call_is_a_compile_error(function, problem):
    x = np.zeros(1, np.float32)
    with pytest.raises(lw.CompileError, match=problem):
        apply.over(1)(function, x, x)


@pytest.mark.parametrize(
    "action",
    [
        lambda x: lw.synchronize(),
        lambda x: x.numpy(),
        lambda x: x.fill(1),
        lambda x: x.device.synchronize(),
        lambda x: lw.kernel(lambda x: x.fill(2)).over(1)(x),
        lambda x: lw.kernel(lambda x: x.fill(2)).compile(x),
        lambda x: lw.empty(12345, device=x.device, memory="host"),
        lambda x: lw.Stream(x.device),
    ],
)
def test_a_host_function_that_submits_or_waits_gets_an_error(action):
    other, x = lw.zeros(4), np.zeros(1, np.int32)
    function = annotated(lambda n: action(other) and 0, n=int, return_=int)
    with pytest.raises(lw.Error, match="isn't allowed in a host function"):
        apply.over(1)(function, x, x)


def test_a_host_function_is_still_a_function_and_runs_on_one_other_thread():
    threads = set()
    function = annotated(lambda n: threads.add(threading.get_ident()) or n, n=int, return_=int)
    x = np.zeros(500, np.int32)
    apply.over(x.size)(function, x, x)
    assert len(threads) == 1 and threading.get_ident() not in threads
    assert (triple(5), triple.__name__) == (15, "triple")
