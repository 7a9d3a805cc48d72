"""A pytest plugin, for rigs that are too slow for the whole suite. It keeps to the CPU device."""

import zlib


def pytest_addoption(parser):
    parser.addoption("--one-in", type=int, default=1, help="run a fixed sample of the tests")


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        device = getattr(item, "callspec", None) and item.callspec.params.get("device")
        in_sample = zlib.crc32(item.nodeid.encode()) % config.getoption("--one-in") == 0
        return in_sample and device in (None, "cpu:0")

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)
