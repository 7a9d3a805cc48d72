import pytest

from lanewise.api.launch import compiling
from lanewise.api.launch.launcher import Launcher


@pytest.fixture
def slow(monkeypatch):
    """The names of the Python methods that C++ has fallen back on."""
    calls = []
    for name in ("_launch", "_over", "_in_groups"):

        def spy(*args, name=name, method=getattr(Launcher, name)):  # noqa: B008
            calls.append(name)
            return method(*args)

        monkeypatch.setattr(Launcher, name, spy)
    return calls


@pytest.fixture
def compiles(monkeypatch):
    """The names of the kernels that have been compiled, whether or not LLVM's work was cached."""
    names, compile_kernel = [], compiling.compile_kernel

    def spy(program, signature, options, target):
        names.append(options.name)
        return compile_kernel(program, signature, options, target)

    monkeypatch.setattr(compiling, "compile_kernel", spy)
    return names
