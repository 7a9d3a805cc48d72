"""`contract.py _contract.py contract.h` writes that module's integers and enums as C++."""

import runpy
import sys
from enum import EnumType
from pathlib import Path

source, header = sys.argv[1:]
lines = [f"// Generated from {Path(source).name}.", "#pragma once", "#include <cstdint>"]
lines.append("namespace contract {")
for name, value in runpy.run_path(source).items():
    if type(value) is int:
        lines.append(f"constexpr int64_t {name} = {value};")
    elif isinstance(value, EnumType) and value.__members__:
        members = ", ".join(f"{key} = {each.value}" for key, each in value.__members__.items())
        lines.append(f"enum class {name} {{ {members} }};")
Path(header).write_text("\n".join([*lines, "}", ""]))
