"""What each of the programs prints, worked out in plain Python."""

import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

from lanewise.mlir import lowering

FOLDER = Path(__file__).with_name("programs")

EXPECTED = {
    "clusters": [10 * (group // 2) + group % 2 for group in range(4)],
    "dynamic_shapes": [2**i for i in range(5)],
    "dynamic_shared": [first + 31 - i for first in (0, 32) for i in range(32)],
    "elementwise": [x * x + x for x in range(8)] * 7,
    "fills": [-2] * 3 + [70_000] * 3 + [2.5] * 3,
    "grid": [100 * z + 10 * y + x for z, y, x in product(range(4), range(6), range(8))],
    "printing": [1, 2],
    "registered": [5 * x for x in range(8)],
    "scalars": [-5, 5_000_000_000, -300, 7, 1, -9e10, 11, 70_000],
    "shared_parameter": [31 - i for i in range(32)],
    "side_by_side": [1] * 4,
    "static_shared": [first + 31 - i for first in (0, 32) for i in range(32)],
    "threads": [2 * x + x * x for x in range(8)],
    "tokens": [2 * x + x * x for x in range(8)],
    "two_modules": [(x + x) * x for x in range(8)],
}

only_with_all = pytest.mark.skipif("MLIR_RIG_ALL" not in os.environ, reason="not in the sample")


def sample(names, chosen):
    return [pytest.param(name, marks=[] if name in chosen else only_with_all) for name in names]


def numbers(*command, **settings):
    """What a program prints. It must end well, and say nothing else."""
    settings = os.environ | {"LANEWISE_PYTHON": sys.executable} | settings
    done = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, ""), f"{done.returncode}: {done.stderr}"
    return [float(line) for line in done.stdout.splitlines()]


def link(code, folder):
    (path := folder / "program.o").write_bytes(code)
    lowering.link(path, folder / "program")
    return folder / "program"


def build(name, device, folder):
    return link(lowering.lower(FOLDER / f"{name}.mlir", device._impl.driver.target), folder)
