"""The pytest plugin of `with-rig`: it names the test that broke a rule, and looks for leaks."""

import os
from pathlib import Path

import pytest

import lanewise as lw
from lanewise.runtime.contexts import context
from lanewise.runtime.contexts.device_context import live_contexts
from lanewise.runtime.streams import registry

LOG = Path(os.environ["RIG_LOG"])
LEAK_CHECKER = "ZEL_ENABLE_BASIC_LEAK_CHECKER"


def pytest_addoption(parser):
    parser.addoption("--only-level-zero", action="store_true", help="leave out other devices")
    parser.addoption("--repeats", type=int, default=50_000, help="of the test of a million events")


def pytest_configure():
    """Only this process is checked for leaks: the tests' children leave theirs to the system."""
    os.environ[LEAK_CHECKER] = "1"
    lw.device("level_zero")
    del os.environ[LEAK_CHECKER]


def pytest_collection_modifyitems(config, items):
    def is_elsewhere(item):
        chosen = item.callspec.params if hasattr(item, "callspec") else {}
        names = [chosen[key] for key in ("device", "any_device") if key in chosen]
        return any(not str(name).startswith("level_zero") for name in names)

    if config.getoption("--only-level-zero"):
        items[:] = [item for item in items if not is_elsewhere(item)]


@pytest.fixture(autouse=True)
def _keeps_the_rules():
    start = LOG.stat().st_size
    yield
    if LOG.stat().st_size > start:
        lines = LOG.read_bytes()[start:].decode(errors="replace").splitlines()
        assert not [line for line in lines if "Warning:" in line or "Violation:" in line]


def pytest_unconfigure():
    """Exit doesn't release the default context, so do that here, for the layer to count."""
    registry.run_pending_releases(may_wait=True)
    default = context.DEFAULT._impl
    for each in [*(set(live_contexts) - {default}), default]:
        assert not each.tear_down()
    for device in lw.devices("level_zero"):
        for library in list(device._impl.kernels.loaded):
            device._impl.kernels.unload(library)
