"""What the compiler and the driver both know of ROCm: its chips, and where its files are."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

CHIPS: dict[str, tuple[str, ...]] = {
    f"gfx{number}": features
    for numbers, features in (
        ("900 902 904 909 90c", ("xnack",)),
        ("906 908 90a 942 950", ("sramecc", "xnack")),
        ("1010 1011 1012 1013", ("xnack",)),
        ("1030 1031 1032 1033 1034 1035 1036", ()),
        ("1100 1101 1102 1103 1150 1151 1152 1153 1200 1201", ()),
        ("1250", ("sramecc", "xnack")),
    )
    for number in numbers.split()
}
"""Each chip that we compile for, with the features that a device may have on or off."""

_VARIABLES = "ROCM_PATH", "ROCM_HOME"


def roots() -> list[Path]:
    """The folders that may be ROCm's, best first. If the user names one, it is the only one."""
    for variable in _VARIABLES:
        if chosen := os.environ.get(variable):
            return [Path(chosen)]
    places = [
        *package_folders("_rocm_sdk_core"),  # AMD's own wheel, `rocm-sdk-core`
        sys.prefix,
        os.environ.get("CONDA_PREFIX"),
        "/opt/rocm",
        *newest_first(Path("/opt"), "rocm-[0-9]*"),
        "/usr",
        # PyTorch's ROCm wheel has HIP and comgr, and Triton's, which it requires, has ocml.
        *package_folders("torch"),
        *(folder / "backends/amd" for folder in package_folders("triton")),
    ]
    return list(dict.fromkeys(Path(place) for place in places if place))


def package_folders(name: str) -> list[Path]:
    """Where a package is installed. It isn't imported."""
    with suppress(ImportError, ValueError):  # `sys.modules` may hold something with no spec
        if package := importlib.util.find_spec(name):
            return list(map(Path, package.submodule_search_locations or ()))
    return []


def files(*patterns: str) -> list[Path]:
    """The files under the roots that match these globs, best first."""
    matches = (newest_first(root, pattern) for root in roots() for pattern in patterns)
    return [path for paths in matches for path in paths if os.path.isfile(path)]


def libraries(name: str) -> list[Path]:
    """The files of a shared library such as `amdhip64`, best first and each once."""
    folders = "lib", "lib64", f"lib/{sysconfig.get_config_var('MULTIARCH') or '.'}"
    paths = files(*(f"{folder}/lib{name}.so*" for folder in folders))
    return list(dict.fromkeys(path.resolve() for path in paths))


def searched() -> str:
    """The roots, for the message that something wasn't found."""
    named = next((f" ({name})" for name in _VARIABLES if os.environ.get(name)), "")
    return ", ".join(map(str, roots())) + named


def newest_first(folder: Path, pattern: str) -> list[Path]:
    try:
        paths = sorted(folder.glob(pattern))
    except OSError:
        return []
    return sorted(paths, key=_version, reverse=True)


def _version(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(path), re.ASCII)]
