"""`rocm_llvm.py LIBRARY [CHIP]` runs ROCm 10's own LLVM on the bitcode in its standard input.

It prints the module as text, or with a chip the object file. It has a process of its own, as two
LLVMs in one may take each other's symbols.
"""

import os
import subprocess
import sys
import tempfile
from ctypes import CDLL, byref, c_char_p, c_size_t, c_void_p, string_at
from pathlib import Path

TRIPLE = b"amdgcn-amd-amdhsa"
O3, PIC, DEFAULT_CODE_MODEL, OBJECT_FILE = 3, 2, 0, 1


def load(path):
    """The wheel lacks ROCm's zlib and zstd. Nothing here calls them, so empty ones do."""
    with tempfile.TemporaryDirectory() as folder:
        (versions := Path(folder, "versions")).write_text("AMDROCM_SYSDEPS_1.0 {};")
        for name in ("librocm_sysdeps_z.so.1", "librocm_sysdeps_zstd.so.1"):
            linker = f"-Wl,--version-script={versions},-soname={name}"
            subprocess.check_call(
                ["cc", "-shared", "-xc", os.devnull, linker, f"-o{folder}/{name}"]
            )
            CDLL(f"{folder}/{name}")
    dlopen = CDLL(None).dlopen  # as ctypes would bind every symbol at once
    dlopen.restype = c_void_p
    handle = dlopen(path.encode(), os.RTLD_LAZY)
    assert handle, path
    return CDLL(path, handle=handle)


def run(library, bitcode, chip=None):
    def call(name, *arguments):
        function = getattr(library, f"LLVM{name}")
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    module, target, made, problem = c_void_p(), c_void_p(), c_void_p(), c_char_p()
    given = call("CreateMemoryBufferWithMemoryRangeCopy", bitcode, c_size_t(len(bitcode)), b"")
    call("ParseBitcodeInContext", call("ContextCreate"), given, byref(module), byref(problem))
    assert module, problem.value
    if chip is None:
        return string_at(call("PrintModuleToString", module))
    for part in ("TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser"):
        call(f"InitializeAMDGPU{part}")
    call("GetTargetFromTriple", TRIPLE, byref(target), byref(problem))
    settings = TRIPLE, chip.encode(), b"", O3, PIC, DEFAULT_CODE_MODEL
    machine = call("CreateTargetMachine", target, *settings)
    call(
        "TargetMachineEmitToMemoryBuffer", machine, module, OBJECT_FILE, byref(problem), byref(made)
    )
    assert made, problem.value
    return string_at(call("GetBufferStart", made), call("GetBufferSize", made).value)


if __name__ == "__main__":
    sys.stdout.buffer.write(run(load(sys.argv[1]), sys.stdin.buffer.read(), *sys.argv[2:]))
