import ctypes
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import lanewise as lw
from vendors.hip import launches


@pytest.fixture
def queued(tmp_path, monkeypatch):
    """Waits for the GPU, and gives the launches that reached its queues since the last call."""
    log = tmp_path / "launches"
    monkeypatch.setenv("HIP_RIG_LOG", str(log))

    def queued():
        for device in lw.devices("hip"):
            device.synchronize()
        found = launches.read(log)
        log.unlink(missing_ok=True)
        return found

    return queued


@pytest.fixture
def hip():
    """Calls HIP as another library in the process would. An int is passed as 64 bits."""
    library = ctypes.CDLL(f"{os.environ['ROCM_PATH']}/lib/libamdhip64.so.6")

    def call(name, *arguments):
        wide = (ctypes.c_uint64(each) if type(each) is int else each for each in arguments)
        return getattr(library, name)(*wide)

    return call


@pytest.fixture
def program(tmp_path):
    """Runs a program on a rig of its own, and gives its standard output and error.

    `attempt(act)` there prints the error that `act` raises. `settings` are the rig's, and
    `overrides`, such as "ROCM_PATH=...", replace what the rig sets.
    """
    prelude = """
        import ctypes, os, sys
        import numpy as np
        import lanewise as lw

        def attempt(act):
            try:
                act()
            except lw.Error as error:
                print(type(error).__name__, error)
    """

    def run(text, *overrides, **settings):
        path = tmp_path / "program.py"
        path.write_text(textwrap.dedent(prelude) + textwrap.dedent(text))
        command = [Path(__file__).with_name("with-rig"), "env", *overrides, sys.executable, path]
        done = subprocess.run(
            command, env=os.environ | settings, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout, done.stderr

    return run
