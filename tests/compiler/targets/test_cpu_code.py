"""What must and must not be in the CPU's code, for it to be fast."""

import math
import platform
import re

import numpy as np
import pytest

import lanewise as lw
from examples.matmul import tiled_product

X = np.zeros(64, np.float32)
GRID = X.reshape(8, 8)

on_each = pytest.mark.parametrize("target", ["x86-64", "x86-64-v3", "x86-64-v4", "aarch64"])


def usual_path(compiled):
    """The entry's blocks that are reached without a branch that is marked as unlikely."""
    text = compiled.llvm
    weights = re.findall(r'(!\d+) = !{!"branch_weights", i32 (\d+), i32 (\d+)}', text)
    unlikely = {name: int(yes) > int(no) for name, yes, no in weights}
    body = text.partition("@lw_")[2].partition("{\n")[2].partition("\n}")[0]
    blocks = {block.partition(":")[0]: block for block in body.split("\n\n")}
    reached = ["entry"]
    for label in reached:
        jump = blocks[label].splitlines()[-1]
        following = re.findall(r"label %([\w.]+)", jump)
        if weighted := re.search(r"!prof (!\d+)", jump):
            del following[unlikely[weighted[1]]]
        reached += [each for each in dict.fromkeys(following) if each not in reached]
    return "\n".join(blocks[label] for label in reached)


def has_masks(code):
    return bool(re.search(r"x i1>|masked|@outlined|icmp (eq|ne) i\d+ %\S+, -1\b", code))


def test_a_divergent_loop_runs_in_vectors_with_one_scalar_counter():
    @lw.kernel
    def halve(x, steps):
        i = lw.index()
        value, count = x[i], 0
        while value > 1:
            value, count = value * 0.75, count + 1
        steps[i] = count

    code = usual_path(halve.over(1).compile(X, X, target="x86-64-v3"))
    assert "fmul <16 x float>" in code and "fmul float" not in code
    assert not re.search(r"add <16 x i\d+> %\S+, splat \(i\d+ 1\)", code)


@on_each
def test_a_stencil_has_no_mask_and_no_gather(target):
    @lw.kernel
    def stencil(x, y, weights):
        i, j = lw.index()
        if j < x.shape[1] - 1:
            y[i, j] = (x[i - 1, j] + x[i, j - 1] + x[i, j + 1]) * weights[i]

    code = usual_path(stencil.over((1, 1)).compile(GRID, GRID, X, target=target))
    assert len(re.findall(r"load <\d+ x float>", code)) == 3 and code.count("load float") == 1
    assert not has_masks(code) and "gather" not in code


def test_a_tile_s_product_is_unrolled_with_no_test_in_it():
    code = usual_path(tiled_product.compile(GRID, GRID, GRID, target="x86-64-v3"))
    (block,) = [block for block in re.split(r"\n(?=\S)", code) if "@llvm.fma" in block]
    assert block.count("@llvm.fma.v16f32") == 16 and not has_masks(block)


def test_a_mask_for_avx2_is_not_unpacked_bit_by_bit():
    @lw.kernel
    def copy(x, y):
        if x[lw.index()] > 0:
            y[lw.index()] = x[lw.index() + 1]

    assembly = copy.over(1).compile(X, X, target="x86-64-v3").assembly
    assert "vmaskmov" in assembly and "vpinsrb" not in assembly


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs this machine's libmvec")
@pytest.mark.parametrize(
    ("target", "variant"), [("x86-64", "bN4"), ("x86-64-v3", "dN8"), ("x86-64-v4", "eN16")]
)
def test_math_calls_the_libmvec_that_fits_the_code(target, variant):
    @lw.kernel
    def wave(x):
        x[lw.index()] = math.sin(x[lw.index()])

    assembly = wave.over(1).compile(X, target=target).assembly
    assert set(re.findall(r"_ZGV(\w+)v_sinf", assembly)) == {variant}


def test_a_result_has_the_same_bits_in_a_whole_vector_and_in_part_of_one():
    @lw.kernel
    def mix(a, b, c, out):
        i, j = lw.index()
        out[i, j] = a[i] * b[i, j] - c[i, j] + math.sin(a[i] * np.float32(1 + (j >> 6)))

    a, b, c = np.random.default_rng(0).random((3, 500, 1), np.float32)
    out = np.zeros((500, 37), np.float32)
    mix.over(out.shape, device="cpu")(a[:, 0], b.repeat(37, 1), c.repeat(37, 1), out)
    np.testing.assert_allclose(out[:, :1], a * b - c + np.sin(a), atol=1e-6)
    assert (out == out[:, :1]).all()


def test_a_search_and_its_gather_have_lanes_of_32_bits():
    @lw.kernel
    def bisect(table, keys):
        key, low, high = keys[lw.index()], 0, len(table)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if table[middle] < key else (low, middle)
        keys[lw.index()] = low

    compiled = bisect.over(1).compile(X, X, target="x86-64-v4")
    widths = re.findall(r"(?:phi|add|icmp \w+)[a-z ]* <32 x (i\d\d)>", usual_path(compiled))
    assert set(widths) == {"i32"}
    assert "vgatherdps" in compiled.assembly


@pytest.mark.parametrize("is_watched", [False, True])
def test_a_histogram_is_summed_in_private_unless_a_fence_may_show_it(is_watched):
    @lw.kernel
    def histogram(places, weights, totals):
        lw.atomic.add(totals, places[lw.index()], weights[lw.index()])
        if is_watched:
            lw.fence()

    code = histogram.over(1).compile(X.astype(np.int32), X, X, target="cpu").llvm
    assert "atomicrmw fadd" in code and ("= fadd float" in code) != is_watched


@pytest.mark.parametrize(
    ("target", "fused"),
    [("x86-64-v3", r"vfmadd\w+ps.*%ymm"), ("x86-64-v4", r"vfmadd\w+ps.*%zmm"), ("aarch64", "fmla")],
)
def test_a_chain_of_arithmetic_has_two_registers_in_flight(target, fused):
    @lw.kernel(fuse=True)
    def iterate(x, iterations):
        value = x[lw.index()]
        for _ in range(iterations):
            value = value * value + 0.25
        x[lw.index()] = value

    blocks = iterate.over(1).compile(X, 1, target=target).assembly.split(":\n")
    assert {len(re.findall(fused, block)) for block in blocks} == {0, 2}


@pytest.mark.parametrize("slow", [0, 500])
def test_other_threads_take_the_work_that_follows_a_slow_group(slow):
    @lw.kernel
    def count(slow, done, seen):
        if lw.group_id() == slow:
            for _ in range(2**34):  # a bound of many seconds, so that a fault doesn't hang
                if lw.atomic.load(done, 0) >= 950:
                    break
            seen[0] = lw.atomic.load(done, 0)
        lw.atomic.add(done, 0, 1)

    if lw.device("cpu").limits.compute_units < 2:
        pytest.skip("needs two threads")
    for _ in range(2):  # a launch that repeats is dealt out differently
        done, seen = np.zeros((2, 1), np.int32)
        with lw.device("cpu"):
            count[1000, 1](slow, done, seen)
        assert seen[0] >= 950 and done[0] == 1000
