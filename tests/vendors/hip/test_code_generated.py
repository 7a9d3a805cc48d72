"""What only a GPU could show by running it, read from the instructions."""

import math
import re

import numpy as np
import pytest

import lanewise as lw
from compiler.kernels import compile_all, without_polls
from compiler.targets.test_services import calls, check_waiting_loop, prints
from conformance.sources import define
from conformance.test_helpers import LEVEL
from lanewise._rocm import CHIPS
from vendors.hip import code_objects
from vendors.hip.code_objects import kernel_of

X = np.zeros(64, np.float32)

each_chip = pytest.mark.parametrize(
    "chip", ["gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201"]
)

SYSTEM_SCOPE = {
    "gfx90a": ("glc", "", "buffer_wbl2", "buffer_invl2"),
    "gfx942": ("sc0 sc1", "sc0 sc1", "buffer_wbl2 sc0 sc1", "buffer_inv sc0 sc1"),
    "gfx950": ("sc0 sc1", "sc0 sc1", "buffer_wbl2 sc0 sc1", "buffer_inv sc0 sc1"),
    "gfx1030": ("glc dlc", "", "s_waitcnt_vscnt", "buffer_gl1_inv"),
    "gfx1100": ("glc", "", "s_waitcnt_vscnt", "buffer_gl1_inv"),
    "gfx1201": (
        "SCOPE_SYS",
        "SCOPE_SYS",
        "global_wb scope:SCOPE_SYS",
        "global_inv scope:SCOPE_SYS",
    ),
}
"""How a load and a store are marked that the host takes part in, and a release and an acquire."""


def in_order(text, *patterns):
    return re.search(".*?".join(f"(?:{pattern})" for pattern in patterns), text, re.DOTALL)


@lw.kernel(checks=False)
def rotate(x):
    tile, me = lw.shared(65, np.float32), lw.local_id()
    tile[me] = x[me]
    x[me] = 0
    lw.barrier()
    x[me + 1] = x[me + 1] + tile[me + 1]  # `+=` would be an atomic, which has no load


@pytest.mark.parametrize("chip", CHIPS)
def test_each_chip_with_each_feature_links_in_silence(chip, capfd):
    for sign in "+-" if CHIPS[chip] else "+":
        target = chip + "".join(f":{feature}{sign}" for feature in CHIPS[chip])
        code_objects.check(rotate.compile(X, target=target)._compiled)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("chip", ["gfx942:xnack+", "gfx950", "gfx1030", "gfx1201", "gfx1250"])
def test_every_kind_of_operation_links_in_silence(chip, capfd):
    for compiled in compile_all(chip):
        code_objects.check(compiled._compiled)
    assert capfd.readouterr() == ("", "")


@each_chip
def test_a_barrier_waits_for_earlier_writes_and_hides_no_later_ones(chip):
    with without_polls():
        compiled = lw.kernel(rotate.__wrapped__, checks=False).compile(X, target=chip)
    assert re.search(
        r'fence syncscope\("workgroup"\) release\n.*llvm.amdgcn.s.barrier.*\n'
        r' *fence syncscope\("workgroup"\) acquire',
        compiled.llvm,
    )
    before, _, after = compiled.assembly.partition("s_barrier")
    assert in_order(before, "ds_(write|store)", r"lgkmcnt\(0\)|dscnt 0x0")
    assert in_order(after, "ds_(read|load)") and "global_load" in after
    if not chip.startswith("gfx9"):  # a group's subgroups may be behind two caches
        assert in_order(before, "global_store", "vscnt null, 0x0|storecnt(_dscnt)? 0x0")
        assert in_order(after, "buffer_gl0_inv|global_inv", "global_load")


@each_chip
def test_a_failure_s_report_reaches_the_host_before_its_flag(chip):
    load, store, release, _ = SYSTEM_SCOPE[chip]
    assembly = lw.kernel(lambda x: x[5:6].item()).compile(X, target=chip).assembly
    steps = "global_atomic_add", rf"global_load[^\n]*{load}", "global_store", release
    assert in_order(assembly, *steps, rf"global_store[^\n]*{store}")
    assert "s_trap" not in assembly


@lw.host_function
def answer(question: int) -> int:
    return question


@each_chip
def test_the_host_s_mailboxes_have_system_scope_and_no_read_modify_write(chip):
    @lw.kernel(checks=False)
    def ask(x):
        x[lw.index()] = answer(lw.index())

    compiled = ask.over(1).compile(X, target=chip)
    load, store, release, acquire = SYSTEM_SCOPE[chip]
    atomics = re.findall(r"(load atomic|store atomic|atomicrmw|cmpxchg) (.*)", compiled.llvm)
    system = {kind for kind, rest in atomics if "syncscope" not in rest}
    assert system == {"load atomic", "store atomic"}
    assert compiled.llvm.count("fence acq_rel") == 2
    assembly = compiled.assembly
    assert in_order(assembly, release, rf"global_store[^\n]*{store}", "s_endpgm")
    assert re.search(rf"global_load.*{load}", assembly)
    assert acquire in assembly and "s_sleep" in assembly


@pytest.mark.parametrize("chip", ["gfx942", "gfx1100"])
@pytest.mark.parametrize("kernel", [prints, calls])
def test_lanes_that_wait_for_the_host_share_one_loop(kernel, chip):
    check_waiting_loop(kernel, chip)


@each_chip
def test_a_ballot_is_as_wide_as_a_subgroup(chip):
    @lw.kernel(checks=False)
    def vote(x, masks):
        masks[lw.subgroup.size()] = lw.subgroup.ballot(x[lw.local_id()] > 0)

    lanes = 64 if chip.startswith("gfx9") else 32
    compiled = vote.compile(X, X.astype(np.uint64), target=chip)
    assert set(re.findall(r"ballot\.i(\d+)", compiled.llvm)) == {str(lanes)}
    assert kernel_of(compiled.binary)["wavefront_size"] == lanes
    assert re.search(rf"global_store.* offset:{8 * lanes}\b", compiled.assembly)


@pytest.mark.parametrize(("chip", "steps"), [("gfx942", 6), ("gfx1100", 5)])
def test_a_scan_spans_the_subgroup(chip, steps):
    @lw.kernel(checks=False)
    def scan(x):
        x[lw.local_id()] = lw.subgroup.cumsum(x[lw.local_id()])

    assert scan.compile(X, target=chip).assembly.count("ds_bpermute_b32") == steps


@each_chip
def test_simple_kernels_have_no_scratch_memory_and_keep_subnormals(chip):
    @lw.kernel
    def smooth(x, y):
        window = lw.private(8, np.float32)
        for k in range(8):
            window[k] = x[lw.index() + k]
        y[lw.index()] = math.sin(window.sum()) / math.exp(window[3])

    compiled = smooth.over(1).compile(X, X, target=chip)
    assert kernel_of(compiled.binary)["private_segment_fixed_size"] == 0
    assert re.findall(r"float_denorm_mode_\w+ (\d)", compiled.assembly) == ["3", "3"]


@pytest.mark.parametrize("chip", ["gfx90a", "gfx1100"])
def test_shared_memory_is_what_launches_count_on(chip):
    @lw.kernel
    def votes(x):
        small, single = lw.shared(3, np.uint8), lw.shared(1, np.float32)
        rest, me = lw.dynamic_shared(np.float32), lw.local_id()
        small[me], single[0], rest[me] = me, x[0], x[me]
        while x[me] < single[0]:
            lw.barrier()
            x[me] += small[2 - me] + rest[me + 1]

    @lw.kernel
    def own(x):
        counts, me = lw.private(3, np.float32), lw.local_id()
        counts[:] = x[me]
        counts[me % 3] += 1
        x[me] = counts[int(x[0])]

    for kernel, size in ((rotate, 272), (votes, 16 + 16 + 16), (own, 0)):
        code = kernel.compile(X, target=chip)._compiled
        code_objects.check(code)
        assert kernel_of(code.binary)["group_segment_fixed_size"] == code.shared_bytes == size


@pytest.mark.parametrize("chip", ["gfx90a", "gfx1100"])
@pytest.mark.parametrize("is_unsafe", [False, True])
def test_only_unsafe_atomics_take_what_fails_in_the_host_s_memory(chip, is_unsafe):
    @lw.kernel(unsafe_fp_atomics=is_unsafe, checks=False)
    def update(x, counts):
        lw.atomic.add(x, lw.local_id(), 1)
        lw.atomic.add(counts, lw.local_id(), 1)
        lw.atomic.max(counts, lw.local_id(), 1)

    with without_polls():
        assembly = update.compile(X, X.astype(np.int32), target=chip).assembly
    found = re.findall(r"global_atomic_(\w+?)(?:_[bu]32)? ", assembly)
    assert sorted(found) == sorted(["add_f32" if is_unsafe else "cmpswap", "add", "cmpswap"])


@each_chip
def test_float16_is_computed_in_float32(chip):
    @lw.kernel(checks=False)
    def invert(x):
        x[0], x[1] = 1 / x[0], np.sqrt(x[1]) * x[2] + x[3]

    assembly = invert.compile(X.astype(np.float16), target=chip).assembly
    assert not re.search(r"v_(rcp|sqrt|fma|fmac|mul|add)_f16|mix(lo|hi)", assembly)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_root_and_a_division_are_each_rounded(dtype):
    @lw.kernel(checks=False)
    def invert(x):
        x[0] = 1 / np.sqrt(x[0])

    assert "v_div_fixup" in invert.compile(X.astype(dtype), target="gfx942").assembly


@pytest.mark.parametrize("dtype", ["u4", "i4", "u8", "i8"])
def test_integers_of_24_bits_are_not_divided_as_floats(dtype):
    """That way 0xE3170D // 0xC32 is one too high. The right way starts from an estimate too."""

    @lw.kernel(checks=False)
    def divide(x):
        i = lw.local_id()
        x[i] = (x[i] & 0xFFFFFF) // (x[i + 1] & 0xFFF)

    assembly = divide.compile(X.astype(dtype), target="gfx942").assembly
    assert "v_mul_hi_u32" in assembly and "v_trunc_f32" not in assembly


def test_helpers_that_are_not_inlined_need_no_stack_of_unknown_size():
    levels = "".join(LEVEL.format(k=k + 1, below=k) for k in range(12))
    top = define("def level0(x, a):\n    return a, 1000 // (a % 7)\n" + levels).level12

    @lw.kernel
    def descend(x):
        x[lw.local_id()] = sum(top(x, int(x[lw.local_id()])))

    compiled = descend.compile(X.astype(np.int64), target="gfx1100")
    assert "s_swappc_b64" in compiled.assembly
    code_objects.check(compiled._compiled)


def test_the_largest_private_array_fits():
    @lw.kernel
    def scatter(x):
        own = lw.private(2**14, np.float32)
        own[int(x[0])] = x[1]
        x[2] = own[int(x[3])]

    for chip in ("gfx90a", "gfx1100"):
        size = kernel_of(scatter.compile(X, target=chip).binary)["private_segment_fixed_size"]
        assert 2**16 <= size < 2**16 + 64


def test_fast_math_takes_the_hardware_s_sine():
    def wave(x):
        x[0] = math.sin(x[0])

    exact, fast = (lw.kernel(fast_math=fast)(wave).compile(X, target="gfx942") for fast in (0, 1))
    assert "v_sin_f32" in fast.assembly and "v_sin_f32" not in exact.assembly


def test_a_kernel_s_name_stays_text():
    kernel = lw.kernel(lambda x: x.fill(1), name='sin"(); \n@évil\0')
    assert kernel_of(kernel.compile(X, target="gfx942").binary)["name"].startswith("lw_sin")
