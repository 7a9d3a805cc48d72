import os
import subprocess
import sys
import textwrap
import threading
from functools import cache

import pytest

import lanewise as lw
from lanewise.drivers.cpu import CpuDriver
from lanewise.runtime.scheduling.dispatching import TUNINGS


class DiscreteDriver(CpuDriver):
    """Like a GPU, it can't reach the host's memory or the CPU's events, so CI takes those paths."""

    def __init__(self):
        super().__init__(threads=2)
        self.features -= {"host_memory"}
        self.fill_widths = (1, 2, 4)


@cache
def discrete_device():
    return lw.Device("discrete", 0, DiscreteDriver())


def pytest_generate_tests(metafunc):
    if "any_device" in metafunc.fixturenames:
        names = [*map(str, lw.devices()), "discrete"]
        metafunc.parametrize("any_device", names, indirect=True)


@pytest.fixture
def any_device(request):
    """As `device`, and the discrete device too."""
    with discrete_device() if request.param == "discrete" else lw.device(request.param) as current:
        yield current
        current.synchronize()


@pytest.fixture
def other_device():
    """A device that is none of those found."""
    return discrete_device()


@pytest.fixture
def hold():
    """Stops a stream, and gives the function that lets it go on."""
    gates = []

    def hold(stream):
        gates.append(gate := threading.Event())
        stream.call(lambda: gate.wait(30) or 1 / 0)
        return gate.set

    yield hold
    for gate in gates:
        gate.set()


@pytest.fixture
def tune(monkeypatch):
    """Changes the tuning of the schedulers that are made from then on."""

    def tune(**changes):
        for key, tuning in TUNINGS.items():
            monkeypatch.setitem(TUNINGS, key, tuning._replace(**changes))

    return tune


@pytest.fixture
def python(tmp_path):
    """Runs a program in a new process, with NumPy and Lanewise imported."""

    def run(program, **environment):
        path = tmp_path / "program.py"
        path.write_text("import numpy as np\nimport lanewise as lw\n" + textwrap.dedent(program))
        done = subprocess.run(
            [sys.executable, "-W", "ignore::DeprecationWarning", path],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=float(os.environ.get("PROGRAM_SECONDS", 120)),
        )
        if "this device has no " in done.stderr:  # a skip, if that is true
            raise RuntimeError(done.stderr)
        return done

    return run
