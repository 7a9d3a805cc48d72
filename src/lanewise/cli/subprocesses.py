"""Runs steps in another process, as a vendor's driver may crash or hang in any of them."""

from __future__ import annotations

import faulthandler
import json
import os
import pkgutil
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any, Literal, NamedTuple

from lanewise.errors import Error

EXIT = "exit"
"""The name of the step that is reported if a process fails after its last real step."""

_PROGRAM = f"from {__name__} import serve; serve()"
_START_SECONDS = 120
"""For Python and the imports, which a cluster's file system can make slow."""
_MAX_OUTPUT = 1500
_GRACE_SECONDS = 5


class Outcome(NamedTuple):
    step: str
    state: Literal["ok", "failed", "crashed", "hung"]
    value: Any
    """The step's result, or else the text of what went wrong."""


def run(
    function: str, steps: Sequence[str], seconds: float, settings: Mapping[str, str] | None = None
) -> Generator[Outcome]:
    """Call `module:function` with each step. After a crash or a hang, a new process goes on."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    environment = {**os.environ, "PYTHONPATH": path, **(settings or {})}
    left = list(steps)
    while left:
        with closing(_one_process(function, tuple(left), seconds, environment)) as outcomes:
            for outcome in outcomes:
                del left[:1]
                yield outcome


def _one_process(
    function: str, steps: Sequence[str], seconds: float, environment: Mapping[str, str]
) -> Generator[Outcome]:
    ours, theirs = Pipe(duplex=False)
    with ours, tempfile.TemporaryFile() as output:
        with theirs:
            arguments = str(theirs.fileno()), str(seconds), function, *steps
            child = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                pass_fds=[theirs.fileno()],
            )
        try:
            has_started = _receive(ours, _START_SECONDS) is not None
            for step in steps:
                start = time.monotonic()
                if not has_started or not (message := _receive(ours, seconds + _GRACE_SECONDS)):
                    yield _post_mortem(step, child, output, seconds, start)
                    return
                yield Outcome(step, *message)
            start = time.monotonic()
            if _status(child, seconds + _GRACE_SECONDS) != 0:
                yield _post_mortem(EXIT, child, output, seconds, start)
        finally:
            child.kill()
            _status(child, _GRACE_SECONDS)  # one that is stuck in Linux's driver can't be killed


def _receive(pipe: Connection, seconds: float) -> Any:
    with suppress(EOFError, OSError):
        return json.loads(pipe.recv_bytes()) if pipe.poll(seconds) else None
    return None


def _status(child: subprocess.Popen[bytes], seconds: float) -> int | None:
    with suppress(subprocess.TimeoutExpired):
        child.wait(seconds)
    return child.returncode


def _post_mortem(
    step: str, child: subprocess.Popen[bytes], output: IO[bytes], seconds: float, start: float
) -> Outcome:
    status, is_late = _status(child, 1), time.monotonic() - start >= seconds
    output.seek(max(os.fstat(output.fileno()).st_size - 64 * 1024, 0))
    text = _abridged(output.read().decode(errors="replace"))
    if status is None or (status == 1 and (is_late or "Timeout (" in text)):
        return Outcome(step, "hung", f"no answer in {seconds:g} s\n{text}".strip())
    cause = signal.strsignal(-status) if status < 0 else f"status {status}"
    return Outcome(step, "crashed", f"the process ended: {cause}\n{text}".strip())


def _abridged(text: str) -> str:
    """After its stacks, Python lists C frames and extensions, which would crowd out the stacks."""
    text = re.split(r"\n(?:Current thread's C stack trace|Extension modules:)", text)[0].strip()
    return text if len(text) <= _MAX_OUTPUT else "..." + text[-_MAX_OUTPUT:]


def serve() -> None:
    """The child's main function. It exits when a step times out, so an orphan doesn't linger."""
    handle, seconds, name, *steps = sys.argv[1:]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(all_threads=False)
    warnings.simplefilter("ignore")
    os.set_inheritable(int(handle), False)
    pipe, function = Connection(int(handle), readable=False), pkgutil.resolve_name(name)
    pipe.send_bytes(b"true")
    for step in steps:
        faulthandler.dump_traceback_later(float(seconds), exit=True)
        try:
            message = "ok", function(step)
        except (Error, AssertionError) as error:
            message = "failed", str(error).strip()
        except Exception as error:
            message = "failed", "".join(traceback.format_exception(error, limit=-3)).strip()
        pipe.send_bytes(json.dumps(message).encode())
    faulthandler.dump_traceback_later(float(seconds), exit=True)
