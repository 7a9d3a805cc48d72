import os
import shutil
import tempfile

import pytest

import lanewise as lw


def pytest_configure(config):
    cache = tempfile.mkdtemp(prefix="lanewise-cache-")
    os.environ["LANEWISE_CACHE_DIR"] = cache
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        names = [f"{found.backend}:{found.index}" for found in lw.devices()]
        metafunc.parametrize("device", names, indirect=True)


@pytest.fixture
def device(request):
    """Each device found, made current. A kernel's failure can't outlive the test that caused it."""
    with lw.device(request.param) as current:
        yield current
        lw.synchronize()
