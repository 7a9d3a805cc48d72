"""An augmented assignment never loses an update, and stays plain where it can't."""

import re

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import assert_same, check_kernel, failure_count, quietly
from conformance.sources import define
from conformance.values import STRONG, letter, name

pytestmark = pytest.mark.usefixtures("device")


def kernel(lines, parameters="a, x", **options):
    source = "\n    ".join([f"def update({parameters}):", *lines.split("\n")])
    return lw.kernel(define(source).update, **options)


def test_a_thousand_work_items_add_to_one_element():
    out = np.zeros(1, np.float32)
    kernel("a[0] += x[lw.index()]").over(1000)(out, np.ones(1000, np.float32))
    assert out[0] == 1000


@pytest.mark.parametrize(
    "line",
    [
        *("a[x[i]] += 1", "a[x[i], ...] += 1", "a[x[i] : x[i] + 1] += 1", "a[x[i]] -= -1"),
        *("view = a[x[i] :][:1]; view += 1", "a.reshape(20, 20)[divmod(x[i], 20)] += 1"),
        *("(a if i % 2 else a[::-1])[x[i]] += 1", "a[i % 400] += 1", "a[i // 25] += 1"),
        "for k in range(x[i], x[i] + 1): a[k] += 1",
    ],
)
@pytest.mark.parametrize("in_groups", [False, True])
def test_a_scatter_loses_nothing(line, in_groups):
    grid, cells = np.zeros(400, np.int32), np.random.default_rng(0).integers(400, size=10_000)
    update = kernel(f"i = lw.{'global_id' if in_groups else 'index'}()\n{line}")
    (update[40, 250] if in_groups else update.over(10_000))(grid, cells)
    assert grid.sum() == 10_000


def operators_of(kind):
    integers = ["+", "-", "*", "//", "%", "**", "&", "|", "^", "<<", ">>"]
    reals = ["+", "-", "*", "/", "//", "%", "**"]
    return {"b": ["&", "|", "^", "*"], "f": reals, "c": reals[:4]}.get(letter(kind), integers)


@pytest.mark.parametrize("is_packed", [False, True], ids=["aligned", "packed"])
@pytest.mark.parametrize("kind", STRONG, ids=name)
def test_every_operator_dtype_and_alignment_keeps_each_update(kind, is_packed):
    """All work-items have one operand, so that their order doesn't matter."""
    symbols = operators_of(kind)
    records = np.zeros((len(symbols), 5), np.dtype([("pad", "u1"), ("v", kind)], not is_packed))
    records["v"] = 64
    operands = {"*": -1, "/": -1, "//": 2, "%": 5, "**": 1, "<<": 1, ">>": 1}
    x = np.array([operands.get(symbol, 3) for symbol in symbols]).astype(kind)
    lines = [f"a[{k}, lw.index() % 5].v {symbol}= x[{k}]" for k, symbol in enumerate(symbols)]
    expected = records.copy()
    with quietly():
        for _ in range(35):
            for k, symbol in enumerate(symbols):
                exec(f"v[k] {symbol}= x[k]", {"v": expected["v"], "k": k, "x": x})
    kernel("\n".join(lines)).over(175)(records, x)
    assert_same(records, expected)


@pytest.mark.parametrize(
    ("line", "kind", "operand", "count"),
    [
        ("a[0] += x[0]", np.float32, np.float64(1), 100_000),
        ("a[0] += x[0]", np.int32, np.int64(1), 100_000),
        ("a[0] *= x[0]", np.uint64, np.uint64(3), 100_000),
        ("a[0] *= x[0]; a[0] += 0", np.complex64, np.complex64(1j), 20_001),
    ],
)
def test_many_work_items_get_through_a_loop_of_swaps_or_a_lock(line, kind, operand, count):
    a = np.ones(1, kind)
    kernel(line).over(count)(a, np.array([operand]))
    powers = {np.uint64: pow(3, count, 2**64), np.complex64: 1j}
    assert a[0] == powers.get(kind, count + 1)


@pytest.mark.parametrize("is_packed", [False, True], ids=["aligned", "packed"])
@pytest.mark.parametrize(
    ("line", "error", "failures", "left"),
    [
        ("a[0].v += x[0] * 2**30", OverflowError, 49, 2**30 + 1),
        ("a[0].v //= x[0] * 0", ZeroDivisionError, 50, 1),
        ("a[0].v += int(x[0]) << 40", OverflowError, 50, 1),
        ("a[0].v *= np.float32(math.nan)", ValueError, 50, 1),
    ],
)
def test_an_atomic_update_fails_as_the_plain_one_does(line, error, failures, left, is_packed):
    records = np.ones(1, np.dtype([("pad", "u1"), ("v", np.int32)], not is_packed))
    with pytest.raises(error) as caught:
        kernel(line).over(50)(records, np.int64([1]))
    assert (failure_count(caught.value), records["v"][0]) == (failures, left)


def test_an_atomic_update_rounds_as_the_plain_one_does():
    def scatter(a, places, x):
        a[places[lw.index()]] += x[lw.index()]

    rng = np.random.default_rng(0)
    check_kernel(scatter, 500, rng.random(500, np.float32), rng.permutation(500), rng.random(500))


def test_shared_arrays_lose_no_update():
    @lw.kernel
    def histogram(x, out):
        me, bins = lw.local_id(), lw.shared(4, np.int32)
        if me < 4:
            bins[me] = 0
        lw.barrier()
        bins[x[lw.global_id()]] += 1
        lw.barrier()
        if me < 4:
            out[me] += bins[me]

    x, out = np.arange(1000) % 7 % 4, np.zeros(4, np.int32)
    histogram[10, 100](x, out)
    np.testing.assert_array_equal(out, np.bincount(x))


def test_one_kernel_is_right_for_each_launch_whatever_it_assumed_for_the_last():
    update = kernel("i, j = lw.index()\na[i * n + j] += 1\nb[i, j] += 1", "a, b, n")
    for n, strides, shift in [
        (64, 256, 9000),
        (1, 256, 9000),
        (64, 0, 9000),
        (0, 4, 1),
        (64, 256, 1),
    ]:
        memory, expected = lw.zeros(20_000, np.int32), np.zeros(20_000, np.int32)
        i, j = np.indices((50, 64))
        np.add.at(expected, np.r_[i * n + j, shift + i * strides // 4 + j], 1)
        host = memory.numpy().copy()
        b = np.lib.stride_tricks.as_strided(host[shift:], (50, 64), (strides, 4))
        update.over((50, 64))(host, b, n)
        np.testing.assert_array_equal(host, expected)


def test_an_axis_of_the_launch_that_the_index_ignores_loses_nothing():
    update = kernel("a[lw.global_id()] += 1", "a")
    for groups, group in [(2, 32), ((2, 3), 32), (2, (32, 5)), ((2, 2), (32, 2, 2)), (2, 32)]:
        a = np.zeros(64, np.int32)
        update[groups, group](a)
        assert a.tolist() == [np.prod(groups) * np.prod(group) // 64] * 64


def test_the_user_may_vouch_for_the_updates():
    update = kernel("a[x[lw.index()]] += 1", atomic_updates=False)
    a, places = np.zeros(100, np.float32), np.random.default_rng(0).permutation(100)
    update.over(100)(a, places)
    assert a.tolist() == [1] * 100
    assert not atomics(update.over(100), a, places)


def atomics(launch, *arguments):
    """Those on floats, as failures are counted in an integer, which a stop swaps from 0 to 1."""
    assembly = launch.compile(*arguments, target="sm_90").assembly
    return re.findall(r"(?:atom|red)\S*\.(?:f32|cas\.b32(?!.*, 0, 1;))", assembly)


ROW, GRID = np.zeros(4096, np.float32), np.zeros((64, 64), np.float32)
RECORDS = np.zeros(64, np.dtype([("mass", "f4"), ("at", "f4", 3)], align=True))
PLAIN = [
    ("a[lw.index()] += 1", 64, ROW),
    ("a[lw.index()] *= 2", 64, ROW[::-3]),
    ("a[len(a) - 1 - lw.index()] += 1", 64, ROW),
    ("i = lw.index()\na[2 * i] += 1; a[2 * i + 1] = 0", 64, ROW),
    ("i = lw.index()\na[i] += 1; a[i + n] += 1", 64, ROW),
    ("i = lw.index()\nif i > 0: a[i - 1] += 1", 64, ROW),
    ("i, j = lw.index()\nfor k in range(n): a[i, j] += k", (64, 64), GRID),
    ("i, j = lw.index()\na[j, i] += 1", (64, 64), GRID),
    ("i, j = lw.index()\na[i + 1, j + 1] += 1", (62, 62), GRID),
    ("a[lw.index()] += 1", (64, 64), GRID.T),
    ("a[lw.index()] += 1", (32, 32), GRID[::-2, ::-2]),
    ("a[lw.index()] += 1", (4, 8, 2), GRID.reshape(16, 16, 16)),
    ("a[lw.index()] += 1", (4, 4, 4, 4, 4), GRID.reshape(4, 4, 4, 4, 16)),
    ("i, j = lw.index()\na[i * n + j] += 1", (64, 64), ROW),
    ("i, j = lw.index()\na[i * np.int32(n) + j] += 1", (64, 64), ROW),
    ("i, j, k = lw.index()\na[(i * n + j) * 8 + k] += 1", (8, 64, 8), ROW),
    ("a[divmod(lw.index(), n)] += 1", 4096, GRID),
    ("i = lw.index()\na[i >> 6, i & 63] += 1", 4096, GRID),
    ("i = lw.index()\nfor k in range(n): a[i, k] += 1", 64, GRID),
    ("i = lw.index()\nfor k in range(i, n): a[k, i] += 1", 64, GRID),
    ("i = lw.index()\nfor k in range(n): a[i * n + k] += 1", 64, ROW),
    ("i = lw.index()\nfor k in range(i * n, i * n + n): a[k] += 1", 64, ROW),
    ("i = lw.index()\na[0, i] += 1; a[1, i] += 1; a[2, i] = 0", 64, GRID),
    ("i = lw.index()\na[i, int(a[i, 0])] += 1", 64, GRID),
    ("a[lw.index()] += 1", 64, GRID),
    ("a[lw.index(), 2:] += 1", 64, GRID),
    ("i = lw.index()\na[i, i : i + n] *= 2", 64, GRID),
    ("row = a[lw.index()]\nrow[1:] += row[:-1]", 64, GRID),
    ("a[:, lw.index()] += 1", 64, GRID),
    ("i = lw.index()\na[i * n : (i + 1) * n] += 1", 64, ROW),
    ("r = a[lw.index()]\nr.mass += 1; r.at += r.mass; r['at'][1] *= 2", 64, RECORDS),
    ("a['mass'][lw.index()] += 1", 64, RECORDS),
    ("i = lw.index()\na[i] += 1; a.view(np.uint8)[4 * i + 3] = 0", 64, ROW),
    ("if lw.index() == 0: a[n] += 1", 64, ROW),
    ("a[lw.global_id()] += 1", [4, 64], ROW),
    ("a[lw.global_id(1), lw.global_id(0)] += 1", [(4, 4), (16, 16)], GRID),
    ("a[lw.group_id(), lw.local_id()] += 1", [64, 64], GRID),
    ("a[lw.group_id() * 64 + lw.local_id()] += 1", [64, 64], ROW),
    ("if lw.local_id() == 0: a[lw.group_id()] += 1", [4, 64], ROW),
    ("for i in range(lw.global_id(), len(a), lw.global_size()): a[i] += 1", [4, 64], ROW),
    ("i = lw.global_id()\nwhile i < len(a): a[i] += 1; i += lw.global_size()", [4, 64], ROW),
    ("for j in range(lw.local_id(), n, lw.group_size()): a[lw.group_id(), j] += 1", [64, 8], GRID),
    (
        "for i in range(lw.global_id(1), n, lw.global_size(1)):\n"
        "    for j in range(lw.global_id(0), n, lw.global_size(0)): a[i, j] += 1",
        [(2, 2), (8, 8)],
        GRID,
    ),
]
TREE = """me, tile = lw.local_id(), lw.shared(128, np.float32)
tile[me], tile[me + 64] = a[me], a[me + 64]
lw.barrier()
{}
    lw.barrier()
a[me] = tile[me]"""
PLAIN += [
    (TREE.format(loop), [1, 64], ROW)
    for loop in (
        "while n := n // 2:\n    if me < n: tile[me] += tile[me + n]",
        "for s in (32, 16, 8):\n    if me < s: tile[me] += tile[me + s]",
        "s = 1\nwhile (s := s * 2) < n:\n    if me % s == 0: tile[me] += tile[me + s // 2]",
        "s = 1\nwhile s < n:\n    k = 2 * s * me\n    if k < n: tile[k] += tile[k + s]\n    s *= 2",
    )
]
ATOMIC = [
    ("a[lw.index() // 2] += 1", 64, ROW),
    ("i = lw.index()\na[i] += 1; a.view(np.uint8)[4 * i + 4] = 0", 64, ROW),
    ("i = lw.index()\na[i + 1] += 1; a.view(np.uint8)[4 * i + 3] = 0", 64, ROW),
    ("a[lw.index() - 1] += 1", 64, ROW[:63]),
    ("i = lw.index()\na[i] += 1; a[i + 1] += 1", 64, ROW),
    ("i = lw.index()\na[i] += 1; a[n - i] = 0", 64, ROW),
    ("i, j = lw.index()\na[i + j] += 1", (8, 8), ROW),
    ("i, j = lw.index()\na[i * n + j] += 1", (8, 65), ROW),
    ("i, j = lw.index()\na[i] += 1", (8, 8), ROW),
    ("i, j = lw.index()\na[i, j] += 1; a[j, i] += 1", (8, 8), GRID),
    ("i = lw.index()\nfor k in range(3): a[2 * i + k] += 1", 64, ROW),
    ("i = lw.index()\nfor k in range(n): a[i, k] += 1; a[k, i] += 1", 64, GRID),
    ("a[np.uint8(np.int64(lw.index()))] += 1", 300, ROW),
    ("a[np.uint8(lw.index()) * np.uint8(n)] += 1", 64, ROW),
    (
        "for j in range(n):\n    r, c = divmod(lw.index() * 4 + j, n)\n"
        "    if j < 4: a[r, c] += 1\n    else: a[r, c] += 2",
        64,
        GRID,
    ),
    (
        TREE.format(
            "for r in range(n):\n    s = 0\n    while True:\n        tile[me + s] += 1\n"
            "        if s == n: break\n        lw.barrier(); s += 1\nif n:"
        ),
        [1, 64],
        ROW,
    ),
    ("a[lw.local_id()] += 1", [4, 64], ROW),
    ("a[lw.global_id()] += 1", [4, (64, 2)], ROW),
    ("for i in range(lw.global_id(), len(a), lw.group_size()): a[i] += 1", [4, 64], ROW),
    ("i = lw.global_id()\nwhile i < len(a): a[i] += 1; i += n; n += 1", [1, 64], ROW),
    (TREE.format("for s in range(1):\n    for k in range(n): tile[me + k] += 1"), [1, 64], ROW),
    (TREE.format("for s in range(n):\n    tile[me] += 1; tile[me + s] += 1"), [1, 64], ROW),
]


def sized(lines, size):
    update = kernel(lines, "a, n")
    return update[tuple(size)] if isinstance(size, list) else update.over(size)


@pytest.mark.parametrize(("lines", "size", "array"), PLAIN)
def test_the_usual_updates_stay_plain(lines, size, array):
    assert not atomics(sized(lines, size), array, 64)


@pytest.mark.parametrize(("lines", "size", "array"), ATOMIC)
def test_updates_that_may_meet_are_atomic(lines, size, array):
    assert atomics(sized(lines, size), array, 64)


def test_columns_of_one_matrix_are_disjoint_arrays():
    update = kernel("a[lw.index()] += 1; x[lw.index()] += 2")
    for a, x in [(0, 1), (0, 0)]:
        matrix = np.zeros((100, 2), np.float32)
        update.over(100)(matrix[:, a], matrix[::-1, x])
        assert matrix.sum() == 300 and matrix[:, 0].min() == (1 if x else 3)


def test_a_loop_s_updates_of_one_element_are_combined_and_outlive_a_failure():
    update = kernel("for k in range(x[lw.index()]):\n    a[lw.index() % 2] += x[k]")
    a, x = np.zeros(2, np.float32), np.int16([3, 1, 0, 2, 9, 0])
    with pytest.raises(IndexError):
        update.over(6)(a, x)
    assert a.tolist() == [4 + 15, 3 + 4]

    launch = kernel("for k in range(len(x)): a[0] += x[k]").over(6)
    assembly = launch.compile(a, ROW, target="sm_90").assembly
    (block,) = [
        block for block in re.split(r"\$L__\w+:", assembly) if re.search("(red|atom).*f32", block)
    ]
    assert "ld.global" not in block


def test_a_loop_that_reads_the_element_sees_its_own_updates():
    def count(a, places, seen):
        for k in range(len(seen)):
            a[places[0]] += 1
            seen[k] = a[places[0]]

    check_kernel(count, 1, np.zeros(2, np.int32), np.int32([1]), np.zeros(50, np.int32))


def test_an_index_that_wraps_loses_no_byte():
    update = kernel("a[np.uint8(lw.index()) * x] += 1")
    a = np.zeros(256, np.uint8)
    update.over(256)(a, np.uint8(32))
    assert a[::32].tolist() == [32] * 8


def take(a, k):
    value, a[k] = a[k], 0
    return value


@pytest.mark.parametrize("places", [[0, 0], [0, 1]])
def test_an_update_overwrites_what_its_operand_stored(places):
    def double(a, places):
        a[places[0]] += take(a, places[1])

    check_kernel(double, 1, np.int32([5, 7]), np.int64(places))


@pytest.mark.parametrize("kind", [np.int16, np.int32])
def test_a_crowded_element_stops_at_its_type_s_end(kind):
    end = np.iinfo(kind).max
    a = np.array([end - 2000], kind)
    with pytest.raises(OverflowError) as caught:
        kernel("a[0] += x[lw.index()]").over(3000)(a, np.ones(3000, np.int64))
    assert (a[0], failure_count(caught.value)) == (end, 1000)


@pytest.mark.parametrize("other", ["a[0] *= np.complex64(1)", "a[0] += x[0].imag * np.int32(1)"])
@pytest.mark.parametrize("update", ["a.imag[1 - len(a)] -= -1", "x[0] += 1j"])
def test_updates_through_two_views_of_a_complex_number_all_count(other, update):
    a = np.zeros(1, np.complex64)
    kernel(f"if lw.index() & 64: {other}\nelse: {update}").over(4096)(a, a)
    assert a[0].imag == 2048


def test_a_private_complex_product_puts_no_other_update_under_a_lock():
    update = kernel(
        "i = lw.index()\nx[i] *= 1j\nif i & 64: a[0] += 1\nelse: lw.atomic.add(a, 0, 1)"
    )
    arguments = np.zeros(1, np.float32), np.ones(2**16, np.complex64)
    update.over(2**16)(*arguments)
    assert arguments[0][0] == 2**16
    assert "@locks" not in update.over(2**16).compile(*arguments, target="sm_90").llvm
    locked = kernel("a[0] *= 1j").over(2**16)
    assert "@locks" in locked.compile(np.ones(1, np.complex128), ROW, target="sm_90").llvm


def test_an_update_sees_a_wider_store_through_a_chosen_array():
    def double(a, b, places):
        (a if places[0] else b)[places[0]] += take(a.view(np.int64), 0) >> 32

    check_kernel(double, 1, np.int32([5, 7]), np.int32([1, 1]), np.int64([1]))
