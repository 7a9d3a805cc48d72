"""Code generation: finds the `Target` for a name. Each target is imported on first use."""

from __future__ import annotations

import re

from lanewise.compiler.source.locations import compile_error
from lanewise.compiler.targets.target import Target


def find(name: str) -> Target:
    if isinstance(name, str) and (target := _gpu(name)):
        return target
    from lanewise.compiler.targets import cpu

    if name == "cpu" or name in list(cpu.NAMES):
        return cpu.Cpu(cpu.instruction_set(name))
    known = ", ".join(map(repr, ("cpu", *cpu.NAMES, "spirv")))
    raise compile_error(
        ValueError,
        f"there is no target {name!r}; there are {known}, AMD's chips such as 'gfx942', "
        "and 'sm_60' and later",
    )


def _gpu(name: str) -> Target | None:
    if re.fullmatch(r"sm_\d{2,4}", name, re.ASCII):
        from lanewise.compiler.targets import nvptx

        return nvptx.Nvptx(int(name[3:]))
    if name.startswith("gfx"):
        from lanewise.compiler.targets import amdgcn

        return amdgcn.Amdgcn(amdgcn.chips.read_chip(name))
    if name.startswith("spirv"):
        from lanewise.compiler.targets import spirv

        return spirv.named(name)
    return None


def with_note(binary: bytes, note: bytes) -> bytes:
    """The binary with a line of text embedded where loaders ignore it."""
    from lanewise.compiler.targets.spirv import notes

    return notes.with_note(binary, note) if binary.startswith(notes.MAGIC) else binary + note


def runs_on(code_target: str, device_target: str) -> bool:
    return find(device_target).runs(find(code_target))
