"""Runs LLVM's SPIR-V and AMDGPU back ends in a subprocess, as they abort on unsupported input.

The subprocess starts at the first job and serves the later ones. It exits when its socket closes,
so it never outlives this process.
"""

from __future__ import annotations

import atexit
import marshal
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import llvmlite

from lanewise._native import Lock, interruptible
from lanewise.compiler.source.locations import compile_error
from lanewise.compiler.targets.toolchain import worker_program

_SHOWN_BYTES = 2000


class _Worker:
    def __init__(self) -> None:
        self.channel, theirs = socket.socketpair()
        for end in (self.channel, theirs):
            end.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        library = str(Path(llvmlite.__file__).parents[1])
        try:
            self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            # In a session of its own, it doesn't get the terminal's Ctrl-C.
            self.process = subprocess.Popen(
                [sys.executable, "-I", worker_program.__file__, library],
                stdin=theirs.fileno(),
                stdout=self.log,
                stderr=self.log,
                start_new_session=True,
            )
        except BaseException:
            self.channel.close()
            raise
        finally:
            theirs.close()

    def ask(self, job: worker_program.Job) -> tuple[bytes, bytes]:
        self.log.truncate(0)
        self.log.seek(0)
        worker_program.send(self.channel, worker_program.JOB, marshal.dumps(tuple(job)))
        return worker_program.receive(self.channel)

    def exit_message(self) -> str:
        status = self.process.wait()
        number = status - 128 if status > 128 else -status
        ending = signal.strsignal(number) if number > 0 else f"exit status {status}"
        said = os.pread(self.log.fileno(), _SHOWN_BYTES, 0).decode(errors="replace").strip()
        return f"its process ended ({ending})" + (f": {said}" if said else "")

    def close(self) -> None:
        self.channel.close()
        self.log.close()
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


_lock = Lock()
_idle: list[_Worker] = []
"""The worker, between jobs. A worker whose job was interrupted is killed, and not put back."""


def make(job: worker_program.Job) -> bytes:
    """Run a job in the subprocess, and give its output."""
    with _lock:
        worker = _take()
        try:
            outcome, contents = interruptible(worker.ask, job)
            _idle.append(worker)
        except ConnectionError:
            outcome, contents = worker_program.FAILED, worker.exit_message().encode()
        finally:
            if worker not in _idle:
                worker.close()
    if outcome == worker_program.FAILED:
        raise compile_error(RuntimeError, f"LLVM's back end failed: {contents.decode()}")
    return contents


def _take() -> _Worker:
    if _idle and _idle[0].process.poll() is None:
        return _idle.pop()
    _stop()
    try:
        return _Worker()
    except (OSError, TypeError) as error:  # an embedded Python may have no `sys.executable`
        problem = (
            f"this target's code is made in a second Python process, which could not start: {error}"
        )
        raise compile_error(OSError, problem) from None


def _stop() -> None:
    while _idle:
        _idle.pop().close()


def _leave_to_parent() -> None:
    for worker in _idle:
        worker.process.returncode = 0  # so that it is neither killed nor waited for
    _stop()


atexit.register(_stop)
os.register_at_fork(after_in_child=_leave_to_parent)
