"""Generator functions as helpers."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_function, check_kernel
from conformance.sources import define
from lanewise.compiler.frontend.syntax import generators

pytestmark = pytest.mark.usefixtures("device")

N = np.int32([0, 1, 2, 3, 5, 8, 13, 4])
X = np.float32([3, -1, 4, 1.5, -5, 9, 2, 6.25])


@pytest.fixture(params=["copied", "shared"])
def either_way(request, monkeypatch):
    """A loop's body is copied to each `yield`, unless it is large."""
    if request.param == "shared":
        monkeypatch.setattr(generators, "_REPEATED", -1)


def neighbours(p, width):
    if p % width:
        yield p - 1
    if p % width < width - 1:
        yield p + 1
    for q in (p - width, p + width):
        if 0 <= q < width * width:
            yield q


def collatz(n):
    steps = 0
    while n > 1:
        yield n
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
        if n > 50:
            return -1
    yield n
    return steps


def corners(x):
    for k in range(2):
        yield x + k
    k = 0
    while k < 2:
        yield x * k
        k += 1
    if x > 0:
        yield x
    else:
        yield -x


def test_a_stencil(either_way):
    def smooth(x, out):
        for j in neighbours(lw.index(), 4):
            out[lw.index()] += x[j]

    check_kernel(smooth, 16, np.arange(16, dtype="f4") ** 2, np.zeros(16, "f4"))


def test_the_loop_may_leave_in_every_way(either_way):
    def walk(n):
        total, last = 0, -1
        for value in collatz(int(n)):
            if value == 16:
                continue
            if value == 40:
                return -total, last
            if value == 10:
                break
            total += value
            last = value
        else:
            total += 1000
        return total, last

    check_function(walk, N)


def test_yield_from_passes_items_on_and_gives_the_result(either_way):
    def both(n):
        steps = yield from collatz(n)
        yield from range(n, 0, -3)
        yield from (steps * k for k in (1, 2))

    check_function(lambda n: sum(k * value for k, value in enumerate(both(int(n)), 3)), N)


def test_built_ins_take_generators(either_way):
    def fold(n):
        n = int(n)
        odd = next(filter(lambda value: value % 2 and value > 1, collatz(n)), -7)
        weighted = sum(a * b for a, b in zip(collatz(n), range(5, 9), strict=False))
        searched = any(v > 9 for v in collatz(n)), all(collatz(n)), 4 in collatz(n)
        return min(collatz(n)), max(map(abs, collatz(n))), odd, weighted, *searched

    check_function(fold, N)


def test_itertools_cuts_and_chains_endless_generators(either_way):
    def cut(n):
        n = int(n)
        squares = (k * k for k in itertools.count(n, 2))
        both = itertools.chain(itertools.islice(collatz(n), 1, None, 2), (5, n), squares)
        total = sum(k * item for k, item in enumerate(itertools.islice(both, n + 3)))
        empty = sum(itertools.islice(itertools.count(1), 4, n))
        return total, empty, *itertools.islice(itertools.count(n), 1, 6, 2)

    check_function(cut, N)


def test_a_constant_number_of_items_unpacks():
    def unpack(x):
        first, *middle, last = corners(x)
        pairs = [a * b for a, b in zip(corners(x), corners(-x), strict=True)]
        return first, *middle, last, *tuple(corners(x))[::2], *pairs, count(*corners(x))

    def count(*items):
        return len(items)

    check_function(unpack, X)


def test_each_item_has_its_own_type(either_way):
    def mixed(n, x):
        yield n
        yield None
        yield (x, x)

    def total(n, x):
        result = 0
        for item in mixed(n, x):
            if item is not None:
                result += len(item) if isinstance(item, tuple) else item
        return result

    check_function(total, N, X)


@dataclass
class Log:
    rows: np.ndarray
    count: int = 0

    def add(self, value):
        self.rows[self.count] = value
        self.count += 1


def noisy(log, n):
    log.add(100)
    for k in range(n):
        yield log.count
        log.add(200 + k)
    yield -1
    log.add(300)


def test_side_effects_interleave_as_in_python(either_way):
    def record(n, out):
        log, n = Log(out[lw.index()]), n[lw.index()] % 4
        items = noisy(log, n)
        log.add(1)  # the generator hasn't started
        for item in items:
            log.add(item)
        for a, b in zip(range(2), noisy(log, n), strict=False):
            log.add(a + b)
        for a, b in zip(noisy(log, n), range(2), strict=False):
            log.add(a + b)
        log.add(sum([log.add(item) or item for item in noisy(log, 2)]))
        log.add(any(item > 0 for item in noisy(log, n)))

    check_kernel(record, 8, N, np.zeros((8, 40), np.int64))


def test_a_generator_sees_what_the_loop_assigns(either_way):
    def chase(n):
        def targets():
            yield limit
            while limit < 40:
                yield limit + 1

        limit = int(n)
        for target in targets():
            limit += target
        return limit

    check_function(chase, N)


class Span:
    def __init__(self, low, high):
        self.low, self.high = low, high

    def __iter__(self):
        yield self.low
        yield self.high


WHOLE = Span(2, 7)


def test_iter_may_be_a_generator():
    def use(x):
        low, high = Span(x, x * 2)
        pairs = sum(a * b for a, b in itertools.product(Span(x, 1), WHOLE))
        return low, high, sum(WHOLE), max(Span(x, -x)), pairs, 3 in Span(x, 4)

    check_function(use, X)


def test_a_resumed_range_may_reach_the_end_of_the_int64s(monkeypatch):
    monkeypatch.setattr(generators, "_REPEATED", -1)

    def ends(n):
        yield from range(2**63 - 2 - n, 2**63 - 1, 3)
        yield from range(n - 2**63, -(2**63), -4)

    check_function(lambda n: sum(value % 1000 for value in ends(int(n))), N)


def test_a_pipeline_does_not_grow_exponentially():
    stage = """
def stage{0}(n):
    for value in stage{1}(n):
        if value % 2:
            yield value * 3 + {0}
        else:
            yield value // 2
"""
    stages = "".join(stage.format(k + 1, k) for k in range(16))
    made = define(f"def stage0(n):\n    yield from range(n)\n{stages}")
    check_function(lambda n: sum(made.stage16(int(n))), N)


def test_work_items_from_different_yields_reach_one_barrier():
    def rounds(lane):
        for k in range(3):
            if (lane + k) % 2:
                yield 1
            else:
                yield 10

    @lw.kernel
    def rotate(out):
        lane, tile = lw.local_id(), lw.shared(8, np.int64)
        for step in rounds(lane):
            tile[lane] = out[lane] + step
            lw.barrier()
            out[lane] = tile[lane - 1]
            lw.barrier()

    out, expected = np.arange(8), np.arange(8)
    rotate[1, 8](out)
    for k in range(3):
        expected = np.roll(expected + np.where((np.arange(8) + k) % 2, 1, 10), 1)
    assert out.tolist() == expected.tolist()


def test_a_failure_shows_the_generator_only_if_it_is_running():
    def items(x):
        yield x[0]
        yield x[len(x)]

    @lw.kernel
    def take(x, divisor):
        for item in items(x):
            x[0] = item // divisor

    with pytest.raises(IndexError) as caught:
        take.over(1)(np.arange(3), 1)
    assert [entry.name for entry in caught.traceback[-2:]] == ["take", "items"]
    with pytest.raises(ZeroDivisionError) as caught:
        take.over(1)(np.arange(3), 0)
    assert caught.traceback[-1].name == "take"


@pytest.mark.parametrize(
    ("line", "error", "pattern"),
    [
        ("next(k for k in range(x[0]))", StopIteration, ""),
        ("for _ in zip(collatz(x[2]), x, strict=True): pass", ValueError, "different lengths"),
        ("for _ in zip(x, collatz(x[2] * 8), strict=True): pass", ValueError, "different lengths"),
        ("sum(itertools.islice(x, x[0] - 1))", ValueError, "at least 0, not -1"),
        ("tuple(collatz(x[0]))", lw.CompileError, "number of items must be known"),
        ("a, b = neighbours(x[0], 4)", lw.CompileError, "number of items must be known"),
        ("g = collatz(3); next(g); next(g)", lw.CompileError, "more than once"),
        ("for _ in zip(collatz(3), noisy(Log(x), 0)): pass", lw.CompileError, "side effects"),
        ("for _ in zip(collatz(3), (x[0] for _ in 'ab')): x[0] = 1", lw.CompileError, "writes an"),
        ("n = 1\n    for n, _ in zip(collatz(3), (n for _ in 'ab')): pass", lw.CompileError, "`n`"),
        ("collatz(3).send(1)", lw.CompileError, "send"),
    ],
)
def test_errors(line, error, pattern):
    names = {each.__name__: each for each in (collatz, neighbours, noisy, Log)}
    with pytest.raises(error, match=pattern or None):
        lw.kernel(define(f"def bad(x):\n    {line}", itertools=itertools, **names).bad).over(1)(
            np.arange(3)
        )


def test_small_arrays_are_yielded_and_outlive_a_yield(either_way):
    def path(x, n):
        at = np.array([x, 1], np.float32)
        yield at * 2
        for k in range(n):
            at += k
            yield at[::-1] + 1

    def length(x, n):
        total = np.zeros(2, np.float32)
        for point in path(x, n):
            total = total * 2 + point
        return total[0], total[1]

    check_function(length, X, N)
