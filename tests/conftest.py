import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
from functools import cache

import pytest

import lanewise as lw
from lanewise.drivers.cpu import CpuDriver

_LACKS = r"this device has no (\w+)"


class DiscreteDriver(CpuDriver):
    """Like a GPU, it can't reach the host's memory or the CPU's events, so CI takes those paths."""

    def __init__(self):
        super().__init__(threads=2)
        self.features -= {"host_memory"}
        self.fill_widths = (1, 2, 4)


@cache
def discrete_device():
    return lw.Device("discrete", 0, DiscreteDriver())


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and the programs that tests interrupt would too.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    folder = tempfile.mkdtemp(prefix="lanewise-cache-")
    os.environ["LANEWISE_CACHE_DIR"] = folder
    os.environ.setdefault("LANEWISE_VERIFY", "1")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        names = [f"{found.backend}:{found.index}" for found in lw.devices()]
        metafunc.parametrize("device", names, indirect=True)
    if "any_device" in metafunc.fixturenames:
        names = [*map(str, lw.devices()), "discrete"]
        metafunc.parametrize("any_device", names, indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test whose kernel is refused for a feature that the current device really lacks."""
    try:
        return (yield)
    except Exception as error:
        cause = error
        while cause:
            lack = re.search(_LACKS, str(cause))
            if lack and lack[1] not in lw.device().features:
                pytest.skip(f"the device has no {lack[1]}")
            cause = cause.__context__
        raise


pytest_runtest_setup = pytest_runtest_call


@pytest.fixture
def device(request):
    """Each device found, made current. A kernel's failure can't outlive the test that caused it."""
    with lw.device(request.param) as current:
        yield current
        lw.synchronize()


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

    def hold(stream, until_held=False):
        gates.append(gate := threading.Event())
        is_held = threading.Event()
        stream.call(lambda: is_held.set() or gate.wait(30) or 1 / 0)
        assert not until_held or is_held.wait(30)
        return gate.set

    yield hold
    for gate in gates:
        gate.set()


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
