"""A pytest plugin that runs the runtime's own tests on the rig, where kernels have no effect.

A test is skipped at the moment that it reads an array after one of its kernels has reached the
queue. One that needs a kernel in another way, for its failure, its output or the time that it
takes, is listed in needs_kernels.txt, and doesn't start. Every failure is a failure.
"""

from fnmatch import fnmatchcase
from pathlib import Path

import pytest

import lanewise as lw
from lanewise.runtime.memory import host_access, transfer

LISTED = Path(__file__).with_name("needs_kernels.txt").read_text().split()


def pytest_collection_modifyitems(config, items):
    """Leaves the other devices to `make test`."""

    def is_elsewhere(item):
        chosen = item.callspec.params if hasattr(item, "callspec") else {}
        return any(chosen.get(name, "hip:0") != "hip:0" for name in ("device", "any_device"))

    if lw.device().backend != "hip":
        raise pytest.UsageError("HIP has no device. Run this under with-rig.")
    config.hook.pytest_deselected(items=list(filter(is_elsewhere, items)))
    items[:] = [item for item in items if not is_elsewhere(item)]
    for item in items:
        if any(fnmatchcase(f"{item.path.name}::{item.originalname}", each) for each in LISTED):
            item.add_marker(pytest.mark.skip("needs a kernel to run"))


@pytest.fixture(autouse=True)
def skip_at_a_kernel_s_result(tmp_path_factory, monkeypatch):
    log = tmp_path_factory.mktemp("queue") / "launches"
    monkeypatch.setenv("HIP_RIG_LOG", str(log))

    def guarded(read):
        def wrapper(*arguments):
            read(*arguments)
            if log.exists():
                pytest.skip("reads what a kernel may have written")

        return wrapper

    for module, name in ((host_access, "await_writers"), (transfer, "download_range")):
        monkeypatch.setattr(module, name, guarded(getattr(module, name)))
