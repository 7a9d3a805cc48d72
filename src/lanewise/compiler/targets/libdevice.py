"""NVIDIA's math library. Each function is cut out of it once and cached: parsing it is slow."""

from __future__ import annotations

import os
import re
from functools import cache
from pathlib import Path
from typing import Any

from lanewise.compiler import cache as compile_cache
from lanewise.compiler.locations import compile_error
from lanewise.compiler.targets import llvm


def needed(module: str) -> list[str]:
    return re.findall(r"^declare \w+ @(__nv_\w+)\(", module, re.MULTILINE)


@cache
def identity() -> str:
    status = os.stat(_path())
    return f"{_path()} {status.st_size} {status.st_mtime_ns}"


def function(name: str, machine: Any) -> bytes:
    """Bitcode with the function and all that it calls, which only it can see."""
    return compile_cache.fetch(f"libdevice {identity()} {name}", lambda: _extract(name, machine))


@cache
def _path() -> str:
    from cuda import pathfinder

    try:
        return str(pathfinder.find_bitcode_lib("device"))
    except Exception as error:
        raise compile_error(
            OSError,
            "this kernel's math functions need NVIDIA's libdevice, which wasn't found",
            fix="Install it with `pip install lanewise[cuda]`, or set CUDA_HOME to a toolkit.",
        ) from error


def _extract(name: str, machine: Any) -> bytes:
    with llvm.modules() as parse:
        library, user = parse(Path(_path()).read_bytes()), parse(f"declare void @{name}()")
        for module in (library, user):
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
        for value in library.functions:
            if not value.is_declaration:
                value.linkage = "external" if value.name == name else "linkonce_odr"
        user.link_in(library)
        for value in (*user.functions, *user.global_variables):
            if not value.is_declaration and value.name != name:
                value.linkage = "internal"
        llvm.run_passes(user, machine, "global_dead_code_eliminate")
        return bytes(user.as_bitcode())
