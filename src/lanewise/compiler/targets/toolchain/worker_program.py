"""The subprocess that runs LLVM's back ends. It imports nothing of Lanewise, to start quickly.

Its argument is the folder that holds llvmlite, and its standard input is a socket. A message is a
one-byte tag, a length and that many bytes: a marshalled `Job`, its output, or an error. Each job
runs in a fork. If the fork crashes, the program exits with the status that a shell would give.
"""

from __future__ import annotations

import marshal
import os
import resource
import signal
import socket
import struct
import sys
from typing import Any, NamedTuple

JOB, DONE, FAILED = b"?", b"+", b"-"

_HEADER = struct.Struct("<cQ")


class Job(NamedTuple):
    output: str
    module: str | bytes
    """LLVM IR, as text or as bitcode."""
    triple: str
    machine: dict[str, str | int]
    """The arguments of llvmlite's `create_target_machine`."""
    passes: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    """LLVM's command-line options."""


def send(channel: socket.socket, tag: bytes, contents: bytes) -> None:
    channel.sendall(_HEADER.pack(tag, len(contents)) + contents, socket.MSG_NOSIGNAL)


def receive(channel: socket.socket) -> tuple[bytes, bytes]:
    tag, size = _HEADER.unpack(_read(channel, _HEADER.size))
    return tag, _read(channel, size)


def _read(channel: socket.socket, size: int) -> bytes:
    contents = bytearray()
    while len(contents) < size:
        if not (more := channel.recv(size - len(contents))):
            raise ConnectionResetError
        contents += more
    return bytes(contents)


def _make(llvm: Any, job: Job) -> bytes:
    for option in job.options:
        llvm.set_option("lanewise", option)
    target = llvm.Target.from_triple(job.triple)
    parse = llvm.parse_assembly if isinstance(job.module, str) else llvm.parse_bitcode
    with (
        llvm.create_context() as context,
        parse(job.module, context) as module,
        target.create_target_machine(**job.machine) as machine,
    ):
        module.data_layout = str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        for name in job.passes:
            getattr(passes, f"add_{name}_pass")()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        if job.output == "binary":
            return bytes(machine.emit_object(module))
        return str(machine.emit_assembly(module) if job.output == "assembly" else module).encode()


def _serve() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # an ignored SIGCHLD would be inherited
    sys.path.insert(0, sys.argv[1])
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    with socket.socket(fileno=0) as channel:
        while True:
            try:
                _, request = receive(channel)
            except ConnectionError:
                return
            # LLVM 22 leaks one module's label numbers into the next, so each job gets a fork.
            if not (child := os.fork()):
                _answer(channel, llvm, Job(*marshal.loads(request)))
                os._exit(0)
            if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
                sys.exit(128 - status if status < 0 else status)


def _answer(channel: socket.socket, llvm: Any, job: Job) -> None:
    try:
        reply = DONE, _make(llvm, job)
    except RuntimeError as error:
        reply = FAILED, str(error).encode()
    send(channel, *reply)


if __name__ == "__main__":
    _serve()
