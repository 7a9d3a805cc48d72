"""A pytest plugin: what the tests compile for the CPU is compiled and linked for AMD's chips too.

Each kernel goes to a chip of 64 lanes and to one of 32, and some go to a third.
"""

import itertools
import os
import traceback
import warnings
from collections import Counter

import pytest

from lanewise.compiler import pipeline
from vendors.hip import code_objects

pytest_plugins = ["vendors.sample"]

CHIPS = "gfx90a:sramecc+:xnack-", "gfx1100"
OTHERS = "gfx942", "gfx1030", "gfx950", "gfx1201", "gfx906", "gfx1151", "gfx908", "gfx1010:xnack-"
OTHERS += ("gfx1250",)
THIRD_EVERY = 4

_thirds = itertools.cycle(turn for chip in OTHERS for turn in [(chip,), *[()] * (THIRD_EVERY - 1)])
_compiled = Counter()


def pytest_configure():
    os.environ["LANEWISE_DEVICE"] = "cpu"


@pytest.fixture(autouse=True)
def also_for_amd(monkeypatch):
    """What goes wrong is told after the test, which might catch it or expect it."""
    compile_kernel, problems = pipeline.compile_kernel, []

    def for_each_chip(function, signature, options, target):
        code = compile_kernel(function, signature, options, target)
        for chip in (*CHIPS, *next(_thirds)) if target == "cpu" else ():
            try:
                with warnings.catch_warnings(action="ignore"):
                    code_objects.check(compile_kernel(function, signature, options, chip))
                _compiled[chip] += 1
            except Exception:
                problems.append(f"{options.name} for {chip}: {traceback.format_exc()}")
        return code

    monkeypatch.setattr(pipeline, "compile_kernel", for_each_chip)
    yield
    assert not problems, "\n".join(problems)


def pytest_terminal_summary(terminalreporter):
    counts = ", ".join(f"{count} for {chip}" for chip, count in _compiled.items())
    terminalreporter.write_line(f"Kernels compiled, linked and read back: {counts}")


def pytest_sessionfinish(session):
    if not _compiled and not session.config.getoption("--collect-only"):
        session.exitstatus = session.exitstatus or pytest.ExitCode.NO_TESTS_COLLECTED
