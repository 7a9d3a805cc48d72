import pytest

from lanewise.runtime.scheduling.dispatching import TUNINGS


@pytest.fixture
def tune(monkeypatch):
    """Changes the tuning of the schedulers that are made from then on."""

    def tune(**changes):
        for key, tuning in TUNINGS.items():
            monkeypatch.setitem(TUNINGS, key, tuning._replace(**changes))

    return tune
