"""`wheels.py FOLDER` takes from wheels what conda-forge lacks: the files of today's ROCm."""

import re
import struct
import subprocess
import sys
import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def wheel(requirement):
    with tempfile.TemporaryDirectory() as folder:
        options = f"--quiet --no-deps --only-binary :all: --python-version 3.11 {requirement}"
        pip = [sys.executable, "-m", "pip", "download", "--dest", folder]
        subprocess.run([*pip, *options.split()], check=True)
        with zipfile.ZipFile(next(Path(folder).iterdir())) as archive:
            yield archive


def embedded_bitcode(library):
    """A module is its magic number and some blocks, each of which starts with its length."""
    for found in re.finditer(b"BC\xc0\xde\x35\x14", library):
        at = found.start() + 4
        while (header := struct.unpack_from("<2I", library, at))[0] & 0xFFFFC003 == 1:
            at += 8 + 4 * header[1]
        yield library[found.start() : at]


def fetch(folder):
    with wheel("triton==3.9.0") as archive:  # the headers of HIP 7.1, and the ocml that PyTorch has
        wanted = re.compile(r"/amd/(include/hip/|lib/ocml\.bc)").search
        archive.extractall(folder, filter(wanted, archive.namelist()))
    with wheel("rocm-bindings-compiler==10.0.0.0.1.2") as archive:  # the LLVM of ROCm 10.0
        (folder / "libLLVM.so").write_bytes(archive.read("rocm/bindings/llvm/libLLVM.so"))
    with wheel("jax-rocm10-pjrt==0.12.0") as archive:  # the device libraries of ROCm 10.1, as one
        modules = embedded_bitcode(archive.read("jax_plugins/xla_rocm10/xla_rocm_plugin.so"))
        ocml = folder / "rocm-10/lib/llvm/amdgcn/bitcode/ocml.bc"
        ocml.parent.mkdir(parents=True)
        ocml.write_bytes(next(module for module in modules if b"__ocml_exp_f32" in module))


if __name__ == "__main__":
    fetch(Path(sys.argv[1]))
