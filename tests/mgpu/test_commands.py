"""`lanewise mlir`, as far as it needs none of MLIR's tools."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from lanewise.cli import main
from lanewise.mlir import library_path, tools


@pytest.fixture
def lanewise(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "x.mlir").touch()
    tools.find.cache_clear()
    yield lambda line: CliRunner().invoke(main, line)
    tools.find.cache_clear()


def test_lib_prints_the_library_s_path():
    printed = subprocess.check_output([sys.executable, "-m", "lanewise", "mlir", "lib"], text=True)
    assert printed == f"{library_path()}\n" and library_path().is_file()


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("mlir run x.mlir", 1, "mlir-opt isn't on PATH"),
        ("mlir run x.mlir --emit", 1, "apt install mlir-22-tools llvm-22 lld-22"),
        ("mlir run x.mlir --device [red]tpu", 1, "there is no device '[red]tpu'"),
        ("mlir run y.mlir", 2, "'y.mlir' does not exist"),
        ("mlir run x.mlir --target spirv", 2, "go with --emit"),
        ("mlir run x.mlir --emit -o x.mlir", 2, "would replace x.mlir"),
    ],
)
def test_what_is_wrong_is_named(lanewise, line, status, words):
    result = lanewise(line)
    assert result.exit_code == status and words in result.output


def test_the_newest_tools_are_taken_and_one_that_fails_is_quoted(lanewise, tmp_path):
    for version in (9, 22, 23):
        script = tmp_path / f"mlir-opt-{version}"
        script.write_text(f"#!/bin/sh\necho no from {version} >&2; exit 1")
        script.chmod(0o755)
    assert lanewise("mlir run x.mlir").output == "lanewise: mlir-opt failed:\nno from 23\n"
