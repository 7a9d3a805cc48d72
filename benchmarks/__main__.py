"""Run rows, and print each ratio beside its target."""

from __future__ import annotations

import argparse
import importlib
import os
import pkgutil
import platform
import sys
import traceback
from fnmatch import fnmatch

import benchmarks
from benchmarks.harness import ROWS, Result, Skipped

COLUMNS = "{:<14} {:<38} {:>9}  {:<20} {:>9} {:>7} {:>7}  {}"


def main() -> int:
    for module in pkgutil.iter_modules(benchmarks.__path__):
        if not module.name.startswith("_"):
            importlib.import_module(f"benchmarks.{module.name}")

    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "rows", nargs="*", metavar="row", help=f"any of {', '.join(ROWS)}, or a pattern: 'cpu-*'"
    )
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that rows run")
    options = parser.parse_args()
    for pattern in options.rows:
        if not any(fnmatch(name, pattern) for name in ROWS):
            parser.error(f"no row is called {pattern!r}; the rows are {', '.join(ROWS)}")
    patterns = options.rows or ["*"]
    names = [name for name in ROWS if any(fnmatch(name, pattern) for pattern in patterns)]
    return run(names, options.quick)


def run(names: list[str], quick: bool) -> int:
    """Print the table. A missed target is a finding; only a row that breaks fails the command."""
    print(COLUMNS.format("row", "work", "ours", "beside", "theirs", "ratio", "target", "").rstrip())
    hardware: dict[str, str] = {}
    status = 0
    for name in names:
        try:
            for result in ROWS[name](quick):
                hardware[f"{result.device.backend}:{result.device.index}"] = result.device.name
                print(line(name, result, quick), flush=True)
        except Skipped as reason:
            print(f"{name:<14} skipped: {reason}", flush=True)
        except Exception:
            print(f"{name:<14} FAILED", flush=True)
            traceback.print_exc()
            status = 1

    print()
    for device, model in hardware.items():
        print(f"{device}: {model}")
    cores = len(os.sched_getaffinity(0))
    print(f"host: {platform.machine()}, {cores} cores, Python {platform.python_version()}")
    if quick:
        print("The targets are for the full sizes, so --quick judges none.")
    return status


def line(name: str, result: Result, quick: bool) -> str:
    target = verdict = ""
    if result.target is not None:
        target = f"{result.target:.2f}x"
        if not quick:
            verdict = "met" if result.ratio <= result.target else "MISSED"
    show = megabytes if result.in_bytes else duration
    ours, theirs, ratio = show(result.ours), show(result.theirs), f"{result.ratio:.2f}x"
    cells = name, result.work, ours, result.peer, theirs, ratio, target, verdict
    return COLUMNS.format(*cells).rstrip()


def megabytes(size: float) -> str:
    return f"{size / 1e6:.1f} MB"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.2f} {unit}"
    return f"{seconds / 1e-6:.2f} us"


if __name__ == "__main__":
    sys.exit(main())
