"""Fuzzes our readers with atheris, and feeds the compiler generated Python.

Run it as `python -m fuzz`, from the folder `tests`. Each subject gets a process of its own.
"""

import argparse
import faulthandler
import gc
import importlib
import os
import random
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from types import FunctionType

INPUT_SECONDS = 20
MOST_BYTES = 2 << 30
WORK = Path(__file__).parents[2] / "build" / "fuzz"
"""Each reader's corpus, which the next run goes on from, and the inputs that failed."""

NO_COVERAGE = b"no interesting inputs were found"
"""libFuzzer only warns of this, and then mutates blindly."""

INSTRUMENTED = [
    "lanewise.api.binaries.manifests",
    "lanewise.api.binaries.manifest_checks",
    "lanewise.compiler.cache",
    "lanewise.drivers.binaries",
    "lanewise.drivers.code_objects",
    "lanewise.drivers.formats",
    "lanewise.drivers.level_zero.parameters",
    "lanewise.drivers.objects",
]


def instrument(atheris):
    """Function by function, as an editable install's loader gets round atheris's import hook."""
    namespaces = {id(vars(importlib.import_module(name))) for name in INSTRUMENTED}
    for each in gc.get_objects():
        if type(each) is FunctionType and id(each.__globals__) in namespaces:
            atheris.instrument_func(each)


def fuzz_reader(name, options):
    import atheris

    from fuzz import readers

    instrument(atheris)
    (corpus := WORK / name).mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(readers.READERS[name][1]()):
        (corpus / f"sample-{number}").write_bytes(sample)
    settings = {
        "max_total_time": max(round(options.seconds), 1),  # 0 is no limit
        "timeout": INPUT_SECONDS,
        "rss_limit_mb": MOST_BYTES >> 20,
        "max_len": 1 << 14,
        "seed": options.seed,
        "verbosity": 0,
        "print_funcs": 0,
        "print_final_stats": 1,
        "artifact_prefix": WORK / f"{name}-",
    }
    flags = [f"-{key}={value}" for key, value in settings.items()]
    atheris.Setup([name, *flags, str(corpus)], partial(readers.read, name))
    atheris.Fuzz()


def fuzz_programs(options):
    from fuzz import front_end

    faulthandler.enable()
    return bool(front_end.run(options.seconds, options.seed, INPUT_SECONDS, MOST_BYTES))


def passes(command, environment):
    has_coverage = True
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) as child:
        try:
            for line in child.stderr:
                has_coverage &= NO_COVERAGE not in line
                sys.stderr.buffer.write(line)
                sys.stderr.flush()
        except BaseException:
            child.kill()
            raise
    return has_coverage and not child.returncode


def main():
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("subjects", nargs="*", help="readers, or `programs`; by default all")
    parser.add_argument("--seconds", type=float, default=30, help="for each")
    parser.add_argument("--seed", type=int, default=random.randrange(1, 10**9))
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        (name,) = options.subjects
        return fuzz_programs(options) if name == "programs" else fuzz_reader(name, options)

    from fuzz.readers import READERS

    known, failed = [*READERS, "programs"], []
    if unknown := set(options.subjects) - set(known):
        parser.error(f"there is no {', '.join(unknown)}, only {', '.join(known)}")
    for name in options.subjects or known:
        print(f"== {name}", flush=True)
        flags = "--here", f"--seconds={options.seconds}", f"--seed={options.seed}"
        with tempfile.TemporaryDirectory(
            prefix="lanewise-fuzz-"
        ) as folder:  # atheris never returns
            settings = {"LANEWISE_CACHE_DIR": folder, "LANEWISE_DEVICE": "cpu", "TMPDIR": folder}
            command = [sys.executable, "-m", "fuzz", name, *flags]
            if not passes(command, os.environ | settings):
                failed.append(name)
    return f"failed: {', '.join(failed)}" if failed else 0


sys.exit(main())
