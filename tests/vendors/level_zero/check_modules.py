"""check_modules.py [--all] FOLDER...: has Khronos's and Intel's tools judge the modules there.

`spirv-val` sees every module. Intel's GPU compiler sees a sample, in which the smallest modules
between them use each instruction, type and math function, or with --all it sees every one. A chip
gets only the modules that it has the float64 for.
"""

import argparse
import os
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lanewise.drivers.level_zero.modules import BUILD_FLAGS

HAS_FLOAT64 = {"tgllp": False, "dg2": False, "pvc": True}

EXT_INST, CAPABILITY, TYPE_INT, TYPE_FLOAT = 12, 17, 21, 22
FLOAT64 = CAPABILITY, 10
ATOMICS = {*range(227, 243), 6035}


def features(module):
    """The kinds of instruction in it. An atomic's kind includes its width."""
    words = [word for (word,) in struct.iter_unpack("<I", module.read_bytes())]
    found, widths, place = set(), {}, 5
    while place < len(words):
        count, code = divmod(words[place], 2**16)
        operands, place = words[place + 1 : place + count], place + count
        if code in (TYPE_INT, TYPE_FLOAT):
            widths[operands[0]] = operands[1]
        if code in ATOMICS:
            found.add((code, widths.get(operands[0])))
        elif (telling := {EXT_INST: 3, CAPABILITY: 0, TYPE_INT: 1}.get(code)) is not None:
            found.add((code, operands[telling]))
        else:
            found.add(code)
    return found


def sample(modules):
    """Takes the most new features for each byte first."""
    left = set().union(*modules.values())
    while left:
        best = max(modules, key=lambda each: len(modules[each] & left) / each.stat().st_size)
        left -= modules[best]
        yield best


def complaint(command):
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    said = (done.stdout + done.stderr)[-1000:]
    return (
        f"{' '.join(map(str, command))} gave {done.returncode}\n{said}" if done.returncode else ""
    )


def check(name, commands):
    if not commands:
        sys.exit(f"{name}: there are no modules for it")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        complaints = list(filter(None, pool.map(complaint, commands)))
    print(
        *complaints, f"{name} took {len(commands) - len(complaints)} of {len(commands)}", sep="\n"
    )
    return not complaints


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true")
    parser.add_argument("folders", nargs="+", type=Path)
    given = parser.parse_args()
    paths = sorted(path for folder in given.folders for path in folder.resolve().glob("*.spv"))
    passed = check("spirv-val", [["spirv-val", "--target-env", "spv1.2", path] for path in paths])
    modules = {path: features(path) for path in paths}
    for chip, has_float64 in HAS_FLOAT64.items():
        fitting = {path: has for path, has in modules.items() if has_float64 or FLOAT64 not in has}
        ocloc = [
            "ocloc",
            "compile",
            "-spirv_input",
            "-device",
            chip,
            "-options",
            BUILD_FLAGS.decode(),
        ]
        chosen = fitting if given.all else sample(fitting)
        passed &= check(f"ocloc for {chip}", [[*ocloc, "-file", path] for path in chosen])
    sys.exit(not passed)


if __name__ == "__main__":
    main()
