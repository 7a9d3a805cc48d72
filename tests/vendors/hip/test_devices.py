"""Finding ROCm and its GPUs, what is said when that fails, and memory."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise.drivers import hip_binding
from vendors.hip import launches

ROCM = Path(os.environ["ROCM_PATH"])
ASK_FOR_IT = """
    print(lw.ones(1)[0], lw.zeros(1).device)
    attempt(lambda: lw.zeros(1, device="hip"))
"""


def assert_explained(outcome, *causes):
    """One warning, the CPU in the GPU's place, and an error for whoever names the GPU."""
    output, errors = outcome
    assert output.startswith("1.0 cpu:0\nError ") and errors.count("RuntimeWarning: ") == 1
    for cause in causes:
        assert cause in output and cause in errors


def test_no_rocm(program, tmp_path):
    outcome = program(ASK_FOR_IT, f"ROCM_PATH={tmp_path}")
    remedies = "Install ROCm 6.0 or later", "HIP_VISIBLE_DEVICES=-1"
    assert_explained(outcome, f"none of {tmp_path} (ROCM_PATH)", *remedies)


def test_a_rocm_that_can_not_be_loaded(program, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libamdhip64.so.6").write_text("half a download")
    assert_explained(
        program(ASK_FOR_IT, f"ROCM_PATH={tmp_path}"), "can't be loaded", "libamdhip64.so.6"
    )


def test_a_rocm_that_is_too_old(program, tmp_path):
    (tmp_path / "lib").mkdir()
    source = b"int hipRuntimeGetVersion(int* version) { *version = 50731921; return 0; }"
    command = ["cc", "-shared", "-xc", "-", "-o", tmp_path / "lib/libamdhip64.so.5"]
    subprocess.run(command, input=source, check=True)
    assert_explained(
        program(ASK_FOR_IT, f"ROCM_PATH={tmp_path}"), "is HIP 5.7, and 6.0 or later is needed"
    )


@pytest.mark.parametrize("path", ["/dev/kfd", "/dev/dri/renderD128"])
def test_no_permission(program, path):
    outcome = program(ASK_FOR_IT, HIP_RIG_DENY=path)
    assert_explained(outcome, f"no permission on {path}", "usermod -aG render,video")


def test_a_chip_that_rocm_does_not_know(program):
    assert_explained(program(ASK_FOR_IT, HIP_RIG_GPUS="gfx1999"), "hipErrorNoDevice", "newer ROCm")


def test_a_chip_that_rocm_knows_and_we_do_not_is_passed_over(program):
    assert_explained(program(ASK_FOR_IT, HIP_RIG_GPUS="gfx941"), "is gfx941", "can't compile for")
    text = "x = lw.ones(1, 'f4'); print(*lw.devices(), x.device, x.__dlpack_device__(), x[0])"
    output, errors = program(text, HIP_RIG_GPUS="gfx941 gfx1100")
    assert output == "hip:0 cpu:0 hip:0 (10, 1) 1.0\n" and errors.count("is gfx941") == 1


@pytest.mark.parametrize("rocm", [ROCM, "/nowhere"], ids=["with ROCm", "without"])
def test_a_gpu_that_the_user_has_hidden_gives_no_warning(program, rocm):
    outcome = program("print(*lw.devices())", f"ROCM_PATH={rocm}", HIP_VISIBLE_DEVICES="-1")
    assert outcome == ("cpu:0\n", "")


@pytest.mark.skipif(os.path.exists("/dev/kfd") or os.path.exists("/dev/dxg"), reason="has a GPU")
def test_with_no_gpu_rocm_is_not_even_loaded(program):
    text = """
        print(lw.devices("hip"), "amdhip" in open("/proc/self/maps").read())
        attempt(lambda: lw.device("hip"))
    """
    output, errors = program(text, "LD_PRELOAD=")
    assert output.startswith("[] False\n") and "There is no /dev/kfd" in output and errors == ""


@pytest.mark.parametrize("loaded", [True, False])
def test_another_library_s_hip_is_preferred(program, tmp_path, loaded):
    """One that is in the process already, or that PyTorch's wheel would bring."""
    if not loaded:
        (tmp_path / "torch/lib").mkdir(parents=True)
        (tmp_path / "torch/__init__.py").write_text("raise SystemExit('imported')")
        for library in ROCM.glob("lib/*.so*"):
            (tmp_path / "torch/lib" / library.name).symlink_to(library)
    text = f"{loaded} and ctypes.CDLL('{ROCM}/lib/libamdhip64.so.6'); print(*lw.devices())"
    assert program(text, f"ROCM_PATH={tmp_path}") == ("hip:0 cpu:0\n", "")


def test_two_gpus_get_their_own_code_and_the_caller_s_device_is_left_alone(program, tmp_path):
    output, errors = program(
        """
        @lw.kernel
        def lanes(x):
            x[lw.global_id()] = lw.subgroup.size()

        hip = ctypes.CDLL(os.environ["ROCM_PATH"] + "/lib/libamdhip64.so.6")
        current = ctypes.c_int()
        for theirs, ours in [(0, "hip:1"), (1, "hip:0")]:
            hip.hipSetDevice(theirs)
            x = lw.full(4, 7, np.int32, device=ours)
            lanes[1, 4](x)
            moved = x.to(f"hip:{theirs}")
            print(moved.numpy(), x.__dlpack_device__(), x.device.limits.subgroup_size, end=" ")
            hip.hipGetDevice(ctypes.byref(current))
            print(current.value)
        """,
        HIP_RIG_GPUS="gfx1030 gfx942",
        HIP_RIG_LOG=str(tmp_path / "log"),
    )
    assert (output, errors) == ("[7 7 7 7] (10, 1) 64 0\n[7 7 7 7] (10, 0) 32 1\n", "")
    first, second = launches.read(tmp_path / "log")
    assert (first.gpu, second.gpu) == (1, 0) and first.code != second.code


@pytest.mark.parametrize("linked", ["1", ""], ids=["linked", "apart"])
def test_a_copy_between_peers_maps_its_own_arrays_and_no_others(program, linked):
    """HIP does that itself. `hipDeviceEnablePeerAccess` would map `rest` as well."""
    output, errors = program(
        """
        def show():
            mapped_by = ctypes.CDLL(None).hip_rig_mapped_by
            print(*(mapped_by(ctypes.c_uint64(each.ptr)) for each in (x, y, rest)))

        values = np.arange(1 << 20, dtype="i4")
        x, y = lw.asarray(values, device="hip:0"), lw.zeros(1 << 20, "i4", device="hip:1")
        rest = lw.empty(1 << 26, "i4", device="hip:0")
        show()
        for _ in range(2):
            y[...] = x
            assert np.array_equal(y.numpy(), values)
            show()
        """,
        HIP_RIG_GPUS="gfx90a gfx90a",
        HIP_RIG_LINKED=linked,
    )
    after = "3 3 1" if linked else "1 2 1"
    assert (output.splitlines(), errors) == (["1 2 1", after, after], "")


@pytest.fixture(scope="module")
def hip_7(tmp_path_factory):
    """A ROCm whose HIP is the rig's, until `fault` is set. Each call then gives that, as in 7.0."""
    root = tmp_path_factory.mktemp("hip-7")
    names = [name for name in hip_binding.SIGNATURES if not name.startswith("hipDrvGetError")]
    declared, passed = (", ".join(f"{type} a{n}" for n in range(11)) for type in ("long", ""))
    source = "#include <dlfcn.h>\nint fault;\n" + "".join(
        f"int {name}({declared}) {{ return fault ? fault : "
        f'((int (*)())dlsym(RTLD_NEXT, "{name}"))({passed}); }}\n'
        for name in names
    )
    (root / "lib").mkdir()
    real = f"-Wl,--no-as-needed,{ROCM}/lib/libamdhip64.so.6,-rpath={ROCM}/lib"
    command = ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "-xc", "-", real]
    subprocess.run(
        [*command, "-o", root / "lib/libamdhip64.so.7"], input=source.encode(), check=True
    )
    return root


@pytest.mark.parametrize(
    ("status", "name"),
    [(700, "IllegalAddress"), (719, "LaunchFailure"), (1, "InvalidValue"), (999, "Unknown")],
)
def test_whatever_hip_7_calls_a_fault_it_is_raised_by_every_later_use(program, hip_7, status, name):
    output, errors = program(
        f"""
        @lw.kernel(checks=False)
        def wild(x, n):
            x[n] = 1

        x = lw.zeros(4)
        wild[1, 1](x, 1 << 40)
        ctypes.c_int.in_dll(ctypes.CDLL("{hip_7}/lib/libamdhip64.so.7"), "fault").value = {status}
        for use in (x.numpy, lw.synchronize, lambda: wild[1, 1](x, 0), lambda: lw.zeros(1 << 24)):
            attempt(use)
        print(lw.ones(1, device="cpu")[0])
        """,
        f"ROCM_PATH={hip_7}",
    )
    first, *later, last = output.splitlines()
    assert (
        first.startswith("DriverError") and f"hipError{name}" in first and "checks=False" in first
    )
    assert (later, last, errors) == ([first] * 3, "1.0", "")


def test_a_forked_child_needs_none_of_its_parent_s_pinned_memory(program):
    output, _ = program("""
        @lw.kernel
        def tell(x):
            print(x[0])

        x = lw.zeros(1, "i4", memory="host")
        tell.over(1)(x)
        tell.over(1)(x)
        if not os.fork():
            attempt(lambda: tell.over(1)(x))
            tell.over(1)(lw.full(1, 7, "i4", device="cpu", memory="host"))
            sys.exit()
        print(os.wait()[1])
    """)
    assert "was forked" in output and output.splitlines()[1:] == ["7", "0"]


@pytest.mark.parametrize("memory", ["device", "host", "shared"])
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
def test_fills_and_copies_of_odd_places_need_no_kernel_of_ours(queued, memory, dtype):
    expected = np.random.default_rng(0).integers(0, 100, 3_000_001).astype(dtype)
    x = lw.asarray(expected, memory=memory)
    for part in (slice(1, 2), slice(3, 70_000), slice(2_000_001, None)):
        x[part] = expected[part] = part.start % 7
    x[70_001:1_070_001] = x[1_500_000:2_500_000]
    expected[70_001:1_070_001] = expected[1_500_000:2_500_000]
    assert np.array_equal(x.numpy(), expected) and queued() == []


def test_memory_is_read_where_the_gpu_can_move_pages(program):
    assert program("""
        lw.device()._impl.driver.migrates_memory = True
        for memory in ("host", "shared"):
            for size in (1, 5, 1000, 70_000, 1_000_000, 2_000_000):
                for start in range(4):
                    x = lw.full(size + start, 7, "i4", memory=memory)
                    assert (x[start:].numpy() == 7).all()
    """) == ("", "")


def test_out_of_memory_and_then_all_is_given_back():
    device = lw.device()
    lw.zeros(1).numpy()
    lw.default_pool().trim()
    free = device.memory_info().free
    with lw.Context("hip"):
        kept = lw.empty(free * 2 // 3, np.uint8)
        for size in (free // 2, 1 << 45):
            with pytest.raises(lw.OutOfMemoryError, match="hip:0 has no room"):
                lw.empty(size, np.uint8)
        kept[-4:] = 5
        assert device.memory_info().free < free // 2 and kept[-1] == 5
        del kept
    lw.synchronize()
    assert device.memory_info().free >= free - (4 << 20)  # ROCm keeps a block for small requests
