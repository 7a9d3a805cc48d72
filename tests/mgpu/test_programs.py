"""The library in a plain executable, and in Pythons that start and end."""

import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import textwrap
import venv
from pathlib import Path

import pytest

import lanewise as lw
from lanewise.mlir import library_path

HERE = Path(__file__).parent
VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
WORKED = "started\n7 and 10\nsignals kept, locale C\nfinished 5, then (nil)\n"


def link(library, path):
    subprocess.run(["cc", HERE / "program.c", library, "-pthread", "-o", path], check=True)
    return path


def run(*command, **settings):
    def usual_signals():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    settings = os.environ | {"LANEWISE_PYTHON": sys.executable, "LANG": "C.UTF-8"} | settings
    options = {"capture_output": True, "text": True, "timeout": 120, "preexec_fn": usual_signals}
    done = subprocess.run(command, env=settings, **options)
    return done.returncode, done.stdout, done.stderr


def python(program, **settings):
    prelude = f"import sys; sys.path.append({str(HERE.parent)!r})\n"
    return run(sys.executable, "-c", prelude + textwrap.dedent(program), **settings)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return link(library_path(), tmp_path_factory.mktemp("mgpu") / "program")


def test_a_plain_program_keeps_its_signals_and_ends_silently_after_its_work(program, device):
    assert run(program, "work", LANEWISE_DEVICE=str(device)) == (0, WORKED, "")


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        (["1"], "mgpuMemAlloc: cpu:1 has no room for"),
        (["1", "on a thread"], "mgpuMemAlloc: cpu:0 has no room for"),
        (["2"], "mgpuSetDefaultDevice: there is no device cpu:2; there are cpu:0, cpu:1"),
        (["launch"], "mgpuLaunchKernel: the module is PTX, for a cuda device"),
    ],
)
def test_an_error_ends_a_plain_program_with_one_line(program, arguments, line):
    status, output, errors = run(
        program, *arguments, LANEWISE_DEVICE="cpu", LANEWISE_CPU_DEVICES="2"
    )
    assert (status, output) == (1, "started\n")
    assert re.fullmatch(f"lanewise: {line}.*\n", errors)


def test_the_back_end_follows_the_module(program):
    _, _, errors = run(program, "launch", LANEWISE_DEVICE="")
    cause = "cuModuleLoadDataEx failed" if lw.devices("cuda") else ".*, and there is none"
    assert re.fullmatch(f"lanewise: mgpuLaunchKernel: {cause}.*\n", errors)


def test_the_python_is_that_of_the_environment_which_the_library_is_in(tmp_path):
    """As in an editable install: the library is there, and the rest is found through a .pth."""
    venv.create(prefix := tmp_path / "an environment", symlinks=True)
    packages = prefix / f"lib/python{VERSION}/site-packages"
    (packages / "lanewise").mkdir()
    program = link(shutil.copy(library_path(), packages / "lanewise"), tmp_path / "program")
    settings = {"LANEWISE_PYTHON": "", "LANEWISE_DEVICE": "cpu", "PYTHONPATH": ""}
    status, _, errors = run(program, "work", **settings)
    assert status == 1 and re.fullmatch("lanewise: .* can't import Lanewise: .*\n", errors)

    paths = [str(Path(lw.__file__).parents[1]), *sys.path]
    lines = [*paths, f"import site; site.addsitedir({sysconfig.get_path('platlib')!r})"]
    (packages / "here.pth").write_text("\n".join(lines))
    assert run(program, "work", **settings) == (0, WORKED, "")


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (rf"{VERSION}\n\n/opt/python", "/opt/python has no shared libpython, .*--enable-shared"),
        (r"2.7\n/lib/libpython.so\n/opt/python", f"no Python {VERSION} was found .*_PYTHON.*"),
        (rf"{VERSION}\n/no/libpython.so\n/opt/python", "/no/libpython.so: cannot open .*"),
    ],
)
def test_a_python_that_can_t_be_started_is_explained(program, tmp_path, answer, cause):
    (script := tmp_path / "python").write_text(f"#!/bin/sh\nprintf '{answer}'")
    script.chmod(0o755)
    status, _, errors = run(program, "work", LANEWISE_PYTHON=str(script))
    assert status == 1 and re.fullmatch(f"lanewise: mgpuModuleLoadJIT: {cause}\n", errors)


def test_a_running_python_is_the_only_one_and_may_end_before_the_last_call():
    assert b"libpython" not in subprocess.check_output(["ldd", library_path()])
    assert python(
        """
        import ctypes
        from mgpu.abi import mgpu
        import lanewise as lw

        print(lw.allocation_info(mgpu.MemAlloc(24, None, 0)).size)
        ctypes.CDLL(None).__cxa_atexit(mgpu.StreamDestroy, ctypes.c_void_p(mgpu.StreamCreate()), 0)
        mgpu.SetDefaultDevice(7)
        """,
        LANEWISE_PYTHON="/no/python",
        LANEWISE_DEVICE="cpu",
    ) == (0, "24\n", "lanewise: mgpuSetDefaultDevice: there is no device cpu:7; there are cpu:0\n")


def test_ctrl_c_ends_the_waits_and_check_raises_it():
    assert python("""
        import os, signal, threading
        from mgpu.abi import mgpu
        import lanewise as lw

        gate = threading.Event()
        mgpu.StreamSynchronize(None)
        lw.current_stream().call(gate.wait)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        mgpu.StreamSynchronize(None)
        mgpu.StreamSynchronize(None)
        try:
            lw.mlir.check()
        except KeyboardInterrupt:
            print("interrupted")
        gate.set()
    """) == (0, "interrupted\n", "")
