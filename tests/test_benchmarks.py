"""The benchmarks run, and pass their own checks of the results. Their times are not judged."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import lanewise as lw
from benchmarks.harness import Result, geometric_mean
from benchmarks.report import Finding


def benchmarks(*arguments, module="benchmarks"):
    command = [sys.executable, "-m", module, *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)


def test_every_row_runs_or_says_why_not(tmp_path):
    run = benchmarks("--quick", "--to", tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr

    report = json.loads((tmp_path / "results.json").read_text())
    measured = {finding["row"] for finding in report["findings"]}
    assert {"cpu-urgent", "compile-growth", "pool"} <= measured
    assert {"gpu-sums", "first-result"} <= measured | set(report["skipped"])
    assert all(finding["met"] is None for finding in report["findings"])
    assert measured | set(report["skipped"]) <= set(run.stdout.split())
    assert "cpu:0:" in run.stdout
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")

    again = tmp_path / "again.svg"
    run = benchmarks(tmp_path / "results.json", "--to", again, module="benchmarks.chart")
    assert run.returncode == 0, run.stderr
    assert "peak of live bytes" in again.read_text()


@pytest.mark.parametrize(("target", "verdict"), [(2.01, "met"), (1.99, "MISSED")])
def test_a_mean_is_judged_against_its_target(target, verdict):
    results = [Result("", ours, "peer", 2.0, None, lw.device("cpu")) for ours in (2.0, 8.0)]
    line = Finding.of("row", geometric_mean("both", results, target), judged=True).line()
    assert line.split()[-3:] == ["2.00x", f"{target}x", verdict]


def test_the_ablation_names_the_stages_that_change_a_kernel():
    run = benchmarks("--quick", "--idioms", "cpu", module="benchmarks.ablation")
    assert run.returncode == 0, run.stderr
    lines = dict(line.split(maxsplit=1) for line in run.stdout.splitlines())
    assert "bincount" in lines["privatised_atomics"] and "counts_above" in lines["counters"]


def test_the_ablation_of_one_stage_names_only_that():
    run = benchmarks("--quick", "--idioms", "--stage=stopping", "cpu", module="benchmarks.ablation")
    assert run.returncode == 0, run.stderr
    (line,) = run.stdout.splitlines()
    assert line.startswith("stopping") and "windows" in line and "losses" not in line


def test_an_unknown_row_is_refused_with_the_known_ones():
    run = benchmarks("warp-drive")
    assert run.returncode == 2
    assert "'warp-drive'" in run.stderr
    assert "compile-growth" in run.stderr
