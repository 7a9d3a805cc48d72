"""Kernels from other compilers, and from our own binaries."""

import platform
import shutil
import subprocess

import numpy as np
import pytest
from cuda.pathfinder import find_nvidia_binary_utility
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import _rocm
from lanewise.drivers import binaries

PTX = b""".version 7.0
.target sm_60
.address_size 64
.visible .entry shift(.param .u8 small, .param .u64 x, .param .f32 by) {
    .reg .u32 %i, %g, %n; .reg .u64 %p, %offset; .reg .f32 %v, %by, %small; .reg .u16 %s;
    mov.u32 %i, %tid.x; mov.u32 %g, %ctaid.x; mov.u32 %n, %ntid.x; mad.lo.u32 %i, %g, %n, %i;
    ld.param.u64 %p, [x]; mul.wide.u32 %offset, %i, 4; add.u64 %p, %p, %offset;
    ld.param.u8 %s, [small]; cvt.rn.f32.u16 %small, %s; ld.param.f32 %by, [by];
    ld.global.f32 %v, [%p]; fma.rn.f32 %v, %small, %by, %v; st.global.f32 [%p], %v;
    ret;
}
"""

C = """
#include <stdint.h>
#include <string.h>
void shift(const uint64_t* words, int64_t begin, int64_t end, void* shared) {
    float *x = (float*)words[1], by;
    memcpy(&by, words + 2, sizeof by);
    for (int64_t i = begin * words[6]; i < end * words[6]; ++i) x[i] += (uint8_t)words[0] * by;
}
"""

OPENCL = """
kernel void shift(uchar small, global float* x, float by) {
#ifdef __AMDGCN__
    uint first = __builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x();
    x[first + __builtin_amdgcn_workitem_id_x()] += small * by;
#else
    x[get_global_id(0)] += small * by;
#endif
}
"""
KINDS = {"cuda": ["ptx", "cubin", "fatbin"], "hip": ["hsaco"], "level_zero": ["spv"]}


def build(kind, target, folder):
    (folder / "shift.ptx").write_bytes(PTX)
    (folder / "shift.c").write_text(C)
    (folder / "shift.cl").write_text(OPENCL)
    clang = str(next(iter(_rocm.files("llvm/bin/clang")), "clang-22"))
    amd = ["--target=amdgcn-amd-amdhsa", f"-mcpu={target}", "-mcode-object-version=5", "-nogpulib"]
    steps = {
        "hsaco": [[clang, *amd, "-O2", "shift.cl", "-o", "shift.hsaco"]],
        "spv": [["ocloc", "-file", "shift.cl", "-device", "dg2", "-spv_only", "-output_no_suffix"]],
        "ptx": [],
        "o": [["cc", "-c", "-fPIC", "shift.c"]],
        "cubin": [["ptxas", f"-arch={target}", "shift.ptx", "-o", "shift.cubin"]],
        "fatbin": [
            ["fatbinary", "--create=shift.fatbin", "--image3=kind=ptx,sm=60,file=shift.ptx"]
        ],
    }
    for program, *arguments in steps[kind]:
        found = shutil.which(program) or find_nvidia_binary_utility(program)
        subprocess.run([found, *arguments], cwd=folder, check=True)
    return folder / f"shift.{kind}"


@pytest.fixture
def paths(any_device, tmp_path):
    target = any_device._impl.driver.target
    kinds = ["o"] if target == "cpu" else KINDS[any_device.backend]
    return [build(kind, target, tmp_path) for kind in kinds]


def test_a_foreign_kernel_takes_any_array_and_is_ordered_as_a_writer(paths, hold):
    for path in paths:
        shift, stream = lw.load_module(path).kernel("shift"), lw.Stream()
        x, host, buffer = lw.ones(8, "f4"), np.ones(8, "f4"), lw.Buffer(np.ones(8, "f4"))
        for array in (host, buffer):
            shift[2, 4](np.uint8(3), array, np.float32(0.5))
        go_on = hold(stream)
        shift[2, 4, stream](np.uint8(3), x, np.float32(0.5))
        result = x.copy()
        del shift
        go_on()
        assert_array_equal([result.numpy(), host, buffer.numpy()], 2.5)


def test_a_signature_converts_python_s_numbers_and_a_graph_takes_the_launch(paths):
    shift = lw.load_module(paths[0].read_bytes()).kernel("shift", [np.uint8, None, "float32"])
    groups, size = shift.launch_config(max_group_size=64)
    x = lw.zeros(groups * size, "f4")
    with lw.capture() as graph:
        shift[groups, size](2, x, 4)
    graph.launch()
    assert size == 64 and (x.numpy() == 8).all()
    for arguments, words in [
        ((300, x, 1), "300"),
        ((np.int64(300), x, 1), "300"),
        ((np.int8(-1), x, 1), "-1"),
        ((1, x, np.complex64(1j)), "complex"),
        ((1.5, x, 1), "1.5"),
        ((1, 2, 3), "an array"),
    ]:
        with pytest.raises(lw.Error, match=words):
            shift[1, 1](*arguments)


def test_a_kernel_s_name_need_not_be_ascii(tmp_path):
    (tmp_path / "named.c").write_text(C.replace("shift", "größe"), encoding="utf-8")
    subprocess.run(["cc", "-c", "-fPIC", "named.c"], cwd=tmp_path, check=True)
    module, x = lw.load_module(tmp_path / "named.o", "cpu"), np.ones(4, "f4")
    module.kernel("größe")[1, 4](np.uint8(2), x, np.float32(3))
    assert_array_equal(x, [7] * 4)
    for name in ("", "größe\0", "\ud800"):
        with pytest.raises(LookupError, match="it has größe"):
            module.kernel(name)


def test_bad_input_is_refused_and_changes_nothing(paths, any_device):
    module, x, one = lw.load_module(paths[0]), lw.zeros(8, "f4"), np.uint8(1)
    shift = module.kernel("shift")
    cases = [
        (lambda: module.kernel("shove"), "no kernel 'shove'; it has shift"),
        (lambda: shift[1, 4](one, x[::2], np.float32(1)), "contiguous"),
        (lambda: shift[1, 4](one, x[::-1], np.float32(1)), "contiguous"),
        (lambda: shift[1, 4](one, x, 1.0), "NumPy scalar"),
        (lambda: shift[1, 4](one, x, by=1.0), "shift's parameters have no names"),
        (lambda: shift[1, 4096](one, x, np.float32(1)), "4096"),
        (lambda: shift(one, x, np.float32(1)), "needs a size"),
        (lambda: shift.launch_config(shared_bytes=2**30), "shared memory"),
        (lambda: lw.load_module(b"garbage"), "garbage"),
        (lambda: lw.load_module(b""), "starts with"),
        (lambda: lw.load_module("missing.ptx"), "missing.ptx"),
        (lambda: lw.load_module(3), "int"),
    ]
    if any_device._impl.driver.target != "cpu":  # only a GPU's binaries declare their parameters
        cases += [
            (lambda: shift[1, 4](one, x, np.float64(1)), "8 bytes, but the module declares 4"),
            (lambda: shift[1, 4](one, x), "3 parameters"),
        ]
    for act, words in cases:
        with pytest.raises(lw.Error, match=words):
            act()
    for path in paths:
        whole = path.read_bytes()
        for size in range(0, len(whole) - 8, 61):
            with pytest.raises(lw.Error):
                lw.load_module(whole[:size]).kernel("shift")
    assert not x.numpy().any()


@pytest.mark.parametrize("kind", ["cubin", "fatbin"])
def test_a_gpu_s_binary_is_known_to_be_whole_before_its_driver_reads_it(kind, tmp_path):
    whole = build(kind, "sm_90", tmp_path).read_bytes()
    binaries.check_for_cuda(whole)
    for size in range(4, len(whole)):
        with pytest.raises(lw.Error, match="truncated"):
            binaries.check_for_cuda(whole[:size])
    with pytest.raises(lw.Error, match=r"NVIDIA|no ELF"):
        lw.load_module(whole, "cpu")


@lw.kernel
def scale(x, by):
    x[lw.global_id()] *= by


def test_our_own_binary_is_launched_with_its_kernel_s_arguments(any_device):
    x = lw.ones(8)
    binary = scale.compile(x, 2.0).binary
    reloaded = lw.load_module(binary).kernel("scale")
    for _ in range(2):
        reloaded[2, 4](x, 3.0)
    assert_array_equal(x.numpy(), 9)
    with pytest.raises(lw.LaunchError, match="float32"):
        reloaded[2, 4](lw.ones(8, "f4"), 3.0)
    with pytest.raises(RuntimeError, match="4 work-items of scale failed"), lw.synchronized():
        reloaded[3, 4](x, 1.0)
    with pytest.raises(lw.Error, match="truncated"):
        lw.load_module(binary[:-9])


def test_launch_config_fills_the_device(device):
    compiled = scale.compile(lw.ones(1), 2.0)
    groups, size = compiled.launch_config()
    assert groups >= device.limits.compute_units and size % device.limits.subgroup_size == 0
    assert compiled.launch_config(max_group_size=64)[1] <= 64
    x = lw.ones(groups * size)
    compiled[groups, size](x, 2.0)
    assert (x.numpy() == 2).all()


def test_an_object_for_an_unknown_processor_is_refused():
    binary = bytearray(lw.kernel(lambda x: x.fill(1)).compile(np.zeros(1), target="cpu").binary)
    binary[18:20] = (243).to_bytes(2, "little")
    with pytest.raises(lw.Error, match="another processor"):
        lw.load_module(bytes(binary), device="cpu")


def compiled(source, folder):
    (folder / "unit.cpp").write_text(source)
    subprocess.run(["c++", "-c", "-fPIC", "-fno-exceptions", "unit.cpp"], cwd=folder, check=True)
    return folder / "unit.o"


def test_an_undefined_symbol_is_named(tmp_path, capfd):
    path = compiled('extern "C" { void elsewhere(); void f() { elsewhere(); } }', tmp_path)
    with pytest.raises(lw.Error, match="uses elsewhere, which"):
        lw.load_module(path, "cpu")
    assert capfd.readouterr().err == ""


ATOMICS = """
#include <stdint.h>
template <class T> void update(T* x) {
    T by = T(0xF0F0F0F0F0F0F0F5), expected = x[6], wrong = 1;
    x[8] = __atomic_fetch_add(x, by, __ATOMIC_RELAXED);
    x[9] = __atomic_fetch_sub(x + 1, by, __ATOMIC_ACQUIRE);
    x[10] = __atomic_fetch_and(x + 2, by, __ATOMIC_RELEASE);
    x[11] = __atomic_fetch_or(x + 3, by, __ATOMIC_SEQ_CST);
    x[12] = __sync_fetch_and_xor(x + 4, by);
    x[13] = __atomic_exchange_n(x + 5, by, __ATOMIC_ACQ_REL);
    x[14] = __sync_bool_compare_and_swap(x + 6, expected, by);
    __atomic_compare_exchange_n(x + 7, &wrong, by, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    x[15] = wrong;
}
extern "C" {
void update1(uint8_t** words) { update(words[0]); }
void update2(uint16_t** words) { update(words[0]); }
void update4(uint32_t** words) { update(words[0]); }
void update8(uint64_t** words) { update(words[0]); }
#ifdef __aarch64__
void swap16(__int128** x) { x[0][1] = __sync_val_compare_and_swap(x[0], x[0][0], x[0][1]); }
#endif
}
"""


def test_a_foreign_kernel_may_use_atomics(tmp_path):
    """On aarch64 the compiler makes each a call of a function that no shared library has."""
    module = lw.load_module(compiled(ATOMICS, tmp_path), "cpu")
    for size in 1, 2, 4, 8:
        old, by = np.array([[0x9C9C9C9C9C9C9C9C], [0xF0F0F0F0F0F0F0F5]], "u8").astype(f"u{size}")
        module.kernel(f"update{size}")[1, 1](x := old.repeat(16))
        assert_array_equal(
            x[:8, None], [old + by, old - by, old & by, old | by, old ^ by, by, by, old]
        )
        assert x[8:].tolist() == [*old.repeat(6), 1, *old]
    if platform.machine() == "aarch64":
        module.kernel("swap16")[1, 1](x := np.arange(4))
        assert x.tolist() == [2, 3, 0, 1]


@pytest.mark.parametrize("close", [False, True])
def test_constructors_run_in_order_and_destructors_when_the_code_goes(tmp_path, python, close):
    source = """
        #include <stdio.h>
        static long digits;
        struct Last { Last() { digits = 10 * digits + 3; } ~Last() { puts("last"); } } last;
        __attribute__((constructor(200))) static void second() { digits = 10 * digits + 2; }
        __attribute__((constructor(101))) static void first() { digits = 10 * digits + 1; }
        __attribute__((destructor)) static void end() { puts("end"); }
        extern "C" void tell(long** words) { *words[0] = digits; }
    """
    run = python(f"""
        context, out = lw.Context(["cpu"]).__enter__(), np.zeros(1, np.int64)
        lw.load_module({str(compiled(source, tmp_path))!r}).kernel("tell")[1, 1](out)
        print(out[0], flush=True)
        if {close}:
            context.close()
    """)
    assert (run.returncode, run.stderr, run.stdout.split()[0]) == (0, "", "123")
    assert not close or sorted(run.stdout.split()[1:]) == ["end", "last"]
