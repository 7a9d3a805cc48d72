import ctypes
import operator
import os
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path

import pytest

import lanewise as lw
from lanewise.drivers.level_zero.binding import LIBRARY, SIGNATURES

HERE = Path(__file__).parent


@pytest.fixture
def gpu():
    with lw.device("level_zero") as device:
        yield device
        device.synchronize()


def driver_calls():
    """How often this process has called each function."""
    count = ctypes.CDLL(LIBRARY).rig_calls
    count.restype = ctypes.c_uint64
    return {name: count(name.encode()) for name in SIGNATURES}


def launches_in(function):
    """A function's launches at each priority, and those with an argument that is uncached."""
    driver = ctypes.CDLL(os.environ["ZE_ENABLE_ALT_DRIVERS"])
    counts = (ctypes.c_uint64 * 4).in_dll(driver, "rig_launches")
    before = list(counts)
    function()
    names = "normal", "low", "high", "uncached"
    return +Counter(dict(zip(names, map(operator.sub, counts, before), strict=True)))


@pytest.fixture
def calls_in():
    """Gives the driver's calls that a function makes."""

    def calls_in(function):
        before = driver_calls()
        function()
        after = driver_calls()
        return {name: after[name] - count for name, count in before.items() if after[name] > count}

    return calls_in


@pytest.fixture
def on_rig(tmp_path):
    """Runs a program on a rig with other settings, and gives what it prints. It must succeed."""

    def run(program, **settings):
        path = tmp_path / "program.py"
        path.write_text("import numpy as np\nimport lanewise as lw\n" + textwrap.dedent(program))
        environment = {key: text for key, text in os.environ.items() if not key.startswith("RIG_")}
        environment |= {f"RIG_{key.upper()}": str(value) for key, value in settings.items()}
        environment["PYTHONPATH"] += f":{HERE.parents[1]}"
        command = [HERE / "with-rig", sys.executable, path]
        done = subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=600
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run
