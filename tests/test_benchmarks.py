"""The benchmarks run, and pass their own checks of the results. Their times are not judged."""

import subprocess
import sys
from pathlib import Path


def benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)


def test_every_row_runs_or_says_why_not():
    run = benchmarks("--quick")
    assert run.returncode == 0, run.stdout + run.stderr

    lines = {line.split()[0]: line for line in run.stdout.splitlines() if line}
    for name in ("cpu-matmul", "cpu-urgent", "compile-growth"):
        assert "skipped" not in lines[name]
    for name in ("cpu-nbody", "gpu-saxpy", "gpu-sums", "first-result"):
        assert lines[name].endswith("x") or "skipped: " in lines[name]
    assert "cpu:0:" in lines


def test_an_unknown_row_is_refused_with_the_known_ones():
    run = benchmarks("warp-drive")
    assert run.returncode == 2
    assert "'warp-drive'" in run.stderr
    assert "cpu-saxpy" in run.stderr
