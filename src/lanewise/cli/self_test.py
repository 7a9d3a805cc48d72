"""The tests of `lanewise check`: one for each way in which a driver or a target can be at fault.

Each runs on the current device, and none passes unless its work is really done there.
"""

from __future__ import annotations

import io
import math
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import numpy as np

import lanewise as lw

N = 1000
GROUP = 64

TESTS: dict[str, tuple[Callable[[], None], str | None]] = {}
"""Each test, with the device feature that it needs."""


def run(name: str) -> str:
    """Run a test. Gives the reason if it is skipped."""
    test, feature = TESTS[name]
    if feature and feature not in lw.device().features:
        return f"the device has no {feature}"
    with lw.synchronized():
        test()
    return ""


def _test(needs: str | None = None) -> Callable[[Callable[[], None]], None]:
    def register(test: Callable[[], None]) -> None:
        TESTS[test.__name__.strip("_").replace("_", " ")] = test, needs

    return register


def _expect(found: Any, expected: Any, tolerance: float = 0) -> None:
    found, expected = np.broadcast_arrays(np.asarray(found), expected)
    right = np.isclose(found, expected, tolerance, tolerance) if tolerance else found == expected
    if not right.all():
        at = int(np.argmin(right))
        raise AssertionError(
            f"{right.size - right.sum()} of {right.size} values are wrong; "
            f"number {at} is {found.flat[at]}, not {expected.flat[at]}"
        )


def _values(dtype: Any, size: int = N) -> Any:
    return ((np.arange(size) * 37) % 101 - 50).astype(dtype)


def _map(function: Callable[[Any], Any], values: Any, tolerance: float = 0) -> None:
    """Check that a kernel maps the values as plain Python does."""

    @lw.kernel
    def apply(x: Any, out: Any) -> None:
        out[lw.index()] = function(x[lw.index()])

    out = lw.full(values.shape, 99, values.dtype)
    apply.over(values.shape)(lw.asarray(values), out)
    _expect(out, np.reshape([function(each) for each in values.flat], values.shape), tolerance)


@lw.kernel
def _step(x: Any, k: int) -> None:
    x[lw.index()] = 3 * x[lw.index()] + k


def _count(dtype: Any, **place: Any) -> None:
    @lw.kernel
    def count(bins: Any) -> None:
        lw.atomic.add(bins, lw.index() % 7, 1)

    bins = lw.zeros(7, dtype, **place)
    count.over(N)(bins)
    _expect(bins, np.bincount(np.arange(N) % 7))


@_test()
def _copies() -> None:
    values = _values(np.int32, 1 << 20)
    x = lw.asarray(values).copy()
    x[5:100] = values[5:100] = 0x01020304
    _expect(x, values)


@_test()
def _integers() -> None:
    _map(lambda x: (x // 7 * 1000 + x % -3 << 33) ^ x, _values(np.int64).reshape(25, 40))


@_test()
def _math() -> None:
    def function(x: Any) -> Any:
        return math.sin(x) * math.exp(-x / 50) + math.log(51 + x) / math.sqrt(60 + x)

    _map(function, _values(np.float32), 1e-5)


@_test(needs="float64")
def _float64() -> None:
    _map(lambda x: math.tanh(x / 30) + math.cos(x), _values(np.float64), 1e-13)


@_test()
def _half_and_complex() -> None:
    _map(lambda x: x / 4 + 1, _values(np.float16))
    _map(lambda z: z * z + 2j, _values(np.complex64) + 1j)


@_test()
def _strides() -> None:
    values = _values(np.int32).reshape(25, 40)
    x = lw.asarray(values)
    _step.over((20, 25))(x.T[::-2], 1)
    values.T[::-2] = 3 * values.T[::-2] + 1
    _expect(x, values)


@_test()
def _groups() -> None:
    @lw.kernel
    def mirror(x: Any) -> None:
        fixed, dynamic = lw.shared(GROUP, np.int32), lw.dynamic_shared(np.int32)
        k = lw.local_id()
        fixed[k], dynamic[k] = x[lw.global_id()], lw.group_id()
        lw.barrier()
        x[lw.global_id()] = fixed[GROUP - 1 - k] + dynamic[(k + 33) % GROUP]

    values = _values(np.int32, 5 * GROUP)
    mirror[5, GROUP, None, 4 * GROUP](x := lw.asarray(values))
    _expect(x, (values.reshape(5, GROUP)[:, ::-1] + np.arange(5)[:, None]).ravel())


@_test()
def _subgroups() -> None:
    @lw.kernel
    def exchange(x: Any) -> None:
        value = x[lw.global_id()]
        x[lw.global_id()] = 100 * lw.subgroup.cumsum(value) + lw.subgroup.shuffle_xor(value, 1)

    size = lw.device().limits.subgroup_size
    values = _values(np.int32, 2 * GROUP)
    exchange[2, GROUP](x := lw.asarray(values))
    sums = values.reshape(-1, size).cumsum(axis=1).ravel()
    _expect(x, 100 * sums + values[np.arange(values.size) ^ (size > 1)])


@_test()
def _atomics() -> None:
    _count(np.int32)
    _count(np.float32)


@_test(needs="atomic64")
def _atomic64() -> None:
    _count(np.int64)


@_test(needs="host_atomics")
def _host_atomics() -> None:
    _count(np.int32, memory="host")


@_test()
def _kinds_of_memory() -> None:
    values = _values(np.int32)
    for x in (lw.asarray(values, memory="host"), lw.asarray(values, memory="shared"), +values):
        _step.over(N)(x, 1)
        _expect(x, 3 * values + 1)


@_test()
def _failures() -> None:
    x = lw.zeros(N, np.int32)
    try:
        _step.over(N + 1)(x, 1)
        lw.synchronize()
    except IndexError:
        _step.over(N)(x, 1)
        _expect(x, 4)
    else:
        raise AssertionError("a bad index raised no IndexError")


@_test()
def streams() -> None:
    x, streams = lw.zeros(1 << 18, np.int32), [lw.Stream(), lw.Stream(priority=1)]
    start = streams[0].record(timing=True)
    for k in range(6):
        _step.over(x.size, streams[k % 2])(x, k)
    _expect(x, np.polyval(range(6), 3))
    (end := streams[1].record(timing=True)).synchronize()
    if not 0 < (seconds := end.seconds_since(start)) < 3600:
        raise AssertionError(f"by the device's clock, six launches took {seconds} s")


@_test()
def _graphs() -> None:
    x = lw.zeros(N, np.int32)
    with lw.capture() as graph:
        _step.over(N)(x, 1)
        _step.over(N)(x, 2)
    graph.launch()
    graph.launch()
    _expect(x, np.polyval([1, 2, 1, 2], 3))


@_test()
def _library() -> None:
    values = _values(np.int32, 100_000) + 1
    _expect(lw.sum(lw.asarray(values)), values.sum())
    _expect(lw.cumsum(lw.asarray(values)), values.cumsum())
    _map(lambda k: lw.random.bits(7, k), np.arange(50, dtype=np.uint32))


@_test()
def _malloc() -> None:
    @lw.kernel
    def triangle(out: Any) -> None:
        row = lw.malloc(lw.index() + 1, np.int32)
        for k in range(len(row)):
            row[k] = k + 1
        for value in row:
            out[lw.index()] += value
        lw.free(row)

    triangle.over(100)(out := lw.zeros(100, np.int32))
    _expect(out, np.arange(1, 101).cumsum())


@_test()
def _print() -> None:
    @lw.kernel
    def speak() -> None:
        print("item", lw.index())

    with redirect_stdout(io.StringIO()) as said, lw.synchronized():
        speak.over(3)()
    if sorted(said.getvalue().splitlines()) != ["item 0", "item 1", "item 2"]:
        raise AssertionError(f"three work-items printed {said.getvalue()[:100]!r}")


@_test()
def _host_functions() -> None:
    @lw.host_function
    def digits(value: int) -> int:
        return len(str(value))

    _map(digits, _values(np.int32, 100))
