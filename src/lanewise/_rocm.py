"""Where ROCm is. The compiler needs its math library and linker, and the driver its runtime."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
import sysconfig
from pathlib import Path

_VARIABLES = "ROCM_PATH", "ROCM_HOME"


def roots() -> list[Path]:
    """The folders that may be ROCm's, best first. If the user names one, it is the only one."""
    for variable in _VARIABLES:
        if chosen := os.environ.get(variable):
            return [Path(chosen)]
    wheel = importlib.util.find_spec("_rocm_sdk_core")  # AMD's own, `rocm-sdk-core`
    places = [
        *((wheel and wheel.submodule_search_locations) or ()),
        sys.prefix,
        os.environ.get("CONDA_PREFIX"),
        "/opt/rocm",
        *newest_first(Path("/opt"), "rocm-[0-9]*"),
        "/usr",
    ]
    return list(dict.fromkeys(Path(place) for place in places if place))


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
