"""The program that runs LLVM's SPIR-V back end. It imports nothing of Lanewise, to start quickly.

Its argument is the folder that holds llvmlite, and its standard input is a socket. Each message
there is a letter, a length and that many bytes. A request's letter says what to make of its LLVM
IR; a reply's says whether it is that, or an error. Each request gets a fork of its own. If that
crashes, the program ends, with the status that a shell would give.
"""

from __future__ import annotations

import os
import resource
import signal
import socket
import struct
import sys
from typing import Any

TRIPLE = "spirv64v1.2-unknown-unknown"

OPTIMIZED, ASSEMBLY, BINARY, DONE, FAILED = b"o", b"a", b"b", b"+", b"-"

_HEADER = struct.Struct("<cQ")
_EXTENSIONS = "SPV_INTEL_subgroups", "SPV_EXT_shader_atomic_float_add"
"""Those that a module may use. Intel's drivers have taken them since 2022 at the latest."""

PASSES = "sroa", "simplify_cfg", "aggressive_dce", "lower_switch"
"""The driver optimises. LLVM's own pipeline makes integers of odd widths, intrinsics and tables
that SPIR-V lacks, and moves barriers. A `switch` aborts Intel's compiler, so that pass is last.
"""


def send(channel: socket.socket, letter: bytes, contents: bytes) -> None:
    channel.sendall(_HEADER.pack(letter, len(contents)) + contents, socket.MSG_NOSIGNAL)


def receive(channel: socket.socket) -> tuple[bytes, bytes]:
    letter, size = _HEADER.unpack(_read(channel, _HEADER.size))
    return letter, _read(channel, size)


def _read(channel: socket.socket, size: int) -> bytes:
    contents = bytearray()
    while len(contents) < size:
        if not (more := channel.recv(size - len(contents))):
            raise ConnectionResetError
        contents += more
    return bytes(contents)


def _make(llvm: Any, wanted: bytes, text: str) -> bytes:
    target = llvm.Target.from_triple(TRIPLE)
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as module,
        target.create_target_machine(opt=0, codemodel="default") as machine,
    ):
        module.data_layout = str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        for name in PASSES:
            getattr(passes, f"add_{name}_pass")()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        if wanted == BINARY:
            return bytes(machine.emit_object(module))
        return str(machine.emit_assembly(module) if wanted == ASSEMBLY else module).encode()


def _serve() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # it is inherited, if it is ignored
    sys.path.insert(0, sys.argv[1])
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.set_option("lanewise", "--spirv-ext=" + ",".join(f"+{name}" for name in _EXTENSIONS))
    with socket.socket(fileno=0) as channel:
        while True:
            try:
                wanted, text = receive(channel)
            except ConnectionError:
                return
            # LLVM 22 keeps the numbers of one module's labels, and may give them to the next's.
            if not (child := os.fork()):
                _answer(channel, llvm, wanted, text)
                os._exit(0)
            if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
                sys.exit(128 - status if status < 0 else status)


def _answer(channel: socket.socket, llvm: Any, wanted: bytes, text: bytes) -> None:
    try:
        reply = DONE, _make(llvm, wanted, text.decode())
    except RuntimeError as error:
        reply = FAILED, str(error).encode()
    send(channel, *reply)


if __name__ == "__main__":
    _serve()
