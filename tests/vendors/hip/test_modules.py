"""`load_module` with code objects from clang."""

import ctypes
import struct
import subprocess

import numpy as np
import pytest

import lanewise as lw

SOURCE = """
struct Pair { short low; double high; };
__attribute__((reqd_work_group_size(64, 1, 1)))
kernel void mix(char small, global float* x, struct Pair pair, int last) {
    local float row[100];
    row[last] = pair.high + pair.low + __builtin_amdgcn_workgroup_size_x();
    __builtin_amdgcn_s_barrier();
    x[__builtin_amdgcn_grid_size_x()] = row[small];
}
kernel void idle(void) {}
"""
PAIR = np.dtype([("low", "i2"), ("high", "f8")], align=True)


@pytest.fixture
def build(tmp_path):
    def build(chip, *options, version=5):
        command = ["clang-22", "--target=amdgcn-amd-amdhsa", f"-mcpu={chip}", "-nogpulib", "-O2"]
        command += [f"-mcode-object-version={version}", *options, "-w", "-xcl", "-"]
        subprocess.run([*command, "-o", tmp_path / chip], input=SOURCE.encode(), check=True)
        return (tmp_path / chip).read_bytes()

    return build


@pytest.fixture
def bundle(build):
    """As from `hipcc --genco`: a table of names and places, and a page or more for each object."""

    def bundle(*chips):
        parts = {"host-x86_64-unknown-linux--": b""}
        parts |= {f"hipv4-amdgcn-amd-amdhsa--{chip}": build(chip) for chip in chips}
        table, body = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(parts)), b""
        for name, part in parts.items():
            body += bytes(-len(body) % 4096)
            table += struct.pack("<3Q", 4096 + len(body), len(part), len(name)) + name.encode()
            body += part
        return table.ljust(4096, b"\0") + body

    return bundle


@pytest.mark.parametrize("version", [4, 5])
def test_each_argument_lies_where_the_code_object_declares(build, queued, version):
    binary, x = build("gfx1100", version=version), lw.zeros(8, "f4")
    module, pair = lw.load_module(binary), np.array((-3, 0.5), PAIR)[()]
    mix = module.kernel("mix", [np.int8, None, PAIR, np.int32])
    mix[(3, 2), 64, None, 24](-2, x[4:], pair, 77)
    module.kernel("idle")[1, 1]()
    launch, idle = queued()
    assert (launch.name, idle.name) == ("mix", "idle") and launch.code in binary
    assert (launch.groups, launch.group, launch.shared_bytes) == ((3, 2, 1), (64, 1, 1), 424)
    assert struct.unpack_from("<b7xQh6xdi", launch.arguments) == (-2, x.ptr + 16, -3, 0.5, 77)
    assert mix.launch_config()[1] == 64

    with pytest.raises(lw.LaunchError, match="4 parameters, but it was given 1"):
        module.kernel("mix")[1, 64](np.int8(1))
    with pytest.raises(lw.LaunchError, match="of 8 bytes, but the module declares 4"):
        module.kernel("mix")[1, 64](np.int8(1), x, pair, np.int64(1))
    with pytest.raises(lw.LaunchError, match="can run 64"):
        mix[1, 128]
    with pytest.raises(lw.LaunchError, match="4294967295"):
        mix[2**26, 64]
    assert queued() == []


def test_a_bundle_gives_the_code_for_this_chip(build, bundle, queued, hip):
    whole = bundle("gfx90a", "gfx1100", "gfx1030")
    assert hip("hipModuleLoadData", ctypes.byref(ctypes.c_void_p()), whole) == 0  # so it is one
    lw.load_module(whole).kernel("mix")[1, 64](
        np.int8(0), None, np.zeros((), PAIR)[()], np.int32(0)
    )
    (launch,) = queued()
    assert launch.code in build("gfx1100") and launch.code not in build("gfx1030")
    for size in range(0, len(whole), 199):
        with pytest.raises(lw.Error):
            lw.load_module(whole[:size])


@pytest.mark.parametrize("triple", ["amdgcn-amd-amdhsa-unknown", "amdgpu11.00-amd-amdhsa-unknown"])
def test_the_chip_is_found_after_the_triples_of_newer_llvms(build, tmp_path, queued, triple):
    def respelled(chip):
        """Only the metadata changes, as LLVM 22 takes no other spelling in a directive."""
        assembly = build(chip, "-S").decode()
        old = "amdhsa.target:   amdgcn-amd-amdhsa-"
        assert old in assembly
        command = ["clang-22", "--target=amdgcn-amd-amdhsa", f"-mcpu={chip}", "-xassembler", "-"]
        changed = assembly.replace(old, f"amdhsa.target: {triple}").encode()
        subprocess.run([*command, "-o", tmp_path / "new"], input=changed, check=True)
        image, name = (tmp_path / "new").read_bytes(), f"hipv4-{triple}-{chip}".encode()
        assert f"{triple}-{chip}".encode() in image
        table = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<4Q", 1, 4096, len(image), len(name))
        return image, (table + name).ljust(4096, b"\0") + image

    for binary in respelled("gfx1100"):
        lw.load_module(binary).kernel("idle")[1, 1]()
        assert [launch.name for launch in queued()] == ["idle"]
    for binary in respelled("gfx1030"):
        with pytest.raises(ValueError, match="is for gfx1030, and can't run on gfx1100"):
            lw.load_module(binary)


def test_our_own_binary_loads(queued):
    @lw.kernel
    def scale(x, by):
        x[lw.index()] *= by

    x = lw.zeros(9)
    binary = scale.over(9).compile(x, 2.0, target="gfx1100").binary
    lw.load_module(binary).kernel("scale").over(9)(x, 3.0)
    (launch,) = queued()
    assert launch.code in binary and x.ptr in launch.words
    assert struct.pack("d", 3) in launch.arguments


def test_what_hip_could_not_load_is_refused_with_the_cause(build, bundle):
    whole = build("gfx1100")
    cases = [
        (build("gfx90a"), "for gfx90a, and can't run on gfx1100. .* --offload-arch=gfx1100"),
        (build("gfx1101"), "for gfx1101, and can't run on gfx1100"),
        (build("gfx10-3-generic", version=6), "for gfx10-3-generic, and can't run"),
        (bundle("gfx90a", "gfx942"), "for gfx90a and gfx942, and can't run"),
        (b"CCOB" + bytes(99), "--no-offload-compress"),
        (build("gfx1100", "-c"), "isn't linked"),
        (b".version 7.0", "no code object"),
        (whole[:-1], "truncated"),
        (whole.replace(b"amdhsa.kernels", b"amdhsa.colonel"), "damaged"),
        (whole[:8] + b"\1" + whole[9:], "version 3"),
    ]
    for binary, words in cases:
        with pytest.raises(ValueError, match=words) as caught:
            lw.load_module(binary)
        assert isinstance(caught.value, lw.Error)
    with pytest.raises(lw.Error, match="for an AMD GPU, and not for"):
        lw.load_module(whole, "cpu")
    with pytest.raises(lw.DriverError, match=r"hipError.*version 7.*-mcode-object-version=5"):
        lw.load_module(whole[:8] + b"\5" + whole[9:])
    assert lw.load_module(whole).kernel("idle")


def test_a_feature_must_be_set_as_the_chip_has_it(build, program, tmp_path):
    for chip in ("gfx90a", "gfx90a:xnack-", "gfx90a:xnack+"):
        build(chip)
    output, _ = program(
        f"""
        for chip in ("gfx90a", "gfx90a:xnack-", "gfx90a:xnack+"):
            attempt(lambda: print(lw.load_module({str(tmp_path)!r} + "/" + chip)))
        """,
        HIP_RIG_GPUS="gfx90a",
    )
    *loaded, refused = output.splitlines()
    assert loaded == ["<lanewise.Module on hip:0>"] * 2
    assert "for gfx90a:xnack+, and can't run on gfx90a:sramecc-:xnack-" in refused
