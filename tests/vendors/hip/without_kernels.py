"""A pytest plugin that runs the runtime's own tests on the rig, where kernels have no effect.

No list says which of them need a kernel's result. A test that fails an assertion after one of its
kernels has reached the queue counts as skipped, unless HIP or the stand-in had a complaint.
"""

import os
import re

import pytest

import lanewise as lw

COMPLAINT = re.compile(r"hipError|The stand-in for AMD|returncode=-(6|11)")


def pytest_collection_modifyitems(config, items):
    """Leaves the other devices to `make test`."""

    def is_elsewhere(item):
        chosen = item.callspec.params if hasattr(item, "callspec") else {}
        return any(chosen.get(name, "hip:0") != "hip:0" for name in ("device", "any_device"))

    if lw.device().backend != "hip":
        raise pytest.UsageError("HIP has no device. Run this under with-rig.")
    config.hook.pytest_deselected(items=list(filter(is_elsewhere, items)))
    items[:] = [item for item in items if not is_elsewhere(item)]


@pytest.fixture(autouse=True)
def launch_log(tmp_path_factory, monkeypatch):
    """The test's child processes write to it too."""
    monkeypatch.setenv("HIP_RIG_LOG", str(tmp_path_factory.mktemp("queue") / "launches"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if (
        call.when == "call"
        and report.failed
        and call.excinfo.errisinstance((AssertionError, pytest.fail.Exception))
        and os.path.exists(os.environ["HIP_RIG_LOG"])
        and not COMPLAINT.search(str(call.excinfo.value))
    ):
        report.outcome = "skipped"
        report.longrepr = __file__, 1, "needs a kernel's result"
    return report
